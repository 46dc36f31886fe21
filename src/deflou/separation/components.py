"""Priors for the components of multi-band data, and the sparse solve for the compact ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from deflou.core.arrays import Array, Precision, Shape
from deflou.core.gains import blob
from deflou.core.grid import forward, inverse, spectral_mean
from deflou.solvers.atoms import Atoms
from deflou.solvers.multiplicative import Penalty
from deflou.solvers.system import System, product

#: The widths, in pixels, of the atoms that each kind of component adds to a Gaussian field.
#: Octaves from one pixel up leave no size that two neighbours could not make together.
KINDS: dict[str, tuple[float, ...]] = {
    "diffuse": (),
    "point": (0.0,),
    "compact": (1.0, 2.0, 4.0),
    "learned": (),
}
THRESHOLD = 3.0  # standard deviations by which an atom must stand out to be used
_WINGS = (1.0, 2.0, 4.0)  # an atom has equal fluxes at these multiples of its width


@dataclass(frozen=True)
class Component:
    """A kind, and the sign of its light."""

    kind: str = "diffuse"
    sign: int = 1

    @property
    def has_sources(self) -> bool:
        """Whether it has atoms."""
        return bool(KINDS[self.kind])

    def __str__(self) -> str:
        return self.kind if self.sign > 0 else f"{self.kind} (negative)"


class Source(NamedTuple):
    """One kind of atom: the number of its component, its width and its sign."""

    component: int
    width: float
    sign: int

    def gain(self, grid: Shape, dtype: Precision) -> Array:
        """Clusters and galaxies have wings, which a core alone would leave to other components."""
        blobs = [blob(self.width * factor, grid, dtype) for factor in _WINGS]
        return np.asarray(self.sign * np.mean(blobs, 0))


def sources_of(components: Sequence[Component]) -> list[Source]:
    """List the atoms of all components."""
    return [Source(m, w, c.sign) for m, c in enumerate(components) for w in KINDS[c.kind]]


class AmidFields:
    """The likelihood of atoms in complete bands, with the Gaussian fields integrated out."""

    def __init__(self, system: System, sources: Sequence[Source], data: Array) -> None:
        assert system.mixing is not None
        grid, dtype = system.grid, system.noise.dtype
        self.system, self.sources = system, sources
        #: The components that have atoms; `atoms` knows these only.
        self.used, owners = np.unique([x.component for x in sources], return_inverse=True)
        gains = np.array([x.gain(grid, dtype) for x in sources])
        self.atoms = Atoms(grid, gains.astype(system.transfer.dtype), owners.tolist())
        columns = system.mixing.T[self.used].astype(dtype)
        responses = [(system.transfer.T * column).T for column in columns]
        filters = np.array([product(system.precision, r).conj() for r in responses])
        self._gram = np.array([product(filters, r).real for r in responses])
        self._projected = product(filters, forward(data, len(grid)))
        own = spectral_mean(self._gram[owners, owners] * gains**2, grid)
        #: The inverse variance of each atom's amplitude, were it fitted alone.
        self.information = own.astype(dtype).reshape(-1, *[1] * len(grid))

    def gradient(self, components: Array) -> Array:
        return self._projected - _real_product(self._paired_gram, components)

    def curvature(self, amplitudes: Array) -> Array:
        return np.maximum(inverse(_real_product(self._bounds, amplitudes), self.system.grid), 0)

    def freedom(self) -> Array:
        """Count, for each component with atoms, the modes per pixel that the data fix."""
        shares = np.einsum("cc...->c...", self._gram) * self.system.prior[self.used]
        return spectral_mean(shares, self.system.grid)

    def significance(self, atom: int) -> Array:
        """Return the matched filter of one atom, in standard deviations."""
        modes = self._projected[self.atoms.owners[atom]] * self.atoms.gains[atom]
        significance: Array = inverse(modes, self.system.grid) / np.sqrt(self.information[atom])
        return significance

    def maps(self, amplitudes: Array, count: int) -> Array:
        """Return the sources of all `count` components."""
        maps = np.zeros((count, *self.system.grid), amplitudes.dtype)
        maps[self.used] = self.atoms.maps(amplitudes)
        return maps

    def solve(self, start: Array | None, steps: int) -> Array:
        """Fit the amplitudes, from earlier ones if there are any."""
        information = self.information
        known = start
        if known is None:
            known = np.zeros((len(self.sources), *self.system.grid), information.dtype)
        # A multiplicative step cannot start from nothing: seed whatever the data ask for.
        gradient, _ = self.atoms.slopes(self, known)
        wanted = np.maximum(gradient / information - information**-0.5, 0)
        at_zero_frequency = self._bounds.reshape(*self._bounds.shape[:2], -1)[..., 0]
        overlap = at_zero_frequency.sum(1).reshape(information.shape) / information
        seeded = known + (wanted + 0.01 * information**-0.5) / overlap
        widths = [source.width for source in self.sources]
        penalty = Penalty(THRESHOLD, information, widths, 16 if start is None else 1)
        return next(islice(self.atoms.fit(self, seeded, penalty), steps - 1, None))

    @cached_property
    def _paired_gram(self) -> Array:
        return _paired(self._gram)

    @cached_property
    def _bounds(self) -> Array:
        """The gains of the absolute values of the curvature between each pair of atoms."""
        grid = self.system.grid
        gains = self.atoms.gains
        owners = list(self.atoms.owners)
        bounds = np.empty((len(gains), *gains.shape), self._gram.dtype)
        for row, owner, gain in zip(bounds, owners, gains, strict=True):
            kernels = inverse(self._gram[owner, owners] * gains * gain, grid)
            row[...] = forward(abs(kernels), len(grid)).real
        return _paired(bounds)


def _paired(matrix: Array) -> Array:
    """Repeat each real gain, for the real and the imaginary part of its mode."""
    return np.repeat(matrix, 2, -1)


def _real_product(paired: Array, modes: Array) -> Array:
    """Return `product` for a `_paired` matrix; real arithmetic takes under half the time."""
    parts: Array = np.einsum("ij...,j...->i...", paired, modes.view(paired.dtype))
    return parts.view(modes.dtype)
