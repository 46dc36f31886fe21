"""Synthetic sharp scenes, for demonstrations, tests and benchmarks."""

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Shape
from deflou.core.grid import filtered
from deflou.spectra import PowerLaw


def cloud(shape: Shape, rng: np.random.Generator, slope: float = 3.0) -> Array:
    """A Gaussian field of unit variance with a power-law spectrum."""
    field = filtered(rng.normal(size=shape), PowerLaw(slope, 0.01).on(shape) ** 0.5, shape)
    return (field - field.mean()) / field.std()


def shapes(shape: Shape, rng: np.random.Generator) -> Array:
    """Overlapping discs and boxes with some shading, from about 0 to 255."""
    image, shading = np.full(shape, 128.0), 8 * cloud(shape, rng)
    radii = np.minimum(4 * rng.random(image.size // 300 + 3) ** -0.6, 60)
    for radius in np.sort(radii)[::-1]:
        centre, axes = rng.random(len(shape)) * shape, radius * rng.uniform(0.3, 1.4, len(shape))
        region = tuple(
            slice(max(int(c - a) - 1, 0), min(int(c + a) + 2, n))
            for c, a, n in zip(centre, axes, shape, strict=True)
        )
        power = rng.choice([2, 12])
        offsets = zip(np.ogrid[region], centre, axes, strict=True)
        distance = sum(((x - c) / a) ** power for x, c, a in offsets) ** (1 / power)
        cover = np.clip((1 - distance) * axes.mean() + 0.5, 0, 1)
        image[region] += cover * (
            rng.uniform(20, 235) + rng.normal() * shading[region] - image[region]
        )
    return image


def points(shape: Shape, fluxes: Array, rng: np.random.Generator) -> Array:
    """Sources at random places, each shared among the pixels around it."""
    image, places = np.zeros(shape), rng.random((len(fluxes), len(shape))) * (np.array(shape) - 1)
    for corner in np.ndindex(*[2] * len(shape)):
        pixels = places.astype(int) + corner
        np.add.at(image, tuple(pixels.T), fluxes * (1 - abs(places - pixels)).prod(1))
    return image


def stars(shape: Shape, rng: np.random.Generator) -> Array:
    """Stars and round galaxies on a sky of 60, in photons."""
    size = int(np.prod(shape))
    image = 60 + points(shape, 200 * 250 ** rng.random(size // 600 + 2) ** 1.5, rng)
    for scale in (1.5, 3.0, 5.0):
        seeds = points(shape, rng.uniform(500, 2500, size // 25_000 + 1) * scale**2, rng)
        image += sum(ndimage.gaussian_filter(seeds, scale * w) * w for w in (0.3, 0.8, 1.8)) / 2
    return image


def fibres(shape: Shape, rng: np.random.Generator) -> Array:
    """Fluorescent filaments on a background of 5, in photons."""
    image = np.zeros(shape)
    for _ in range(image.size // (1000 * 5 ** (len(shape) - 1)) + 2):
        heading = rng.normal(size=len(shape)) + 0.04 * rng.normal(size=(300, len(shape))).cumsum(0)
        steps = 0.4 * heading / np.linalg.norm(heading, axis=1, keepdims=True)
        path = (rng.random(len(shape)) * shape + steps.cumsum(0)).astype(int) % shape
        np.add.at(image, tuple(path.T), rng.uniform(100, 500) * 2 ** (len(shape) - 1))
    return ndimage.gaussian_filter(image, 0.9) + 5


SCENES = {"shapes": shapes, "stars": stars, "fibres": fibres}
