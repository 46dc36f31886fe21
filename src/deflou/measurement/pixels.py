"""Arrays as users pass them, which may be lazy, and their bands."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, cast

import numpy as np
from array_api_compat import is_dask_array

from deflou.core.arrays import (
    Array,
    Index,
    Precision,
    Region,
    Shape,
    Sliceable,
    real_array,
    result_type,
)
from deflou.core.errors import InputError
from deflou.core.grid import whole
from deflou.core.masks import if_any

if TYPE_CHECKING:
    from astropy.wcs import WCS

_ALL = slice(None)


class Stored(ABC):
    """An array that stays in its file, and gives a NumPy array for an index."""

    shape: Shape
    dtype: Precision

    @abstractmethod
    def __getitem__(self, index: Index, /) -> Array: ...


class _Computed(Stored):
    def __init__(self, function: Callable[..., Array], arrays: Sequence[Sliceable]) -> None:
        self.function, self.arrays = function, arrays
        self.shape = tuple(arrays[0].shape)
        self.dtype = function(*(np.zeros(1, array.dtype) for array in arrays)).dtype

    def __getitem__(self, index: Index, /) -> Array:
        return self.function(*(np.asarray(array[index]) for array in self.arrays))


def computed(function: Callable[..., Array], *arrays: Sliceable) -> Array:
    """Apply a function of single pixels to arrays of one shape; lazily, if one of them is lazy."""
    if any(map(is_lazy, arrays)):
        return cast(Array, _Computed(function, arrays))
    return function(*arrays)


def is_lazy(values: object) -> bool:
    """Say whether this array is read or computed only as its parts are asked for."""
    return isinstance(values, Stored) or is_dask_array(values)


def loaded(values: Sliceable) -> Array:
    """Return all of an array that may be lazy."""
    return np.asarray(values[(_ALL,) * len(values.shape)])


@dataclass(frozen=True, eq=False)
class Values:
    """Raw values, with whichever maps there are. See `Pixels`."""

    data: Array
    bad: Array | None = None
    variance: Array | None = None
    saturation: Array | None = None
    background: Array | None = None
    exposure: Array | None = None

    @cached_property
    def flattened(self) -> Array:
        """The data less the background, over the exposure: what a perfect detector would show."""
        flat, dtype = self.data, result_type(self.data.dtype)
        with np.errstate(all="ignore"):  # bad pixels may hold anything
            if self.background is not None:
                flat = np.subtract(flat, self.background, dtype=dtype)
            if self.exposure is not None:
                flat = np.divide(flat, self.exposure, dtype=dtype)
        return flat

    @property
    def may_saturate(self) -> bool:
        """Whether the user has not ruled saturation out, by an infinite level."""
        return self.saturation is None or not np.isinf(self.saturation).all()

    def equal_to(self, value: float) -> Array:
        """Mark the good pixels that hold this value."""
        equal: Array = self.data == np.float64(value)
        return equal if self.bad is None else equal & ~self.bad


@dataclass(frozen=True, eq=False)
class Pixels:
    """Data, with the maps that are known. All arrays have one shape, and may be lazy.

    Attributes
    ----------
    data, mask, uncertainty
        The variance is `uncertainty` to the power `exponent`.
    saturation
        The level from which a pixel only says "at least this much"; NaN where it is not known.
    background, exposure
        The data are expected to be ``exposure * blurred scene + background``.
    channel
        Indexes the axes that do not belong to this band, with a full slice for those that do.
    """

    data: Sliceable
    mask: Sliceable | None = None
    uncertainty: Sliceable | None = None
    saturation: Sliceable | None = None
    background: Sliceable | None = None
    exposure: Sliceable | None = None
    _: KW_ONLY
    exponent: float = 1.0
    channel: Index | None = None

    @property
    def maps(self) -> tuple[Sliceable | None, ...]:
        """The arrays after `data`, in the order of the fields."""
        return self.mask, self.uncertainty, self.saturation, self.background, self.exposure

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

    def cut(self, region: Region) -> Pixels:
        """Return a region of the band, which wraps around past the edges. Dask's stay lazy."""
        return self._changed(lambda array: self._take(array, region))

    def in_memory(self) -> Pixels:
        """Return the same with no lazy array."""
        return replace(self._changed(np.asarray), channel=self.channel)

    def read(self, region: Region | None = None) -> Values:
        """Return the values in a region, by default the whole band."""
        part = self.cut(region or whole(self.shape))
        data = real_array(part.data, "the image")
        mask, *maps = (None if x is None else np.asarray(x) for x in part.maps)
        uncertainty, saturation, background, exposure = maps
        bad = ~np.isfinite(data)
        if mask is not None:
            bad |= mask != 0
        variance = None
        if uncertainty is not None:
            _refuse_negative(uncertainty, bad, "uncertainty (variance, std or inverse variance)")
            with np.errstate(all="ignore"):
                variance = np.asarray(uncertainty, float) ** self.exponent
            bad |= ~((variance > 0) & (variance < np.inf))
        if background is not None:
            bad |= ~np.isfinite(background)
        if exposure is not None:
            _refuse_negative(exposure, bad, "exposure")
            bad |= ~((exposure > 0) & (exposure < np.inf))
        return Values(data, if_any(bad), variance, saturation, background, exposure)

    def _changed(self, change: Callable[[Sliceable], Array]) -> Pixels:
        maps = (None if array is None else change(array) for array in self.maps)
        return Pixels(change(self.data), *maps, exponent=self.exponent)

    def _take(self, array: Sliceable, region: Region) -> Array:
        for axis, (part, n) in enumerate(zip(region, self.shape, strict=True)):
            if part.start < 0 or part.stop > n:
                first_turn = n * (part.start // n + 1)
                cuts = [part.start, *range(first_turn, part.stop, n), part.stop]
                pieces = [slice(a % n, a % n + b - a) for a, b in pairwise(cuts)]
                regions = ((*region[:axis], piece, *region[axis + 1 :]) for piece in pieces)
                return np.concatenate([self._take(array, r) for r in regions], axis)
        return array[self.index(region)]


def _refuse_negative(values: Array, bad: Array, name: str) -> None:
    if ((values < 0) & ~bad).any():
        raise InputError(f"the {name} has negative values")


@dataclass(frozen=True, eq=False)
class Image:
    """Checked input: its pixels, which axes are channels, its device, units and sky coordinates.

    Those coordinates, and the unit of flux, belong to pixels that are larger by `upsample`.
    """

    pixels: Pixels
    channel_axes: tuple[int, ...]
    unit: object = None
    device: Array | None = None
    exposure_unit: object = None
    celestial: WCS | None = None
    upsample: int = 1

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

    def on_sky(self, celestial: WCS | None) -> Image:
        """Return the image with these coordinates, if its last two axes are no channels."""
        last_two = {len(self.shape) - 2, len(self.shape) - 1}
        fits = len(self.shape) > 1 and not last_two & set(self.channel_axes)
        return replace(self, celestial=celestial) if fits else self

    def without(self, mask: Sliceable | None) -> Image:
        """Return the image with more bad pixels; `mask` has the whole array's shape."""
        if mask is None:
            return self
        own = self.pixels.mask
        both = mask if own is None else computed(np.logical_or, own, mask)
        return replace(self, pixels=replace(self.pixels, mask=both))

    @property
    def bands(self) -> list[Pixels]:
        """One for each combination of channels, the last axis changing fastest."""
        bands = []
        for numbers in np.ndindex(self.channel_shape):
            fixed = dict(zip(self.channel_axes, numbers, strict=True))
            channel = tuple(fixed.get(axis, _ALL) for axis in range(len(self.shape)))
            bands.append(replace(self.pixels, channel=channel))
        return bands
