"""Random PSFs, and the somewhat wrong versions of them that users bring."""

import numpy as np
from scenery.fields import cloud, log_uniform, rotation, splat
from scipy import fft, ndimage, special

from deflou.psf.prepare import widened

#: Half the side of a PSF's array, along each axis.
RADII = {1: (48,), 2: (20, 20), 3: (11, 19, 19)}


def random_blur(ndim, kind, rng):
    """Return the true PSF, the one given, and by what log factor the latter is too wide."""
    if rng.random() < 0.08:
        point = np.ones((1,) * ndim)
        return point, point, 0.0
    if ndim == 3 and rng.random() < 0.12:
        return *aberrated_and_ideal(rng), 0.0
    shaken = ndim == 2 and rng.random() < (0.33 if kind == "picture" else 0.02)
    psf = shake(rng) if shaken else optical(ndim, kind, rng)
    psf = psf / psf.sum()
    chance = rng.random()
    if chance < (0.5 if shaken else 0.1):
        given = estimated(psf, shaken, rng)
        return psf, given / given.sum(), 0.0
    if not shaken and chance < 0.19:
        excess = rng.uniform(0.04, 0.35)
        return psf, widened(psf, np.exp(excess)), excess
    return psf, psf, 0.0


def _offsets(ndim):
    lines = [np.arange(-r, r + 1, dtype=np.float32) for r in RADII[ndim]]
    return np.meshgrid(*lines, indexing="ij", sparse=True)


def optical(ndim, kind, rng):
    if ndim == 3:
        return volume(rng)
    fwhm = log_uniform(2, 7, rng) if rng.random() < 0.75 else log_uniform(0.7, 13, rng)
    fwhm *= log_uniform(1, 2.5, rng) if ndim == 1 else 1
    offsets = _offsets(ndim)
    stretch = rng.lognormal(0, 0.2 * rng.integers(2), ndim)[:, None]
    axes = rotation(ndim, rng) * stretch / fwhm
    radius = np.sqrt(
        sum(sum(a * x for a, x in zip(row, offsets, strict=True)) ** 2 for row in axes)
    )
    shares = (
        (0.33, 0.2, 0.07, 0.15, 0.2, 0.05)
        if kind == "picture"
        else (0.3, 0.3, 0.2, 0.02, 0.02, 0.16)
    )
    shape = rng.choice(["gaussian", "moffat", "airy", "disc", "box", "aberrated"], p=shares)
    if shape == "gaussian":
        return 0.5 ** (4 * radius**2)
    if shape == "airy":
        return (special.j1(3.233 * radius + 1e-6) / (radius + 3.1e-7)) ** 2
    if shape == "disc":
        return np.clip((0.8 - radius) * fwhm + 0.5, 0, 1)
    if shape == "box":
        halves = 0.5 + 0.75 * fwhm * stretch[:, 0]
        halves = halves.round() if rng.random() < 0.5 else halves
        sides = [np.clip(h - abs(x), 0, 1) for h, x in zip(halves, offsets, strict=True)]
        return np.prod(np.broadcast_arrays(*sides), 0)
    if shape == "aberrated" and ndim == 2:
        return through_pupil(fwhm, rng.normal(0, 0.15, 1), *_flaws(rng))[0]
    beta = log_uniform(1, 5, rng)
    within = sum(x**2 for x in offsets) < (rng.uniform(7, 20) + fwhm) ** 2
    return (1 + 4 * (2 ** (1 / beta) - 1) * radius**2) ** -beta * within


def _flaws(rng):
    """A lens's five aberrations in waves, and the share of its pupil that is obstructed."""
    return rng.normal(0, 0.3 * rng.random(), 5), 0.15 * rng.random() * rng.integers(2)


def through_pupil(fwhm, defocus, strengths, obstructed):
    """A plane for each `defocus`, in waves. The aberrations leave the focus where it is."""
    y, x = np.meshgrid(*[np.float32(fft.fftfreq(64)) * 2 * max(fwhm, 1.1)] * 2, indexing="ij")
    squares = x**2 + y**2
    spherical, coma = 3 * (squares**2 - squares), squares - 0.67
    terms = (spherical, x * y, x**2 - y**2, x * coma, y * coma)
    waves = sum(s * t for s, t in zip(strengths, terms, strict=True))
    waves = np.float32(waves + defocus[:, None, None] * squares)
    pupil = (squares < 1) & (squares >= obstructed)
    planes = fft.fftshift(abs(fft.fft2(pupil * np.exp(2j * np.pi * waves))) ** 2, (1, 2))
    radius = RADII[2 if len(defocus) == 1 else 3][-1]
    return planes[:, 32 - radius : 33 + radius, 32 - radius : 33 + radius]


