"""Wavelet neighbourhoods: a coefficient, its parent, and its neighbours in space (equation 2)."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import get_args

import numpy as np
from scipy import fft, ndimage

from deflou.core.arrays import Array, Shape
from deflou.core.choices import Neighbourhood
from deflou.core.errors import InputError, require_choice
from deflou.core.grid import forward, inverse
from deflou.wavelets import Orientation, Wavelet, orientations

_PARENT = 0.5  # the parent's weight; a wavelet's coefficients double from level to level


@cache
def _pattern(kind: Neighbourhood, ndim: int) -> Array:
    near = np.array(list(product((0, -1, 1), repeat=ndim)))
    cross = near[abs(near).sum(1) <= 1]
    wide: Array = np.r_[near, 2 * cross[1:]]
    pattern: Array = {"single": near[:1], "cross": cross, "square": near, "wide": wide}[kind]
    return pattern


@dataclass(frozen=True)
class Neighbourhoods:
    """How vectors are formed from an image. A *place* is a row of pixel coordinates.

    The decimated transform is the undecimated one on a lattice of step ``2^level``.
    """

    wavelet: Wavelet = field(default_factory=Wavelet)
    decimated: bool = False
    kind: Neighbourhood = "cross"

    def __post_init__(self) -> None:
        require_choice("neighbourhood", self.kind, get_args(Neighbourhood))

    def offsets(self, level: int, ndim: int) -> Array:
        """Return the offsets of the coefficient and its neighbours, in pixels."""
        spacing = 1 << (level if self.decimated else level - 1)
        return _pattern(self.kind, ndim) * spacing

    def margin(self, level: int) -> int:
        """Return how far a neighbourhood reaches."""
        own = self.wavelet.radius(level) + int(self.offsets(level, 1).max())
        to_parent = 1 << level if self.decimated else 0
        return max(own, self.wavelet.radius(level + 1) + to_parent)

    def lattice(self, level: int, shape: Shape) -> list[range]:
        """Return the coordinates on each axis whose neighbourhoods keep clear of the edges."""
        step = 2**level if self.decimated else 1
        margin = self.margin(level)
        return [range(-(-margin // step) * step, n - margin, step) for n in shape]

    def levels(self, shape: Shape, most: int, fewest_places: int) -> int:
        """Count the levels, up to `most`, that an image of this shape has room for."""
        counts = [np.prod([len(r) for r in self.lattice(j, shape)]) for j in range(1, most + 1)]
        if counts[0] < fewest_places:
            raise InputError(f"an image of shape {shape} is too small for wavelet neighbourhoods")
        return sum(int(count >= fewest_places) for count in counts)

    def places(
        self, level: int, shape: Shape, bad: Array | None, most: int, rng: np.random.Generator
    ) -> Array:
        """Return all the usable places, or `most` of them at random."""
        lines = self.lattice(level, shape)
        sizes = [len(line) for line in lines]
        numbers: Array | int = int(np.prod(sizes))
        if bad is not None:
            share = ndimage.uniform_filter(bad.astype(np.float32), 2 * self.margin(level) + 1)
            numbers = np.flatnonzero(((share <= 0.25) & ~bad)[np.ix_(*lines)])
        count = numbers if isinstance(numbers, int) else len(numbers)
        chosen = np.sort(rng.choice(numbers, min(most, count), replace=False))
        indices = np.transpose(np.unravel_index(chosen, sizes))
        return indices * lines[0].step + lines[0].start

    def sub_bands(
        self, image: Array, levels: int
    ) -> Iterator[tuple[int, Orientation, Array, Array]]:
        """Yield each level and orientation, with its coefficients and their parents on `grid`."""
        grid = self.grid(image.shape)
        padded = np.pad(image, [(0, g - n) for g, n in zip(grid, image.shape, strict=True)], "edge")
        modes = forward(padded, image.ndim)
        for way in orientations(image.ndim):
            gains = (self.wavelet.gain(j, way, grid, image.dtype) for j in range(1, levels + 2))
            bands = (inverse(modes * gain, grid) for gain in gains)
            band = next(bands)
            for level, parent in enumerate(bands, 1):
                yield level, way, band, parent
                band = parent

    @staticmethod
    def grid(shape: Shape) -> Shape:
        return tuple(fft.next_fast_len(n, real=True) for n in shape)

    def vectors(self, level: int, band: Array, parent: Array, places: Array) -> Array:
        """Return the neighbourhoods, one row per place."""
        own, above = self._indices(level, band.shape, places)
        rows: Array = np.c_[band.ravel()[own], _PARENT * parent.ravel()[above]]
        return rows

    def adjoint(
        self, level: int, way: Orientation, vectors: Array, places: Array, shape: Shape
    ) -> Array:
        """Apply the transpose of the map from an image to these vectors."""
        grid, modes = self.grid(shape), np.zeros(1)
        parts = vectors[:, :-1], _PARENT * vectors[:, -1]
        for j, index, part in zip((0, 1), self._indices(level, grid, places), parts, strict=True):
            band = np.bincount(index.ravel(), part.ravel(), np.prod(grid)).reshape(grid)
            gain = self.wavelet.gain(level + j, way, grid, float)
            modes = modes + forward(band, len(grid)) * gain.conj()
        return inverse(modes, grid)[tuple(map(slice, shape))]

    def _indices(self, level: int, grid: Shape, places: Array) -> tuple[Array, Array]:
        strides = np.cumprod((1, *grid[:0:-1]))[::-1]
        step = 2 ** (level + 1) if self.decimated else 1
        own = (places @ strides)[:, None] + self.offsets(level, len(grid)) @ strides
        return own, places // step * step @ strides
