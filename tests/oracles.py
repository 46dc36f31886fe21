"""Slow, plain versions of the mathematics, which share no code with the package."""

import numpy as np
from scipy.special import logsumexp


def blur_matrix(psf, grid):
    """Periodic convolution with the origin at n // 2."""
    kernel = np.zeros(grid)
    for at in np.ndindex(psf.shape):
        kernel[tuple((np.array(at) - np.array(psf.shape) // 2) % grid)] += psf[at]
    shifted = (np.roll(kernel, at, range(len(grid))).ravel() for at in np.ndindex(grid))
    return np.column_stack(list(shifted))


def full_spectrum(spectrum, grid):
    lines = np.meshgrid(*map(np.fft.fftfreq, grid), indexing="ij")
    return spectrum(tuple(lines))


def covariance(power):
    """Of a stationary field with this spectrum on the full grid."""
    return blur_matrix(np.fft.fftshift(np.fft.ifftn(power).real), power.shape)


def log_evidence(data, signal, noise, log_priors, bounds):
    """Of N(0, signal / gx + noise / ge), summed on a grid of log levels that zooms on the mass."""
    root = np.linalg.cholesky(noise)
    whitening = np.linalg.inv(root)
    values, vectors = np.linalg.eigh(whitening @ signal @ whitening.T)
    power, box = (vectors.T @ whitening @ data) ** 2, np.array(bounds, float)
    for _ in range(3):
        edges = np.linspace(*box.T, 161)
        u, v = ((edges[1:] + edges[:-1]) / 2).T
        variance = np.maximum(values, 0) * np.exp(-u)[:, None, None] + np.exp(-v)[:, None]
        table = -0.5 * (np.log(2 * np.pi * variance) + power / variance).sum(-1)
        table += log_priors[0](u)[:, None] + log_priors[1](v)
        total = logsumexp(table) + np.log(np.ptp(box, axis=1) / 160).sum()
        for axis, kept in enumerate(np.nonzero(table > table.max() - 18)):
            box[axis] = edges[max(kept.min() - 1, 0), axis], edges[min(kept.max() + 2, 160), axis]
    return total - np.log(np.diag(root)).sum()


def kth_distances(queries, points, k, paired):
    distances = np.linalg.norm(queries[:, None] - points, axis=2)
    if paired:
        np.fill_diagonal(distances, np.inf)
    return np.sort(distances, 1)[:, k - 1]


def kl(p, q, k, paired=False):
    ratios = kth_distances(p, q, k, paired) / kth_distances(p, p, k, True)
    return np.log((len(q) - paired) / (len(p) - 1)) + p.shape[1] * np.log(ratios).mean()


def gain_in_db(estimate, data):
    """How much nearer to the truth of a simulation the estimate is than the image."""
    return 10 * np.log10(
        np.mean((data.image - data.truth) ** 2) / np.mean((estimate - data.truth) ** 2)
    )


def star_image(shape, stars, fine=5):
    """Moffat stars (y, x, flux, FWHM), each summed over its pixels, and not interpolated."""
    y, x = (np.indices(np.multiply(shape, fine)) - (fine - 1) / 2) / fine
    image = np.zeros(y.shape)
    for row, column, flux, fwhm in stars:
        square = (fwhm / 2) ** 2 / (2 ** (1 / 3) - 1)
        near = tuple(
            slice(max(int(fine * (a - 30)), 0), int(fine * (a + 30))) for a in (row, column)
        )
        distance = (y[near] - row) ** 2 + (x[near] - column) ** 2
        image[near] += 2 * flux / (np.pi * square * fine**2) * (1 + distance / square) ** -3
    return image.reshape(shape[0], fine, -1, fine).sum((1, 3))


def star_psf(fwhm, radius=15):
    return star_image((2 * radius + 1,) * 2, [(radius, radius, 1, fwhm)])


def gaussian_sums(data, covariance, with_mean):
    """The log-determinant and the chi-square; unless `with_mean`, of the data less their mean."""
    if not with_mean:
        basis = np.linalg.qr(np.ones((len(data), 1)), "complete").Q[:, 1:]
        data, covariance = data @ basis, basis.T @ covariance @ basis
    return np.linalg.slogdet(covariance).logabsdet, data @ np.linalg.solve(covariance, data)
