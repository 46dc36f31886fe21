"""The options of a restoration, and what they leave to be chosen."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import get_args

from deflou.calibration.noise_fit import NOISES, NoiseCandidates
from deflou.core.arrays import Seed
from deflou.core.choices import Boundary, DataTerm, PriorName
from deflou.core.errors import InputError, require_choice
from deflou.priors.field import FieldPrior
from deflou.priors.names import PRIORS
from deflou.priors.prior import Prior
from deflou.restoration.model import Model
from deflou.restoration.resolution import ResolutionLike
from deflou.spectra import SPECTRA, Spectrum, as_spectrum

#: A name among `PriorName`, a spectrum or its text, or a prior of the user's own.
PriorLike = PriorName | Prior | Spectrum | str
ModelLike = Model | str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `restore` that do not describe the data."""

    prior: PriorLike = "auto"
    noise: Spectrum | str = "auto"
    model: ModelLike | None = None
    resolution: ResolutionLike | None = None
    boundary: Boundary = "unknown"
    data_term: DataTerm = "quadratic"
    max_memory: int | None = None
    rng: Seed = 0
    #: Whether the noise is known to have at least the variance given.
    is_floored: bool = False

    def __post_init__(self) -> None:
        require_choice("data_term", self.data_term, get_args(DataTerm))
        if self.model is not None and (self.prior, self.noise) != ("auto", "auto"):
            raise InputError("a model has its own prior and noise; give the model alone")

    @property
    def named_prior(self) -> tuple[Prior, Spectrum | None]:
        """The prior, and the scene's spectrum if the user gave one."""
        if isinstance(self.prior, Prior):
            return self.prior, None
        if self.prior == "auto":
            return PRIORS["learned"], None
        if isinstance(self.prior, str) and self.prior in PRIORS:
            return PRIORS[self.prior], None
        return PRIORS["gaussian"], _spectrum(self.prior, "prior", ["auto", *PRIORS])

    def takes_grid(self, prior: Prior) -> bool:
        """Say whether the PSF may vary; Gaussian fields and periodic frames need a convolution."""
        is_stationary = isinstance(prior, FieldPrior) or self.data_term != "quadratic"
        return not is_stationary and self.boundary != "periodic"

    @property
    def noises(self) -> NoiseCandidates:
        """The noise models that compete."""
        for name, candidates in NOISES.items():
            if self.noise == name:
                return replace(candidates, is_floored=self.is_floored)
        return NoiseCandidates((_spectrum(self.noise, "noise", list(NOISES)),))


def _spectrum(value: Spectrum | str, argument: str, other_names: list[str]) -> Spectrum:
    if not isinstance(value, Spectrum):
        family = str(value).partition(":")[0]
        name = family if family in SPECTRA else value
        require_choice(argument, name, dict.fromkeys([*other_names, *SPECTRA]))
    return as_spectrum(value)
