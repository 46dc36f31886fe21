"""Test whether a pixel stands out from its neighbours more sharply than blurred light can.

A *probe* is a few neighbours in the pixel's plane. A point source lights those too: the pixel then
lies beyond their range by a multiple of that range, which the PSF sets. A defect lights none.
Neither the sky's level nor the sign matters. Images are NaN where they have no value.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from deflou.core.arrays import Array
from deflou.measurement.observation import brightest_plane

_SIGNIFICANCE = 4.0  # standard deviations beyond what light could do
_LEAST_MULTIPLE = 1.5  # above what any star of a FWHM of 1.8 pixels or more gives
_LEAST_WIDE_MULTIPLE = 6.0  # for the probes that skip the nearest neighbours
_CORE = 0.1  # of the PSF's peak: fainter parts of a source do not set the multiple
_CORE_RADIUS = 16


class Readings(NamedTuple):
    """What each probe shows of each pixel, in arrays of the shape (pixels, probes).

    Attributes
    ----------
    excess : ndarray
        How far the pixel lies beyond the probe's values.
    spread : ndarray
        The range of those values.
    limit : ndarray
        The value nearest to the pixel's.
    one_sided : ndarray of bool
        Whether a nearest neighbour is missing, behind which a source could hide.
    """

    excess: Array
    spread: Array
    limit: Array
    one_sided: Array

    @classmethod
    def of(cls, image: Array, places: Array, values: Array) -> Readings:
        """Read the probes about `places`, of shape (pixels, axes), whose pixels have `values`."""
        seen = values_about(image, places, _probes(image.ndim))
        highest, lowest = np.fmax.reduce(seen).T, np.fmin.reduce(seen).T
        above, below = values[:, None] - highest, lowest - values[:, None]
        missing = np.isnan(seen)
        one_sided = (missing[0] | missing[1]).T
        # Three values on one side may be level by chance, so they serve only as a last resort.
        wide = _are_wide(image.ndim)
        has_better = (~one_sided & ~wide).any(1, keepdims=True)
        is_blind = (missing.sum(0, np.uint8).T > 3) | (one_sided & (wide | has_better))
        excess = np.where(is_blind, 0, np.maximum(above, below))
        limit = np.asarray(np.where(above > below, highest, lowest))
        return cls(excess, highest - lowest, limit, one_sided)

    def noise_needed(self, multiples: Array) -> Array:
        """Return the standard deviation of the noise in which each reading could be light."""
        multiples = np.where(self.one_sided, (1 + multiples) ** 3, multiples)
        needed = (self.excess - multiples * self.spread) / (multiples + _SIGNIFICANCE)
        return np.where(np.isnan(needed), -np.inf, needed)


@dataclass(frozen=True, eq=False)
class Sharpness:
    """The multiples that a PSF allows, one for each probe."""

    psf: Array

    @cached_property
    def least(self) -> Array:
        """Those of a very wide PSF, which cost nothing to find."""
        return np.where(_are_wide(self.psf.ndim), _LEAST_WIDE_MULTIPLE, _LEAST_MULTIPLE)

    @cached_property
    def allowed(self) -> Array:
        """Those of a source anywhere in its pixel, and about 1.4 times as narrow as the PSF."""
        ratios = np.max([_ratios(point) for point in _points(self.psf)], 0)
        allowed: Array = np.maximum((1 + ratios) ** 2 - 1, self.least)
        return allowed


def values_about(image: Array, places: Array, offsets: Array) -> Array:
    """Return the values at each offset from each place; NaN outside the image.

    Both have coordinates on their last axis. The places go last, where NumPy is fastest.
    """
    strides = np.cumprod([1, *image.shape[:0:-1]])[::-1]
    flat = np.add.outer(offsets @ strides, places @ strides)
    values: Array = image.take(flat, mode="clip").astype(float, copy=False)
    for axis, n in enumerate(image.shape):
        line, steps = places[:, axis], offsets[..., axis, None]
        values[(line < -steps) | (line >= n - steps)] = np.nan
    return values


@cache
def neighbours(ndim: int) -> Array:
    """Return the offsets of the pixels that touch one within its plane."""
    offsets = product(*[(0,), (-1, 0, 1), (-1, 0, 1)][-ndim:])
    return np.array([offset for offset in offsets if any(offset)])


@cache
def _probes(ndim: int) -> Array:
    """Return offsets of the shape (6, probes, axes), with each probe's nearest pair first.

    There are three pixels on either side, in each direction: next to the pixel, to find points and
    thin tracks, and one further out, to find those that are up to three pixels wide.
    """
    steps = neighbours(ndim)[: len(neighbours(ndim)) // 2]
    lags = np.array([[1, -1, 2, -2, 3, -3], [2, -2, 3, -3, 4, -4]])
    return np.stack([np.outer(line, step) for line in lags for step in steps], 1)


def _are_wide(ndim: int) -> Array:
    """Mark the probes that skip the nearest neighbours."""
    wide: Array = abs(_probes(ndim)[0]).max(1) > 1
    return wide


def _points(psf: Array) -> list[Array]:
    """Return the PSF's core as it is, and moved by half a pixel along the axes of its plane."""
    plane = brightest_plane(psf)
    peak = map(int, np.unravel_index(plane.argmax(), plane.shape))
    core = plane[tuple(slice(max(at - _CORE_RADIUS, 0), at + _CORE_RADIUS + 1) for at in peak)]
    core = np.pad(core, 5)
    shifts = list(product((0, 0.5), repeat=core.ndim))[1:]
    moved = [fft.ifftn(ndimage.fourier_shift(fft.fftn(core), shift)).real for shift in shifts]
    return [core, *moved]


def _ratios(point: Array) -> Array:
    places = np.argwhere(point >= _CORE * point.max())
    readings = Readings.of(point, places, point[tuple(places.T)])
    ratios: Array = np.max(readings.excess / (readings.spread + 1e-6 * point.max()), 0)
    return ratios
