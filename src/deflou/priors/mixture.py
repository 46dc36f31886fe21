"""A heavy-tailed prior as a mixture of Gaussians, which the Gaussian solver samples.

Whitened by the model's spectrum, the scene is ``b + u`` at each pixel: u is Gaussian, and b comes
from a mixture of Gaussians of widely spaced variances, whose weights are fitted. Given b, the scene
is a stationary Gaussian field about a known mean; given the scene, the b are independent.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from deflou.core.arrays import Array
from deflou.core.grid import filtered
from deflou.core.progress import track
from deflou.measurement.observation import Observation
from deflou.priors.prior import Posterior, Prior
from deflou.priors.sampled import moments
from deflou.priors.stationary import Model
from deflou.solvers.system import System

_CORE = 0.25  # the variance of u; the whitened scene's is 1
_VARIANCES = np.array([0, 0.75, 8, 64, 512], np.float32)
_BURN_IN, _KEPT, _APART = 150, 400, 40
_REFILL = 15  # steps between two draws of the unseen pixels


@dataclass(frozen=True)
class MixturePrior(Prior):
    """The scene has the model's spectrum, but few pixels carry most of its whitened power."""

    name = "mixture"
    floats_per_pixel = 50

    def posterior(self, observation: Observation, model: Model) -> Posterior:
        system = model.system(observation)
        root = np.sqrt(model.scene_spectrum(system.grid, observation.data.dtype))
        data, rng = observation.frame.extend(observation.data)[None], np.random.default_rng(0)
        gibbs = _Gibbs(replace(system, prior=_CORE * system.prior), root, data)
        start = system.mean(data) + system.error(rng)
        mean, std = moments(gibbs.draws(start, _BURN_IN, _KEPT, rng))
        last = gibbs.last
        return Posterior(
            mean, lambda _: std, lambda rng: next(gibbs.draws(last, _APART, 1, rng)) - mean
        )


class _Gibbs:
    def __init__(self, system: System, root: Array, data: Array) -> None:
        self.system, self.root, self.data, self.last = system, root, data, data
        self.whitening, self.weights = 1 / root, 0.1 / (1 + _VARIANCES) ** 1.5
        self.whitening.flat[0] = 0

    def draws(
        self, scene: Array, skip: int, count: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        system, grid, filled = self.system, self.system.grid, self.data
        stationary = replace(system, excess=None)
        totals = _CORE + _VARIANCES
        for step in track(range(skip + count), "Sampling"):
            white = filtered(scene, self.whitening, grid)
            exponents = np.minimum(white[..., None] ** 2 / (2 * totals), 60)
            odds = (self.weights / np.sqrt(totals) * np.exp(-exponents)).cumsum(-1)
            kinds = (odds < odds[..., -1:] * rng.random((*white.shape, 1), np.float32)).sum(-1)
            self.weights = rng.dirichlet(
                1 + np.bincount(kinds.ravel(), minlength=len(totals))
            ).astype(np.float32)
            share = (_VARIANCES / totals)[kinds]
            centres = share * white + np.sqrt(share * _CORE) * rng.standard_normal(
                white.shape, np.float32
            )
            centre = filtered(centres, self.root, grid)
            light = system.blur(centre)
            if system.excess is not None and step % _REFILL == 0:
                filled = light + system.complete(self.data - light) + system.completion_error(rng)
            scene = self.last = centre + stationary.mean(filled - light) + stationary.error(rng)
            if step >= skip:
                yield scene[0]
