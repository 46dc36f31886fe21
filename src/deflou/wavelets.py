"""The undecimated wavelet transform as a bank of filters, for any shape and number of axes."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from deflou.arrays import Array, Shape
from deflou.errors import InputError
from deflou.grid import frequencies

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
        """The offsets and weights of a level's filter along one axis, centred on its energy."""
        taps = np.ones(1)
        for j in range(level):
            stage = self._filters[high if j == level - 1 else 0]
            taps = np.convolve(taps, np.trim_zeros(np.kron(stage, np.eye(2**j)[0]), "b"))
        offsets = np.arange(len(taps))
        return offsets - int(np.average(offsets, weights=taps**2) + 0.51), taps

    def radius(self, level: int) -> int:
        """How far from a coefficient its filter has weight to speak of."""
        lines = (self.taps(level, high) for high in (0, 1))
        return max(int(abs(x[abs(taps) > 0.02 * abs(taps).max()]).max()) for x, taps in lines)

    def gain(self, level: int, orientation: Orientation, grid: Shape, dtype: DTypeLike) -> Array:
        """A sub-band's complex gain on the half spectrum; its adjoint is the conjugate."""
        lines = []
        for f, high in zip(frequencies(grid), orientation, strict=True):
            offsets, taps = self.taps(level, high)
            line = np.exp(-2j * np.pi * f[..., None] * offsets) @ taps
            lines.append(line.astype(np.result_type(dtype, np.complex64)))
        return reduce(np.multiply, lines)
