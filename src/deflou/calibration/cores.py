"""Complete the saturated or masked core of a bright, compact source from its wings.

Such a core may hold a hundred times the light that is seen, and no solver that starts from the data
gets there in few steps. So one source, of free place, width and flux, is fitted to the pixels about
the hole. If it explains them, it stands in for the hole's; any other hole is left as it is.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.special import ive

from deflou.core.arrays import Array, thinned
from deflou.core.masks import if_any, with_neighbours
from deflou.measurement.observation import Observation, brightest_plane

_BRIGHT = 20.0  # noise deviations by which a hole's rim must stand above its surroundings
_SURROUNDINGS = 15  # the side of the box that counts as those
_WINGS = 6  # pixels beyond the hole that are fitted, at least
_PSF_ERROR = 0.03  # the share of its light by which a wing is not trusted
_WIDENING = 0.5  # of the PSF's variance; the wings of a wider source say little of its flux
_TOLERANCE = 0.2  # the share by which the source may miss three quarters of the hole's rim


def with_cores(observation: Observation) -> Observation:
    """Return the observation in which the hidden cores of compact sources count as seen."""
    if observation.bad is None or observation.psf.size == 1:
        return observation
    middles = ~with_neighbours(~observation.bad)
    if not middles.any():
        return observation
    data, bad = observation.data.copy(), observation.bad.copy()
    noise = _noise_of(data, bad)
    bright = middles & (data - ndimage.uniform_filter(data, _SURROUNDINGS) > _BRIGHT * noise)
    labels, _ = ndimage.label(middles)
    boxes = ndimage.find_objects(labels)
    for number in np.unique(labels[bright]):
        box = boxes[number - 1]
        hole = _Hole.of(observation, np.pad(labels[box] == number, 1), box, noise)
        light = None if hole is None else hole.light()
        if hole is not None and light is not None:
            data[hole.region][hole.core] = light[hole.core]
            bad[hole.region][hole.core] = False
    clipped = None if observation.clipped is None else if_any(observation.clipped & bad)
    return replace(observation, data=data, bad=if_any(bad), clipped=clipped)


@dataclass(frozen=True, eq=False)
class _Hole:
    """A region about a hole. `depth` is the radius of the largest ball in it, at `centre`."""

    region: tuple[slice, ...]
    seen: Observation
    centre: Array
    depth: float
    noise: float

    @classmethod
    def of(
        cls, observation: Observation, middle: Array, box: tuple[slice, ...], noise: float
    ) -> _Hole | None:
        """A hole that is wider than the PSF has no wings to go by."""
        if min(middle.shape[-2:]) > max(observation.psf.shape):
            return None
        distance = ndimage.distance_transform_edt(middle)
        depth = float(distance.max()) + 1
        corner = np.array([side.start - 1 for side in box])
        centre = corner + np.argwhere(distance > depth - 1.7).mean(0)
        radius = depth + max(depth, _WINGS)
        region = tuple(slice(max(int(at - radius), 0), int(at + radius) + 2) for at in centre)
        start = [side.start for side in region]
        return cls(region, observation[region], centre - start, depth, noise)

    @property
    def core(self) -> Array:
        """The bad pixels near the centre; a trail that leaves it stays a hole."""
        offsets = np.indices(self.seen.data.shape).T - self.centre
        core: Array = self._bad & (1.5 * self.depth + 1 > np.linalg.norm(offsets, axis=-1).T)
        return core

    def light(self) -> Array | None:
        """Return the fitted source on its background, if it explains the pixels about the hole."""
        from scipy.optimize import least_squares  # which takes a while to import

        data, good, core = self.seen.data.astype(float), ~self._bad, self.core
        rim = with_neighbours(core) & good
        if rim.sum() < 2 * data.ndim or good.sum() < 4 * rim.sum():
            return None
        above = data - np.quantile(data[good], 0.2)
        if np.quantile(above[rim], 0.25) < _BRIGHT * self.noise:
            return None
        error = np.hypot(self.noise, _PSF_ERROR * above)[good]

        def light(shape: Array) -> Array:
            source = self._source(shape[:-1], shape[-1])
            design = np.stack([source[good], np.ones(len(error))], 1)
            flux, level = np.linalg.lstsq(design / error[:, None], data[good] / error)[0]
            return np.asarray(flux * source + level)

        widest = _WIDENING * _core_variance(self.seen.psf)
        start = np.append(self.centre, widest / 4)
        lowest = np.append(self.centre - self.depth, 0)
        highest = np.append(self.centre + self.depth, widest)
        fit = least_squares(
            lambda shape: (light(shape) - data)[good] / error,
            start,
            bounds=(lowest, highest),
            loss="cauchy",  # other sources may lie near
            ftol=1e-3,
            max_nfev=15,
        )
        found = light(fit.x)
        missed = np.quantile(abs(found - data)[rim] / np.maximum(above[rim], self.noise), 0.75)
        if missed > _TOLERANCE or not core.flat[found.argmax()]:
            return None
        clipped = self.seen.clipped
        if clipped is None:
            return found
        if 2 * np.sum((found < data)[clipped & core]) > np.sum(clipped & core):
            return None
        return np.where(clipped, np.maximum(found, data), found)

    @property
    def _bad(self) -> Array:
        assert self.seen.bad is not None
        return self.seen.bad

    def _source(self, place: Array, variance: float) -> Array:
        """Return the image of a Gaussian of unit flux."""
        source = self.seen.psf_at(self.centre)
        for axis, (n, at) in enumerate(zip(self.seen.data.shape, place, strict=True)):
            length = source.shape[axis]
            lags = np.arange(1 - length, n)
            taps = _kernel(lags + length // 2 - at, variance)
            matrix = taps[np.subtract.outer(np.arange(n), np.arange(length)) + length - 1]
            source = np.moveaxis(np.tensordot(matrix, source, (1, axis)), 0, axis)
        return source


def _kernel(offsets: Array, variance: float) -> Array:
    """Return Keys's cubic, which does not ring afar, blurred by Lindeberg's discrete Gaussian."""
    reach = int(4 * variance**0.5) + 2
    steps = np.arange(-reach, reach + 1)
    x = abs(offsets[:, None] - steps)
    near, far = (1.5 * x - 2.5) * x**2 + 1, (x - 2) ** 2 * (1 - x) / 2
    cubic = np.where(x < 1, near, far) * (x < 2)
    return np.asarray(cubic @ ive(steps, variance))


def _core_variance(psf: Array) -> float:
    """Return that of the Gaussian which has the peak and the flux of the PSF's brightest plane."""
    plane = brightest_plane(psf)
    return float((plane.sum() / plane.max()) ** (2 / plane.ndim) / (2 * np.pi))


def _noise_of(data: Array, bad: Array) -> float:
    steps = abs(thinned(np.diff(data))[thinned(~(bad[..., 1:] | bad[..., :-1]))])
    return float(np.median(steps[steps > 0])) if steps.any() else np.inf
