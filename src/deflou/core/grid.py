"""Frequencies, Fourier transforms, and the frame's place on a periodic grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from math import prod
from typing import cast

import numpy as np
from array_api_compat import device
from numpy.typing import DTypeLike
from scipy import fft

from deflou.core.arrays import Array, Index, Region, Shape, namespace, result_type
from deflou.core.threads import workers

Frequencies = tuple[Array, ...]
#: Frames and tiles start at multiples of this, so that a network's strides fall alike in all.
ALIGNMENT = 8


def frequencies(grid: Shape, dtype: DTypeLike = np.float64) -> Frequencies:
    """Return cycles per pixel along each axis, shaped to broadcast over the half spectrum."""
    lines = [*map(fft.fftfreq, grid[:-1]), fft.rfftfreq(grid[-1])]
    return tuple(np.meshgrid(*[x.astype(dtype) for x in lines], indexing="ij", sparse=True))


def squared_length(coordinates: tuple[Array, ...]) -> Array:
    """Return the sum of the squares of coordinates that broadcast against each other."""
    return sum((x**2 for x in coordinates[1:]), coordinates[0] ** 2)


def whole(shape: Shape) -> Region:
    """Return the region that holds every pixel."""
    return tuple(slice(0, n) for n in shape)


def even_regions(shape: Shape, largest: Shape) -> Iterator[Region]:
    """Cut an array into blocks, none of which is much smaller than the others."""
    spans = []
    for n, side in zip(shape, largest, strict=True):
        count = -(-n // side)
        cuts = [n * number // count for number in range(count + 1)]
        spans.append([slice(*ends) for ends in pairwise(cuts)])
    return product(*spans)


def along(axis: int, part: int | slice) -> Index:
    """Return the index that takes `part` of one axis, and all of those before it."""
    return (*[slice(None)] * axis, part)


def box_means(values: Array, sides: Shape) -> Array:
    """Average over boxes. Where one sticks out of the frame, the missing pixels count as 0."""
    for axis, side in enumerate(sides):
        total = values[along(axis, slice(0, None, side))].astype(result_type(values.dtype))
        for first in range(1, side):
            part = values[along(axis, slice(first, None, side))]
            total[along(axis, slice(part.shape[axis]))] += part
        values = total
    return values / prod(sides)


def stretched(values: Array, shape: Shape) -> Array:
    """Bring the last axes to this shape, by repeating the middle of each."""
    for axis, n in enumerate(shape, values.ndim - len(shape)):
        repeats = np.ones(values.shape[axis], int)
        repeats[len(repeats) // 2] += n - len(repeats)
        values = np.repeat(values, repeats, axis)
    return values


def half_shape(grid: Shape) -> Shape:
    """Return the shape of the half spectrum of a real array."""
    return (*grid[:-1], grid[-1] // 2 + 1)


def origins(ndim: int) -> Index:
    """Return the index of zero frequency in each of a stack of spectra."""
    return (slice(None), *[0] * ndim)


def multiplicity(grid: Shape) -> Array:
    """Count the frequencies of the full spectrum that each one of the half spectrum stands for."""
    line = np.full(grid[-1] // 2 + 1, 2.0)
    line[0] = 1
    if grid[-1] % 2 == 0:
        line[-1] = 1
    return np.broadcast_to(line, half_shape(grid))


def spectral_mean(power: Array, grid: Shape) -> Array:
    """Return the pixel variance that a spectrum implies; leading axes are kept."""
    weights = multiplicity(grid)[(0,) * (len(grid) - 1)] / prod(grid)
    rows = power @ weights.astype(power.dtype)
    return np.asarray(rows.sum(tuple(range(1 - len(grid), 0)), dtype=float))


def _threads(size: int) -> int:
    return workers() if size > 1 << 17 else 1


def forward(x: Array, ndim: int) -> Array:
    """Return the half spectrum over the last `ndim` axes, not normalised, in any library."""
    axes = tuple(range(-ndim, 0))
    if isinstance(x, np.ndarray):
        return cast(Array, fft.rfftn(x, axes=axes, workers=_threads(x.size)))
    return namespace(x).fft.rfftn(x, axes=axes)


def inverse(modes: Array, grid: Shape) -> Array:
    """Undo `forward`. It may overwrite `modes`."""
    axes = tuple(range(-len(grid), 0))
    if not isinstance(modes, np.ndarray):
        return namespace(modes).fft.irfftn(modes, s=grid, axes=axes)
    threads = _threads(2 * modes.size)
    if len(grid) > 1:  # in place, which spares irfftn's temporary copy
        modes = fft.ifftn(modes, axes=axes[:-1], overwrite_x=True, workers=threads)
    return cast(Array, fft.irfft(modes, grid[-1], workers=threads))


def filtered(x: Array, gain: Array, grid: Shape) -> Array:
    """Multiply each frequency of `x` by `gain`."""
    return inverse(forward(x, len(grid)) * gain, grid)


@dataclass(frozen=True)
class Frame:
    """The observed pixels, amid a periodic grid whose margin holds the unseen scene."""

    shape: Shape
    grid: Shape

    @classmethod
    def around(cls, shape: Shape, margins: Shape) -> Frame:
        """Leave margins of at least these total widths, which also keep opposite edges apart."""
        apart = 16 if len(shape) < 3 else 6
        sizes = (n + max(m, min(apart, n // 2)) for n, m in zip(shape, margins, strict=True))
        return cls(shape, tuple(fft.next_fast_len(size, real=True) for size in sizes))

    @property
    def widths(self) -> list[tuple[int, int]]:
        """The margin before and after the frame along each axis."""
        widths = []
        for side, size in zip(self.shape, self.grid, strict=True):
            spare = size - side
            before = spare // 2
            if before >= ALIGNMENT:
                before = ALIGNMENT * round(before / ALIGNMENT)
            widths.append((before, spare - before))
        return widths

    @cached_property
    def region(self) -> Region:
        """Where the frame lies on the grid."""
        return tuple(slice(a, a + n) for (a, _), n in zip(self.widths, self.shape, strict=True))

    def crop(self, x: Array) -> Array:
        """Return the frame's part of an array on the grid; leading axes are kept."""
        leading = (slice(None),) * (x.ndim - len(self.shape))
        return x[leading + self.region]

    def pad(self, x: Array, value: float = 0.0) -> Array:
        """Return `x` on the grid, with `value` in the margin."""
        return x if self.shape == self.grid else np.pad(x, self.widths, constant_values=value)

    def forward(self, x: Array) -> Array:
        """Transform `x` padded with zeros, but not the lines that are all zero."""
        if self.shape == self.grid:
            return forward(x, x.ndim)
        if not isinstance(x, np.ndarray):
            padded = namespace(x).zeros(self.grid, dtype=x.dtype, device=device(x))
            padded[self.region] = x
            return forward(padded, x.ndim)
        threads = _threads(prod(self.grid))
        for axis in reversed(range(x.ndim)):
            lines = np.zeros((*x.shape[:axis], self.grid[axis], *x.shape[axis + 1 :]), x.dtype)
            lines[along(axis, self.region[axis])] = x
            transform = fft.rfft if axis == x.ndim - 1 else fft.fft
            x = transform(lines, axis=axis, overwrite_x=True, workers=threads)
        return x

    def inverse(self, modes: Array) -> Array:
        """Return the frame's part of `inverse`, without transforming the lines outside it."""
        if not isinstance(modes, np.ndarray):
            return self.crop(inverse(modes, self.grid))
        threads = _threads(prod(self.grid))
        for axis, n in enumerate(self.grid):
            transform = fft.irfft if axis == modes.ndim - 1 else fft.ifft
            lines = transform(modes, n, axis, overwrite_x=True, workers=threads)
            modes = lines[along(axis, self.region[axis])]
        return modes

    def extend(self, x: Array) -> Array:
        """Return `x` on the grid, with the mirror images of opposite edges fading together."""
        for axis, (before, after) in enumerate(self.widths):
            margin = before + after
            if not margin:
                continue
            lines = np.moveaxis(x, axis, -1)
            mirror = np.pad(np.arange(lines.shape[-1]), margin, "symmetric")
            fade = np.sin(np.pi / 2 * (np.arange(margin) + 0.5) / margin).astype(x.dtype) ** 2
            gap = lines[..., mirror[-margin:]] * (1 - fade) + lines[..., mirror[:margin]] * fade
            last, first = np.split(np.moveaxis(gap, -1, axis), [after], axis)
            x = np.concatenate([first, x, last], axis)
        return x
