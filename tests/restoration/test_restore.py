from functools import cache

import astropy.units as u
import numpy as np
import pytest
from astropy.nddata import CCDData, InverseVariance
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gain_in_db
from scipy import ndimage

import deflou
from deflou import InputError, restore, simulate
from deflou.spectra import PowerLaw

PSF = "gaussian:fwhm=3"
SHAPES = simulate((72, 81), PSF, noise_std=2)


@pytest.mark.parametrize(
    ("scene", "shape", "gain"),
    [("shapes", (128, 113), 4), ("stars", (128, 128), 8), ("fibres", (24, 64, 64), 5)],
)
def test_the_default_suits_each_kind_of_scene(scene, shape, gain):
    data = simulate(
        shape, "gaussian:fwhm=4", scene=scene, noise_std=2, photon_noise=scene != "shapes"
    )
    result = restore(data.image, data.psf)
    assert gain_in_db(result.image, data) > gain
    assert_allclose(result.image.sum(), data.truth.sum(), rtol=0.02)
    error, wide = abs(result.image - data.truth), result.std > np.quantile(result.std, 0.9)
    assert np.mean(error < 1.96 * result.std) > 0.9
    assert error[wide].mean() > 2 * error[~wide].mean()


@pytest.mark.parametrize("shape", [(3001,), (97, 101), (20, 33, 32)])
def test_gaussian_intervals_are_calibrated_with_holes(shape):
    data = simulate(shape, PSF, scene=PowerLaw(2.5, 0.03), noise_std=0.5)
    result = restore(
        data.image, data.psf, prior="gaussian", mask=np.random.default_rng(0).random(shape) < 0.1
    )
    assert 0.92 < np.mean(abs(result.image - data.truth) < 1.96 * result.std) < 0.98


def test_samples_give_an_aperture_flux_its_error_bar():
    data = simulate((128, 128), PSF, scene=PowerLaw(2.5, 0.03))
    result = restore(data.image, data.psf, prior="gaussian")
    drawn, made = (
        ndimage.uniform_filter(x - result.image, 5, axes=(-2, -1))
        for x in (result.sample(4), data.truth)
    )
    assert_allclose(drawn.std(), made.std(), rtol=0.1)


@pytest.mark.parametrize("prior", ["gaussian", "learned", "sparse", "fluorescence"])
def test_a_point_stays_where_it_is(prior):
    scene = np.zeros((64, 64))
    scene[20, 41] = 1e4
    data = simulate((64, 64), np.array([[0, 0, 1], [0, 4, 3], [1, 1, 0]]), scene=scene)
    assert restore(data.image, data.psf, prior=prior).image.argmax() == scene.argmax()


@cache
def plainly_restored():
    return restore(SHAPES.image, PSF).image


@given(st.floats(-25, 25), st.floats(-1e4, 1e4))
def test_the_answer_follows_unit_and_pedestal(exponent, pedestal):
    moved = restore((SHAPES.image + pedestal) * 10**exponent, PSF).image / 10**exponent - pedestal
    assert np.std(moved - plainly_restored()) < 0.05


@given(st.sampled_from([np.nan, np.inf, -1e300, 0, 7]), st.sampled_from(["gaussian", "auto"]))
def test_the_values_of_bad_pixels_have_no_effect(value, prior):
    mask = np.random.default_rng(0).random(SHAPES.image.shape) < 0.05
    first, second = (
        restore(x, PSF, mask=mask, prior=prior).image
        for x in (SHAPES.image, np.where(mask, value, SHAPES.image))
    )
    assert_array_equal(first, second)


@given(st.lists(st.integers(1, 19), min_size=1, max_size=3).filter(lambda s: np.prod(s) >= 4))
def test_any_small_shape_is_restored(shape):
    result = restore(np.random.default_rng(0).normal(size=shape), "gaussian:fwhm=2")
    assert result.image.shape == tuple(shape)
    assert np.isfinite([result.image, result.std]).all() and abs(result.image).max() < 50


