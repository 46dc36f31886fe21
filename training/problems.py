"""Random problems: part of a scene, blurred and exposed, with what a user would know of it."""

import io
from typing import NamedTuple

import numpy as np
from blurs import random_blur
from PIL import Image
from scenery.fields import log_uniform, peak_of, swell
from scipy import ndimage

from deflou.core.gains import transfer
from deflou.core.grid import filtered, frequencies, half_shape, spectral_mean
from deflou.measurement.observation import margins
from deflou.priors.learned import CONTRASTS
from deflou.priors.light import contrast_of, floor_of
from deflou.spectra import Coloured

MOST_PHOTONS = 1e6


class Problem(NamedTuple):
    """Maps and numbers. Values count from the sky, in units of the darkest parts' noise.

    The stated variance is ``dark + photon * (expected - base)``. `kept` marks the pixels that are
    scored, and `clipped` those that only say "at least this much". The stretch in which errors are
    also scored is ``asinh(value / knee)``.
    """

    truth: np.ndarray
    data: np.ndarray
    dark: np.ndarray
    trust: np.ndarray
    clipped: np.ndarray
    kept: np.ndarray
    gain: np.ndarray
    magnitude: np.ndarray
    colour: np.ndarray
    photon: float
    base: float
    floor: float
    log_contrast: float
    knee: float
    excess_width: float


class Exposure(NamedTuple):
    """The scene is `scale` times its values plus `offset`; `photon` is 1 if photons are counted."""

    scale: float
    offset: float
    photon: float
    read: float


def problem(scene, grid, rng):
    truth, source = _crop(scene, grid, rng)
    psf, given, excess_width = random_blur(len(grid), scene.kind, rng)
    exposure = _exposure(scene.kind, truth, rng)
    truth, source = (np.float32(exposure.scale * x + exposure.offset) for x in (truth, source))
    expected = filtered(source, transfer(psf, grid, np.float32), grid)
    kept = _frame(grid, given, rng)
    if scene.kind == "picture" and len(grid) == 2 and not exposure.photon and rng.random() < 0.06:
        data, dark, colour = _compressed(expected, rng)
    else:
        data, dark, colour = _observed(scene.kind, expected, exposure, rng)

    # The noise fit states the variance in the darkest parts, and is not exact.
    base = float(np.quantile(expected[kept][::5], 0.02))
    error = rng.lognormal(0, 0.06 if rng.random() < 0.85 else 0.4)
    least = max(exposure.photon * base, log_uniform(0.01, 0.1, rng) * exposure.photon**2)
    dark = error * (dark + least)
    photon = exposure.photon * error * rng.lognormal(0, 0.08)
    if photon * (expected.max() - base) < 0.3 * np.median(dark):
        photon = 0.0

    trust = kept * np.minimum(2 * np.median(dark) / dark, 1) * ~_holes(grid, rng)
    data, clipped = _with_defects(data, expected, exposure, rng)
    inside = tuple(slice(a.min(), a.max() + 1) for a in np.nonzero(kept))
    variance = dark + photon * np.maximum(expected - base, 0)
    contrast = contrast_of(data[inside], variance[inside])
    floor = floor_of([data[inside]])
    if rng.random() < 0.3:  # the darkest part of a large image lies elsewhere
        floor -= rng.random() * (floor - min(floor, exposure.offset)) + abs(rng.normal(0, 0.3))
        contrast *= rng.lognormal(0, 0.8)
    unit = float(np.median(dark)) ** 0.5
    sky = float(np.quantile(truth[inside].ravel()[::5], 0.1))
    knee = _knee(scene.kind, truth - sky, unit, rng)
    gain = transfer(given, grid, np.float32)
    return Problem(
        (truth - sky) / unit,
        (data - sky) / unit,
        dark / unit**2,
        trust,
        clipped,
        kept,
        gain,
        gain if given.min() >= 0 else transfer(abs(given), grid, np.float32),
        colour,
        photon / unit,
        (base - sky) / unit,
        (floor - sky) / unit,
        np.log(np.clip(contrast * rng.lognormal(0, 0.15), *CONTRASTS)),
        knee / unit,
        excess_width,
    )


