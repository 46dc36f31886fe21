"""Explain the light about a hole, by stars or by a body of the hole's own shape."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from scipy.special import ive

from deflou.core.arrays import Array
from deflou.core.gains import transfer
from deflou.core.grid import inverse, whole
from deflou.core.masks import with_neighbours
from deflou.core.splines import cubic_spline
from deflou.measurement.observation import brightest_plane

_WIDENING = 0.5  # of the PSF's variance: a source up to this wide is compact
_CLEARLY = 1.5  # the ratio of two misfits
_NEAR_ENOUGH = 2.0  # errors, on average
_KNEE = 3e-4  # the share of the PSF's peak below which its stretch is linear
_PAIR_SPREADS = (1.0, 0.6, 0.3)  # a pair may lie far closer together than its plateau's halves
# A body's fit starts from the best pair of these, which are shares of its depth and of its square.
_MARGINS = (0.05, 0.12, 0.25, 0.5, 0.8)
_VARIANCES = (0.001, 0.02, 0.12, 0.4)


class Explanation(NamedTuple):
    """The image of a source on its background.

    Its misfits are those of all pixels, and of those next to the hole, which no neighbour dilutes.
    """

    light: Array
    misfits: Array
    parameters: Array

    def beats(self, simpler: Explanation) -> bool:
        """Say whether this fits so much better that its freedom alone does not explain that."""
        return bool(np.any(_CLEARLY * self.misfits < simpler.misfits))


@dataclass(frozen=True, eq=False)
class Wings:
    """A region about a hole, in which the `good` pixels are fitted.

    `inside` is each pixel's depth in the hole, whose deepest part lies about `centre`.
    """

    data: Array
    good: Array
    error: Array
    psf: Array
    inside: Array
    centre: Array

    @cached_property
    def point(self) -> Explanation:
        """The fit of one point."""
        return self._fitted(self._point, [self.centre], self._near_centre)

    def star(self) -> Explanation:
        """Widen the point only if that fits clearly better.

        Far wings look alike for any small source, so a free width would follow their errors.
        """
        point, (low, high) = self.point, self._near_centre
        widest = _WIDENING * _core_variance(self.psf)

        def widened(shape: Array) -> Array:
            return _softened(self._point(shape[:-1]), shape[-1])

        start = np.r_[point.parameters, widest / 4]
        wider = self._fitted(widened, [start], (np.r_[low, 0], np.r_[high, widest]))
        return wider if wider.beats(point) else point

    def stars(self, count: int) -> Explanation:
        """Fit points that share the hole. Its largest part is halved until each has a start."""
        places = np.argwhere(self.inside > 0)
        parts = [places]
        while len(parts) < count:
            *parts, largest = sorted(parts, key=len)
            offsets = largest - largest.mean(0)
            length = np.linalg.eigh(offsets.T @ offsets).eigenvectors[:, -1]
            parts += np.array_split(largest[np.argsort(offsets @ length)], 2)
        middle = places.mean(0)
        spread = np.array([part.mean(0) for part in parts]) - middle
        shares = _PAIR_SPREADS if count == 2 else (1.0,)
        starts = [np.ravel(middle + share * spread) for share in shares]
        bounds = np.tile(places.min(0) - 0.5, count), np.tile(places.max(0) + 0.5, count)

        def points(coordinates: Array) -> Array:
            return np.array([self._point(place) for place in coordinates.reshape(count, -1)])

        return self._fitted(points, starts, bounds)

    def body(self) -> Explanation:
        """Fit the hole's shape, less a margin of free width, and with an edge of free softness."""
        depth = self.inside.max()
        sides = np.maximum(3 * np.array(self.data.shape) // 2, self._cut_psf.shape)
        grid = tuple(fft.next_fast_len(int(n), real=True) for n in sides)
        gain = transfer(self._cut_psf, grid)

        def image(shares: Array) -> Array:
            margin, variance = shares * [depth, depth**2]
            shape = _softened(np.clip(self.inside - margin, 0, 1), variance)
            return inverse(fft.rfftn(shape, grid) * gain, grid)[whole(shape.shape)]

        starts = [np.array(pair) for pair in product(_MARGINS, _VARIANCES)]
        return self._fitted(image, starts, (np.zeros(2), np.full(2, 0.95)))

    def fits_rim(self, explanation: Explanation) -> bool:
        """Say whether the pixels next to the hole are about as near to it as their errors allow."""
        return bool(explanation.misfits[1] < _NEAR_ENOUGH * self._near.sum())

    def _point(self, place: Array) -> Array:
        """Return the image of a point."""
        matrices = []
        for n, length, at in zip(self.data.shape, self._spline.shape, place, strict=True):
            offsets = np.subtract.outer(np.arange(n) - at, np.arange(length) - length // 2)
            matrices.append(cubic_spline(offsets))
        return np.asarray(np.sinh(_along_axes(matrices, self._spline)))

    def _fitted(
        self, source: Callable[[Array], Array], starts: list[Array], bounds: tuple[Array, Array]
    ) -> Explanation:
        """Search the parameters of a `source`, which gives one image or a stack of them.

        Their fluxes and the background follow from each set.
        """
        from scipy.optimize import least_squares  # which takes a while to import

        data, error = self.data[self.good], self.error[self.good]

        def light(parameters: Array) -> Array:
            images = source(parameters).reshape(-1, self.data.size)
            fluxes, level = _robust_fit(images[:, self.good.ravel()], data, error)
            return np.reshape(fluxes @ images + level, self.data.shape)

        def pulls(parameters: Array) -> Array:
            return np.asarray((light(parameters)[self.good] - data) / error)

        start = min(starts, key=lambda parameters: abs(pulls(parameters)).sum())
        # The loss is robust, as other sources may lie near.
        fit = least_squares(pulls, start, bounds=bounds, loss="soft_l1", ftol=1e-3, max_nfev=20)
        misfits = np.array([fit.cost, abs(fit.fun[self._near]).sum()])
        return Explanation(light(fit.x), misfits, fit.x)

    @property
    def _near_centre(self) -> tuple[Array, Array]:
        depth = self.inside.max()
        return self.centre - depth, self.centre + depth

    @cached_property
    def _near(self) -> Array:
        """Which of the good pixels lie within two of the hole."""
        return np.asarray(with_neighbours(with_neighbours(self.inside > 0))[self.good])

    @cached_property
    def _cut_psf(self) -> Array:
        """The part that reaches from anywhere in the hole to the region's ends."""
        places = np.argwhere(self.inside > 0)
        radii = np.maximum(places.max(0), self.data.shape - places.min(0))
        middle = np.array(self.psf.shape) // 2
        starts, stops = np.maximum(middle - radii, 0), middle + radii + 1
        return self.psf[tuple(map(slice, starts, stops, strict=True))]

    @cached_property
    def _spline(self) -> Array:
        """The PSF in a logarithmic stretch, in which its steep sides can be interpolated."""
        stretched = np.arcsinh(np.pad(self._cut_psf, 3) / (_KNEE * self.psf.max()))
        return np.asarray(ndimage.spline_filter(stretched, mode="nearest"))


def _softened(image: Array, variance: float) -> Array:
    """Blur by Lindeberg's discrete Gaussian, whose variance is right however small it is."""
    lines = (np.arange(n) for n in image.shape)
    return _along_axes([ive(i, variance)[abs(i[:, None] - i)] for i in lines], image)


def _along_axes(matrices: list[Array], values: Array) -> Array:
    """Multiply by one matrix along each axis; each product moves its axis to the end."""
    for matrix in matrices:
        values = np.tensordot(values, matrix, (0, 1))
    return values


def _robust_fit(terms: Array, values: Array, error: Array) -> tuple[Array, float]:
    """Return each term's amount and the level, by reweighting towards the loss of the search.

    No amount is negative, or two close stars could explain any rim by their difference.
    """
    weight = plain = error**-2
    for _ in range(3):
        shares = weight / weight.sum()
        means = terms @ shares
        levers = weight * (terms - means[:, None])
        normal = levers @ terms.T
        normal += (1e-12 * abs(normal.trace()) + 1e-300) * np.eye(len(terms))  # terms may coincide
        amounts = np.maximum(np.linalg.solve(normal, levers @ values), 0)
        level = values @ shares - amounts @ means
        weight = plain / np.hypot(1, (amounts @ terms + level - values) / error)
    return amounts, level


def _core_variance(psf: Array) -> float:
    """Return that of the Gaussian which has the peak and the flux of the PSF's brightest plane."""
    plane = brightest_plane(psf)
    return float((plane.sum() / plane.max()) ** (2 / plane.ndim) / (2 * np.pi))
