"""Stars, galaxies and nebulae. In 3-D they stand for spots, blobs and clouds."""

import numpy as np

from scenery.fields import (
    box_around,
    cloud,
    coordinates,
    log_uniform,
    peak_of,
    scattered,
    softened,
    splat,
    step,
    swell,
    texture,
    turned,
)


def sky(shape, rng):
    """Return the truth and the source of a field whose brightest parts are about 1."""
    light = np.zeros(shape, np.float32)
    if rng.random() < 0.6:
        light += galaxies(shape, rng)
    if rng.random() < 0.4:
        light += nebula(shape, rng) * log_uniform(0.003, 1, rng)
    empty = not light.any()
    truth, source = light, light
    if empty or rng.random() < 0.8:
        points = stars(light, rng)
        brightness = log_uniform(0.1, 300, rng)
        truth, source = (light + brightness * x for x in points)
    if rng.random() < 0.15:
        darker = dark_features(shape, rng) * peak_of(truth)
        truth, source = truth - darker, source - darker
    if rng.random() < 0.45:  # as an image from a sharper telescope is, or spots with a size
        width = rng.uniform(0.3, 0.9) if rng.random() < 0.65 else rng.uniform(0.7, 2)
        truth = softened(truth, width)
        if rng.random() < 0.5:
            truth = truth + log_uniform(0.05, 1, rng) * softened(truth, width * rng.uniform(2, 5))
        source = truth
    if rng.random() < 0.1:  # confusion, or the noise of a radio map, which the beam blurs too
        field = log_uniform(0.003, 0.3, rng) * peak_of(truth) * cloud(shape, 2 * rng.random(), rng)
        truth, source = truth + field, source + field
    if rng.random() < 0.3:  # the grain of countless faint stars
        roughness = np.sqrt(abs(truth) / peak_of(truth) + 0.1 * rng.random())
        grain = log_uniform(1e-3, 0.04, rng) * peak_of(truth) * roughness * cloud(shape, 0.5, rng)
        truth, source = truth + grain, source + grain
    return truth / peak_of(truth), source / peak_of(truth)


def stars(light, rng):
    shape = light.shape
    density = log_uniform(2e-4, 0.1, rng) if rng.random() < 0.6 else log_uniform(5e-4, 6e-3, rng)
    count = 2 + int(density * light.size / 8 ** (light.ndim - 2))
    crowding = texture(shape, rng, 1.5) if rng.random() < 0.3 else np.ones(shape, np.float32)
    if light.any() and rng.random() < 0.3:
        crowding = crowding * (light / light.mean() + 0.2)
    places = scattered(crowding, count, rng)
    if rng.random() < 0.6:
        fluxes = np.minimum(rng.random(count) ** -rng.uniform(0.6, 2), 10 ** rng.uniform(2, 5))
    else:
        fluxes = 10 ** (rng.uniform(0, 3) * rng.random(count))
    fluxes /= np.sort(fluxes)[-1 - count // 100]
    kind = rng.random()
    truth = splat(shape, places.round() if kind < 0.15 else places, fluxes)
    return truth, splat(shape, places, fluxes, exact=True) if kind > 0.5 else truth


def galaxies(shape, rng):
    light, clumps = np.zeros(shape, np.float32), texture(shape, rng)
    count = int(log_uniform(1, 40, rng))
    radii = log_uniform(0.7, rng.uniform(3, 12), rng, count)
    if rng.random() < 0.6:
        radii[0] = log_uniform(5, max(shape) / 3, rng)
    for number, radius in enumerate(radii):
        spread = 0.5 if number == 0 else 1
        centre = (0.5 + spread * rng.uniform(-0.5, 0.5, len(shape))) * shape
        region, offsets = box_around(centre, 12 * radius, shape)
        brightness = 1 if number == 0 else log_uniform(0.01, 1.5, rng)
        light[region] += brightness * galaxy(offsets, radius, clumps[region], rng)
    if rng.random() < 0.25:
        light *= dust(shape, rng)
    return light / peak_of(light)


def galaxy(offsets, radius, clumps, rng):
    """A Sérsic profile, often with a disc of arms and clumps, or with a ring or arcs."""
    axes = radius * np.r_[1, rng.uniform(0.15, 1, len(offsets) - 1) ** 0.6]
    along = turned(offsets, axes, rng)
    core = np.float32(rng.uniform(0.35, 1.2) / radius)
    distance = np.sqrt(sum(x**2 for x in along) + core**2)
    angle = np.arctan2(along[1], along[0])
    index = log_uniform(0.5, 5, rng)
    light = np.exp(np.float32(1 / 3 - 2 * index) * (distance ** np.float32(1 / index) - 1))
    light = light / light.max() ** rng.uniform(0.6, 1)
    if rng.random() < 0.45:
        winding = rng.integers(1, 5) * (angle + np.float32(rng.uniform(1.5, 5)) * np.log(distance))
        arms = np.exp(np.float32(rng.uniform(0, 1.5)) * np.cos(winding + np.log(clumps)))
        disc = np.exp(-np.float32(rng.uniform(0.6, 1.7)) * distance) * arms * clumps
        light = light * log_uniform(0.1, 3, rng) + 0.3 * disc
    if rng.random() < 0.15:
        gap = (distance - rng.uniform(0.6, 3)) * radius / rng.uniform(0.6, 1 + radius / 6)
        ends = np.exp(rng.uniform(0, 3) * (np.cos(rng.integers(1, 4) * angle + radius) - 1))
        light = light + log_uniform(0.03, 1, rng) * np.exp(-(gap**2) / 2) * ends * clumps**0.5
    return light * step((12 * radius - np.sqrt(sum(x**2 for x in offsets))) / (3 * radius) - 1)


def nebula(shape, rng):
    stretch = 1 if rng.random() < 0.7 else rng.uniform(1, 4)
    field = cloud(shape, rng.uniform(1.5, 3.5) + len(shape) - 1, rng, stretch=stretch)
    light = np.exp(np.float32(rng.uniform(0.1, 1.4)) * field)
    if rng.random() < 0.25:  # sheets seen edge on
        sheets = cloud(shape, rng.uniform(3, 4) + len(shape) - 1, rng)
        light *= 0.3 + np.exp(-abs(sheets) * np.float32(log_uniform(3, 25, rng)))
    if rng.random() < 0.5:
        light *= dust(shape, rng)
    return light / peak_of(light)


def dust(shape, rng):
    """The share of the light that gets through lanes, or past a cloud with a sharp rim."""
    field = cloud(shape, rng.uniform(1.8, 3.2) + len(shape) - 1, rng)
    if rng.random() < 0.5:
        return np.exp(-np.float32(log_uniform(0.03, 0.5, rng)) * np.exp(1.2 * field))
    return 1 - rng.uniform(0.3, 1) * step((field - rng.uniform(0, 1)) * log_uniform(1, 12, rng))


def dark_features(shape, rng):
    """Clouds that absorb, and the negative sources of a difference image."""
    count = int(log_uniform(2, 40, rng))
    places = rng.random((count, len(shape))) * shape
    points = splat(shape, places, log_uniform(0.05, 1, rng, count))
    if rng.random() < 0.5:
        return points * log_uniform(0.5, 50, rng)
    blobs = softened(points, log_uniform(0.8, 7, rng))
    slope = coordinates(shape)[0] / shape[0] * swell(shape, 50, rng)
    return (blobs / blobs.max() + 0.03 * rng.random() * slope) * log_uniform(0.02, 2, rng)
