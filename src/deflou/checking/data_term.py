"""Let one of the paper's measures take a share of the likelihood, and minimise the sum.

The objective is ``R(x) + (1 - weight) Q(x) + weight D(x)``. `Q` is half the chi-square of the good
pixels and `D` the measure. `R` stands for the prior: it has a Gaussian field's curvature, and the
slope which makes the prior's own estimate the minimum at a weight of 0. For a Gaussian prior in
white noise, that is the prior itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deflou.core.arrays import Array, dot
from deflou.core.choices import DataTerm
from deflou.core.grid import Frame, filtered
from deflou.core.progress import track
from deflou.core.remarks import remark
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.field import GaussianField
from deflou.solvers.system import System

#: Each measure's share of the likelihood; `python benchmarks data-term` tries others.
WEIGHTS: dict[DataTerm, float] = {"divergence": 0.25, "entropy": 0.25, "information": 0.25}
_MOST_STEPS = 100
# The measures are rough, so single steps gain erratically. The search ends when these last steps
# have added less than this share to all that was gained.
_LAST_STEPS, _ENOUGH = 5, 0.03
_SHORTENINGS = 3  # of a step, each to a third


def refined(
    name: DataTerm,
    operator: Operator,
    likelihood: Likelihood,
    field: GaussianField,
    scene: Array,
    rng: np.random.Generator,
) -> Array:
    """Minimise the objective for one band, from the estimate `scene`."""
    system = field.system(operator, likelihood)
    objective = Objective(name, system, operator.frame, [likelihood], scene[None], rng)
    return objective.minimum([1])[0, ...]


class _Point(NamedTuple):
    change: Array
    value: float
    gradient: Array


class Objective:
    """The objective, as a function of the change to the components `start`.

    There is a likelihood for each band.
    """

    def __init__(
        self,
        name: DataTerm,
        system: System,
        frame: Frame,
        likelihoods: Sequence[Likelihood],
        start: Array,
        rng: np.random.Generator,
    ) -> None:
        from deflou.similarity.gradient import NeighbourTerm  # numba takes a while to import

        self.system, self.frame, self.start = system, frame, start
        self.weight = WEIGHTS[name]
        self.stds = np.sqrt([band.fixed_variance for band in likelihoods])
        everywhere = np.ones(frame.shape, bool)
        self.good = np.array([everywhere if x.bad is None else ~x.bad for x in likelihoods])
        self.expected = frame.crop(system.blur(start)).astype(float)
        self.residual = np.zeros_like(self.expected)
        self.terms = []
        for number, band in enumerate(likelihoods):
            expected, std = self.expected[number], self.stds[number]
            good = self.good[number]
            left = band.data - expected
            if good.any():  # a separation leaves each band a zero level of its own
                left -= np.average(left, weights=good / std**2)
            self.residual[number] = good * left / std
            noise = band.draw_noise(band.data, rng) / np.sqrt(band.variance(band.data))
            self.terms.append(NeighbourTerm(name, (expected + left) / std, noise, band.bad))

    def at(self, change: Array) -> _Point:
        """Return the objective and its gradient."""
        moved = self.frame.crop(self.system.blur(change)) / self.stds
        stiff = filtered(change, 1 / self.system.prior, self.system.grid)
        left = self.good * (self.residual - moved)
        predicted = self.expected / self.stds + moved
        measures = [term(band) for term, band in zip(self.terms, predicted, strict=True)]

        prior = dot(change, stiff) / 2 + dot(self.residual, moved)
        misfit = (1 - self.weight) * dot(left, left) / 2
        measure = self.weight * sum(value for value, _ in measures)
        pulls = self.residual - (1 - self.weight) * left
        pulls += self.weight * np.array([gradient for _, gradient in measures])
        return _Point(change, prior + misfit + measure, stiff + self._adjoint(pulls / self.stds))

    def minimum(self, signs: Sequence[int]) -> Array:
        """Return the components after conjugate gradients; every step lowers the objective.

        Light of the given `signs` stays above its least value at the start, so what was not
        negative remains so.
        """
        sign = np.reshape(signs, (-1, *[1] * len(self.system.grid)))
        light = sign * self.start.astype(float)
        room = light - light.min(tuple(range(1, light.ndim)), keepdims=True)
        point = self.at(np.zeros_like(light))
        values = [point.value]
        direction, before, length = np.zeros_like(light), None, 0.25
        for _ in track(range(_MOST_STEPS), "Data term"):
            is_free = (sign * point.change > -room) | (sign * point.gradient < 0)
            descent = -self._scaled(is_free * point.gradient) * is_free
            direction = _conjugate(descent, point.gradient, direction, before)
            before = None
            for _ in range(_SHORTENINGS):
                wanted = sign * (point.change + length * direction)
                trial = self.at(sign * np.maximum(wanted, -room))
                if trial.value < point.value:
                    before = descent, point.gradient
                    point, length = trial, 1.5 * length
                    break
                length /= 3
            values.append(point.value)
            if _has_settled(values):
                break
        else:
            remark("The search with this data term did not converge.")
        return np.asarray(self.start + point.change, self.start.dtype)

    def _scaled(self, gradient: Array) -> Array:
        """Apply the inverse of the Gaussian posterior's curvature."""
        return self.system.apply(self.system.covariance, gradient)

    def _adjoint(self, bands: Array) -> Array:
        system = self.system
        padded = np.array([self.frame.pad(band) for band in bands])
        spread = filtered(padded, system.transfer.conj(), system.grid)
        return spread if system.mixing is None else np.tensordot(system.mixing.T, spread, 1)


def _has_settled(values: Sequence[float]) -> bool:
    if len(values) <= _LAST_STEPS:
        return False
    return values[-1 - _LAST_STEPS] - values[-1] <= _ENOUGH * (values[0] - values[-1])


def _conjugate(
    descent: Array, gradient: Array, direction: Array, before: tuple[Array, Array] | None
) -> Array:
    """Return Polak and Ribière's direction, given the last step's descent and gradient."""
    if before is None:
        return descent
    share = dot(descent, gradient - before[1]) / dot(*before)
    combined: Array = descent + max(share, 0) * direction
    return combined if dot(combined, gradient) < 0 else descent
