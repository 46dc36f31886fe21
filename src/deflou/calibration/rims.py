"""The surroundings of a region of one value, which tell a detector's doing from the scene's."""

from typing import NamedTuple

import numpy as np

from deflou.core.arrays import Array, thinned
from deflou.core.masks import grown
from deflou.measurement.pixels import Values

_RAGGED = 0.1  # of a region's neighbours: where noise made it, more than this share come near it
_TIED = 0.3  # of a region's neighbours: without noise, more than this share equal the next pixel


class Rim(NamedTuple):
    """Counts of the good pixels next to a region of one value."""

    size: int = 0
    near: int = 0  # those within two counts of the region's value
    tied: int = 0  # those with the value of a neighbour
    apart: int = 0  # those that differ from the region by more than rounding would

    @classmethod
    def of(cls, values: Values, value: float, region: Array) -> Rim:
        """Count around a `region` that holds `value`."""
        data = values.data
        ring = grown(region, (3,) * data.ndim) & ~region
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

    def joined(self, other: Rim) -> Rim:
        """Return the counts of two parts together."""
        return Rim(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def is_noisy(self) -> bool:
        """Whether the pixels around the region are noisy, so that it cannot be a flat scene."""
        return self.tied < _TIED * self.size and 2 * self.apart > self.size

    @property
    def is_abrupt(self) -> bool:
        """Whether the region ends as it would not if it were chance, like zeros among counts."""
        return self.is_noisy and self.near < _RAGGED * self.size
