"""Non-negative, sparse amplitudes by multiplicative steps with momentum.

Each amplitude moves in proportion to itself, as in Richardson-Lucy, so that bright and faint
sources sharpen at one pace. The penalty is an l1 norm whose weights fall where there is light,
which removes its bias on fluxes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array

_WIDE = 15  # pixels at which an atom needs half the significance of a point
_REWEIGHTING_PERIOD = 8
# Kim and Fessler's optimised momentum carries on past each step. With a shorter step it is still
# faster than Nesterov's, and as tolerant of a bound on the curvature that is 30% too low.
_STEP, _OVERSHOOT = 0.78, 0.95


@dataclass(frozen=True, eq=False)
class Penalty:
    """An atom must stand `threshold` standard deviations above the noise to be used.

    `information` is the inverse variance of each amplitude, were it fitted alone, and `widths`
    are the atoms' sizes in pixels.
    """

    threshold: float
    information: Array
    widths: Sequence[float]
    first_reweighting: int = 32

    def is_due(self, step: int) -> bool:
        """Say whether the weights should follow the amplitudes at this step."""
        since = step - self.first_reweighting
        return since >= 0 and since % _REWEIGHTING_PERIOD == 0

    def weights(self, amplitudes: Array | None = None) -> Array:
        """Return the weights of the l1 norm, which fall where `amplitudes` have light."""
        root = np.sqrt(self.information)
        # Noise has fewer chances to look like a wide atom than like a point.
        shares = 1 / (1 + np.array(self.widths, root.dtype) / _WIDE)
        thresholds = self.threshold * shares.reshape(-1, *[1] * (root.ndim - 1))
        if amplitudes is None:
            plain: Array = thresholds * root
            return plain
        flux = np.empty_like(amplitudes)
        for out, plane, width in zip(flux, amplitudes, self.widths, strict=True):
            side = 2 * round(max(width, 1)) + 1
            ndimage.uniform_filter(plane, side, out, mode="wrap")
            out *= side**plane.ndim
        lowered: Array = thresholds * root / (1 + np.maximum(flux, 0) * root / (2 * thresholds))
        return lowered


def descend(
    slopes: Callable[[Array], tuple[Array, Array]], start: Array, penalty: Penalty | None
) -> Iterator[Array]:
    """Yield the amplitudes, shape (atoms, *grid), after each step; the array is reused.

    `slopes` gives the gradient of the log likelihood, and a bound that is no smaller than its
    curvature matrix, in absolute values, times the amplitudes. The arithmetic is done in place.
    """
    current, ahead = start.copy(), start.copy()
    weights = None if penalty is None else penalty.weights()
    tiny = 1e-9 * float(start.mean())  # lets an amplitude that has vanished come back
    for step in count(1):
        if penalty and penalty.is_due(step):
            weights = penalty.weights(current)
        change, bound = slopes(ahead)
        if weights is not None:
            change -= weights
            bound = bound + weights
        change /= bound
        change *= _STEP
        np.clip(change, -0.9, 2, out=change)
        change *= ahead
        previous, current = current, ahead
        current += change
        current += tiny

        momentum = np.subtract(current, previous, out=previous)
        momentum *= (step - 1) / (step + 2)
        ahead = np.multiply(change, _OVERSHOOT, out=change)
        ahead += momentum
        ahead += current
        lowest = np.multiply(current, 0.1, out=momentum)
        np.maximum(ahead, lowest, out=ahead)
        yield current
