"""Find the free-form kernel of a shaken picture, from coarse to fine.

At each scale, two steps take turns: guess a scene made of few, sharp edges, and regress the
picture's gradients on that scene's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from deflou.calibration.survey import Survey
from deflou.core.arrays import Array, Region, Shape
from deflou.core.filling import smooth_fill
from deflou.core.progress import track
from deflou.core.threads import parallel_map
from deflou.estimation.blur_fit import SpectrumOfSample
from deflou.estimation.cartoon import cartoon
from deflou.estimation.kernels import FINISHING, SEEKING, Thinness, enlarged, refitted, tidied
from deflou.measurement.observation import Observation

_READ = 2048  # the side of the part of a larger picture that is looked at
_WINDOW = 400  # the side of the part that is used at any one scale
_JUDGED = 768  # and of the part on which two kernels are compared
_COARSEST = (64, 128, 256)  # pixels along the shorter side, from which searches may start
_OVERSHOOT = 0.03  # of the picture's spread; kernels that do good were seen to stay below 0.02
_LONGEST = 1 / 14  # a kernel's radius, as a share of that side
_LARGEST_RADIUS = 100
_STEP = 2**0.5
_SHARP = (0.1, 0.8, 0.1)  # the first kernel, along each axis
_ROUNDS = 5
_MARGIN = 3  # pixels by which a kernel may outgrow its shape at the scale before
_PRICE, _DEARER = 0.027, 5.0  # of an edge at the finest scale, and its factor at the coarsest
_USUAL_SLOPE = 0.025  # the squared gradient at which that holds, for a picture of variance 1
_STRETCHES = (0.73, 1 / 2.2)
_MOMENTUM = 0.3
_STILL = 1.0  # a kernel whose mean squared radius is below this is the lens's own softness
_MISFIT = 0.2  # what a kernel's errors add to the data, as a share of their gradient


@dataclass(frozen=True, eq=False)
class Shake:
    """The kernel, and the standard deviation that its errors add to the data."""

    kernel: Array
    misfit: float

    @property
    def verdict(self) -> str:
        """What was found, in a sentence."""
        if self.kernel.size == 1:
            return "No shake was found, so the image was only denoised."
        height, width = (np.ptp(along) + 1 for along in np.nonzero(self.kernel))
        return (
            f"A shake of {height} x {width} pixels was found in the image. "
            "Its likely errors count as noise."
        )


def find_shake(surveys: Sequence[Survey], is_decoded: bool) -> Shake:
    """Return the one kernel of the bands, which are a picture's colours.

    In a picture that `is_decoded` from a camera's curve, a few highlights would decide the kernel,
    though cameras bend them most. So it is sought in a mild stretch, and in the camera's own, as
    either search may go astray.
    """
    picture, bad = _grey(surveys)
    shown = [np.maximum(picture, 0) ** power for power in _STRETCHES] if is_decoded else [picture]
    kernels = parallel_map(lambda values: kernel_of(_standardised(values), bad), shown)
    kernel = _likeliest(kernels, shown[0]) if is_decoded else kernels[0]
    return Shake(kernel, _MISFIT * _slope(picture) ** 0.5 if kernel.size > 1 else 0.0)


def _standardised(picture: Array) -> Array:
    return np.asarray((picture - picture.mean()) / (picture.std() or 1), np.float32)


def _likeliest(kernels: Sequence[Array], picture: Array) -> Array:
    """Return the kernel whose gain best explains the ripples in the picture's spectrum."""
    window = _busiest(picture, np.ones(picture.shape), _JUDGED)
    spectrum = SpectrumOfSample([Observation(_standardised(picture[window]), kernels[0])])

    def log_likelihood(kernel: Array) -> float:
        modes = spectrum.blurred_by(kernel)
        peak = spectrum.hypothesis.peak(modes.pooled())
        return modes.log_likelihood(spectrum.hypothesis.variance(peak.point, modes))

    return max(kernels, key=log_likelihood)


def kernel_of(picture: Array, bad: Array) -> Array:
    """Return the kernel of a picture of variance 1, whose `bad` pixels hold a guess.

    At a coarse scale the scene's own lines can pass for a long shake. To undo that takes a scene
    far outside the picture's range, and the search then starts again from a finer scale.
    """
    trials = []
    for coarsest in _COARSEST:
        kernel, overshoot = _searched(picture, bad, coarsest)
        trials.append((overshoot, kernel))
        if overshoot < _OVERSHOOT or coarsest >= min(picture.shape):
            break
    return min(trials, key=lambda trial: trial[0])[1]


