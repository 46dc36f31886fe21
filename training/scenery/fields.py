"""Random fields, and ways to put points on a grid."""

from itertools import product

import numpy as np
from scipy import fft, ndimage


def log_uniform(low, high, rng, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def coordinates(shape):
    return np.meshgrid(*[np.arange(n, dtype=np.float32) for n in shape], indexing="ij", sparse=True)


def rotation(ndim, rng):
    return np.linalg.qr(rng.normal(size=(ndim, ndim)))[0]


def cloud(shape, slope, rng, knee=None, stretch=1.0):
    """A Gaussian field of unit variance whose spectrum is a power law beyond `knee`."""
    lines = [*map(fft.fftfreq, shape[:-1]), fft.rfftfreq(shape[-1])]
    frequencies = np.meshgrid(*map(np.float32, lines), indexing="ij", sparse=True)
    direction = np.float32(rotation(len(shape), rng)[0])
    along = sum(f * d for f, d in zip(frequencies, direction, strict=True))
    squares = sum(f**2 for f in frequencies) + np.float32(stretch**2 - 1) * along**2
    gain = (squares + np.float32(knee or 1.5 / max(shape)) ** 2) ** np.float32(-slope / 4)
    gain.flat[0] = 0
    modes = rng.standard_normal((*gain.shape, 2), np.float32).view(np.complex64)[..., 0]
    field = fft.irfftn(modes * (gain / gain.max()), shape)
    return field / field.std()


def texture(shape, rng, most=1.0):
    """A positive field about 1, from smooth to grainy."""
    slope = rng.uniform(0.5, 3) + len(shape) - 1
    field = cloud(shape, slope, rng, log_uniform(0.005, 0.15, rng))
    return np.exp(np.float32(most * rng.random()) * field)


def swell(shape, size, rng):
    """A smooth field of unit variance, with bumps of about this size."""
    return cloud(shape, 8, rng, 0.3 / size)


def warped(values, strength, size, rng):
    places = [x + strength * swell(values.shape, size, rng) for x in coordinates(values.shape)]
    return ndimage.map_coordinates(values, places, order=1, mode="grid-wrap")


def softened(values, width):
    return ndimage.gaussian_filter(values, width, mode="wrap") if np.any(width) else values


def step(values):
    """From 0 to 1, over a width of about 1."""
    return 0.5 + 0.5 * np.tanh(2 * values)


def splat(shape, places, fluxes, exact=False):
    """Share each point among the pixels around it.

    Bilinear shares keep flux and centroid. `exact` ones, from Lanczos' kernel, have negative lobes,
    and give the PSF itself, shifted, when they are blurred.
    """
    first = np.floor(places).astype(int)
    offsets = np.arange(-2, 4) if exact else np.arange(2)
    gaps = (places - first)[..., None] - offsets
    shares = np.sinc(gaps) * np.sinc(gaps / 3) if exact else 1 - abs(gaps)
    shares /= shares.sum(-1, keepdims=True)
    indices, weights = [], []
    for corner in product(range(len(offsets)), repeat=len(shape)):
        pixels = first + offsets[list(corner)]
        indices.append(np.ravel_multi_index(tuple(pixels.T), shape, mode="wrap"))
        weights.append(fluxes * shares[:, range(len(shape)), corner].prod(1))
    total = np.bincount(np.concatenate(indices), np.concatenate(weights), np.prod(shape))
    return np.float32(total.reshape(shape))


def scattered(density, count, rng):
    """Places drawn from a map of relative densities."""
    cumulative = np.cumsum(density, dtype=float)
    pixels = np.searchsorted(cumulative, rng.random(count) * cumulative[-1])
    centres = np.transpose(np.unravel_index(pixels, density.shape))
    return centres + rng.uniform(-0.5, 0.5, centres.shape)


def box_around(centre, radius, shape):
    """The region within `radius` of a point, and each axis's offsets from that point there."""
    lows = np.clip(np.floor(centre - radius).astype(int), 0, np.subtract(shape, 1))
    highs = np.clip(np.ceil(centre + radius).astype(int) + 1, lows + 1, shape)
    region = tuple(map(slice, lows, highs, strict=True))
    return region, [np.float32(x - c) for x, c in zip(np.ogrid[region], centre, strict=True)]


def turned(offsets, axes, rng):
    """The offsets along the randomly turned axes of an ellipsoid, in units of those axes."""
    rows = np.float32(rotation(len(offsets), rng) / np.reshape(axes, (-1, 1)))
    return [sum(a * x for a, x in zip(row, offsets, strict=True)) for row in rows]


def peak_of(values):
    """A bright value, which a few pixels do not decide."""
    sample = values.ravel()[::7]
    return max(float(np.quantile(sample, 0.995)), 0.02 * float(values.max()), 1e-12)
