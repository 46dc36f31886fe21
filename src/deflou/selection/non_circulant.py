"""The likelihood with real edges, bad pixels and variance maps.

Its log-determinant and its quadratic form are computed at three ratios of the two levels, about the
posterior's peak, and correct the tables of a circulant stand-in.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import exp

import numpy as np

from deflou.core.gains import squared
from deflou.core.grid import spectral_mean
from deflou.evidence.circulant import Candidate
from deflou.evidence.problem import Problem
from deflou.evidence.tables import LevelLikelihood, interpolate
from deflou.measurement.observation import Observation
from deflou.selection.seen_pixels import SeenPixels, Sums
from deflou.solvers.system import split_noise

_MOST_MOVES = 5  # of the three ratios, towards the corrected peak


def corrected(
    candidate: Candidate, observation: Observation, with_mean: bool, seed: int
) -> Problem | None:
    """Return the candidate's problem under the likelihood of the pixels seen, if that converges."""
    frame, problem = observation.operator.frame, candidate.problem
    gain = observation.operator.circulant(frame.grid, np.dtype(float))
    signal = squared(gain) * candidate.best.scene.on(frame.grid)
    colour = candidate.best.noise.on(frame.grid)
    mean = float(spectral_mean(colour, frame.grid))
    variance = mean if observation.variance is None else mean * observation.variance
    noise, excess = split_noise(colour / mean, variance, frame, observation.bad)
    seen = SeenPixels(observation.data, frame, excess, with_mean, seed)

    # The nodes are logs of the ratio of the levels, two standard deviations apart.
    peak, covariance = problem.peak
    origin = float(peak[1] - peak[0])
    ratio = np.array([-1, 1])
    width = float(np.clip(2 * np.sqrt(ratio @ covariance @ ratio), 0.25, 2))

    @cache
    def sums_at(node: int) -> Sums:
        return seen.sums(noise + exp(origin + width * node) * signal)

    centre = 0
    for _ in range(_MOST_MOVES):
        found = []
        for node in (centre - 1, centre, centre + 1):
            found.append(sums_at(node))
            if not np.isfinite(found[-1]).all():
                return None
        middle = origin + width * centre
        likelihood = _bent(problem.likelihood, found, middle, width)
        error = float(np.hypot(problem.error, found[1].error / 2))
        result = replace(problem, likelihood=likelihood, modes=None, error=error)
        moved = (ratio @ result.exact[1] - middle) / width
        if abs(moved) < 1.5:
            break
        centre += round(np.clip(moved, -3, 3))
    return result


def _bent(
    stand_in: LevelLikelihood, found: Sequence[Sums], middle: float, width: float
) -> LevelLikelihood:
    """Add parabolas to the tables, so that they pass through the sums at three nodes."""
    nodes = middle + width * np.arange(-1, 2)
    tabulated = [interpolate(stand_in.table, stand_in.first, s) for s in nodes]
    gaps = np.subtract([(sums.determinant, sums.log_form) for sums in found], tabulated)
    # The parabolas continue as straight lines for a while, and then stay level.
    far = np.clip((stand_in.nodes - middle) / width, -12, 12)
    near = np.clip(far, -3, 3)
    powers = np.array([near * (2 * far - near), far, np.ones_like(far)])
    change = np.polyfit([-1, 0, 1], gaps, 2).T @ powers
    return replace(stand_in, table=stand_in.table + change)
