"""Check what users pass, and split it into bands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj, is_dask_array, is_numpy_array, to_device

from deflou.core.arrays import Array, Region, Shape, real_array
from deflou.core.errors import InputError, require_choice

_UNCERTAINTIES = {"var": 1.0, "std": 2.0, "ivar": -1.0}  # the power that gives a variance


class Stored:
    """The base of arrays that stay in a file, and give a NumPy array for an index."""

    shape: Shape
    dtype: np.dtype

    def __getitem__(self, index: Any) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Pixels:
    """Data, with their bad pixels and uncertainty if known. The arrays may be lazy.

    The variance is `uncertainty` to the power `exponent`. `channel` indexes the axes that do not
    belong to this band, with a full slice for those that do.
    """

    data: Any
    mask: Any = None
    uncertainty: Any = None
    exponent: float = 1.0
    channel: tuple[Any, ...] | None = None

    @property
    def shape(self) -> Shape:
        index = self.channel or (slice(None),) * len(self.data.shape)
        return tuple(n for n, i in zip(self.data.shape, index, strict=True) if i == slice(None))

    def index(self, region: Region) -> tuple[Any, ...]:
        """Where a region of the band lies in the whole array."""
        parts = iter(region)
        return (
            tuple(next(parts) if i == slice(None) else i for i in self.channel)
            if self.channel
            else region
        )

    def cut(self, region: Region) -> list[Any]:
        """The data, the mask and the uncertainty in a region, which wraps around past the edges."""
        return [
            None if x is None else self._take(x, region)
            for x in (self.data, self.mask, self.uncertainty)
        ]

    def read(self, region: Region) -> tuple[Array, Array | None, Array | None]:
        """The values, the bad pixels and the variances."""
        values, mask, uncertainty = self.cut(region)
        data = real_array(values, "the image")
        bad = ~np.isfinite(data)
        if mask is not None:
            bad |= np.asarray(mask) != 0
        variance = None
        if uncertainty is not None:
            given = np.asarray(uncertainty, float)
            if (given[~bad] < 0).any():
                raise InputError(
                    "the uncertainty (variance, std or inverse variance) has negative values"
                )
            with np.errstate(all="ignore"):
                variance = given**self.exponent
            bad |= ~((variance > 0) & (variance < np.inf))
        return data, bad if bad.any() else None, variance

    def _take(self, array: Any, region: Region) -> Any:
        for axis, (part, n) in enumerate(zip(region, self.shape, strict=True)):
            if part.start < 0 or part.stop > n:
                cuts = [part.start, *range(n * (part.start // n + 1), part.stop, n), part.stop]
                pieces = [slice(a % n, a % n + b - a) for a, b in pairwise(cuts)]
                regions = ((*region[:axis], piece, *region[axis + 1 :]) for piece in pieces)
                return np.concatenate([self._take(array, r) for r in regions], axis)
        return array[self.index(region)]


@dataclass(frozen=True, eq=False)
class Image:
    """Checked input: its pixels, which axes are channels, its unit and its device."""

    pixels: Pixels
    channel_axes: tuple[int, ...]
    unit: Any = None
    device: Any = None

    @property
    def channel_shape(self) -> Shape:
        return tuple(self.pixels.data.shape[axis] for axis in self.channel_axes)

    @property
    def bands(self) -> list[Pixels]:
        axes, ndim = self.channel_axes, len(self.pixels.data.shape)
        indices = (dict(zip(axes, at, strict=True)) for at in np.ndindex(self.channel_shape))
        return [
            replace(self.pixels, channel=tuple(i.get(a, slice(None)) for a in range(ndim)))
            for i in indices
        ]


def is_lazy(values: Any) -> bool:
    return isinstance(values, Stored) or is_dask_array(values)


def on_device(values: Any) -> bool:
    """Whether this is an array of another library than NumPy or Dask."""
    return is_array_api_obj(values) and not (is_numpy_array(values) or is_dask_array(values))


def host(values: Any) -> Any:
    """A NumPy copy of an array on a device; anything else as it is."""
    if not on_device(values):
        return values
    try:
        return np.from_dlpack(values, device="cpu")
    except (BufferError, ValueError):
        return np.asarray(to_device(values, "cpu"))


def checked_image(
    image: Any,
    *,
    mask: Any = None,
    variance: Any = None,
    std: Any = None,
    inverse_variance: Any = None,
    channel_axis: int | Sequence[int] | None = None,
) -> Image:
    """Accept arrays, masked arrays, and astropy's ``Quantity`` and ``CCDData``."""
    unit, own_mask = getattr(image, "unit", None), getattr(image, "mask", None)
    given = {
        k: v
        for k, v in zip(_UNCERTAINTIES, (variance, std, inverse_variance), strict=True)
        if v is not None
    }
    if len(given) > 1:
        raise InputError("give only one of variance, std and inverse_variance")
    if hasattr(image, "uncertainty"):  # astropy's NDData
        if image.uncertainty is not None and not given:
            require_choice(
                "the kind of uncertainty", image.uncertainty.uncertainty_type, _UNCERTAINTIES
            )
            given = {image.uncertainty.uncertainty_type: image.uncertainty.quantity}
        image = image.data
    data = image if is_lazy(image) else real_array(host(image), "the image")
    if data.dtype.kind not in "biuf":
        raise InputError(f"the image must hold real numbers, got {data.dtype}")
    axes = _channel_axes(channel_axis, data.shape)

    mask = None if mask is None else _matched(mask, "the mask", data.shape, axes)
    if isinstance(own_mask, np.ndarray) and own_mask.any():
        mask = own_mask if mask is None else own_mask | (mask != 0)
    uncertainty, exponent = None, 1.0
    for kind, values in given.items():
        exponent = _UNCERTAINTIES[kind]
        if unit is not None and hasattr(values, "unit"):
            if not values.unit.is_equivalent(unit ** (2 / exponent)):
                raise InputError(
                    f"the uncertainty's unit, {values.unit}, does not suit the image's, {unit}"
                )
            values = values.to_value(unit ** (2 / exponent))
        values = (
            np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values
        )
        uncertainty = _matched(values, "the uncertainty", data.shape, axes)
    return Image(
        Pixels(data, mask, uncertainty, exponent), axes, unit, image if on_device(image) else None
    )


