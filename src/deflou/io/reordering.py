"""The same pixels with their axes in another order, a part at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from deflou.core.arrays import Array, Index, Shape
from deflou.io.image_file import kept_axes, values

_USUAL = "PTCQZYXS"


@dataclass(frozen=True)
class Reordering:
    """`order` lists the old axes, as they follow each other in the new array."""

    order: tuple[int, ...]

    @classmethod
    def of(cls, axes: str, wanted: str) -> Reordering:
        """Sort the letters `axes` as they stand in `wanted`."""
        return cls(tuple(sorted(range(len(axes)), key=lambda axis: wanted.index(axes[axis]))))

    def moved[T](self, each: Sequence[T]) -> tuple[T, ...]:
        """Reorder what has an entry for each old axis."""
        return tuple(each[axis] for axis in self.order)

    def part(self, index: Index, part: Array) -> tuple[Index, Array]:
        """Return where a part of the old array lies in the new, and its values there."""
        index = (*index, *[slice(None)] * (len(self.order) - len(index)))
        kept = [axis for axis, at in enumerate(index) if isinstance(at, slice)]
        return self.moved(index), part.transpose([kept.index(a) for a in self.order if a in kept])


def in_usual_order(
    path: Path, axes: str, shape: Shape, fetch: Callable[[Index], Array]
) -> tuple[Array, str]:
    """Give an instrument's array as positions, times, channels, Z, Y and X; and those letters."""
    reordering = Reordering.of(axes, _USUAL)
    part = _Reordered(reordering, fetch)
    new_shape = reordering.moved(shape)
    data = values(path, new_shape, lambda: part((slice(None),) * len(shape)), part)
    return data, kept_axes("".join(reordering.moved(axes)), new_shape)


@dataclass(frozen=True)
class _Reordered:
    reordering: Reordering
    fetch: Callable[[Index], Array]

    def __call__(self, index: Index) -> Array:
        order = self.reordering.order
        stored = tuple(index[order.index(axis)] for axis in range(len(order)))
        return self.reordering.part(stored, self.fetch(stored))[1]
