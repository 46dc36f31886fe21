"""Array types, precision and random numbers."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from numpy.typing import DTypeLike, NDArray

from deflou.core.errors import InputError

Array = NDArray[Any]
Shape = tuple[int, ...]
Region = tuple[slice, ...]
Seed = int | np.random.Generator


def real_array(values: Any, name: str) -> Array:
    """`values` as a NumPy array of real numbers in native byte order."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be a rectangular array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, got {array.dtype}")
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def result_type(dtype: DTypeLike) -> np.dtype:
    """float32 for float32 and for integers of up to 16 bits, otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(np.dtype(dtype), np.float32) else np.float64)


def namespace(array: Any) -> Any:
    """The array API functions that act on `array`."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def beside(values: Array, array: Any) -> Any:
    """The NumPy `values` in the library, and on the device, of `array`."""
    if isinstance(array, np.ndarray):
        return values
    return namespace(array).asarray(np.ascontiguousarray(values), device=device(array))


def dot(a: Any, b: Any) -> float:
    """The sum of the products of two real arrays of one shape."""
    return float(namespace(a).sum(a * b))


def thinned(values: Array, most: int = 1 << 16) -> Array:
    """About `most` of the values at most, evenly spread, for cheap statistics."""
    flat = values.reshape(-1)
    return flat[:: flat.size // most | 1]


def seed_of(rng: Seed) -> int:
    """A number from which each part of a job can seed its own generator."""
    return int(np.random.default_rng(rng).integers(1 << 62))
