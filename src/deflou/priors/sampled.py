"""Total-variation and wavelet priors, explored by Langevin sampling.

The density is ``exp(-g(weight * x)) / Z``. As the weight only rescales the scene,
``Z = Z(1) weight^-(n - 1)``, and the marginal likelihood is greatest where the posterior mean of
``x . grad g`` is ``n - 1``. Stochastic approximation finds that weight, as in Vidal, De Bortoli,
Pereyra and Durmus, "Maximum likelihood estimation of regularisation parameters".
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.gains import squared, transfer
from deflou.core.grid import forward, frequencies, inverse, spectral_mean
from deflou.core.progress import track
from deflou.measurement.observation import Observation
from deflou.priors.gaussian import GaussianPrior
from deflou.priors.prior import Posterior, Prior
from deflou.priors.stationary import Model
from deflou.solvers.langevin import Chain, Misfit, SparseFilters
from deflou.wavelets import Wavelet, orientations

_FITTING, _BURN_IN, _KEPT, _APART = 500, 150, 600, 100


@dataclass(frozen=True)
class SampledPrior(Prior):
    """A prior that makes the responses to some filters sparse. It takes the noise as white."""

    joint: ClassVar[bool]
    weight: float | None = None

    def filters(self, grid: Shape, dtype: np.dtype) -> Array:
        raise NotImplementedError

    def energy(self, grid: Shape, dtype: np.dtype) -> SparseFilters:
        return SparseFilters(grid, (self.weight or 1.0) * self.filters(grid, dtype), self.joint)

    def frozen(
        self, observation: Observation, model: Model, rng: np.random.Generator
    ) -> "SampledPrior":
        return self.fitted(misfit_of(observation, model), start_of(observation, model, rng))

    def fitted(self, misfit: Misfit, chain: Chain) -> "SampledPrior":
        """With the weight of greatest marginal likelihood."""
        grid = misfit.grid
        unit, count = replace(self, weight=1.0).energy(grid, misfit.data.dtype), np.prod(grid) - 1
        typical = spectral_mean(unit.curvature * squared(chain.modes), grid) / count
        log_weight, logs = -0.5 * float(np.log(typical + 1e-30)), []
        for step in track(range(_FITTING), "Fitting the weight"):
            weight = float(np.exp(log_weight))
            pull = weight * unit(weight * chain.modes)[1]
            virial = spectral_mean((chain.modes.conj() * pull).real, grid) / count
            chain.step(pull + misfit(chain.modes)[1], weight**2 * unit.curvature + misfit.curvature)
            log_weight -= (0.25 if step < _FITTING // 2 else 0.1) * float(
                np.clip(np.log(virial + 1e-30), -0.5, 0.5)
            )
            logs.append(log_weight)
        return replace(self, weight=float(np.exp(np.mean(logs[-_FITTING // 3 :]))))

    def posterior(self, observation: Observation, model: Model) -> Posterior:
        misfit, grid = misfit_of(observation, model), observation.frame.grid
        energy = self.energy(grid, observation.data.dtype)
        curvature = energy.curvature + misfit.curvature

        def states(chain: Chain, skip: int, count: int) -> Iterator[Array]:
            for step in track(range(skip + count), "Sampling"):
                chain.step(energy(chain.modes)[1] + misfit(chain.modes)[1], curvature)
                if step >= skip:
                    yield inverse(chain.modes.copy(), grid)

        chain = start_of(observation, model, np.random.default_rng(0))
        mean, std = moments(states(chain, _BURN_IN, _KEPT))
        return Posterior(
            mean,
            lambda _: std,
            lambda rng: next(states(Chain(chain.modes, grid, rng), _APART, 1)) - mean,
        )


def moments(draws: Iterator[Array]) -> tuple[Array, Array]:
    """The mean and the standard deviation, in one pass."""
    first = next(draws)
    total, squares, count = 0 * first, 0 * first, 1
    for draw in draws:
        total, squares, count = total + (draw - first), squares + (draw - first) ** 2, count + 1
    return first + total / count, np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))


def misfit_of(observation: Observation, model: Model) -> Misfit:
    frame, weight = observation.frame, 1 / model.local_variance(observation)
    weight = frame.pad(weight if observation.bad is None else weight * ~observation.bad)
    gain = transfer(observation.psf, frame.grid, observation.data.dtype)
    return Misfit(frame.grid, gain, frame.pad(observation.data), weight)


def start_of(observation: Observation, model: Model, rng: np.random.Generator) -> Chain:
    """A chain at a draw from the Gaussian posterior."""
    gaussian = GaussianPrior().posterior(replace(observation, device=None), model)
    grid = observation.frame.grid
    assert gaussian.error
    return Chain(forward(gaussian.scene + gaussian.error(rng), len(grid)), grid, rng)


@dataclass(frozen=True)
class TotalVariationPrior(SampledPrior):
    """The length of the gradient is sparse."""

    name = "tv"
    floats_per_pixel = 40
    joint = True

    def filters(self, grid: Shape, dtype: np.dtype) -> Array:
        steps = np.broadcast_arrays(*(np.expm1(2j * np.pi * f) for f in frequencies(grid)))
        return np.array(steps, np.result_type(dtype, np.complex64))


@dataclass(frozen=True)
class WaveletPrior(SampledPrior):
    """Undecimated Haar coefficients are sparse; each level is weighted down for its redundancy."""

    name = "wavelet"
    floats_per_pixel = 90
    joint = False

    def filters(self, grid: Shape, dtype: np.dtype) -> Array:
        ndim = len(grid)
        bands = ((level, way) for level in (1, 2)[: 4 - ndim] for way in orientations(ndim))
        return np.array(
            [2.0 ** (-(ndim + 1) * j) * Wavelet().gain(j, way, grid, dtype) for j, way in bands]
        )
