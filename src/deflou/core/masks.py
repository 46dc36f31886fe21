"""Morphology with boxes of odd sides, by shifts, which are many times faster than a filter."""

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.grid import along


def grown(mask: Array, sides: Shape) -> Array:
    """Mark every pixel whose box holds a marked one."""
    result = mask.copy()
    for axis, side in enumerate(sides):
        source = result.copy()
        for shift in range(1, side // 2 + 1):
            ahead = along(axis, slice(shift, None))
            behind = along(axis, slice(None, -shift))
            result[ahead] |= source[behind]
            result[behind] |= source[ahead]
    return result


def shrunk(mask: Array, sides: Shape) -> Array:
    """Mark every pixel whose box lies inside the array, and holds only marked ones."""
    gaps = np.pad(~mask, [(1, 1) if side > 1 else (0, 0) for side in sides], constant_values=True)
    inside = tuple(slice(1, -1) if side > 1 else slice(None) for side in sides)
    return ~grown(gaps, sides)[inside]


def opened(mask: Array, sides: Shape) -> Array:
    """Keep what a box can cover."""
    return grown(shrunk(mask, sides), sides)


def with_neighbours(mask: Array) -> Array:
    """Add the pixels that share a side with a marked one, within each plane."""
    across = grown(mask, (1, 1, 3)[-mask.ndim :])
    both: Array = across | grown(mask, (1, 3, 1)[-mask.ndim :])
    return both


def in_plane(side: int, ndim: int) -> Shape:
    """Return the sides of a box that lies in one plane of a stack."""
    return (1, side, side)[-ndim:]


def if_any(mask: Array) -> Array | None:
    """Return the mask, or ``None`` if it marks nothing."""
    return mask if mask.any() else None
