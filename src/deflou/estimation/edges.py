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
OBJECTION = 0.08  # the log of the excess from which the prior's verdict is clear
_DETAIL = 2.5  # the power, over that of the noise, from which there is any
_STRIDE = log(1.5)
_HALVINGS = 2


class EdgeJudge:
    """The busiest crops of a sample, whose noise is fitted through a `mild` PSF."""

    def __init__(
        self, tiles: Sequence[Observation], mild: Callable[[Shape], Array], noises: NoiseCandidates
    ) -> None:
        tiles = [_best_plane(tile) if tile.data.ndim == 3 else tile for tile in tiles]
        shape = tiles[0].data.shape
        tiles = [replace(tile, psf=mild(shape)) for tile in tiles]
        self.noise = fit_noise(tiles, noises).noise
        sample = [Likelihood.of(tile.astype(np.dtype(np.float32)), self.noise) for tile in tiles]
        self.prior = LearnedPrior().adapted(sample)
        self.crops = [x.observation for x in islice(busiest(sample, _CROPS[len(shape)]), _COUNT)]

    def excess(self, psf: Array) -> float:
        """Return the log of the factor by which the PSF seems too wide."""
        crops = [Likelihood.of(replace(crop, psf=psf), self.noise) for crop in self.crops]
        return self.prior.judge_width(crops).excess

    def widest(
        self, psf_of: Callable[[float, Shape], Array], sizes: tuple[float, float]
    ) -> float | None:
        """Return the size, within `sizes`, of the PSF; ``None`` if nothing limits it."""
        if not self.crops:
            return None
        reach = tuple(side // 2 for side in self.crops[0].data.shape)
        low, largest = np.log(sizes).tolist()
        high, below = low, 0.0
        while (above := self.excess(psf_of(exp(high), reach))) < OBJECTION:
            if high >= largest:
                return None
            low, high, below = high, high + _STRIDE, above
        for _ in range(_HALVINGS * (high > low)):
            middle = (low + high) / 2
            if (found := self.excess(psf_of(exp(middle), reach))) < OBJECTION:
                low, below = middle, found
            else:
                high, above = middle, found
        size = exp(float(np.interp(OBJECTION, (below, above), (low, high))) - OBJECTION)
        is_seen = any(_has_detail(Likelihood.of(x, self.noise), size) for x in self.crops)
        return size if is_seen else None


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
