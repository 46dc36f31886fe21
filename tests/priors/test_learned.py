import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blur_matrix, gain_in_db
from scipy import ndimage

from deflou import restore, simulate
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.solvers.unrolled import _Fit

PSF = "moffat:fwhm=3.5"


def points(shape, count, rng):
    scene = np.zeros(shape)
    scene[tuple(rng.integers(n, size=count) for n in shape)] = 10 ** rng.uniform(3, 5, count)
    return scene


def radius(shape):
    offsets = np.indices(shape).T - np.array(shape) // 2
    return np.linalg.norm(offsets, axis=-1).T


def test_local_steps_approach_the_dense_posterior_mode():
    rng, shape = np.random.default_rng(0), (9, 8)
    psf, data, scene = rng.random((3, 3)) / 4.5, *rng.normal(size=(2, *shape))
    bad, mobility = rng.random(shape) < 0.2, rng.lognormal(0, 0.7, shape)
    seen = Observation(data, psf, bad, periodic=True)
    fit = _Fit.of(seen.operator, Likelihood.of(seen, Noise(0.5)))
    matrix = blur_matrix(psf, shape)[~bad.ravel()]
    curvature = matrix.T @ matrix / 0.5 + np.diag(mobility.ravel() ** -2)
    wanted = np.linalg.solve(curvature, matrix.T @ (data[~bad] - matrix @ scene.ravel()) / 0.5)
    few, many = (fit.local_steps(scene, mobility, count)[0].ravel() for count in (3, 15))
    assert np.std(many - wanted) < 0.3 * np.std(few - wanted) < 0.12 * np.std(wanted)


@pytest.mark.parametrize("shape", [(1500,), (96, 96), (24, 56, 56)])
def test_a_dark_cloud_among_bright_points_keeps_its_depth(shape):
    distance = radius(shape)
    stars = points(shape, 25, np.random.default_rng(0)) * (distance > 14)
    scene = 800 + stars - 300 * np.exp(-(distance**2) / 40)
    data = simulate(shape, PSF, scene=scene, noise_std=4)
    found = restore(data.image, data.psf).image
    assert_allclose(800 - found[distance < 2].mean(), 800 - scene[distance < 2].mean(), rtol=0.1)


def test_a_negative_source_keeps_its_flux():
    scene = points((96, 96), 20, np.random.default_rng(0)) * (radius((96, 96)) > 12)
    scene[48, 48] = -2e4
    data = simulate((96, 96), PSF, scene=scene, noise_std=3)
    assert_allclose(restore(data.image, data.psf).image[44:53, 44:53].sum(), -2e4, rtol=0.1)


@pytest.mark.parametrize("width", [0.7, 1.4])
def test_barely_resolved_spots_come_out_better_than_they_went_in(width):
    scene = 10 + ndimage.gaussian_filter(points((128, 128), 40, np.random.default_rng(0)), width)
    data = simulate((128, 128), "gaussian:fwhm=3.5", scene=scene, photon_noise=True)
    assert gain_in_db(restore(data.image, data.psf).image, data) > 12


def test_a_smooth_disc_gains_no_clumps():
    scene = 100 + 300 * np.exp(-radius((128, 128)) / 18)
    data = simulate((128, 128), PSF, scene=scene, photon_noise=True, noise_std=4)
    error = restore(data.image, data.psf).image - scene
    assert abs(error)[radius((128, 128)) > 5].max() < np.std(data.image - scene)


@pytest.mark.parametrize("shape", [(800,), (96, 96)])
def test_a_smooth_peak_without_noise_keeps_its_height(shape):
    scene = 100 * np.exp(-(radius(shape) ** 2) / 150)
    data = simulate(shape, "gaussian:fwhm=4", scene=scene, noise_std=0)
    error = restore(data.image, data.psf).image - scene
    assert abs(ndimage.uniform_filter(error, 2)).max() < 0.5
    assert abs(error).max() < 2  # the network leaves a ripple two pixels long


@pytest.mark.parametrize("photons", [0.003, 0.03, 30])
def test_flux_is_kept_in_each_part_at_any_depth(photons):
    scene = photons * simulate((192, 192), "none", scene="fibres").truth
    data = simulate((192, 192), PSF, scene=scene, photon_noise=True, noise_std=0)
    result = restore(data.image, data.psf)
    again = data.image - result.residual
    quarters = [x.reshape(2, 96, 2, 96).sum((1, 3)) for x in (again, data.image)]
    assert_allclose(*quarters, rtol=0.02)
    assert_allclose(result.image.sum(), data.image.sum(), rtol=0.01)


@pytest.mark.parametrize("scene", ["stars", "fibres"])
def test_error_bars_hold_where_the_light_is(scene):
    data = simulate((192, 192), PSF, scene=scene, photon_noise=True, noise_std=2)
    result = restore(data.image, data.psf)
    bright = result.image > np.quantile(result.image, 0.95)
    pulls = ((result.image - data.truth) / result.std)[bright]
    assert np.mean(abs(pulls) < 1.96) > 0.9
    assert np.sqrt(np.mean(pulls**2)) > 0.5


@pytest.mark.parametrize("scene", ["shapes", "stars"])
def test_a_psf_that_is_too_wide_is_narrowed_and_a_right_one_is_not(scene):
    data = simulate((160, 160), "gaussian:fwhm=4", scene=scene, photon_noise=scene == "stars")
    assert_array_equal(restore(data.image, "gaussian:fwhm=4").psf, data.psf)
    result = restore(data.image, "gaussian:fwhm=5")
    assert any("narrowed by" in note for note in result.notes)
    assert_allclose((data.psf.max() / result.psf.max()) ** 0.5, 1, atol=0.1)


def test_without_blur_a_saturated_pixel_is_filled_like_its_neighbours():
    data = simulate((96, 96), "none", scene=np.full((96, 96), 200.0), noise_std=25)
    result = restore(np.minimum(data.image, 255), "none")
    assert result.mask.any() and abs(result.image - 200).max() < 15


def test_the_rounding_of_the_network_stays_well_within_the_error_bars():
    data = simulate((96, 96), PSF, noise_std=3)
    nudge = 1e-3 * np.random.default_rng(0).normal(size=(96, 96))
    result, nudged = (restore(image, data.psf) for image in (data.image, data.image + nudge))
    assert np.std((nudged.image - result.image) / result.std) < 0.2


@pytest.mark.parametrize("shape", [(4000,), (150, 171)])
def test_bins_quieten_a_faint_glow_and_leave_its_star(shape, monkeypatch):
    truth = 0.1 + 0.4 * np.exp(-((radius(shape) / shape[0] * 3) ** 2))
    star = tuple(n // 4 for n in shape)
    truth[star] += 150
    counts = np.random.default_rng(0).poisson(ndimage.gaussian_filter(truth, 1.5))
    found = restore(counts, "gaussian:fwhm=3.53").image
    monkeypatch.setattr("deflou.priors.broad._FAINT", 0)
    plain = restore(counts, "gaussian:fwhm=3.53").image
    away = ndimage.distance_transform_edt(truth < 100) > 10
    assert np.std((found - truth)[away]) < 0.9 * np.std((plain - truth)[away])
    assert found[star] == pytest.approx(plain[star], rel=0.03)
    assert found.sum() == pytest.approx(counts.sum(), rel=0.01)
