"""The widest PSF that an image's points and edges allow.

The learned prior says by how much a PSF is too wide, once that is more than a few percent. Below
the true width it says nothing, as a softer scene would do. So the width is where it begins to.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from math import exp, log

import numpy as np
from scipy import ndimage

from deflou.calibration.noise_fit import NoiseCandidates, fit_noise
from deflou.core.arrays import Array, Shape
from deflou.core.gains import blob
from deflou.core.grid import spectral_mean
from deflou.measurement.crops import busiest
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.observation import Observation
from deflou.priors.learned import LearnedPrior

_CROPS = {1: (4096,), 2: (112, 112)}
_COUNT = 3
_OBJECTION = 0.08  # the log of the excess from which the prior's verdict is clear
_DETAIL = 2.5  # the power, over that of the noise, from which there is any
_STRIDE = log(1.5)
_HALVINGS = 2


def widest_allowed(
    tiles: Sequence[Observation],
    psf_of: Callable[[float, Shape], Array],
    sizes: tuple[float, float],
    noises: NoiseCandidates,
) -> float | None:
    """Return the size, within `sizes`, of the PSF; ``None`` if nothing in the image limits it."""
    tiles = [_best_plane(tile) if tile.data.ndim == 3 else tile for tile in tiles]
    shape = tiles[0].data.shape
    low, largest = np.log(sizes).tolist()
    mild = [replace(tile, psf=psf_of(exp(low), shape)) for tile in tiles]
    noise = fit_noise(mild, noises).noise
    sample = [Likelihood.of(tile.astype(np.dtype(np.float32)), noise) for tile in mild]
    prior = LearnedPrior().adapted(sample)
    crops = [crop.observation for crop in islice(busiest(sample, _CROPS[len(shape)]), _COUNT)]

    def excess(size: float) -> float:
        psf = psf_of(exp(size), tuple(side // 2 for side in crops[0].data.shape))
        return prior.judge_width([Likelihood.of(replace(x, psf=psf), noise) for x in crops]).excess

    if not crops:
        return None
    high, below = low, 0.0
    while (above := excess(high)) < _OBJECTION:
        if high >= largest:
            return None
        low, high, below = high, high + _STRIDE, above
    for _ in range(_HALVINGS * (high > low)):
        middle = (low + high) / 2
        if (found := excess(middle)) < _OBJECTION:
            low, below = middle, found
        else:
            high, above = middle, found
    size = exp(float(np.interp(_OBJECTION, (below, above), (low, high))) - _OBJECTION)
    return size if any(_has_detail(Likelihood.of(x, noise), size) for x in crops) else None


def _has_detail(crop: Likelihood, size: float) -> bool:
    """Say whether more than noise is seen at this size; to noise, any wide PSF is too wide."""
    shape = crop.data.shape
    passed = blob(size / 3, shape) - blob(size, shape)
    detail = ndimage.gaussian_filter(crop.data, size / 3) - ndimage.gaussian_filter(crop.data, size)
    noise = spectral_mean(passed**2 * crop.colour(shape), shape) * crop.fixed_variance.mean()
    return bool(np.mean(detail**2) > _DETAIL * noise)


def _best_plane(tile: Observation) -> Observation:
    """The prior judges no volume, but the plane with most detail shows the width across it."""
    detail = np.var(tile.data[:, 2:, 2:] - tile.data[:, :-2, :-2], (1, 2))
    plane = int(detail.argmax())
    bad, variance = (None if x is None else x[plane] for x in (tile.bad, tile.variance))
    return Observation(tile.data[plane], np.ones((1, 1)), bad, variance)
