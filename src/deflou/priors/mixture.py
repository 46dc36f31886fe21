"""A heavy-tailed prior as a mixture of Gaussians, which the Gaussian solver samples.

Whitened by the field's spectrum, the scene is ``b + u`` at each pixel: u is Gaussian, and b comes
from a mixture of Gaussians of widely spaced variances, whose weights are fitted. Given b, the scene
is a stationary Gaussian field about a known mean; given the scene, the b are independent.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from deflou.core.arrays import Array
from deflou.core.grid import filtered
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.chains import ChainPrior

_CORE = 0.25  # the variance of u; the whitened scene's is 1
_VARIANCES = np.array([0, 0.75, 8, 64, 512], np.float32)
_TOTALS = _CORE + _VARIANCES
_REFILL = 15  # steps between two draws of the unseen pixels


@dataclass(frozen=True)
class MixturePrior(ChainPrior):
    """The scene has the field's spectrum, but few pixels carry most of its whitened power."""

    floats_per_pixel = 50
    kept = 400
    apart = 40

    def chain(
        self, operator: Operator, likelihood: Likelihood, start: Array, rng: np.random.Generator
    ) -> Iterator[Array]:
        assert self.field is not None
        grid = operator.frame.grid
        system = self.system(operator, likelihood)
        system = replace(system, prior=_CORE * system.prior)
        stationary = replace(system, excess=None)
        root = np.sqrt(self.field.power(grid, likelihood.data.dtype))
        whitening = 1 / root
        whitening.flat[0] = 0
        filled = data = operator.frame.extend(likelihood.data)[None]
        scene = start[None]
        weights = 0.1 / (1 + _VARIANCES) ** 1.5
        for step in count():
            centres, weights = _drawn_centres(filtered(scene, whitening, grid), weights, rng)
            centre = filtered(centres, root, grid)
            light = system.blur(centre)
            if system.excess is not None and step % _REFILL == 0:
                filled = light + system.complete(data - light) + system.completion_error(rng)
            scene = centre + stationary.mean(filled - light) + stationary.error(rng)
            yield scene[0]


def _drawn_centres(white: Array, weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw b given the whitened scene, and new weights given which Gaussian each b came from."""
    exponents = np.minimum(white[..., None] ** 2 / (2 * _TOTALS), 60)
    odds = (weights / np.sqrt(_TOTALS) * np.exp(-exponents)).cumsum(-1)
    chance = rng.random((*white.shape, 1), np.float32)
    kinds = (odds < odds[..., -1:] * chance).sum(-1)
    counts = np.bincount(kinds.ravel(), minlength=len(_TOTALS))
    weights = rng.dirichlet(1 + counts).astype(np.float32)
    share = (_VARIANCES / _TOTALS)[kinds]
    scatter = np.sqrt(share * _CORE) * rng.standard_normal(white.shape, np.float32)
    return share * white + scatter, weights
