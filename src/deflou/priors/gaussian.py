"""The stationary Gaussian prior."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from deflou.core.arrays import Array, Shape, beside
from deflou.core.gains import squared
from deflou.core.grid import stretched, whole
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.observation import margins
from deflou.measurement.operators import Operator
from deflou.priors.field import FieldPrior
from deflou.priors.prior import Posterior
from deflou.solvers.local_variance import local_std

_SIDES = {1: 4097, 2: 129, 3: 33}  # of a frame whose middle knows nothing of its edges
_LEAK = 0.1  # edges leave at least this share of the noise in the residual, at any frequency


@dataclass(frozen=True)
class GaussianPrior(FieldPrior):
    """The scene is a Gaussian field, and the estimate is the Wiener filter's."""

    floats_per_pixel = 28

    def posterior(
        self, operator: Operator, likelihood: Likelihood, rng: np.random.Generator
    ) -> Posterior:
        data = beside(operator.frame.extend(likelihood.data)[None], likelihood.observation.device)
        mean = self.system(operator, likelihood).mean(data)[0, ...]
        return Posterior(self.with_all_photons(operator, likelihood, mean))

    def std(
        self, operator: Operator, likelihood: Likelihood, found: Posterior, rng: np.random.Generator
    ) -> Array:
        """In an even, complete frame it depends on the distance from the edges alone."""
        observation = likelihood.observation
        if observation.bad is not None or not likelihood.is_even:
            std = local_std(self.system(operator, likelihood), operator.frame, rng)
            return operator.frame.extend(std)
        if observation.periodic:
            return self.system(operator, likelihood).std(rng)[0, ...]
        shape = observation.data.shape
        sides = (max(_SIDES[len(shape)], 4 * width + 1) for width in margins(observation.psf))
        small = replace(likelihood, observation=observation[whole(tuple(sides))])
        blur = small.observation.operator
        std = blur.frame.crop(self.system(blur, small).std(rng)[0, ...])
        return operator.frame.extend(stretched(std, shape))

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
