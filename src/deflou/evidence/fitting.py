"""Fit a parametric variance to a periodogram by Fisher scoring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from deflou.core.arrays import Array

State = TypeVar("State")


@dataclass(frozen=True, eq=False)
class Mode:
    """The peak of a likelihood over parameters with a uniform prior in the box `bounds`."""

    point: Array
    bounds: Array
    log_likelihood: float
    information: Array
    converged: bool

    @property
    def covariance(self) -> Array:
        """Of the posterior; a direction that the data leave open has the box's width."""
        return np.linalg.inv(self.information + np.diag(2 * np.pi / np.ptp(self.bounds, 1) ** 2))

    @property
    def log_evidence(self) -> float:
        """Laplace's approximation."""
        volume = 0.5 * np.linalg.slogdet(2 * np.pi * self.covariance).logabsdet
        return float(self.log_likelihood + volume - np.log(np.ptp(self.bounds, 1)).sum())


def bounded_step(point: Array, score: Array, information: Array, bounds: Array) -> Array:
    """Newton's step, at most 1.5 long, for the parameters that no bound holds back."""
    held = np.where(score > 0, point >= bounds[:, 1], point <= bounds[:, 0])
    step = np.zeros_like(point)
    while not held.all():
        matrix = information[np.ix_(~held, ~held)]
        ridge = np.diag(1e-7 * np.diag(matrix) + abs(score[~held]) / 30 + 1e-3)
        step[~held] = np.linalg.solve(matrix + ridge, score[~held])
        blocked = ~held & np.where(step > 0, point >= bounds[:, 1], point <= bounds[:, 0])
        if not blocked.any():
            break
        held, step = held | blocked, np.zeros_like(point)
    return np.clip(point + step * min(1, 1.5 / (abs(step).max() + 1e-30)), *bounds.T) - point


def fit_variance(
    variance: Callable[[Array], Array],
    power: Array,
    count: Array,
    start: Sequence[float] | Array,
    bounds: Sequence[tuple[float, float]],
) -> Mode:
    """Maximise the Gaussian likelihood of groups of `count` modes with total `power`.

    `variance` maps parameters, which should be logs, to the variance of each group.
    """
    power, count = power.ravel(), count.ravel()

    def evaluate(point: Array) -> tuple[Array, float]:
        v = np.maximum(variance(point).ravel(), 1e-290)
        return v, -0.5 * float(count @ np.log(2 * np.pi * v) + np.sum(power / v))

    def slopes(point: Array, v: Array) -> tuple[Array, Array]:
        nudged = (
            np.maximum(variance(p).ravel(), 1e-290) for p in point + 1e-5 * np.eye(len(point))
        )
        jacobian = np.log(np.array([x / v for x in nudged])) / 1e-5
        return jacobian @ (power / v - count) / 2, (jacobian * count) @ jacobian.T / 2

    return maximise(evaluate, slopes, start, bounds)


def maximise(
    evaluate: Callable[[Array], tuple[State, float]],
    slopes: Callable[[Array, State], tuple[Array, Array]],
    start: Sequence[float] | Array,
    bounds: Sequence[tuple[float, float]],
    enough: float = 0.02,
) -> Mode:
    """Fisher scoring, until a step gains less than `enough` nats.

    `evaluate` gives the log likelihood, after whatever `slopes` needs to give its gradient and
    the information matrix.
    """
    box = np.array(bounds, float)
    point = np.clip(start, *box.T)
    state, best = evaluate(point)
    for _ in range(100):
        score, information = slopes(point, state)
        step, gain = bounded_step(point, score, information, box), 0.0
        for shrink in (1, 0.4, 0.1, 0.02):
            trial, value = evaluate(point + shrink * step)
            if value > best:
                point, state, gain, best = point + shrink * step, trial, value - best, value
                break
        if gain < enough:
            return Mode(point, box, best, information, True)
    return Mode(point, box, best, information, gain < 1)