def _crop(scene, grid, rng):
    """The truth and the source, mirrored and turned; an empty crop is usually passed over."""
    for _ in range(4):
        corner = rng.integers(np.subtract(scene.truth.shape, grid) + 1)
        region = tuple(map(slice, corner, corner + grid, strict=True))
        if np.ptp(scene.truth[region]) > 0.3 * rng.random():
            break
    mirrored = tuple(np.flatnonzero(rng.integers(2, size=len(grid))))
    layers = [np.flip(x[region], mirrored) for x in (scene.truth, scene.source)]
    if len(grid) == 3 and rng.random() < 0.25:
        layers = _alone(layers, rng)
    if len(grid) > 1 and rng.random() < 0.5:
        return [x.swapaxes(-1, -2) for x in layers]
    return layers


def _alone(layers, rng):
    """A specimen with nothing around it, so that only its blur fills the rest of the stack."""
    grid = np.array(layers[0].shape)
    offsets = np.indices(grid).T - grid * rng.uniform(0.35, 0.65, 3)
    scaled = offsets / (grid * rng.uniform(0.06, 0.35, 3))
    distance = np.linalg.norm(scaled, rng.choice([2, 8]), axis=-1).T
    window = np.float32(np.clip((1 - distance) * log_uniform(2, 12, rng), 0, 1))
    if np.ptp(window * layers[0]) < 0.05:
        return layers
    return [window * layer for layer in layers]


def _exposure(kind, truth, rng):
    lowest = min(float(truth.min()), 0.0)
    if kind == "picture":
        if rng.random() < 0.08:
            return Exposure(log_uniform(10, 3e4, rng), 0.0, 1.0, log_uniform(0.5, 5, rng))
        noise = (
            log_uniform(0.004, 0.045, rng) if rng.random() < 0.65 else log_uniform(4e-4, 0.2, rng)
        )
        return Exposure(max(1, 0.1 / truth.std()) ** rng.random() / noise, 0.0, 0.0, 1.0)
    highest = max(float(truth.max()), 1.0)
    if rng.random() < (0.7 if lowest < -0.2 else 0.3 if kind == "sky" else 0.12):
        ratio = log_uniform(1.5, 3e3, rng) if rng.random() < 0.93 else log_uniform(1e3, 3e4, rng)
        return Exposure(min(ratio, 1e5 / highest), 0.0, 0.0, 1.0)
    if rng.random() < 0.13:
        bright = log_uniform(0.1, 30, rng)
        dark = bright * log_uniform(1e-3, 0.5, rng)
        return Exposure(bright, dark - lowest * bright, 1.0, 0.0)
    if kind == "sky":
        dark = log_uniform(5, 2000, rng)
        bright = log_uniform(2, 500, rng) * np.sqrt(dark + 10)
    else:
        dark = log_uniform(0.2, 100, rng)
        bright = log_uniform(8, 2000, rng)
    # A widefield stack spreads a voxel's light over all its planes, and is exposed for longer.
    if rng.random() < (0.4 if truth.ndim == 3 else 0.1):
        bright = log_uniform(bright, MOST_PHOTONS, rng)
    bright = min(bright, 3 * MOST_PHOTONS / highest)
    read = log_uniform(0.5, 8, rng) * (rng.random() < 0.8)
    return Exposure(bright, dark - lowest * bright, 1.0, read)


