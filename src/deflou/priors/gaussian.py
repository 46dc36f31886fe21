"""The stationary Gaussian prior."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from deflou.core.arrays import Array, Shape, beside
from deflou.core.gains import squared
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.field import FieldPrior
from deflou.priors.prior import Posterior

_LEAK = 0.1  # edges leave at least this share of the noise in the residual, at any frequency


@dataclass(frozen=True)
class GaussianPrior(FieldPrior):
    """The scene is a Gaussian field, and the estimate is the Wiener filter's."""

    floats_per_pixel = 28

    def posterior(
        self, operator: Operator, likelihood: Likelihood, rng: np.random.Generator
    ) -> Posterior:
        data = operator.frame.extend(likelihood.data)[None]
        if likelihood.observation.device is not None:
            data = beside(data, likelihood.observation.device)
        mean = self.system(operator, likelihood).mean(data)[0, ...]
        return Posterior(self.with_all_photons(operator, likelihood, mean))

    def std(
        self, operator: Operator, likelihood: Likelihood, found: Posterior, rng: np.random.Generator
    ) -> Array:
        return self.system(operator, likelihood).std(rng)[0, ...]

    def errors(
        self, operator: Operator, likelihood: Likelihood, found: Posterior, rng: np.random.Generator
    ) -> Iterator[Array]:
        system = self.system(operator, likelihood)
        while True:
            yield system.error(rng)[0]

    def noise_left(self, operator: Operator, likelihood: Likelihood, grid: Shape) -> Array | float:
        """Return the noise's share of each mode, where the noise is stationary."""
        assert self.field is not None
        if not likelihood.is_even or likelihood.bad is not None or self.field.psf_error:
            return 1.0
        dtype = likelihood.data.dtype
        signal = squared(operator.circulant(grid, dtype)) * self.field.power(grid, dtype)
        noise = likelihood.noise.variance * likelihood.colour(grid)
        share: Array = np.maximum(noise / (noise + signal), _LEAK)
        return share
