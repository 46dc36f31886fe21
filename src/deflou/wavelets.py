"""The undecimated wavelet transform as a bank of filters, for any shape and number of axes."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, reduce
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from deflou.core.arrays import Array, Precision, Shape
from deflou.core.errors import InputError
from deflou.core.grid import frequencies

Orientation = tuple[int, ...]  # 1 along the axes where the filter takes differences


def orientations(ndim: int) -> list[Orientation]:
    return list(product((0, 1), repeat=ndim))[1:]


@dataclass(frozen=True)
class Wavelet:
    """A discrete wavelet of PyWavelets. Level 1 is the finest."""

    name: str = "haar"

    @cached_property
    def _filters(self) -> list[Array]:
        import pywt

        if self.name not in pywt.wavelist(kind="discrete"):
            raise InputError(f"wavelet must name a discrete one, such as haar; got {self.name!r}")
        return [np.array(taps) for taps in pywt.Wavelet(self.name).filter_bank[:2]]

    def taps(self, level: int, high: int) -> tuple[Array, Array]:
        """Return the offsets and weights of a level's filter in 1-D, centred on its energy."""
        taps = np.ones(1)
        for j in range(level):
            stage = self._filters[high if j == level - 1 else 0]
            taps = np.convolve(taps, np.trim_zeros(np.kron(stage, np.eye(2**j)[0]), "b"))
        offsets = np.arange(len(taps))
        return offsets - int(np.average(offsets, weights=taps**2) + 0.51), taps

    def radius(self, level: int) -> int:
        """Return how far from a coefficient its filter has weight to speak of."""
        return _radius(self, level)

    def gain(self, level: int, orientation: Orientation, grid: Shape, dtype: DTypeLike) -> Array:
        """Return a sub-band's complex gain on the half spectrum; its adjoint is the conjugate."""
        lines = _lines(self, level, orientation, grid, np.result_type(dtype, np.complex64))
        return reduce(np.multiply, lines, np.ones(1, np.float32))


@cache
def _radius(wavelet: Wavelet, level: int) -> int:
    lines = (wavelet.taps(level, high) for high in (0, 1))
    return max(int(abs(x[abs(taps) > 0.02 * abs(taps).max()]).max()) for x, taps in lines)


@lru_cache(128)
def _lines(
    wavelet: Wavelet, level: int, way: Orientation, grid: Shape, dtype: Precision
) -> list[Array]:
    filters = zip(frequencies(grid), (wavelet.taps(level, high) for high in way), strict=True)
    return [
        (np.exp(-2j * np.pi * f[..., None] * at) @ taps).astype(dtype) for f, (at, taps) in filters
    ]
