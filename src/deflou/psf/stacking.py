"""From cut-outs of stars to one PSF, or to a grid of them where the stars differ over the field."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from deflou.core.arrays import Array, Shape
from deflou.core.filling import smooth_fill
from deflou.psf.star_finding import FWHM_PER_STD, Spots, powers, rim_of
from deflou.psf.varying import Grid

_NODES = {1: 2, 2: 4, 3: 5}  # along each axis, that follow a polynomial of each degree
_STARS_PER_TERM = 5
# The share of the error on unseen stars below which the PSF varies, and then takes a higher degree.
_VARIES, _BETTER = 0.85, 0.95
_SCATTER = 0.03  # of its light, by which any star differs from the PSF
_RINGS = np.arange(0.5, 5, 0.35)  # in FWHM
_RIDGE = 0.02  # of a typical star's weight; it holds a polynomial back where there are no stars


class _Trend(NamedTuple):
    """A polynomial for each pixel, and its error on unseen stars."""

    coefficients: Array
    error: float


@dataclass(frozen=True, eq=False)
class Cutouts:
    """Stars less their sky and exactly centred, each flat; `seen` marks the pixels that count."""

    light: Array
    seen: Array
    noise: Array
    stars: Spots
    box: Shape
    field: Shape

    @classmethod
    def of(cls, stamps: Array, stars: Spots, field: Shape) -> Cutouts:
        """Take the boxes about the stars' pixels, with NaN where there is no value."""
        box = stamps.shape[1:]
        rim = rim_of(np.array(box) // 2)
        light, noise = np.empty(stamps.shape), np.empty(len(stamps))
        for row, (stamp, place) in enumerate(zip(stamps, stars.place, strict=True)):
            gaps = np.isnan(stamp)
            above, noise[row] = _above_sky(stamp, ~gaps if gaps[rim].all() else rim & ~gaps)
            above = smooth_fill(above, gaps)
            light[row] = fft.ifftn(
                ndimage.fourier_shift(fft.fftn(above), place.round() - place)
            ).real
        flat = (len(stamps), -1)
        return cls(light.reshape(flat), ~np.isnan(stamps).reshape(flat), noise, stars, box, field)

    def mean(self) -> Array:
        """Return the PSF of the whole field."""
        return self._cleaned(self._constant.coefficients[0])

    def grid(self) -> Grid | None:
        """Return PSFs over the field, if they predict unseen stars better than one does."""
        ndim, best, chosen = len(self.field), self._constant, 0
        for degree in range(1, 2 if ndim == 3 else 4):
            terms = powers(self.stars.place, self.field, degree).shape[1]
            if len(self.stars) >= _STARS_PER_TERM * terms:
                trend = self._trend(degree)
                if trend.error < (_BETTER if chosen else _VARIES) * best.error:
                    best, chosen = trend, degree
        if not chosen:
            return None
        lines = [np.linspace(0, n - 1, _NODES[chosen]) for n in self.field]
        places = np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, ndim)
        nodes = powers(places, self.field, chosen) @ best.coefficients
        cleaned = np.array([self._cleaned(node) for node in nodes])
        return Grid(cleaned.reshape(*map(len, lines), *self.box), lines)

    @cached_property
    def _constant(self) -> _Trend:
        return self._trend(0)

    @cached_property
    def _core(self) -> Array:
        """Marks the pixels within about one FWHM of the middle."""
        return self._distance < 1

    @cached_property
    def _distance(self) -> Array:
        """Each pixel's distance from the middle, in FWHM of the wider stars."""
        offsets = np.indices(self.box).reshape(len(self.box), -1).T - np.array(self.box) // 2
        wider = self.stars[self.stars.size >= np.quantile(self.stars.size, 0.6)]
        precision = np.linalg.inv(wider.covariance.mean(0))
        return np.sqrt(np.sum(offsets @ precision * offsets, 1)) / FWHM_PER_STD

    def _trend(self, degree: int) -> _Trend:
        """Fit by least squares, and leave out the pixels in which a star has a neighbour."""
        terms, core = powers(self.stars.place, self.field, degree), self._core
        pairs = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
        flux = np.maximum(self.light[:, core].sum(1), self.noise)[:, None]
        template = np.median(self.light / flux, 0)
        model, slack = np.broadcast_to(template, self.light.shape), 0.5
        for _ in range(3):
            shapes = self.light / flux
            noise = (self.noise[:, None] / flux) ** 2
            fits = abs(shapes - model) < 4 * np.sqrt(noise) + slack * abs(template)
            own = 1 / (noise + (_SCATTER * (abs(template) + 0.01 * template.max())) ** 2)
            weight = own * ((self.seen & (fits | core)) + 1e-6)
            normal = (weight.T @ pairs).reshape(-1, terms.shape[1], terms.shape[1])
            ridge = _RIDGE * np.diag(np.arange(terms.shape[1]) > 0)
            normal += np.multiply.outer(np.median(own, 0), ridge)
            inverse = np.linalg.inv(normal)
            coefficients = np.einsum("ptu,pu->tp", inverse, (weight * shapes).T @ terms)
            model, slack = terms @ coefficients, 0.3
            model = model / model[:, core].sum(1, keepdims=True)
            flux = np.sum((self.light * model)[:, core], 1) / np.sum(model[:, core] ** 2, 1)
            flux = np.maximum(flux, self.noise)[:, None]
        leverage = weight * (pairs @ inverse.reshape(len(inverse), -1).T)
        unseen = (shapes - model) / np.maximum(1 - leverage, 0.01)
        error = float(np.mean(np.sqrt(np.mean((own * unseen**2)[:, core], 1))))
        return _Trend(coefficients, error)

    def _cleaned(self, psf: Array) -> Array:
        """Where the wings are lost in noise and neighbours, put their falling mean profile."""
        distance = self._distance
        rings = np.digitize(distance, _RINGS)
        numbers = np.unique(rings)
        levels = np.minimum.accumulate(ndimage.median(psf, rings, numbers))
        profile = np.interp(distance, ndimage.mean(distance, rings, numbers), np.maximum(levels, 0))
        outer = distance >= min(2.5, distance.max())
        clutter = np.sqrt(np.mean((psf - profile)[outer] ** 2)) + 1e-9 * psf.max()
        faint = np.clip(distance - 0.75, 0, 1) / (1 + (psf / (5 * clutter)) ** 6)
        cleaned = np.maximum(psf + faint * (profile - psf), 0)
        return np.reshape(cleaned / cleaned.sum(), self.box)


def _above_sky(stamp: Array, around: Array) -> tuple[Array, float]:
    """Take out the plane that fits most of the marked pixels, and return their scatter about it."""
    terms = np.stack([np.ones(stamp.shape), *np.indices(stamp.shape)], -1)
    above = stamp - np.median(stamp[around])
    for _ in range(3):
        calm = around & (abs(above) <= 3.5 * np.median(abs(above[around])))
        above = above - terms @ np.linalg.lstsq(terms[calm], above[calm])[0]
    return above, float(1.4826 * np.median(abs(above[around])) + 1e-6 * np.nanmax(above))
