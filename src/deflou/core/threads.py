"""How many cores to use, and a map that uses them."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import batched

from deflou.core.progress import track

_alone: ContextVar[bool] = ContextVar("alone", default=False)


def workers() -> int:
    """Count the cores that this call may use: those of the process, or ``DEFLOU_THREADS``."""
    if _alone.get():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(os.environ.get("DEFLOU_THREADS") or cores or 1))


@contextmanager
def single_threaded() -> Iterator[None]:
    """Use one core within the block, because the caller already runs on every core."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` on every core. The pool lives for one call, so forking is safe."""

    def alone(item: T) -> R:
        with single_threaded():
            return function(item)

    jobs = list(items)
    if min(workers(), len(jobs)) <= 1:
        return [function(job) for job in jobs]
    with ThreadPoolExecutor(workers()) as pool:
        return list(pool.map(alone, jobs))


def tracked_map[T, R](
    function: Callable[[T], R], items: Iterable[T], label: str, at_once: int
) -> Iterator[R]:
    """Yield what `parallel_map` gives, `at_once` items at a time, and report the progress."""
    for batch in track(list(batched(items, at_once, strict=False)), label):
        yield from parallel_map(function, batch)
