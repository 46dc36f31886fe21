"""How a camera's file stores light: through a curve, and rounded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from deflou.core.arrays import Array

_SRGB_KNEE, _SRGB_SLOPE = 0.04045, 12.92
_TOE = 0.02  # the stored share below which a power is continued by a line, as sRGB's is
_WHOLE_NUMBERS = 1 / 12  # the variance of rounding to them
# Red, green and blue from a JPEG's luma and its two chromas.
_FROM_CHROMA = np.array([[1, 0, 1.402], [1, -0.344, -0.714], [1, 1.772, 0]])


@dataclass(frozen=True, eq=False)
class Encoding:
    """The curve from light to stored values. Both run from 0 to `top`, and go on beyond.

    Attributes
    ----------
    top : int
    gamma : float or None
        The stored value is the light to this power; by default the curve is sRGB's.
    rounding : sequence of float
        The variance that storing added to the values, for all colours or for each.
    """

    top: int
    gamma: float | None = None
    rounding: Sequence[float] = (_WHOLE_NUMBERS,)

    def light(self, stored: Array) -> Array:
        """Undo the curve."""
        knee, slope, lift, power = self._curve
        share = np.divide(stored, self.top, dtype=np.float32)
        curved = ((np.maximum(share, knee) + lift) / (1 + lift)) ** (1 / power)
        return np.asarray(self.top * np.where(share > knee, curved, share / slope))

    def stored(self, light: Array) -> Array:
        """Apply the curve."""
        knee, slope, lift, power = self._curve
        share = light / self.top
        curved = (1 + lift) * np.maximum(share, knee / slope) ** power - lift
        return np.asarray(self.top * np.where(share > knee / slope, curved, share * slope))

    def step(self, stored: Array) -> Array:
        """Return the light that a change of 1 stands for."""
        level = np.asarray(stored, np.float32)
        half = self.top / 510
        return np.asarray((self.light(level + half) - self.light(level - half)) / (2 * half))

    @property
    def _curve(self) -> tuple[float, float, float, float]:
        if self.gamma is None:
            return _SRGB_KNEE, _SRGB_SLOPE, 0.055, 1 / 2.4
        return _TOE, _TOE ** (1 - 1 / self.gamma), 0.0, self.gamma

    def __str__(self) -> str:
        return "sRGB" if self.gamma is None else f"a gamma of {1 / self.gamma:.3g}"


def jpeg_rounding(planes: Array, tables: Mapping[int, Sequence[int]]) -> list[float]:
    """Return the variance that compression left in each colour, where there is anything to see.

    `planes` are the luma and any chromas, on the last axis and as stored. A coefficient that was
    rounded to 0 held little, so the steps count by how often their coefficients were not.
    """
    rows, columns = (min(n // 8, 128) for n in planes.shape[:2])
    top, left = (
        8 * ((n // 8 - k) // 2) for n, k in zip(planes.shape, (rows, columns), strict=False)
    )
    middle = planes[top : top + 8 * rows, left : left + 8 * columns].astype(np.float32)
    variances = []
    for number, plane in enumerate(np.moveaxis(middle, -1, 0)):
        steps = np.reshape(tables[min(number, max(tables))], (8, 8))
        blocks = (plane - 128).reshape(rows, 8, columns, 8).swapaxes(1, 2)
        kept = np.sum(abs(fft.dctn(blocks, axes=(2, 3), norm="ortho")) > steps / 2, (0, 1))
        variances.append(np.sum(kept * steps**2) / 12 / max(kept.sum(), 1))
    mixed = _FROM_CHROMA**2 @ variances if len(variances) == 3 else np.array(variances)
    return [float(variance) + _WHOLE_NUMBERS for variance in mixed]
