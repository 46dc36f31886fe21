"""The exact inverse of a stationary matrix on a strip that runs all round a periodic grid.

A Fourier transform along the strip leaves one Toeplitz matrix across it at each frequency.
Levinson's recursion finds the first column of each inverse, and Gohberg and Semencul's formula
applies the inverse from that column by convolutions.
"""

import numpy as np
from scipy import fft

from deflou.core.arrays import Array

_RIDGE = 1e-10  # of the diagonal; the formula loses as many digits as the condition number has


class Strip:
    """The pixels with these consecutive `lines` along `axis`, and a matrix of these `lags`."""

    def __init__(self, lags: Array, axis: int, lines: Array) -> None:
        self.axis, self.lines = axis, lines
        self.width = len(lines)
        self.padded = fft.next_fast_len(2 * self.width - 1)
        first_column = self._along(lags, np.arange(self.width))
        first_column[..., 0] += _RIDGE * lags.flat[0]
        whitening = _levinson(first_column)
        backwards = np.zeros_like(whitening)
        backwards[..., 1:] = whitening[..., :0:-1].conj()
        self.filters = fft.fft([whitening, backwards], self.padded)

    def add_solution(self, target: Array, total: Array) -> None:
        """Solve for the strip's part of `target`, and add the result to `total`."""
        modes = fft.fft(self._along(target, self.lines), self.padded)
        whitened = fft.ifft(self.filters.conj() * modes)[..., : self.width]
        first, second = self.filters * fft.fft(whitened, self.padded)
        solution = fft.ifft(first - second)[..., : self.width]
        lines = np.moveaxis(total, self.axis, -1)
        others = lines.shape[:-1]
        lines[..., self.lines] += (
            fft.irfftn(solution, others, range(len(others))) if others else solution.real
        )

    def _along(self, values: Array, lines: Array) -> Array:
        """Transform these lines along the strip, and put the axis across it last."""
        strip = np.moveaxis(values.take(lines, self.axis), self.axis, -1)
        modes: Array = fft.rfftn(strip, axes=range(strip.ndim - 1)) if strip.ndim > 1 else strip
        return modes


def _levinson(column: Array) -> Array:
    """Return the prediction-error filter of unit variance, for each Hermitian Toeplitz matrix."""
    taps = np.zeros_like(column)
    taps[..., 0] = 1
    variance = column[..., 0].real
    for order in range(1, column.shape[-1]):
        reflection = -np.sum(taps[..., :order] * column[..., order:0:-1], -1) / variance
        taps[..., : order + 1] += reflection[..., None] * taps[..., order::-1].conj()
        variance = variance * (1 - abs(reflection) ** 2)
    whitening: Array = taps / np.sqrt(variance)[..., None]
    return whitening
