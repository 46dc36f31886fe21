"""A list of point sources, and their light on a grid of pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from math import prod

import numpy as np

from deflou.core.arrays import Array, Shape

_CHUNK = 1 << 21  # pixels that are added at once


@dataclass(frozen=True, eq=False)
class Points:
    """Each array has a row for each source. Whole coordinates are the centres of pixels.

    Attributes
    ----------
    flux, flux_std : ndarray, shape (sources,)
    place, place_std : ndarray, shape (sources, axes)
    spread : ndarray, shape (sources, axes, axes)
        The covariance of the source's own light, in square pixels; 0 unless the data show one.
    spread_std : ndarray, shape (sources, axes)
        The error of that matrix's diagonal, where it was fitted.
    """

    flux: Array
    flux_std: Array
    place: Array
    place_std: Array
    spread: Array
    spread_std: Array

    @classmethod
    def at(cls, places: Array, flux: Array | float = 0.0) -> Points:
        """Return sources that are still to be fitted."""
        count, ndim = places.shape
        return cls(
            flux=flux * np.ones(count),
            flux_std=np.full(count, np.inf),
            place=places.astype(float),
            place_std=np.full(places.shape, np.inf),
            spread=np.zeros((count, ndim, ndim)),
            spread_std=np.full(places.shape, np.inf),
        )

    @classmethod
    def none(cls, ndim: int) -> Points:
        """Return an empty list."""
        return cls.at(np.empty((0, ndim)))

    @classmethod
    def joined(cls, parts: Sequence[Points]) -> Points:
        """Return the sources of all parts, in their order."""
        return cls(*map(np.concatenate, zip(*(part._columns for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.flux)

    def __getitem__(self, rows: Array) -> Points:
        return Points(*(column[rows] for column in self._columns))

    @property
    def pixel(self) -> Array:
        """The pixel in which each source lies."""
        return np.rint(self.place).astype(int)

    @property
    def variance(self) -> Array:
        """The diagonal of `spread`."""
        return self.spread.diagonal(axis1=1, axis2=2)

    def drawn(self, rng: np.random.Generator) -> Points:
        """Return the sources with fluxes and places drawn from their errors."""
        flux, place = rng.normal(self.flux, self.flux_std), rng.normal(self.place, self.place_std)
        return replace(self, flux=flux, place=place)

    def nudged(self) -> Iterator[Points]:
        """Yield the sources with the flux, and then each coordinate, off by its error."""
        yield replace(self, flux=self.flux + self.flux_std)
        for unit in np.eye(self.place.shape[1]):
            yield replace(self, place=self.place + unit * self.place_std)

    def in_pixels(self, shape: Shape, periodic: bool) -> Array:
        """Share each source among its nearest pixels, keeping its centroid and any certain width.

        A point between pixels cannot be narrower there than its share of the two nearest.
        """
        offset = (self.place - self.pixel).T
        surely = self.variance - 2 * self.spread_std
        beside = np.clip(surely.T + offset**2, abs(offset), 1)
        shares = np.stack([(beside - offset) / 2, 1 - beside, (beside + offset) / 2], -1)
        return self.scattered(shares, shape, periodic)

    def as_gaussians(self, widths: Array, shape: Shape, periodic: bool) -> Array:
        """Return each source as a Gaussian of these standard deviations, at the pixels' centres."""
        lines = []
        for axis, width in enumerate(widths):
            reach = int(4 * width) + 2
            offsets = (self.pixel - self.place)[:, axis, None] + np.arange(-reach, reach + 1)
            variance = width**2 + np.maximum(self.variance[:, axis, None], 0)
            excess = offsets**2 - offsets[:, reach, None] ** 2  # so that a narrow one keeps a pixel
            line = np.exp(-excess / (2 * variance))
            lines.append(line / line.sum(1, keepdims=True))
        return self.scattered(lines, shape, periodic)

    def scattered(self, lines: Sequence[Array] | Array, shape: Shape, periodic: bool) -> Array:
        """Share out each flux about its pixel, by the product of one line of shares per axis."""
        light = np.zeros(prod(shape))
        step = max(_CHUNK // prod(line.shape[1] for line in lines), 1)
        for start in range(0, len(self), step):
            rows = slice(start, start + step)
            values = self.flux[rows, None]
            index = np.zeros(values.shape, int)
            for line, middle, n in zip(lines, self.pixel[rows].T, shape, strict=True):
                at = middle[:, None] + np.arange(line.shape[1]) - line.shape[1] // 2
                shares = line[rows] if periodic else line[rows] * ((at >= 0) & (at < n))
                values = (values[:, :, None] * shares[:, None]).reshape(len(at), -1)
                index = (n * index[:, :, None] + at[:, None] % n).reshape(len(at), -1)
            np.add.at(light, index.ravel(), values.ravel())
        return light.reshape(shape)

    @property
    def _columns(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]


def nearest_among(others: Points, points: Points, scales: Array, count: int) -> Array:
    """Return the rows of the nearest `others` within these distances of each point, and then -1."""
    from scipy.spatial import KDTree  # which takes a while to import

    tree = KDTree(others.place / scales)
    _, rows = tree.query(points.place / scales, range(1, count + 1), distance_upper_bound=1)
    return np.where(rows < len(others), rows, -1)