def _channel_axes(channel_axis: int | Sequence[int] | None, shape: Shape) -> tuple[int, ...]:
    try:
        axes = np.lib.array_utils.normalize_axis_tuple(
            () if channel_axis is None else channel_axis, len(shape)
        )
    except (TypeError, ValueError):
        raise InputError(
            f"channel_axis must name axes of an image of shape {shape}, got {channel_axis}"
        ) from None
    band = [n for axis, n in enumerate(shape) if axis not in axes]
    if not 1 <= len(band) <= 3:
        raise InputError(
            f"the image must have 1 to 3 axes besides channel_axis, got the shape {shape}"
        )
    if np.prod(band) < 4:
        raise InputError(f"the image needs at least 4 pixels, got the shape {shape}")
    return tuple(sorted(axes))


def _matched(values: Any, name: str, shape: Shape, channel_axes: tuple[int, ...]) -> Any:
    """A number, or an array of the shape of the image or of one band, at the image's shape."""
    values = values if is_lazy(values) else real_array(host(values), name)
    if tuple(values.shape) == tuple(shape):
        return values
    band = tuple(n for axis, n in enumerate(shape) if axis not in channel_axes)
    if tuple(values.shape) not in (band, ()):
        raise InputError(
            f"{name} has the shape {tuple(values.shape)} but the image has {tuple(shape)}"
        )
    values = values[...] if isinstance(values, Stored) else values
    return np.broadcast_to(np.expand_dims(values, channel_axes) if values.shape else values, shape)


def is_periodic(boundary: str) -> bool:
    require_choice("boundary", boundary, ("unknown", "periodic"))
    return boundary == "periodic"
