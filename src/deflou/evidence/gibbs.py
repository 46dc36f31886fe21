"""Chib's estimator, on a Gibbs sampler that alternates between the object and its two levels."""

from math import exp, log, sqrt

import numpy as np
from scipy.special import logsumexp

from deflou.core.arrays import Array
from deflou.core.compiling import compiled
from deflou.core.errors import InputError
from deflou.core.threads import parallel_map
from deflou.evidence.metropolis import r_hat
from deflou.evidence.problem import Estimate, Problem

_CHAINS, _STEPS, _BURN_IN = 8, 5000, 300


def chib(problem: Problem, rng: np.random.Generator) -> Estimate:
    """Divide the unnormalised posterior at its peak by its density there, as the chains find it."""
    if problem.modes is None:
        raise InputError("method 'chib' needs periodic edges, and no mask or variance map")
    point = problem.peak[0]
    log_signal, log_noise, whitened, count = problem.modes
    groups = _grouped(log_signal - log_noise, count, whitened, point[1] - point[0])
    priors = np.array([(p.shape + problem.likelihood.size / 2, p.rate) for p in problem.priors])
    shapes, bounds = priors[:, 0], problem.bounds

    def chain(rng: np.random.Generator) -> Array:
        start = problem.spread_starts(1, rng)[0]
        return np.asarray(_rates(groups, priors, bounds, start, _BURN_IN + _STEPS, rng)[_BURN_IN:])

    rates = np.stack(parallel_map(chain, rng.spawn(_CHAINS)), 1)
    # Given the object, the levels are independent truncated gamma variables.
    terms = shapes * point - rates * np.exp(point)
    for i in range(2):
        knots = np.linspace(log(rates[..., i].min()), log(rates[..., i].max() * 1.001), 400)
        low, high = bounds[i]
        masses = [_conditional(shapes[i], exp(knot), low, high, 0.5)[1] for knot in knots]
        smooth_part = masses + shapes[i] * knots
        log_rates = np.log(rates[..., i])
        terms[..., i] -= np.interp(log_rates, knots, smooth_part) - shapes[i] * log_rates
    ordinates = logsumexp(terms.sum(-1), 0) - np.log(_STEPS)
    ordinate = logsumexp(ordinates) - np.log(_CHAINS)
    error = np.exp(ordinates - ordinate).std(ddof=1) / np.sqrt(_CHAINS)
    mixing = max(r_hat(np.log(rates[..., i])) for i in range(2))
    return Estimate(float(problem.log_posterior(point) - ordinate), error, mixing)


def _grouped(log_t: Array, count: Array, power: Array, s: float) -> Array:
    """Return rows of t, counts and powers: the sufficient statistics of groups of similar t."""
    clipped = np.clip(log_t + s, -14, 14)
    key = ((clipped + 14) * 8).astype(np.intp)
    scaled = power * (1 + np.exp(clipped)) / (1 + np.exp(np.minimum(log_t + s, 600)))
    counts, logs, powers = (np.bincount(key, w) for w in (count, count * clipped, scaled))
    kept = counts > 0
    return np.array([np.exp(logs[kept] / counts[kept] - s), counts[kept], powers[kept]])


@compiled()
def _conditional(a: float, b: float, low: float, high: float, p: float) -> tuple[float, float]:
    """Return the quantile `p` and the log mass of exp(a u - b e^u) between the bounds."""
    peak = min(max(log(a / b), low), high)
    width = 1 / (sqrt(a) / 7 + abs(a - b * exp(peak)) / 14) + 14 / a
    start = max(peak - width, low)
    stop = min(peak + width, high)
    cells = 64
    step = (stop - start) / cells
    top = a * peak - b * exp(peak)
    totals = np.zeros(cells + 1)
    for i in range(cells):
        u = start + (i + 0.5) * step
        totals[i + 1] = totals[i] + exp(a * u - b * exp(u) - top) + 1e-300
    quantile = start + step * np.interp(p * totals[-1], totals, np.arange(cells + 1.0))
    return quantile, top + log(totals[-1] * step)


@compiled()
def _rates(
    groups: Array, priors: Array, bounds: Array, start: Array, steps: int, rng: np.random.Generator
) -> Array:
    """Return the rates of the levels' gamma conditionals, after each draw of the object."""
    levels = np.exp(start)
    rates = np.empty((steps, 2))
    for step in range(steps):
        of_object, of_noise = 0.0, 0.0
        for g in range(groups.shape[1]):
            t = groups[0, g]
            count = groups[1, g]
            length = sqrt(groups[2, g])
            variance = 1 / (levels[0] / t + levels[1])  # of a blurred mode, given the data
            along = variance * levels[1] * length + sqrt(variance) * rng.standard_normal()
            across = variance * 2 * rng.standard_gamma((count - 1) / 2) if count > 1 else 0.0
            of_object += (along**2 + across) / t
            of_noise += (length - along) ** 2 + across
        rates[step, 0] = priors[0, 1] + of_object / 2
        rates[step, 1] = priors[1, 1] + of_noise / 2
        for i in range(2):
            levels[i] = rng.standard_gamma(priors[i, 0]) / rates[step, i]
            if not bounds[i, 0] < log(levels[i]) < bounds[i, 1]:
                low, high = bounds[i, 0], bounds[i, 1]
                drawn, _ = _conditional(priors[i, 0], rates[step, i], low, high, rng.random())
                levels[i] = exp(drawn)
    return rates
