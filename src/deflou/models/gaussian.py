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

    def posterior(self, observation: Observation, model: Model) -> Posterior:
        system, data = model.system(observation), observation.frame.extend(observation.data)[None]

        def residual_spectrum(shape: Shape) -> Array:
            """The filter leaves the share noise / total of each mode, whose variance is total."""
            dtype = observation.data.dtype
            scene = model.scene_spectrum(shape, dtype)
            noise = model.noise.typical_variance(observation) * model.colour(shape, dtype)
            noise = noise + model.noise.psf_error**2 * scene
            return noise**2 / (noise + squared(transfer(observation.psf, shape, dtype)) * scene)

        return Posterior(
            system.mean(data if observation.device is None else beside(data, observation.device))[
                0, ...
            ],
            lambda rng: system.std(rng)[0],
            lambda rng: system.error(rng)[0],
            residual_spectrum,
        )
