"""The table of estimators, and those that need no sampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from deflou.core.choices import Method
from deflou.core.progress import track
from deflou.evidence import gibbs, metropolis
from deflou.evidence.problem import Estimate, Problem
from deflou.evidence.score_kinds import AIC, APPROXIMATE, BIC, EVIDENCE, VISITS

Single = Callable[[Problem, np.random.Generator], Estimate]
Joint = Callable[[Sequence[Problem], np.random.Generator], list[Estimate]]


@dataclass(frozen=True)
class Estimator:
    """`run` scores all the models, the larger the better; `kind` says what the scores are."""

    run: Joint
    kind: str = APPROXIMATE


def exact(problem: Problem, rng: np.random.Generator) -> Estimate:
    return Estimate(problem.exact[0])


def grid(problem: Problem, rng: np.random.Generator) -> Estimate:
    """Sum as the paper does, over 55 x 50 levels; in logs unless their prior is uniform."""
    axes, log_cell = [], np.zeros(())
    for prior, count, peak in zip(problem.priors, (55, 50), problem.exact[1], strict=True):
        if prior.shape == 1 and not prior.rate:
            levels, step = np.linspace(prior.low, prior.high, count + 1, retstep=True)
            logs = np.log(levels[1:])
            widths = step / levels[1:]
        else:
            ends = (peak - 3, peak + 3) if prior.rate else prior.log_bounds
            logs, step = np.linspace(ends[0], ends[1], count, retstep=True)
            widths = np.full(count, step)
        axes.append(logs)
        log_cell = np.add.outer(log_cell, np.log(widths))
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    return Estimate(float(logsumexp(problem.log_posterior(points) + log_cell)))


def laplace(problem: Problem, rng: np.random.Generator) -> Estimate:
    """Fit a Gaussian in the logs of the levels at the peak."""
    point, covariance = problem.peak
    volume = 0.5 * np.linalg.slogdet(2 * np.pi * covariance).logabsdet
    return Estimate(float(problem.log_posterior(point) + volume))


def _best_fit(problem: Problem) -> float:
    return float(problem.log_likelihood(problem.peak[0]))


def aic(problem: Problem, rng: np.random.Generator) -> Estimate:
    return Estimate(_best_fit(problem) - 2)


def bic(problem: Problem, rng: np.random.Generator) -> Estimate:
    return Estimate(_best_fit(problem) - np.log(problem.likelihood.size))


def _each(single: Single) -> Joint:
    return lambda problems, rng: [single(p, rng) for p in track(problems, "Scoring models")]


ESTIMATORS: dict[Method, Estimator] = {
    "exact": Estimator(_each(exact), EVIDENCE),
    "grid": Estimator(_each(grid)),
    "laplace": Estimator(_each(laplace)),
    "chib": Estimator(_each(gibbs.chib)),
    "harmonic": Estimator(_each(metropolis.harmonic)),
    "wbic": Estimator(_each(metropolis.wbic)),
    "rjmcmc": Estimator(metropolis.reversible_jump, VISITS),
    "aic": Estimator(_each(aic), AIC),
    "bic": Estimator(_each(bic), BIC),
}


def penalty(method: Method, size: float) -> float | None:
    """Return what an information criterion charges for each further parameter."""
    return {"aic": 1.0, "bic": float(np.log(size)) / 2}.get(method)
