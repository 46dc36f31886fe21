"""Priors whose posterior is explored by a Markov chain."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import numpy as np

from deflou.core.arrays import Array
from deflou.core.progress import track
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.field import FieldPrior
from deflou.priors.prior import Posterior

_BURN_IN = 150


@dataclass(frozen=True)
class ChainPrior(FieldPrior):
    """The estimate is the mean of `kept` states; draws lie `apart` steps from each other."""

    kept: ClassVar[int]
    apart: ClassVar[int]

    @abstractmethod
    def chain(
        self, operator: Operator, likelihood: Likelihood, start: Array, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Yield the scene after each step, for ever."""

    def gaussian_draw(
        self, operator: Operator, likelihood: Likelihood, rng: np.random.Generator
    ) -> Array:
        """Draw from the field's posterior, which is where a chain starts."""
        system = self.system(operator, likelihood)
        data = operator.frame.extend(likelihood.data)[None]
        return (system.mean(data) + system.error(rng))[0, ...]

    def posterior(
        self, operator: Operator, likelihood: Likelihood, rng: np.random.Generator
    ) -> Posterior:
        start = self.gaussian_draw(operator, likelihood, rng)
        chain = self.chain(operator, likelihood, start, rng)
        total = np.zeros_like(start)
        squares = np.zeros_like(start)
        for step in track(range(_BURN_IN + self.kept), "Sampling"):
            scene = next(chain)
            if step >= _BURN_IN:
                total += scene - start
                squares += (scene - start) ** 2
        shift = total / self.kept
        std = np.sqrt(np.maximum(squares / self.kept - shift**2, 0))
        mean = self.with_all_photons(operator, likelihood, start + shift)
        return Posterior(mean, std, state=scene)

    def errors(
        self, operator: Operator, likelihood: Likelihood, found: Posterior, rng: np.random.Generator
    ) -> Iterator[Array]:
        assert found.state is not None
        chain = self.chain(operator, likelihood, found.state, rng)
        for scene in islice(chain, self.apart, None, self.apart):
            yield scene - found.scene
