"""What was measured, in one band."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Region, Shape
from deflou.core.grid import Frame


@dataclass(frozen=True, eq=False)
class Observation:
    """Checked data with their PSF.

    Attributes
    ----------
    data : ndarray
        Finite floats. Bad pixels hold a smooth guess, from which solvers start.
    psf : ndarray
        Unit sum, with its origin at index ``n // 2``.
    bad : ndarray of bool, or None
        The pixels to leave out, if there are any.
    variance : ndarray or None
        The noise variance of each pixel, up to a factor.
    periodic : bool
        Whether the blur wraps around the edges.
    device : array or None
        An array of the library, and on the device, where Fourier solves should run.
    """

    data: Array
    psf: Array
    bad: Array | None = None
    variance: Array | None = None
    periodic: bool = False
    device: Any = None

    @cached_property
    def frame(self) -> Frame:
        shape = self.data.shape
        return Frame(shape, shape) if self.periodic else Frame.around(shape, margins(self.psf))

    @property
    def good_values(self) -> Array:
        return self.data if self.bad is None else self.data[~self.bad]

    def __getitem__(self, region: Region) -> "Observation":
        """A part of the frame; its edges are real ones."""
        data = self.data[region]
        if data.shape == self.data.shape:
            return self
        bad = self.bad[region] if self.bad is not None and self.bad[region].any() else None
        variance = None if self.variance is None else self.variance[region]
        return replace(self, data=data, bad=bad, variance=variance, periodic=False)


def reach(psf: Array, ignored: float) -> Shape:
    """Along each axis, the radius that holds all but the share `ignored` of the light."""
    radii = []
    for axis, n in enumerate(psf.shape):
        profile = np.moveaxis(abs(psf), axis, 0).reshape(n, -1).sum(1)
        within = np.bincount(abs(np.arange(n) - n // 2), profile).cumsum()
        radii.append(int(np.searchsorted(within, (1 - ignored) * within[-1])))
    return tuple(radii)


def margins(psf: Array) -> Shape:
    """Wide enough that no light wraps around, and that each edge has its own unseen neighbours."""
    return tuple(np.maximum(reach(psf, 1e-5), np.multiply(2, reach(psf, 0.05))).tolist())


def beyond_reach(bad: Array, psf: Array) -> Array:
    """The bad pixels with no good one within the PSF's array."""
    return ndimage.minimum_filter(bad, [n | 1 for n in psf.shape], mode="nearest")
