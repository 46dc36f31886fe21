"""The parts of a sample where there is most to see, for trials that cannot afford all of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Shape
from deflou.core.grid import box_means, whole
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.observation import Observation

_CELLS = 8  # along each side of a crop, in the search for where to put it


def busiest(sample: Sequence[Likelihood], largest: Shape) -> Iterator[Likelihood]:
    """Yield crops that do not overlap, starting with those whose structure stands out most."""
    shape = np.array(sample[0].data.shape)
    sides = np.minimum(shape, largest)
    cell = np.maximum(sides // _CELLS, 1)
    interest = np.array([_interest(tile, cell, sides // cell) for tile in sample])
    while interest.max() > 0:
        number, *place = np.unravel_index(interest.argmax(), interest.shape)
        centre = (np.array(place) + 0.5) * cell
        corner = np.clip(centre - sides / 2, 0, shape - sides).astype(int)
        first_taken = np.maximum(corner - sides // 2, 0) // cell
        last_taken = (corner + 3 * sides // 2) // cell
        interest[number][tuple(map(slice, first_taken, last_taken + 1, strict=True))] = 0
        tile = sample[int(number)]
        crop = tile.observation[tuple(map(slice, corner, corner + sides, strict=True))]
        if crop.bad is None or not crop.bad.all():
            yield Likelihood.of(_with_near_psf(crop), tile.noise)


def _interest(tile: Likelihood, cell: Array, cells_in_crop: Array) -> Array:
    """Score the crop about each cell by its detail, which a few bright cells do not decide."""
    covered = whole(tuple(tile.data.shape // cell * cell))
    cells = box_means(tile.data[covered], tuple(cell))
    detail = np.sqrt(abs(cells - ndimage.uniform_filter(cells, 3)))
    if tile.bad is not None:
        detail *= 1 - box_means(tile.bad[covered], tuple(cell))
    return np.asarray(ndimage.uniform_filter(detail + 1e-12, cells_in_crop, mode="constant"))


def _with_near_psf(crop: Observation) -> Observation:
    """Light from further away than the crop is wide is only a background there."""
    if crop.periodic or crop.grid is not None:
        return crop
    pairs = zip(crop.psf.shape, crop.data.shape, strict=True)
    near = tuple(slice(max(n // 2 - side // 2, 0), n // 2 + side // 2 + 1) for n, side in pairs)
    psf = crop.psf[near]
    return replace(crop, psf=psf / psf.sum()) if psf.sum() > 0.1 else crop
