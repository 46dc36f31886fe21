"""What was measured, in one band."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from deflou.arrays import Array, Region, Shape
from deflou.grid import Frame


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


def smooth_fill(data: Array, bad: Array) -> Array:
    """Replace the bad pixels by averages of the nearest good ones, coarse to fine."""
    weight = (~bad).astype(data.dtype)
    total = ndimage.gaussian_filter(np.where(bad, 0, data), 0.7, truncate=2)
    weight = ndimage.gaussian_filter(weight, 0.7, truncate=2)
    guess, empty = total / np.maximum(weight, 1e-6), weight < 0.02
    if empty.any():
        coarse, holes = (x[(slice(None, None, 2),) * data.ndim] for x in (guess, empty))
        if holes.all():
            guess[empty] = data[~bad].mean()
        else:
            wide = smooth_fill(coarse, holes)[np.ix_(*[np.arange(n) // 2 for n in data.shape])]
            guess = np.where(empty, ndimage.uniform_filter(wide, 3), guess)
    return np.where(bad, guess, data)
