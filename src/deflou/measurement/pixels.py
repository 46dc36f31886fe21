"""Arrays as users pass them, which may be lazy, and their bands."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from array_api_compat import is_dask_array

from deflou.core.arrays import Array, Index, Precision, Region, Shape, Sliceable, real_array
from deflou.core.errors import InputError
from deflou.core.grid import whole

_ALL = slice(None)


class Stored(ABC):
    """An array that stays in its file, and gives a NumPy array for an index."""

    shape: Shape
    dtype: Precision

    @abstractmethod
    def __getitem__(self, index: Index, /) -> Array: ...


def is_lazy(values: object) -> bool:
    """Say whether this array is read or computed only as its parts are asked for."""
    return isinstance(values, Stored) or is_dask_array(values)


def loaded(values: Sliceable) -> Array:
    """Return all of an array that may be lazy."""
    return np.asarray(values[(_ALL,) * len(values.shape)])


class Values(NamedTuple):
    """Raw values, with their bad pixels and their variances if there are any."""

    data: Array
    bad: Array | None
    variance: Array | None


@dataclass(frozen=True, eq=False)
class Pixels:
    """Data, with their bad pixels and uncertainty if known. The arrays may be lazy.

    The variance is `uncertainty` to the power `exponent`. `channel` indexes the axes that do not
    belong to this band, with a full slice for those that do.
    """

    data: Sliceable
    mask: Sliceable | None = None
    uncertainty: Sliceable | None = None
    exponent: float = 1.0
    channel: Index | None = None

    @property
    def shape(self) -> Shape:
        """The shape of the band."""
        if self.channel is None:
            return tuple(self.data.shape)
        return tuple(n for n, i in zip(self.data.shape, self.channel, strict=True) if i == _ALL)

    def index(self, region: Region) -> Index:
        """Return where a region of the band lies in the whole array."""
        if self.channel is None:
            return region
        parts = iter(region)
        return tuple(next(parts) if i == _ALL else i for i in self.channel)

    def cut(self, region: Region) -> "Pixels":
        """Return a region of the band, which wraps around past the edges. Dask's stay lazy."""
        mask = None if self.mask is None else self._take(self.mask, region)
        uncertainty = None if self.uncertainty is None else self._take(self.uncertainty, region)
        return Pixels(self._take(self.data, region), mask, uncertainty, self.exponent)

    def in_memory(self) -> "Pixels":
        """Return the same with no lazy array."""
        mask = None if self.mask is None else np.asarray(self.mask)
        uncertainty = None if self.uncertainty is None else np.asarray(self.uncertainty)
        return replace(self, data=np.asarray(self.data), mask=mask, uncertainty=uncertainty)

    def read(self, region: Region | None = None) -> Values:
        """Return the values in a region, by default the whole band."""
        part = self.cut(region or whole(self.shape))
        data = real_array(part.data, "the image")
        bad = ~np.isfinite(data)
        if part.mask is not None:
            bad |= np.asarray(part.mask) != 0
        variance = None
        if part.uncertainty is not None:
            given = np.asarray(part.uncertainty, float)
            if (given[~bad] < 0).any():
                raise InputError(
                    "the uncertainty (variance, std or inverse variance) has negative values"
                )
            with np.errstate(all="ignore"):
                variance = given**self.exponent
            bad |= ~((variance > 0) & (variance < np.inf))
        return Values(data, bad if bad.any() else None, variance)

    def _take(self, array: Sliceable, region: Region) -> Array:
        for axis, (part, n) in enumerate(zip(region, self.shape, strict=True)):
            if part.start < 0 or part.stop > n:
                first_turn = n * (part.start // n + 1)
                cuts = [part.start, *range(first_turn, part.stop, n), part.stop]
                pieces = [slice(a % n, a % n + b - a) for a, b in pairwise(cuts)]
                regions = ((*region[:axis], piece, *region[axis + 1 :]) for piece in pieces)
                return np.concatenate([self._take(array, r) for r in regions], axis)
        return array[self.index(region)]


@dataclass(frozen=True, eq=False)
class Image:
    """Checked input: its pixels, which axes are channels, its astropy unit and its device."""

    pixels: Pixels
    channel_axes: tuple[int, ...]
    unit: object = None
    device: Array | None = None

    @property
    def shape(self) -> Shape:
        """The shape of the whole array."""
        return self.pixels.shape

    @property
    def channel_shape(self) -> Shape:
        """The lengths of the channel axes."""
        return tuple(self.shape[axis] for axis in self.channel_axes)

    @property
    def band_shape(self) -> Shape:
        """The lengths of the other axes."""
        return tuple(n for axis, n in enumerate(self.shape) if axis not in self.channel_axes)

    @property
    def bands(self) -> list[Pixels]:
        """One for each combination of channels, the last axis changing fastest."""
        bands = []
        for numbers in np.ndindex(self.channel_shape):
            fixed = dict(zip(self.channel_axes, numbers, strict=True))
            channel = tuple(fixed.get(axis, _ALL) for axis in range(len(self.shape)))
            bands.append(replace(self.pixels, channel=channel))
        return bands
