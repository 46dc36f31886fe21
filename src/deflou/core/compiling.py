"""Compiles inner loops with numba."""

from collections.abc import Callable
from typing import cast

import numba


def compiled[**P, R](*, fastmath: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile on first use, to code that frees the GIL and is kept on disk where that can be."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        try:
            dispatcher = numba.njit(nogil=True, fastmath=fastmath, cache=True)(function)
        except RuntimeError:  # no folder is writable
            dispatcher = numba.njit(nogil=True, fastmath=fastmath)(function)
        return cast(Callable[P, R], dispatcher)

    return decorate
