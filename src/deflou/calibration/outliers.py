"""Find hot and dead pixels, cosmic rays and bad lines in one block of a band.

A quick pass over every pixel picks out a few suspects, which `probes` then tests. What is too faint
in one pixel may show in the median along a stack, a row or a column, which is tested likewise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import sqrt

import numpy as np

from deflou.calibration.probes import Readings, Sharpness, neighbours, values_about
from deflou.core.arrays import Array
from deflou.core.grid import along
from deflou.core.masks import grown, in_plane

#: Gives the standard deviation of the noise at some places, were the light there at these levels.
NoiseAt = Callable[[Array, Array], Array]

_SUSPECT = 4.9  # standard deviations of the curvature
_CELL = 16  # pixels along the sides of the cells in which the noise is measured
_FEWEST_PLANES, _SHORTEST_LINE = 5, 32  # over which a median is taken
_MOST_OF_LINE = 192  # pixels, which show a flaw of half the noise
_MEDIAN_ERROR = 1.25  # over that of the mean
_QUARTILE = 0.6745  # of a standard normal
_CHUNK = 1 << 14  # suspects that are probed at once


def find_outliers(image: Array, sharpness: Sharpness, noise_at: NoiseAt) -> Array:
    """Mark the outliers of a block that is NaN at its bad pixels."""
    search = _Search(image, sharpness, noise_at)
    marks = search.points() | search.stand_ins()
    if image.ndim == 3 and len(image) >= _FEWEST_PLANES:
        planes, search = search, search.pooled(0, _median(image, 0), len(image))
        marks |= search.points_shared_by(planes)
    if image.ndim > 1:
        search = search.without(marks)
        marks |= search.lines(-1) | search.lines(-2)
    marks &= ~np.isnan(image)
    return marks


def abrupt_ends(
    image: Array, saturated: Array, rim: Array, sharpness: Sharpness, noise_at: NoiseAt
) -> Array:
    """Mark the pixels on the saturated regions' `rim` that lie far above the light beside them."""
    places = np.argwhere(rim)
    others = np.where(saturated, np.nan, image)
    marks = np.zeros(image.shape, bool)
    for part in _chunks(places):
        readings = Readings.of(others, part, image[tuple(part.T)])
        needed = readings.noise_needed(sharpness.allowed)
        marks[tuple(part.T)] = (needed > noise_at(part, readings.limit)).any(1)
    return marks


