"""Rank Gaussian models of one observation by their evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from deflou.calibration.spectrum_fit import filled_in
from deflou.core.arrays import Array, seed_of
from deflou.core.progress import track
from deflou.evidence.circulant import Candidate, Levels, Modes
from deflou.evidence.methods import ESTIMATORS, joint_posterior, penalty
from deflou.evidence.periodogram import Periodogram
from deflou.evidence.problem import Problem
from deflou.evidence.scores import Selection
from deflou.measurement.observation import Observation
from deflou.selection.non_circulant import corrected
from deflou.spectra import Spectrum

Index = tuple[int, int]
_ALL_EXACT = 1 << 10  # up to this many pixels, every model gets the exact likelihood
_ANY_EXACT = 1 << 17  # up to this many, the contenders do
_CONTENDING = 40.0  # nats behind the leader


@dataclass(frozen=True, eq=False)
class Ranking:
    """An observation, less its mean if that is known, and the priors on the two levels."""

    observation: Observation
    with_mean: bool
    levels: Levels | None
    rng: np.random.Generator

    @property
    def circulant(self) -> bool:
        seen = self.observation
        return seen.periodic and seen.bad is None and seen.variance is None

    def modes(self, spectra: Sequence[Spectrum]) -> Modes:
        seen = self.observation
        if self.circulant:
            periodogram = Periodogram.exact(seen.data, seen.psf, self.with_mean)
        else:
            found = Periodogram.whittle(filled_in([seen], self.rng))
            share = (seen.good_values.size - (not self.with_mean)) / found.count.sum()
            periodogram = replace(found, power=share * found.power, count=share * found.count)
        if all(spectrum.even or spectrum.radial for spectrum in spectra):
            periodogram = periodogram.folded()
        return Modes(
            periodogram, self.levels, 1.0 if seen.variance is None else seen.variance.mean()
        )

    def rank(
        self, scenes: Sequence[Spectrum], noises: Sequence[Spectrum], method: str
    ) -> Selection:
        places = list(product(range(len(scenes)), range(len(noises))))
        modes = self.modes([*scenes, *noises])
        candidates = {
            (i, j): modes.candidate(scenes[i], noises[j], self.rng)
            for i, j in track(places, "Fitting models")
        }
        problems, remarks, label = self._problems(candidates)
        for place, problem in problems.items():
            charge = penalty(method, problem.likelihood.size)
            free, occam = len(candidates[place].parameters), candidates[place].occam
            problems[place] = problem.raised(occam if charge is None else -charge * free)
        score, error, mixing = np.full((3, len(scenes), len(noises)), np.nan)
        estimates = ESTIMATORS[method].run(list(problems.values()), self.rng) if problems else []
        for (place, problem), found in zip(problems.items(), estimates, strict=True):
            score[place], mixing[place] = found.score, found.mixing
            error[place] = np.hypot(found.error, problem.error)

        def joint(place: Index, object_levels: Array, noise_levels: Array) -> Array:
            return joint_posterior(problems[place], object_levels, noise_levels)

        return Selection(
            tuple(scenes),
            tuple(noises),
            score,
            ESTIMATORS[method].kind,
            method + label,
            error=error,
            mixing=mixing,
            remarks=remarks,
            parameters={place: c.parameters for place, c in candidates.items() if c.parameters},
            _joint=joint,
        )

    def exact_candidate(self, scene: Spectrum, noise: Spectrum) -> Candidate | None:
        """One model, under the likelihood by which `rank` scores its leader."""
        candidate = self.modes([scene, noise]).candidate(scene, noise, self.rng)
        problem = self._problems({(0, 0): candidate})[0].get((0, 0))
        return replace(candidate, problem=problem) if problem else None

    def _problems(
        self, candidates: dict[Index, Candidate]
    ) -> tuple[dict[Index, Problem], dict[Index, str], str]:
        """The models that can be scored, remarks on some, and the name of the likelihood."""
        size = self.observation.data.size
        if self.circulant or size > _ANY_EXACT:
            label = "" if self.circulant else ", on Whittle's approximate likelihood"
            return {place: c.problem for place, c in candidates.items()}, {}, label
        rough = {place: c.problem.exact[0] + c.occam for place, c in candidates.items()}
        seed, problems, remarks = seed_of(self.rng), {}, {}
        leader, shift = -np.inf, 0.0
        for place in track(sorted(rough, key=lambda place: -rough[place]), "Edges and holes"):
            candidate = candidates[place]
            if size > _ALL_EXACT and rough[place] < leader - _CONTENDING:
                problems[place] = replace(candidate.problem.raised(shift), modes=None)
                remarks[place] = "far behind: its gap comes from Whittle's likelihood"
            elif problem := corrected(candidate, self.observation, self.with_mean, seed):
                problems[place] = problem
                if rough[place] > leader:
                    leader, shift = rough[place], problem.exact[0] - candidate.problem.exact[0]
            else:
                remarks[place] = "the solve did not converge"
        return problems, remarks, ", with the log-determinant of the pixels seen"
