"""Scenes made of blobs with non-negative amplitudes, for one component or several."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.grid import forward, inverse
from deflou.solvers.multiplicative import Penalty, descend


class AtomLikelihood(Protocol):
    """What the data say of the atoms."""

    def gradient(self, components: Array) -> Array:
        """Return the log likelihood's gradient; it and `components` are half spectra."""

    def curvature(self, amplitudes: Array) -> Array:
        """Bound the curvature, as `descend` needs it, given the amplitudes' half spectra."""


@dataclass(frozen=True, eq=False)
class Atoms:
    """Each atom's gain on the half spectrum of `grid`, and the component that owns it.

    Amplitudes have the shape (atoms, *grid).
    """

    grid: Shape
    gains: Array
    owners: Sequence[int]

    def maps(self, amplitudes: Array) -> Array:
        """Return the components that these amplitudes make."""
        return inverse(self.summed(forward(amplitudes, len(self.grid))), self.grid)

    def summed(self, amplitudes: Array) -> Array:
        """Turn the half spectra of the amplitudes into those of the components."""
        total = np.zeros((max(self.owners) + 1, *amplitudes.shape[1:]), amplitudes.dtype)
        for owner, modes, gain in zip(self.owners, amplitudes, self.gains, strict=True):
            total[owner] += modes * gain
        return total

    def matched(self, components: Array) -> Array:
        """Apply the adjoint of `maps` to the half spectra of the components."""
        modes = components[list(self.owners)]
        modes *= self.gains
        return inverse(modes, self.grid)

    def slopes(self, likelihood: AtomLikelihood, amplitudes: Array) -> tuple[Array, Array]:
        """Return the gradient with respect to the amplitudes, and the bound on the curvature."""
        modes = forward(amplitudes, len(self.grid))
        gradient = self.matched(likelihood.gradient(self.summed(modes)))
        return gradient, likelihood.curvature(modes)

    def fit(
        self, likelihood: AtomLikelihood, start: Array, penalty: Penalty | None
    ) -> Iterator[Array]:
        """Yield the amplitudes after each step from `start`, which must be positive."""
        return descend(lambda amplitudes: self.slopes(likelihood, amplitudes), start, penalty)
