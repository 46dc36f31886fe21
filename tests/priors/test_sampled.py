import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import gain_in_db
from scipy import special

import deflou
from deflou.core.gains import squared, transfer
from deflou.core.grid import filtered, forward, inverse
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.selection.non_gaussian import log_bayes_factor
from deflou.solvers.langevin import Chain, Misfit, Quadratic, SparseFilters, log_ratio
from deflou.spectra import PowerLaw

GRID = (16, 16)
ONES = np.ones((16, 9))


def unit_misfit(data, psf):
    seen = Observation(data, psf, periodic=True)
    return Misfit(seen.operator, Likelihood.of(seen, Noise(1.0)))


def huber(u):
    return np.where(abs(u) < 0.4, u**2 / 0.8, abs(u) - 0.2)


def test_the_bayes_factor_of_two_gaussian_priors_is_the_known_one():
    rng, psf = np.random.default_rng(0), np.outer([1, 2, 1], [1, 3, 1]) / 20
    gain = transfer(psf, GRID)
    spectra = PowerLaw(2.0, 0.1).on(GRID), 0.5 * PowerLaw(3.0, 0.2).on(GRID)
    data = filtered(rng.normal(size=GRID), np.sqrt(squared(gain) * spectra[0] + 1), GRID)

    def log_evidence(spectrum):
        variance = np.fft.fft2(np.fft.irfft2(squared(gain) * spectrum + 1, GRID)).real.ravel()[1:]
        return -0.5 * np.sum(
            np.log(variance) + abs(np.fft.fft2(data, norm="ortho")).ravel()[1:] ** 2 / variance
        )

    priors = [Quadratic(GRID, 1 / s) for s in spectra]
    for prior in priors:
        prior.curvature[0, 0] = 0
    found, error = log_bayes_factor(
        *priors, unit_misfit(data, psf), Chain(forward(data, 2), GRID, rng)
    )
    assert abs(found - (log_evidence(spectra[1]) - log_evidence(spectra[0]))) < 4 * error < 6


def test_a_separable_model_has_the_moments_and_the_normaliser_of_quadrature():
    rng, x = np.random.default_rng(0), np.linspace(-15, 15, 6001)[:, None, None]
    data = rng.laplace(size=GRID) + rng.normal(size=GRID)
    logs = -huber(x) - (x - data) ** 2 / 2
    prior, misfit = SparseFilters(GRID, ONES[None], False), unit_misfit(data, np.ones((1, 1)))

    def energy(modes):
        return tuple(a + b for a, b in zip(prior(modes), misfit(modes), strict=True))

    chain, draws, curvature = Chain(forward(data, 2), GRID, rng), [], prior.curvature + 1
    for _ in range(6000):
        chain.step(energy(chain.modes)[1], curvature)
        draws.append(inverse(chain.modes.copy(), GRID))
    weights = special.softmax(logs, 0)
    mean = (weights * x).sum(0)
    assert_allclose(np.mean(draws[200:], 0), mean, atol=0.12)
    assert_allclose(
        np.var(draws[200:], 0).mean(), (weights * (x - mean) ** 2).sum(0).mean(), rtol=0.03
    )
    found, error = log_ratio(chain, (misfit, energy), (ONES, curvature), 400)
    wanted = np.sum(special.logsumexp(logs, 0) + np.log(0.005 / np.sqrt(2 * np.pi)))
    assert abs(found - wanted) < 1 + 4 * error < 6


def test_total_variation_outranks_the_gaussian_on_a_scene_with_edges():
    data = deflou.simulate((48, 48), "gaussian:fwhm=2", noise_std=2, boundary="periodic")
    found = deflou.select_model(
        data.image, data.psf, priors=["powerlaw", "tv"], noises=["white"], boundary="periodic"
    )
    assert str(found.best.prior) == "tv"
    assert np.diff(found.log_evidence.ravel()) > 3 * found.error[1, 0] > 0


@pytest.mark.parametrize(
    ("prior", "scene"), [("tv", "shapes"), ("wavelet", "shapes"), ("mixture", "stars")]
)
def test_sampled_priors_restore_and_draw(prior, scene):
    data = deflou.simulate((64, 64), "gaussian:fwhm=3", scene=scene, noise_std=2)
    result = deflou.restore(data.image, data.psf, prior=prior)
    assert gain_in_db(result.image, data) > 2
    assert np.mean(abs(result.image - data.truth) < 1.96 * result.std) > 0.9
    assert 0.7 < np.std((result.sample(2) - result.image) / result.std) < 1.5
