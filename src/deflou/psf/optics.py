"""Microscope PSFs from scalar diffraction by an aplanatic lens.

A sample whose index is not the immersion's adds Gibson and Lanni's spherical aberration.
"""

from dataclasses import dataclass, field, fields

import numpy as np
from scipy import ndimage
from scipy.special import j0

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.psf.families import PsfFamily
from deflou.psf.varying import Grid

_SUBPIXELS = np.array([-1, 0, 1]) / 3
_MOST_PLANES = 24  # on either side of the focus
_LARGEST_RADIUS = 192  # pixels; the PSF ends at the last plane whose cone of light fits in it
_CONE = 0.975  # the share of the aperture that passes 95% of the light
_MOST_NODES = 5
_WAVES = 0.08  # of aberration, root mean square, that may lie between two nodes


@dataclass(frozen=True)
class Widefield(PsfFamily):
    """A widefield fluorescence microscope. All lengths share one unit, such as nanometres.

    Parameters
    ----------
    na : float
        The numerical aperture.
    wavelength : float
        Of the emission, in vacuum.
    pixel, step : float
        The lateral size of a voxel in the sample, and the distance between planes (3-D only).
    index : float
        The refractive index of the immersion medium.
    sample_index : float, optional
        That of the sample, if it differs. The PSF then changes with depth.
    depth : float
        How far the focus has moved from the coverslip into the sample, at the first plane. Each
        further plane lies a `step` deeper.
    """

    na: float
    wavelength: float
    pixel: float
    step: float | None = None
    index: float = 1.515
    sample_index: float | None = field(default=None, kw_only=True)
    depth: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        for parameter in fields(self):
            value = self.parameters[parameter.name]
            if value != parameter.default and (value is None or not 0 < value < np.inf):
                raise InputError(f"{parameter.name} must be positive, got {value}")
        if self.depth and self.sample_index is None:
            raise InputError("depth changes the PSF only in a sample of another sample_index")
        if self.na >= self.index:
            raise InputError(f"na must be below the index {self.index}, got {self.na}")
        if not 0.01 < self.pixel / self.wavelength < 100:
            raise InputError("pixel and wavelength must be given in the same unit")

    def array(self, shape: Shape) -> Array:
        """Return the PSF in the middle plane."""
        return self._at(self.depth + self._thickness(shape) / 2, shape)

    def over(self, shape: Shape) -> Array | Grid:
        thickness = self._thickness(shape)
        waves = thickness * float(self._mismatch(self._angles(256)).real.std()) / self.wavelength
        if waves < _WAVES / 2:
            return self.array(shape)
        planes = np.linspace(0, shape[0] - 1, min(2 + int(waves / _WAVES), _MOST_NODES))
        psfs = [[[self._at(self.depth + plane * (self.step or 0), shape)]] for plane in planes]
        return Grid(psfs, [planes, [0], [0]])

    def _thickness(self, shape: Shape) -> float:
        if len(shape) < 2 or (len(shape) == 3 and self.step is None):
            raise InputError("a microscope's PSF needs a 2-D image, or a volume and its step")
        return (shape[0] - 1) * (self.step or 0) if len(shape) == 3 else 0.0

    def _at(self, depth: float, shape: Shape) -> Array:
        planes, radius = self._extent(shape)
        defocus = np.arange(-planes, planes + 1) * (self.step or 0)
        values = self._volume(defocus, depth, [min(radius, n - 1) for n in shape[-2:]])
        normalised: Array = (values if len(shape) == 3 else values[0]) / values.sum()
        return normalised

    def _extent(self, shape: Shape) -> tuple[int, int]:
        """Return the number of planes on either side, and the radius that holds their light."""
        rings = 4 * self.wavelength / self.na / self.pixel
        if len(shape) == 2 or self.step is None:
            return 0, int(rings) + 1
        growth = self.step * np.tan(np.arcsin(_CONE * self.na / self.index)) / self.pixel
        planes = min(shape[0] - 1, _MOST_PLANES, max(int(_LARGEST_RADIUS / growth), 2))
        return planes, int(planes * growth + rings) + 1

    def _volume(self, defocus: Array, depth: float, radii: list[int]) -> Array:
        return self._intensity(self.wavelength, defocus, depth, radii)

    def _intensity(
        self, wavelength: float, defocus: Array, depth: float, radii: list[int]
    ) -> Array:
        """Take Debye's integral over the aperture, averaged over each pixel of one quadrant."""
        y, x = ((np.arange(r + 1)[:, None] + _SUBPIXELS) * self.pixel for r in radii)
        distance = np.hypot(y[:, :, None, None], x)
        wavenumber = 2 * np.pi / wavelength
        nodes = np.arange(0, distance.max() + wavelength, wavelength / (24 * self.na))
        angle = self._angles(64 + int(wavenumber * self.index * (nodes[-1] + defocus[-1] + depth)))
        pupil = np.sqrt(np.cos(angle)) * np.sin(angle)
        pupil = pupil * np.exp(1j * wavenumber * depth * self._mismatch(angle))

        def waves(distances: Array) -> Array:
            delays = self.index * np.outer(distances, np.cos(angle))
            return np.asarray(pupil * np.exp(-1j * wavenumber * delays))

        # The result keeps the stack's coordinates, in which a point lies where it is brightest.
        trials = np.linspace(-0.3, 0.3, 601) * depth
        focus = trials[abs(waves(trials).sum(1)).argmax()]
        rings = j0(wavenumber * self.index * np.outer(np.sin(angle), nodes))
        profiles = abs(waves(defocus + focus) @ rings) ** 2
        quadrant = np.array([np.interp(distance, nodes, row).mean((1, 3)) for row in profiles])
        return np.pad(quadrant, [(0, 0), *((radius, 0) for radius in radii)], "reflect")

    def _angles(self, count: int) -> Array:
        angles: Array = (np.arange(count) + 0.5) / count * np.arcsin(self.na / self.index)
        return angles

    def _mismatch(self, angle: Array) -> Array:
        """Return each ray's extra path for a unit of depth, beyond what a change of focus undoes.

        It is imaginary past the critical angle, where light does not leave the sample.
        """
        if self.sample_index is None:
            return np.zeros(len(angle))
        immersion = self.index * np.cos(angle)
        sample = np.sqrt(self.sample_index**2 - (self.index * np.sin(angle)) ** 2 + 0j)
        passes = sample.real > 0
        stretch = np.polyfit(immersion[passes], sample.real[passes], 1)[0]
        path: Array = sample / stretch - immersion
        return path


@dataclass(frozen=True)
class Confocal(Widefield):
    """A confocal microscope: as `Widefield`, with a `pinhole` (diameter in Airy units).

    The `excitation` wavelength is by default 0.93 times that of the emission.
    """

    pinhole: float = 1.0
    excitation: float | None = None

    def _volume(self, defocus: Array, depth: float, radii: list[int]) -> Array:
        radius = 0.61 * self.pinhole * self.wavelength / self.na / self.pixel
        offsets = np.arange(-int(radius) - 1, int(radius) + 2)
        hole = np.clip(radius + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1)
        emitted = super()._volume(defocus, depth, radii)
        seen = ndimage.convolve(emitted, hole[None], mode="constant")
        excitation = self.excitation or 0.93 * self.wavelength
        confocal: Array = seen * self._intensity(excitation, defocus, depth, radii)
        return confocal

    def _extent(self, shape: Shape) -> tuple[int, int]:
        """The pinhole rejects the light far from the axis."""
        planes, radius = super()._extent(shape)
        return planes, min(
            radius, int((6 + 4 * self.pinhole) * self.wavelength / self.na / self.pixel)
        )
