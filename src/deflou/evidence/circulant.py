"""One Gaussian model's problem on a periodogram, with its free parameters integrated out."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.evidence.fitting import Mode, fit_variance
from deflou.evidence.levels import LevelPrior
from deflou.evidence.periodogram import Periodogram
from deflou.evidence.problem import Problem
from deflou.evidence.scores import ParameterPosterior
from deflou.evidence.tables import Likelihood
from deflou.spectra import Spectrum

Levels = tuple[LevelPrior, LevelPrior]
_SHARES = (1e-14, 1e3)  # by default, each term's variance is log-uniform in these times the data's
_WIDENING = 1.25  # of the Gaussian from which free parameters are drawn


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model at the peak of its free parameters; `occam` is what integrating over them adds."""

    scene: Spectrum
    noise: Spectrum
    problem: Problem
    occam: float = 0.0
    parameters: dict[str, ParameterPosterior] = field(default_factory=dict)


@dataclass(frozen=True)
class _Term:
    """A spectrum as object and as noise: its logs, and the pixel variances at unit precision."""

    log_signal: Array
    log_noise: Array
    whitened: Array
    variances: tuple[float, float]


class Modes:
    """A periodogram, flat, with the work that models share. `unit` multiplies the noise."""

    def __init__(self, periodogram: Periodogram, levels: Levels | None, unit: float = 1.0) -> None:
        self.periodogram, self.levels, self.unit = periodogram, levels, unit
        self.count, self.power = periodogram.count.ravel(), periodogram.power.ravel()
        self.gain = np.maximum(periodogram.gain.ravel(), 1e-40)
        self.log_gain, self.weights = np.log(self.gain), self.count / self.count.sum()
        self.passed = self.weights * self.gain
        self.variance = float(self.power.sum() / self.count.sum())
        self._terms: dict[int, tuple[Spectrum, _Term]] = {}

    @cached_property
    def pooled(self) -> "Modes":
        return Modes(self.periodogram.pooled(), self.levels, self.unit)

    def values(self, spectrum: Spectrum) -> Array:
        power = np.empty(self.periodogram.count.shape)
        power[...] = spectrum(self.periodogram.frequencies)
        if not (power.min() >= 0 and 0 < (top := power.max()) < np.inf):
            raise InputError(f"the spectrum {spectrum} must be finite, not negative nor all zero")
        return np.maximum(power, 1e-60 * top, out=power).ravel()

    def _term(self, spectrum: Spectrum) -> _Term:
        if id(spectrum) not in self._terms:
            if len(self._terms) > 16:
                self._terms.clear()
            values = self.values(spectrum)
            logs, noise = np.log(values), values * self.unit
            variances = self.passed @ values, self.weights @ noise
            term = _Term(
                logs + self.log_gain, logs + np.log(self.unit), self.power / noise, variances
            )
            self._terms[id(spectrum)] = spectrum, term
        return self._terms[id(spectrum)][1]

    def problem(self, scene: Spectrum, noise: Spectrum) -> Problem:
        """For spectra without free parameters."""
        x, e = self._term(scene), self._term(noise)
        levels = self.levels or (self._default(x.variances[0]), self._default(e.variances[1]))
        modes = x.log_signal, e.log_noise, e.whitened, self.count
        return Problem(Likelihood.of(*modes), levels, modes)

    def _default(self, variance: float) -> LevelPrior:
        precision = variance / self.variance
        return LevelPrior.log_uniform(precision / _SHARES[1], precision / _SHARES[0])

    def candidate(self, scene: Spectrum, noise: Spectrum, rng: np.random.Generator) -> Candidate:
        """Free parameters are integrated out by importance sampling about their peak."""
        if not (scene.free or noise.free):
            return Candidate(scene, noise, self.problem(scene, noise))
        quick = self.pooled if scene.radial and noise.radial and len(self.count) > 4096 else self
        mode, split = quick._peak(scene, noise), len(scene.free)

        def spectra(logs: Array) -> tuple[Spectrum, Spectrum]:
            return scene.at(logs[:split]), noise.at(logs[split:])

        points, logs = _proposals(mode, rng)
        inside = np.isfinite(logs)
        logs[inside] += [quick.problem(*spectra(point)).exact[0] for point in points[inside]]
        best = spectra(mode.point[2:])
        names = [f"prior.{n}" for n in scene.free] + [f"noise.{n}" for n in noise.free]
        weights = softmax(logs)
        posteriors = {
            n: ParameterPosterior(v, weights) for n, v in zip(names, np.exp(points.T), strict=True)
        }
        spread = float(np.sqrt(np.sum((weights - 1 / len(weights)) ** 2)))
        occam = logsumexp(logs) - np.log(len(logs)) - quick.problem(*best).exact[0]
        return Candidate(
            *best, replace(self.problem(*best), error=spread), float(occam), posteriors
        )

    def _peak(self, scene: Spectrum, noise: Spectrum) -> Mode:
        """The parameters are the logs of the two terms' variances, and of the spectra's own."""
        split, total = 2 + len(scene.free), np.log(self.variance)

        def variance(p: Array) -> Array:
            x, e = self.values(scene.at(p[2:split])) * self.gain, self.values(noise.at(p[split:]))
            return x * (np.exp(p[0]) / (self.weights @ x)) + e * (np.exp(p[1]) / (self.weights @ e))

        bounds = [tuple(total + np.log(_SHARES))] * 2 + scene.log_bounds + noise.log_bounds
        starts = [
            [total - 0.3, total - below, *scene.log_start, *noise.log_start] for below in (1, 6)
        ]
        modes = (fit_variance(variance, self.power, self.count, p, bounds) for p in starts)
        return max(modes, key=lambda mode: mode.log_likelihood)


def _proposals(mode: Mode, rng: np.random.Generator) -> tuple[Array, Array]:
    """A Latin hypercube about the peak, and the log of the prior's density over the proposal's."""
    centre, bounds = mode.point[2:], mode.bounds[2:]
    count, root = 32 * len(centre), _WIDENING * np.linalg.cholesky(mode.covariance[2:, 2:])
    strata = rng.permuted(np.tile(np.arange(count) + 0.5, (len(centre), 1)), axis=1).T
    normal = ndtri(strata / count)
    points = centre + normal @ root.T
    volume = np.log(np.sqrt(2 * np.pi) * np.diag(root) / np.ptp(bounds, 1)).sum()
    logs = volume + 0.5 * (normal**2).sum(1)
    logs[((points < bounds[:, 0]) | (points > bounds[:, 1])).any(1)] = -np.inf
    if np.isinf(logs).all():  # the peak is in a corner of the box
        points[0], logs[0] = centre, volume
    return points, logs
