"""From pixels to places on the sky."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from deflou.core.arrays import Array

if TYPE_CHECKING:
    from astropy.wcs import WCS


def celestial_part(wcs: WCS | None) -> WCS | None:
    """Return the coordinates of an image's last two axes, if those lie on the sky."""
    if wcs is None or not getattr(wcs, "has_celestial", False):
        return None
    if {wcs.wcs.lng, wcs.wcs.lat} != {0, 1}:
        return None
    return wcs if wcs.naxis == 2 else wcs.celestial


def sky_coordinates(celestial: WCS, y: ArrayLike, x: ArrayLike) -> tuple[Array, Array]:
    """Return the right ascension and the declination, in degrees of the ICRS; NaN if unknown."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = celestial.pixel_to_world(np.asarray(x), np.asarray(y))
    if not hasattr(found, "icrs"):  # a frame such as the Sun's disc
        unknown = np.full(np.shape(x), np.nan)
        return unknown, unknown
    return np.asarray(found.icrs.ra.deg), np.asarray(found.icrs.dec.deg)
