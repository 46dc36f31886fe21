"""The fluorescence prior: any smooth density that is not negative, regularised by stopping early.

Where to stop is found on held-out data. Gaussian noise can be split: with a fresh draw ``n`` of it,
``y + a n`` and ``y - n / a`` are independent observations of one scene. The first is restored, and
the second predicted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import numpy as np

from deflou.core.arrays import Array
from deflou.core.grid import inverse
from deflou.core.progress import track
from deflou.measurement.crops import busiest
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.light import floor_of
from deflou.priors.nonnegative import NonNegativePrior, WeightedSquares

_WIDTH = 0.7  # of the atoms, in pixels
_STOPS = (4, 7, 10, 14, 19, 25, 32, 40, 50, 63, 80, 100)
_SPLIT = 0.5  # the factor a
_TRIAL_SIDES = {1: (2048,), 2: (96, 96), 3: (32, 32, 32)}


@dataclass(frozen=True)
class FluorescencePrior(NonNegativePrior):
    """A density above a constant `background`, after this many `steps`."""

    floats_per_pixel = 22
    steps: int = _STOPS[-1]
    background: float = field(default=0.0, compare=False)

    def adapted(self, sample: Sequence[Likelihood]) -> Self:
        """Find the background; a tile that is full of haze would take that for it."""
        return replace(self, background=floor_of([tile.data for tile in sample]))

    def fitted(self, sample: Sequence[Likelihood], rng: np.random.Generator) -> Self:
        """Take the number of steps that predicts held-out data best."""
        crop = next(busiest(sample, _TRIAL_SIDES[sample[0].data.ndim]), sample[0])
        operator = crop.observation.operator
        noise = crop.draw_noise(crop.data, rng)
        shown = crop.with_data(crop.data + _SPLIT * noise)
        hidden = crop.with_data(crop.data - noise / _SPLIT)
        squares, steps = self.adapted(sample)._steps(operator, shown)
        misses = {}
        for count, amplitudes in enumerate(islice(steps, _STOPS[-1]), 1):
            if count in _STOPS:
                expected = operator.from_modes(squares.modes(amplitudes)) + squares.background
                misses[count] = np.sum(crop.fixed_weight * hidden.residual(expected) ** 2)
        return replace(self, steps=min(misses, key=misses.__getitem__))

    def solve(self, operator: Operator, likelihood: Likelihood) -> Array:
        squares, steps = self._steps(operator, likelihood)
        for _ in track(range(self.steps), "Restoring"):
            amplitudes = next(steps)
        return inverse(squares.modes(amplitudes), operator.frame.grid) + self.background

    def _steps(
        self, operator: Operator, likelihood: Likelihood
    ) -> tuple[WeightedSquares, Iterator[Array]]:
        squares = WeightedSquares(operator, likelihood, [_WIDTH], self.background)
        return squares, squares.atoms.fit(squares, squares.start, None)

    def __str__(self) -> str:
        return f"{self.name} ({self.steps} steps)"
