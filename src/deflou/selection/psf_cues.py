"""What an image's stars, or else its sharpest points and edges, say of a candidate PSF.

Each cue measures a *miss*: about the log of the factor by which the candidate is too wide. Its
error has Student's distribution, so that no cue alone is ever certain. And what looks sharpest may
itself be soft, in which case the true PSF is narrower by any amount.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import copysign, exp, log, sqrt
from typing import ClassVar

import numpy as np
from scipy import special

from deflou.calibration.noise_fit import NOISES
from deflou.calibration.survey import Survey
from deflou.core.arrays import Array
from deflou.core.gains import blob, transfer
from deflou.core.grid import spectral_mean
from deflou.estimation.edges import OBJECTION, EdgeJudge
from deflou.estimation.family_fit import OF_EDGES, OF_STARS, SHARP
from deflou.psf import Gaussian
from deflou.psf.star_finding import FWHM_PER_STD, stars_among

#: Of Student's distribution: the most at which an error may be of any size, with no variance.
FREEDOM = 2
_SOFTNESS = log(2)  # the mean log of the factor by which a soft thing is wider than the PSF
_WIDTHS = np.geomspace(0.5, 80, 256)


def student(squared_error: Array | float) -> Array:
    """Return the log of Student's density, over that at its peak."""
    return np.asarray(-(FREEDOM + 1) / 2 * np.log1p(squared_error / FREEDOM))


class Cue(ABC):
    """A measurement of the PSF, whose FWHM is `width`."""

    #: The scale of its error, and the prior probability that what it measured is soft.
    error: ClassVar[float]
    soft: ClassVar[float]
    width: float

    @abstractmethod
    def miss(self, psf: Array) -> float:
        """Return how far the PSF is from the measurement; negative if it is narrower."""

    def log_likelihood(self, miss: float) -> float:
        """Return the log density of the measurement, if a PSF with this miss is the true one."""
        errors = miss / self.error
        peak = 1 / (sqrt(FREEDOM) * special.beta(0.5, FREEDOM / 2) * self.error)
        if_sharp = peak * np.exp(student(errors**2))
        if_soft = special.ndtr(-errors) * exp(-abs(miss) / _SOFTNESS) / _SOFTNESS
        return log((1 - self.soft) * if_sharp + self.soft * if_soft)


@dataclass(frozen=True, eq=False)
class StarCue(Cue):
    """The mean image of a group of like sources, which galaxies or cells seldom form."""

    error = OF_STARS
    soft = 0.05
    image: Array
    count: int
    width: float

    def miss(self, psf: Array) -> float:
        """The angle between the moduli of the two gains, which sees shape as well as width."""
        grid = tuple(np.maximum(psf.shape, self.image.shape).tolist())
        seen, own = (abs(transfer(x, grid)) for x in (self.image, psf))
        both, first, second = spectral_mean(np.array([seen * own, seen**2, own**2]), grid)
        cosine = min(both / sqrt(first * second), 1)
        # For two Gaussians, this is the log of the ratio of their widths.
        distance = float(np.arccosh(cosine ** (-2 / psf.ndim)))
        return copysign(distance, fwhm_of(psf) - self.width)

    def __str__(self) -> str:
        return f"{self.count} point sources"


@dataclass(frozen=True, eq=False)
class EdgeCue(Cue):
    """The widest Gaussian that the learned prior allows."""

    error = OF_EDGES / float(special.stdtrit(FREEDOM, 0.95))  # nine errors in ten are within that
    soft = 0.2
    judge: EdgeJudge
    width: float

    def miss(self, psf: Array) -> float:
        """A disc or a streak keeps detail that a Gaussian as wide would not, so it is tried too."""
        ratio = log(fwhm_of(psf) / self.width)
        excess = self.judge.excess(_in_focus(psf))
        if excess > OBJECTION:
            return max(ratio, excess)
        return 0.0 if self.width < SHARP else min(ratio, 0.0)

    def __str__(self) -> str:
        return "the sharpest points and edges"


def cue_of(survey: Survey) -> Cue | None:
    """Prefer stars, as bright ones mislead the learned prior. An image may show nothing."""
    sources = survey.search.sources
    stars = sources[stars_among(sources, survey.shape)]
    if len(stars):
        image = survey.search.cutouts(stars).mean()
        return StarCue(image, len(stars), fwhm_of(image))
    judge = EdgeJudge(survey.tiles(), Gaussian(SHARP).array, NOISES["auto"])
    largest = min(Gaussian.ranges["fwhm"][1], min(survey.shape[-2:]) / 6)
    width = judge.widest(lambda fwhm, shape: Gaussian(fwhm).array(shape), (SHARP, largest))
    return None if width is None else EdgeCue(judge, width)


def fwhm_of(psf: Array) -> float:
    """Return the FWHM of the round Gaussian that is most like the PSF, in its plane of focus."""
    plane = _in_focus(psf)
    grid = tuple(max(n, 16) for n in plane.shape)
    gain = abs(transfer(plane, grid))
    likeness = []
    for width in _WIDTHS.tolist():
        gaussian = blob(width / FWHM_PER_STD, grid)
        overlap = spectral_mean(gain * gaussian, grid)
        likeness.append(overlap**2 / spectral_mean(gaussian**2, grid))
    return float(_WIDTHS[np.argmax(likeness)])


def _in_focus(psf: Array) -> Array:
    if psf.ndim < 3:
        return psf
    plane: Array = psf[psf.max((1, 2)).argmax()]
    return plane / float(plane.sum())
