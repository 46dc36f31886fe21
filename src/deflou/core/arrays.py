"""Array types, precision, devices and random numbers."""

from types import ModuleType
from typing import Any, Protocol, cast

import numpy as np
from array_api_compat import (
    array_namespace,
    device,
    is_array_api_obj,
    is_dask_array,
    is_numpy_array,
    to_device,
)
from numpy.typing import DTypeLike, NDArray

from deflou.core.errors import InputError

#: A NumPy array; where a function says so, an array of any library that follows the array API.
Array = NDArray[Any]
Precision = np.dtype[Any]
Shape = tuple[int, ...]
Region = tuple[slice, ...]
Index = tuple[int | slice, ...]
Seed = int | np.random.Generator


class Sliceable(Protocol):
    """An array that may be lazy: of NumPy, of Dask, or still in its file."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> Precision: ...

    def __getitem__(self, index: Index, /) -> Array: ...


def real_array(values: object, name: str) -> Array:
    """Return `values` as a NumPy array of real numbers in native byte order."""
    try:
        array = np.asarray(host(cast(Array, values)))
    except ValueError as error:
        raise InputError(f"{name} must be a rectangular array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, got {array.dtype}")
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def result_type(dtype: DTypeLike) -> Precision:
    """Return float32 for float32 and for integers of up to 16 bits, otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(np.dtype(dtype), np.float32) else np.float64)


def precision_of(array: Array) -> Precision:
    """Return NumPy's real type with the precision of an array of any library."""
    return np.dtype(f"float{namespace(array).finfo(array.dtype).bits}")


def namespace(array: Array) -> ModuleType:
    """Return the array API functions that act on an array of any library."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def beside(values: Array, array: Array | None) -> Array:
    """Move NumPy `values` to the library and the device of `array`, if there is one."""
    if array is None or isinstance(array, np.ndarray) or on_device(values):
        return values
    return cast(Array, namespace(array).asarray(np.array(values), device=device(array)))


def kind_of(array: Array) -> tuple[Precision, ModuleType, object]:
    """Return the precision, the library and the device: a key for tables that serve like arrays."""
    return precision_of(array), namespace(array), device(array)


def on_device(values: object) -> bool:
    """Say whether this is an array of another library than NumPy or Dask."""
    return is_array_api_obj(values) and not (is_numpy_array(values) or is_dask_array(values))


def unwrapped[T](values: T) -> T:
    """Take a tensor out of its graph, and an array out of xarray's labels; stack masked arrays."""
    if hasattr(values, "dims") and hasattr(values, "data"):
        return cast(T, values.data)
    if getattr(values, "requires_grad", False):
        return cast(T, cast(Any, values).detach())
    if not (isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values))):
        return values
    is_rectangular = len({np.shape(each) for each in values}) == 1
    return cast(T, np.ma.stack(values) if is_rectangular else values)


def host(values: Array) -> Array:
    """Return a NumPy copy of an array on a device, and anything else as it is."""
    values = unwrapped(values)
    if not on_device(values):
        return values
    try:
        return np.from_dlpack(values, device="cpu")
    except BufferError, ValueError:
        return np.asarray(to_device(values, "cpu"))


def dot(a: Array, b: Array) -> float:
    """Return the sum of the products of two real arrays of one shape, of any library."""
    return float(namespace(a).sum(a * b))


def thinned(values: Array, most: int = 1 << 16) -> Array:
    """Return about `most` of the values at most, evenly spread, for cheap statistics."""
    stride = values.size // most | 1
    return values.flat[::stride]


def ranked_groups(values: Array, first: float, growth: float) -> list[Array]:
    """Group the indices from the largest value down. The groups grow, as large values are rare."""
    cuts = first * growth ** np.arange(64)
    return np.split(np.argsort(-values), cuts[cuts < 0.7 * len(values)].astype(int))


def either(a: Array | None, b: Array | None) -> Array | None:
    """Return the union of two masks, where ``None`` marks no pixel."""
    if a is None or b is None:
        return b if a is None else a
    return a | b


def seed_of(rng: Seed) -> int:
    """Return a number from which each part of a job can seed its own generator."""
    return int(np.random.default_rng(rng).integers(1 << 62))
