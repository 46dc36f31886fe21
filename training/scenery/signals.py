"""Scenes in 1-D: spectra, profiles across a specimen, and steps."""

import numpy as np

from scenery import cells
from scenery.fields import cloud, log_uniform, peak_of, softened, splat, texture


def spectrum(shape, rng):
    """Return the truth and the source of a continuum with lines in emission and absorption."""
    continuum = texture(shape, rng) if rng.random() < 0.3 else np.exp(0.2 * cloud(shape, 5, rng))
    light = continuum * log_uniform(1e-3, 3, rng) * (rng.random() < 0.6)
    for _ in range(rng.integers(1, 4)):
        light = light + _lines(shape, rng) * log_uniform(0.05, 1, rng)
    if rng.random() < 0.45:
        light = light + log_uniform(0.01, 3, rng)
        light = light * np.exp(-_lines(shape, rng) * log_uniform(0.3, 6, rng))
    if rng.random() < 0.2:
        light = light + steps(shape, rng) * log_uniform(0.01, 1, rng)
    light = light / peak_of(light)
    return light, light


def _lines(shape, rng):
    count = 2 + int(log_uniform(1e-3, 0.05, rng) * shape[0])
    places = rng.random((count, 1)) * shape
    fluxes = 10 ** (-rng.uniform(0, 3) * rng.random(count))
    lines = splat(shape, places.round() if rng.random() < 0.2 else places, fluxes)
    if rng.random() < 0.65:
        width = log_uniform(0.4, 25, rng)
        lines = softened(lines, width)
        if rng.random() < 0.4:
            lines += softened(lines, 2 * width) / 2 + softened(lines, 5 * width) / 4
    return lines / lines.max()


def profile(shape, rng):
    """Rows of a specimen, end to end."""
    rows = cells.specimen((64, 256), rng)[:: 64 * 256 // shape[0]]
    rows[::2] = rows[::2, ::-1]
    return rows.ravel()[: shape[0]]


def steps(shape, rng):
    region = np.cumsum(rng.random(shape) < log_uniform(0.003, 0.1, rng))
    levels = rng.random(region[-1] + 1) ** rng.uniform(1, 6)
    return softened(levels[region], 2 * rng.random() ** 3) * texture(shape, rng, 0.1)
