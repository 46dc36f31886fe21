"""Proximal Langevin sampling of ``exp(-U(x))``, and ratios of its normalising constants.

An l1 norm in U is replaced by its Moreau envelope, whose gradient comes from the proximal
operator, as in MYULA (Durmus, Moulines and Pereyra). The dynamics have momentum, and a mass at each
frequency that bounds the curvature there, so that all frequencies mix alike. The BAOAB scheme
(Leimkuhler and Matthews) that integrates them is exact for Gaussian targets.

States are half spectra, as `deflou.core.grid.forward` gives them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.gains import squared
from deflou.core.grid import forward, inverse, spectral_mean
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator

Energy = Callable[[Array], tuple[float, Array]]  # the value and the gradient
_MEMORY = 0.8  # the share of the velocity that outlasts a step of length 1
_SHORT = 0.5  # the longest step whose bias still falls as the square of its length
_CORNER = 0.4  # where the envelope of |u| turns from a parabola to a line


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``x' diag(precision) x / 2``, at each frequency."""

    grid: Shape
    curvature: Array

    def __call__(self, modes: Array) -> tuple[float, Array]:
        total = spectral_mean(self.curvature * squared(modes), self.grid)
        return float(total) / 2, self.curvature * modes


@dataclass(frozen=True, eq=False)
class SparseFilters:
    """The envelope of the l1 norm of the responses to `filters`, of shape (count, *half spectrum).

    If `joint`, a pixel's responses count by their common length, as in total variation.
    """

    grid: Shape
    filters: Array
    joint: bool

    @cached_property
    def curvature(self) -> Array:
        bound: Array = squared(self.filters).sum(0) / _CORNER
        return bound

    def __call__(self, modes: Array) -> tuple[float, Array]:
        responses = inverse(self.filters * modes, self.grid)
        length = np.sqrt((responses**2).sum(0)) if self.joint else abs(responses)
        outer = np.maximum(length, _CORNER)
        value = np.sum(length**2 / outer + outer - _CORNER, dtype=float) / 2
        responses /= outer
        return float(value), (self.filters.conj() * forward(responses, len(self.grid))).sum(0)


@dataclass(frozen=True, eq=False)
class Misfit:
    """``sum(weight * (A x - data)^2) / 2``, with the weights that the data suggest."""

    operator: Operator
    likelihood: Likelihood

    @cached_property
    def curvature(self) -> Array:
        gain = self.operator.circulant(self.operator.frame.grid, self.likelihood.data.dtype)
        return squared(gain) * float(self.likelihood.fixed_weight.max())

    def __call__(self, modes: Array) -> tuple[float, Array]:
        residual = self.likelihood.residual(self.operator.from_modes(modes.copy()))
        weighted = self.likelihood.fixed_weight * residual
        value = np.sum(weighted * residual, dtype=float) / 2
        return float(value), -self.operator.to_modes(weighted)


class Chain:
    """A state and its velocity, in units where the mass is 1."""

    def __init__(self, modes: Array, grid: Shape, rng: np.random.Generator) -> None:
        self.modes, self.grid, self.rng = modes, grid, rng
        self.velocity = self._white()

    def _white(self) -> Array:
        return forward(self.rng.standard_normal(self.grid, self.modes.real.dtype), len(self.grid))

    def step(self, gradient: Array, curvature: Array, length: float = 1.0) -> None:
        """Move on from where `gradient` was taken. Modes without curvature stay."""
        memory = _MEMORY**length
        reach = np.divide(length, np.sqrt(curvature), out=0 * curvature, where=curvature > 0)
        kicked = self.velocity - reach * gradient
        self.velocity = memory * kicked + (1 - memory**2) ** 0.5 * self._white()
        self.modes = self.modes + reach / 2 * (kicked + self.velocity)


def log_ratio(
    chain: Chain, ends: tuple[Energy, Energy], curvatures: tuple[Array, Array], steps: int
) -> tuple[float, float]:
    """Return ``log(Z1 / Z0)`` and its standard error, by thermodynamic integration.

    Two biases grow with the pixels: one as the square of the step's length, and one as the square
    of the pace along the path. A run with both halved extrapolates them away, and that correction
    counts as an error too.
    """
    coarse, coarse_error = _round_trips(chain, ends, curvatures, steps // 4, _SHORT)
    fine, fine_error = _round_trips(chain, ends, curvatures, steps, _SHORT / 2)
    correction = (fine - coarse) / 3
    error = np.linalg.norm([4 * fine_error / 3, coarse_error / 3, correction])
    return fine + correction, float(error)


def _round_trips(
    chain: Chain,
    ends: tuple[Energy, Energy],
    curvatures: tuple[Array, Array],
    steps: int,
    length: float,
) -> tuple[float, float]:
    """Go slowly from one energy to the other and back, four times, in steps of this `length`.

    The chain's lag behind the target errs in opposite senses on the two ways, and mostly cancels.
    """
    angles = np.pi * (np.arange(steps) + 0.5) / steps
    there = (1 - np.cos(angles)) / 2

    def visit(share: float) -> float:
        first, pull = ends[0](chain.modes)
        second, push = ends[1](chain.modes)
        mass = (1 - share) * curvatures[0] + share * curvatures[1]
        chain.step((1 - share) * pull + share * push, mass, length)
        return first - second

    trips = []
    for way in [there, there[::-1]] * 4:
        for _ in range(steps // 6):  # to settle at this end
            visit(round(way[0]))
        gaps = [visit(share) for share in way.tolist()]
        trips.append(np.average(gaps, weights=np.sin(angles)))
    rounds = np.reshape(trips, (-1, 2)).mean(1)
    return float(rounds.mean()), float(rounds.std(ddof=1) / np.sqrt(len(rounds)))
