"""Total-variation and wavelet priors, explored by Langevin sampling.

The density is ``exp(-g(weight * x)) / Z``. As the weight only rescales the scene,
``Z = Z(1) weight^-(n - 1)``, and the marginal likelihood is greatest where the posterior mean of
``x . grad g`` is ``n - 1``. Stochastic approximation finds that weight, as in Vidal, De Bortoli,
Pereyra and Durmus, "Maximum likelihood estimation of regularisation parameters".
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import exp, log, prod
from typing import ClassVar, Self

import numpy as np

from deflou.core.arrays import Array, Precision, Shape
from deflou.core.gains import squared
from deflou.core.grid import forward, frequencies, inverse, spectral_mean
from deflou.core.progress import track
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.chains import ChainPrior
from deflou.solvers.langevin import Chain, Misfit, SparseFilters
from deflou.wavelets import Wavelet, orientations

_FITTING_STEPS = 500


@dataclass(frozen=True)
class SampledPrior(ChainPrior):
    """A prior that makes the responses to some filters sparse. It takes the noise as white."""

    kept = 600
    apart = 100
    #: Whether a pixel's responses count by their common length.
    joint: ClassVar[bool]
    weight: float = 1.0

    @abstractmethod
    def filters(self, grid: Shape, dtype: Precision) -> Array:
        """Return the filters' gains, of shape (count, *half spectrum)."""

    def energy(self, grid: Shape, dtype: Precision) -> SparseFilters:
        """Return g at this weight."""
        return SparseFilters(grid, self.weight * self.filters(grid, dtype), self.joint)

    def fitted(self, sample: Sequence[Likelihood], rng: np.random.Generator) -> Self:
        """Return the prior with the weight of greatest marginal likelihood on the first tile."""
        likelihood = sample[0]
        operator = likelihood.observation.operator
        grid = operator.frame.grid
        misfit = Misfit(operator, likelihood)
        start = self.gaussian_draw(operator, likelihood, rng)
        chain = Chain(forward(start, len(grid)), grid, rng)
        unit = replace(self, weight=1.0).energy(grid, likelihood.data.dtype)
        freedom = prod(grid) - 1
        typical = float(spectral_mean(unit.curvature * squared(chain.modes), grid)) / freedom
        logs = [-0.5 * log(typical + 1e-30)]
        for step in track(range(_FITTING_STEPS), "Fitting the weight"):
            weight = exp(logs[-1])
            pull = weight * unit(weight * chain.modes)[1]
            virial = float(spectral_mean((chain.modes.conj() * pull).real, grid)) / freedom
            chain.step(pull + misfit(chain.modes)[1], weight**2 * unit.curvature + misfit.curvature)
            rate = 0.25 if step < _FITTING_STEPS // 2 else 0.1
            excess = min(max(log(virial + 1e-30), -0.5), 0.5)
            logs.append(logs[-1] - rate * excess)
        return replace(self, weight=exp(np.mean(logs[-_FITTING_STEPS // 3 :])))

    def chain(
        self, operator: Operator, likelihood: Likelihood, start: Array, rng: np.random.Generator
    ) -> Iterator[Array]:
        grid = operator.frame.grid
        misfit = Misfit(operator, likelihood)
        energy = self.energy(grid, likelihood.data.dtype)
        curvature = energy.curvature + misfit.curvature
        chain = Chain(forward(start, len(grid)), grid, rng)
        while True:
            chain.step(energy(chain.modes)[1] + misfit(chain.modes)[1], curvature)
            yield inverse(chain.modes.copy(), grid)


@dataclass(frozen=True)
class TVPrior(SampledPrior):
    """Total variation: the length of the gradient is sparse."""

    floats_per_pixel = 40
    joint = True

    def filters(self, grid: Shape, dtype: Precision) -> Array:
        steps = np.broadcast_arrays(*(np.expm1(2j * np.pi * f) for f in frequencies(grid)))
        return np.array(steps, np.result_type(dtype, np.complex64))


@dataclass(frozen=True)
class WaveletPrior(SampledPrior):
    """Undecimated Haar coefficients are sparse; each level is weighted down for its redundancy."""

    floats_per_pixel = 90
    joint = False

    def filters(self, grid: Shape, dtype: Precision) -> Array:
        ndim = len(grid)
        gains = []
        for level in (1, 2) if ndim < 3 else (1,):
            share = 2.0 ** (-(ndim + 1) * level)
            gains += [share * Wavelet().gain(level, way, grid, dtype) for way in orientations(ndim)]
        return np.array(gains)
