"""The gains of convolutions, which are products at each frequency."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike
from scipy import fft

from deflou.core.arrays import Array, Shape, namespace
from deflou.core.grid import along, frequencies, inverse


def transfer(psf: Array, grid: Shape, dtype: DTypeLike = np.float64) -> Array:
    """Return the PSF's complex gain on the half spectrum of `grid`.

    The axes are transformed one at a time, so that a small PSF costs little. One that is larger
    than the grid wraps around it.
    """
    gain = psf.astype(dtype)
    for axis in reversed(range(psf.ndim)):
        length, size = gain.shape[axis], grid[axis]
        wrapped = np.zeros((*gain.shape[:axis], size, *gain.shape[axis + 1 :]), gain.dtype)
        origin = length // 2
        for start in range(origin % size - size, length, size):  # one turn around the grid each
            part = gain[along(axis, slice(max(start, 0), start + size))]
            first = max(-start, 0)
            wrapped[along(axis, slice(first, first + part.shape[axis]))] += part
        transform = fft.rfft if axis == psf.ndim - 1 else fft.fft
        gain = transform(wrapped, axis=axis, overwrite_x=True)
    return gain


def common_psf(kernels: Sequence[Array], shares: Array) -> Array:
    """Return the PSF whose squared gain is the mean of the kernels', each with its share."""
    radii = np.max([kernel.shape for kernel in kernels], 0) // 2 + 4
    grid = tuple((4 * radii).tolist())
    power = np.tensordot(shares, [squared(transfer(kernel, grid)) for kernel in kernels], 1)
    psf = fft.fftshift(inverse(np.sqrt(power) + 0j, grid))
    psf = psf[tuple(slice(r, 3 * r + 1) for r in radii)]
    return np.asarray(psf / psf.sum())


def squared(gain: Array) -> Array:
    """Return the squared modulus, in any library."""
    if isinstance(gain, np.ndarray) and gain.dtype.kind != "c":
        return gain**2
    xp = namespace(gain)
    power: Array = xp.real(gain) ** 2 + xp.imag(gain) ** 2
    return power


def blob(width: float, grid: Shape, dtype: DTypeLike = np.float64) -> Array:
    """Return the real gain of a sampled Gaussian of unit sum; a `width` of 0 is a single pixel."""
    offsets = np.arange(-int(5 * width), int(5 * width) + 1)
    line = np.exp(-0.5 * (offsets / max(width, 1e-9)) ** 2)
    line /= line.sum()
    gains = (np.cos(2 * np.pi * f[..., None] * offsets) @ line for f in frequencies(grid))
    return np.asarray(reduce(np.multiply, (gain.astype(dtype) for gain in gains)))