def volume(rng):
    """A Gaussian, a Gaussian beam, or a widefield or confocal microscope."""
    z, y, x = _offsets(3)
    fwhm, axial = _widths(rng)
    kind = rng.random()
    if kind < 0.2:
        return 0.5 ** (4 * ((y**2 + x**2) / fwhm**2 + (z / axial) ** 2))
    sectioning = np.exp(-((z / (axial * log_uniform(0.5, 4, rng))) ** 2))
    if kind < 0.48:
        widths = fwhm**2 * (1 + (2 * z / axial) ** 2)
        return 0.5 ** (4 * (y**2 + x**2) / widths) / widths * sectioning
    widefield = through_pupil(fwhm, 0.9 * z.ravel() / axial, *_flaws(rng))
    if kind < 0.8:
        return widefield
    return widefield * sectioning if kind < 0.9 else widefield**2


def aberrated_and_ideal(rng):
    """A widefield microscope's PSF, and the one that theory gives for it."""
    fwhm, axial = _widths(rng)
    defocus = 0.9 * _offsets(3)[0].ravel() / axial
    strengths, _ = _flaws(rng)
    pair = (through_pupil(fwhm, defocus, x, 0) for x in (strengths, 0 * strengths))
    return [psf / psf.sum() for psf in pair]


def _widths(rng):
    """A microscope's FWHM across its axis, and along it."""
    return log_uniform(1.1, 5.5, rng), log_uniform(1.2, 8, rng)


def shake(rng):
    """The trace of a hand-held camera, which lingers here and there."""
    velocity = ndimage.gaussian_filter1d(rng.normal(size=(2, 200)), log_uniform(6, 80, rng))
    path = velocity.cumsum(1)
    path *= rng.uniform(4, 25) / np.ptp(path, axis=1).max()
    lingering = np.exp(3 * rng.random() * ndimage.gaussian_filter1d(rng.normal(size=200), 5))
    middle = (path.min(1) + path.max(1) + 2 * path.mean(1)) / 4
    radii = np.array(RADII[2])
    trace = splat(tuple(2 * radii + 1), path.T - middle + radii, lingering)
    return ndimage.gaussian_filter(trace, 0.9 * rng.random() ** 1.2)


def estimated(psf, shaken, rng):
    if not shaken:
        return roughened(psf, rng) if rng.random() < 0.3 else mismatched(psf, rng)
    return guessed(psf, rng) if rng.random() < 0.55 else roughened(psf, rng)


def guessed(psf, rng):
    """As a blind method finds it: thickened, since its guess at the scene is too sharp, and cut."""
    lumps = cloud(psf.shape, rng.uniform(2, 5), rng, 0.15)
    given = psf * np.exp(rng.uniform(0.05, 0.4) * lumps)
    given = ndimage.gaussian_filter(given, rng.uniform(0.45, 1.1))
    return given * (given > rng.uniform(0.01, 0.12) * given.max())


def roughened(psf, rng):
    """As measured with noise: lumpy, and cut at a threshold."""
    strength = log_uniform(0.1, 1, rng)
    lumps = cloud(psf.shape, rng.uniform(0, 5), rng, 0.15)
    given = psf ** np.exp(0.3 * strength * rng.normal()) * np.exp(0.4 * strength * lumps)
    near = ndimage.gaussian_filter(given, 2)
    given = given + 0.5 * strength * rng.random() * near * rng.normal(size=psf.shape)
    return given * (given > 0.1 * strength * rng.random() * given.max())


def mismatched(psf, rng):
    """With a slightly wrong width, shape or halo, as a model or a star from elsewhere has."""
    strength = log_uniform(0.15, 1, rng)
    given = widened(psf, np.exp(-0.12 * strength * rng.random()))
    given = given * np.exp(0.15 * strength * cloud(psf.shape, 6, rng, 0.08))
    halo = ndimage.gaussian_filter(given, rng.uniform(1.5, 5))
    given = np.maximum(given + 0.2 * strength * rng.normal() * (halo - given), 0)
    return given + log_uniform(1e-5, 1e-3, rng) * given.max() * cloud(psf.shape, 0, rng)
