"""Tiles as tasks for Dask. Each is given its pixels, so workers need no access to any file."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from deflou.calibration.survey import Patch
from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.core.progress import track
from deflou.core.threads import single_threaded
from deflou.measurement.inputs import Pixels
from deflou.restoration.job import Job, Task
from deflou.restoration.piece import Piece


class _Work:
    """A task without its data. Dask does not look inside, as it would in a dataclass."""

    def __init__(self, task: Task, layers: Sequence[str], draw: int, alone: bool) -> None:
        self.task = replace(
            task, band=Pixels(None, exponent=task.band.exponent), plan=task.plan.bare()
        )
        self.layers, self.draw, self.alone = layers, draw, alone

    def __call__(
        self, data: Array, mask: Array | None, uncertainty: Array | None
    ) -> dict[str, Array]:
        """The scheduler runs a task on every core, so each keeps to one."""
        task, pixels = self.task, Pixels(data, mask, uncertainty, self.task.band.exponent)
        with nullcontext() if self.alone else single_threaded():
            piece = Piece.of(task.plan, Patch.read(pixels), task.periodic)
            return {name: task.layer(piece, name, self.draw) for name in self.layers}


def lazy_layer(job: Job, name: str, draw: int = 0) -> Any:
    """Tiles are about as large as the input's chunks, or smaller if memory demands it."""
    import dask.array

    whole, channels = job.image.pixels, job.image.channel_axes
    chunks = tuple(size for axis, size in enumerate(whole.data.chunksize) if axis not in channels)
    tasks = replace(job, largest_sides=chunks).tasks()
    mask, uncertainty = (
        None if x is None else dask.array.asarray(x) for x in (whole.mask, whole.uncertainty)
    )
    spans = [
        [at if isinstance(at, slice) else slice(at, at + 1) for at in task.index] for task in tasks
    ]
    starts = [sorted({span.start for span in line}) for line in zip(*spans, strict=True)]
    blocks = np.empty([len(line) for line in starts], object)
    for task, region in zip(tasks, spans, strict=True):
        parts = replace(task.band, mask=mask, uncertainty=uncertainty).cut(task.tile.outer)
        work = dask.delayed(_Work(task, [name], draw, len(tasks) == 1), name=None, traverse=False)
        shape = tuple(span.stop - span.start for span in region)
        place = tuple(line.index(span.start) for line, span in zip(starts, region, strict=True))
        blocks[place] = dask.array.from_delayed(
            work(*parts)[name].reshape(shape), shape, job.dtype(name)
        )
    return dask.array.block(blocks.tolist())


def on_cluster(
    job: Job, layers: Sequence[str], done: set[int], address: str
) -> Iterator[tuple[int, Task, dict[str, Array]]]:
    """The tasks that are not `done`, as they finish. Only a few tiles are under way at once."""
    try:
        from distributed import Client, as_completed

        client = Client(address, timeout=10, set_as_default=False)
    except ModuleNotFoundError:
        raise InputError("a scheduler needs Dask: install deflou[large]") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler {address}: {error}") from None
    with client:
        tasks, running, numbers = job.tasks(), as_completed(loop=client.loop), dict[Any, int]()
        left = [number for number in range(len(tasks)) if number not in done]
        waiting, slots = iter(left), 2 * max(sum(client.nthreads().values()), 1)
        for _ in track(left, "Tiles"):
            for number in islice(waiting, slots - len(numbers)):
                task = tasks[number]
                future = client.submit(
                    _Work(task, layers, 0, False), *task.band.cut(task.tile.outer), pure=False
                )
                numbers[future] = number
                running.add(future)
            number = numbers.pop(future := next(running))
            yield number, tasks[number], future.result()