def _searched(picture: Array, bad: Array, coarsest: int) -> tuple[Array, float]:
    """Return a kernel, and by how much its scene leaves the picture's range on average."""
    count = max(round(np.log(min(picture.shape) / coarsest) / np.log(_STEP)), 0)
    kernel = np.pad(np.outer(_SHARP, _SHARP), _MARGIN - 1)
    for level in track(range(count, -1, -1), "Finding the shake"):
        scale = _STEP**-level
        small, seen = _shrunk(picture, scale), 1 - _shrunk(bad.astype(np.float32), scale)
        if level < count:
            largest = min(int(np.ceil(_LONGEST * min(small.shape))), _LARGEST_RADIUS)
            kernel = enlarged(kernel, _STEP, _MARGIN, largest)
        window = _busiest(small, seen, max(_WINDOW, 5 * len(kernel)))
        small, seen = small[window], seen[window]
        price = _PRICE * _DEARER ** (level / max(count, 1))
        price *= (_slope(small) * scale / _USUAL_SLOPE) ** 0.4
        kernel = _alternated(kernel, small, seen, price, SEEKING)
    if np.trace(spread_of(kernel)) < _STILL:
        return np.ones((1, 1)), 0.0
    kernel = enlarged(kernel, 1, 2 * _MARGIN, len(kernel) // 2 + _MARGIN)
    kernel = enlarged(_alternated(kernel, small, seen, price, FINISHING), 1, 0, len(kernel))
    scene = cartoon(small, kernel, price + 1e-6)
    return kernel, float(np.mean(abs(scene - scene.clip(picture.min(), picture.max()))))


def _alternated(kernel: Array, picture: Array, seen: Array, price: float, thin: Thinness) -> Array:
    for turn in range(_ROUNDS, 0, -1):
        new = refitted(kernel, cartoon(picture, kernel, price + 1e-6), picture, seen, thin)
        kernel = tidied(new + _MOMENTUM * (new - kernel) * (turn > 1))
    return kernel


def spread_of(kernel: Array) -> Array:
    """Return the covariance of a kernel's light."""
    places = np.indices(kernel.shape).reshape(2, -1)
    return np.asarray(np.cov(places, aweights=kernel.ravel(), ddof=0))


def _grey(surveys: Sequence[Survey]) -> tuple[Array, Array]:
    """Return the mean of the colours in the middle of the picture, and mark its bad pixels."""
    starts = (max(n - _READ, 0) // 2 for n in surveys[0].shape)
    region = tuple(
        slice(a, min(a + _READ, n)) for a, n in zip(starts, surveys[0].shape, strict=True)
    )
    colours, marks = zip(*(survey.read(region) for survey in surveys), strict=True)
    bad = np.any(marks, 0)
    grey = np.mean(np.where(bad, 0, colours), 0, float)
    return (smooth_fill(grey, bad) if bad.any() and not bad.all() else grey), bad


def _shrunk(values: Array, scale: float) -> Array:
    if scale == 1:
        return values
    smooth = ndimage.gaussian_filter(values, 0.4 * (scale**-2 - 1) ** 0.5, truncate=3)
    return np.asarray(ndimage.zoom(smooth, scale, order=1, grid_mode=True, mode="nearest"))


def _slope(picture: Array) -> float:
    return sum(float(np.mean(np.diff(picture, axis=axis) ** 2)) for axis in (0, 1))


def _busiest(picture: Array, seen: Array, side: int) -> Region:
    """Return the window with the most edges, in both directions."""
    sides: Shape = tuple(min(n, side) for n in picture.shape)
    if sides == picture.shape:
        return (slice(None),) * 2
    interest = np.ones(())
    for slope in np.gradient(picture):
        cells = (abs(slope) * seen)[::2, ::2]
        interest = interest * ndimage.uniform_filter(cells, np.array(sides) // 2, mode="constant")
    middle = 2 * np.array(np.unravel_index(interest.argmax(), interest.shape))
    corner = np.clip(middle - np.array(sides) // 2, 0, np.subtract(picture.shape, sides))
    return tuple(map(slice, corner, corner + sides, strict=True))
