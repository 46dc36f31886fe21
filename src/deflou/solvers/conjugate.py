"""Preconditioned conjugate gradients, for any array library."""

from collections import deque
from collections.abc import Callable
from typing import Any

from deflou.core.arrays import dot, namespace

MOST_STEPS = 1000


def conjugate_gradients(
    operator: Callable[[Any], Any], target: Any, precondition: Callable[[Any], Any], enough: float
) -> Any:
    """Minimise ``x' A x - 2 x' target`` from zero, until a step gains less than `enough`.

    The gain is averaged over three steps. The search keeps to the range of `precondition`.
    """
    solution, residual = namespace(target).zeros_like(target), target
    direction = precondition(residual)
    size, gains = dot(residual, direction), deque[float](maxlen=3)
    for _ in range(MOST_STEPS):
        image = operator(direction)
        curvature = dot(direction, image)
        if not (size > 0 and curvature > 0):
            break
        step = size / curvature
        solution += step * direction
        gains.append(step * size)
        if sum(gains) < enough * len(gains):
            break
        residual = residual - step * image
        scaled = precondition(residual)
        size, previous = dot(residual, scaled), size
        direction = scaled + (size / previous) * direction
    return solution
