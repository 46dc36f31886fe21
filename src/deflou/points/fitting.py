"""Fit the fluxes, places and widths of many sources, in a time that is linear in their number.

Each source is fitted in its own box by Gauss-Newton steps, together with its nearest neighbours and
with the extended light there, and keeps its own part of the step. The extended light is a plane.
It gains a curvature, and the source a width, only where the data call for them.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from deflou.core.arrays import Array
from deflou.core.threads import parallel_map
from deflou.points.field import StarField
from deflou.points.records import Points, nearest_among
from deflou.points.stamps import Stamps

_MOST_STEPS = 8
_SETTLED = 0.15  # the step, in standard deviations, at which a source is left alone
_NEIGHBOURS = 3
_PRICE = 4.0  # of each optional term, in chi-square
_CHANCE = 3.0  # standard deviations of chi-square that are put down to the noise
_MERGED = 1.0  # sources nearer than this many standard deviations of the PSF are one


def fitted(field: StarField, points: Points, widths: Sequence[bool] = (False, True)) -> Points:
    """Return the sources that last through the fit, which the `field` has had subtracted.

    `widths` are the choices of whether a source has a width.
    """
    moving = np.ones(len(points), bool)
    for _ in range(_MOST_STEPS):
        if not moving.any():
            break
        neighbours = _neighbours(points, field.stamps.radii)
        rows = np.flatnonzero(moving)
        rows = rows[np.argsort(np.sum(neighbours[rows] >= 0, 1), kind="stable")]
        old, new = points[rows], _stepped(field, points, rows, neighbours, widths)
        field.change(old, -1)
        field.change(new, 1)
        points = Points.joined([points[~moving], new])
        moving = np.r_[np.zeros(len(points) - len(new), bool), _change(old, new) > _SETTLED]
        lost = (points.flux <= 0) | _are_doubles(points, field.stamps)
        field.change(points[lost], -1)
        points, moving = points[~lost], moving[~lost]
    return points


def _stepped(
    field: StarField, points: Points, rows: Array, neighbours: Array, widths: Sequence[bool]
) -> Points:
    def step(part: Array) -> Points:
        return _Boxes(field, points, part, neighbours[part]).stepped(widths)

    return Points.joined(parallel_map(step, field.chunks(rows)))


class _Boxes:
    """One linear least-squares problem for each of some sources.

    The terms are the source's flux, place and width; the extended light's level, slope and
    curvature; and the neighbours' fluxes and places.
    """

    def __init__(self, field: StarField, points: Points, rows: Array, neighbours: Array) -> None:
        self.field, self.stamps, self.points = field, field.stamps, points[rows]
        own = self.stamps.images(self.points, 2)
        self.count, self.first_width = own.shape[1], 1 + points.place.shape[1]
        extended = np.broadcast_to(_polynomials(self.stamps), own.shape)
        present = neighbours.T[neighbours.max(0) >= 0]
        others = [self._seen_from_here(points, numbers) for numbers in present]
        index = field.boxes(self.points)
        root = np.sqrt(field.weight[index])
        # With the present widths put back, the fit gives each width itself, or none at all.
        widths = self.points.flux[:, None] * self._widths(self.points.variance)
        target = field.residual[index] + np.einsum("st,stp->sp", widths, own[:, self.first_width :])
        terms = np.concatenate([own, extended, *others, target[:, None]], 1)
        terms *= root[:, None]
        products = terms @ terms.swapaxes(1, 2)
        self.normal, self.pull = products[:, :-1, :-1], products[:, -1, :-1]
        self.total = products[:, -1, -1]
        self.pixels = np.count_nonzero(root, 1)

    def stepped(self, choices: Sequence[bool]) -> Points:
        """Return the sources after one step, each under the terms that suit it best."""
        trials = [self._solved(*choice) for choice in product((False, True), choices)]
        solutions, variances, misfits, prices = map(np.array, zip(*trials, strict=True))
        best, rows = np.argmin(misfits + prices, 0), np.arange(len(self.points))
        solution, variance = solutions[best, rows], variances[best, rows]
        widths = slice(self.first_width, self.count)
        std = np.sqrt(variance * self._inflation(misfits[best, rows])[:, None])

        flux = self.points.flux + solution[:, 0]
        per_flux = 1 / np.maximum(flux, 1e-30)[:, None]
        longest = np.sqrt(self.stamps.variances)
        step = np.clip(per_flux * solution[:, 1 : self.first_width], -longest, longest)
        last = np.subtract(self.field.likelihood.data.shape, 1)
        spread = self._matrices(per_flux * solution[:, widths])
        widest = 1.5 * np.outer(longest, longest)
        return replace(
            self.points,
            flux=flux,
            flux_std=std[:, 0],
            place=np.clip(self.points.place + step, -0.499, last + 0.499),
            place_std=per_flux * std[:, 1 : self.first_width],
            spread=np.clip(spread, -widest / 3, widest),
            spread_std=self._matrices(per_flux * std[:, widths]).diagonal(axis1=1, axis2=2),
        )

    def _solved(self, curved: bool, wide: bool) -> tuple[Array, Array, Array, Array]:
        """Return the source's own terms, their variances, chi-square, and the terms' price."""
        used = np.ones(self.pull.shape[1], bool)
        used[self.first_width : self.count] = wide
        used[self.count + self.first_width : 2 * self.count] = curved
        normal, pull = self.normal[:, used][:, :, used], self.pull[:, used]
        diagonal = np.arange(used.sum())
        normal[:, diagonal, diagonal] *= 1 + 1e-9
        normal[:, diagonal, diagonal] += 1e-60  # a missing neighbour's terms are 0
        inverse = np.linalg.inv(normal)
        solution, variance = np.zeros((2, *self.pull.shape))
        solution[:, used] = np.einsum("stu,su->st", inverse, pull)
        variance[:, used] = abs(inverse[:, diagonal, diagonal])
        misfit = (self.total - np.sum(solution * self.pull, 1)) / self.field.correlation
        price = np.full(len(misfit), _PRICE * used.sum())
        return solution[:, : self.count], variance[:, : self.count], misfit, price

    def _inflation(self, misfit: Array) -> Array:
        """What the noise cannot explain counts as more noise, correlated over the PSF's area."""
        correlation, image = self.field.correlation, self.stamps.centred
        expected = self.pixels / correlation
        excess = np.maximum(misfit - expected - _CHANCE * np.sqrt(2 * expected), 0)
        areas = len(image) * np.sum(image**2) / image.sum() ** 2
        inflation: Array = correlation * (1 + excess / areas)
        return inflation

    def _seen_from_here(self, points: Points, numbers: Array) -> Array:
        others = points[numbers]
        images = self.stamps.images(others, 1) * (numbers >= 0)[:, None, None]
        return self.stamps.moved(images, self.points.pixel - others.pixel)

    def _widths(self, variance: Array) -> Array:
        """Return the factors of the second derivatives that give these variances."""
        return np.transpose([variance[:, a] / 2 * (a == b) for a, b in self.stamps.pairs])

    def _matrices(self, factors: Array) -> Array:
        """Return the covariances that these factors of the second derivatives give."""
        matrices = np.zeros_like(self.points.spread)
        for (a, b), factor in zip(self.stamps.pairs, factors.T, strict=True):
            matrices[:, a, b] += factor
            matrices[:, b, a] += factor
        return matrices


