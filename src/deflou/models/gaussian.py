"""The stationary Gaussian prior."""

from dataclasses import dataclass

from deflou.arrays import Array, Shape, beside
from deflou.models.prior import Posterior, Prior
from deflou.models.stationary import Model
from deflou.observation import Observation
from deflou.operators import squared, transfer


@dataclass(frozen=True)
class GaussianPrior(Prior):
    """The scene is Gaussian, with the model's spectrum."""

    name = "gaussian"
    floats_per_pixel = 24

    def objection(self, ndim: int, dark: bool, model: Model) -> str | None:
        if model.noise.psf_error and (dark or ndim == 2):
            return "the score would reward it for fitting the PSF's error"
        return None

    def posterior(self, observation: Observation, model: Model) -> Posterior:
        system, data = model.system(observation), observation.frame.extend(observation.data)[None]

        def residual_spectrum(shape: Shape) -> Array:
            """The filter leaves the share noise / total of each mode, whose variance is total."""
            dtype = observation.data.dtype
            scene, noise = model.scene_spectrum(shape, dtype), model.noise_spectrum(observation, shape, dtype)
            return noise**2 / (noise + squared(transfer(observation.psf, shape, dtype)) * scene)

        return Posterior(
            system.mean(data if observation.device is None else beside(data, observation.device))[
                0, ...
            ],
            lambda rng: system.std(rng)[0],
            lambda rng: system.error(rng)[0],
            residual_spectrum,
        )
