"""Check the images that users pass."""

from collections.abc import Sequence
from typing import Protocol, cast, get_args, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from deflou.core.arrays import Array, Shape, Sliceable, host, on_device, real_array
from deflou.core.choices import Boundary
from deflou.core.errors import InputError, require_choice
from deflou.measurement.pixels import Image, Pixels, Stored, is_lazy, loaded

#: An array of any library, a Dask array, astropy's ``Quantity`` or ``CCDData``, or a number.
ImageLike = ArrayLike | Sliceable
ChannelAxis = int | Sequence[int] | None

_EXPONENTS = {"var": 1.0, "std": 2.0, "ivar": -1.0}  # the power that gives a variance


# These describe astropy's classes, which are slow to import.
class _Unit(Protocol):
    def __pow__(self, exponent: float) -> "_Unit": ...

    def is_equivalent(self, other: "_Unit") -> bool: ...


@runtime_checkable
class _Quantity(Protocol):
    unit: _Unit

    def to_value(self, unit: _Unit) -> Array: ...


class _Uncertainty(Protocol):
    uncertainty_type: str
    quantity: Array


@runtime_checkable
class NDData(Protocol):
    """Astropy's container of data with their mask, uncertainty and unit."""

    data: Array
    mask: Array | None
    uncertainty: _Uncertainty | None
    unit: _Unit | None


def checked_image(
    image: ImageLike,
    *,
    mask: ImageLike | None = None,
    variance: ImageLike | None = None,
    std: ImageLike | None = None,
    inverse_variance: ImageLike | None = None,
    channel_axis: ChannelAxis = None,
) -> Image:
    """Accept arrays, masked arrays, and astropy's ``Quantity`` and ``CCDData``."""
    kinds = {"var": variance, "std": std, "ivar": inverse_variance}
    given = {kind: values for kind, values in kinds.items() if values is not None}
    if len(given) > 1:
        raise InputError("give only one of variance, std and inverse_variance")
    unit = image.unit if isinstance(image, NDData | _Quantity) else None
    own_mask = cast(NDData, image).mask if hasattr(image, "mask") else None
    if isinstance(image, NDData):
        if image.uncertainty is not None and not given:
            require_choice("the kind of uncertainty", image.uncertainty.uncertainty_type, kinds)
            given = {image.uncertainty.uncertainty_type: image.uncertainty.quantity}
        image = image.data
    data = _numbers(image, "the image")
    axes = _channel_axes(channel_axis, data.shape)

    bad = None if mask is None else _matched(mask, "the mask", data.shape, axes)
    if isinstance(own_mask, np.ndarray) and own_mask.any():
        bad = own_mask if bad is None else own_mask | (loaded(bad) != 0)
    uncertainty, exponent = None, 1.0
    for kind, values in given.items():
        exponent = _EXPONENTS[kind]
        plain = _plain_uncertainty(values, unit, exponent)
        uncertainty = _matched(plain, "the uncertainty", data.shape, axes)
    device = cast(Array, image) if on_device(image) else None
    return Image(Pixels(data, bad, uncertainty, exponent), axes, unit, device)


def is_periodic(boundary: Boundary) -> bool:
    """Check the argument `boundary`, and say whether the blur wraps around."""
    require_choice("boundary", boundary, get_args(Boundary))
    return boundary == "periodic"


def _numbers(values: ImageLike, name: str) -> Sliceable:
    if not is_lazy(values):
        return real_array(host(cast(Array, values)), name)
    lazy = cast(Sliceable, values)
    if lazy.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, got {lazy.dtype}")
    return lazy


def _plain_uncertainty(values: ImageLike, unit: _Unit | None, exponent: float) -> ImageLike:
    """Convert to the image's unit, and put NaN where a masked array has no value."""
    if unit is not None and isinstance(values, _Quantity):
        wanted = unit ** (2 / exponent)
        if not values.unit.is_equivalent(wanted):
            raise InputError(
                f"the uncertainty's unit, {values.unit}, does not suit the image's, {unit}"
            )
        values = values.to_value(wanted)
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    return values


def _channel_axes(channel_axis: ChannelAxis, shape: Shape) -> tuple[int, ...]:
    given = () if channel_axis is None else channel_axis
    try:
        axes = np.lib.array_utils.normalize_axis_tuple(given, len(shape))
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


def _matched(given: ImageLike, name: str, shape: Shape, channel_axes: tuple[int, ...]) -> Sliceable:
    """Bring a number, or an array shaped like the image or one band, to the image's shape."""
    values = _numbers(given, name)
    own = tuple(values.shape)
    if own == tuple(shape):
        return values
    band = tuple(n for axis, n in enumerate(shape) if axis not in channel_axes)
    if own not in (band, ()):
        raise InputError(f"{name} has the shape {own} but the image has {tuple(shape)}")
    array = loaded(values) if isinstance(values, Stored) else cast(Array, values)
    return np.broadcast_to(np.expand_dims(array, channel_axes) if own else array, shape)
