"""The evidence of sampled priors against exact values, in noise of unit variance."""

import numpy as np
import oracles
import pytest
from scipy.special import logsumexp

from deflou.core.grid import forward, inverse
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.priors.sampled import TVPrior, WaveletPrior
from deflou.selection.non_gaussian import log_bayes_factor
from deflou.solvers.langevin import Chain, Misfit, Quadratic
from deflou.spectra import White


def huber(u):
    return np.where(abs(u) < 0.4, u**2 / 0.8, abs(u) - 0.2)


def against_white(prior, data, psf, variance):
    """The product's log Bayes factor of the prior over a white Gaussian one, and its error."""
    seen, grid = Observation(data, psf, periodic=True), data.shape
    precision = 1 / (variance * White().on(grid))
    precision.flat[0] = 0
    return log_bayes_factor(
        Quadratic(grid, precision),
        prior.energy(grid, np.dtype(float)),
        Misfit(seen.operator, Likelihood.of(seen, Noise(1.0))),
        Chain(forward(data, data.ndim), grid, np.random.default_rng(0)),
    )


@pytest.mark.parametrize("prior", [TVPrior(weight=0.7), WaveletPrior(weight=4.0)])
def test_a_blurred_image_of_four_pixels_has_the_evidence_of_quadrature(prior):
    data, psf = np.array([[3.0, -1.0], [0.5, -2.5]]), np.array([[0.05, 0.1], [0.15, 0.7]])
    axes = np.meshgrid(*[np.linspace(-15, 15, 75)] * 3)
    scenes = np.stack(axes, -1).reshape(-1, 3) @ np.linalg.svd(np.ones((1, 4)))[2][1:]
    kernels = inverse(prior.weight * prior.filters((2, 2), np.dtype(float)) + 0j, (2, 2))
    responses = np.array([scenes @ oracles.blur_matrix(k, (2, 2)).T for k in kernels])
    lengths = np.linalg.norm(responses, axis=0, keepdims=True) if prior.joint else responses
    misfit = np.sum((scenes @ oracles.blur_matrix(psf, (2, 2)).T - data.ravel()) ** 2, 1) / 2

    def log_evidence(energy):
        return logsumexp(-energy - misfit) - logsumexp(-energy)

    wanted = log_evidence(huber(lengths).sum((0, 2))) - log_evidence(np.sum(scenes**2, 1) / 2)
    found, error = against_white(prior, data, psf, 1.0)
    assert abs(found - wanted) < 3 * error < 0.6


def ring_evidence(pattern, repeats, weight):
    """The log evidence of total variation on a ring without blur, by transfer matrices."""
    x, size = np.arange(-10, 10, 0.1), len(pattern) * repeats
    coupling = 0.1 * np.exp(-huber(weight * (x[:, None] - x)))
    period = np.linalg.multi_dot([np.exp(-((x - y) ** 2) / 2)[:, None] * coupling for y in pattern])
    posterior = repeats * np.log(abs(np.linalg.eigvals(period)).max())
    # The prior's steps are independent, but for having to close the ring.
    step = 0.1 * np.exp(-huber(weight * 0.1 * np.fft.fftfreq(1 << 16, 2.0**-16)))
    closing = np.mean(np.fft.fft(step / step.sum()).real ** size) / 0.1
    return posterior - size * np.log(step.sum()) - np.log(closing / np.sqrt(size))


def test_the_error_covers_the_bias_of_the_step_which_grows_with_the_pixels():
    pattern = np.repeat([2.0, -2.0], 8) + np.random.default_rng(0).normal(size=16)
    data, variance = np.tile(pattern - pattern.mean(), 512), 9.0
    spread = (data.size - 1) * np.log(1 + variance) + data @ data / (1 + variance)
    wanted = ring_evidence(data[:16], 512, 0.3) - (np.log(2 * np.pi) - spread) / 2
    found, error = against_white(TVPrior(weight=0.3), data, np.ones(1), variance)
    assert abs(found - wanted) < 3 * error < 0.005 * data.size
