"""Check the images that users pass."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Protocol, cast, get_args, runtime_checkable

import numpy as np
from array_api_compat import is_dask_array
from numpy.typing import ArrayLike

from deflou.core.arrays import Array, Shape, Sliceable, on_device, real_array, unwrapped
from deflou.core.choices import Boundary
from deflou.core.errors import InputError, require_choice
from deflou.measurement.celestial import celestial_part
from deflou.measurement.pixels import Image, Pixels, Stored, is_lazy, loaded
from deflou.psf import PsfFamily

#: An array of any library, a Dask array, astropy's ``Quantity`` or ``CCDData``, or a number.
ImageLike = ArrayLike | Sliceable
ChannelAxis = int | Sequence[int] | None

_EXPONENTS = {"var": 1.0, "std": 2.0, "ivar": -1.0}  # the power that gives a variance
#: The labels of axes along which nothing is blurred.
NOT_SPACE = {
    "c", "ch", "channel", "channels", "band", "bands", "color", "colour", "rgb", "s", "wavelength",
    "frequency", "freq", "stokes", "polarization", "t", "time", "frame", "p", "position",
}  # fmt: skip


# These describe astropy's classes, which are slow to import.
class _Unit(Protocol):
    def __pow__(self, exponent: float) -> _Unit: ...

    def is_equivalent(self, other: _Unit) -> bool: ...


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
    saturation: ImageLike | None = None,
    background: ImageLike | None = None,
    exposure: ImageLike | None = None,
    channel_axis: ChannelAxis = None,
) -> Image:
    """Accept arrays, masked arrays, and astropy's ``Quantity`` and ``CCDData``."""
    kinds = {"var": variance, "std": std, "ivar": inverse_variance}
    given = {kind: values for kind, values in kinds.items() if values is not None}
    if len(given) > 1:
        raise InputError("give only one of variance, std and inverse_variance")
    if channel_axis is None:
        channel_axis = _labelled_channels(image)
    image = unwrapped(image)
    unit = image.unit if isinstance(image, NDData | _Quantity) else None
    own_mask = _mask_of(image)
    celestial = None
    if isinstance(image, NDData):
        celestial = celestial_part(getattr(image, "wcs", None))
        if image.uncertainty is not None and not given:
            require_choice("the kind of uncertainty", image.uncertainty.uncertainty_type, kinds)
            given = {image.uncertainty.uncertainty_type: image.uncertainty.quantity}
        if saturation is None:
            saturation = stated_saturation(getattr(image, "meta", {}), image.data)
        image = image.data
    data = _numbers(image, "the image")
    axes = _channel_axes(channel_axis, data.shape)

    def as_map(values: ImageLike | None, name: str, wanted: _Unit | None) -> Sliceable | None:
        if values is None:
            return None
        return _matched(_plain(values, name, wanted), name, data.shape, axes)

    bad = None if mask is None else _matched(mask, "the mask", data.shape, axes)
    uncertainty, exponent = None, 1.0
    for kind, values in given.items():
        exponent = _EXPONENTS[kind]
        wanted = None if unit is None else unit ** (2 / exponent)
        uncertainty = as_map(values, "the uncertainty", wanted)
    pixels = Pixels(
        data,
        bad,
        uncertainty,
        as_map(saturation, "the saturation", unit),
        as_map(background, "the background", unit),
        as_map(exposure, "the exposure", None),
        exponent=exponent,
    )
    device = cast(Array, image) if on_device(image) else None
    exposure_unit = exposure.unit if isinstance(exposure, NDData | _Quantity) else None
    checked = Image(pixels, axes, unit, device, exposure_unit).on_sky(celestial)
    return checked.without(own_mask)


def _labelled_channels(image: ImageLike) -> list[int]:
    """Return the axes that xarray's labels call channels or time, if an image remains."""
    labels = [str(label).lower() for label in getattr(image, "dims", ())]
    axes = [axis for axis, label in enumerate(labels) if label in NOT_SPACE]
    return axes if len(labels) - len(axes) >= 2 else []


def own_psf(image: ImageLike) -> Array | None:
    """Return the PSF that a ``CCDData`` carries."""
    return getattr(image, "psf", None) if isinstance(image, NDData) else None


