"""Synthetic sharp scenes, for demonstrations, tests and benchmarks."""

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Shape
from deflou.core.grid import filtered
from deflou.spectra import PowerLaw


def cloud(shape: Shape, rng: np.random.Generator, slope: float = 3.0) -> Array:
    """Draw a Gaussian field of unit variance with a power-law spectrum."""
    field = filtered(rng.normal(size=shape), PowerLaw(slope, 0.01).on(shape) ** 0.5, shape)
    standardised: Array = (field - field.mean()) / field.std()
    return standardised


def shapes(shape: Shape, rng: np.random.Generator) -> Array:
    """Draw overlapping discs and boxes with some shading, from about 0 to 255."""
    image = np.full(shape, 128.0)
    shading = 8 * cloud(shape, rng)
    radii = np.minimum(4 * rng.random(image.size // 300 + 3) ** -0.6, 60)
    for radius in np.sort(radii)[::-1]:
        centre = rng.random(len(shape)) * shape
        axes = radius * rng.uniform(0.3, 1.4, len(shape))
        low = np.maximum((centre - axes).astype(int) - 1, 0)
        high = np.minimum((centre + axes).astype(int) + 2, shape)
        region = tuple(map(slice, low, high, strict=True))
        power = rng.choice([2, 12])
        offsets = zip(np.ogrid[region], centre, axes, strict=True)
        distance = sum(((x - c) / a) ** power for x, c, a in offsets) ** (1 / power)
        cover = np.clip((1 - distance) * axes.mean() + 0.5, 0, 1)
        grey = rng.uniform(20, 235) + rng.normal() * shading[region]
        image[region] += cover * (grey - image[region])
    return image.clip(min=0)


def points(shape: Shape, fluxes: Array, rng: np.random.Generator) -> Array:
    """Put sources at random places, each shared among the pixels around it."""
    image = np.zeros(shape)
    places = rng.random((len(fluxes), len(shape))) * (np.array(shape) - 1)
    for corner in np.ndindex(*[2] * len(shape)):
        pixels = places.astype(int) + corner
        np.add.at(image, tuple(pixels.T), fluxes * (1 - abs(places - pixels)).prod(1))
    return image


def stars(shape: Shape, rng: np.random.Generator) -> Array:
    """Draw stars and round galaxies on a sky of 60, in photons."""
    size = int(np.prod(shape))
    image = 60 + points(shape, 200 * 250 ** rng.random(size // 600 + 2) ** 1.5, rng)
    for scale in (1.5, 3.0, 5.0):
        seeds = points(shape, rng.uniform(500, 2500, size // 25_000 + 1) * scale**2, rng)
        image += sum(ndimage.gaussian_filter(seeds, scale * w) * w for w in (0.3, 0.8, 1.8)) / 2
    return image


def fibres(shape: Shape, rng: np.random.Generator) -> Array:
    """Draw fluorescent filaments on a background of 5, in photons."""
    image = np.zeros(shape)
    for _ in range(image.size // (1000 * 5 ** (len(shape) - 1)) + 2):
        heading = rng.normal(size=len(shape)) + 0.04 * rng.normal(size=(300, len(shape))).cumsum(0)
        steps = 0.4 * heading / np.linalg.norm(heading, axis=1, keepdims=True)
        path = (rng.random(len(shape)) * shape + steps.cumsum(0)).astype(int) % shape
        np.add.at(image, tuple(path.T), rng.uniform(100, 500) * 2 ** (len(shape) - 1))
    glowing: Array = ndimage.gaussian_filter(image, 0.9) + 5
    return glowing


SCENES = {"shapes": shapes, "stars": stars, "fibres": fibres}
