"""Add the wavelet divergence between the observed and the predicted data to a fit's objective.

The divergence is blind to position, so the quadratic misfit and the prior stay. About their own
minimum they are the Gaussian posterior's quadratic form, exactly so for a Gaussian prior. The sum
is then least where ``x = x0 - weight * covariance @ gradient``, found by stochastic averaging.
"""

from collections.abc import Sequence

import numpy as np

from deflou.core.arrays import Array
from deflou.core.grid import Frame
from deflou.core.progress import track
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.field import GaussianField
from deflou.solvers.system import System

WEIGHT = 0.25
_STEPS = 12


def refined(
    operator: Operator,
    likelihood: Likelihood,
    field: GaussianField,
    scene: Array,
    rng: np.random.Generator,
) -> Array:
    """Apply `with_divergence` to one band."""
    system = field.system(operator, likelihood)
    return with_divergence(system, operator.frame, [likelihood], scene[None], rng)[0, ...]


def with_divergence(
    system: System,
    frame: Frame,
    likelihoods: Sequence[Likelihood],
    scene: Array,
    rng: np.random.Generator,
) -> Array:
    """Return the components `scene` after the change; there is a likelihood for each band."""
    from deflou.similarity.gradient import DivergenceTerm  # numba takes a while to import

    units = [float(np.sqrt(band.fixed_variance).mean()) for band in likelihoods]
    bands = list(zip(likelihoods, units, strict=True))
    terms = [DivergenceTerm(band.data / unit, band.bad) for band, unit in bands]
    moved = scene.copy()
    for step in track(range(_STEPS), "Divergence term"):
        pulls = []
        for (band, unit), term, expected in zip(
            bands, terms, frame.crop(system.blur(moved)), strict=True
        ):
            predicted = expected + band.draw_noise(expected, rng)
            _, gradient = term(predicted / unit)
            pulls.append(frame.pad(unit * gradient))
        target = scene - WEIGHT * system.apply(system.gain, np.array(pulls, scene.dtype))
        moved += (target - moved) / (step + 1)
    return moved
