"""Recognise the level at which a detector saturates, and the trails into which it bleeds."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from deflou.calibration.rims import Rim
from deflou.core.arrays import Array, thinned
from deflou.core.masks import grown, in_plane, opened, with_neighbours
from deflou.measurement.pixels import Values

_TOP = 0.25  # of the range above the median: plateaus are looked for this near the largest value
_MOST_PLATEAUS = 8
_ROUGHNESSES = (0.15, 0.06, 0.025, 0.01)  # of the range: how far a flat field may spread a plateau
_KINK = 3.0  # how many times more sharply than the PSF allows the light must level off
_STEP = 6.0  # noise deviations by which a plateau must stand above the pixels next to it


@dataclass(frozen=True)
class Top:
    """The counts of the two largest values, and the surroundings of the largest."""

    counts: tuple[tuple[float, int], ...] = ()
    touching: bool = False
    rim: Rim = field(default_factory=Rim)

    @classmethod
    def of(cls, values: Values) -> Top:
        """Look at one block. A largest value that occurs once needs no second."""
        good = values.data if values.bad is None else values.data[~values.bad]
        level = good.max()
        top = values.equal_to(float(level))
        counts = [(float(level), int(np.count_nonzero(top)))]
        if counts[0][1] == 1:
            return cls(tuple(counts))
        if counts[0][1] < good.size:
            second = good.max(where=good < level, initial=good.min())
            counts.append((float(second), int(np.count_nonzero(good == second))))
        touching = any((top & np.roll(top, 1, axis)).any() for axis in range(top.ndim))
        return cls(tuple(counts), touching, Rim.of(values, float(level), top))

    @property
    def level(self) -> float:
        """The largest value."""
        return self.counts[0][0] if self.counts else -np.inf

    def joined(self, other: Top) -> Top:
        """Return the top of two parts together."""
        total = Counter(dict(self.counts)) + Counter(dict(other.counts))
        counts = tuple(sorted(total.items(), reverse=True)[:2])
        if self.level == other.level:
            return Top(counts, self.touching or other.touching, self.rim.joined(other.rim))
        higher = self if self.level > other.level else other
        return Top(counts, higher.touching, higher.rim)

    def is_saturation(self, dtype: np.dtype[np.generic]) -> bool:
        """Say whether the type ends here, or pixels pile up here, side by side, amid noise."""
        if dtype.kind in "iu" and self.level == np.iinfo(dtype.name).max:
            return True
        if len(self.counts) < 2:
            return False
        (_, first), (_, second) = self.counts
        return first >= 4 and first > 2 * second and self.touching and self.rim.is_noisy


def plateau_level(image: Array, psf: Array, noise_at: Callable[[float], float]) -> float:
    """Return the foot of the plateaus that a flat field has roughened; infinity if there is none.

    Blurred light levels off gradually, and clipped light with a kink. `image` is NaN at bad pixels,
    and `noise_at` gives the noise's standard deviation at a level.
    """
    highest = float(np.fmax.reduce(image, None))
    sample = thinned(image, 1 << 10)
    height = highest - float(np.mean(sample[~np.isnan(sample)], dtype=float))
    labels, _ = ndimage.label(image > highest - _TOP * height)
    sizes = np.bincount(labels[labels > 0], minlength=1)
    largest = [number for number in np.argsort(-sizes)[:_MOST_PLATEAUS] if sizes[number] > 4]
    boxes = ndimage.find_objects(labels) if largest else []
    level = np.inf
    for number in largest:
        box = tuple(slice(max(side.start - 2, 0), side.stop + 2) for side in boxes[number - 1])
        for foot, step in _plateaus(image[box], labels[box] == number, height, psf):
            if step > _STEP * noise_at(foot):
                level = min(level, foot)
    return level


def _plateaus(
    image: Array, summit: Array, height: float, psf: Array
) -> Iterator[tuple[float, float]]:
    """Yield the foot of each top part of a summit that ends in a kink, and the step beyond it.

    The kink shows in how far the part's edge, and the two rings about it, lie below its middle.
    """
    peak = float(image[summit].max())
    for roughness in _ROUGHNESSES:
        plateau = summit & (image >= peak - roughness * height)
        middle = ~with_neighbours(~plateau)
        if not middle.any():
            continue
        near = with_neighbours(plateau)
        rings = (plateau & ~middle, near & ~plateau, with_neighbours(near) & ~near)
        values = [image[ring & ~np.isnan(image)] for ring in rings]
        if not all(map(len, values)):
            continue
        edge, first, second = (float(image[middle].mean() - np.median(x)) for x in values)
        edge = max(edge, 0) + float(image[plateau].std())
        sharpness = first**2 / (_KINK * edge * max(second, first) + 1e-300)
        if first > 0 and sharpness > 1 and sharpness * _gentleness(psf) > 1:
            yield float(image[plateau].min()), first


def _gentleness(psf: Array) -> float:
    """Return the least ``a * c / b**2`` of three successive values of a blurred edge."""
    least = 1.0
    for axis in range(psf.ndim)[-2:]:
        line = np.moveaxis(psf, axis, 0).reshape(psf.shape[axis], -1).sum(1)
        for side in (line, line[::-1]):
            edge = np.cumsum(np.pad(side, 1))
            seen = edge[1:-1] > 0.01
            least = min(least, float(np.min((edge[:-2] * edge[2:])[seen] / edge[1:-1][seen] ** 2)))
    return least


def bleed_trails(saturated: Array, abrupt: Array) -> Array:
    """Mark the saturated pixels that hold spilt charge, and so say nothing of the light.

    `abrupt` marks those at which the light falls faster than the PSF allows. A trail has such
    pixels on both its sides, and runs on through the core from which it came.
    """
    trails = np.zeros_like(saturated)
    if saturated.ndim == 1:
        return trails
    for across, along in ((-1, -2), (-2, -1)):
        ends = saturated & grown(~saturated, _line(saturated.ndim, across))
        narrow = saturated & ~_whole_runs(saturated, ends & ~abrupt, across)
        narrow &= _whole_runs(saturated, ends, across)
        trails |= _whole_runs(saturated, opened(narrow, _line(saturated.ndim, along)), along)
    tips: Array = grown(trails, in_plane(3, trails.ndim)) & ~saturated
    return trails | tips


def _line(ndim: int, axis: int) -> tuple[int, ...]:
    return tuple(3 if a == axis else 1 for a in range(-ndim, 0))


def _whole_runs(mask: Array, seeds: Array, axis: int) -> Array:
    """Mark the unbroken runs of `mask` along an axis that hold a seed."""
    link = np.zeros((3,) * mask.ndim, bool)
    link[tuple(slice(None) if side > 1 else 1 for side in _line(mask.ndim, axis))] = True
    runs, count = ndimage.label(mask, link)
    seeded = np.zeros(count + 1, bool)
    seeded[runs[seeds]] = True
    whole: Array = seeded[runs]
    return whole
