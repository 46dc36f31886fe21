"""Cut a band into overlapping tiles that fit in memory."""

from dataclasses import dataclass
from itertools import pairwise, product
from math import prod

import numpy as np

from deflou.core.arrays import Array, Region, Shape
from deflou.core.errors import InputError
from deflou.core.grid import ALIGNMENT, Frame
from deflou.measurement.observation import margins, reach
from deflou.restoration.plan import Plan

_USUAL_MEMORY = 768 << 20
_AMPLE_MEMORY = 4 << 30
_CONTEXT = {1: 256, 2: 40, 3: 6}  # pixels that a prior sees beyond the blur
_HAZE = 34  # pixels beyond which a volume's light is so smooth that no tile's edge shows in it
_FLOATS_PER_TERM, _MOST_TERMS = 4, 10  # of a varying blur


@dataclass(frozen=True)
class Tile:
    """`outer` is restored, and `inner` is kept; both are regions of the band."""

    outer: Region
    inner: Region

    @property
    def kept(self) -> Region:
        """`inner` as a region of `outer`."""
        pairs = zip(self.outer, self.inner, strict=True)
        return tuple(slice(i.start - o.start, i.stop - o.start) for o, i in pairs)


def halo(plan: Plan) -> Array:
    """Return how far a tile's edge disturbs the result, along each axis."""
    psf = plan.model.psf
    blur = 2 * np.array(reach(psf, 0.02)) if psf.ndim < 3 else np.minimum(reach(psf, 0.2), _HAZE)
    smoothing = np.ceil(3 * plan.resolution.widths).astype(int) if plan.resolution.fwhm else 0
    return _aligned(blur + smoothing + _CONTEXT[psf.ndim])


def default_memory(shape: Shape, plan: Plan) -> int:
    """Return the usual bytes, or more where tiles that fit in them would be mostly halo."""
    smallest = np.minimum(shape, 4 * halo(plan))
    return _USUAL_MEMORY if _need(smallest, plan) <= _USUAL_MEMORY else _AMPLE_MEMORY


def tile_shape(shape: Shape, plan: Plan, memory: int, largest: Shape | None) -> Shape:
    """Return the largest even split of the band whose pieces, with halos, fit in `memory` bytes."""
    sizes, halos = np.array(shape), halo(plan)
    counts = np.ones(len(shape), int)
    if largest:  # a hint, which yields where the halos would be most of the work
        counts = -(-sizes // np.maximum(largest, 8 * halos))
    while True:
        sides = np.minimum(_aligned(-(-sizes // counts)), sizes)
        outer = np.where(sides < sizes, sides + 2 * halos, sides)
        need = _need(outer, plan)
        if need <= memory:
            return tuple(sides.tolist())
        axis = np.argmax(sides / halos)
        if sides[axis] <= halos[axis]:
            raise InputError(
                f"the memory limit must be {(need - memory) // 2**20 + 1:.0f} MiB higher "
                "for this PSF and prior"
            )
        counts[axis] += 1 + counts[axis] // 16


def tiles(shape: Shape, sides: Shape, plan: Plan, periodic: bool) -> list[Tile]:
    """Cover the band with tiles whose kept parts have these `sides`."""
    return covering(shape, sides, tuple(halo(plan).tolist()), periodic)


def covering(shape: Shape, sides: Shape, halos: Shape, periodic: bool) -> list[Tile]:
    """Cover any array with tiles that reach by `halos` beyond their kept parts."""
    is_split = tuple(sides) != tuple(shape)
    spans = []
    for n, side, margin in zip(shape, sides, halos, strict=True):
        low, high = (-margin, n + margin) if periodic and is_split else (0, n)
        inner = pairwise([*range(0, n, side), n])
        spans.append(
            [(slice(max(a - margin, low), min(b + margin, high)), slice(a, b)) for a, b in inner]
        )
    return [Tile(*zip(*parts, strict=True)) for parts in product(*spans)]


def _need(sides: Array, plan: Plan) -> int:
    grid = Frame.around(tuple(sides.tolist()), margins(plan.model.psf)).grid
    terms = 0 if plan.model.grid is None else min(len(plan.model.grid.nodes), _MOST_TERMS)
    return 4 * (plan.prior.floats_per_pixel + _FLOATS_PER_TERM * terms) * prod(grid)


def _aligned(lengths: Array) -> Array:
    rounded_up: Array = -(-lengths // ALIGNMENT) * ALIGNMENT
    return rounded_up
