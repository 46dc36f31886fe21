"""Lets a solver say that it fell short, without knowing who is listening."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from deflou.core.errors import ConvergenceWarning

_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


def remark(sentence: str) -> None:
    """Add `sentence` to those being collected; if nobody collects, warn."""
    heard = _heard.get()
    if heard is None:
        warnings.warn(sentence, ConvergenceWarning, stacklevel=2)
    elif sentence not in heard:
        heard.append(sentence)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Gather the remarks made within the block."""
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)
