import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Detector, Observation
from deflou.spectra import Coloured

RNG = np.random.default_rng(0)
EXPECTED = RNG.uniform(3, 40, (6, 7))
COUNTS = RNG.poisson(EXPECTED).astype(float)
BAD, MAP = RNG.random((6, 7)) < 0.2, RNG.uniform(0.5, 2, (6, 7))
POINT = np.ones((1, 1))


def test_the_gaussian_density_is_scipys():
    likelihood = Likelihood.of(Observation(COUNTS, POINT, BAD, MAP), Noise(3.0, mapped=True))
    wanted = stats.norm(EXPECTED, np.sqrt(3 * MAP)).logpdf(COUNTS)[~BAD].sum()
    assert_allclose(likelihood.log_density(EXPECTED), wanted)


def test_photons_without_read_noise_have_the_poisson_density():
    gain, pedestal = 2.5, 100
    noise = Noise(gain**2 * 2, gain, base=pedestal + gain * 2)
    likelihood = Likelihood.of(Observation(pedestal + gain * COUNTS, POINT, BAD), noise)
    wanted = (stats.poisson(EXPECTED).logpmf(COUNTS) - np.log(gain))[~BAD].sum()
    assert_allclose(likelihood.log_density(pedestal + gain * EXPECTED), wanted)


@pytest.mark.parametrize("noise", [Noise(3.0), Noise(5.0, 1.0, 2.0)], ids=str)
def test_the_gradient_is_that_of_the_density(noise):
    likelihood = Likelihood.of(Observation(COUNTS, POINT, BAD, MAP), noise)
    steps = 1e-5 * np.eye(COUNTS.size).reshape(-1, *COUNTS.shape)
    density = likelihood.log_density
    slopes = [(density(EXPECTED + step) - density(EXPECTED - step)) / 2e-5 for step in steps]
    assert_allclose(likelihood.gradient(EXPECTED).ravel(), slopes, atol=1e-6)


def test_an_exposure_and_a_background_leave_the_counts_poisson():
    exposure, background = MAP, np.full(MAP.shape, 1.5)
    flat = Observation(
        (COUNTS - background) / exposure, POINT, detector=Detector(exposure, background)
    )
    likelihood = Likelihood.of(flat, Noise.of_counts(0, 1))
    wanted = stats.poisson(EXPECTED).logpmf(COUNTS) + np.log(exposure)
    assert_allclose(likelihood.log_density((EXPECTED - background) / exposure), wanted.sum())


def test_a_clipped_pixel_counts_by_its_chance_of_reaching_the_level():
    likelihood = Likelihood.of(Observation(COUNTS, POINT, BAD, clipped=BAD), Noise(2.0))
    above, below = (stats.norm(EXPECTED + step, 2**0.5).logsf(COUNTS) for step in (1e-5, -1e-5))
    assert_allclose(likelihood.gradient(EXPECTED)[BAD], (above - below)[BAD] / 2e-5, atol=1e-6)


@pytest.mark.parametrize("rate", [0.01, 0.3, 3, 300])
def test_standardised_counts_are_standard_normal(rate):
    rng, expected = np.random.default_rng(0), np.full((200, 200), float(rate))
    counts = Observation(rng.poisson(expected).astype(float), POINT)
    scores = Likelihood.of(counts, Noise.of_counts(0, 1)).standardised(expected, rng)
    shares = [np.mean(scores < x) for x in (-2.5, -1, 1, 2.5)]
    assert_allclose(stats.norm.ppf(shares), [-2.5, -1, 1, 2.5], atol=0.08)


def test_drawn_noise_has_the_stated_variance_and_colour():
    expected = np.repeat([[0.0, 50]], 200, 0).repeat(100, 1)
    colour = Coloured(0.15, 0.1)
    likelihood = Likelihood.of(Observation(expected, POINT), Noise(2.0, 0.5, colour=colour))
    noise = likelihood.draw_noise(expected, np.random.default_rng(0))
    assert_allclose([noise[:, :100].var(), noise[:, 100:].var()], [2, 27], rtol=0.08)
    lags = np.fft.irfft2(colour.on(noise.shape))
    neighbours = np.corrcoef(noise[1:, :100].ravel(), noise[:-1, :100].ravel())[0, 1]
    assert_allclose(neighbours, lags[1, 0] / lags[0, 0], atol=0.03)
