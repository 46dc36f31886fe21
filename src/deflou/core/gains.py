"""Convolutions, which are products at each frequency."""

from functools import reduce

import numpy as np
from numpy.typing import DTypeLike
from scipy import fft

from deflou.core.arrays import Array, Shape
from deflou.core.grid import frequencies


def transfer(psf: Array, grid: Shape, dtype: DTypeLike = np.float64) -> Array:
    """The PSF's complex gain on the half spectrum of `grid`; its adjoint is the conjugate.

    The axes are transformed one at a time, so that a small PSF costs little. One that is larger
    than the grid wraps around it.
    """
    gain = psf.astype(dtype)
    for axis in reversed(range(psf.ndim)):
        lines, size = gain.swapaxes(0, axis), grid[axis]
        wrapped = np.zeros((*gain.shape[:axis], size, *gain.shape[axis + 1 :]), gain.dtype)
        origin = len(lines) // 2
        for start in range(origin % size - size, len(lines), size):  # one turn around the grid each
            part, first = lines[max(start, 0) : start + size], max(-start, 0)
            wrapped.swapaxes(0, axis)[first : first + len(part)] += part
        transform = fft.rfft if axis == psf.ndim - 1 else fft.fft
        gain = transform(wrapped, axis=axis, overwrite_x=True)
    return gain


def squared(gain: Array) -> Array:
    """The squared modulus."""
    return gain.real**2 + gain.imag**2 if np.iscomplexobj(gain) else gain**2


def blob(width: float, grid: Shape, dtype: DTypeLike = np.float64) -> Array:
    """The real gain of a sampled Gaussian of unit sum; a `width` of 0 is a single pixel."""
    offsets = np.arange(-int(5 * width), int(5 * width) + 1)
    line = np.exp(-0.5 * (offsets / max(width, 1e-9)) ** 2)
    gains = (np.cos(2 * np.pi * f[..., None] * offsets) @ line for f in frequencies(grid))
    return reduce(np.multiply, ((gain / line.sum()).astype(dtype) for gain in gains))
