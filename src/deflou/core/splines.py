"""Interpolation by cubic splines, one axis at a time."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array


def cubic_spline(offsets: Array) -> Array:
    """Return the cubic B-spline at these distances from its middle."""
    outer, inner = (np.maximum(reach - abs(offsets), 0) for reach in (2, 1))
    return np.asarray((outer * outer * outer - 4 * inner * inner * inner) / 6)


def sampled(values: Array, places: Sequence[Array]) -> Array:
    """Interpolate periodic `values` on a mesh, given by its coordinates along each axis."""
    values = ndimage.spline_filter(values, output=values.dtype, mode="grid-wrap")
    for axis, line in reversed(list(enumerate(places))):
        knots = np.floor(line).astype(int) + np.arange(-1, 3)[:, None]
        weights = cubic_spline(line - knots).astype(values.dtype)
        weights = weights.reshape(4, -1, *[1] * (values.ndim - 1 - axis))
        total = weights[0] * values.take(knots[0], axis, mode="wrap")
        for weight, knot in zip(weights[1:], knots[1:], strict=True):
            total += weight * values.take(knot, axis, mode="wrap")
        values = total
    return values
