"""Priors for the components of multi-band data, and the sparse solve for the compact ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.gains import blob
from deflou.core.grid import forward, inverse, spectral_mean
from deflou.solvers.multiplicative import Penalty, descend
from deflou.solvers.system import System, product

#: The widths, in pixels, of the atoms that each kind of component adds to a Gaussian field.
KINDS: dict[str, tuple[float, ...]] = {"diffuse": (), "point": (0.0,), "compact": (0.9, 1.8, 3.6)}
_THRESHOLD = 3.0
_WINGS = (1.0, 2.0, 4.0)  # an atom has equal fluxes at these multiples of its width


@dataclass(frozen=True)
class Component:
    """A kind, and the sign of its sources."""

    kind: str = "diffuse"
    sign: int = 1

    def __str__(self) -> str:
        return self.kind + " (negative)" * (self.sign < 0)


def _atom(width: float, grid: Shape, dtype: np.dtype) -> Array:
    """Clusters and galaxies have wings, which the core alone would leave to other components."""
    return np.mean([blob(width * factor, grid, dtype) for factor in _WINGS], 0)


class Atoms:
    """Blobs of given components, widths and signs, with the Gaussian fields integrated out."""

    def __init__(self, system: System, atoms: Sequence[tuple[int, float, int]]) -> None:
        assert system.mixing is not None
        self.system, self.widths, dtype = system, [w for _, w, _ in atoms], system.noise.dtype
        self.used, self.owner = np.unique([m for m, _, _ in atoms], return_inverse=True)
        self.shapes = np.array([sign * _atom(w, system.grid, dtype) for _, w, sign in atoms])
        weights = system.mixing.T[self.used].astype(dtype)
        responses = [(system.transfer.T * column).T for column in weights]
        self.filters = np.array([product(system.precision, r).conj() for r in responses])
        self.gram = np.array([product(self.filters, r).real for r in responses])
        own = self.gram[self.owner, self.owner] * self.shapes**2
        #: The inverse variance of each atom's amplitude, were it fitted alone.
        self.information = spectral_mean(own, system.grid).astype(dtype)

    def freedom(self) -> Array:
        """For each component with atoms, how many of its Gaussian field's modes the data fix."""
        shares = np.einsum("cc...->c...", self.gram) * self.system.prior[self.used]
        return spectral_mean(shares, self.system.grid) * np.prod(self.system.grid)

    @classmethod
    def of(cls, system: System, components: Sequence[Component]) -> "Atoms":
        return cls(
            system, [(m, w, c.sign) for m, c in enumerate(components) for w in KINDS[c.kind]]
        )

    def significance(self, data: Array, atom: int) -> Array:
        """The matched filter of one atom on the modes `data`, in standard deviations."""
        modes = product(self.filters[self.owner[atom]][None], data)[0] * self.shapes[atom]
        return inverse(modes, self.system.grid) / np.sqrt(self.information[atom])

    def _summed(self, modes: Array) -> Array:
        """From the modes of the amplitudes to those of the components that have atoms."""
        total = np.zeros((len(self.used), *modes.shape[1:]), modes.dtype)
        for owner, part, shape in zip(self.owner, modes, self.shapes, strict=True):
            total[owner] += part * shape
        return total

    def maps(self, amplitudes: Array) -> Array:
        """Of all components."""
        maps = np.zeros((len(self.system.prior), *self.system.grid), amplitudes.dtype)
        maps[self.used] = inverse(
            self._summed(forward(amplitudes, amplitudes.ndim - 1)), self.system.grid
        )
        return maps

    def solve(self, data: Array, start: Array | None, steps: int) -> Array:
        """Non-negative amplitudes for complete bands, from earlier ones if there are any."""
        grid, ndim = self.system.grid, len(self.system.grid)
        projected = product(self.filters, forward(data, ndim))
        kernels = self.gram[self.owner][:, self.owner] * self.shapes * self.shapes[:, None]
        bounds = forward(abs(inverse(kernels + 0j, grid)), ndim).real.copy()
        information = self.information.reshape(-1, *[1] * ndim)

        def slopes(amplitudes: Array) -> tuple[Array, Array]:
            modes = forward(amplitudes, ndim)
            left = (projected - product(self.gram, self._summed(modes)))[self.owner]
            left *= self.shapes
            return inverse(left, grid), np.maximum(inverse(product(bounds, modes), grid), 0)

        # A multiplicative step cannot start from nothing: seed whatever the data ask for.
        known = np.zeros((len(self.widths), *grid), data.dtype) if start is None else start
        wanted = np.maximum(slopes(known)[0] / information - information**-0.5, 0)
        spread = bounds.reshape(*bounds.shape[:2], -1)[..., 0].sum(1).reshape(information.shape)
        seeded = known + (wanted + 0.01 * information**-0.5) * information / spread
        penalty = Penalty(_THRESHOLD, information, self.widths, 1 if start is not None else 16)
        return next(islice(descend(slopes, seeded, penalty), steps - 1, None))
