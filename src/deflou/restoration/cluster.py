"""Tiles as tasks for Dask. Each is given its pixels, so workers need no access to any file."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, cast

import numpy as np

from deflou.core.arrays import Array, Precision, Shape
from deflou.core.errors import InputError
from deflou.core.progress import track
from deflou.core.remarks import collecting, remark
from deflou.core.threads import single_threaded
from deflou.measurement.pixels import Pixels
from deflou.priors.prior import Posterior
from deflou.restoration.job import Job
from deflou.restoration.piece import Layer, Piece, Task
from deflou.restoration.source_table import Rows, rows_of

if TYPE_CHECKING:
    from dask.delayed import Delayed


class _Work[T]:
    """Something to get from a piece. Dask does not look inside, as it would in a dataclass."""

    def __init__(self, task: Task, exponent: float, get: Callable[[Piece], T], alone: bool) -> None:
        self.task = replace(task, plan=task.plan.bare())
        self.exponent, self.get, self.alone = exponent, get, alone

    def __call__(self, posterior: Posterior | None, data: Array, *maps: Array | None) -> T:
        # The scheduler runs a task on every core, so each keeps to one.
        threads: AbstractContextManager[None] = nullcontext() if self.alone else single_threaded()
        with threads:
            pixels = Pixels(data, *maps, exponent=self.exponent)
            return self.get(Piece(self.task, pixels, posterior))


class LazyJob:
    """The layers of a job as Dask arrays. Those computed together share each tile's restoration.

    Tiles are about as large as the input's chunks, or smaller if memory demands it.
    """

    def __init__(self, job: Job) -> None:
        import dask.array

        whole, channels = job.image.pixels, job.image.channel_axes
        chunks = dask.array.asarray(whole.data).chunksize
        sides = tuple(size for axis, size in enumerate(chunks) if axis not in channels)
        self.job = replace(job, largest_sides=sides)
        self._posteriors = [self._delayed(n, _posterior, None) for n in range(len(self.job.tasks))]

    def assemble(self, layer: Layer) -> Array:
        """Return a layer of the whole image."""
        get = partial(Piece.layer, layer=layer)
        return self._array(get, (), self.job.dtype(layer), layer.needs_posterior)

    def samples(self, count: int) -> Array:
        """Draw whole images from the posterior, along a new first axis."""
        get = partial(Piece.samples, count=count)
        return self._array(get, (count,), self.job.dtype(Layer.IMAGE), True)

    def rows(self) -> list[Rows]:
        """Compute the point sources of each tile."""
        from dask.base import compute

        tasks = (self._delayed(number, rows_of, None) for number in range(len(self.job.tasks)))
        return list(compute(*tasks))

    def _delayed(
        self, number: int, get: Callable[[Piece], object], posterior: Delayed | None
    ) -> Delayed:
        from dask.delayed import delayed

        task, band = self.job.tasks[number]
        part = band.cut(task.tile.outer)
        work = _Work(task, part.exponent, get, alone=len(self.job.tasks) == 1)
        call = delayed(work, name=None, traverse=False)
        return cast("Delayed", call(posterior, part.data, *part.maps))

    def _array(
        self, get: Callable[[Piece], Array], leading: Shape, dtype: Precision, solved: bool
    ) -> Array:
        import dask.array

        regions = [
            [at if isinstance(at, slice) else slice(at, at + 1) for at in task.index]
            for task, _ in self.job.tasks
        ]
        starts = [sorted({span.start for span in line}) for line in zip(*regions, strict=True)]
        blocks = np.empty([len(line) for line in starts], object)
        for number, region in enumerate(regions):
            shape = (*leading, *(span.stop - span.start for span in region))
            place = tuple(line.index(span.start) for line, span in zip(starts, region, strict=True))
            block = self._delayed(number, get, self._posteriors[number] if solved else None)
            blocks[place] = dask.array.from_delayed(block.reshape(shape), shape, dtype)
        return cast(Array, dask.array.block(blocks.tolist()))


def on_cluster[T](
    job: Job, get: Callable[[Piece], T], done: set[int], address: str
) -> Iterator[tuple[int, T]]:
    """Yield what `get` makes of each task not `done` as it finishes. Few run at once."""
    try:
        from distributed import Client, as_completed

        client = Client(address, timeout=10, set_as_default=False)
    except ModuleNotFoundError:
        raise InputError("a scheduler needs Dask: install deflou's extra 'large'") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler {address}: {error}") from None
    with client:
        left = [number for number in range(len(job.tasks)) if number not in done]
        waiting = iter(left)
        slots = 2 * max(sum(client.nthreads().values()), 1)
        running = as_completed(loop=client.loop)
        numbers: dict[object, int] = {}
        for _ in track(left, "Tiles"):
            for number in islice(waiting, slots - len(numbers)):
                task, band = job.tasks[number]
                part = band.cut(task.tile.outer)
                work = _Work(task, part.exponent, partial(_with_remarks, get), alone=False)
                future = client.submit(work, None, part.data, *part.maps, pure=False)
                numbers[future] = number
                running.add(future)
            finished = next(running)
            found, remarks = finished.result()
            for sentence in remarks:
                remark(sentence)
            yield numbers.pop(finished), found


def _posterior(piece: Piece) -> Posterior | None:
    piece.solve()
    return piece.posterior


def _with_remarks[T](get: Callable[[Piece], T], piece: Piece) -> tuple[T, list[str]]:
    with collecting() as remarks:
        return get(piece), remarks
