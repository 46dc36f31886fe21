"""The image of a source at any place and of any small width, in a box about its pixel.

The PSF is moved and widened by a filter of nine taps along each axis, which has the first nine
moments of the source's Gaussian. For a point this is Lagrange's interpolation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.grid import along
from deflou.measurement.observation import reach
from deflou.points.records import Points
from deflou.psf import Grid

#: The axes along which an image is derived, in order.
Term = tuple[int, ...]

_LARGEST_RADII = {1: 256, 2: 24, 3: 8}
_REACH = 4
_ORDERS = np.arange(2 * _REACH + 1)
_FROM_MOMENTS = np.linalg.inv(np.vander(np.arange(-_REACH, _REACH + 1.0), increasing=True))
_KNEE = 0.005  # the share of the PSF's peak below which its stretch is linear
_WIDEST = 2.5  # the variance that so few taps can give


def taps(points: Points, derivative: int = 0) -> Array:
    """Return the filters, of shape (axes, sources, taps), or their derivative by the place."""
    offset = (points.place - points.pixel).T
    variance = np.clip(points.variance.T, -_WIDEST, _WIDEST)
    moments = [np.ones_like(offset), offset]
    for order in _ORDERS[2:]:
        moments.append(offset * moments[-1] + (order - 1) * variance * moments[-2])
    values = np.stack(moments, -1)
    for _ in range(derivative):
        values = _ORDERS * np.roll(values, 1, -1)
    filters: Array = values @ _FROM_MOMENTS
    return filters


def _filtered(cores: Array, filters: Sequence[Array], terms: Sequence[Term]) -> Array:
    """Filter along each axis, with the derivative of the order in which a term names that axis.

    There is one of the `cores` for all sources, or one for each. The result has the shape
    (sources, terms, pixels). Terms share the work on their first axes.
    """
    partial: dict[Term, Array] = {(): cores}
    for axis, n in enumerate(cores.shape[1:]):
        lags = np.subtract.outer(np.arange(n - 2 * _REACH), np.arange(n)).T + 2 * _REACH
        reached = (lags >= 0) & (lags <= 2 * _REACH)
        matrices = [each[axis].take(lags, 1, mode="clip") * reached for each in filters]
        further = {}
        for term in {tuple(a for a in whole if a <= axis) for whole in terms}:
            before = partial[tuple(a for a in term if a < axis)]
            lines = before.reshape(len(before), n, -1).swapaxes(1, 2)  # the axis goes to the end
            further[term] = lines @ matrices[term.count(axis)]
        partial = further
    return np.stack([partial[term].reshape(filters[0].shape[1], -1) for term in terms], 1)


@dataclass(frozen=True, eq=False)
class Stamps:
    """A PSF's boxes, which reach about two FWHM from their middle. Each is flattened.

    With a `grid`, each source has the PSF of its place.
    """

    psf: Array
    grid: Grid | None = None

    @cached_property
    def radii(self) -> Array:
        """How far a box reaches along each axis."""
        core = np.array(reach(self.psf**2, 0.01))
        radii: Array = np.clip(core + np.minimum(core + 2, 8), 4, _LARGEST_RADII[self.psf.ndim])
        return radii

    @cached_property
    def offsets(self) -> Array:
        """The coordinates of a box's pixels, of shape (pixels, axes)."""
        offsets: Array = np.indices(self.shape).reshape(len(self.shape), -1).T - self.radii
        return offsets

    @property
    def shape(self) -> Shape:
        """The shape of a box."""
        return tuple((2 * self.radii + 1).tolist())

    @cached_property
    def centred(self) -> Array:
        """The image of a point at the centre of its pixel."""
        return self._cut(self.psf, self.radii).ravel()

    @property
    def matched(self) -> Array:
        """The filter that finds a point on any level, in the shape of a box."""
        kernel: Array = self.centred - self.centred.mean()
        return kernel.reshape(self.shape)

    @cached_property
    def variances(self) -> Array:
        """Those of the PSF's core along each axis; the square of a Gaussian has half its own."""
        weights = self.centred**2
        mean = np.average(self.offsets, 0, weights)
        variances: Array = 2 * np.average((self.offsets - mean) ** 2, 0, weights)
        return np.maximum(variances, 0.3)

    @property
    def pairs(self) -> list[Term]:
        """The pairs of axes, as the second derivatives follow each other."""
        return list(combinations_with_replacement(range(self.psf.ndim), 2))

    def images(self, points: Points, order: int) -> Array:
        """Return the images of unit flux, and their derivatives by the place up to this order.

        The shape is (sources, terms, pixels).
        """
        filters = [taps(points, derivative) for derivative in range(order + 1)]
        terms = [(), *((axis,) for axis in range(self.psf.ndim)), *self.pairs]
        images = _filtered(
            self._cores(points), filters, [term for term in terms if len(term) <= order]
        )
        if self.is_aliased:
            images[:, 0] += self.aliases(points)
        return images

    @cached_property
    def is_aliased(self) -> bool:
        """Whether the PSF is smoother in a logarithmic stretch, as an undersampled one is."""
        logs = _stretched(self._core[None])[0]
        ratio = np.sinh(logs)
        plain = stretched = 0.0
        for axis in range(ratio.ndim):
            slope = np.hypot(1, ratio[along(axis, slice(_REACH, -_REACH))])
            plain += np.sum(np.diff(ratio, 2 * _REACH, axis) ** 2)
            stretched += np.sum((slope * np.diff(logs, 2 * _REACH, axis)) ** 2)
        return bool(stretched < plain)

    def aliases(self, points: Points) -> Array:
        """Return what interpolation in that stretch adds to each image. It changes no flux."""
        filters = [taps(Points.at(points.place))]
        cores = self._cores(points)
        plain = _filtered(cores, filters, [()])[:, 0]
        better = np.sinh(_filtered(_stretched(cores), filters, [()])[:, 0])
        aliases: Array = better * (plain.sum(1) / better.sum(1))[:, None] - plain
        return aliases

    def moved(self, images: Array, shifts: Array) -> Array:
        """Return the sources' images as they fall in the boxes that lie `shifts` away."""
        at = self.offsets + (self.radii + shifts)[:, None]
        inside = ((at >= 0) & (at < self.shape)).all(-1)
        index = np.ravel_multi_index(tuple(np.moveaxis(at, -1, 0)), self.shape, "clip")
        moved: Array = np.take_along_axis(images, index[:, None], 2) * inside[:, None]
        return moved

    @cached_property
    def _core(self) -> Array:
        """The part of the PSF that the taps can bring into a box."""
        return self._cut(self.psf, self.radii + _REACH)

    @cached_property
    def _core_grid(self) -> Grid | None:
        if self.grid is None:
            return None
        cores = [self._cut(psf, self.radii + _REACH) for psf in self.grid.nodes]
        return self.grid.with_nodes(np.array(cores))

    def _cores(self, points: Points) -> Array:
        return self._core[None] if self._core_grid is None else self._core_grid.at(points.place)

    @staticmethod
    def _cut(psf: Array, radii: Array) -> Array:
        sides = list(zip(psf.shape, radii, strict=True))
        near = psf[tuple(slice(max(n // 2 - r, 0), n // 2 + r + 1) for n, r in sides)]
        widths = [(max(r - n // 2, 0), max(r + 1 + n // 2 - n, 0)) for n, r in sides]
        return np.pad(near.astype(float), widths)


def _stretched(cores: Array) -> Array:
    peaks = cores.max(tuple(range(1, cores.ndim)), keepdims=True)
    stretched: Array = np.arcsinh(cores / (_KNEE * peaks))
    return stretched
