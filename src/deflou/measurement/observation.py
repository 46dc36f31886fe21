"""What was measured, in one band."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Precision, Region, Shape, beside
from deflou.core.grid import Frame
from deflou.core.masks import if_any
from deflou.measurement.operators import Operator, blur_of
from deflou.psf import Grid

_ALWAYS_FILLED = 3  # pixels from good ones, which the prior bridges even without blur
# Light from further away is a smooth haze, which the unseen planes explain as well.
_WIDEST_IN_VOLUMES = 112


@dataclass(frozen=True, eq=False)
class Detector:
    """What was taken out of the data: the raw values were ``exposure * data + pedestal``."""

    exposure: Array
    pedestal: Array

    def mapped(self, function: Callable[[Array], Array]) -> Detector:
        """Return the same with a function applied to both maps."""
        return Detector(function(self.exposure), function(self.pedestal))


@dataclass(frozen=True, eq=False)
class Observation:
    """Checked data with their PSF.

    Attributes
    ----------
    data : ndarray
        Finite floats. Bad pixels hold their bound, or else a smooth guess from which solvers start.
    psf : ndarray
        Unit sum, with its origin at index ``n // 2``.
    bad : ndarray of bool, or None
        The pixels that are not to be taken at their value, if there are any.
    variance : ndarray or None
        The noise variance of each raw value, up to a factor.
    periodic : bool
        Whether the blur wraps around the edges.
    device : array or None
        An array of the library, and on the device, where solvers should run.
    clipped : ndarray of bool, or None
        The bad pixels whose light is at least their value, if there are any.
    detector : Detector or None
        The known exposure and background, on which the noise depends.
    grid : Grid or None
        The PSFs over the frame, if they vary; `psf` then stands for them all.
    """

    data: Array
    psf: Array
    bad: Array | None = None
    variance: Array | None = None
    periodic: bool = False
    device: Array | None = None
    clipped: Array | None = None
    detector: Detector | None = None
    grid: Grid | None = None

    @cached_property
    def operator(self) -> Operator:
        """The map from a scene to these data."""
        shape = self.data.shape
        frame = Frame(shape, shape) if self.periodic else Frame.around(shape, margins(self.psf))
        return blur_of(self.psf, self.grid, frame)

    def psf_at(self, place: Array) -> Array:
        """Return the PSF of a point at these coordinates."""
        return self.psf if self.grid is None else np.asarray(self.grid.at(place[None])[0])

    def good(self, values: Array) -> Array:
        """Return the `values` at the pixels that are not bad."""
        return values if self.bad is None else values[~self.bad]

    @property
    def exposure(self) -> Array | float:
        """By how much a raw value changes for a change of 1 in the data."""
        return 1.0 if self.detector is None else self.detector.exposure

    def raw(self, values: Array) -> Array:
        """Return what the detector would show where the data have these `values`."""
        if self.detector is None:
            return values
        raw: Array = self.detector.exposure * values + self.detector.pedestal
        return raw

    def astype(self, dtype: Precision) -> Observation:
        """Return the same in another precision."""
        return self._mapped(lambda values: values.astype(dtype, copy=False), lambda marks: marks)

    def on_its_device(self) -> Observation:
        """Return the same with its pixels on the `device`."""
        move = partial(beside, array=self.device)
        return self._mapped(move, move)

    def __getitem__(self, region: Region) -> Observation:
        """Return a part of the frame; its edges are real ones."""
        if self.data[region].shape == self.data.shape:
            return self
        part = self._mapped(lambda values: values[region], lambda marks: if_any(marks[region]))
        return replace(part, periodic=False, grid=self.grid and self.grid.cut(region))

    def _mapped(
        self, of_values: Callable[[Array], Array], of_marks: Callable[[Array], Array | None]
    ) -> Observation:
        return replace(
            self,
            data=of_values(self.data),
            bad=None if self.bad is None else of_marks(self.bad),
            variance=None if self.variance is None else of_values(self.variance),
            clipped=None if self.clipped is None else of_marks(self.clipped),
            detector=self.detector and self.detector.mapped(of_values),
        )


def reach(psf: Array, ignored: float) -> Shape:
    """Return the radius along each axis that holds all but the share `ignored` of the light."""
    radii = []
    for axis, n in enumerate(psf.shape):
        profile = np.moveaxis(abs(psf), axis, 0).reshape(n, -1).sum(1)
        within = np.bincount(abs(np.arange(n) - n // 2), profile).cumsum()
        radii.append(int(np.searchsorted(within, (1 - ignored) * within[-1])))
    return tuple(radii)


def brightest_plane(psf: Array) -> Array:
    """Return the plane of a volume's PSF that holds its peak, and any other PSF as it is."""
    return psf[psf.max((1, 2)).argmax()] if psf.ndim == 3 else psf


def margins(psf: Array) -> Shape:
    """Return widths at which no light wraps around, and each edge has its own neighbours."""
    radii = zip(reach(psf, 1e-5), reach(psf, 0.05), strict=True)
    widths = (max(everything, 2 * most) for everything, most in radii)
    return tuple(min(width, _WIDEST_IN_VOLUMES) if psf.ndim == 3 else width for width in widths)


def beyond_reach(bad: Array, psf: Array) -> Array:
    """Mark the holes that are too wide to fill in, up to their rims.

    Such a hole has pixels that send under a hundredth of their light to good ones.
    """
    radii = zip(reach(psf, 0.01), bad.shape, strict=True)
    sides = [min(2 * max(radius, _ALWAYS_FILLED) + 1, n | 1) for radius, n in radii]
    middles = ndimage.minimum_filter(bad, sides, mode="nearest")
    wide = ndimage.maximum_filter(middles, sides, mode="nearest")
    if not wide.any():
        return np.asarray(wide)
    # The corners of such a hole, which no box fits into, belong to it.
    return np.asarray(ndimage.binary_dilation(wide, iterations=max(sides), mask=bad))
