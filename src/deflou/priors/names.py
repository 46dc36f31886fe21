"""The priors by name."""

from deflou.priors.fluorescence import FluorescencePrior
from deflou.priors.gaussian import GaussianPrior
from deflou.priors.learned import LearnedPrior
from deflou.priors.mixture import MixturePrior
from deflou.priors.prior import Prior
from deflou.priors.sampled import SampledPrior, TVPrior, WaveletPrior
from deflou.priors.sparse import SparsePrior

#: Those whose evidence can be found by sampling.
SAMPLED: dict[str, SampledPrior] = {prior.name: prior for prior in (TVPrior(), WaveletPrior())}
_OTHERS = (LearnedPrior(), SparsePrior(), FluorescencePrior(), GaussianPrior(), MixturePrior())
PRIORS: dict[str, Prior] = {prior.name: prior for prior in (*_OTHERS, *SAMPLED.values())}
