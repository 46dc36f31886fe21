"""The error of one component under holes and uneven noise, from about one solve.

Each octave of frequencies is known, at each pixel, as it would be in an even frame with the mean
weight of the pixels within its reach. That gives the shape of the excess variance. A draw of the
true error then sets its size, among pixels that are alike.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from deflou.core.arrays import Array, ranked_groups
from deflou.core.gains import blob, squared
from deflou.core.grid import (
    Frame,
    forward,
    frequencies,
    inverse,
    multiplicity,
    spectral_mean,
    squared_length,
)
from deflou.solvers.system import STD_SAMPLES, System

_OCTAVES = 6  # the last takes all lower frequencies too
_REACH = 0.55  # pixels: the width of the highest octave's Gaussian, a fifth of its wavelength
_WEIGHTS = np.geomspace(1e-6, 1, 25)  # at which an octave's variance is worked out
_MOST_MODES = 2048  # of an octave, that stand for all
_ERRORS = 1 << 16  # that are drawn, at least
_GROUP = 4096  # errors, at least, from which one size is set


def local_std(system: System, frame: Frame, rng: np.random.Generator) -> Array:
    """Return about what `System.std` does, for one band and one component, within the frame."""
    if system.excess is None:
        return frame.crop(system.std(rng)[0])
    stationary = float(system.stationary_variance[0])
    shape = frame.crop(np.maximum(sum(_excess_variances(system)), 0)).ravel()
    draws = min(-(-_ERRORS // shape.size), STD_SAMPLES)
    drawn = frame.crop(system.excess_variance(rng, draws)).ravel()
    for group in ranked_groups(shape, _GROUP / draws, 2.0):
        shape[group] *= drawn[group].sum() / (shape[group].sum() + 1e-12 * stationary)
    return np.sqrt(stationary + shape).reshape(frame.shape)


def _excess_variances(system: System) -> Iterator[Array]:
    assert system.excess is not None
    grid, noise = system.grid, system.noise[0]
    even = float(spectral_mean(noise, grid))
    weights = forward(even / (even + system.excess[0]), len(grid))
    squares = squared_length(frequencies(grid, noise.dtype))
    octaves = np.clip(-np.log2(squares + 1e-30) / 2 - 1, 0, _OCTAVES - 1).astype(int).ravel()
    octaves[0] = -1  # the level is not random
    information = squared(system.transfer[0]) / noise
    for octave in range(_OCTAVES):
        modes = np.flatnonzero(octaves == octave)
        stride = len(modes) // _MOST_MODES | 1
        modes = modes[::stride]
        precision = 1 / system.prior.flat[modes] + np.outer(_WEIGHTS, information.flat[modes])
        variances = 1 / precision @ multiplicity(grid).flat[modes] * stride / prod(grid)
        nearby = inverse(weights * blob(_REACH * 2**octave, grid, noise.dtype), grid)
        log_weight = np.log(np.maximum(nearby, _WEIGHTS[0]))
        excess = np.interp(log_weight, np.log(_WEIGHTS), variances - variances[-1])
        yield excess.astype(noise.dtype)