def require_no_colours(image: Image, psf: object, option: str, for_volume: str) -> None:
    """Refuse to spread a PSF that has no shape of its own across what may well be colours."""
    text = str(psf).lower() if isinstance(psf, str | PsfFamily) else "none"
    states_depth = text == "none" or "axial=" in text or "step=" in text
    if states_depth or image.channel_axes or len(image.shape) != 3:
        return
    for axis, counts in ((2, (3, 4)), (0, (3,))):
        if image.shape[axis] in counts and image.shape[axis] < image.shape[1]:
            raise InputError(
                f"axis {axis} of the shape {image.shape} may hold colours, which must not be "
                f"blurred together: give {option} as {axis}, or as {for_volume} for a volume"
            )


def _mask_of(image: ImageLike) -> Sliceable | None:
    if _is_lazy_masked(image):
        from dask.array import ma

        return cast(Sliceable, ma.getmaskarray(image))
    mask = getattr(image, "mask", None)
    if is_dask_array(mask) or (isinstance(mask, np.ndarray) and mask.any()):
        return cast(
            Sliceable, np.broadcast_to(cast(Array, mask), np.shape(cast(NDData, image).data))
        )
    return None


def _is_lazy_masked(values: object) -> bool:
    return is_dask_array(values) and np.ma.isMaskedArray(getattr(values, "_meta", None))


def stated_saturation(header: Mapping[str, object], data: Sliceable) -> float | None:
    """Return the level on the card ``SATURATE``, unless the data have plainly been scaled since."""
    level = header.get("SATURATE")
    if isinstance(level, bool) or not isinstance(level, Real) or not data.shape:
        return None
    line = np.asarray(data[(*(n // 2 for n in data.shape[:-1]), slice(None))])
    is_stale = level <= 0 or np.mean(line >= level) > 0.9
    return None if is_stale else float(level)


def is_periodic(boundary: Boundary) -> bool:
    """Check the argument `boundary`, and say whether the blur wraps around."""
    require_choice("boundary", boundary, get_args(Boundary))
    return boundary == "periodic"


def _numbers(values: ImageLike, name: str) -> Sliceable:
    values = unwrapped(values)
    if _is_lazy_masked(values):
        from dask.array import ma

        values = ma.getdata(values)
    if not is_lazy(values):
        return real_array(values, name)
    lazy = cast(Sliceable, values)
    if lazy.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, got {lazy.dtype}")
    return lazy


def _plain(values: ImageLike, name: str, wanted: _Unit | None) -> ImageLike:
    """Convert to the `wanted` unit, and put NaN where a masked array has no value."""
    if wanted is not None and isinstance(values, _Quantity):
        if not values.unit.is_equivalent(wanted):
            raise InputError(
                f"{name}'s unit, {values.unit}, does not suit the image's: it must be {wanted}"
            )
        values = values.to_value(wanted)
    if _is_lazy_masked(values):
        from dask.array import ma

        return cast(Sliceable, ma.filled(cast(Array, values).astype(float), np.nan))
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    return values


def _channel_axes(channel_axis: ChannelAxis, shape: Shape) -> tuple[int, ...]:
    given = () if channel_axis is None else channel_axis
    try:
        axes = np.lib.array_utils.normalize_axis_tuple(given, len(shape))
    except TypeError, ValueError:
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
    """Bring a number, or an array like the image, a band or a band's plane, to the image's shape.

    An axis of length 1 also serves for all of the image's, if the array has as many axes.
    """
    values = _numbers(given, name)
    own = tuple(values.shape)
    if own == tuple(shape):
        return values
    band = [axis for axis in range(len(shape)) if axis not in channel_axes]
    if len(own) == len(shape) and all(n in (1, m) for n, m in zip(own, shape, strict=True)):
        kept = list(range(len(shape)))
    else:
        options = [axes for axes in (band, band[-2:], []) if own == tuple(shape[a] for a in axes)]
        if not options:
            raise InputError(f"{name} has the shape {own} but the image has {tuple(shape)}")
        kept = options[0]
    array = loaded(values) if isinstance(values, Stored) else cast(Array, values)
    added = [axis for axis in range(len(shape)) if axis not in kept]
    return np.broadcast_to(np.expand_dims(array, tuple(added)), shape)
