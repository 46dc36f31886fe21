"""The likelihood with real edges, bad pixels and variance maps.

With ``P`` and ``D`` as in `deflou.solvers.system`, the data's covariance has the log-determinant
``log|D| + log|P + 1/D| - log|P|``. It and the quadratic form are computed at three ratios of the
two levels, about the posterior's peak, and correct the tables of a circulant stand-in.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import exp, log
from typing import NamedTuple

import numpy as np

from deflou.core.arrays import Array, Shape, dot
from deflou.core.gains import squared
from deflou.core.grid import filtered, inverse, multiplicity, spectral_mean
from deflou.evidence.circulant import Candidate
from deflou.evidence.determinant import log_determinant
from deflou.evidence.problem import Problem
from deflou.evidence.tables import LevelLikelihood, interpolate
from deflou.measurement.observation import Observation
from deflou.solvers.conjugate import conjugate_gradients
from deflou.solvers.system import split_noise

_LARGEST_CONDITION = 1e13
_DENSE = 3000  # up to this many pixels with excess noise, a factorisation is faster, and exact
_MOST_MOVES = 5  # of the three ratios, towards the corrected peak


class _Sums(NamedTuple):
    """The log-determinant with its standard error, and the log of the quadratic form."""

    determinant: float = np.nan
    error: float = np.nan
    log_form: float = np.nan


def corrected(
    candidate: Candidate, observation: Observation, with_mean: bool, seed: int
) -> Problem | None:
    """Return the candidate's problem under the exact likelihood, if that converges."""
    frame, problem = observation.operator.frame, candidate.problem
    gain = observation.operator.circulant(frame.grid, np.dtype(float))
    signal = squared(gain) * candidate.best.scene.on(frame.grid)
    colour = candidate.best.noise.on(frame.grid)
    mean = float(spectral_mean(colour, frame.grid))
    variance = mean if observation.variance is None else mean * observation.variance
    noise, excess = split_noise(colour / mean, variance, frame, observation.bad)

    # The nodes are logs of the ratio of the levels, two standard deviations apart.
    peak, covariance = problem.peak
    origin = float(peak[1] - peak[0])
    ratio = np.array([-1, 1])
    width = float(np.clip(2 * np.sqrt(ratio @ covariance @ ratio), 0.25, 2))

    @cache
    def sums_at(node: int) -> _Sums:
        stationary = noise + exp(origin + width * node) * signal
        return _evaluate(stationary, excess, observation, with_mean, seed)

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
    stand_in: LevelLikelihood, found: Sequence[_Sums], middle: float, width: float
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


def _evaluate(
    covariance: Array, excess: Array | None, observation: Observation, with_mean: bool, seed: int
) -> _Sums:
    frame = observation.operator.frame
    grid = frame.grid
    data = frame.extend(observation.data)
    if covariance.flat[1:].max() > _LARGEST_CONDITION * covariance.min():
        return _Sums()
    count = multiplicity(grid).copy()
    precision = 1 / covariance
    if not with_mean:
        count.flat[0] = precision.flat[0] = 0
    determinant = float(np.sum(count * np.log(covariance)))
    if excess is None:
        return _Sums(determinant, 0.0, log(dot(data, filtered(data, precision, grid))))
    matrix = _ExcessMatrix(precision, excess, grid)
    rest, error = matrix.log_determinant(seed)
    seen = np.isfinite(excess)
    determinant += rest + np.log(excess[matrix.active & seen]).sum()
    if not with_mean:
        determinant -= log(seen.mean())
    return _Sums(determinant, error, float(np.log(matrix.quadratic_form(data))))


class _ExcessMatrix:
    """``P + 1/D``, on the pixels that have excess noise."""

    def __init__(self, precision: Array, excess: Array, grid: Shape) -> None:
        self.precision, self.grid = precision, grid
        self.active = excess > 0
        self.stiffness = np.divide(1, excess, out=np.zeros(grid), where=self.active)
        self.diagonal = spectral_mean(precision, grid) + self.stiffness
        self.scaling = self.active / np.sqrt(self.diagonal)

    def scaled(self, e: Array) -> Array:
        """Multiply by the matrix, scaled to a diagonal of ones."""
        e = self.scaling * e
        image: Array = self.scaling * (filtered(e, self.precision, self.grid) + self.stiffness * e)
        return image

    def log_determinant(self, seed: int) -> tuple[float, float]:
        """Return it with its standard error."""
        active = self.active
        if np.count_nonzero(active) <= _DENSE:
            places = np.array(np.nonzero(active), np.int32)
            lags = inverse(self.precision + 0j, self.grid)[tuple(x[:, None] - x for x in places)]
            matrix = (lags + np.diag(self.stiffness[active])) / self.diagonal[active]
            sign, value = np.linalg.slogdet(matrix)
            scaled = float(value) if sign > 0 else np.nan
            error = 0.0
        else:
            probes = np.clip(2**18 / active.size, 4, 16)  # small grids can afford more
            spacing = max(round(probes ** (1 / active.ndim)), 2)
            scaled, error = log_determinant(self.scaled, active, spacing, seed)
        return scaled + float(np.log(self.diagonal[active]).sum()), error

    def quadratic_form(self, data: Array) -> float:
        """Return the data's chi-square; NaN if the solve does not converge."""
        pull = filtered(data, self.precision, self.grid)
        form = dot(data, pull)
        for _ in range(2):  # the first form, with the margins unsolved, may be far too large
            enough = 1e-5 * form / data.size
            solution = conjugate_gradients(self.scaled, self.scaling * pull, lambda r: r, enough)
            e = self.scaling * solution.x
            left = data - e
            form = dot(left, filtered(left, self.precision, self.grid)) + dot(e, self.stiffness * e)
            if enough < 1e-4 * form / data.size:
                break
        return form if solution.converged else np.nan
