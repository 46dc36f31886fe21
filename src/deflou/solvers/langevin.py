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
_STEP, _MEMORY = 1.0, 0.8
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

    def step(self, gradient: Array, curvature: Array) -> None:
        """Move on from where `gradient` was taken. Modes without curvature stay."""
        reach = np.divide(_STEP, np.sqrt(curvature), out=0 * curvature, where=curvature > 0)
        kicked = self.velocity - reach * gradient
        self.velocity = _MEMORY * kicked + (1 - _MEMORY**2) ** 0.5 * self._white()
        self.modes = self.modes + reach / 2 * (kicked + self.velocity)


def log_ratio(
    chain: Chain, ends: tuple[Energy, Energy], curvatures: tuple[Array, Array], steps: int
) -> tuple[float, float]:
    """Return ``log(Z1 / Z0)`` and its standard error, by thermodynamic integration.

    The chain goes slowly from one energy to the other and back, four times. Its lag behind the
    target errs in opposite senses on the two ways, and cancels.
    """
    angles = np.pi * (np.arange(steps) + 0.5) / steps
    there = (1 - np.cos(angles)) / 2

    def visit(share: float) -> float:
        first, pull = ends[0](chain.modes)
        second, push = ends[1](chain.modes)
        mass = (1 - share) * curvatures[0] + share * curvatures[1]
        chain.step((1 - share) * pull + share * push, mass)
        return first - second

    trips = []
    for way in [there, there[::-1]] * 4:
        for _ in range(steps // 6):  # to settle at this end
            visit(round(way[0]))
        gaps = [visit(share) for share in way.tolist()]
        trips.append(np.average(gaps, weights=np.sin(angles)))
    rounds = np.reshape(trips, (-1, 2)).mean(1)
    return float(rounds.mean()), float(rounds.std(ddof=1) / np.sqrt(len(rounds)))