@pytest.mark.parametrize(
    ("given", "kept"), [(">f4", "f4"), ("u1", "f4"), ("i2", "f4"), ("i4", "f8"), ("f8", "f8")]
)
def test_precision_is_kept_and_the_input_is_untouched(given, kept):
    image = SHAPES.image.astype(given)
    image.flags.writeable = False
    result = restore(image, PSF)
    assert result.image.dtype == result.std.dtype == kept
    assert gain_in_db(result.image, SHAPES) > 3


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_channels_are_restored_each_with_its_psf(axis):
    other = simulate((72, 81), "moffat:fwhm=2", rng=1)
    stacked = np.stack([SHAPES.image, other.image], axis)
    result = restore(stacked, [SHAPES.psf, other.psf], channel_axis=axis)
    assert_allclose(result.image.take(1, axis), restore(other.image, other.psf).image, atol=1e-9)
    assert len(result.psf) == 2


@pytest.mark.parametrize("fwhm", [1, 1.6])
def test_undersampled_stars_are_restored(fwhm):
    data = simulate((96, 96), f"gaussian:fwhm={fwhm}", scene="stars", photon_noise=True)
    assert gain_in_db(restore(data.image, data.psf, prior="sparse").image, data) > 18


@pytest.mark.parametrize("std", [0, 0.1, 0.4])
def test_very_clean_data_are_restored_better_than_by_a_wiener_filter(std):
    data = simulate((96, 96), np.ones((7, 7)), noise_std=std)
    default, gaussian = (restore(data.image, data.psf, prior=p).image for p in ("auto", "gaussian"))
    assert gain_in_db(default, data) > gain_in_db(gaussian, data) + 3


def test_pure_noise_gets_no_sources():
    for seed in range(4):
        noise = np.random.default_rng(seed).normal(100, 1, (128, 128))
        assert abs(restore(noise, PSF).image - 100).max() < 1


@pytest.mark.parametrize("std", [0, 3])
def test_a_sharp_image_is_not_harmed(std):
    data = simulate((96, 96), np.ones((1, 1)), noise_std=std)
    assert np.std(restore(data.image, data.psf).image - data.truth) < max(std, 0.7)


def test_a_constant_image_is_returned():
    assert_array_equal(restore(np.full((9, 9), 7.0), PSF).image, 7)


@pytest.mark.parametrize("fwhm", [0.9, 4])
def test_the_noise_level_is_found_under_any_blur(fwhm):
    data = simulate((160, 160), f"gaussian:fwhm={fwhm}", noise_std=6)
    assert_allclose(restore(data.image, data.psf).noise_std, 6, rtol=0.06)


def test_photon_noise_is_found_at_any_gain_and_pedestal():
    data = simulate((192, 192), "gaussian:fwhm=4", scene="stars", photon_noise=True, noise_std=4)
    wanted = 0.3 * np.sqrt(ndimage.convolve(data.truth, data.psf) + 16)
    ratio = restore(0.3 * data.image - 500, data.psf).noise_std / wanted
    assert_allclose([np.median(ratio), np.median(ratio[wanted > 5])], 1, rtol=0.15)


def test_correlated_noise_is_found():
    data = simulate(
        (160, 160), "gaussian:fwhm=5", noise="coloured:width=0.25,floor=0.05", noise_std=4
    )
    result = restore(data.image, data.psf)
    assert "coloured" in str(result.selection.best.noise)
    assert_allclose(result.noise_std.mean(), 4, rtol=0.1)


@pytest.mark.parametrize("scene", ["shapes", "fibres"])
def test_strongly_correlated_noise_is_not_taken_for_the_scene(scene):
    trail = ndimage.gaussian_filter(np.pad(np.eye(9), 2), 0.4)
    clean = simulate((192, 192), trail, scene=scene, noise_std=0).image
    noise = np.random.default_rng(0).normal(0, 6, clean.shape)
    clean, noise = (ndimage.gaussian_filter(x, 1) for x in (clean, noise))
    assert_allclose(restore(clean + noise, trail).noise_std.mean(), noise.std(), rtol=0.25)


