import numpy as np
import pytest
from astropy.nddata import CCDData
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import deflou
from deflou import InputError, restore, simulate
from deflou.calibration import spectrum_fit
from deflou.psf import Gaussian

PSF = Gaussian(3.5)
Y, X = np.indices((96, 96))
SKY, FULL = 200, 30000
OTHERS = [(20.2, 20.4), (75.5, 22.1), (70.7, 76.3)]
SHAPES = simulate((96, 96), PSF, noise_std=2)


def star(y, x, flux):
    light = np.exp(-((Y - y) ** 2 + (X - x) ** 2) * 4 * np.log(2) / 3.5**2)
    return flux * light / light.sum()


def field(flux):
    light = SKY + star(47.3, 48.8, flux) + sum(star(*place, 2e4) for place in OTHERS)
    return np.random.default_rng(0).poisson(light).astype(float)


def flux_at(image, y, x, radius=8):
    return np.sum(image[np.hypot(Y - y, X - x) < radius] - SKY)


@pytest.mark.parametrize("prior", ["auto", "sparse", "fluorescence", "gaussian", "tv"])
def test_a_saturated_star_keeps_its_flux_under_every_prior(prior):
    result = restore(np.minimum(field(5e6), FULL), PSF, prior=prior)
    assert_allclose(flux_at(result.image, 47.3, 48.8, 20), 5e6, rtol=0.12)
    assert_array_equal(result.mask, field(5e6) >= FULL)
    assert f"{result.mask.sum()} saturated" in " ".join(result.notes)


def test_a_completed_core_states_its_error():
    whole, cut = (restore(x, PSF) for x in (field(5e6), np.minimum(field(5e6), FULL)))
    assert np.all(abs(cut.image - whole.image)[46:49, 48:50] < 2 * cut.std[46:49, 48:50])
    assert cut.sources["flux_std"][0] > 5e5 > 1e4 > whole.sources["flux_std"][0]
    assert_allclose(cut.sources["flux_std"][1:4], whole.sources["flux_std"][1:4], rtol=0.5)


def test_a_masked_star_keeps_its_flux():
    result = restore(field(5e6), PSF, mask=field(5e6) > FULL)
    assert_allclose(flux_at(result.image, 47.3, 48.8), 5e6, rtol=0.12)


def test_a_bleed_trail_spoils_no_other_star():
    image = np.minimum(field(5e6), FULL)
    image[15:80, 48:50] = FULL
    result = restore(image, PSF)
    assert_allclose([flux_at(result.image, *place, 5) for place in OTHERS], 2e4, rtol=0.05)
    assert_allclose(np.median(result.image), SKY, atol=2)
    assert_allclose(result.image[15:30, 48:50].mean(), SKY, rtol=0.1)


@pytest.mark.parametrize("prior", ["auto", "fluorescence", "gaussian"])
def test_a_clipped_body_is_not_hollow(prior):
    body = np.hypot(Y - 48, X - 48)
    light = ndimage.gaussian_filter(300 + 9000.0 * (body < 10), 3.5 / 2.355)
    image = np.minimum(np.random.default_rng(0).poisson(light), 4095)
    assert restore(image, PSF, prior=prior).image[body < 7].min() > 0.9 * 4095


def test_a_soft_body_is_not_taken_for_a_star():
    truth = 300 + 9000 * ndimage.gaussian_filter(1.0 * (np.hypot(Y - 48, X - 48) < 9), 3)
    counts = np.random.default_rng(0).poisson(ndimage.gaussian_filter(truth, 3.5 / 2.355))
    result = restore(np.minimum(counts, 4095), PSF)
    assert 4095 < result.image[44:52, 44:52].min() < result.image.max() < 1.5 * truth.max()
    assert "narrowed" not in " ".join(result.notes)


def test_noise_that_reaches_the_level_does_not_darken_the_light():
    counts = np.random.default_rng(0).normal(1000, 50, (96, 96))
    assert_allclose(restore(np.minimum(counts, 1060), PSF).image.mean(), 1000, atol=5)


def test_the_level_may_be_stated_or_ruled_out():
    image = field(5e6)
    assert_array_equal(restore(image, PSF, saturation=FULL).mask, image >= FULL)
    frame = CCDData(image, unit="adu", meta={"SATURATE": FULL})
    assert_array_equal(restore(frame, PSF).mask, image >= FULL)
    assert not restore(np.minimum(image, FULL), PSF, saturation=np.inf).mask.any()


def test_a_very_bright_star_leaves_the_sky_alone():
    result = restore(field(1e9), PSF)
    assert_allclose(flux_at(result.image, 47.3, 48.8, 15), 1e9, rtol=0.01)
    assert_allclose(np.median(result.image), SKY, rtol=0.05)


@pytest.mark.parametrize("prior", ["auto", "sparse", "gaussian"])
def test_outliers_cost_what_masking_them_costs(prior):
    image, wanted = SHAPES.image.copy(), np.zeros((96, 96), bool)
    image[30, 40], image[60, 20], image[:, 70] = 65535, -9999, 4000
    wanted[30, 40] = wanted[60, 20] = wanted[:, 70] = True
    result = restore(image, PSF, prior=prior)
    assert result.mask[wanted].all() and result.mask.sum() < 1.1 * wanted.sum()
    assert_allclose(result.image, restore(SHAPES.image, PSF, prior=prior, mask=result.mask).image)
    assert f"{result.mask.sum()} pixel(s)" in " ".join(result.notes)


