"""Estimators that run many Metropolis chains on the two levels at once."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from deflou.core.arrays import Array
from deflou.evidence.problem import Estimate, Problem

_CHAINS, _STEPS, _BURN_IN = 64, 500, 200


def r_hat(draws: Array) -> float:
    """Return Gelman and Rubin's statistic, near 1 if draws of shape (steps, chains) mix."""
    within = draws.var(0, ddof=1).mean()
    between = draws.mean(0).var(ddof=1)
    if not within:
        return np.inf if between else 1.0
    return float(np.sqrt(1 + between / within))


def _sampled(problem: Problem, power: float, rng: np.random.Generator) -> tuple[Array, float]:
    """Sample prior times likelihood to a `power`.

    Return the log likelihood along the chains, and the worst R-hat of it and of the two levels.
    """
    root = np.linalg.cholesky(problem.peak[1] / power)
    points = problem.spread_starts(_CHAINS, rng, power)
    fit = problem.log_likelihood(points)
    prior = problem.log_prior(points)
    draws = np.empty((_BURN_IN + _STEPS, 3, _CHAINS))
    for draw in draws:
        lengths = rng.lognormal(0.3, 0.7, (_CHAINS, 1))
        trial = points + lengths * rng.normal(size=points.shape) @ root.T
        new_fit = problem.log_likelihood(trial)
        new_prior = problem.log_prior(trial)
        taken = -rng.exponential(size=_CHAINS) < power * (new_fit - fit) + new_prior - prior
        points[taken], fit[taken], prior[taken] = trial[taken], new_fit[taken], new_prior[taken]
        draw[:] = fit, *points.T
    traces = draws[_BURN_IN:].swapaxes(0, 1)
    return traces[0], max(map(r_hat, traces))


def wbic(problem: Problem, rng: np.random.Generator) -> Estimate:
    """Apply Watanabe's criterion: the mean log likelihood at the temperature log n."""
    draws, mixing = _sampled(problem, 1 / np.log(max(problem.likelihood.size, 3)), rng)
    return Estimate(draws.mean(), draws.mean(0).std(ddof=1) / np.sqrt(_CHAINS), mixing)


def harmonic(problem: Problem, rng: np.random.Generator) -> Estimate:
    """Take the harmonic mean of the likelihood, whose true variance is infinite."""
    draws, mixing = _sampled(problem, 1.0, rng)
    chains = np.log(_STEPS) - logsumexp(-draws, 0)
    score = np.log(draws.size) - logsumexp(-draws)
    return Estimate(float(score), chains.std(ddof=1) / np.sqrt(_CHAINS), mixing)


def reversible_jump(problems: Sequence[Problem], rng: np.random.Generator) -> list[Estimate]:
    """Run Green's sampler over models and levels; the scores are logs of visit frequencies.

    The state is the model and its levels' deviation from their peak, whitened by the peak's
    covariance. A jump keeps the deviation, so its Jacobian is a ratio of determinants.
    """
    chains, count = 8 * _CHAINS, len(problems)
    peaks = np.array([problem.peak[0] for problem in problems])
    roots = np.linalg.cholesky([problem.peak[1] for problem in problems])

    def log_target(models: Array, deviations: Array) -> Array:
        points = peaks[models] + np.einsum("cij,cj->ci", roots[models], deviations)
        values: Array = np.linalg.slogdet(roots).logabsdet[models]
        for model in np.unique(models):
            values[models == model] += problems[model].log_posterior(points[models == model])
        return values

    models = np.arange(chains) % count
    starts = np.concatenate([problems[model].spread_starts(1, rng) for model in models.tolist()])
    deviations = np.linalg.solve(roots[models], (starts - peaks[models])[..., None])[..., 0]
    current = log_target(models, deviations)
    visits = []
    burn_in = _BURN_IN + 24 * count
    for step in range(burn_in + 2 * _STEPS):
        other, trial = models, deviations
        if step % 2:
            other = rng.integers(count, size=chains)
        else:
            trial = deviations + rng.lognormal(0.3, 1, (chains, 1)) * rng.normal(size=(chains, 2))
        proposed = log_target(other, trial)
        taken = -rng.exponential(size=chains) < proposed - current
        models = np.where(taken, other, models)
        deviations[taken], current[taken] = trial[taken], proposed[taken]
        visits.append(models)
    estimates = []
    for model in range(count):
        inside = np.array(visits[burn_in:]) == model
        share = inside.mean()
        error = inside.mean(0).std(ddof=1) / np.sqrt(chains)
        seen = Estimate(np.log(share), error / share, r_hat(inside)) if share else None
        estimates.append(seen or Estimate(-np.inf))
    return estimates