def test_a_variance_map_has_its_scale_checked_in_any_form():
    std = np.linspace(1, 6, 81) * np.ones((72, 1))
    image = simulate((72, 81), PSF, noise_std=0).image + std * np.random.default_rng(1).normal(
        size=std.shape
    )
    forms = {"variance": 2 * std**2, "std": std, "inverse_variance": std**-2}
    for name, values in forms.items():
        assert_allclose(
            restore(image, PSF, prior="gaussian", **{name: values}).noise_std, std, rtol=0.08
        )


def test_a_narrow_hole_is_filled_and_a_wide_one_left_unknown():
    image = SHAPES.image.copy()
    image[10:50, 10:50] = np.nan
    image[60:65, 60:65] = np.nan
    result = restore(image, PSF)
    wide = np.isnan(image) & (np.arange(81) < 55)
    assert_array_equal([np.isnan(result.image), np.isnan(result.std)], [wide, wide])


def test_error_bars_widen_in_narrow_holes_and_hold_there():
    data = simulate((160, 160), PSF, noise_std=2)
    stripes = np.arange(160) // 5 % 4 == 2
    holes = stripes & stripes[:, None]
    whole, holed = restore(data.image, PSF), restore(data.image, PSF, mask=holes)
    assert np.median((holed.std / whole.std)[holes]) > 1.15
    assert np.mean((abs(holed.image - data.truth) < 1.96 * holed.std)[holes]) > 0.9


def test_saturation_and_borders_are_left_out():
    data = simulate((128, 128), "moffat:fwhm=4", scene="stars", photon_noise=True, noise_std=3)
    image = np.minimum(data.image, 500)
    image[:, :20] = 0
    result = restore(image, data.psf)
    assert_array_equal(result.mask, (image == 0) | (image == 500))
    assert_array_equal(result.image[:, :20], 0)
    assert_allclose(result.image[:, 26:].sum(), data.truth[:, 26:].sum(), rtol=0.02)


def test_astropy_and_masked_arrays_bring_their_own_mask_and_unit():
    mask, weight = np.eye(72, 81, dtype=bool), np.linspace(0.2, 0.3, 81) * np.ones((72, 1))
    wanted = restore(SHAPES.image, PSF, mask=mask, inverse_variance=weight).image
    ccd = CCDData(SHAPES.image, mask=mask, unit="adu", uncertainty=InverseVariance(weight))
    assert_allclose(restore(ccd, PSF).image.to_value("adu"), wanted)
    assert_allclose(
        restore(np.ma.array(SHAPES.image, mask=mask), PSF, inverse_variance=weight).image, wanted
    )
    assert restore(SHAPES.image * u.Jy, PSF, std=2000 * u.mJy).std.unit == u.Jy


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"image": np.full((9, 9), np.nan)}, "good pixels"),
        ({"image": np.ones((3, 3, 3, 3))}, "axes"),
        ({"image": np.ones((9, 9), complex)}, "real"),
        ({"psf": np.zeros((3, 3))}, "PSF"),
        ({"psf": np.ones((3, 3, 3))}, "axes"),
        ({"psf": "gaussian:sigma=2"}, "fwhm"),
        ({"mask": np.ones((3, 3))}, "mask"),
        ({"variance": -1}, "negative"),
        ({"prior": "best"}, "prior"),
        ({"channel_axis": 4}, "channel_axis"),
        ({"max_memory": 1000}, r"memory limit must be \d+ MiB higher"),
    ],
)
def test_mistakes_name_their_cause(options, word):
    with pytest.raises(InputError, match=word):
        deflou.restore(**{"image": SHAPES.image, "psf": PSF} | options)
