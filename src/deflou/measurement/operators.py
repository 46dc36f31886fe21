"""Linear maps from a scene to the data that it would give without noise.

A scene lies on a periodic grid. Arrays may have leading axes, such as bands, before the grid's.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from deflou.core import grid as fourier
from deflou.core.arrays import Array, Precision, Shape, beside, kind_of, namespace, precision_of
from deflou.core.gains import squared, transfer
from deflou.core.grid import Frame
from deflou.psf import Grid

_NEGLIGIBLE = 1e-3  # the share of a PSF's norm by which a few terms may miss it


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

    def local_blurs(self, dtype: Precision) -> Iterator[tuple[Array, Operator]]:
        """If the blur varies, yield convolutions, each with its share at every pixel."""
        yield from ()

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
    _gains: dict[Hashable, tuple[Array, Array]] = field(
        default_factory=dict, init=False, repr=False
    )

    def forward(self, scene: Array) -> Array:
        return self.from_modes(fourier.forward(scene, self.psf.ndim))

    def adjoint(self, data: Array) -> Array:
        return fourier.inverse(self.to_modes(data), self.frame.grid)

    def from_modes(self, modes: Array) -> Array:
        gain, _ = self._gain_and_conjugate(modes)
        modes *= gain
        return self.frame.inverse(modes)

    def to_modes(self, data: Array) -> Array:
        _, conjugate = self._gain_and_conjugate(data)
        modes = self.frame.forward(data)
        modes *= conjugate
        return modes

    def circulant(self, grid: Shape, dtype: Precision) -> Array:
        if grid == self.frame.grid:
            return self._gain_and_conjugate(np.empty(0, dtype))[0]
        return transfer(self.psf, grid, dtype)

    def magnitude(self) -> Blur:
        return self if self.psf.min() >= 0 else replace(self, psf=abs(self.psf))

    def _gain_and_conjugate(self, like: Array) -> tuple[Array, Array]:
        if (kind := kind_of(like)) not in self._gains:
            gain = transfer(self.psf, self.frame.grid, precision_of(like))
            self._gains[kind] = beside(gain, like), beside(gain.conj(), like)
        return self._gains[kind]


@dataclass(frozen=True, eq=False)
class VaryingBlur(Operator):
    """Each point spreads by the grid's PSF at its place; `typical` stands for them all.

    The PSFs are sums of a few principal ones, so a few convolutions serve any number of nodes.
    """

    grid: Grid
    typical: Blur
    frame: Frame
    _terms: dict[Hashable, list[tuple[Array, Array]]] = field(
        default_factory=dict, init=False, repr=False
    )

    def forward(self, scene: Array) -> Array:
        terms = self._terms_for(scene)
        parts = (gain * fourier.forward(weight * scene, scene.ndim) for weight, gain in terms)
        return self.frame.inverse(reduce(add, parts))

    def adjoint(self, data: Array) -> Array:
        modes, grid = self.frame.forward(data), self.frame.grid
        terms = self._terms_for(data)
        conjugate = namespace(data).conj
        parts = (weight * fourier.inverse(conjugate(gain) * modes, grid) for weight, gain in terms)
        return reduce(add, parts)

    def circulant(self, grid: Shape, dtype: Precision) -> Array:
        return self.typical.circulant(grid, dtype)

    def magnitude(self) -> VaryingBlur:
        return self if self.grid.psfs.min() >= 0 else self._absolute

    def local_blurs(self, dtype: Precision) -> Iterator[tuple[Array, Operator]]:
        for share, psf in zip(self._shares(dtype), self.grid.nodes, strict=True):
            yield share, Blur(psf, self.frame)

    @cached_property
    def _absolute(self) -> VaryingBlur:
        absolute = self.grid.with_nodes(abs(self.grid.nodes))
        return VaryingBlur(absolute, self.typical.magnitude(), self.frame)

    def _shares(self, dtype: Precision) -> Iterator[Array]:
        sides = zip(self.frame.grid, self.frame.widths, strict=True)
        return self.grid.shares([np.arange(n, dtype=dtype) - before for n, (before, _) in sides])

    def _terms_for(self, like: Array) -> list[tuple[Array, Array]]:
        """Return each principal PSF's weight at every pixel, and its gain."""
        if (kind := kind_of(like)) not in self._terms:
            dtype = precision_of(like)
            amounts, psfs = _principal(self.grid.nodes)
            weights = np.zeros((len(psfs), *self.frame.grid), dtype)
            for share, own in zip(self._shares(dtype), amounts.astype(dtype), strict=True):
                weights += np.multiply.outer(own, share)
            gains = [transfer(psf, self.frame.grid, dtype) for psf in psfs]
            pairs = zip(weights, gains, strict=True)
            self._terms[kind] = [(beside(a, like), beside(b, like)) for a, b in pairs]
        return self._terms[kind]


