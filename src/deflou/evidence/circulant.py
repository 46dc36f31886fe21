"""One Gaussian model's problem on a periodogram, with its free parameters integrated out."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from deflou.core.arrays import Array
from deflou.core.parameters import Bounds
from deflou.evidence.fitting import Mode
from deflou.evidence.hypothesis import SHARES, Hypothesis, power_at
from deflou.evidence.levels import LevelPrior, Levels
from deflou.evidence.periodogram import Periodogram
from deflou.evidence.problem import Problem
from deflou.evidence.scores import ParameterPosterior
from deflou.evidence.tables import LevelLikelihood
from deflou.spectra import Spectrum

_WIDENING = 1.25  # of the Gaussian from which free parameters are drawn
_WORTH_POOLING = 4096  # groups of modes


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model at the peak of its free parameters; `occam` is what integrating over them adds."""

    best: Hypothesis
    problem: Problem
    occam: float = 0.0
    parameters: dict[str, ParameterPosterior] = field(default_factory=dict)
    converged: bool = True

    @property
    def log_evidence(self) -> float:
        """The exact evidence, with the levels and the free parameters integrated out."""
        return self.problem.exact[0] + self.occam


class _Term(NamedTuple):
    """A spectrum's values and their logs, and the data's power over it as noise."""

    spectrum: Spectrum
    values: Array
    logs: Array
    whitened: Array


@dataclass(frozen=True, eq=False)
class Modes:
    """A periodogram with the priors on the two levels, and the work that models share.

    Without `levels`, each term's variance is log-uniform: the noise's within `noise_range`, if that
    is given. `unit` multiplies the noise.
    """

    periodogram: Periodogram
    levels: Levels | None = None
    unit: float = 1.0
    noise_range: Bounds | None = None
    _terms: dict[int, _Term] = field(default_factory=dict, init=False, repr=False)

    def candidate(
        self, hypothesis: Hypothesis, rng: np.random.Generator, draws: int = 32
    ) -> Candidate:
        """Integrate by importance sampling about the peak, with `draws` for each free parameter."""
        if not hypothesis.free:
            return Candidate(hypothesis, self.problem(hypothesis))
        poolable = hypothesis.radial and self.periodogram.count.size > _WORTH_POOLING
        quick = self._pooled if poolable else self
        mode = hypothesis.peak(quick.periodogram, self.noise_range)
        best = hypothesis.at(mode.point[2:])
        points, logs = _proposals(mode, draws, rng)
        inside = np.isfinite(logs)
        logs[inside] += [quick.problem(hypothesis.at(p)).exact[0] for p in points[inside]]
        occam = float(logsumexp(logs)) - np.log(len(logs)) - quick.problem(best).exact[0]
        weights = softmax(logs)
        error = float(np.linalg.norm(weights - 1 / len(weights)))
        named = zip(hypothesis.free, np.exp(points.T), strict=True)
        posteriors = {name: ParameterPosterior(values, weights) for name, values in named}
        problem = replace(self.problem(best), error=error)
        return Candidate(best, problem, float(occam), posteriors, mode.converged)

    def problem(self, hypothesis: Hypothesis) -> Problem:
        """Return the posterior of the two levels, for a hypothesis without free parameters."""
        scene = self._term(hypothesis.scene)
        noise = self._term(hypothesis.noise)
        gain, log_gain = (
            self._exact_gain if hypothesis.psf_error is None else self._gain(hypothesis)
        )
        levels = self.levels or self._usual_levels(gain * scene.values, self.unit * noise.values)
        log_noise = noise.logs + np.log(self.unit)
        modes = (scene.logs + log_gain, log_noise, noise.whitened, self._count)
        return Problem(LevelLikelihood.of(*modes), levels, modes)

    @cached_property
    def _pooled(self) -> Modes:
        return replace(self, periodogram=self.periodogram.pooled())

    @cached_property
    def _count(self) -> Array:
        return self.periodogram.count.ravel()

    @cached_property
    def _exact_gain(self) -> tuple[Array, Array]:
        return self._gain(Hypothesis(Spectrum()))

    def _gain(self, hypothesis: Hypothesis) -> tuple[Array, Array]:
        gain = hypothesis.gain(self.periodogram).ravel()
        return gain, np.log(gain)

    def _term(self, spectrum: Spectrum) -> _Term:
        """A term holds its spectrum, so the id that it is filed under stays that spectrum's."""
        if id(spectrum) not in self._terms:
            if len(self._terms) > 16:
                self._terms.clear()
            values = power_at(spectrum, self.periodogram).ravel()
            whitened = self.periodogram.power.ravel() / (self.unit * values)
            self._terms[id(spectrum)] = _Term(spectrum, values, np.log(values), whitened)
        return self._terms[id(spectrum)]

    def _usual_levels(self, signal: Array, noise: Array) -> Levels:
        total = self.periodogram.variance
        usual = (SHARES[0] * total, SHARES[1] * total)

        def prior(spectrum: Array, variances: Bounds) -> LevelPrior:
            at_unit_level = self.periodogram.average(spectrum)
            low, high = variances
            return LevelPrior.log_uniform(at_unit_level / high, at_unit_level / low)

        return prior(signal, usual), prior(noise, self.noise_range or usual)


def _proposals(mode: Mode, draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return a Latin hypercube about the peak, and the log of the prior over the proposal."""
    centre, bounds = mode.point[2:], mode.bounds[2:]
    count = draws * len(centre)
    root = _WIDENING * np.linalg.cholesky(mode.covariance[2:, 2:])
    strata = rng.permuted(np.tile(np.arange(count) + 0.5, (len(centre), 1)), axis=1).T
    normal = ndtri(strata / count)
    points = centre + normal @ root.T
    volume = np.log(np.sqrt(2 * np.pi) * np.diag(root) / np.ptp(bounds, 1)).sum()
    logs = volume + 0.5 * (normal**2).sum(1)
    outside = ((points < bounds[:, 0]) | (points > bounds[:, 1])).any(1)
    logs[outside] = -np.inf
    if outside.all():  # the peak is in a corner of the box
        points[0], logs[0] = centre, volume
    return points, logs
