"""Microscope PSFs from scalar diffraction by an aplanatic lens, in a matched medium."""

from dataclasses import dataclass, fields

import numpy as np
from scipy import ndimage
from scipy.special import j0

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.psf.families import PsfFamily

_SUBPIXELS = np.array([-1, 0, 1]) / 3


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
    """

    na: float
    wavelength: float
    pixel: float
    step: float | None = None
    index: float = 1.515

    def __post_init__(self) -> None:
        for field in fields(self):
            value = self.parameters[field.name]
            if value is None and field.default is None:
                continue
            if value is None or not 0 < value < np.inf:
                raise InputError(f"{field.name} must be positive, got {value}")
        if self.na >= self.index:
            raise InputError(f"na must be below the index {self.index}, got {self.na}")
        if not 0.01 < self.pixel / self.wavelength < 100:
            raise InputError("pixel and wavelength must be given in the same unit")

    def array(self, shape: Shape) -> Array:
        if len(shape) < 2 or (len(shape) == 3 and self.step is None):
            raise InputError("a microscope's PSF needs a 2-D image, or a volume and its step")
        planes = min(shape[0] - 1, 24) if len(shape) == 3 else 0
        depths = np.arange(-planes, planes + 1) * (self.step or 0)
        cone = depths[-1] * np.tan(np.arcsin(self.na / self.index))
        radius = min(int((cone + 4 * self.wavelength / self.na) / self.pixel) + 1, 64)
        values = self._volume(depths, [min(radius, n - 1) for n in shape[-2:]])
        normalised: Array = (values if len(shape) == 3 else values[0]) / values.sum()
        return normalised

    def _volume(self, depths: Array, radii: list[int]) -> Array:
        return self._intensity(self.wavelength, depths, radii)

    def _intensity(self, wavelength: float, depths: Array, radii: list[int]) -> Array:
        """Take Debye's integral over the aperture, averaged over each pixel."""
        y, x = ((np.arange(-r, r + 1)[:, None] + _SUBPIXELS) * self.pixel for r in radii)
        distance = np.hypot(y[:, :, None, None], x)
        wavenumber = 2 * np.pi * self.index / wavelength
        nodes = np.arange(0, distance.max() + wavelength, wavelength / (24 * self.na))
        count = 64 + int(wavenumber * (nodes[-1] + depths[-1]))
        angle = (np.arange(count) + 0.5) / count * np.arcsin(self.na / self.index)
        waves = np.exp(1j * wavenumber * np.outer(depths, np.cos(angle)))
        rings = j0(wavenumber * np.outer(np.sin(angle), nodes))
        profiles = abs((waves * np.sqrt(np.cos(angle)) * np.sin(angle)) @ rings) ** 2
        return np.array([np.interp(distance, nodes, row).mean((1, 3)) for row in profiles])


@dataclass(frozen=True)
class Confocal(Widefield):
    """A confocal microscope: as `Widefield`, with a `pinhole` (diameter in Airy units).

    The `excitation` wavelength is by default 0.93 times that of the emission.
    """

    pinhole: float = 1.0
    excitation: float | None = None

    def _volume(self, depths: Array, radii: list[int]) -> Array:
        radius = 0.61 * self.pinhole * self.wavelength / self.na / self.pixel
        offsets = np.arange(-int(radius) - 1, int(radius) + 2)
        hole = np.clip(radius + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1)
        seen = ndimage.convolve(super()._volume(depths, radii), hole[None], mode="constant")
        confocal: Array = seen * self._intensity(
            self.excitation or 0.93 * self.wavelength, depths, radii
        )
        return confocal