@dataclass(frozen=True, eq=False)
class _Search:
    """An image, or a median of one along some axes, which keep a length of 1."""

    image: Array
    sharpness: Sharpness
    noise_at: NoiseAt

    def points(self) -> Array:
        """Mark the pixels that are too sharp, and their neighbours that stand out with them."""
        marks = np.zeros(self.image.shape, bool)
        for places in _chunks(self._suspects()):
            values = self.image[tuple(places.T)]
            readings = Readings.of(self.image, places, values)
            noise = self._local_noise[tuple((places // self._cell).T)][:, None]
            # Each test costs more than the one before, and most images pass the first.
            if not (readings.noise_needed(self.sharpness.least) > noise).any():
                continue
            needed = readings.noise_needed(self.sharpness.allowed)
            if not (needed > noise).any():
                continue
            # Few photons have a long tail; the noise a quarter of the way up allows for it.
            levels = readings.limit + (values[:, None] - readings.limit) / 4
            noise = np.maximum(noise, self.noise_at(places, levels))
            found, probe = np.nonzero(needed > noise)
            marks[tuple(places[found].T)] = True

            steps = neighbours(self.image.ndim)
            around = places[found, None] + steps
            taken = Readings(*(x[found, probe, None] for x in readings))
            sign = np.sign(values[found, None] - taken.limit)
            beyond = sign * (values_about(self.image, places[found], steps).T - taken.limit)
            needed = taken._replace(excess=beyond).noise_needed(self.sharpness.allowed[probe, None])
            marks[tuple(around[needed > noise[found, probe, None]].T)] = True
        return marks

    def points_shared_by(self, planes: _Search) -> Array:
        """Mark the points of a stack's median, which stars can make sharper than any plane is."""
        marks = self.points()
        shown = self._curvature[marks]
        typical = np.median(planes._curvature[:, marks[0]], 0)
        shared = np.zeros_like(marks)
        shared[marks] = np.sign(shown) * typical > abs(shown) / 2
        marks &= grown(shared, in_plane(3, marks.ndim))
        return marks

    def stand_ins(self) -> Array | bool:
        """Mark a lowest value that repeats, and lies as far below all others as -9999 does."""
        lowest = np.fmin.reduce(self.image, None)
        marks: Array = self.image == lowest
        if np.count_nonzero(marks) < 2:
            return False
        others = self.image[self.image > lowest]
        if len(others) < 2:
            return False
        second = float(others.min())
        if second - float(lowest) < 10 * self._quantum:
            return False
        spread = float(np.median(others)) - second
        return marks if second - float(lowest) > 2 * spread > 0 else False

    def lines(self, axis: int) -> Array | bool:
        """Mark the rows or columns, which run along `axis`, whose median is too sharp."""
        every = -(-self.image.shape[axis] // _MOST_OF_LINE)
        sample = along(axis % self.image.ndim, slice(None, None, every))
        image = self.image[sample]
        length = image.shape[axis]
        votes = np.sign(self._curvature[sample]).sum(axis)
        if length < _SHORTEST_LINE or abs(votes).max() < 4.5 * length**0.5:
            return False
        across = -3 - axis
        # The median of the steps between lines is blind to the scene's slow changes along them.
        steps = np.nan_to_num(_median(np.diff(image, axis=across), axis))
        profile = np.cumsum(np.insert(steps, 0, 0, across), across)
        profile += np.nanmean(image) - profile.mean()
        return self.pooled(axis, profile, length).points()

    def without(self, marks: Array) -> _Search:
        """Return the search among the other pixels."""
        if len(marks) != len(self.image):
            marks = np.asarray(marks.all(0, keepdims=True))
        return replace(self, image=np.where(marks, np.nan, self.image)) if marks.any() else self

    def pooled(self, axis: int, median: Array, count: int) -> _Search:
        """Return the search in the median of `count` values along an axis."""

        def noise_at(places: Array, levels: Array) -> Array:
            places = places.copy()
            places[:, axis] = self.image.shape[axis] // 2
            return self.noise_at(places, levels) * _MEDIAN_ERROR / sqrt(count)

        return _Search(median, self.sharpness, noise_at)

    def _suspects(self) -> Array:
        bound = _SUSPECT * self._curvature_gain * self._local_noise
        size = abs(self._curvature)
        places = np.transpose(np.unravel_index(np.flatnonzero(size > bound.min()), size.shape))
        own_bound = bound[tuple((places // self._cell).T)]
        suspects: Array = places[size[tuple(places.T)] > own_bound]
        return suspects

    @cached_property
    def _axes(self) -> list[int]:
        return [axis for axis in range(self.image.ndim)[-2:] if self.image.shape[axis] > 1]

    @property
    def _curvature_gain(self) -> float:
        """The standard deviation of the curvature of white noise."""
        count = 2 * max(len(self._axes), 1)
        return float((count**2 + count) ** 0.5)

    @cached_property
    def _curvature(self) -> Array:
        """Each pixel's excess over its neighbours along the plane's axes, summed."""
        total = np.zeros_like(self.image)
        for axis in self._axes:
            steps = np.diff(self.image, axis=axis)
            steps[np.isnan(steps)] = 0
            total[along(axis, slice(1, None))] += steps
            total[along(axis, slice(-1))] -= steps
        return total

    @cached_property
    def _cell(self) -> Array:
        sides = np.ones(self.image.ndim, int)
        sides[self._axes] = _CELL if len(self._axes) > 1 else 8 * _CELL
        return np.minimum(sides, self.image.shape)

    @cached_property
    def _sizes(self) -> Array:
        """The sizes of the curvature at every other pixel of each cell, sorted on a last axis."""
        lines = []
        for n, side in zip(self.image.shape, self._cell, strict=True):
            starts = np.minimum(np.arange(0, n, side), n - side)
            lines.append(starts[:, None] + np.arange(0, side, 2))
        cells = self._curvature
        for axis, line in reversed(list(enumerate(lines))):
            cells = cells.take(line, axis)
        order = [*range(0, cells.ndim, 2), *range(1, cells.ndim, 2)]
        return np.sort(abs(cells.transpose(order).reshape(*map(len, lines), -1)))

    @cached_property
    def _quantum(self) -> float:
        """A small step between values: one count where most pixels tie, as among sparse counts."""
        sizes = self._sizes.ravel() if self._sizes.any() else abs(self._curvature).ravel()
        sizes = sizes[sizes > 0]
        if not len(sizes):
            return np.inf
        tenth = len(sizes) // 10
        return float(np.partition(sizes, tenth)[tenth])

    @cached_property
    def _local_noise(self) -> Array:
        """The noise's standard deviation in each cell, or more where the scene has fine detail."""
        median = self._sizes[..., self._sizes.shape[-1] // 2]
        return np.maximum(median / (_QUARTILE * self._curvature_gain), self._quantum)


def _median(image: Array, axis: int) -> Array:
    """Return the median of the values that are not NaN, which a sort puts last."""
    middle = np.maximum(np.sum(~np.isnan(image), axis, keepdims=True) - 1, 0) // 2
    return np.take_along_axis(np.sort(image, axis), middle, axis)


def _chunks(places: Array) -> list[Array]:
    return [places[start : start + _CHUNK] for start in range(0, len(places), _CHUNK)]
