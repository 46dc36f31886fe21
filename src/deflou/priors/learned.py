"""The learned prior: a small network between exact Gaussian data steps."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array
from deflou.core.gains import squared, transfer
from deflou.core.grid import frequencies
from deflou.core.progress import track
from deflou.measurement.observation import Observation
from deflou.priors import network
from deflou.priors.prior import Posterior, Prior
from deflou.priors.stationary import Model

# The network's last update also disturbs what the data fix exactly. A data step this much more
# timid than the one before puts that back, without the noise.
_LAST_STEP = 0.25
# The network is surer of the scenes that it was trained on than it should be of others.
_UNSEEN = 1.2


@dataclass(frozen=True)
class LearnedPrior(Prior):
    """Scenes with edges and texture, in 2-D. The data must be scaled to a spread of about 1.

    Each stage takes the last estimate as the mean of a Gaussian prior, finds the posterior mean,
    and lets the network clean it. The network never sees the PSF, the edges or the mask.
    """

    name = "learned"
    floats_per_pixel = 110

    def refusal(self, ndim: int) -> str | None:
        return None if ndim == 2 else "it restores 2-D images only"

    def posterior(self, observation: Observation, model: Model) -> Posterior:
        model = model.whitened(observation).not_too_clean(observation)
        frame, system = observation.frame, model.system(observation)
        data = frame.extend(observation.data)[None]
        shape = np.log((sum(f**2 for f in frequencies(frame.grid, data.dtype)) + 0.02**2) / 0.2**2)
        estimate, filled, memory = np.zeros_like(data), data, None

        def correction_within(spread: Array) -> Array:
            """The data step, for a prior of this spectrum about the estimate."""
            nonlocal filled
            step = replace(system, prior=spread[None])
            predicted = 0 if memory is None else step.blur(estimate)
            left = step.complete(data - predicted, filled - predicted)
            filled = left + predicted
            return step.apply(step.gain, left)

        stages = network.plan(_information(observation, model))
        for unit, level, slope, offsets in track(stages, "Restoring"):
            correction = correction_within(spread := np.exp(level - slope * shape))
            estimate += correction
            hint = correction[0] * (0 if memory is None else 1 / unit)
            update, memory = network.stage(estimate[0] / unit, hint, memory, offsets)
            estimate += unit * update
        estimate += correction_within(_LAST_STEP * spread)

        def std(rng: np.random.Generator) -> Array:
            assert memory is not None
            # The network is unaware of missing data, which cost what they cost the Gaussian model.
            variance = system.std(rng)[0] ** 2
            ratio = ndimage.uniform_filter(variance / np.median(frame.crop(variance)), 3)
            return (
                _UNSEEN * unit * network.error(memory, frame.grid) * np.sqrt(np.maximum(ratio, 1))
            )

        return Posterior(estimate[0], std)


def _information(observation: Observation, model: Model) -> Array:
    grid, dtype = network.PLANNER_GRID, np.dtype(float)
    noise = model.noise_spectrum(observation, grid, dtype)
    # Beyond the signal-to-noise ratios of its training, the network is asked to do its best there.
    return np.minimum(squared(transfer(observation.psf, grid)) / noise, 1e6)
