"""Fit a PSF family to an image: to its stars if it has any, or else to its edges and spectrum.

A spectrum is precise where it is right, but takes a smooth scene for a blur, and a file's rounding
for the lack of one. So it is heard only near the size that the edges show.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import log

import numpy as np

from deflou.calibration.noise_fit import NoiseCandidates
from deflou.calibration.survey import Survey
from deflou.core.arrays import Array, Shape
from deflou.estimation.blur_fit import SpectrumOfSample
from deflou.estimation.edges import EdgeJudge
from deflou.estimation.shake import find_shake, spread_of
from deflou.psf import Motion, PsfFamily
from deflou.psf.prepare import stacked
from deflou.psf.star_finding import Spots, stars_among

SIZES = ("fwhm", "diameter", "length")
SHARP = 1.4  # pixels; no image is sharper, so a blur of this size is none
_SHARP_PEAK = 0.4  # nor is one that leaves this share of the light in its pixel
_NEAR = 0.3  # the log of the ratio within which the spectrum's size and the edges' agree
_BELOW = 0.75  # and by which a size that zeros in the spectrum show may lie below the edges'
_CORE, _WINGS = 0.2, 0.003  # shares of a star's peak
# Relative errors, as measured on blurred photographs, cells and skies.
OF_STARS, OF_BOTH, OF_EDGES = 0.1, 0.08, 0.2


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
        shake = find_shake(surveys, noises.is_floored)
        return _streak(shake.kernel, SpectrumOfSample.of(survey.tiles(), family, rng), family)
    sources = survey.search.sources
    stars = sources[stars_among(sources, survey.shape)]
    if len(stars):
        return _by_stars(survey, stars, family)
    spectrum = SpectrumOfSample.of(survey.tiles(), family, rng)
    size = family.free[0]
    if size not in SIZES:
        return _by_spectrum(spectrum, family)
    shaped = spectrum.fit(family).psf if len(family.free) > 1 else family
    largest = min(family.ranges[size][1], min(survey.shape[-2:]) / 6)

    def psf_of(value: float, shape: Shape) -> Array:
        return replace(shaped, **{size: value}).array(shape)

    judge = EdgeJudge(survey.tiles(), partial(psf_of, SHARP), noises)
    width = judge.widest(psf_of, (SHARP, largest))
    if width is None:
        return _by_spectrum(spectrum, family)
    if width < SHARP or psf_of(width, (8, 8)).max() > _SHARP_PEAK:
        return _mildest(family, "The image is as sharp as its pixels allow")
    return _near(spectrum, family, replace(shaped, **{size: width}))


def _by_stars(survey: Survey, stars: Spots, family: PsfFamily) -> FamilyFit:
    """Fit the core of the stars' mean image; and its wings, if they are what is asked for."""
    from scipy.optimize import least_squares  # which takes a while to import

    seen = survey.search.cutouts(stars).mean()
    core = _WINGS if "beta" in family.free or family.has_zeros else _CORE

    def misfit(point: Array) -> Array:
        both = stacked([family.at(point).array(seen.shape), seen / seen.max()])
        model, target = both[:, both[1] > core]
        return np.asarray(target - model * (model @ target) / (model @ model))

    low, high = np.transpose(family.log_bounds)
    start = np.array(family.log_start)
    if family.free[0] in SIZES:
        start[0] = np.clip(np.log(np.median(stars.widths[:, -1])), low[0], high[0])
    psf = family.at(least_squares(misfit, start, bounds=(low, high)).x)
    scatter = np.sqrt(np.mean(stars.error**2) + stars.size.var()) / len(stars) ** 0.5
    error = np.hypot(OF_STARS, scatter)
    verdict = f"The PSF was fitted to {len(stars)} point sources: {psf}, to about {error:.0%}."
    return FamilyFit(psf, verdict, stars.place)


def _streak(kernel: Array, spectrum: SpectrumOfSample, family: Motion) -> FamilyFit:
    """Start from the streak that has the shake's moments."""
    (across, along), directions = np.linalg.eigh(spread_of(kernel))
    length = family.length or float(np.sqrt(12 * (along - across)))
    if length < 2 * SHARP:
        return _mildest(family, "No streak was found")
    down, right = directions[:, 1]
    angle = float(np.degrees(np.arctan2(down, right)) + 90) % 180 - 90
    return _near(spectrum, family, Motion(length, angle if family.angle is None else family.angle))


def _near(spectrum: SpectrumOfSample, family: PsfFamily, guess: PsfFamily) -> FamilyFit:
    """Refine what the edges showed, if the spectrum has a peak there."""
    name = family.free[0]
    if name in SIZES:
        width = vars(guess)[name]
        low, high = log(width) - (_BELOW if family.has_zeros else _NEAR), log(width) + _NEAR
        if isinstance(family, Motion):  # stray light in a shake's kernel only lengthens it
            low = min(low, log(2 * SHARP))
        fit = spectrum.fit(family, guess, (low, high))
        found = vars(fit.psf)[name]
        if fit.is_determined and low + 0.01 < log(found) < high - 0.01:
            psf = (
                fit.psf if family.has_zeros else replace(fit.psf, **{name: (found * width) ** 0.5})
            )
            error = max(OF_BOTH, fit.error, min(abs(log(found / width)) / 2, OF_EDGES))
            how = f"edges and spectrum: {psf}, to about {error:.0%}."
            return FamilyFit(psf, f"The PSF was fitted to the image's {how}")
    verdict = (
        f"The PSF was fitted to the image's sharpest points and edges: {guess}, to about "
        f"{OF_EDGES:.0%}. If nothing in the scene is truly sharp, it is narrower."
    )
    return FamilyFit(guess, verdict)


def _by_spectrum(spectrum: SpectrumOfSample, family: PsfFamily) -> FamilyFit:
    fit = spectrum.fit(family)
    if not fit.is_determined:
        return _mildest(family, "The data cannot determine the blur")
    verdict = (
        f"The PSF was fitted to the image's spectrum alone: {fit.psf}, to about "
        f"{max(OF_EDGES, fit.error):.0%} if the scene's spectrum is a power law."
    )
    return FamilyFit(fit.psf, verdict)


def _mildest(family: PsfFamily, reason: str) -> FamilyFit:
    return FamilyFit(
        family.mildest, f"{reason}, so the mildest of the family was used: {family.mildest}."
    )
