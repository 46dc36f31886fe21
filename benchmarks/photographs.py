"""Photographs under the six blurs and noises of Danielyan, Katkovnik and Egiazarian."""

from importlib.util import find_spec

import numpy as np
from measuring import gain, table
from peers import bm3d
from scenes import Exposure, floats_in
from scipy import ndimage
from skimage.restoration import wiener

import deflou

_WIENER_WEIGHTS = np.geomspace(1e-5, 3, 34)


def scenarios(truth):
    """Yield each PSF, with the blurred image and the variance of the noise to add."""
    squares = np.sum((np.indices((25, 25)) - 12) ** 2, 0)
    rational, binomial = 1 / (1 + squares[5:-5, 5:-5]), np.array([1, 4, 6, 4, 1])
    for kernel, variance in (
        (rational, 2),
        (rational, 8),
        (np.ones((9, 9)), None),  # 40 dB below the blurred image's
        (np.outer(binomial, binomial), 49),
        (np.exp(-squares / (2 * 1.6**2)), 4),
        (np.exp(-squares / (2 * 0.4**2)), 64),
    ):
        psf = kernel / kernel.sum()
        blurred = ndimage.convolve(truth, psf, mode="wrap")
        yield psf, blurred, variance or blurred.var() / 1e4


def scores(seen):
    """Return the gains in dB, and the coverage on the steepest tenth of the pixels."""
    truth, image, psf, _, noise = seen
    result = deflou.restore(image, psf, boundary="periodic")
    steepness = ndimage.gaussian_gradient_magnitude(truth, 1)
    covered = abs(result.image - truth) < 1.96 * result.std
    return [
        gain(result.image, seen),
        gain(bm3d(image, psf, noise), seen) if find_spec("bm3d") else np.nan,
        max(gain(wiener(image, psf, weight, clip=False), seen) for weight in _WIENER_WEIGHTS),
        covered[steepness > np.quantile(steepness, 0.9)].mean(),
    ]


def row(name, truth):
    rng = np.random.default_rng(0)
    found = [
        scores(Exposure(truth, rng.normal(blurred, variance**0.5), psf, 0, variance**0.5))
        for psf, blurred, variance in scenarios(truth)
    ]
    *gains, covered = np.mean(found, 0)
    return [name, *(f"{each:.2f}" for each in gains), f"{covered:.0%}"]


def main(folder):
    """The files are grey, with values from 0 to 255."""
    rows = (row(name, truth) for name, truth in floats_in(folder).items())
    table(["Mean gain, dB", "deflou", "BM3D", "Wiener filter", "Coverage on edges"], rows)
