"""The stationary Gaussian prior."""

from dataclasses import dataclass

from deflou.core.arrays import beside
from deflou.measurement.observation import Observation
from deflou.priors.prior import Posterior, Prior
from deflou.priors.stationary import Model


@dataclass(frozen=True)
class GaussianPrior(Prior):
    """The scene is Gaussian, with the model's spectrum."""

    name = "gaussian"
    floats_per_pixel = 28

    def objection(self, ndim: int, dark: bool, model: Model) -> str | None:
        if model.noise.psf_error and (dark or ndim == 2):
            return "the score would reward it for fitting the PSF's error"
        return None

    def posterior(self, observation: Observation, model: Model) -> Posterior:
        system, data = model.system(observation), observation.frame.extend(observation.data)[None]

        given = data if observation.device is None else beside(data, observation.device)
        return Posterior(
            system.mean(given)[0, ...],
            lambda rng: system.std(rng)[0],
            lambda rng: system.error(rng)[0],
            linear=True,
        )
