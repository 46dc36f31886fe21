"""A PSF built from an image's own stars or beads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from deflou.core.arrays import Array, Region, Shape, real_array
from deflou.core.errors import InputError
from deflou.core.filling import smooth_fill
from deflou.core.grid import even_regions
from deflou.psf.stacking import Cutouts
from deflou.psf.star_finding import Spots, bright_peaks, measured, stars_among

#: Gives the values in a region of a band, and marks the bad ones.
Reader = Callable[[Region], tuple[Array, Array]]

_BLOCKS = {1: (1 << 18,), 2: (640, 640), 3: (96, 256, 256)}
_MOST_BLOCKS = 36
_MARGIN = 24  # pixels that a source needs about it to be measured
_REACH = 4.0  # of a cut-out, in FWHM
_FOUND = 2  # pixels from its listed place within which a star's peak is looked for


class Stars:
    """Build the PSF from the image's point sources, as ``"stars"`` does, or from those listed.

    Parameters
    ----------
    places : array, shape (stars, axes), optional
        Indices such as ``(y, x)``, each within two pixels of a star's peak. One star is enough.
    """

    def __init__(self, places: ArrayLike | None = None) -> None:
        self.places = None if places is None else np.atleast_2d(real_array(places, "places"))

    def __str__(self) -> str:
        return "stars"


def from_stars(
    image: ArrayLike, *, mask: ArrayLike | None = None, places: ArrayLike | None = None
) -> Array:
    """Average the bright point sources: the sharpest group of sources that share one shape.

    Parameters
    ----------
    image : ndarray
        One band, in 1-D to 3-D, with at least three point sources 15 times above its noise.
    mask : ndarray of bool, optional
        Bad pixels; a source with one in its core is not used.
    places : array, shape (stars, axes), optional
        The sources to use instead, as for `Stars`.

    Returns
    -------
    ndarray
        Odd, centred and of unit sum.

    Examples
    --------
    >>> import deflou
    >>> scene = np.zeros((128, 128))
    >>> scene[32::32, 32::32] = 1e5
    >>> data = deflou.simulate((128, 128), "gaussian:fwhm=3", scene=scene)
    >>> round(float(from_stars(data.image).max() / data.psf.max()), 1)
    1.0
    """
    data = real_array(image, "the image")
    bad = ~np.isfinite(data) | (False if mask is None else np.asarray(mask, bool))
    field = SourceSearch(lambda region: (data[region], bad[region]), data.shape)
    return field.cutouts(field.stars(Stars(places))).mean()


@dataclass(frozen=True, eq=False)
class SourceSearch:
    """A band in which to look for sources. A large one is read in blocks, spread evenly."""

    read: Reader
    shape: Shape

    @cached_property
    def sources(self) -> Spots:
        """The bright, compact sources."""
        return self._measured(lambda data, _: bright_peaks(data), self._sampled)

    def stars(self, wanted: Stars) -> Spots:
        """Return the point sources, or say why there are none."""
        if wanted.places is not None:
            return self._listed(wanted.places)
        stars = self.sources[stars_among(self.sources, self.shape)]
        if not len(stars):
            raise InputError(
                f"of the image's {len(self.sources)} bright, compact sources, fewer than three "
                "are points of one shape to build a PSF from; list the stars, or fit a family"
            )
        return stars

    def width_over(self, psf: Array) -> float | None:
        """Return the width of the band's stars over that of a PSF, if both can be measured."""
        stars = self.sources[stars_among(self.sources, self.shape)]
        padded = np.pad(psf, _MARGIN)
        peak = np.array([np.unravel_index(padded.argmax(), padded.shape)])
        own = measured(padded, np.zeros(padded.shape, bool), peak)
        return float(np.exp(np.median(stars.size) - own.size[0])) if stars and own else None

    def cutouts(self, stars: Spots) -> Cutouts:
        """Cut the stars out. One at the frame's edge lacks some of its wings."""
        radii = np.ceil(_REACH * np.quantile(stars.widths, 0.8, axis=0)).astype(int)
        radii = np.clip(radii, 1, np.maximum(np.array(self.shape) // 3, 1))
        stamps = np.full((len(stars), *(2 * radii + 1)), np.nan)
        pixels = np.rint(stars.place).astype(int)
        for inner in self._regions:
            rows = np.flatnonzero(_within(pixels, inner))
            if not len(rows):
                continue
            outer = self._grown(inner, radii)
            data, bad = self.read(outer)
            padded = np.pad(
                np.where(bad, np.nan, data), np.c_[radii, radii], constant_values=np.nan
            )
            for row in rows:
                corner = pixels[row] - _corner(outer)
                stamps[row] = padded[tuple(map(slice, corner, corner + 2 * radii + 1, strict=True))]
        return Cutouts.of(stamps, stars, self.shape)

    def _listed(self, places: Array) -> Spots:
        if places.shape[1:] != (len(self.shape),) or not np.isfinite(places).all():
            raise InputError(f"each star needs {len(self.shape)} finite coordinates")
        pixels = np.rint(places).astype(int)

        def peaks(data: Array, corner: Array) -> Array:
            own = pixels - corner
            own = own[((own >= 0) & (own < data.shape)).all(1)]
            found = np.array([_peak_near(data, pixel) for pixel in own])
            return np.unique(found, axis=0)

        regions = [region for region in self._regions if _within(pixels, region).any()]
        stars = self._measured(peaks, regions)
        if not len(stars):
            raise InputError(
                "no listed star is bright, single, free of bad pixels and clear of the edges; "
                "places are indices from 0, in the order (y, x)"
            )
        return stars

    def _measured(self, peaks: Callable[[Array, Array], Array], regions: list[Region]) -> Spots:
        parts = [Spots.none(len(self.shape))]
        for inner, data, bad, corner in self._blocks(regions):
            found = measured(data, bad, peaks(data, corner))
            found = replace(found, place=found.place + corner)
            parts.append(found[_within(np.rint(found.place), inner)])
        return Spots.joined(parts)

    def _blocks(self, regions: list[Region]) -> Iterator[tuple[Region, Array, Array, Array]]:
        for inner in regions:
            outer = self._grown(inner, np.full(len(self.shape), _MARGIN))
            data, bad = self.read(outer)
            if not bad.all():
                data = np.subtract(data, np.median(data[~bad][::7]), dtype=float)
                yield inner, smooth_fill(data, bad) if bad.any() else data, bad, _corner(outer)

    def _grown(self, region: Region, radii: Array) -> Region:
        sides = zip(region, radii.tolist(), self.shape, strict=True)
        return tuple(slice(max(x.start - r, 0), min(x.stop + r, n)) for x, r, n in sides)

    @cached_property
    def _regions(self) -> list[Region]:
        return list(even_regions(self.shape, _BLOCKS[len(self.shape)]))

    @property
    def _sampled(self) -> list[Region]:
        order = np.random.default_rng(0).permutation(len(self._regions))
        return [self._regions[number] for number in sorted(order[:_MOST_BLOCKS])]


def _corner(region: Region) -> Array:
    return np.array([part.start for part in region])


def _within(pixels: Array, region: Region) -> Array:
    ends = [part.stop for part in region]
    return np.asarray(((pixels >= _corner(region)) & (pixels < ends)).all(1))


def _peak_near(data: Array, pixel: Array) -> Array:
    first = np.maximum(pixel - _FOUND, 0)
    box = data[tuple(map(slice, first, pixel + _FOUND + 1, strict=True))]
    peak: Array = first + np.unravel_index(box.argmax(), box.shape)
    return peak
