"""Frequencies, Fourier transforms, and the frame's place on a periodic grid."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import fft

from deflou.core.arrays import Array, Region, Shape, namespace
from deflou.core.threads import workers

Frequencies = tuple[Array, ...]


def frequencies(grid: Shape, dtype: DTypeLike = np.float64) -> Frequencies:
    """Cycles per pixel along each axis, shaped to broadcast over the half spectrum."""
    lines = [*map(fft.fftfreq, grid[:-1]), fft.rfftfreq(grid[-1])]
    return tuple(np.meshgrid(*[x.astype(dtype) for x in lines], indexing="ij", sparse=True))


def whole(shape: Shape) -> Region:
    """The region that holds every pixel."""
    return tuple(slice(0, n) for n in shape)


def half_shape(grid: Shape) -> Shape:
    """The shape of the half spectrum of a real array."""
    return (*grid[:-1], grid[-1] // 2 + 1)


def origins(ndim: int) -> tuple[Any, ...]:
    """The index of zero frequency in each of a stack of spectra."""
    return (slice(None), *[0] * ndim)


def multiplicity(grid: Shape) -> Array:
    """How many frequencies of the full spectrum each one of the half spectrum stands for."""
    line = np.full(grid[-1] // 2 + 1, 2.0)
    line[0], line[-1] = 1, 1 + (grid[-1] % 2 and grid[-1] > 1)
    return np.broadcast_to(line, half_shape(grid))


def spectral_mean(power: Array, grid: Shape) -> Array:
    """The pixel variance that a spectrum implies; leading axes are kept."""
    weights = multiplicity(grid)[(0,) * (len(grid) - 1)] / prod(grid)
    return (power @ weights.astype(power.dtype)).sum(tuple(range(1 - len(grid), 0)), dtype=float)


def _threads(size: int) -> int:
    return workers() if size > 1 << 17 else 1


def forward(x: Any, ndim: int) -> Any:
    """The half spectrum over the last `ndim` axes, not normalised."""
    axes = tuple(range(-ndim, 0))
    if isinstance(x, np.ndarray):
        return fft.rfftn(x, axes=axes, workers=_threads(x.size))
    return namespace(x).fft.rfftn(x, axes=axes)


def inverse(modes: Any, grid: Shape) -> Any:
    """Undo `forward`. It may overwrite `modes`."""
    axes = tuple(range(-len(grid), 0))
    if not isinstance(modes, np.ndarray):
        return namespace(modes).fft.irfftn(modes, s=grid, axes=axes)
    threads = _threads(2 * modes.size)
    if len(grid) > 1:  # in place, which spares irfftn's temporary copy
        modes = fft.ifftn(modes, axes=axes[:-1], overwrite_x=True, workers=threads)
    return fft.irfft(modes, grid[-1], workers=threads)


def filtered(x: Any, gain: Any, grid: Shape) -> Any:
    """`x` with each frequency multiplied by `gain`."""
    return inverse(forward(x, len(grid)) * gain, grid)


@dataclass(frozen=True)
class Frame:
    """The observed pixels, centred on a periodic grid whose margin holds the unseen scene."""

    shape: Shape
    grid: Shape

    @classmethod
    def around(cls, shape: Shape, margins: Shape) -> "Frame":
        """With margins of at least these total widths, which also keep opposite edges apart."""
        apart = 16 if len(shape) < 3 else 6
        sizes = (n + max(m, min(apart, n // 2)) for n, m in zip(shape, margins, strict=True))
        return cls(shape, tuple(fft.next_fast_len(size, real=True) for size in sizes))

    @property
    def widths(self) -> list[tuple[int, int]]:
        """The margin before and after the frame along each axis."""
        spare = [g - n for n, g in zip(self.shape, self.grid, strict=True)]
        return [(m // 2, m - m // 2) for m in spare]

    @cached_property
    def region(self) -> Region:
        return tuple(slice(a, a + n) for (a, _), n in zip(self.widths, self.shape, strict=True))

    def crop(self, x: Any) -> Any:
        """The frame's part of an array on the grid; leading axes are kept."""
        return x[(..., *self.region)]

    def pad(self, x: Array, value: float = 0.0) -> Array:
        """`x` on the grid, with `value` in the margin."""
        return x if self.shape == self.grid else np.pad(x, self.widths, constant_values=value)

    def forward(self, x: Array) -> Array:
        """`forward` of `x` padded with zeros, without transforming the lines that are all zero."""
        for axis in reversed(range(x.ndim)):
            lines = np.zeros((*x.shape[:axis], self.grid[axis], *x.shape[axis + 1 :]), x.dtype)
            lines[(slice(None),) * axis + (self.region[axis],)] = x
            transform = fft.rfft if axis == x.ndim - 1 else fft.fft
            x = transform(lines, axis=axis, overwrite_x=True, workers=_threads(prod(self.grid)))
        return x

    def inverse(self, modes: Array) -> Array:
        """The frame's part of `inverse`, without transforming the lines outside it."""
        for axis, n in enumerate(self.grid):
            transform = fft.irfft if axis == modes.ndim - 1 else fft.ifft
            lines = transform(modes, n, axis, overwrite_x=True, workers=_threads(prod(self.grid)))
            modes = lines[(slice(None),) * axis + (self.region[axis],)]
        return modes

    def extend(self, x: Array) -> Array:
        """`x` on the grid, with the mirror images of opposite edges fading into each other."""
        for axis, (before, after) in enumerate(self.widths):
            if margin := before + after:
                lines = np.moveaxis(x, axis, -1)
                mirror = np.pad(np.arange(lines.shape[-1]), margin, "symmetric")
                fade = np.sin(np.pi / 2 * (np.arange(margin) + 0.5) / margin).astype(x.dtype) ** 2
                gap = lines[..., mirror[-margin:]] * (1 - fade) + lines[..., mirror[:margin]] * fade
                last, first = np.split(np.moveaxis(gap, -1, axis), [after], axis)
                x = np.concatenate([first, x, last], axis)
        return x
