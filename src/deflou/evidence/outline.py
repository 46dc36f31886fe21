"""The log-determinant of a stationary covariance on a region, from the region's outline.

By Szegő's theorem, with ``c`` the Fourier coefficients of the log spectrum, it is

    pixels * c[0] + sum over lags k of c[k]^2 * (pixels that the lag k takes outside) / 2.

That is exact for straight edges. What corners add is read from small boxes, factorised in full.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.gains import squared
from deflou.core.grid import forward, inverse, spectral_mean

_BOXES = {1: (), 2: (14, 22), 3: (6, 8)}  # sides; a line has no corners


def dense_matrix(lags: Array, places: Array) -> Array:
    """Return a stationary matrix on the pixels at `places`, of shape (axes, pixels)."""
    spans = np.ptp(places, axis=1)
    near = lags[np.ix_(*(np.arange(-s, s + 1) % n for s, n in zip(spans, lags.shape, strict=True)))]
    flat = np.ravel_multi_index(tuple(places - places.min(1, keepdims=True)), near.shape)
    matrix: Array = near.ravel()[flat[:, None] - (flat - near.size // 2)]
    return matrix


@dataclass(frozen=True, eq=False)
class Outline:
    """The pixels `inside` a region of a periodic grid, which has the corners of `boxes` boxes.

    `shape` is the size of the frame that holds it.
    """

    inside: Array
    shape: Shape
    boxes: int

    def log_determinant(self, spectrum: Array, with_mean: bool) -> tuple[float, float, float]:
        """Return it, its error, and the part of it that the edges add.

        Unless `with_mean`, the covariance is that of the pixels less their mean.
        """
        grid = self.inside.shape
        if not with_mean:  # any power would do at zero frequency, and this is the smoothest
            spectrum = spectrum.copy()
            spectrum.flat[0] = spectrum.flat[1]
        cepstrum = inverse(np.log(spectrum) + 0j, grid)
        pixels = np.count_nonzero(self.inside)
        edges = float(np.vdot(cepstrum**2, self._leaving)) / 2
        total = pixels * float(cepstrum.flat[0]) + edges
        if not with_mean:
            total -= float(np.log(spectral_mean(spectrum * self._power, grid) / pixels))
        if not self.boxes or not _BOXES[len(grid)]:
            return total, 0.0, edges
        lags = inverse(spectrum + 0j, grid)
        small, large = _BOXES[len(grid)]
        rough, corners = (self._corners(lags, cepstrum, side) for side in (small, large))
        # Where correlations reach far, a corner's part grows with the log of the box's side.
        steps = np.log(max(*self.shape, large) / large) / np.log(large / small)
        growth = abs(corners - rough) * steps
        unknown = abs(corners) * (self.boxes - 1)  # further corners are of any angle
        return total + corners, float(growth + unknown), edges

    @cached_property
    def _power(self) -> Array:
        return squared(forward(self.inside.astype(float), self.inside.ndim))

    @cached_property
    def _leaving(self) -> Array:
        """How many of the pixels each lag takes outside."""
        staying = inverse(self._power + 0j, self.inside.shape)
        leaving: Array = staying.flat[0] - staying
        return leaving

    def _corners(self, lags: Array, cepstrum: Array, side: int) -> float:
        """Return what the formula misses on a small box, scaled to the frame."""
        box = np.minimum(self.shape, side)
        places = np.indices(box.tolist()).reshape(len(box), -1)
        sign, exact = np.linalg.slogdet(dense_matrix(lags, places))
        overlaps = (_overlaps(n, size) for n, size in zip(box, lags.shape, strict=True))
        leaving = box.prod() - reduce(np.multiply.outer, overlaps)
        formula = box.prod() * cepstrum.flat[0] + np.vdot(cepstrum**2, leaving) / 2
        # In a volume, two faces meet along a line.
        length = sum(self.shape) / box.sum() if len(box) == 3 else 1
        return float((exact - formula) * length) if sign > 0 else np.nan


def _overlaps(length: int, period: int) -> Array:
    """Return how much of an interval on a circle stays within it, at each lag."""
    lag = np.arange(period)
    overlaps: Array = np.maximum(length - lag, 0) + np.maximum(length - (period - lag), 0)
    return overlaps
