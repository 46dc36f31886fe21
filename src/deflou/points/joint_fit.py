"""Fit the fluxes, places and widths of many sources, in a time that is linear in their number.

Each source is fitted in its own box by Gauss-Newton steps, together with its nearest neighbours and
with the extended light there, and keeps its own part of the step. The extended light is a plane.
It gains higher degrees, and the source a width, only where the data call for them.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from deflou.core.arrays import Array
from deflou.core.threads import parallel_map
from deflou.points.records import Points, nearest_among
from deflou.points.stamps import Stamps, Term
from deflou.points.star_field import StarField

_MOST_STEPS = 5
_RIDGE = 1e-9
_SETTLED = 0.2  # the step, in standard deviations, at which a source is left alone
_NEIGHBOURS = 3
_DEGREES = (1, 2, 3)  # of the polynomials among which the extended light is chosen
_PRICE = 5.0  # of each optional term, in chi-square
_CHANCE = 3.0  # standard deviations of chi-square that are put down to the noise
_SEEN = 0.3  # the share of a source's core, and of its box, that must be good pixels
_MERGED = 1.0  # sources nearer than this many standard deviations of the PSF are one


def fitted(
    field: StarField, points: Points, widths: Sequence[bool] = (False, True), only_new: bool = False
) -> Points:
    """Return the sources that last through the fit, which the `field` has had subtracted.

    `widths` are the choices of whether a source has a width. With `only_new`, those that were
    fitted before are left alone, unless a new one lies near.
    """
    moving = np.ones(len(points), bool)
    if only_new:
        new = points[np.isinf(points.flux_std)]
        moving = nearest_among(new, points, field.stamps.radii, 1)[:, 0] >= 0
    for step in range(_MOST_STEPS):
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
        if step:  # no further step makes a point of what is this wide, and it never settles
            moving &= (points.variance < np.maximum(field.stamps.variances, 1)).all(1)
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


class _Attempt(NamedTuple):
    """A source's own terms and their variances, chi-square, and the number of all terms."""

    solution: Array
    variance: Array
    misfit: Array
    terms: int


class _Boxes:
    """One linear least-squares problem for each of some sources.

    The terms are the source's flux, place and width; a polynomial for the extended light; and
    the neighbours' fluxes and places.
    """

    def __init__(self, field: StarField, points: Points, rows: Array, neighbours: Array) -> None:
        self.field, self.stamps, self.points = field, field.stamps, points[rows]
        own = self.stamps.images(self.points, 2)
        self.count, self.first_width = own.shape[1], 1 + points.place.shape[1]
        self.degrees, polynomials = _polynomials(self.stamps)
        extended = np.broadcast_to(polynomials, (len(own), *polynomials.shape))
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
        core = np.sum((root > 0) * own[:, 0] ** 2, 1) / np.sum(own[:, 0] ** 2, 1)
        self.is_seen = np.minimum(core, self.pixels / root.shape[1]) > _SEEN

    def stepped(self, choices: Sequence[bool]) -> Points:
        """Return the sources after one step, each under the terms that suit it best."""
        diagonal = np.arange(self.pull.shape[1])
        self.normal[:, diagonal, diagonal] *= 1 + _RIDGE
        self.normal[:, diagonal, diagonal] += 1e-60  # a missing neighbour's terms are 0
        covariance = np.linalg.inv(self.normal)
        options = list(product(_DEGREES, choices))
        trials = [self._solved(covariance, *option) for option in options]
        solutions, variances, misfits, counts = map(np.array, zip(*trials, strict=True))
        best, rows = np.argmin(misfits + _PRICE * counts[:, None], 0), np.arange(len(self.points))
        solution, variance = solutions[best, rows], variances[best, rows]
        widths = slice(self.first_width, self.count)
        std = np.sqrt(variance * self._inflation(misfits[best, rows])[:, None])

        flux = np.where(self.is_seen, self.points.flux + solution[:, 0], 0)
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

    def _solved(self, covariance: Array, degree: int, wide: bool) -> _Attempt:
        """Hold the unwanted terms at 0."""
        held = np.zeros(self.pull.shape[1], bool)
        held[self.first_width : self.count] = not wide
        held[self.count : self.count + len(self.degrees)] = self.degrees > degree
        links = covariance[:, held]
        gains = np.linalg.solve(links[:, :, held], links)
        solution = np.einsum("stu,su->st", covariance, self.pull)
        solution -= np.einsum("sht,sh->st", gains, solution[:, held])
        solution[:, held] = 0
        variance = covariance.diagonal(axis1=1, axis2=2) - np.sum(gains * links, 1)
        misfit = (self.total - np.sum(solution * self.pull, 1)) / self.field.correlation
        own = np.s_[:, : self.count]
        return _Attempt(solution[own], abs(variance[own]), misfit, int(np.sum(~held)))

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


def _polynomials(stamps: Stamps) -> tuple[Array, Array]:
    """Return the degree of each product of powers of a box's coordinates, and its values."""
    x = stamps.offsets / stamps.radii
    factors: list[Term] = []
    for degree in range(max(_DEGREES) + 1):
        factors += combinations_with_replacement(range(x.shape[1]), degree)
    return np.array([*map(len, factors)]), np.array([x[:, axes].prod(1) for axes in factors])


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
