"""What sampling and noise alone give, by a permutation test.

If two images differ by nothing else, their parts can be exchanged. Whole blocks are, as near
neighbourhoods share pixels and are not independent.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from deflou.core.arrays import Array, Shape

SHUFFLES = 8
_FALSE_ALARMS = 0.01
_SIDE = 32  # of a block: twice the reach of the coarsest usual neighbourhood
_BLOCKS = (16, 64)  # but an image has at least and at most about this many


@dataclass(frozen=True, eq=False)
class Chance:
    """The divergences after each shuffle, which are taken to be normal."""

    values: Array

    @property
    def limit(self) -> float:
        """The divergence that chance exceeds once in a hundred times."""
        deviations = stdtrit(len(self.values) - 1, 1 - _FALSE_ALARMS)
        return float(self.values.mean() + deviations * self._scatter)

    def p_value(self, divergence: float) -> float:
        """Return the chance of a divergence at least this large."""
        excess = divergence - self.values.mean()
        if not self._scatter:
            return 0.0 if excess > 0 else 1.0
        return float(stdtr(len(self.values) - 1, -excess / self._scatter))

    @property
    def _scatter(self) -> float:
        """That of a further value about the mean of these."""
        return float(self.values.std(ddof=1) * np.sqrt(1 + 1 / len(self.values)))


class Shuffle:
    """One exchange of blocks between two images, the same in every sub-band and channel."""

    def __init__(self, shapes: tuple[Shape, Shape], rng: np.random.Generator) -> None:
        self.is_paired = shapes[0] == shapes[1]
        smaller = min(shapes, key=np.prod)
        longest, shortest = (np.divide(smaller, n ** (1 / len(smaller))) for n in _BLOCKS)
        self.sides = np.ceil(np.clip(_SIDE, shortest, longest)).astype(int)
        self.ranks = [_even_ranks(-(-np.array(shape) // self.sides), rng) for shape in shapes]

    def __call__(self, places: tuple[Array, Array], p: Array, q: Array) -> tuple[Array, Array]:
        """Deal two sets of neighbourhoods, from these places, into two sets of the same sizes."""
        first, second = (
            ranks[tuple((at // self.sides).T)] for ranks, at in zip(self.ranks, places, strict=True)
        )
        if self.is_paired:  # each keeps its place, as two views of one scene share their structures
            swapped = first[:, None] < 0.5
            return np.where(swapped, q, p), np.where(swapped, p, q)
        pooled = np.vstack([p, q])[np.argsort(np.r_[first, second], kind="stable")]
        return pooled[: len(p)], pooled[len(p) :]


def _even_ranks(counts: Array, rng: np.random.Generator) -> Array:
    """Rank the blocks evenly from 0 to 1, so that both images' blocks are dealt in proportion.

    Otherwise a real difference would show in the shuffles too, and pass for chance.
    """
    count = int(counts.prod())
    return ((rng.permutation(count) + rng.random()) / count).reshape(counts)
