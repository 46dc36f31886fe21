"""Cut a large stack into tiles that fit in memory, and choose those on which it is modelled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from deflou.core.arrays import Region, Shape
from deflou.core.grid import even_regions, whole
from deflou.core.threads import tracked_map, workers
from deflou.measurement.observation import reach
from deflou.restoration.tiling import Tile, covering
from deflou.separation.stack import BandStack

TILE_MEMORY = 320 << 20
_MOST_AT_ONCE = 6
_CONTEXT = {1: 128, 2: 16, 3: 4}  # pixels that the priors see beyond the blur
_SAMPLED = 4  # windows, which together are about as large as a tile
_FLOATS_PER_BAND, _FLOATS_PER_COMPONENT = 12, 30  # at each pixel, beside the matrices


@dataclass(frozen=True, eq=False)
class Layout:
    """The tiles of a stack, and how far an edge disturbs the maps along each axis."""

    stack: BandStack
    tiles: Sequence[Tile]
    halos: Shape

    @classmethod
    def of(cls, stack: BandStack, components: int) -> Layout:
        """Take the largest tiles that fit in memory, but none that are mostly halo."""
        shape, bands = np.array(stack.shape), len(stack.bands)
        widest = np.max([reach(band.psf, 0.02) for band in stack.bands], 0)
        halos = 2 * widest + _CONTEXT[len(shape)]
        floats = bands * (bands + components + _FLOATS_PER_BAND)
        floats += components * _FLOATS_PER_COMPONENT
        counts, sides = np.ones_like(shape), shape
        while 4 * floats * np.minimum(sides + 2 * halos, shape).prod() > TILE_MEMORY:
            axis = np.argmax(sides / halos)
            if sides[axis] <= 4 * halos[axis]:
                break
            counts[axis] += 1
            sides = -(-shape // counts)
        widths = tuple(halos.tolist())
        return cls(
            stack, covering(stack.shape, tuple(sides.tolist()), widths, stack.periodic), widths
        )

    def map[T](self, function: Callable[[Tile], T], title: str) -> Iterator[tuple[Tile, T]]:
        """Give each tile with its result; a few are worked on at once."""
        results = tracked_map(function, self.tiles, title, min(workers(), _MOST_AT_ONCE))
        return zip(self.tiles, results, strict=True)

    def sample(self) -> list[Region]:
        """Return the whole of a small stack, or windows from its busiest to its quiet parts."""
        shape = self.stack.shape
        if len(self.tiles) == 1:
            return [whole(shape)]
        shrinking = _SAMPLED ** (-1 / len(shape))
        spans = zip(self.tiles[0].inner, self.halos, shape, strict=True)
        sides = tuple(min(max(ceil(shrinking * x.stop), 4 * halo), n) for x, halo, n in spans)
        windows = [_widened(region, sides, shape) for region in even_regions(shape, sides)]
        shares, spreads = np.transpose([self._content(window) for window in windows])
        usable = np.flatnonzero(shares >= shares.max() / 2)
        busiest_first = usable[np.argsort(-spreads[usable])]
        groups = np.array_split(busiest_first, min(_SAMPLED, len(usable)))
        chosen = [groups[0][0], *(group[len(group) // 2] for group in groups[1:])]
        return [windows[number] for number in chosen]

    def _content(self, region: Region) -> tuple[float, float]:
        """Return how complete the region is, from 0 to 1, and the scaled bands' summed variance.

        One missing band counts for much, but not as much as several.
        """
        pixels = prod(x.stop - x.start for x in region)
        completeness, variance = 1.0, 0.0
        for band in self.stack.bands:
            values = band.patch(region).good_values
            completeness *= (len(values) + 1) / (pixels + 1)
            if len(values):
                variance += float(np.var(np.divide(values, band.units.scale, dtype=float)))
        return completeness ** (1 / len(self.stack.bands)), variance


def _widened(region: Region, sides: Shape, shape: Shape) -> Region:
    starts = (min(x.start, n - side) for x, side, n in zip(region, sides, shape, strict=True))
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
