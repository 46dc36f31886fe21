"""The likelihood with real edges, bad pixels and variance maps.

With ``P`` and ``D`` as in `deflou.solvers.system`, the data's covariance has the log-determinant
``log|D| + log|P + 1/D| - log|P|``. It and the quadratic form are computed at three ratios of the
two levels, about the posterior's peak, and correct the tables of a circulant stand-in.
"""

from dataclasses import replace

import numpy as np

from deflou.core.arrays import Array
from deflou.core.gains import squared, transfer
from deflou.core.grid import filtered, inverse, multiplicity, spectral_mean
from deflou.evidence.circulant import Candidate
from deflou.evidence.determinant import log_determinant
from deflou.evidence.problem import Problem
from deflou.evidence.tables import Likelihood, interpolate
from deflou.measurement.observation import Observation
from deflou.priors.stationary import split_noise
from deflou.solvers.conjugate import conjugate_gradients

_LARGEST_CONDITION = 1e13
_DENSE = 3000  # up to this many pixels with excess noise, a factorisation is faster, and exact


def corrected(
    candidate: Candidate, observation: Observation, with_mean: bool, seed: int
) -> Problem | None:
    """The candidate's problem under the exact likelihood; ``None`` if that does not converge."""
    grid, problem = observation.frame.grid, candidate.problem
    signal = squared(transfer(observation.psf, grid)) * candidate.scene.on(grid)
    colour, variance = candidate.noise.on(grid), observation.variance
    mean = float(spectral_mean(colour, grid))
    noise, excess = split_noise(
        colour / mean,
        mean * (1.0 if variance is None else variance),
        observation.frame,
        observation.bad,
    )
    stand_in, known = problem.likelihood, {}
    width = float(np.clip(2 * np.sqrt([-1, 1] @ problem.peak[1] @ [-1, 1]), 0.25, 2))
    origin, centre = float(np.diff(problem.peak[0])[0]), 0
    for _ in range(5):
        nodes = origin + width * (centre + np.arange(-1, 2))
        for k, s in enumerate(nodes, centre - 1):
            if k not in known:
                known[k] = _evaluate(
                    noise + np.exp(s) * signal, excess, observation, with_mean, seed
                )
            if not np.isfinite(known[k]).all():
                return None
        found = np.array([known[centre + k] for k in (-1, 0, 1)])
        gaps = found[:, :2] - [interpolate(stand_in.table, stand_in.first, s) for s in nodes]
        # The parabolas continue as straight lines for a while, and then stay level.
        far = np.clip((stand_in.nodes - nodes[1]) / width, -12, 12)
        near = np.clip(far, -3, 3)
        change = np.polyfit([-1, 0, 1], gaps, 2).T @ [near * (2 * far - near), far, 1 + 0 * far]
        likelihood = Likelihood(stand_in.first, stand_in.table + change, stand_in.size)
        error = float(np.hypot(problem.error, found[1, 2] / 2))
        result = replace(problem, likelihood=likelihood, modes=None, error=error)
        moved = (np.diff(result.exact[1])[0] - nodes[1]) / width
        if abs(moved) < 1.5:
            break
        centre += round(np.clip(moved, -3, 3))
    return result


def _evaluate(
    covariance: Array, excess: Array | None, observation: Observation, with_mean: bool, seed: int
) -> tuple[float, float, float]:
    """The log-determinant, the log of the quadratic form, and the former's standard error."""
    grid, data = observation.frame.grid, observation.frame.extend(observation.data)
    if covariance.flat[1:].max() > _LARGEST_CONDITION * covariance.min():
        return np.nan, np.nan, np.nan
    count, precision = multiplicity(grid).copy(), 1 / covariance
    if not with_mean:
        count.flat[0] = precision.flat[0] = 0
    total = float(np.sum(count * np.log(covariance)))
    if excess is None:
        return total, np.log(np.vdot(data, filtered(data, precision, grid))), 0.0
    active, seen = excess > 0, np.isfinite(excess)
    stiffness = np.divide(1, excess, out=np.zeros(grid), where=active)
    diagonal = spectral_mean(precision, grid) + stiffness
    scaling = active / np.sqrt(diagonal)

    def scaled(e: Array) -> Array:
        e = scaling * e
        return scaling * (filtered(e, precision, grid) + stiffness * e)

    if np.count_nonzero(active) <= _DENSE:
        places = np.transpose(np.nonzero(active)).astype(np.int32)
        lags = inverse(precision + 0j, grid)[tuple(x[:, None] - x for x in places.T)]
        sign, rest = np.linalg.slogdet((lags + np.diag(stiffness[active])) / diagonal[active])
        rest, error = rest if sign > 0 else np.nan, 0.0
    else:
        rest, error = log_determinant(scaled, active, _spacing(active), seed)
    total += rest + np.log(diagonal[active]).sum() + np.log(excess[active & seen]).sum()
    total -= 0 if with_mean else np.log(seen.mean())
    pull = filtered(data, precision, grid)
    enough = 1e-5 * np.vdot(data, pull) / data.size
    for _ in range(2):  # the first form, with the margins unsolved, may be far too large
        e = scaling * conjugate_gradients(scaled, scaling * pull, lambda r: r, enough)
        form = np.vdot(data - e, filtered(data - e, precision, grid)) + np.vdot(e, stiffness * e)
        if enough < 1e-4 * form / data.size:
            break
        enough = 1e-5 * form / data.size
    return total, np.log(form), error


def _spacing(active: Array) -> int:
    """Small grids can afford more probes."""
    probes = np.clip(2**18 / active.size, 4, 16)
    return max(round(probes ** (1 / active.ndim)), 2)
