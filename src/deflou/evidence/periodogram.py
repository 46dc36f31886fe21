"""The data's power per frequency: all that a stationary Gaussian model sees of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy import fft, ndimage

from deflou.core.arrays import Array, Shape
from deflou.core.gains import squared, transfer
from deflou.core.grid import (
    Frequencies,
    along,
    forward,
    frequencies,
    half_shape,
    inverse,
    multiplicity,
    squared_length,
)
from deflou.measurement.observation import Observation

_TAPER = 0.12  # the share of each axis over which a real edge fades out


@dataclass(frozen=True, eq=False)
class Periodogram:
    """Groups of Fourier modes; within a group, all have one variance under any model.

    Attributes
    ----------
    frequencies : tuple of ndarray
        Broadcastable to the shape of the other arrays.
    gain : ndarray
        The PSF's squared gain.
    power : ndarray
        The sum of the squares of the group's modes, under the unitary transform.
    count : ndarray
        How many independent real modes the group holds.
    grid : tuple of int
        The grid that was transformed.
    """

    frequencies: Frequencies
    gain: Array
    power: Array
    count: Array
    grid: Shape

    @classmethod
    def exact(cls, data: Array, psf: Array, with_mean: bool) -> Periodogram:
        """Transform periodic data; zero frequency counts only `with_mean`."""
        count = multiplicity(data.shape).copy()
        count.flat[0] = with_mean
        power = squared(forward(data, data.ndim)) * count / data.size
        gain = squared(transfer(psf, data.shape))
        return cls(frequencies(data.shape), gain, power, count, data.shape)

    @classmethod
    def whittle(cls, tiles: Sequence[Observation]) -> Periodogram:
        """Sum over tiles of one shape, less their means; real edges and wide holes are tapered."""
        first = tiles[0]
        shape = first.data.shape
        grid = shape if first.periodic else tuple(fft.next_fast_len(n, True) for n in shape)
        edges = edge_taper(shape, first.periodic)
        power = np.zeros(half_shape(grid))
        second, fourth = 0.0, 0.0  # the sums of these powers of the windows
        for tile in tiles:
            window = edges if tile.bad is None else edges * around_holes(tile.bad)
            tapered = window * (tile.data - np.vdot(window, tile.data) / window.sum())
            padded = np.pad(tapered, [(0, g - n) for g, n in zip(grid, shape, strict=True)])
            power += squared(forward(padded, len(grid)))
            second = second + np.vdot(window, window)
            fourth = fourth + np.sum(window**2 * window**2)
        count = multiplicity(grid) * (second**2 / fourth / np.prod(grid))
        count.flat[0] = 0
        result = cls(frequencies(grid), np.ones(1), power * count / second, count, grid)
        return result.blurred_by(first.psf, None if first.periodic else shape)

    def blurred_by(self, psf: Array, tapered: Shape | None) -> Periodogram:
        """Take the gain of `psf`, as it shows through the taper of a frame of that shape."""
        if tapered is None:
            return replace(self, gain=squared(transfer(psf, self.grid)))
        # A taper multiplies autocorrelations, which fills the zeros of the gain a little.
        wide = tuple(fft.next_fast_len(2 * n - 1, True) for n in psf.shape)
        lags = fft.fftshift(inverse(squared(transfer(psf, wide)).astype(complex), wide))
        for axis, n in enumerate(tapered):
            own = fft.irfft(squared(fft.rfft(_taper(n), 2 * n)))
            distance = np.minimum(abs(np.arange(wide[axis]) - wide[axis] // 2), n)
            np.moveaxis(lags, axis, -1)[...] *= own[distance] / own[0]
        return replace(self, gain=np.maximum(transfer(lags, self.grid).real, 0))

    def folded(self) -> Periodogram:
        """Merge mirror images along the axes where the gain is even; for even spectra only."""
        result = self
        for axis in range(len(self.grid) - 1):
            result = result._folded_along(axis)
        return result

    def _folded_along(self, axis: int) -> Periodogram:
        n = self.grid[axis]
        half = along(axis, slice(n // 2 + 1))
        ahead = along(axis, slice(1, (n + 1) // 2))
        behind = along(axis, slice(n - 1, n // 2, -1))
        gain = self.gain
        if n <= 2 or (abs(gain[ahead] - gain[behind]) > 1e-9 * gain[ahead] + 1e-30).any():
            return self
        power = self.power[half].copy()
        count = self.count[half].copy()
        power[ahead] += self.power[behind]
        count[ahead] += self.count[behind]
        lines = tuple(f[half] for f in self.frequencies)
        return Periodogram(lines, gain[half], power, count, self.grid)

    def pooled(self) -> Periodogram:
        """Merge the modes of similar radius and gain; for radial spectra only."""
        if len(self.grid) == 3:
            radii = [self.frequencies[0] ** 2, squared_length(self.frequencies[1:])]
            bins_per_log = 2.0
        else:
            radii = [squared_length(self.frequencies)]
            bins_per_log = 4.5
        key = (8 - 2 * np.log((self.gain + 1e-14).astype(np.float32))).clip(0, 79).astype(np.intp)
        for radius in radii:
            key = key * 96 + (-bins_per_log * np.log(radius + 1e-9)).astype(np.intp)
        key = key.ravel()
        count = np.bincount(key, self.count.ravel())
        kept = count > 0

        def total(values: Array) -> Array:
            return np.bincount(key, values.ravel())[kept]

        *axial, lateral = (np.sqrt(total(r * self.count) / count[kept]) for r in radii)
        lines = (*axial, *[np.zeros(1)] * (len(self.grid) - len(radii)), lateral)
        gain = total(self.gain * self.count) / count[kept]
        return Periodogram(lines, gain, total(self.power), count[kept], self.grid)

    @cached_property
    def variance(self) -> float:
        """The data's variance per pixel."""
        return float(self.power.sum()) / self._modes

    def log_likelihood(self, variance: Array) -> float:
        """Return the log density of the modes, given the variance in each group."""
        terms = self.count * np.log(2 * np.pi * variance) + self.power / variance
        return -0.5 * float(terms.sum())

    def average(self, spectrum: Array) -> float:
        """Return the pixel variance that a spectrum implies, given at every group."""
        return float(np.vdot(spectrum, self.count)) / self._modes

    @cached_property
    def _modes(self) -> float:
        return float(self.count.sum())


def edge_taper(shape: Shape, periodic: bool) -> Array:
    """Return a window that fades real edges out."""
    return reduce(np.multiply.outer, [np.ones(n) if periodic else _taper(n) for n in shape])


def _taper(n: int) -> Array:
    distance = np.minimum(np.arange(n), np.arange(n)[::-1]) + 0.5
    width = max(_TAPER * n, min(8, n / 2))
    return np.sin(np.pi / 2 * np.minimum(distance / width, 1)) ** 2


def around_holes(bad: Array) -> Array:
    """Return a window that fades wide holes out, unless they are nearly all there is."""
    wide = ndimage.uniform_filter(bad.astype(np.float32), 9) > 0.6
    if not wide.any() or wide.mean() > 0.9:
        return np.ones(1)
    window: Array = ndimage.gaussian_filter(1.0 - ndimage.maximum_filter(wide, 7), 3) + 1e-9
    return window
