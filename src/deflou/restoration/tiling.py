"""Cut a band into overlapping tiles that fit in memory."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from deflou.core.arrays import Region, Shape
from deflou.core.errors import InputError
from deflou.core.grid import Frame
from deflou.measurement.observation import margins, reach
from deflou.restoration.plan import Plan

DEFAULT_MEMORY = 768 << 20
_CONTEXT = {1: 256, 2: 40, 3: 6}  # pixels that a prior sees beyond the blur


@dataclass(frozen=True)
class Tile:
    """`outer` is restored, and `inner` is kept; both are regions of the band."""

    outer: Region
    inner: Region

    @property
    def kept(self) -> Region:
        """`inner` as a region of `outer`."""
        return tuple(
            slice(i.start - o.start, i.stop - o.start)
            for o, i in zip(self.outer, self.inner, strict=True)
        )


def halo(plan: Plan) -> Shape:
    """How far a tile's edge disturbs the result."""
    ndim = plan.psf.ndim
    return tuple(
        (2 if ndim < 3 else 1) * r + _CONTEXT[ndim]
        for r in reach(plan.psf, 0.02 if ndim < 3 else 0.2)
    )


def tile_shape(shape: Shape, plan: Plan, memory: int, largest: Shape | None) -> Shape:
    """The largest even split of the band whose pieces, with their halos, fit in `memory` bytes."""
    counts, halos, unseen = np.ones(len(shape), int), np.array(halo(plan)), margins(plan.psf)
    if largest:  # a hint, which yields where the halos would be most of the work
        counts = -(-np.array(shape) // np.maximum(largest, 8 * halos))
    while True:
        sides = -(-np.array(shape) // counts)
        outer = sides + 2 * halos * (counts > 1)
        need = (
            4
            * plan.prior.floats_per_pixel
            * np.prod(Frame.around(tuple(outer.tolist()), unseen).grid, dtype=float)
        )
        if need <= memory:
            return tuple(sides.tolist())
        axis = np.argmax(sides / halos)
        if sides[axis] <= halos[axis]:
            raise InputError(
                f"max_memory must be at least {need / 2**20:.0f} MiB for this PSF and prior"
            )
        counts[axis] += 1 + counts[axis] // 16


def tiles(shape: Shape, sides: Shape, plan: Plan, periodic: bool) -> list[Tile]:
    spans = []
    for n, side, margin in zip(shape, sides, halo(plan), strict=True):
        margin *= tuple(sides) != tuple(shape)
        low, high = (-margin, n + margin) if periodic else (0, n)
        inner = pairwise([*range(0, n, side), n])
        spans.append(
            [(slice(max(a - margin, low), min(b + margin, high)), slice(a, b)) for a, b in inner]
        )
    return [Tile(*zip(*parts, strict=True)) for parts in product(*spans)]
