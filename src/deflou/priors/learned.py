"""The learned prior: a small network steers steps towards the data, pixel by pixel."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from deflou.core.arrays import Array, either, host
from deflou.core.masks import grown
from deflou.measurement.binning import Binning
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.blending import Verdict
from deflou.priors.broad import BINS, drawn_towards, is_faint
from deflou.priors.light import contrast_of, floor_of
from deflou.priors.network import Steerer
from deflou.priors.prior import Posterior, Prior
from deflou.solvers.unrolled import unroll

#: The range of contrast that the network was trained on.
CONTRASTS = (0.1, 3e3)
#: The weight of the vote that the PSF is right, against which the pixels' votes are counted.
STANDING_VOTE = 100.0
_RIM = 21  # the side of the box about a saturated pixel in which none has a vote


class WidthJudgement(NamedTuple):
    """The log of the factor by which a PSF seems too wide, and minus the log likelihood with it."""

    excess: float
    misfit: float


@dataclass(frozen=True)
class LearnedPrior(Prior):
    """Points, smooth light, edges and texture, in any mixture and any number of dimensions.

    `floor` and `contrast` sum up the whole image; see `deflou.priors.light`. If it is faint,
    `in_bins` is the prior of its bins; see `deflou.priors.broad`.
    """

    floats_per_pixel = 90
    leaves_points = True
    floor: float = field(default=0.0, compare=False)
    contrast: float = field(default=1.0, compare=False)
    in_bins: LearnedPrior | None = field(default=None, compare=False)

    def adapted(self, sample: Sequence[Likelihood]) -> Self:
        prior, ndim = self._summing_up(sample), sample[0].data.ndim
        if not is_faint(prior.contrast, ndim):
            return prior
        bins = filter(None, (Binning.of(tile, BINS[ndim]) for tile in sample))
        binned = [each.likelihood for each in bins]
        return replace(prior, in_bins=self._summing_up(binned)) if binned else prior

    def posterior(
        self, operator: Operator, likelihood: Likelihood, rng: np.random.Generator
    ) -> Posterior:
        scene, verdict = self._run(operator, likelihood)
        found = Posterior(scene, verdict.std)
        if self.in_bins is None or not (bins := Binning.of(likelihood, BINS[scene.ndim])):
            return found
        coarse = self.in_bins.posterior(bins.operator, bins.likelihood, rng).scene
        return drawn_towards(found, bins.enlarged(coarse, operator.frame), operator, likelihood)

    def judge_width(self, crops: Sequence[Likelihood]) -> WidthJudgement:
        """Restore the crops, and see what their points and edges say of their PSF."""
        total, count, misfit = 0.0, STANDING_VOTE, 0.0
        for crop in crops:
            operator = crop.observation.operator
            scene, verdict = self._run(operator, crop)
            judged, weight = crop, operator.frame.crop(verdict.weight)
            if crop.clipped is not None:  # a plateau's rim is sharp, and says nothing of the PSF
                near = grown(crop.clipped, (_RIM,) * crop.data.ndim)
                rest = replace(crop.observation, bad=either(crop.bad, near))
                judged, weight = replace(crop, observation=rest), weight * ~near
            total += float(np.sum(weight * operator.frame.crop(verdict.vote)))
            count += float(weight.sum())
            misfit -= judged.log_density(operator.forward(scene))
        return WidthJudgement(total / count, misfit)

    def _summing_up(self, sample: Sequence[Likelihood]) -> Self:
        floor = floor_of([tile.data for tile in sample])
        contrast = np.mean([contrast_of(tile.data, tile.fixed_variance) for tile in sample])
        known = float(np.clip(contrast, *CONTRASTS))
        return replace(self, floor=floor, contrast=known, in_bins=None)

    def _run(self, operator: Operator, likelihood: Likelihood) -> tuple[Array, Verdict]:
        """Iterate on the observation's device, and return to main memory."""
        if likelihood.observation.device is not None:
            likelihood = replace(likelihood, observation=likelihood.observation.on_its_device())
        network = Steerer(operator.frame.grid, self.contrast)
        scene = unroll(operator, likelihood, self.floor, network)
        return host(scene), Verdict(*map(host, network.verdict))
