"""Preconditioned conjugate gradients, for any array library."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from deflou.core.arrays import Array, dot, namespace

MOST_STEPS = 1000


class Solution(NamedTuple):
    """Where a search ended, and whether it had stopped gaining by then."""

    x: Array
    converged: bool


def conjugate_gradients(
    operator: Callable[[Array], Array],
    target: Array,
    precondition: Callable[[Array], Array],
    enough: float,
) -> Solution:
    """Minimise ``x' A x - 2 x' target`` from zero, until a step gains less than `enough`.

    The gain is averaged over three steps. The search keeps to the range of `precondition`.
    """
    x = namespace(target).zeros_like(target)
    residual = target
    direction = precondition(residual)
    size = dot(residual, direction)
    gains = deque[float](maxlen=3)
    for _ in range(MOST_STEPS):
        image = operator(direction)
        curvature = dot(direction, image)
        if not (size > 0 and curvature > 0):
            return Solution(x, converged=size == 0)
        step = size / curvature
        x += step * direction
        gains.append(step * size)
        if sum(gains) < enough * len(gains):
            return Solution(x, converged=True)
        residual = residual - step * image
        scaled = precondition(residual)
        previous, size = size, dot(residual, scaled)
        direction = scaled + (size / previous) * direction
    return Solution(x, converged=False)
