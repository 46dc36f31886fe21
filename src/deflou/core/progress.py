"""Lets long loops report to whoever listens, without knowing of any terminal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]  # label, steps done, steps in all

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting(listener: Listener) -> Iterator[None]:
    """Send the progress of every loop within the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def track[T](items: Sequence[T], label: str) -> Iterator[T]:
    """Iterate over `items`, reporting each step."""
    listener = _listener.get() or (lambda *_: None)
    try:
        for done, item in enumerate(items):
            listener(label, done, len(items))
            yield item
    finally:
        listener(label, len(items), len(items))
