"""The priors by name, and those that compete by default."""

from deflou.models.gaussian import GaussianPrior
from deflou.models.learned import LearnedPrior
from deflou.models.mixture import MixturePrior
from deflou.models.nonnegative import FluorescencePrior, SparsePrior
from deflou.models.prior import Prior
from deflou.models.sampled import TotalVariationPrior, WaveletPrior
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