def test_selection_and_separation_leave_outliers_out():
    image = SHAPES.image.copy()
    image[30, 40] = 65535
    selection = deflou.select_psf(image, [Gaussian(2), PSF, Gaussian(5)])
    assert selection.index[0] == 1 and "1 pixel(s)" in " ".join(selection.notes)

    sky = deflou.simulate_sky(64)
    bands = sky.bands.copy()
    bands[3, 30, 40] = 1e6
    clean, hit = (
        deflou.separate(x, sky.psfs, sky.mixing, priors="gaussian") for x in (sky.bands, bands)
    )
    assert np.std(hit.components - clean.components) < 0.03 * np.std(clean.components)


@pytest.mark.parametrize("hidden", [FULL, np.nan])
def test_a_hidden_core_does_not_choose_the_psf(hidden):
    image = np.where(field(5e6) > FULL, hidden, field(5e6))
    assert deflou.select_psf(image, [Gaussian(2.5), PSF, Gaussian(4.5)]).index[0] == 1


def test_no_light_appears_in_the_corners_of_a_slanted_border():
    outside = Y + X // 2 < 40
    image = np.where(outside, np.nan, SHAPES.image)
    image[30, 20] = 65535  # on its rim
    result = restore(image, PSF)
    assert result.mask[30, 20]
    assert_array_equal(np.isnan(result.image)[:, :64], outside[:, :64])


def test_one_plane_masks_a_stack():
    data = simulate((10, 32, 36), PSF, scene="fibres", noise_std=2)
    plane = np.eye(32, 36, dtype=bool)
    result = restore(data.image, PSF, mask=plane, prior="gaussian")
    assert_array_equal(result.mask, np.broadcast_to(plane, data.image.shape))


@pytest.mark.parametrize("seed", [26, 40, 42])
def test_bright_points_in_a_thin_strip_do_not_upset_the_sparse_steps(seed):
    rng, scene = np.random.default_rng(seed), np.zeros((3, 27))
    scene.flat[rng.choice(scene.size, 4)] = 1e7, 1e6, 1e4, 100
    psf = rng.random((3, 3)) ** 6
    image = ndimage.convolve(scene, psf / psf.sum(), mode="wrap") + rng.normal(size=scene.shape)
    assert abs(restore(image, psf, prior="sparse").image).max() < 2e7


def rates(mean):
    truth = simulate((200, 200), PSF, scene="fibres", noise_std=0).image
    truth = abs(truth) + abs(truth).mean()
    return mean * truth / truth.mean()


@pytest.mark.parametrize("prior", ["auto", "fluorescence", "sparse", "gaussian"])
@pytest.mark.parametrize("mean", [0.01, 0.1, 1])
def test_few_photons_keep_their_flux(mean, prior):
    counts = np.random.default_rng(0).poisson(rates(mean))
    result = restore(counts, PSF, prior=prior)
    assert not result.mask.any()
    assert_allclose(result.image.sum(), counts.sum(), rtol=0.02, atol=counts.sum() ** 0.5)


@pytest.mark.parametrize("prior", ["mixture", "tv"])
def test_sampled_priors_keep_few_photons_too(prior):
    counts = np.random.default_rng(0).poisson(rates(1)[:64, :64])
    assert_allclose(restore(counts, PSF, prior=prior).image.sum(), counts.sum(), rtol=0.02)


@pytest.mark.parametrize("mean", [0.01, 0.3])
def test_the_check_is_calibrated_among_few_photons(mean):
    draws = np.random.default_rng(0).poisson(mean, (8, 96, 96))
    assert sum(restore(counts, PSF).check().p_value < 0.01 for counts in draws) <= 1


def test_exposure_and_background_are_taken_out():
    exposure = np.linspace(2e10, 8e10, 200) * np.ones((200, 1))
    exposure[:, :2] = 0
    background = np.linspace(3, 0, 200)[:, None] * np.ones(200)
    scene = rates(2) / 5e10
    counts = np.random.default_rng(0).poisson(exposure * scene + background)
    result = restore(counts, PSF, exposure=exposure, background=background)
    assert_array_equal(result.mask, exposure == 0)
    for part in (np.s_[:100], np.s_[100:], np.s_[:, 4:100], np.s_[:, 100:]):
        assert_allclose(np.nansum(result.image[part]), scene[part].sum(), rtol=0.05)
    assert_allclose(np.nanstd(result.residual / result.noise_std), 1, atol=0.1)
    with pytest.raises(InputError, match="exposure has negative"):
        restore(counts, PSF, exposure=-exposure)


@pytest.mark.parametrize("scattered", [False, True])
def test_holes_are_drawn_only_if_the_noise_must_be_fitted_among_them(monkeypatch, scattered):
    drawn, draw = [], spectrum_fit._completed
    monkeypatch.setattr(spectrum_fit, "_completed", lambda *x: drawn.append(x) or draw(*x))
    data = simulate((96, 96), PSF, noise_std=2)
    mask = np.random.default_rng(0).random((96, 96)) < 0.1
    if not scattered:
        mask[32:] = False
    assert_allclose(restore(data.image, PSF, mask=mask).noise_std.mean(), 2, rtol=0.05)
    assert bool(drawn) == scattered
