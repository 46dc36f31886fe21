"""Recognise the value that fills a band's borders or gaps, and the regions that it fills."""

from dataclasses import dataclass, field

import numpy as np

from deflou.calibration.rims import Rim
from deflou.core.arrays import Array, thinned
from deflou.core.grid import along
from deflou.core.masks import grown, in_plane, opened
from deflou.measurement.pixels import Values

_BAR_LENGTH, _BAR_WIDTH = 17, 5  # the smallest part of a plane that counts as filled


@dataclass
class Fills:
    """The rims of the solid regions of each value, in the blocks seen so far."""

    rims: dict[float, Rim] = field(default_factory=dict)

    def add(self, block: Values) -> None:
        """Take in one more block."""
        for value in _repeated(block.data):
            equal = block.equal_to(value)
            if (solid := _solid(equal)).any():
                solid |= _near(solid) & opened(equal, in_plane(3, equal.ndim))  # its corners
                self.rims[value] = self.rims.get(value, Rim()).joined(Rim.of(block, value, solid))

    def value(self, below: float) -> float | None:
        """Return the value of the largest regions that end abruptly, if there are any."""
        found = [value for value, rim in self.rims.items() if rim.is_abrupt and value < below]
        return max(found, key=lambda value: self.rims[value].size, default=None)


def filled(values: Values, value: float) -> Array:
    """Mark the solid regions of this value. Only near neighbours count, so every tile agrees."""
    equal = values.equal_to(value)
    regions: Array = _near(_solid(equal)) & equal
    return regions


def _repeated(data: Array) -> list[float]:
    """Return the two values that most often repeat along a line: across the block, or at a side."""
    lines = [data]
    if data.ndim > 1:
        lines.append(data[..., [0, -1]].swapaxes(-1, -2))
    runs = []
    for line in lines:
        tied = line[..., 1:] == line[..., :-1]
        if tied.any():
            twice = tied[..., 1:] & tied[..., :-1]
            runs.append(line[..., :-4][twice[..., 2:] & twice[..., :-2]])
    if not runs:
        return []
    found, counts = np.unique(thinned(np.concatenate(runs)), return_counts=True)
    return [float(value) for value in found[np.argsort(-counts)[:2]]]


def _solid(mask: Array) -> Array:
    """Keep what a solid bar can cover. A bar along an edge may stick out past it."""
    if mask.ndim == 1:
        return opened(mask, (_BAR_LENGTH,))
    solid = np.zeros_like(mask)
    for axis in (mask.ndim - 2, mask.ndim - 1):
        sides = [1, _BAR_LENGTH, _BAR_LENGTH][-mask.ndim :]
        sides[axis] = _BAR_WIDTH
        widths = [(_BAR_WIDTH, _BAR_WIDTH) if a == axis else (0, 0) for a in range(mask.ndim)]
        kept = opened(np.pad(mask, widths, "edge"), tuple(sides))
        solid |= kept[along(axis, slice(_BAR_WIDTH, -_BAR_WIDTH))]
    return solid


def _near(mask: Array) -> Array:
    return grown(mask, in_plane(_BAR_LENGTH, mask.ndim))
