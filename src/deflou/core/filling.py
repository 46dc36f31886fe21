"""A first guess for pixels that were not seen."""

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array

_LEAST_WEIGHT = 0.02  # of good neighbours, below which a pixel looks to a coarser grid


def smooth_fill(data: Array, bad: Array) -> Array:
    """Replace the bad pixels by averages of the nearest good ones, coarse to fine."""
    total = ndimage.gaussian_filter(np.where(bad, 0, data), 0.7, truncate=2)
    weight = ndimage.gaussian_filter((~bad).astype(data.dtype), 0.7, truncate=2)
    guess = total / np.maximum(weight, 1e-6)
    empty = weight < _LEAST_WEIGHT
    every_other = (slice(None, None, 2),) * data.ndim
    if empty[every_other].all():
        guess[empty] = data[~bad].mean()
    elif empty.any():
        coarse = smooth_fill(guess[every_other], empty[every_other])
        enlarged = coarse[np.ix_(*[np.arange(n) // 2 for n in data.shape])]
        guess = np.where(empty, ndimage.uniform_filter(enlarged, 3), guess)
    return np.where(bad, guess, data)
