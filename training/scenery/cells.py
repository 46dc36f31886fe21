"""Fluorescent specimens in 2-D and 3-D: fibres, membranes, nuclei, shells, puncta and haze."""

import numpy as np
from scipy import ndimage, spatial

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
    warped,
)


def specimen(shape, rng):
    """One to three kinds of structure, whose brightest parts are about 1."""
    makers = (fibres, worms, membranes, bodies, puncta, streaks)
    shares = (0.24, 0.12, 0.18, 0.25, 0.13, 0.08)
    # Planes usually lie further apart than pixels do.
    spacing = np.array([log_uniform(1, 3, rng), 1, 1][-len(shape) :])
    light = np.zeros(shape, np.float32)
    for number in range(rng.choice([1, 2, 3], p=[0.5, 0.35, 0.15])):
        layer = makers[rng.choice(len(makers), p=shares)](shape, spacing, rng)
        light += layer / peak_of(layer) * (log_uniform(0.1, 1, rng) if number else 1)
    if rng.random() < 0.6:
        light *= np.exp(np.float32(0.7 * rng.random()) * swell(shape, rng.uniform(8, 50), rng))
    if rng.random() < 0.5:
        light = within_cells(light, rng)
    if rng.random() < 0.6:  # light from out of focus
        light += log_uniform(0.1, 3, rng) * softened(light, log_uniform(1.5, 10, rng) / spacing)
    if rng.random() < 0.7:
        light *= texture(shape, rng, 0.35)
    softness = rng.uniform(0.25, 1) if rng.random() < 0.8 else rng.uniform(0.8, 2.5)
    depth = rng.uniform(0.5, 2) if len(shape) == 3 and rng.random() < 0.6 else 1
    light = softened(light, softness * np.array([depth, 1, 1][-len(shape) :]))
    light /= peak_of(light)
    if rng.random() < 0.5:  # the label's own grain
        grain = cloud(shape, rng.uniform(0, 2), rng, 0.15)
        light += log_uniform(0.01, 0.1, rng) * np.sqrt(light + 0.01 * rng.random()) * grain
    return np.maximum(light, 0)


def within_cells(light, rng):
    """Confine the light to cells, which glow faintly and may have a bright rim."""
    size = rng.uniform(15, 60)
    outline = swell(light.shape, size, rng) + 0.2 * rng.random() * swell(light.shape, 5, rng)
    depth = (outline + rng.uniform(-0.3, 1)) * size / 2
    inside = step(depth / log_uniform(1, 15, rng))
    rim = np.exp(-((depth / rng.uniform(0.8, 2.5)) ** 2)) * (rng.random() < 0.3)
    return inside * (light + log_uniform(0.005, 0.3, rng)) + rng.random() * rim


def _paths(shape, spacing, count, length, stiffness, rng):
    """Points half a pixel apart along wandering curves, which may be aligned or spread out."""
    ndim, steps = len(shape), int(2 * length) + 2
    starts = rng.random((count, 1, ndim)) * shape
    headings = rng.normal(size=(count, 1, ndim))
    order = rng.random()
    if order < 0.3:
        headings = rng.normal(size=ndim) + log_uniform(0.03, 0.5, rng) * headings
    elif order < 0.5:
        headings = (starts - rng.random(ndim) * shape) / max(shape) + 0.05 * headings
    headings /= np.linalg.norm(headings, axis=2, keepdims=True)
    bends = ndimage.uniform_filter1d(rng.normal(size=(count, steps, ndim)), 7, 1)
    headings = headings + bends.cumsum(1) / np.sqrt(2 * stiffness)
    headings[..., :-2] *= rng.uniform(0.1, 1)
    headings /= np.linalg.norm(headings, axis=2, keepdims=True)
    brightness = rng.lognormal(0, rng.uniform(0.1, 0.9), (count, 1))
    beads = ndimage.uniform_filter1d(rng.normal(size=(count, steps)), 6, 1)
    brightness = brightness * np.exp(2 * rng.random() ** 2 * beads)
    present = np.arange(steps) < steps * rng.uniform(0.15, 1, (count, 1))
    places = starts + 0.5 * headings.cumsum(1) / spacing
    return splat(shape, places[present], brightness[present])


