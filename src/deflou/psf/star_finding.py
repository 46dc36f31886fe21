"""Measure an image's compact sources, and tell the true points among them.

Points share one shape, which changes slowly over the field. Galaxies and cells are larger, and
each has a shape of its own; cosmic rays are smaller, and as diverse.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, thinned

FWHM_PER_STD = 2.3548
_MOST_PEAKS = 400  # in one block
_BRIGHT = 15.0  # the least flux, over its error
_NARROWEST = 1.3  # FWHM in pixels; anything sharper is a defect
_WIDEST = 30.0
_ALIKE = 0.06  # the difference between two stars in the log of a width, noise aside
_UNLIKE = 0.2  # the difference beyond which a source is no star, however much they scatter
_SAMPLING = 0.4  # over the squared FWHM, is the scatter that a star's place in its pixel gives
_DEGREES = (12, 30)  # stars that a polynomial needs for each further degree


@dataclass(frozen=True, eq=False)
class Spots:
    """Each source's place, the covariance of the Gaussian that fits it, and its significance."""

    place: Array
    covariance: Array
    significance: Array

    @classmethod
    def none(cls, ndim: int) -> Spots:
        """Return an empty list."""
        return cls(np.empty((0, ndim)), np.empty((0, ndim, ndim)), np.empty(0))

    @classmethod
    def joined(cls, parts: Sequence[Spots]) -> Spots:
        """Return the sources of all parts."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.place)

    def __getitem__(self, rows: Array) -> Spots:
        return Spots(*(column[rows] for column in vars(self).values()))

    @property
    def widths(self) -> Array:
        """The FWHM along each axis."""
        widths: Array = FWHM_PER_STD * np.sqrt(self.covariance.diagonal(axis1=1, axis2=2))
        return widths

    @property
    def size(self) -> Array:
        """The log of the geometric mean of the principal FWHM."""
        ndim = self.place.shape[1]
        size: Array = np.linalg.slogdet(self.covariance)[1] / (2 * ndim) + np.log(FWHM_PER_STD)
        return size

    @property
    def error(self) -> Array:
        """The error that noise gives `size`; a source's unknown surroundings double it."""
        return 2 / self.significance

    @property
    def slack(self) -> Array:
        """The most by which a star's `logs` should differ from the PSF's."""
        sampling = _SAMPLING * np.exp(-2 * self.size)
        return np.asarray(np.sqrt(_ALIKE**2 + self.error**2 + sampling**2))

    @property
    def logs(self) -> Array:
        """Half the covariance's logarithm, flat. It changes by 0.1 where a width does by 10%."""
        values, vectors = np.linalg.eigh(self.covariance)
        logs = (vectors * np.log(values)[:, None] / 2) @ vectors.mT
        return np.reshape(logs, (len(self), self.place.shape[1] ** 2))


def bright_peaks(data: Array) -> Array:
    """Return the pixels at which the brightest compact sources peak."""
    smooth = ndimage.gaussian_filter(data, 1, truncate=2.5)
    contrast = smooth - ndimage.uniform_filter(smooth, 15)
    noise = 1.4826 * np.median(abs(thinned(data - smooth)))
    tops = (contrast == ndimage.maximum_filter(contrast, 5)) & (contrast > 2 * noise)
    peaks: Array = np.argwhere(tops)[np.argsort(-contrast[tops])[:_MOST_PEAKS]]
    return peaks


def measured(data: Array, bad: Array, peaks: Array) -> Spots:
    """Fit the sources at these pixels, but not those that are faint, cut, flawed or misshapen."""
    ndim = data.ndim
    noise = _noise_of(data, bad)
    widths = np.array([_rough_widths(data, peak) for peak in peaks]).reshape(-1, ndim)
    usable = (widths < _WIDEST).all(1)
    peaks, widths = peaks[usable], widths[usable]
    radii = np.ceil(2 ** (np.ceil(2 * np.log2(1.6 * np.maximum(widths, 2.5))) / 2)).astype(int)
    parts = [Spots.none(ndim)]
    for radius in np.unique(radii, axis=0):
        rows = (radii == radius).all(1) & _inside(peaks, radius, data.shape)
        if rows.any():
            parts.append(_fitted(data, bad, peaks[rows], widths[rows], radius, noise))
    sources = Spots.joined(parts)
    return sources[(sources.significance > _BRIGHT) & (sources.widths.min(1) > _NARROWEST)]


def _inside(pixels: Array, radii: Array, shape: Sequence[int]) -> Array:
    """Mark the pixels whose boxes lie within an array."""
    return np.asarray(((pixels >= radii) & (pixels + radii < shape)).all(1))


def _boxes(data: Array, pixels: Array, radii: Array) -> Array:
    """Return the box about each pixel."""
    windows = np.lib.stride_tricks.sliding_window_view(data, tuple(2 * radii + 1))
    return np.asarray(windows[tuple((pixels - radii).T)])


def rim_of(radii: Array) -> Array:
    """Mark the outermost pixels of a box."""
    return np.pad(np.zeros(2 * radii - 1, bool), 1, constant_values=True)


def stars_among(sources: Spots, shape: Sequence[int]) -> Array:
    """Mark the sharpest group of like sources, and follow its shape over the field."""
    group = _sharpest_group(sources)
    if not group.any():
        return group
    cautious = _followed(sources, group, shape)
    # Few stars in a PSF that changes fast are only reached by a leap, which must prove itself.
    bold = _followed(sources, _followed(sources, group, shape, _UNLIKE), shape)
    is_tight = np.median((_misses(sources, bold, shape) / sources.slack)[bold]) < 0.5
    return bold if is_tight and bold.sum() >= max(2 * cautious.sum(), _DEGREES[0]) else cautious


