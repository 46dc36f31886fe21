"""From raw pixels to observations, and the sample of an image on which its model is chosen."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from deflou.calibration import defects
from deflou.core.arrays import Array, Region, Shape, thinned
from deflou.core.errors import InputError
from deflou.core.filling import smooth_fill
from deflou.core.grid import whole
from deflou.measurement.inputs import Pixels
from deflou.measurement.observation import Observation
from deflou.psf import from_stars

_WHOLE = 700_000  # an image of up to this many pixels is its own sample
_TILES = {1: (1 << 16,), 2: (256, 256), 3: (48, 96, 96)}


@dataclass(frozen=True, eq=False)
class Patch:
    """Raw values. `bad` marks all pixels to leave out, `border` and `saturated` among them."""

    data: Array
    bad: Array | None
    variance: Array | None
    border: Array | None = None
    saturated: Array | None = None

    @classmethod
    def read(cls, pixels: Pixels, region: Region | None = None) -> "Patch":
        data, bad, variance = pixels.read(region or whole(pixels.shape))
        if bad is not None and bad.all():
            return cls(data, bad, variance)
        border = defects.constant_border(data, bad)
        bad = _either(bad, border)
        saturated = defects.saturated(data, bad)
        return cls(data, _either(bad, saturated), variance, border, saturated)

    @property
    def good_share(self) -> float:
        return 1.0 if self.bad is None else 1 - float(self.bad.mean())

    @property
    def good_values(self) -> Array:
        return self.data.ravel() if self.bad is None else self.data[~self.bad]


@dataclass(frozen=True)
class Units:
    """Models see ``(data - offset) / scale``, so that no result depends on unit or pedestal."""

    offset: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, patches: list[Patch]) -> "Units":
        """The scale is 0 for a constant image."""
        values = [patch.good_values for patch in patches]
        offset = float(np.median(np.concatenate([thinned(v, 1 << 11) for v in values])))
        largest = max(max(float(v.max()) - offset, offset - float(v.min())) for v in values)
        if not largest:
            return cls(offset, 0.0)
        moved = [np.subtract(v, offset, dtype=float) / largest for v in values]
        count = sum(map(len, moved))
        variance = sum(v @ v for v in moved) / count - (sum(v.sum() for v in moved) / count) ** 2
        return cls(offset, largest * float(np.sqrt(variance)))

    def observe(
        self, patch: Patch, psf: Array, periodic: bool, dtype: DTypeLike = np.float64
    ) -> Observation:
        bad, variance = patch.bad, patch.variance
        data = np.subtract(
            patch.data if bad is None else np.where(bad, self.offset, patch.data),
            self.offset,
            dtype=float,
        )
        data = np.divide(data, self.scale, out=data).astype(dtype, copy=False)
        if variance is not None:
            variance = (
                variance if bad is None else np.where(bad, np.median(variance[~bad]), variance)
            )
            variance = (variance / self.scale / self.scale).astype(dtype)
        return Observation(
            data if bad is None else smooth_fill(data, bad), psf, bad, variance, periodic
        )


def _either(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else a | b


def sample(pixels: Pixels, psf_shape: Shape | int = 1) -> list[Patch]:
    """The whole image, or tiles spread evenly over the parts of it that have data."""
    shape = np.array(pixels.shape)
    sides = np.minimum(
        shape,
        np.maximum(_TILES[len(shape)], np.minimum(psf_shape, np.multiply(_TILES[len(shape)], 2))),
    )
    sides = shape if shape.prod() <= _WHOLE else sides
    wanted = max(1, int(0.8 * _WHOLE / sides.prod())) if len(shape) < 3 else 3
    lines = [
        np.linspace(0, n - s, -(-n // s)).astype(int) for n, s in zip(shape, sides, strict=True)
    ]
    corners = np.array(list(product(*lines)))
    patches: list[Patch] = []
    # Multiples of the golden ratio visit the tiles in a fixed, well spread order.
    for corner in corners[
        np.argsort((np.arange(len(corners)) - len(corners) // 2) * 0.6180339887 % 1)
    ]:
        patch = Patch.read(pixels, tuple(map(slice, corner.tolist(), (corner + sides).tolist())))
        patches = sorted([*patches, patch], key=lambda p: -_usefulness(p))[:wanted]
        if len(patches) == wanted and _usefulness(patches[-1]) >= 0.5:
            break
    best = _usefulness(patches[0])
    if len(patches[0].good_values) < 4:
        raise InputError(
            "the image has no good pixels to speak of: they are NaN, masked or without weight"
        )
    return [patch for patch in patches if _usefulness(patch) >= best / 2]


def psf_from_stars(patches: list[Patch]) -> Array:
    """The tiles are set side by side; a source on a seam fails the test of isolation."""
    bad = [np.zeros(p.data.shape, bool) if p.bad is None else p.bad for p in patches]
    return from_stars(np.concatenate([p.data for p in patches], -1), mask=np.concatenate(bad, -1))


def _usefulness(patch: Patch) -> float:
    values = patch.good_values
    return min(patch.good_share, 0.5) * (1 if len(values) and (values != values[0]).any() else 1e-9)
