"""The data less the sources fitted so far, from which boxes are cut."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array
from deflou.core.gains import squared, transfer
from deflou.core.grid import filtered, spectral_mean
from deflou.measurement.likelihoods import Likelihood
from deflou.points.records import Points
from deflou.points.stamps import Stamps, taps

_CHUNK = 1 << 15  # pixels
_RIDGE = (2.0, 4.0)  # standard deviations of the PSF, at which a ridge keeps half its height
_STRAIGHT = 0.8  # the cosine of the largest bend of a ridge
_PSF_ERROR = 0.02  # the share of a source's light below which no companion is looked for


class StarField:
    """One tile. Its `residual` and its `weight` are flat, and have a margin for the boxes."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.observation = likelihood, likelihood.observation
        self.stamps = Stamps(self.observation.psf, self.observation.grid)
        self._light = np.zeros_like(likelihood.data)
        self._variance = likelihood.fixed_variance

    @cached_property
    def residual(self) -> Array:
        """The data less the sources."""
        return self._padded(self.likelihood.data - self._light)

    @cached_property
    def weight(self) -> Array:
        """The inverse variance, and 0 at bad pixels and beyond the edges."""
        weight, bad = 1 / self._variance, self.likelihood.bad
        return self._padded(weight if bad is None else weight * ~bad)

    def light_of(self, points: Points) -> Array:
        """Return what these sources add to the data."""
        operator, stamps = self.observation.operator, self.stamps
        frame = operator.frame
        on_grid = replace(points, place=points.place + [before for before, _ in frame.widths])
        scene = on_grid.scattered(taps(on_grid), frame.grid, periodic=True)
        light = operator.forward(scene.astype(self._light.dtype))
        if not stamps.is_aliased:
            return light
        for part in self.chunks(np.arange(len(points))):
            at = points[part].pixel[:, None] + stamps.offsets
            seen = self.observation.periodic | ((at >= 0) & (at < frame.shape)).all(-1)
            aliases = seen * points.flux[part, None] * stamps.aliases(points[part])
            np.add.at(light, tuple((at % frame.shape).T), aliases.T.astype(light.dtype))
        return light

    def chunks(self, rows: Array) -> list[Array]:
        """Split the rows of sources, so that the boxes of each part take little memory."""
        size = max(_CHUNK // len(self.stamps.offsets), 1)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def subtract(self, points: Points) -> None:
        """Take these to be all the sources, with their far wings and their photon noise."""
        self._light = self.light_of(points)
        if self.likelihood.noise.gain:
            rest = ndimage.uniform_filter(self.likelihood.data - self._light, self.stamps.shape)
            self._variance = self.likelihood.variance(rest + np.maximum(self._light, 0))
        for stale in ("residual", "weight"):
            vars(self).pop(stale, None)

    def change(self, points: Points, sign: int) -> None:
        """Subtract more sources, or with a `sign` of -1 put them back, within their boxes only."""
        for part in self.chunks(np.arange(len(points))):
            light = sign * points.flux[part, None] * self.stamps.images(points[part], 0)[:, 0]
            index = self.boxes(points[part]).ravel()
            np.subtract.at(self.residual, index, light.astype(self.residual.dtype).ravel())

    def boxes(self, points: Points) -> Array:
        """Return the flat index of each pixel of each source's box."""
        radii = self.stamps.radii
        shape = tuple(self.likelihood.data.shape + 2 * radii)
        corners = np.ravel_multi_index(tuple(points.pixel.T), shape)
        within = np.ravel_multi_index(tuple((self.stamps.offsets + radii).T), shape)
        index: Array = corners[:, None] + within
        return index

    def peaks(self, least: float) -> Array:
        """Return the pixels at which a point stands out by `least` standard deviations or more."""
        frame, kernel = self.observation.operator.frame, self.stamps.matched
        gain = transfer(kernel, frame.grid, self._light.dtype).conj()
        rest = frame.extend(self.likelihood.data - self._light)
        response = frame.crop(filtered(rest, gain, frame.grid))
        variance = self._variance + (_PSF_ERROR * self._light) ** 2
        bound = least * float(np.linalg.norm(kernel)) * self.correlation**0.5
        places = np.argwhere(response > bound * np.sqrt(variance))
        heights = response[tuple(places.T)]
        for step in np.ndindex((3,) * response.ndim):
            beside = np.clip(places + step - 1, 0, np.subtract(response.shape, 1))
            highest = heights >= response[tuple(beside.T)]
            places, heights = places[highest], heights[highest]
        return places[~_on_ridges(response, places, np.sqrt(self.stamps.variances))]

    @cached_property
    def correlation(self) -> float:
        """The factor by which the noise's colour raises the variance of a flux."""
        grid = tuple(2 * side for side in self.stamps.shape)
        power = squared(transfer(self.stamps.matched, grid, np.dtype(float)))
        coloured = spectral_mean(power * self.likelihood.colour(grid), grid)
        return float(coloured / spectral_mean(power, grid))

    def _padded(self, values: Array) -> Array:
        widths = np.c_[self.stamps.radii, self.stamps.radii]
        return np.pad(values, widths, "wrap" if self.observation.periodic else "constant").ravel()


def _on_ridges(response: Array, places: Array, widths: Array) -> Array:
    """Mark the peaks whose response runs on to both sides, as along an edge or a filament."""
    box = np.array(list(np.ndindex((5,) * response.ndim))) - 2
    directions = box[abs(box).max(1) == 2].astype(float)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    half = response[tuple(places.T)] / 2
    runs_on = np.ones((len(directions), len(places)), bool)
    for marks, direction in zip(runs_on, directions, strict=True):
        for distance in _RIDGE:
            further = places + distance * widths * direction
            marks &= ndimage.map_coordinates(response, further.T, order=1) > half
    opposite = directions @ directions.T < -_STRAIGHT
    return np.asarray((runs_on & (opposite @ runs_on)).any(0))
