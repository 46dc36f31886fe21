"""A PSF that changes over the field."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from deflou.core.arrays import Array, Region, Shape, real_array
from deflou.core.errors import InputError
from deflou.psf.prepare import Oversampling, prepare, stacked


class Grid:
    """PSFs at the nodes of a grid. A point of the scene spreads by their bilinear blend there.

    Parameters
    ----------
    psfs : array, shape (rows, columns, height, width)
        Or (nodes, width) for a line, and (planes, rows, columns, depth, height, width) for a
        volume. Each PSF is prepared as a single one is.
    positions : sequence of arrays, optional
        For each axis, the rising coordinates of its nodes, in pixels. By default they stand evenly
        from the first pixel to the last. Beyond the outer nodes the PSF does not change.

    Examples
    --------
    >>> import deflou
    >>> narrow, wide = (deflou.psf.Gaussian(fwhm).array((9, 9)) for fwhm in (4, 6))
    >>> data = deflou.simulate((64, 64), Grid([[narrow, wide]]))
    >>> deflou.restore(data.image, Grid([[narrow, wide]])).psf_grid
    Grid(1 x 2 PSFs of 17 x 17)
    """

    psfs: Array
    positions: tuple[Array, ...]

    def __init__(self, psfs: ArrayLike, positions: Sequence[ArrayLike] | None = None) -> None:
        self.psfs = real_array(psfs, "a grid of PSFs")
        if self.psfs.ndim not in (2, 4, 6) or not self.psfs.size:
            raise InputError(
                "a grid of PSFs must have the shape (rows, columns, height, width), "
                f"got {self.psfs.shape}"
            )
        self.positions = () if positions is None else _checked(positions, self.counts)

    @property
    def ndim(self) -> int:
        """The number of axes of each PSF."""
        return self.psfs.ndim // 2

    @property
    def counts(self) -> Shape:
        """The number of nodes along each axis."""
        return self.psfs.shape[: self.ndim]

    @property
    def nodes(self) -> Array:
        """The PSFs along one first axis."""
        return self.psfs.reshape(-1, *self.psfs.shape[self.ndim :])

    @property
    def mean(self) -> Array:
        """The mean of the PSFs, which stands for all where one is needed."""
        mean: Array = self.nodes.mean(0)
        return mean

    @property
    def sharpest(self) -> Array:
        """The PSF that passes most detail."""
        sharpest: Array = max(self.nodes, key=lambda psf: float(np.sum(psf**2)))
        return sharpest

    def prepared(self, shape: Shape, oversampling: Oversampling, notes: list[str]) -> Grid:
        """Return the grid for an image of this shape, with positions and PSFs of unit sum."""
        if self.ndim != len(shape):
            raise InputError(
                f"the grid's PSFs have {self.ndim} axes but the image has {len(shape)}"
            )
        each: list[list[str]] = [[] for _ in self.nodes]
        pairs = zip(self.nodes, each, strict=True)
        nodes = stacked([prepare(psf, shape, oversampling, False, own) for psf, own in pairs])
        notes += [f"In the middle of the grid: {note}" for note in each[len(each) // 2]]
        even = [np.linspace(0, max(n - 1, 1), k) for n, k in zip(shape, self.counts, strict=True)]
        return Grid(nodes.reshape(*self.counts, *nodes.shape[1:]), self.positions or even)

    def with_nodes(self, nodes: Array) -> Grid:
        """Return other arrays at the same positions."""
        return Grid(nodes.reshape(*self.counts, *nodes.shape[1:]), self.positions)

    def cut(self, region: Region) -> Grid:
        """Return the nodes that a region of the image needs, at its own coordinates."""
        kept, positions = [], []
        for line, part in zip(self.positions, region, strict=True):
            first = max(int(np.searchsorted(line, part.start)) - 1, 0)
            last = int(np.searchsorted(line, part.stop - 1, "right"))
            kept.append(slice(first, last + 1))
            positions.append(line[kept[-1]] - part.start)
        return Grid(self.psfs[tuple(kept)], positions)

    def at(self, places: Array) -> Array:
        """Return the PSF at each place, for a row of coordinates each."""
        shares = np.ones((len(places), 1))
        for line, along in zip(self.positions, places.T, strict=True):
            shares = (shares[:, :, None] * _tents(line, along).T[:, None]).reshape(len(places), -1)
        return np.tensordot(shares, self.nodes, 1)

    def shares(self, coordinates: Sequence[Array]) -> Iterator[Array]:
        """Yield each node's share on a mesh, in the type of its coordinates along each axis."""
        pairs = zip(self.positions, coordinates, strict=True)
        tents = [_tents(line, along).astype(along.dtype) for line, along in pairs]
        for node in np.ndindex(self.counts):
            yield reduce(np.multiply.outer, [x[at] for x, at in zip(tents, node, strict=True)])

    def __repr__(self) -> str:
        counts, sides = (" x ".join(map(str, x)) for x in (self.counts, self.nodes.shape[1:]))
        return f"Grid({counts} PSFs of {sides})"


def _tents(nodes: Array, along: Array) -> Array:
    """Return each node's share at each coordinate."""
    return np.array([np.interp(along, nodes, own) for own in np.eye(len(nodes))])


def _checked(positions: Sequence[ArrayLike], counts: Shape) -> tuple[Array, ...]:
    lines = tuple(real_array(line, "positions").astype(float) for line in positions)
    if tuple(line.shape for line in lines) != tuple((count,) for count in counts):
        raise InputError(f"positions must hold, for each axis, as many numbers as nodes: {counts}")
    if not all(np.isfinite(line).all() and (np.diff(line) > 0).all() for line in lines):
        raise InputError("positions must rise along each axis")
    return lines
