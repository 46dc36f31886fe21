"""From raw pixels to observations, and the sample of a band on which its model is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from deflou.calibration.defects import Defects
from deflou.core.arrays import Array, Shape, either, thinned
from deflou.core.errors import InputError
from deflou.core.filling import smooth_fill
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.measurement.pixels import Pixels, Values

_WHOLE = 700_000  # an image of up to this many pixels is its own sample
_TILES = {1: (1 << 16,), 2: (256, 256), 3: (48, 96, 96)}
_GOLDEN_RATIO = 0.6180339887


@dataclass(frozen=True, eq=False)
class Patch:
    """Raw values. `bad` marks all pixels to leave out, `filled` and `saturated` among them."""

    data: Array
    bad: Array | None
    variance: Array | None
    filled: Array | None
    saturated: Array | None

    @classmethod
    def of(cls, values: Values, defects: Defects) -> "Patch":
        """Mark the band's defects in a part of it."""
        filled = defects.filled(values)
        saturated = defects.saturated(values)
        bad = either(values.bad, either(filled, saturated))
        return cls(values.data, bad, values.variance, filled, saturated)

    @classmethod
    def whole(cls, band: Pixels) -> "Patch":
        """Read all of a band."""
        return cls.of(band.read(), Defects.of(band))

    @property
    def good_share(self) -> float:
        """The share of the pixels that are not bad."""
        return 1.0 if self.bad is None else 1 - float(self.bad.mean())

    @cached_property
    def good_values(self) -> Array:
        """The values of the pixels that are not bad."""
        return self.data.ravel() if self.bad is None else self.data[~self.bad]


@dataclass(frozen=True)
class Units:
    """Priors see ``(data - offset) / scale``, so that no result depends on unit or pedestal."""

    offset: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, patches: Sequence[Patch]) -> "Units":
        """Take the median and the standard deviation; the scale is 0 for a constant image."""
        values = [patch.good_values for patch in patches]
        offset = float(np.median(np.concatenate([thinned(v, 1 << 11) for v in values])))
        largest = max(max(float(v.max()) - offset, offset - float(v.min())) for v in values)
        if not largest:
            return cls(offset, 0.0)
        moved = [np.subtract(v, offset, dtype=float) / largest for v in values]
        count = sum(map(len, moved))
        mean = sum(v.sum() for v in moved) / count
        mean_square = sum(np.einsum("i,i", v, v) for v in moved) / count
        return cls(offset, largest * float(np.sqrt(mean_square - mean**2)))

    def observe(
        self, patch: Patch, psf: Array, periodic: bool, dtype: DTypeLike = np.float64
    ) -> Observation:
        """Return the patch in these units, with a smooth guess at its bad pixels."""
        bad, variance = patch.bad, patch.variance
        known = patch.data if bad is None else np.where(bad, self.offset, patch.data)
        data = np.subtract(known, self.offset, dtype=float)
        data = np.divide(data, self.scale, out=data).astype(dtype, copy=False)
        if bad is not None:
            data = smooth_fill(data, bad)
        if variance is not None:
            if bad is not None:
                variance = np.where(bad, np.median(variance[~bad]), variance)
            variance = (variance / self.scale / self.scale).astype(dtype)
        return Observation(data, psf, bad, variance, periodic)

    def inward(self, noise: Noise) -> Noise:
        """Convert noise from the data's units to these."""
        return noise.scaled(1 / self.scale, -self.offset / self.scale)

    def outward(self, noise: Noise) -> Noise:
        """Convert noise from these units to the data's."""
        return noise.scaled(self.scale, self.offset)


def sample_of(band: Pixels, defects: Defects, psf_shape: Shape | int = 1) -> list[Patch]:
    """Return the whole band, or tiles spread evenly over the parts of it that have data."""
    shape = np.array(band.shape)
    usual = np.array(_TILES[len(shape)])
    sides = np.minimum(shape, np.clip(psf_shape, usual, 2 * usual))
    if shape.prod() <= _WHOLE:
        sides = shape
    wanted = max(1, int(0.8 * _WHOLE / sides.prod())) if len(shape) < 3 else 3
    ranked: list[tuple[float, Patch]] = []
    for corner in _corners(shape, sides):
        region = tuple(map(slice, corner.tolist(), (corner + sides).tolist()))
        patch = Patch.of(band.read(region), defects)
        ranked = sorted([*ranked, (_usefulness(patch), patch)], key=lambda x: -x[0])[:wanted]
        if len(ranked) == wanted and ranked[-1][0] >= 0.5:
            break
    best, first = ranked[0]
    if len(first.good_values) < 4:
        raise InputError(
            "the image has no good pixels to speak of: they are NaN, masked or without weight"
        )
    return [patch for usefulness, patch in ranked if usefulness >= best / 2]


def _corners(shape: Array, sides: Array) -> Array:
    """Multiples of the golden ratio visit the tiles in a fixed, well spread order."""
    pairs = zip(shape, sides, strict=True)
    lines = [np.linspace(0, n - side, -(-n // side)).astype(int) for n, side in pairs]
    corners = np.array(list(product(*lines)))
    from_middle = np.arange(len(corners)) - len(corners) // 2
    return corners[np.argsort(from_middle * _GOLDEN_RATIO % 1)]


def _usefulness(patch: Patch) -> float:
    values = patch.good_values
    varies = len(values) > 0 and (values != values[0]).any()
    return min(patch.good_share, 0.5) * (1 if varies else 1e-9)
