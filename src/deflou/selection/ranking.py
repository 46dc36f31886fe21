"""Rank Gaussian models of one observation by their evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from deflou.calibration.spectrum_fit import filled_in
from deflou.core.arrays import seed_of
from deflou.core.choices import Method
from deflou.core.progress import track
from deflou.evidence.circulant import Candidate, Modes
from deflou.evidence.hypothesis import Hypothesis
from deflou.evidence.levels import Levels
from deflou.evidence.methods import ESTIMATORS, penalty
from deflou.evidence.periodogram import Periodogram
from deflou.evidence.problem import Problem
from deflou.evidence.score_kinds import APPROXIMATE, EVIDENCE
from deflou.evidence.scores import Place, Selection
from deflou.measurement.observation import Observation
from deflou.selection.non_circulant import corrected
from deflou.spectra import Spectrum

_ALL_CORRECTED = 1 << 10  # up to this many pixels, every model is corrected for edges
_ANY_CORRECTED = 1 << 18  # up to this many, the contenders are
_CONTENDING = 200.0  # nats behind the leader; Whittle's taper can misjudge a gap by a third


@dataclass(frozen=True, eq=False)
class _Scorable:
    """The models that can be scored, the name of their likelihood, and remarks on some."""

    problems: dict[Place, Problem]
    label: str
    remarks: dict[Place, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Ranking:
    """An observation, less its mean if that is known, and the priors on the two levels."""

    observation: Observation
    with_mean: bool
    levels: Levels | None
    rng: np.random.Generator

    def rank(
        self, scenes: Sequence[Spectrum], noises: Sequence[Spectrum], method: Method
    ) -> Selection:
        """Score every pair of a scene and a noise."""
        places = list(product(range(len(scenes)), range(len(noises))))
        modes = self._modes([*scenes, *noises])
        candidates = {
            (i, j): modes.candidate(Hypothesis(scenes[i], noises[j]), self.rng)
            for i, j in track(places, "Fitting models")
        }
        scorable = self._scorable(candidates)
        problems = {}
        for place, problem in scorable.problems.items():
            candidate = candidates[place]
            charge = penalty(method, problem.likelihood.size)
            extra = candidate.occam if charge is None else -charge * len(candidate.parameters)
            problems[place] = problem.raised(extra)
        score, error, mixing = np.full((3, len(scenes), len(noises)), np.nan)
        estimates = ESTIMATORS[method].run(list(problems.values()), self.rng) if problems else []
        for (place, problem), found in zip(problems.items(), estimates, strict=True):
            score[place] = found.score
            error[place] = np.hypot(found.error, problem.error)
            mixing[place] = found.mixing
        kind, name = ESTIMATORS[method].kind, str(method)
        is_sampled = any(candidate.parameters for candidate in candidates.values())
        if kind == EVIDENCE and (is_sampled or not self._is_circulant):
            kind = APPROXIMATE
            name = "quadrature and importance sampling" if is_sampled else "quadrature"
        return Selection(
            tuple(scenes),
            tuple(noises),
            score,
            kind,
            name + scorable.label,
            error=error,
            mixing=mixing,
            remarks=scorable.remarks,
            parameters={place: c.parameters for place, c in candidates.items() if c.parameters},
            _problems={place: replace(x, modes=None) for place, x in problems.items()},
        )

    def exact_candidate(self, scene: Spectrum, noise: Spectrum) -> Candidate | None:
        """Fit one model, under the likelihood by which `rank` scores its leader."""
        candidate = self._modes([scene, noise]).candidate(Hypothesis(scene, noise), self.rng)
        problem = self._scorable({(0, 0): candidate}).problems.get((0, 0))
        return replace(candidate, problem=problem) if problem else None

    @property
    def _is_circulant(self) -> bool:
        seen = self.observation
        return seen.periodic and seen.bad is None and seen.variance is None

    def _modes(self, spectra: Sequence[Spectrum]) -> Modes:
        seen = self.observation
        if self._is_circulant:
            periodogram = Periodogram.exact(seen.data, seen.psf, self.with_mean)
        else:
            found = Periodogram.whittle(filled_in([seen], self.rng))
            freedom = seen.good(seen.data).size - (0 if self.with_mean else 1)
            share = freedom / found.count.sum()
            periodogram = replace(found, power=share * found.power, count=share * found.count)
        if all(spectrum.even or spectrum.radial for spectrum in spectra):
            periodogram = periodogram.folded()
        unit = 1.0 if seen.variance is None else float(seen.variance.mean())
        return Modes(periodogram, self.levels, unit)

    def _scorable(self, candidates: dict[Place, Candidate]) -> _Scorable:
        size = self.observation.data.size
        if self._is_circulant or size > _ANY_CORRECTED:
            label = "" if self._is_circulant else ", on Whittle's approximate likelihood"
            return _Scorable({place: c.problem for place, c in candidates.items()}, label)
        found = _Scorable({}, ", corrected for edges and holes")
        seed = seed_of(self.rng)
        leader, shift = -np.inf, 0.0  # the best rough score, and what the exact one adds to it
        best_first = sorted(candidates, key=lambda place: -candidates[place].log_evidence)
        for place in track(best_first, "Edges and holes"):
            candidate = candidates[place]
            if size > _ALL_CORRECTED and candidate.log_evidence < leader - _CONTENDING:
                found.problems[place] = replace(candidate.problem.raised(shift), modes=None)
                found.remarks[place] = "far behind: its gap comes from Whittle's likelihood"
            elif problem := corrected(candidate, self.observation, self.with_mean, seed):
                found.problems[place] = problem
                if candidate.log_evidence > leader:
                    leader = candidate.log_evidence
                    shift = problem.exact[0] - candidate.problem.exact[0]
            else:
                found.remarks[place] = "the solve did not converge"
        return found