def _polynomials(stamps: Stamps) -> Array:
    """Return a level, the slopes and the curvatures on a box."""
    x = (stamps.offsets / stamps.radii).T
    return np.array([np.ones(x.shape[1]), *x, *(x[a] * x[b] for a, b in stamps.pairs)])


def _neighbours(points: Points, scales: Array, count: int = _NEIGHBOURS) -> Array:
    """Return the rows of each source's nearest others within these distances, and then -1."""
    found = nearest_among(points, points, scales, count + 1)
    is_self = found == np.arange(len(points))[:, None]
    return np.where(is_self, found[:, :1], found)[:, 1:]  # two may share one place


def _are_doubles(points: Points, stamps: Stamps) -> Array:
    """Mark the fainter of two sources that have run together."""
    nearest = _neighbours(points, _MERGED * np.sqrt(stamps.variances), 1)[:, 0]
    rank = np.argsort(np.argsort(points.flux))
    doubles: Array = (nearest >= 0) & (rank < rank[nearest])
    return doubles


def _change(old: Points, new: Points) -> Array:
    """Return each source's largest step, in standard deviations."""
    steps = np.c_[new.flux - old.flux, new.place - old.place]
    largest: Array = np.max(abs(steps) / np.c_[new.flux_std, new.place_std], 1)
    return largest
