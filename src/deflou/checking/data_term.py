"""Add the wavelet divergence between the observed and the predicted data to a fit's objective.

The divergence is blind to position, so the quadratic misfit and the prior stay. About their own
minimum they are the Gaussian posterior's quadratic form, exactly so for a Gaussian prior. The sum
is then least where ``x = x0 - weight * covariance @ gradient``, found by stochastic averaging.
"""

from collections.abc import Callable, Sequence

import numpy as np

from deflou.core.arrays import Array
from deflou.core.grid import Frame
from deflou.core.progress import track
from deflou.measurement.observation import Observation
from deflou.priors.stationary import Model
from deflou.solvers.system import System

DATA_TERMS = ("quadratic", "divergence")
WEIGHT = 0.25
_STEPS = 12


def refined(observation: Observation, model: Model, scene: Array) -> Array:
    """`with_divergence` for one band."""
    system, rng = model.system(observation), np.random.default_rng(0)
    data, std = observation.data[None], np.sqrt(model.local_variance(observation))[None]
    return with_divergence(
        system,
        observation.frame,
        scene[None],
        data,
        [observation.bad],
        std,
        lambda: model.draw_noise(observation, rng),
    )[0]


def with_divergence(
    system: System,
    frame: Frame,
    scene: Array,
    data: Array,
    bad: Sequence[Array | None],
    std: Array,
    draw_noise: Callable[[], Array],
) -> Array:
    """The components `scene` after the change. `std` and `draw_noise` describe the bands' noise."""
    from deflou.similarity.gradient import DataTerm  # numba takes a while to import

    units = std.mean(tuple(range(1, std.ndim))).tolist()
    terms = [DataTerm(y / unit, holes) for y, unit, holes in zip(data, units, bad, strict=True)]
    moved = scene.copy()
    for step in track(range(_STEPS), "Divergence term"):
        predicted = frame.crop(system.blur(moved)) + draw_noise()
        pulls = [
            frame.pad(u * term(y / u)[1])
            for term, y, u in zip(terms, predicted, units, strict=True)
        ]
        target = scene - WEIGHT * system.apply(system.gain, np.array(pulls, scene.dtype))
        moved += (target - moved) / (step + 1)
    return moved
