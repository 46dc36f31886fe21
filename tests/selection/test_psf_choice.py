import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, ndimage, signal
from skimage import data

import deflou
from deflou.psf import Defocus, Gaussian, Moffat, Motion
from deflou.selection.psf_cues import StarCue, fwhm_of

SHAPE = (128, 128)
TRUE = Moffat(3)


def exposed(scene, psf=TRUE, smoothing=0.0):
    """With `smoothing`, the noise is correlated, as in a resampled frame."""
    noise = np.random.default_rng(0).normal(size=scene.shape)
    kernel = psf.array(scene.shape)
    padded = np.pad(scene, [(n // 2,) for n in kernel.shape], "reflect")
    return signal.fftconvolve(padded, kernel, "valid") + ndimage.gaussian_filter(noise, smoothing)


def galaxy():
    y, x = np.indices(SHAPE) - 63.3
    return 300 * np.exp(-np.hypot(y, np.hypot(1.5 * x, 4)) / 9)


def stars():
    rng, scene = np.random.default_rng(1), np.zeros(SHAPE)
    for place in np.ndindex(4, 4):
        scene[tuple(16 + 32 * np.array(place) + rng.integers(-5, 6, 2))] = rng.uniform(2e3, 2e4)
    return scene


def chances(image, psfs):
    return deflou.select_psf(image, psfs).probabilities.ravel()


@pytest.mark.parametrize("smoothing", [0, 0.6])
def test_a_smooth_galaxy_rules_out_no_narrower_psf_and_not_the_true_one(smoothing):
    found = chances(exposed(galaxy(), smoothing=smoothing), [TRUE, Gaussian(1), Moffat(2)])
    assert found.min() > 0.05 and found.max() < 0.9


@pytest.mark.parametrize("smoothing", [0, 0.6])
def test_stars_beside_a_galaxy_decide(smoothing):
    image = exposed(galaxy() + stars(), smoothing=smoothing)
    found = deflou.select_psf(image, [TRUE, Gaussian(1), Moffat(2), Moffat(4.5)])
    assert found.probabilities[0, 0] > 0.95 and "point sources" in found.method
    assert found.log_evidence is None and not found.notes


def test_candidates_that_all_misfit_share_the_probability():
    found = deflou.select_psf(exposed(stars()), [Moffat(7), Moffat(8), Gaussian(9)])
    assert found.probabilities.max() < 0.8
    assert "No candidate fits" in found.notes[0] and "wider" in found.remarks[0, 0]


def test_noise_decides_nothing():
    found = deflou.select_psf(exposed(np.zeros(SHAPE)), [Gaussian(2), Gaussian(4)])
    assert_allclose(found.probabilities, 0.5, atol=0.2)
    assert "No point or edge" in found.notes[0]


@pytest.mark.parametrize("true", [Gaussian(3), Defocus(7), Motion(9, 30)])
def test_the_blur_of_a_photograph_is_found(true):
    rivals = [Gaussian(1), Gaussian(5), Defocus(9), Motion(9, -30)]
    assert chances(exposed(data.camera()[80:240, 160:320] * 1.0, true), [true, *rivals])[0] > 0.9


def test_a_family_is_fitted_to_the_stars_and_charged_for_it():
    found = deflou.select_psf(exposed(galaxy() + stars()), [TRUE, "moffat"])
    assert abs(found.priors[1].fwhm / 3 - 1) < 0.05
    assert 0.5 < found.probabilities[0, 0] < 0.99


@pytest.mark.parametrize("shape", [(3000,), (24, 48, 48)])
def test_lines_and_volumes_are_ranked(shape):
    image = deflou.simulate(shape, Gaussian(3), scene="stars").image
    assert chances(image, [Gaussian(3), Gaussian(1.5), Gaussian(5)])[0] > 0.9


@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize("width", [3, 4, 6])
def test_a_miss_is_the_log_of_the_ratio_of_two_gaussians_widths(ndim, width):
    star, psf = (Gaussian(w).array((32,) * ndim) for w in (4, width))
    assert_allclose(fwhm_of(psf), width, rtol=0.015)
    assert_allclose(StarCue(star, 3, fwhm_of(star)).miss(psf), np.log(width / 4), atol=2e-3)


def test_a_cues_likelihood_is_a_density():
    cue = StarCue(np.ones(1), 3, 1.0)
    total = integrate.quad(lambda miss: np.exp(cue.log_likelihood(miss)), -30, 30, points=[0])[0]
    assert_allclose(total, 1, atol=1e-3)
