"""Recognise values that measure nothing: a saturation level, and the value of a filled region.

They are found once for a whole band. Which pixels they mark then depends on near neighbours only,
so every tile agrees.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from deflou.core.arrays import Array, Region, Shape, thinned
from deflou.core.grid import along
from deflou.measurement.pixels import Pixels, Values

_BAR_LENGTH, _BAR_WIDTH = 17, 5  # the smallest part of a plane that counts as filled
_BLOCKS = {1: (1 << 22,), 2: (2048, 2048), 3: (16, 512, 512)}
_MOST_BLOCKS = 64  # of a larger band, this many are read, evenly spread
_RAGGED = 0.1  # of a region's neighbours: where noise made it, more than this share come near it
_TIED = 0.3  # of a region's neighbours: without noise, more than this share equal the next pixel


@dataclass(frozen=True)
class Defects:
    """The level at which a band saturates, and the value that fills its borders or gaps."""

    saturation: float | None = None
    fill: float | None = None

    @classmethod
    def of(cls, band: Pixels) -> "Defects":
        """Read through the band."""
        top = _Top()
        fills: dict[float, _Rim] = {}
        for region in _blocks(band.shape):
            values = band.read(region)
            if values.bad is not None and values.bad.all():
                continue
            top = top.joined(_Top.of(values))
            for value in _repeated(values):
                equal = _equal(values, value)
                if (solid := _solid(equal)).any():
                    solid |= _near(solid) & _opened(equal, (1, 3, 3)[-equal.ndim :])  # its corners
                    fills[value] = fills.get(value, _Rim()).joined(_Rim.of(values, value, solid))
        saturation = top.level if top.is_saturation else None
        found = [value for value, rim in fills.items() if rim.is_abrupt and value != saturation]
        return cls(saturation, max(found, key=lambda value: fills[value].size, default=None))

    def saturated(self, values: Values) -> Array | None:
        """Mark the saturated pixels, if there are any."""
        return None if self.saturation is None else _if_any(_equal(values, self.saturation))

    def filled(self, values: Values) -> Array | None:
        """Mark the pixels of solid regions that have the fill value, if there are any."""
        if self.fill is None:
            return None
        equal = _equal(values, self.fill)
        return _if_any(_near(_solid(equal)) & equal)


class _Rim(NamedTuple):
    """Counts of the good pixels next to a region of one value."""

    size: int = 0
    near: int = 0  # those within two counts of the region's value
    tied: int = 0  # those with the value of a neighbour
    apart: int = 0  # those that differ from the region by more than rounding would

    @classmethod
    def of(cls, values: Values, value: float, region: Array) -> "_Rim":
        data = values.data
        ring = _grown(region, (3,) * data.ndim) & ~region
        if values.bad is not None:
            ring &= ~values.bad
        axes = [axis for axis, n in enumerate(data.shape) if n > 1]
        tied = max(np.count_nonzero((data == np.roll(data, 1, axis))[ring]) for axis in axes)
        others = thinned(data[~region if values.bad is None else ~(region | values.bad)])
        rounding = 1e-4 * others.std(dtype=float) if len(others) else 0
        steps = abs(data[ring] - np.float64(value))
        one_count = np.diff(np.unique(others).astype(float)).min(initial=steps.max(initial=0))
        return cls(
            size=len(steps),
            near=int(np.sum(steps < 2.5 * one_count)),
            tied=int(tied),
            apart=int(np.sum(steps > rounding)),
        )

    def joined(self, other: "_Rim") -> "_Rim":
        return _Rim(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def is_noisy(self) -> bool:
        """Whether the pixels around the region are noisy, so that it cannot be a flat scene."""
        return self.tied < _TIED * self.size and 2 * self.apart > self.size

    @property
    def is_abrupt(self) -> bool:
        """Whether the region ends as it would not if it were chance, like zeros among counts."""
        return self.is_noisy and self.near < _RAGGED * self.size


@dataclass(frozen=True)
class _Top:
    """The counts of the two largest values, and the surroundings of the largest."""

    counts: tuple[tuple[float, int], ...] = ()
    touching: bool = False
    rim: _Rim = field(default_factory=_Rim)

    @classmethod
    def of(cls, values: Values) -> "_Top":
        good = values.data if values.bad is None else values.data[~values.bad]
        level = good.max()
        top = _equal(values, float(level))
        counts = [(float(level), int(np.count_nonzero(top)))]
        if counts[0][1] < good.size:
            second = good.max(where=good < level, initial=good.min())
            counts.append((float(second), int(np.count_nonzero(good == second))))
        if counts[0][1] == 1:
            return cls(tuple(counts))
        touching = any((top & np.roll(top, 1, axis)).any() for axis in range(top.ndim))
        return cls(tuple(counts), touching, _Rim.of(values, float(level), top))

    @property
    def level(self) -> float:
        return self.counts[0][0] if self.counts else -np.inf

    def joined(self, other: "_Top") -> "_Top":
        total = Counter(dict(self.counts)) + Counter(dict(other.counts))
        counts = tuple(sorted(total.items(), reverse=True)[:2])
        if self.level == other.level:
            return _Top(counts, self.touching or other.touching, self.rim.joined(other.rim))
        higher = self if self.level > other.level else other
        return _Top(counts, higher.touching, higher.rim)

    @property
    def is_saturation(self) -> bool:
        """Whether pixels pile up at the largest value, side by side, amid noise."""
        if len(self.counts) < 2:
            return False
        (_, first), (_, second) = self.counts
        return first >= 4 and first > 2 * second and self.touching and self.rim.is_noisy


def _blocks(shape: Shape) -> Iterator[Region]:
    sides = _BLOCKS[len(shape)]
    counts = [-(-n // side) for n, side in zip(shape, sides, strict=True)]
    total = prod(counts)
    for number in np.linspace(0, total - 1, min(total, _MOST_BLOCKS)).astype(int):
        place = np.unravel_index(number, counts)
        spans = zip(map(int, place), sides, shape, strict=True)
        yield tuple(slice(i * side, min((i + 1) * side, n)) for i, side, n in spans)


def _repeated(values: Values) -> list[float]:
    """Return the two values that most often repeat along a line: across the block, or at a side."""
    data = values.data
    lines = [data]
    if data.ndim > 1:
        lines.append(data[..., [0, -1]].swapaxes(-1, -2))
    runs = []
    for line in lines:
        first, *later = (line[..., shift : line.shape[-1] - 4 + shift] for shift in range(5))
        if line.shape[-1] > 4:
            runs.append(first[np.logical_and.reduce([first == x for x in later])])
    found, counts = np.unique(thinned(np.concatenate([*runs, []])), return_counts=True)
    return [float(value) for value in found[np.argsort(-counts)[:2]]]


def _equal(values: Values, value: float) -> Array:
    equal: Array = values.data == np.float64(value)
    return equal if values.bad is None else equal & ~values.bad


def _solid(mask: Array) -> Array:
    """Keep what a solid bar can cover. A bar along an edge may stick out past it."""
    if mask.ndim == 1:
        return _opened(mask, (_BAR_LENGTH,))
    solid = np.zeros_like(mask)
    for axis in (mask.ndim - 2, mask.ndim - 1):
        sides = [1, _BAR_LENGTH, _BAR_LENGTH][-mask.ndim :]
        sides[axis] = _BAR_WIDTH
        widths = [(_BAR_WIDTH, _BAR_WIDTH) if a == axis else (0, 0) for a in range(mask.ndim)]
        opened = _opened(np.pad(mask, widths, "edge"), tuple(sides))
        solid |= opened[along(axis, slice(_BAR_WIDTH, -_BAR_WIDTH))]
    return solid


def _near(mask: Array) -> Array:
    return _grown(mask, (1, _BAR_LENGTH, _BAR_LENGTH)[-mask.ndim :])


def _opened(mask: Array, sides: Shape) -> Array:
    gaps = np.pad(~mask, [(1, 1) if side > 1 else (0, 0) for side in sides], constant_values=True)
    inside = tuple(slice(1, -1) if side > 1 else slice(None) for side in sides)
    return _grown(~_grown(gaps, sides)[inside], sides)


def _grown(mask: Array, sides: Shape) -> Array:
    """Dilate by a box of odd sides; shifts of whole arrays are many times faster than a filter."""
    grown = mask.copy()
    for axis, side in enumerate(sides):
        source = grown.copy()
        for shift in range(1, side // 2 + 1):
            ahead = along(axis, slice(shift, None))
            behind = along(axis, slice(None, -shift))
            grown[ahead] |= source[behind]
            grown[behind] |= source[ahead]
    return grown


def _if_any(mask: Array) -> Array | None:
    return mask if mask.any() else None
