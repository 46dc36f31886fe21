"""Rank PSFs by an image's spectrum, and by its stars or edges.

A stationary model of a real scene is wrong in its details, and over many pixels that alone makes
gaps of thousands of nats. So a gap counts in units of the best candidate's own misfit, as in a
quasi-likelihood, and with the heavy tails that the other cue has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log, pi, sqrt

import numpy as np

from deflou.calibration.noise_fit import NOISES
from deflou.calibration.survey import Survey
from deflou.core.arrays import Array
from deflou.core.grid import Frequencies, squared_length
from deflou.core.progress import track
from deflou.estimation.blur_fit import SpectrumOfSample
from deflou.estimation.family_fit import OF_STARS, SIZES, fit_family
from deflou.evidence.hypothesis import Hypothesis
from deflou.evidence.score_kinds import ROBUST
from deflou.evidence.scores import Selection
from deflou.psf import Gaussian, Motion, PsfFamily
from deflou.selection.psf_cues import Cue, StarCue, cue_of, fwhm_of, student
from deflou.spectra import Coloured, PowerLaw

_UNLISTED = 0.1  # the prior odds that the PSF is none of the candidates
_MISFIT = 0.2  # the miss from which a PSF is said not to fit


@dataclass(frozen=True)
class _BentPowerLaw(PowerLaw):
    """Its slope grows by `steepening` beyond the frequency `bend`, as a smooth galaxy's does."""

    bend: float | None = None
    steepening: float | None = None
    ranges = {**PowerLaw.ranges, "bend": (0.02, 0.5), "steepening": (-4.0, 4.0)}
    linear = ("steepening",)

    def __call__(self, frequencies: Frequencies) -> Array:
        assert self.bend and self.steepening is not None
        bent = (1 + squared_length(frequencies) / self.bend**2) ** (-self.steepening / 2)
        power: Array = super().__call__(frequencies) * bent
        return power


@dataclass(frozen=True)
class _PsfTrial:
    """One PSF, tried for the candidate of this `number`.

    `log_evidence` is the spectrum's, and `dispersion` its deviance per group of modes, about 1
    where the model holds. `occam` is the charge for having fitted the PSF.
    """

    number: int
    name: PsfFamily | str
    log_evidence: float
    dispersion: float
    miss: float
    occam: float


def rank_psfs(
    survey: Survey, blurs: Sequence[Array | PsfFamily], rng: np.random.Generator
) -> Selection:
    """Rank blurs. The selection's priors are the fitted families, or the numbers of the arrays."""
    spectrum = SpectrumOfSample.of(survey.tiles(), blurs[0], rng)
    cue = cue_of(survey)

    def tried(number: int, name: PsfFamily | str, psf: Array, occam: float = 0.0) -> _PsfTrial:
        miss = cue.miss(psf) if cue else 0.0
        return _PsfTrial(number, name, *_spectral_fit(spectrum, psf), miss, occam)

    trials = []
    for number, blur in enumerate(track(blurs, "Trying PSFs")):
        if not isinstance(blur, PsfFamily):
            trials.append(tried(number, f"array {number}", blur))
            continue
        for member in _members(blur, spectrum, cue, survey, rng):
            is_fitted = cue is not None or member != blur.mildest
            occam = _occam(blur) if is_fitted else 0.0
            trials.append(tried(number, member, member.array(spectrum.shape), occam))
    scores = _scores(trials, cue)
    kept = [
        max((trial for trial in trials if trial.number == number), key=scores.__getitem__)
        for number in range(len(blurs))
    ]
    # If the PSF is none of the candidates, the image favours none, and its cue may be of any width.
    low, high = Gaussian().log_bounds[0]
    shared = log(_UNLISTED / (high - low)) if cue else -np.inf
    return Selection(
        tuple(trial.name for trial in kept),
        ("white or coloured",),
        np.logaddexp([[scores[trial]] for trial in kept], shared),
        ROBUST,
        f"the spectrum, and {cue}" if cue else "the spectrum alone",
        "PSF",
        remarks={(x.number, 0): _remark(x, blurs[x.number]) for x in kept},
        notes=_notes(kept, cue),
    )


def _members(
    family: PsfFamily,
    spectrum: SpectrumOfSample,
    cue: Cue | None,
    survey: Survey,
    rng: np.random.Generator,
) -> list[PsfFamily]:
    """Return the member that the spectrum prefers, and the one that the stars or edges do."""
    fit = spectrum.fit(family)
    members = [fit.psf if fit.is_determined else family.mildest]
    size = family.free[0]
    if isinstance(cue, StarCue) or isinstance(family, Motion):
        members.append(fit_family([survey], family, NOISES["auto"], rng).psf)
    elif cue and size in SIZES:
        rough = replace(members[0], **{size: cue.width})
        scale = cue.width / fwhm_of(rough.array(spectrum.shape))
        members.append(replace(rough, **{size: scale * cue.width}))
    return members


def _occam(family: PsfFamily) -> float:
    """Return the log of the share of the prior that is left, with each parameter known roughly."""
    known_to = sqrt(2 * pi) * OF_STARS
    return sum(log(known_to / (high - low)) for low, high in family.log_bounds)


def _spectral_fit(spectrum: SpectrumOfSample, psf: Array) -> tuple[float, float]:
    """Return the log evidence of a scene through the PSF, and its dispersion.

    Resampling colours the noise, which would otherwise pass for a scene seen through less blur.
    """
    modes = spectrum.blurred_by(psf)
    groups = modes.pooled()
    perfect = groups.log_likelihood(groups.power / groups.count + 1e-290)
    plain = spectrum.hypothesis
    bent = _BentPowerLaw(aspect=None if psf.ndim == 3 else 1.0)
    fits = []
    for hypothesis in (plain, Hypothesis(bent), Hypothesis(bent, Coloured())):
        peak = hypothesis.peak(groups)
        # Each PSF pools the modes in its own way, so they are compared on the modes themselves.
        unpooled = modes.log_likelihood(hypothesis.variance(peak.point, modes))
        deviance = 2 * (perfect - peak.log_likelihood)
        log_evidence = peak.log_evidence - peak.log_likelihood + unpooled
        fits.append((log_evidence, deviance / groups.count.size))
    return max(fits)


def _scores(trials: Sequence[_PsfTrial], cue: Cue | None) -> dict[_PsfTrial, float]:
    best = max(trials, key=lambda trial: trial.log_evidence)
    scores = {}
    for trial in trials:
        chi_square = 2 * (best.log_evidence - trial.log_evidence) / max(best.dispersion, 1)
        of_cue = cue.log_likelihood(trial.miss) if cue else 0.0
        scores[trial] = float(student(chi_square)) + of_cue + trial.occam
    return scores


def _remark(trial: _PsfTrial, blur: Array | PsfFamily) -> str:
    remarks = []
    if isinstance(blur, PsfFamily):
        is_mildest = trial.name == blur.mildest
        remarks.append("the mildest of its family" if is_mildest else "fitted to the image")
    if trial.miss > _MISFIT:
        remarks.append("looks wider than the blur")
    if trial.miss < -_MISFIT:
        remarks.append("looks narrower than the blur")
    return "; ".join(remarks)


def _notes(trials: Sequence[_PsfTrial], cue: Cue | None) -> tuple[str, ...]:
    if cue is None:
        return ("No point or edge in the image limits the PSF's width.",)
    if all(abs(trial.miss) > _MISFIT for trial in trials):
        return (f"No candidate fits {cue}, whose FWHM is about {cue.width:.2g} pixels.",)
    return ()