def fibres(shape, spacing, rng):
    length = log_uniform(25, 200, rng)
    filled = log_uniform(0.015, 0.8, rng) / 10 ** (len(shape) - 2)
    count = 2 + int(filled * np.prod(shape) / length)
    lines = _paths(shape, spacing, count, length, log_uniform(40, 3000, rng), rng)
    if rng.random() < 0.4:
        bundles = _paths(shape, spacing, 1 + count // 8, length, 1000, rng)
        lines += 3 * softened(bundles, rng.uniform(0.7, 2) / spacing)
    return lines


def worms(shape, spacing, rng):
    """Tubes of even brightness, like mitochondria and bacteria."""
    length, width = log_uniform(4, 50, rng), log_uniform(0.5, 2.5, rng)
    filled = log_uniform(0.01, 0.15, rng) / width / (5 * width) ** (len(shape) - 2)
    count = 2 + int(filled * np.prod(shape) / length)
    lines = _paths(shape, spacing, count, length, log_uniform(5, 100, rng), rng)
    tubes = softened(lines, width / spacing)
    return np.tanh((rng.uniform(1, 4) * tubes / peak_of(tubes)) ** 2)


def _tiling(shape, spacing, rng):
    """Voronoi cells: each pixel's cell, and its distances to the nearest two walls."""
    size = log_uniform(7, 45, rng)
    count = 4 + int(np.prod(shape * spacing) / size ** len(shape))
    density = np.exp(1.2 * rng.random() * swell(shape, 40, rng))
    seeds = scattered(density, 2 * count, rng) * spacing
    crowded = spatial.KDTree(seeds).query(seeds, [2])[0][:, 0]
    seeds = seeds[np.argsort(-crowded * rng.uniform(0.5, 1, len(seeds)))[:count]]
    wobble, wave = 0.1 * size * rng.random() ** 2, size * rng.uniform(0.2, 1)
    axes = zip(coordinates(shape), spacing, strict=True)
    places = np.stack([x * gap + wobble * swell(shape, wave, rng) for x, gap in axes], -1)
    squeeze = np.r_[np.ones(len(shape) - 1), rng.uniform(0.5, 1)]
    distances, nearest = spatial.KDTree(seeds * squeeze).query(places * squeeze, 3)
    walls = np.float32(distances[..., 1:] - distances[..., :1]) / 2
    return nearest[..., 0], walls[..., 0], walls[..., 1]


def membranes(shape, spacing, rng):
    cell, first, second = _tiling(shape, spacing, rng)
    rounding = np.float32(log_uniform(0.1, 3, rng))
    distance = first - rounding * np.log1p(np.exp((first - second) / rounding))
    width = log_uniform(0.4, 1.8, rng) * np.exp(0.4 * rng.random() * swell(shape, 30, rng))
    if rng.random() < 0.5:
        distance = abs(distance - rng.uniform(0, 1.5) * rng.random())
    walls = np.exp(-((np.maximum(distance, 0) / width) ** 2)) * texture(shape, rng, 0.7)
    filling = rng.random(cell.max() + 1) ** 4 * log_uniform(0.01, 0.7, rng)
    return np.float32(walls + filling[cell])


def grains(shape, rng):
    """Regions of even density, as in tomography."""
    cell = _tiling(shape, np.ones(len(shape)), rng)[0]
    density = rng.random(cell.max() + 1)[cell] * texture(shape, rng, 0.15)
    return softened(density, rng.uniform(0.3, 1))


def bodies(shape, spacing, rng):
    """Nuclei, beads, vesicles and spiny shells."""
    size = log_uniform(2, 30, rng)
    room = np.prod(shape * spacing) / (2 * size) ** len(shape)
    count = int(np.clip(room * log_uniform(0.05, 0.9, rng), 2, 150))
    inner, lumps = texture(shape, rng, 0.6), swell(shape, size, rng) * 0.1 * rng.random()
    specks = np.maximum(swell(shape, rng.uniform(1.5, 5), rng) - rng.uniform(0.5, 2), 0)
    inner = inner * np.exp(rng.uniform(-1, 1) * specks)
    filled = log_uniform(0.01, 0.3, rng) if rng.random() < 0.35 else 1
    rim = 1 if filled < 1 else rng.random() ** 3
    spines, thickness = specks * (rng.random() < 0.3) * 3, log_uniform(0.5, 2, rng)
    softness, oblong = log_uniform(0.7, 3, rng), rng.uniform(0.03, 0.35)
    light = np.zeros(shape, np.float32)
    for centre in rng.random((count, len(shape))) * shape:
        axes = size * rng.lognormal(0, 0.2) * rng.lognormal(0, oblong, len(shape))
        region, offsets = box_around(centre, (1.3 * axes.max() + 6) / spacing, shape)
        along = turned(
            [x * np.float32(s) for x, s in zip(offsets, spacing, strict=True)], axes, rng
        )
        depth = (1 + lumps[region] - np.sqrt(sum(x**2 for x in along))) * np.float32(axes.mean())
        inside = step(depth / softness)
        shell = np.exp(-((depth / thickness) ** 2))
        shell += spines[region] * np.exp(-((depth / thickness / 2 + 0.7) ** 2))
        body = rng.lognormal(0, 0.4) * inner[region] * (filled * inside + rim * shell)
        light[region] = light[region] * (1 - inside) + body
    return light


def puncta(shape, spacing, rng):
    count = 3 + int(log_uniform(5e-4, 0.08, rng) * np.prod(shape) / 6 ** (len(shape) - 2))
    places = scattered(texture(shape, rng, 2), count, rng)
    light = np.zeros(shape, np.float32)
    for some in np.array_split(places, rng.integers(1, 4)):
        points = splat(shape, some, rng.lognormal(0, rng.uniform(0.2, 1.2), len(some)))
        light += softened(points, rng.uniform(0, 1.6))
    return light


def streaks(shape, spacing, rng):
    """Fibres or ridges too many to tell apart."""
    field = cloud(shape, rng.uniform(2, 5), rng, log_uniform(0.03, 0.3, rng), rng.uniform(1, 12))
    field = warped(field, rng.uniform(0, 6), 35, rng)
    if rng.random() < 0.3:
        return np.exp(-((field * np.float32(rng.uniform(1.5, 4))) ** 2))
    return np.exp(np.float32(rng.uniform(0.15, 0.8)) * field)
