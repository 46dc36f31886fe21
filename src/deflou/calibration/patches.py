"""From raw pixels to observations, and the sample of a band on which its model is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from deflou.calibration.defects import Defects
from deflou.core.arrays import Array, Region, Shape, either, thinned
from deflou.core.errors import InputError
from deflou.core.filling import smooth_fill
from deflou.core.masks import if_any
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Detector, Observation
from deflou.measurement.pixels import Pixels, Values

_WHOLE = 700_000  # an image of up to this many pixels is its own sample
_TILES = {1: (1 << 16,), 2: (256, 256), 3: (48, 96, 96)}
_GOLDEN_RATIO = 0.6180339887


@dataclass(frozen=True, eq=False)
class Patch:
    """Raw values, and marks on them.

    `bad` marks all pixels that are not taken at their value. Among them are the `filled` and the
    `saturated` ones, and among the latter the `clipped` ones, whose light is at least their value.
    """

    values: Values
    bad: Array | None
    filled: Array | None = None
    saturated: Array | None = None
    clipped: Array | None = None

    @classmethod
    def of(cls, values: Values, defects: Defects) -> Patch:
        """Mark the `defects` of this part of a band."""
        filled = defects.filled(values)
        outliers = defects.outliers.mask()
        clipped = saturated = defects.saturated(values)
        if saturated is not None and outliers is not None:
            clipped = if_any(saturated & ~outliers)
        bad = either(either(values.bad, outliers), either(filled, saturated))
        return cls(values, bad, filled, saturated, clipped)

    @property
    def data(self) -> Array:
        """The values less their background, over their exposure."""
        return self.values.flattened

    @property
    def good_share(self) -> float:
        """The share of the pixels that are not bad."""
        return 1.0 if self.bad is None else 1 - float(self.bad.mean())

    @cached_property
    def good_values(self) -> Array:
        """The values of the pixels that are not bad."""
        return self.good(self.data)

    def good(self, values: Array) -> Array:
        """Return the `values` at the pixels that are not bad."""
        return values.ravel() if self.bad is None else values[~self.bad]


@dataclass(frozen=True)
class Units:
    """Priors see ``(data - offset) / scale``, so that no result depends on unit or pedestal.

    Noise is stated for the raw values, over the band's typical `exposure`.
    """

    offset: float = 0.0
    scale: float = 1.0
    exposure: float = 1.0

    @classmethod
    def of(cls, patches: Sequence[Patch]) -> Units:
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
        scale = largest * float(np.sqrt(mean_square - mean**2))
        exposure = patches[0].values.exposure
        typical = 1.0 if exposure is None else float(np.median(patches[0].good(exposure)))
        return cls(offset, scale, typical)

    def observe(
        self, patch: Patch, psf: Array, periodic: bool, dtype: DTypeLike = np.float64
    ) -> Observation:
        """Return the patch in these units, with a smooth guess at its bad pixels."""
        bad, clipped, values = patch.bad, patch.clipped, patch.values
        unknown = bad if bad is None or clipped is None else if_any(bad & ~clipped)
        known = patch.data if unknown is None else np.where(unknown, self.offset, patch.data)
        data = np.subtract(known, self.offset, dtype=float)
        data = np.divide(data, self.scale, out=data).astype(dtype, copy=False)
        if unknown is not None:
            data = smooth_fill(data, unknown)

        def whole(given: Array) -> Array:
            """A map may hold anything at the pixels that came as bad."""
            given = np.asarray(given, float)
            gaps = values.bad
            return given if gaps is None else np.where(gaps, np.median(given[~gaps]), given)

        variance, detector = None, None
        if values.variance is not None:
            variance = (whole(values.variance) / self._raw_scale / self._raw_scale).astype(dtype)
        if values.exposure is not None or values.background is not None:
            exposure = np.ones(data.shape) if values.exposure is None else whole(values.exposure)
            pedestal = (exposure - self.exposure) * self.offset
            if values.background is not None:
                pedestal += whole(values.background)
            maps = exposure / self.exposure, pedestal / self._raw_scale
            detector = Detector(*(each.astype(dtype) for each in maps))
        return Observation(data, psf, bad, variance, periodic, clipped=clipped, detector=detector)

    def inward(self, noise: Noise) -> Noise:
        """Convert noise from the data's units to these."""
        return noise.scaled(1 / self._raw_scale, -self.offset / self.scale)

    def outward(self, noise: Noise) -> Noise:
        """Convert noise from these units to the data's."""
        return noise.scaled(self._raw_scale, self.exposure * self.offset)

    @property
    def _raw_scale(self) -> float:
        return self.scale * self.exposure


def sample_of(
    band: Pixels, defects: Defects, psf_shape: Shape | int = 1
) -> list[tuple[Region, Patch]]:
    """Return the whole band, or tiles spread evenly over the parts of it that have data."""
    shape = np.array(band.shape)
    usual = np.array(_TILES[len(shape)])
    sides = np.minimum(shape, np.clip(psf_shape, usual, 2 * usual))
    if shape.prod() <= _WHOLE:
        sides = shape
    wanted = max(1, int(0.8 * _WHOLE / sides.prod())) if len(shape) < 3 else 3
    ranked: list[tuple[float, Region, Patch]] = []
    for corner in _corners(shape, sides):
        region = tuple(map(slice, corner.tolist(), (corner + sides).tolist(), strict=True))
        patch = Patch.of(band.read(region), defects.cut(region))
        ranked = sorted([*ranked, (_usefulness(patch), region, patch)], key=lambda x: -x[0])
        del ranked[wanted:]
        if len(ranked) == wanted and ranked[-1][0] >= 0.5:
            break
    best, _, first = ranked[0]
    if len(first.good_values) < 4:
        raise InputError(
            "the image has no good pixels to speak of: they are NaN, masked or without weight"
        )
    return [(region, patch) for usefulness, region, patch in ranked if usefulness >= best / 2]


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