def _sharpest_group(sources: Spots) -> Array:
    logs, size, slack = sources.logs, sources.size, sources.slack
    for row in np.argsort(size):
        alike = abs(logs - logs[row]).max(1) < np.minimum(slack, slack[row])
        sharper = np.sum(size + 2 * slack < size[row])
        if alike.sum() >= max(3, 2 * sharper, len(sources) / 40):
            return np.asarray(alike)
    return np.zeros(len(sources), bool)


def _followed(sources: Spots, stars: Array, shape: Sequence[int], least: float = 0) -> Array:
    """Take in the sources that have the shape which the stars predict, until none changes."""
    for _ in range(20):
        misses = _misses(sources, stars, shape)
        # Crowding and flaws scatter real stars further, as the group itself shows.
        scatter = np.clip(2.2 * np.median(misses[stars]), least, _UNLIKE)
        near = misses < np.maximum(sources.slack, scatter)
        if (near == stars).all() or near.sum() < 3:
            break
        stars = near
    return stars


def _misses(sources: Spots, stars: Array, shape: Sequence[int]) -> Array:
    """Return by how much each source's shape misses a polynomial through the marked stars'."""
    terms = powers(sources.place, shape, int(np.searchsorted(_DEGREES, stars.sum(), "right")))
    chosen, logs = terms[stars], sources.logs
    ridge = 0.05 * np.diag(np.arange(terms.shape[1]) > 0)
    fit = np.linalg.solve(chosen.T @ chosen + ridge, chosen.T @ logs[stars])
    return np.asarray(abs(logs - terms @ fit).max(1))


def powers(places: Array, shape: Sequence[int], degree: int) -> Array:
    """Return the terms of a polynomial over the field, the constant first, at each place."""
    scaled = 2 * places / np.maximum(np.subtract(shape, 1), 1) - 1
    orders = [x for x in product(range(degree + 1), repeat=len(shape)) if sum(x) <= degree]
    return np.asarray(np.prod(scaled[:, None] ** np.array(orders), 2))


def _noise_of(data: Array, bad: Array) -> float:
    """Take it between pixels three apart, as resampling correlates nearer ones."""
    steps = thinned(abs(data[..., 3:] - data[..., :-3]))[thinned(~(bad[..., 3:] | bad[..., :-3]))]
    least = 1e-6 * float(np.ptp(data)) + 1e-300
    return max(1.05 * float(np.median(steps)), least) if steps.size else np.inf


def _rough_widths(data: Array, peak: Array) -> list[float]:
    """Count the pixels above half the height, along each axis."""
    reach, widths = int(_WIDEST) // 2 + 1, []
    for axis, at in enumerate(peak):
        first = max(at - reach, 0)
        line = data[(*peak[:axis], slice(first, at + reach + 1), *peak[axis + 1 :])]
        low = line < (line[at - first] + np.quantile(line, 0.25, method="lower")) / 2
        sides = low[at - first :], low[at - first :: -1]
        widths.append(sum(side.argmax() - 0.5 if side.any() else np.inf for side in sides))
    return widths


def _fitted(
    data: Array, bad: Array, peaks: Array, widths: Array, radii: Array, noise: float
) -> Spots:
    """Take moments under a Gaussian weight that adapts until it matches the source."""
    ndim, count = data.ndim, len(peaks)
    offsets = np.indices(2 * radii + 1).reshape(ndim, -1).T - radii
    light = _boxes(data, peaks, radii).reshape(count, -1).astype(float)
    light -= np.median(light[:, rim_of(radii).ravel()], 1, keepdims=True)
    centre = np.zeros((count, ndim))
    covariance = np.eye(ndim) * (np.maximum(widths, 1.5)[:, None] / FWHM_PER_STD) ** 2
    for _ in range(16):
        apart = offsets - centre[:, None]
        weight = np.exp(-np.sum(apart @ np.linalg.inv(covariance) * apart, 2) / 2)
        total = np.maximum(np.sum(weight * light, 1), 1e-300)
        shares = np.clip(weight * light, -total[:, None], total[:, None]) / total[:, None]
        centre = np.clip(centre + np.sum(shares[..., None] * apart, 1), -radii / 2, radii / 2)
        values, vectors = np.linalg.eigh(2 * (shares[..., None] * apart).mT @ apart)
        covariance = (vectors * np.clip(values, 0.1, radii.max() ** 2)[:, None]) @ vectors.mT
    norm = np.linalg.norm(weight, axis=1)
    significance = total / (noise * norm)
    # What a Gaussian cannot explain is a PSF's wings, or else a neighbour or a structure.
    left = np.sum(weight * (light - weight * (total / norm**2)[:, None]) ** 2, 1)
    is_plain = left < 0.03 * np.sum(weight * light**2, 1) + 3 * noise**2 * weight.sum(1)
    is_whole = ~np.any(_boxes(bad, peaks, radii).reshape(count, -1) & (weight > 0.3), 1)
    sources = Spots(peaks + centre, covariance, significance)
    is_compact = (sources.widths < radii).all(1) & (abs(centre) < 0.3 * radii).all(1)
    return sources[is_plain & is_whole & is_compact]
