"""Maximise a likelihood within bounds by Fisher scoring.

These likelihoods give their information matrix for little more than their gradient. That takes a
few steps where SciPy's quasi-Newton methods take dozens, and Laplace's approximation needs it too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from deflou.core.arrays import Array
from deflou.core.parameters import Bounds

NUDGE = 1e-5  # of a coordinate, for a numerical derivative
MOST_STEPS = 100
_LONGEST_STEP = 1.5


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
        """The posterior's covariance; a direction that the data leave open has the box's width."""
        box = np.diag(2 * np.pi / np.ptp(self.bounds, 1) ** 2)
        return np.linalg.inv(self.information + box)

    @property
    def log_evidence(self) -> float:
        """Laplace's approximation to the evidence."""
        volume = 0.5 * np.linalg.slogdet(2 * np.pi * self.covariance).logabsdet
        return float(self.log_likelihood + volume - np.log(np.ptp(self.bounds, 1)).sum())


def maximise[State](
    evaluate: Callable[[Array], tuple[State, float]],
    slopes: Callable[[Array, State], tuple[Array, Array]],
    start: Sequence[float] | Array,
    bounds: Sequence[Bounds],
    enough: float = 0.02,
) -> Mode:
    """Climb until a step gains less than `enough` nats.

    `evaluate` gives the log likelihood, after whatever `slopes` needs to give its gradient and
    the information matrix.
    """
    box = np.array(bounds, float)
    point = np.clip(start, box[:, 0], box[:, 1])
    state, best = evaluate(point)
    for _ in range(MOST_STEPS):
        score, information = slopes(point, state)
        step = _bounded_step(point, score, information, box)
        gain = 0.0
        for share in (1, 0.4, 0.1, 0.02):
            if share * (score @ step) < enough:
                break
            trial, value = evaluate(point + share * step)
            if value > best:
                gain = value - best
                point = point + share * step
                state = trial
                best = value
                break
        if gain < enough:
            return Mode(point, box, best, information, converged=True)
    return Mode(point, box, best, information, converged=gain < 1)


def fit_variance(
    variance: Callable[[Array], Array],
    power: Array,
    count: Array,
    start: Sequence[float] | Array,
    bounds: Sequence[Bounds],
) -> Mode:
    """Maximise the Gaussian likelihood of groups of `count` modes with total `power`.

    `variance` maps parameters, which should be logs, to the variance of each group.
    """
    power, count = power.ravel(), count.ravel()

    def positive(point: Array) -> Array:
        return np.maximum(variance(point).ravel(), 1e-290)

    def evaluate(point: Array) -> tuple[Array, float]:
        v = positive(point)
        return v, -0.5 * float(count @ np.log(2 * np.pi * v) + np.sum(power / v))

    def slopes(point: Array, v: Array) -> tuple[Array, Array]:
        nudged = point + NUDGE * np.eye(len(point))
        jacobian = np.log([positive(p) / v for p in nudged]) / NUDGE
        return jacobian @ (power / v - count) / 2, (jacobian * count) @ jacobian.T / 2

    return maximise(evaluate, slopes, start, bounds)


def _bounded_step(point: Array, score: Array, information: Array, box: Array) -> Array:
    """Return Newton's step for the parameters that no bound holds back."""
    low, high = box.T

    def blocked(direction: Array) -> Array:
        against_bound: Array = np.where(direction > 0, point >= high, point <= low)
        return against_bound

    held = blocked(score)
    step = np.zeros_like(point)
    while not held.all():
        matrix = information[np.ix_(~held, ~held)]
        ridge = np.diag(1e-7 * np.diag(matrix) + abs(score[~held]) / 30 + 1e-3)
        step[~held] = np.linalg.solve(matrix + ridge, score[~held])
        if not (blocked(step) & ~held).any():
            break
        held |= blocked(step)
        step = np.zeros_like(point)
    shortening = min(1, _LONGEST_STEP / (abs(step).max() + 1e-30))
    within_box: Array = np.clip(point + shortening * step, low, high) - point
    return within_box
