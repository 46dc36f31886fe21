"""The priors by name, and those that compete by default."""

from deflou.priors.gaussian import GaussianPrior
from deflou.priors.learned import LearnedPrior
from deflou.priors.mixture import MixturePrior
from deflou.priors.nonnegative import FluorescencePrior, SparsePrior
from deflou.priors.prior import Prior
from deflou.priors.sampled import TotalVariationPrior, WaveletPrior
from deflou.spectra import PowerLaw, Spectrum

# A tie goes to the earlier one, which adds less that the data do not demand.
DEFAULT_PRIORS: tuple[Prior, ...] = (
    SparsePrior(),
    FluorescencePrior(),
    LearnedPrior(),
    GaussianPrior(),
)
SAMPLED = {prior.name: prior for prior in (TotalVariationPrior(), WaveletPrior())}
PRIORS = {prior.name: prior for prior in (*DEFAULT_PRIORS, *SAMPLED.values(), MixturePrior())}


def scene_spectra(ndim: int) -> tuple[Spectrum, ...]:
    """The spectra that suit real scenes; a volume's voxels need not be cubes."""
    return (PowerLaw(aspect=None) if ndim == 3 else PowerLaw(),)
