"""Numbers that sum up the light in an image, and errors that follow it."""

from collections.abc import Sequence
from math import pi, sqrt

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, ranked_groups, thinned

_DARKEST = 0.02  # the share of the pixels that lie below the floor
_SIDES = {1: 9, 2: 3, 3: 3}  # of a box that averages about ten pixels or more


def floor_of(images: Sequence[Array], share: float = _DARKEST) -> float:
    """Return the level below which this `share` of the lightly smoothed pixels lie."""
    smooth = [thinned(ndimage.uniform_filter(x, _SIDES[x.ndim])) for x in images]
    return float(np.quantile(np.concatenate(smooth), share))


def contrast_of(image: Array, variance: Array) -> float:
    """Return the mean size of the detail, in standard deviations of the noise."""
    detail = ndimage.uniform_filter(image, 3) - ndimage.uniform_filter(image, 9)
    return float(np.mean(abs(detail) / np.sqrt(variance)))


def contrast_of_noise(ndim: int) -> float:
    """Return what `contrast_of` gives for white Gaussian noise."""
    return sqrt(2 / pi * (3.0**-ndim - 9.0**-ndim))


def std_by_light(found: Array, error: Array, seen: Array, scene: Array) -> Array:
    """Carry the errors made on the `seen` pixels of `found` over to like pixels of `scene`."""
    light = _light(found)[seen]
    squares = error[seen] ** 2
    groups = ranked_groups(light, 24, 1.6)[::-1]
    levels = np.array([light[group].mean() for group in groups])
    variances = np.array([squares[group].mean() for group in groups])
    stds = np.sqrt(np.maximum.accumulate(variances))
    here = _light(scene)
    beyond_brightest = np.maximum(here / (levels[-1] + 1e-30), 1)
    std: Array = np.interp(here, levels, stds) * beyond_brightest
    return std


def _light(scene: Array) -> Array:
    smooth = ndimage.gaussian_filter(scene, 1.0, mode="wrap")
    light: Array = np.maximum(smooth - np.quantile(thinned(smooth), 0.2), 0)
    return light
