"""Fit a Gaussian field to a sample whose noise is known, and fill holes with draws from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import exp

import numpy as np

from deflou.calibration.noise_fit import NOISES, NoiseCandidates, NoiseFit, fit_noise
from deflou.core.arrays import thinned
from deflou.core.parameters import Bounds
from deflou.core.remarks import collecting
from deflou.evidence.hypothesis import GainError, Hypothesis, power_at
from deflou.evidence.periodogram import Periodogram
from deflou.evidence.score_kinds import PENALISED
from deflou.evidence.scores import Selection
from deflou.measurement.likelihoods import GaussianLikelihood, Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.priors.field import GaussianField, usual_spectrum
from deflou.spectra import Spectrum

_NEEDED_GAIN = 0.002  # nats per pixel that an error in the PSF must bring
_REMOVED = 0.01  # only where the squared gain falls below this does such an error show
_NOISE_SLACK = 1.6  # the factor by which the periodogram may disagree with the blocks on the noise
_DRAWS = 6  # for each free parameter; they give the evidence to a fraction of a nat


@dataclass(frozen=True, eq=False)
class SpectrumFit:
    """The best field, and the comparison that it won."""

    field: GaussianField
    selection: Selection


def fit_spectrum(
    tiles: Sequence[Observation],
    noise: Noise,
    spectrum: Spectrum,
    doubt_psf: bool,
    rng: np.random.Generator,
) -> SpectrumFit:
    """Fit a spectrum to complete tiles by its evidence, with an error in the PSF if that helps."""
    from deflou.evidence.circulant import Modes  # numba takes a while to import

    hypotheses = [Hypothesis(spectrum, noise.colour)]
    periodogram = _periodogram(tiles, hypotheses[0])
    if doubt_psf and periodogram.gain.min() < _REMOVED:
        hypotheses.append(Hypothesis(spectrum, noise.colour, GainError()))
    modes = Modes(periodogram, noise_range=_noise_range(tiles, noise))
    candidates = [modes.candidate(hypothesis, rng, _DRAWS) for hypothesis in hypotheses]
    scores = np.array([candidate.log_evidence for candidate in candidates])
    scores[1:] -= _NEEDED_GAIN * periodogram.count.sum()
    best = candidates[int(scores.argmax())]
    selection = Selection(
        (best.best.scene,),
        (noise, f"{noise} + PSF error")[: len(candidates)],
        scores[None],
        PENALISED,
        f"quadrature, on Whittle's likelihood, less {_NEEDED_GAIN} per pixel for a PSF error",
        "spectrum",
        np.array([[candidate.problem.error for candidate in candidates]]),
        remarks={
            (0, j): "the fit did not converge" for j, x in enumerate(candidates) if not x.converged
        },
    )
    log_precision = best.problem.peak[0][0]
    return SpectrumFit(
        GaussianField(best.best.scene, exp(-log_precision), best.best.leak), selection
    )


def rough_field(tiles: Sequence[Observation], noise: Noise) -> GaussianField:
    """Return the most likely field of the usual family, for complete tiles."""
    hypothesis = Hypothesis(usual_spectrum(tiles[0].data.ndim), noise.colour)
    periodogram = _periodogram(tiles, hypothesis)
    point = hypothesis.peak(periodogram, _noise_range(tiles, noise)).point
    best = hypothesis.at(point[2:])
    blurred = best.gain(periodogram) * power_at(best.scene, periodogram)
    return GaussianField(best.scene, exp(point[0]) / periodogram.average(blurred))


@dataclass(frozen=True, eq=False)
class HoledSample:
    """Tiles whose bad pixels are drawn under one fit of the noise and used in the next.

    That is stochastic EM. The draws cost far more than the fit, and are made only if needed.
    """

    tiles: Sequence[Observation]
    candidates: NoiseCandidates
    rng: np.random.Generator

    @property
    def fit(self) -> NoiseFit:
        """The noise."""
        return self._settled[0] if self._needs_draws else self._first_fit

    @property
    def complete(self) -> Sequence[Observation]:
        """The tiles, with their bad pixels drawn from their posterior."""
        return self._settled[1]

    @cached_property
    def _first_fit(self) -> NoiseFit:
        return fit_noise(self.tiles, self.candidates)

    @property
    def _needs_draws(self) -> bool:
        return self._first_fit.likelihood.blocks.have_holes

    @cached_property
    def _settled(self) -> tuple[NoiseFit, Sequence[Observation]]:
        missing = np.mean([0 if tile.bad is None else tile.bad.mean() for tile in self.tiles])
        rounds = 0 if missing < 1e-3 else 2 if missing < 0.2 else 4
        fit, complete = self._first_fit, self.tiles
        for _ in range(rounds):
            field = rough_field(complete, fit.noise)
            with collecting():  # a draw that stops short still shows the noise
                complete = [_completed(tile, field, fit.noise, self.rng) for tile in self.tiles]
            if self._needs_draws:
                fit = fit_noise(complete, self.candidates)
        return fit, complete


def filled_in(tiles: Sequence[Observation], rng: np.random.Generator) -> list[Observation]:
    """Draw the bad pixels of tiles in any unit from a model that suits most images."""
    if all(tile.bad is None for tile in tiles):
        return list(tiles)
    scale = float(tiles[0].good(tiles[0].data).std()) or 1.0
    plain = [replace(_even(tile), data=tile.data / scale) for tile in tiles]
    sample = HoledSample(plain, NOISES["white"], rng)
    noise = sample.fit.noise
    field = rough_field(sample.complete, noise)
    drawn = [_completed(tile, field, noise, rng) for tile in plain]
    return [replace(tile, data=scale * tile.data) for tile in drawn]


def _even(tile: Observation) -> Observation:
    return replace(tile, variance=None, detector=None)


def _periodogram(tiles: Sequence[Observation], hypothesis: Hypothesis) -> Periodogram:
    periodogram = Periodogram.whittle(tiles)
    return periodogram.pooled() if hypothesis.radial else periodogram


def _noise_range(tiles: Sequence[Observation], noise: Noise) -> Bounds:
    each = [thinned(Likelihood.of(tile, noise).fixed_variance).mean() for tile in tiles]
    variance = float(np.mean(each))
    return variance / _NOISE_SLACK, variance * _NOISE_SLACK


def _completed(
    tile: Observation, field: GaussianField, noise: Noise, rng: np.random.Generator
) -> Observation:
    if tile.bad is None:
        return tile
    even = Noise(Likelihood.of(tile, noise).typical_variance, colour=noise.colour)
    frame = tile.operator.frame
    system = field.system(tile.operator, GaussianLikelihood(_even(tile), even))
    drawn = system.complete(frame.extend(tile.data)[None]) + system.completion_error(rng)
    return replace(tile, data=np.where(tile.bad, frame.crop(drawn[0]), tile.data))
