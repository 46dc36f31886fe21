"""Linear maps from a scene to the data that it would give without noise.

A scene lies on a periodic grid. Arrays may have leading axes, such as bands, before the grid's.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from deflou.core import grid as fourier
from deflou.core.arrays import Array, Precision, Shape, beside, precision_of
from deflou.core.gains import transfer
from deflou.core.grid import Frame


class Operator(ABC):
    """A linear map with its adjoint, and the convolution that is most like it.

    Attributes
    ----------
    frame : Frame
        ``frame.grid`` is the scene's shape, and ``frame.shape`` that of the data.
    """

    frame: Frame

    @abstractmethod
    def forward(self, scene: Array) -> Array:
        """Return the data that `scene` would give."""

    @abstractmethod
    def adjoint(self, data: Array) -> Array:
        """Apply the transpose, which sends data back to where their light came from."""

    @abstractmethod
    def circulant(self, grid: Shape, dtype: Precision) -> Array:
        """Return the gain of the nearest convolution, on the half spectrum of any `grid`."""

    @abstractmethod
    def magnitude(self) -> Operator:
        """Return the operator whose entries are the absolute values of this one's."""

    def from_modes(self, modes: Array) -> Array:
        """Apply `forward` to a scene given by its half spectrum, which may be overwritten."""
        return self.forward(fourier.inverse(modes, self.frame.grid))

    def to_modes(self, data: Array) -> Array:
        """Return the half spectrum of `adjoint`."""
        return fourier.forward(self.adjoint(data), len(self.frame.grid))


@dataclass(frozen=True, eq=False)
class Blur(Operator):
    """Convolution on the grid, seen within the frame only. The PSF's origin is at ``n // 2``."""

    psf: Array
    frame: Frame
    _gains: dict[Precision, tuple[Array, Array]] = field(
        default_factory=dict, init=False, repr=False
    )

    def forward(self, scene: Array) -> Array:
        return self.from_modes(fourier.forward(scene, self.psf.ndim))

    def adjoint(self, data: Array) -> Array:
        return fourier.inverse(self.to_modes(data), self.frame.grid)

    def from_modes(self, modes: Array) -> Array:
        gain, _ = self._gain_and_conjugate(precision_of(modes))
        modes *= beside(gain, modes)
        return self.frame.inverse(modes)

    def to_modes(self, data: Array) -> Array:
        _, conjugate = self._gain_and_conjugate(precision_of(data))
        modes = self.frame.forward(data)
        modes *= beside(conjugate, modes)
        return modes

    def circulant(self, grid: Shape, dtype: Precision) -> Array:
        if grid == self.frame.grid:
            return self._gain_and_conjugate(dtype)[0]
        return transfer(self.psf, grid, dtype)

    def magnitude(self) -> Blur:
        return self if self.psf.min() >= 0 else replace(self, psf=abs(self.psf))

    def _gain_and_conjugate(self, dtype: Precision) -> tuple[Array, Array]:
        if dtype not in self._gains:
            gain = transfer(self.psf, self.frame.grid, dtype)
            self._gains[dtype] = gain, gain.conj()
        return self._gains[dtype]


@dataclass(frozen=True, eq=False)
class MixedBlur(Operator):
    """From components to bands: each band sees a row of `matrix`, through its own blur."""

    blurs: Sequence[Operator]
    matrix: Array
    frame: Frame

    def forward(self, scene: Array) -> Array:
        mixed = np.tensordot(self.matrix.astype(scene.dtype), scene, 1)
        return np.array([blur.forward(band) for blur, band in zip(self.blurs, mixed, strict=True)])

    def adjoint(self, data: Array) -> Array:
        bands = [blur.adjoint(band) for blur, band in zip(self.blurs, data, strict=True)]
        return np.tensordot(self.matrix.T.astype(data.dtype), bands, 1)

    def circulant(self, grid: Shape, dtype: Precision) -> Array:
        """Return each band's gain; `matrix` is not part of it."""
        return np.array([blur.circulant(grid, dtype) for blur in self.blurs])

    def magnitude(self) -> MixedBlur:
        blurs = [blur.magnitude() for blur in self.blurs]
        return MixedBlur(blurs, abs(self.matrix), self.frame)
