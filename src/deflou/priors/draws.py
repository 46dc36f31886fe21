"""Draws of an estimate's error, for priors that know its size at each pixel and nothing more.

Where the error is small beside the noise, the estimate has averaged many pixels, and they err
together. Where it is large, detail has been restored, and neighbours err in opposite senses. So
each pixel takes its error from a field like the error of a Wiener filter, which is as large as the
pixel's. Where sizes change quickly, as at a star, that breaks the balance between neighbours: a few
steps remove what the data would then have shown beyond what they show of the fields themselves.
"""

from collections.abc import Iterator

import numpy as np

from deflou.core.arrays import Array
from deflou.core.gains import squared
from deflou.core.grid import forward, frequencies, inverse, spectral_mean, squared_length
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.solvers.unrolled import settled

_RATIOS = 10.0 ** np.arange(6, -9, -1.5)  # of the noise's power to the scene's
_SLOPE = 0.5  # by which the scene's spectrum falls faster than one without a scale


def shaped_errors(
    operator: Operator, likelihood: Likelihood, scene: Array, std: Array, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield errors on the operator's grid, for ever."""
    grid, dtype = operator.frame.grid, likelihood.data.dtype
    std = np.broadcast_to(std, grid).astype(dtype)
    expected = operator.forward(scene)
    noise = np.sqrt(likelihood.variance(expected))
    fields = list(_fields(operator, likelihood, std / operator.frame.extend(noise)))
    while True:
        white = forward(rng.standard_normal(grid, dtype=dtype), len(grid))
        start, data = scene.copy(), expected.copy()
        for share, gain, size in fields:
            start += std * share / size * inverse(white * gain, grid)
            data += noise * operator.frame.crop(share) * operator.from_modes(white * gain)
        if likelihood.clipped is not None:
            data = np.where(likelihood.clipped, likelihood.data, data)
        yield settled(operator, likelihood.with_data(data), start, std) - scene


def _fields(
    operator: Operator, likelihood: Likelihood, sizes: Array
) -> Iterator[tuple[Array, Array, float]]:
    """Yield each pixel's share of a field, the gain that makes it, and its size over the noise."""
    grid, dtype = operator.frame.grid, sizes.dtype
    information = squared(operator.circulant(grid, dtype)) / likelihood.colour(grid)
    falling = (squared_length(frequencies(grid, dtype)) + 0.01**2) ** ((len(grid) + _SLOPE) / 2)
    variances = [spectral_mean(1 / (information + float(r) * falling), grid) for r in _RATIOS]
    rung = np.interp(np.log(sizes**2 + 1e-30), np.log(variances), range(len(_RATIOS)))
    for number, (ratio, variance) in enumerate(zip(_RATIOS, variances, strict=True)):
        share = np.maximum(1 - abs(rung - number), 0).astype(dtype)
        if share.any():
            yield share, (information + float(ratio) * falling) ** -0.5, float(variance) ** 0.5
