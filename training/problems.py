"""Random periodic deconvolution problems, stated per frequency."""

import numpy as np
from scipy import fft, ndimage

PATCH = 64
Y, X = np.meshgrid(*[fft.fftfreq(PATCH, 1 / PATCH)] * 2, indexing="ij")
RADIUS = np.hypot(fft.fftfreq(PATCH)[:, None], fft.rfftfreq(PATCH))


def log_uniform(low, high, rng):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def shake(rng):
    """The trace of a hand-held camera."""
    velocity = ndimage.gaussian_filter1d(rng.normal(size=(2, 300)), rng.uniform(10, 60))
    path = velocity.cumsum(1)
    path *= rng.uniform(4, 24) / np.ptp(path, axis=1).max()
    edges = np.arange(-PATCH, PATCH + 1) / 2
    fine = np.histogram2d(*(path - path.mean(1, keepdims=True)), (edges, edges))[0]
    return ndimage.gaussian_filter(fine, rng.uniform(0.3, 1.3)).reshape(PATCH, 2, -1, 2).sum((1, 3))


def random_psf(rng):
    """A Gaussian, Moffat, disc, box or motion blur, anywhere on the grid."""
    kind, stretch = rng.random(), rng.lognormal(0, 0.25 * rng.integers(2))
    turned = (X + 1j * Y) * np.exp(1j * rng.uniform(0, np.pi))
    r = np.hypot(turned.real * stretch, turned.imag / stretch)
    if kind < 0.3:
        return np.exp(-0.5 * (r / rng.uniform(0.2, 3.2)) ** 2)
    if kind < 0.48:
        return (1 + (r / log_uniform(0.7, 5, rng)) ** 2) ** -rng.uniform(1, 4) * (r < 14)
    if kind < 0.58:
        return np.clip(rng.uniform(1.5, 7) - r, 0, 1)
    if kind < 0.72:
        height, width = rng.uniform(1.5, 6.5) * np.array([stretch, 1 / stretch])
        return np.clip(height - abs(Y), 0, 1) * np.clip(width - abs(X), 0, 1)
    return shake(rng)


def crop(bank, rng):
    """A patch in units of its scene's spread; flat ones are often passed over."""
    while True:
        scene = bank[rng.integers(len(bank))]
        top, left = rng.integers(np.subtract(scene.shape, PATCH - 1))
        patch = np.rot90(scene[top : top + PATCH, left : left + PATCH], rng.integers(4))
        if patch.std() > 0.6 * rng.random() * scene.std():
            patch = (patch - patch.mean()) / (scene.std() * rng.lognormal(-0.1, 0.25))
            return patch[:: rng.choice([-1, 1])] * (-1 if rng.random() < 0.2 else 1)


def problem(bank, rng):
    """The truth, the information |h|^2 / N, and the projected data conj(h) y / N."""
    truth, psf = crop(bank, rng), random_psf(rng)
    sigma = log_uniform(*((0.02, 0.25) if rng.random() < 0.65 else (0.003, 0.7)), rng)
    colour, kind = np.ones_like(RADIUS), rng.random()
    if kind < 0.08:  # correlated by resampling
        colour = np.exp(-((RADIUS / rng.uniform(0.15, 0.5)) ** 2)) + log_uniform(0.02, 0.5, rng)
        colour /= colour.mean()
    elif kind < 0.16:  # an error in the PSF acts as noise shaped like the scene
        sigma /= 2
        colour += (log_uniform(0.1, 0.6, rng) / (RADIUS + 0.03)) ** 2.5
    information = abs(fft.rfft2(psf / psf.sum())) ** 2 / (sigma**2 * colour)
    white = fft.rfft2(rng.normal(size=truth.shape) * rng.lognormal(0, 0.03))
    return truth, information, information * fft.rfft2(truth) + np.sqrt(information) * white