def _principal(nodes: Array) -> tuple[Array, Array]:
    """Return each node's amounts of a few arrays, and those. The mean comes first, to keep flux."""
    flat = nodes.reshape(len(nodes), -1)
    mean = flat.mean(0)
    powers, amounts = np.linalg.eigh((flat - mean) @ (flat - mean).T)
    amounts = amounts[:, powers.cumsum() > len(nodes) * _NEGLIGIBLE**2 * (mean @ mean)]
    psfs = np.vstack([mean, amounts.T @ (flat - mean)]).reshape(-1, *nodes.shape[1:])
    return np.c_[np.ones(len(nodes)), amounts], psfs


def blur_of(psf: Array, grid: Grid | None, frame: Frame) -> Operator:
    """Return the operator of a PSF, or of the grid that it stands for."""
    return Blur(psf, frame) if grid is None else VaryingBlur(grid, Blur(psf, frame), frame)


@dataclass(frozen=True, eq=False)
class SampledBlurs(Operator):
    """From a plane to a stack of frames: each has its own kernel, and keeps every few pixels.

    The frames are periodic, and coarser than the grid by a whole factor.
    """

    kernels: Sequence[Array]
    shares: Array
    frame: Frame
    _gains: dict[Precision, Array] = field(default_factory=dict, init=False, repr=False)

    @property
    def upsample(self) -> int:
        """How many of the grid's pixels span one of a frame's."""
        return self.frame.grid[0] // self.frame.shape[0]

    def forward(self, scene: Array) -> Array:
        modes, step = fourier.forward(scene, 2), self.upsample
        frames = (fourier.inverse(gain * modes, self.frame.grid) for gain in self._in(scene))
        return np.array([frame[::step, ::step] for frame in frames])

    def adjoint(self, data: Array) -> Array:
        return fourier.inverse(self.to_modes(data), self.frame.grid)

    def to_modes(self, data: Array) -> Array:
        spread = np.zeros(self.frame.grid, data.dtype)

        def modes(gain: Array, frame: Array) -> Array:
            spread[:: self.upsample, :: self.upsample] = frame
            return np.asarray(gain.conj() * fourier.forward(spread, 2))

        return reduce(np.add, map(modes, self._in(data), data, strict=True))

    def circulant(self, grid: Shape, dtype: Precision) -> Array:
        """Return the root of the frames' mean squared gain, each with its share."""
        powers = [squared(transfer(kernel, grid, dtype)) for kernel in self.kernels]
        return np.sqrt(np.tensordot(self.shares.astype(dtype), powers, 1))

    def magnitude(self) -> SampledBlurs:
        return replace(self, kernels=[abs(kernel) for kernel in self.kernels])

    def _in(self, like: Array) -> Array:
        dtype = precision_of(like)
        if dtype not in self._gains:
            self._gains[dtype] = np.array(
                [transfer(x, self.frame.grid, dtype) for x in self.kernels]
            )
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
