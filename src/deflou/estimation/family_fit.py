"""Fit a PSF family to an image: to its stars if it has any, or else to its edges and spectrum.

A spectrum is precise where it is right, but takes a smooth scene for a blur, and a file's rounding
for the lack of one. So it is heard only near the size that the edges show.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log

import numpy as np

from deflou.calibration.noise_fit import NoiseCandidates
from deflou.calibration.survey import Survey
from deflou.core.arrays import Array, Shape
from deflou.core.gains import transfer
from deflou.estimation.blur_fit import SpectrumOfSample
from deflou.estimation.edges import widest_allowed
from deflou.estimation.shake import find_shake, spread_of
from deflou.psf import Motion, PsfFamily
from deflou.psf.star_finding import Sources, stars_among

_SIZES = ("fwhm", "diameter", "length")
_SHARP = 1.4  # pixels; no image is sharper, so a blur of this size is none
_NEAR = (-0.3, 0.08)  # the logs of the spectrum's size over the edges', where the two agree
_FINER = 0.7  # edges this much sharper than some like sources show that those are no points
# Relative errors, as measured on blurred photographs, cells and skies.
_OF_STARS, _OF_BOTH, _OF_EDGES = 0.05, 0.07, 0.2


@dataclass(frozen=True, eq=False)
class FamilyFit:
    """The member that fits, a sentence on how it was found, and the stars that showed it."""

    psf: PsfFamily
    verdict: str
    stars: Array | None = None


def fit_family(
    surveys: Sequence[Survey], family: PsfFamily, noises: NoiseCandidates, rng: np.random.Generator
) -> FamilyFit:
    """Fit the free parameters to a band, or to the colours of a picture."""
    survey = max(surveys, key=lambda each: each.units.scale)
    if isinstance(family, Motion) and len(survey.shape) == 2:
        return _streak(surveys, SpectrumOfSample.of(survey.tiles(), family, rng), family)
    sources = survey.search.sources
    stars = sources[stars_among(sources, survey.shape)]
    by_stars = _by_stars(survey, stars, family) if len(stars) else None
    size = family.free[0]
    if size not in _SIZES:
        return by_stars or _by_spectrum(SpectrumOfSample.of(survey.tiles(), family, rng), family)
    if by_stars is not None:
        narrower = _FINER * vars(by_stars.psf)[size]
        if _by_edges(survey, by_stars.psf, size, noises, (narrower, narrower)) is None:
            return by_stars
    spectrum = SpectrumOfSample.of(survey.tiles(), family, rng)
    shaped = spectrum.fit(family).psf if len(family.free) > 1 else family
    largest = min(family.ranges[size][1], min(survey.shape[-2:]) / 6)
    width = _by_edges(survey, shaped, size, noises, (_SHARP, largest))
    if width is None:
        return by_stars or _by_spectrum(spectrum, family)
    if width < _SHARP:
        return _mildest(family, "The image is as sharp as its pixels allow")
    return _near(spectrum, family, replace(shaped, **{size: width}))


def _by_edges(
    survey: Survey,
    member: PsfFamily,
    size: str,
    noises: NoiseCandidates,
    sizes: tuple[float, float],
) -> float | None:
    def psf_of(value: float, shape: Shape) -> Array:
        return replace(member, **{size: value}).array(shape)

    return widest_allowed(survey.tiles(), psf_of, sizes, noises)


def _by_stars(survey: Survey, stars: Sources, family: PsfFamily) -> FamilyFit:
    """Fit the stars' mean image by least squares, in which its core counts most."""
    from scipy.optimize import least_squares  # which takes a while to import

    seen = survey.search.cutouts(stars).mean()
    wanted = transfer(seen, seen.shape)

    def misfit(point: Array) -> Array:
        gain = transfer(family.at(point).array(seen.shape), seen.shape).real.ravel()[1:]
        target = wanted.real.ravel()[1:]
        return np.asarray(target - gain * (gain @ target) / (gain @ gain))

    low, high = np.transpose(family.log_bounds)
    start = np.array(family.log_start)
    if family.free[0] in _SIZES:
        start[0] = np.clip(np.log(np.median(stars.widths[:, -1])), low[0], high[0])
    psf = family.at(least_squares(misfit, start, bounds=(low, high)).x)
    scatter = np.sqrt(np.mean(stars.error**2) + stars.size.var()) / len(stars) ** 0.5
    error = np.hypot(_OF_STARS, scatter)
    verdict = f"The PSF was fitted to {len(stars)} point sources: {psf}, to about {error:.0%}."
    return FamilyFit(psf, verdict, stars.place)


def _streak(surveys: Sequence[Survey], spectrum: SpectrumOfSample, family: Motion) -> FamilyFit:
    """Start from the streak that has the shake's moments."""
    (across, along), directions = np.linalg.eigh(spread_of(find_shake(surveys).kernel))
    length = family.length or float(np.sqrt(12 * (along - across)))
    if length < 2 * _SHARP:
        return _mildest(family, "No streak was found")
    down, right = directions[:, 1]
    angle = float(np.degrees(np.arctan2(down, right)) + 90) % 180 - 90
    return _near(spectrum, family, Motion(length, angle if family.angle is None else family.angle))


def _near(spectrum: SpectrumOfSample, family: PsfFamily, guess: PsfFamily) -> FamilyFit:
    """Refine what the edges showed, if the spectrum has a peak there."""
    name = family.free[0]
    if name in _SIZES:
        width = vars(guess)[name]
        within = (log(width) + _NEAR[0], log(width) + _NEAR[1] + 0.2 * isinstance(family, Motion))
        fit = spectrum.fit(family, guess, within)
        found = log(vars(fit.psf)[name])
        if fit.is_determined and within[0] + 0.01 < found < within[1] - 0.01:
            error = max(_OF_BOTH, fit.error, abs(found - log(width)) / 2)
            how = f"edges and spectrum: {fit.psf}, to about {error:.0%}."
            return FamilyFit(fit.psf, f"The PSF was fitted to the image's {how}")
    verdict = (
        f"The PSF was fitted to the image's sharpest points and edges: {guess}, to about "
        f"{_OF_EDGES:.0%}. If nothing in the scene is truly sharp, it is narrower."
    )
    return FamilyFit(guess, verdict)


def _by_spectrum(spectrum: SpectrumOfSample, family: PsfFamily) -> FamilyFit:
    fit = spectrum.fit(family)
    if not fit.is_determined:
        return _mildest(family, "The data cannot determine the blur")
    verdict = (
        f"The PSF was fitted to the image's spectrum alone: {fit.psf}, to about "
        f"{max(_OF_EDGES, fit.error):.0%} if the scene's spectrum is a power law."
    )
    return FamilyFit(fit.psf, verdict)


def _mildest(family: PsfFamily, reason: str) -> FamilyFit:
    return FamilyFit(
        family.mildest, f"{reason}, so the mildest of the family was used: {family.mildest}."
    )
