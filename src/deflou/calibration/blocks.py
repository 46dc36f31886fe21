"""Small blocks of an image in the cosine basis, where flat ones show the noise alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import fft

from deflou.core.arrays import Array, Shape
from deflou.core.gains import squared
from deflou.core.grid import Frequencies, squared_length
from deflou.measurement.observation import Observation
from deflou.measurement.operators import Operator

_SIDES = {1: (32,), 2: (8, 8), 3: (4, 8, 8)}
_MOST_BLOCKS = 900
_ROUNDING = 1e-12  # of values whose spread is about 1


@dataclass(frozen=True, eq=False)
class Blocks:
    """Each block's power in a few bands of cosine modes.

    Attributes
    ----------
    power : ndarray, shape (blocks, bands)
    count : ndarray, shape (bands,)
        The modes in each band.
    brightness, variance : ndarray, shape (blocks,)
        The means of the raw values, and of the variance map or 1.
    frequencies, gain
        The positive frequencies of a coarse grid, and the PSF's squared gain there.
    leakage : ndarray, shape (bands, coarse frequencies)
        Turns a spectrum into the variance of a mode in each band.
    have_holes : bool
        Whether any holds a bad pixel, for want of enough whole blocks.
    """

    power: Array
    count: Array
    brightness: Array
    variance: Array
    frequencies: Frequencies
    gain: Array
    leakage: Array
    have_holes: bool

    @classmethod
    def of(cls, tiles: Sequence[Observation]) -> Blocks:
        """Cut tiles of one shape into blocks, and keep the most useful."""
        shape = tiles[0].data.shape
        sides = tuple(map(min, _SIDES[len(shape)], shape, strict=True))

        def means(maps: Sequence[Array | None], default: float) -> Array:
            if all(x is None for x in maps):
                return np.full(len(values), default)
            full = (np.broadcast_to(default, shape) if x is None else x for x in maps)
            return np.concatenate([_cut(x, sides).mean(1) for x in full])

        values = np.concatenate([_cut(tile.data, sides) for tile in tiles])
        raw = values
        if tiles[0].detector is not None:
            raw = np.concatenate([_cut(tile.raw(tile.data), sides) for tile in tiles])
        brightness = raw.mean(1)
        missing = means([tile.bad for tile in tiles], 0.0)
        chosen = _chosen(raw, brightness, missing)
        variance = means([tile.variance for tile in tiles], 1.0)[chosen]
        axes = range(1, len(shape) + 1)
        exposure = means([None if x.detector is None else x.detector.exposure for x in tiles], 1.0)
        raw_detail = values[chosen] * exposure[chosen, None]
        modes = fft.dctn(raw_detail.reshape(-1, *sides), axes=axes, norm="ortho")

        frequencies, gain, leakage = _leakage(tiles[0].operator, sides)
        typical_scene = gain / (squared_length(frequencies) + 1e-3)
        bands = _bands(leakage @ typical_scene.ravel(), sides)
        count = bands.sum(1)
        power = modes.reshape(len(chosen), -1) ** 2 @ bands.T
        leakage = bands @ leakage / count[:, None]
        holes = bool(missing[chosen].any())
        return cls(power, count, brightness[chosen], variance, frequencies, gain, leakage, holes)

    @property
    def size(self) -> float:
        """The number of modes in all blocks."""
        return float(self.count.sum()) * len(self.power)

    @cached_property
    def darkest(self) -> float:
        """The brightness of the darkest blocks."""
        return float(np.quantile(self.brightness, 0.02))

    @cached_property
    def typical_variance(self) -> float:
        """The median of `variance`."""
        return float(np.median(self.variance))

    @cached_property
    def cells(self) -> Array:
        """The share of all frequencies that each coarse one stands for, up to a factor."""
        return reduce(np.multiply, (np.where(f % 0.5, 2.0, 1.0) for f in self.frequencies))

    def response(self, spectrum: Array) -> Array:
        """Return the variance of a mode in each band, for a spectrum at `frequencies`."""
        variances: Array = self.leakage @ np.broadcast_to(spectrum, self.gain.shape).ravel()
        return variances


def _chosen(values: Array, brightness: Array, missing: Array) -> Array:
    """Number the blocks to use: the most complete, evenly by rank, with more of the bright ones."""
    varied = (abs(values - values[:, :1]) > _ROUNDING).any(1)
    usable = varied & (missing <= np.quantile(missing, 0.4))
    chosen = np.flatnonzero(usable) if usable.any() else np.arange(len(values))
    if len(chosen) <= _MOST_BLOCKS:
        return chosen
    by_brightness = chosen[np.argsort(brightness[chosen])]
    ranks = (1 - np.linspace(0, 1, _MOST_BLOCKS) ** 1.3) * (len(chosen) - 1)
    spread: Array = by_brightness[np.unique(ranks.astype(int))]
    return spread


def _cut(x: Array, sides: Shape) -> Array:
    counts = [n // side for n, side in zip(x.shape, sides, strict=True)]
    whole = x[tuple(slice(c * side) for c, side in zip(counts, sides, strict=True))]
    split = whole.reshape([n for pair in zip(counts, sides, strict=True) for n in pair])
    order = [*range(0, 2 * x.ndim, 2), *range(1, 2 * x.ndim, 2)]
    return split.transpose(order).reshape(-1, np.prod(sides))


def _leakage(operator: Operator, sides: Shape) -> tuple[Frequencies, Array, Array]:
    """Cosine modes see each frequency and its mirror images alike, so one orthant is enough."""
    grid = tuple(4 * side for side in sides)
    gain = squared(operator.circulant(grid, np.dtype(float)))
    windows = []
    for axis, (side, n) in enumerate(zip(sides, grid, strict=True)):
        k = np.arange(n // 2 + 1)
        if axis < len(sides) - 1:
            gain = (gain.take(k, axis) + gain.take(-k, axis)) / 2
        basis = fft.dct(np.eye(side), norm="ortho", axis=0)
        windows.append(squared(fft.rfft(basis, n)) * np.where(k % (n // 2), 2, 1) / n)
    frequencies = np.meshgrid(*map(fft.rfftfreq, grid), indexing="ij", sparse=True)
    return tuple(frequencies), gain, reduce(np.kron, windows)


def _bands(signal: Array, sides: Shape) -> Array:
    """Mark each band's modes: rings of frequency, split by how much of a scene they pass."""
    radius = np.sqrt(((np.indices(sides).T / sides) ** 2).sum(-1)).T.ravel()
    rings = np.array_split(np.argsort(radius, kind="stable")[1:], 6)
    bands = [part for ring in rings for part in np.array_split(ring[np.argsort(signal[ring])], 3)]
    return np.array([np.isin(np.arange(len(radius)), band) for band in bands if len(band)], float)
