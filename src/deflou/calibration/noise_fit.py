"""Fit the candidates for the noise to blocks of the image, and choose among them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp, log
from typing import NamedTuple

import numpy as np

from deflou.calibration.block_likelihood import SMALLEST_VARIANCE, BlockLikelihood
from deflou.calibration.blocks import Blocks
from deflou.core.arrays import Array, thinned
from deflou.core.choices import NoiseName
from deflou.evidence.fitting import Mode
from deflou.evidence.score_kinds import PENALISED
from deflou.evidence.scores import Selection
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.spectra import Coloured, Spectrum, White

_NEEDED_GAIN = 0.004  # nats per pixel: a richer model that gains less changes no restoration
_DARK_SCATTER = 4.0  # standard deviations, from the darkest blocks without light to the brightest
_LIKE_COUNTS = 0.02  # nats per pixel by which a fitted noise may beat Poisson's, on counted photons
_MILD, _STRONG = 0.75, 0.3  # where in its ranges the search for a colour may start
_ROUNDING = 1e-6  # of values whose spread is about 1
_REMOVED = 0.05  # a frequency whose squared gain is below this shows the noise alone


@dataclass(frozen=True)
class NoiseCandidates:
    """Which noise models compete: every pair of a colour and a choice about photon noise.

    If `is_floored`, no noise can be below the variance given. A fit would miss that of a JPEG or of
    an upsampled coadd, which lack the frequencies that would show nothing else.
    """

    colours: tuple[Spectrum, ...]
    photon: tuple[bool, ...] = (False,)
    is_floored: bool = False


NOISES: dict[NoiseName, NoiseCandidates] = {
    "auto": NoiseCandidates((White(), Coloured()), (False, True)),
    "white": NoiseCandidates((White(),)),
    "coloured": NoiseCandidates((Coloured(),)),
    "photon": NoiseCandidates((White(),), (True,)),
}


@dataclass(frozen=True, eq=False)
class NoiseFit:
    """The best noise, the comparison that it won, and the likelihood that it was fitted by."""

    noise: Noise
    selection: Selection
    converged: bool
    likelihood: BlockLikelihood

    def admits(self, other: Noise, loss_per_pixel: float) -> bool:
        """Say whether `other` explains the blocks as well, within this loss and within chance."""
        loss = self.likelihood.at(self.noise) - self.likelihood.at(other)
        by_chance = 10.0
        return loss < by_chance + loss_per_pixel * self.likelihood.blocks.size


@dataclass(frozen=True, eq=False)
class _Trial:
    """A candidate as fitted; without a `mode`, the reason why it was not."""

    noise: Noise
    mode: Mode | None
    remark: str = ""

    def score(self, pixels: float) -> float:
        if self.mode is None:
            return np.nan
        extensions = [self.noise.gain > 0, self.noise.colour != White()].count(True)
        return self.mode.log_evidence - _NEEDED_GAIN * extensions * pixels


def fit_noise(tiles: Sequence[Observation], candidates: NoiseCandidates) -> NoiseFit:
    """Fit each candidate that the data can tell from the others."""
    blocks = Blocks.of(tiles)
    likelihood = BlockLikelihood(blocks)
    guess = Noise(likelihood.first_guess, mapped=tiles[0].variance is not None)
    plain = _fit(likelihood, guess, photon=False)
    trials: list[_Trial] = []
    for photon in candidates.photon:
        # Where all blocks are equally bright, nothing can be said of photons.
        has_light = photon and np.ptp(blocks.brightness) > 0
        white = _fit(likelihood, plain.noise, photon=True) if has_light else plain
        for colour in candidates.colours:
            start = replace(white.noise, colour=colour)
            others = [trial.score(blocks.size) for trial in trials]
            if colour == White():
                trials.append(white)
            elif len(candidates.colours) > 1 and blocks.gain.min() >= _REMOVED:
                trials.append(_Trial(start, None, "the blur is too mild to tell it from the scene"))
            elif len(others) == 3 and max(others[1:]) < others[0]:
                trials.append(_Trial(start, None, "neither of its parts helps alone"))
            else:
                trials.append(_fit(likelihood, start, has_light))
    selection = Selection(
        ("blocks of any contrast",),
        tuple(trial.noise for trial in trials),
        np.array([[trial.score(blocks.size) for trial in trials]]),
        PENALISED,
        f"Laplace, on {len(blocks.power)} blocks, less {_NEEDED_GAIN} per pixel for each extension",
        "noise",
        remarks={(0, j): trial.remark for j, trial in enumerate(trials) if trial.remark},
    )
    best = trials[selection.index[1]]
    fit = NoiseFit(best.noise, selection, not best.remark, likelihood)
    if candidates.is_floored:
        floor = replace(best.noise, variance=1.0, colour=White())
        seen = Likelihood.of(tiles[0], best.noise).typical_variance
        return fit if seen > blocks.typical_variance else replace(fit, noise=floor)
    if not any(candidates.photon) or (counts := _Counts.of(tiles)) is None:
        return fit
    exact = Noise.of_counts(counts.zero, counts.zero + counts.step)
    if counts.has_zeros and fit.admits(exact, _LIKE_COUNTS):
        return replace(fit, noise=exact, converged=True)
    # A few stars say little of the gain, on which their errors depend; one count is a fair guess.
    counted = replace(best.noise, gain=counts.step, base=_base(blocks, best.noise.variance))
    if counted.colour == White() and fit.admits(counted, _NEEDED_GAIN):
        return replace(fit, noise=counted)
    return fit


class _Counts(NamedTuple):
    """Raw values that lie a whole number of steps above the least one, `zero`."""

    zero: float
    step: float
    has_zeros: bool

    @classmethod
    def of(cls, tiles: Sequence[Observation]) -> _Counts | None:
        if tiles[0].variance is not None:
            return None
        values = np.concatenate([thinned(x.good(x.raw(x.data)), 1 << 14) for x in tiles])
        zero = float(values.min())
        steps = np.diff(np.sort(values))
        if not (steps > _ROUNDING).any():
            return None
        step = float(steps[steps > _ROUNDING].min())
        counts = (values - zero) / step
        if abs(counts - np.rint(counts)).max() > 0.01:
            return None
        return cls(zero, step, has_zeros=bool(np.mean(counts < 0.5) > 0.01))


def _base(blocks: Blocks, variance: float) -> float:
    """Noise scatters the brightness of the blocks without light, and must not pass for photons."""
    scatter = np.sqrt(variance * blocks.typical_variance / (blocks.count.sum() + 1))
    return float(blocks.darkest + _DARK_SCATTER * scatter)


def _fit(likelihood: BlockLikelihood, start: Noise, photon: bool) -> _Trial:
    """Search the logs of the variance, of the gain if there is one, and of the colour's own."""
    blocks, colour = likelihood.blocks, start.colour
    stated = blocks.typical_variance
    point = [log(start.variance)]
    bounds = [(log(SMALLEST_VARIANCE / stated), point[0] + 12)]
    if photon:  # the least gain adds a fifth to the variance of the brightest block
        least = log(0.2 * start.variance * stated / (blocks.brightness.max() - blocks.darkest))
        point.append(log(start.gain) if start.gain else least + 1)
        bounds.append((min(least, point[1]), least + 25))
    levels = len(point)
    bounds += colour.log_bounds

    def noise_at(logs: Array) -> Noise:
        noise = replace(start, variance=exp(logs[0]), colour=colour.at(logs[levels:]))
        if not photon:
            return noise
        return replace(noise, gain=exp(logs[1]), base=_base(blocks, noise.variance))

    starts = [point + _within(colour, _MILD)]
    if colour.log_bounds:
        # Under a strong colour, a white fit has found only its floor, and a search stalls there.
        strong = _within(colour, _STRONG)
        spectrum = colour.at(strong)(blocks.frequencies)
        depth = log(np.average(spectrum, weights=blocks.cells) / spectrum.min())
        starts.append([level + depth for level in point] + strong)
        starts.sort(key=lambda logs: -likelihood.at(noise_at(np.array(logs))))
    mode = likelihood.fit(noise_at, starts[0], bounds)
    return _Trial(noise_at(mode.point), mode, "" if mode.converged else "the fit did not converge")


def _within(colour: Spectrum, share: float) -> list[float]:
    return [low + share * (high - low) for low, high in colour.log_bounds]