def _frame(grid, psf, rng):
    """The pixels of a frame with real edges, or all of them if the blur wraps around.

    A margin takes half of a small 2-D grid and teaches little, so most of those wrap around.
    """
    if rng.random() < (0.65 if len(grid) == 2 else 0.15):
        return np.ones(grid, bool)
    least = 16 if len(grid) < 3 else 6
    widths = np.minimum(np.maximum(margins(psf), least), np.floor_divide(grid, 3))
    kept = np.zeros(grid, bool)
    kept[tuple(slice(w // 2, n - (w + 1) // 2) for w, n in zip(widths, grid, strict=True))] = True
    return kept


def _observed(kind, expected, exposure, rng):
    """Return the data, the variance of their Gaussian part as stated, and its stated colour."""
    grid = expected.shape
    noise = rng.standard_normal(grid, np.float32)
    relative = np.ones(grid, np.float32)
    if exposure.read and rng.random() < 0.07:
        field = swell(grid, log_uniform(1, 60, rng), rng)
        relative = np.exp(rng.random() * (field if rng.random() < 0.6 else np.sign(field)))
    noise *= exposure.read * np.sqrt(relative)
    if exposure.photon:
        rate = np.maximum(expected, 0)
        noise += rng.poisson(rate) - rate
    colour, variance, chance = np.ones(half_shape(grid)), exposure.read**2 * relative, rng.random()
    if exposure.read and chance < 0.12:  # correlated, and found to be so
        colour = Coloured(log_uniform(0.1, 0.4, rng), log_uniform(2e-3, 0.7, rng)).on(grid)
        colour = colour / spectral_mean(colour, grid)
        noise = filtered(noise, np.sqrt(colour), grid)
    elif chance > 0.93:  # correlated by a slow amplifier or by resampling, and taken for white
        actual = _smoothing(grid, log_uniform(0.25, 0.6, rng), rng)
        stated = np.quantile(actual, rng.uniform(0.1, 0.6))
        noise = filtered(noise, np.sqrt(actual / stated), grid)
    elif chance > (0.8 if kind == "picture" else 0.9) and exposure.read:
        # So smooth that the fit takes nearly all of it for the scene.
        actual = _smoothing(grid, rng.uniform(0.45, 0.8), rng)
        noise = filtered(noise, np.sqrt(actual), grid)
        variance = variance * np.quantile(actual, 0.05) * log_uniform(0.15, 2, rng)
    return np.float32(expected + noise), variance, colour


def _compressed(expected, rng):
    """Do as `_observed` does, for a JPEG file, whose stated variance is a rough one."""
    level = (np.ptp(expected) + 1) / rng.uniform(80, 220)
    offset = expected.min() - 15 * level
    stored = rng.normal((expected - offset) / level, log_uniform(0.3, 3, rng))
    file = io.BytesIO()
    quality = int(100 - log_uniform(2, 40, rng))
    Image.fromarray(np.uint8(stored.clip(0, 255).round())).save(file, "JPEG", quality=quality)
    data = np.float32(level * np.asarray(Image.open(file), float) + offset)
    variance = np.mean((data - expected) ** 2) * log_uniform(0.5, 3, rng)
    return data, np.full(data.shape, variance, np.float32), np.ones(half_shape(data.shape))


def _holes(grid, rng):
    bad = np.zeros(grid, bool)
    if rng.random() > 0.18:
        return bad
    if rng.random() < 0.5:
        bad |= rng.random(grid) < log_uniform(1e-3, 0.4, rng)
    if rng.random() < 0.5:
        bad |= swell(grid, log_uniform(2, 40, rng), rng) > rng.uniform(0.6, 2.3)
    if rng.random() < 0.3:
        bad |= ndimage.maximum_filter1d(rng.random(grid[-1]) < 0.02, rng.integers(1, 5))
    return bad


def _with_defects(data, expected, exposure, rng):
    """Return the data with saturation or with a few unflagged outliers, and the clipped pixels."""
    clipped, chance = np.zeros(data.shape, bool), rng.random()
    if chance < 0.06 and np.ptp(expected) > 100:
        level = np.quantile(expected, 1 - log_uniform(5e-4, 0.03, rng))
        clipped, data = data > level, np.minimum(data, level)
    elif chance > 0.97:
        hit = rng.random(data.shape) < log_uniform(1e-4, 1e-3, rng)
        noise = np.sqrt(exposure.read**2 + exposure.photon * np.maximum(expected[hit], 1))
        data[hit] += noise * log_uniform(5, 200, rng, hit.sum()) * rng.choice([-1, 1, 1])
    return data, clipped


def _knee(kind, light, unit, rng):
    """Pictures are scored in a linear stretch, and skies in one that shows their faintest parts."""
    if kind == "picture":
        return 10 * float(np.ptp(light)) + unit
    share = log_uniform(0.02, 1, rng) if kind == "cells" else log_uniform(1e-4, 0.03, rng)
    return max(3 * unit, share * peak_of(light))


def _smoothing(grid, width, rng):
    """The power that a Gaussian lets through, over a faint white floor."""
    widths = width * rng.uniform(0.6, 1, len(grid)) ** (2 * rng.integers(2))
    lines = zip(widths, frequencies(grid), strict=True)
    return np.exp(-sum((2 * np.pi * w * f) ** 2 for w, f in lines)) + 2e-3
