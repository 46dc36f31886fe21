import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from deflou import simulate, simulate_sky
from deflou.calibration import inspection
from deflou.calibration.defects import Marks
from deflou.calibration.patches import Patch
from deflou.measurement.pixels import Pixels
from deflou.psf import Gaussian


def found(image, fwhm=3):
    return inspection.find_defects(Pixels(image), Gaussian(fwhm).array(image.shape))


def marked(image, fwhm=3):
    bad = Patch.of(Pixels(image).read(), found(image, fwhm)).bad
    return np.zeros(image.shape, bool) if bad is None else bad


def glow(shape, rng):
    field = ndimage.gaussian_filter(rng.normal(size=shape), 6)
    return np.maximum(field / field.std() - 0.5, 0)


Y, X = np.indices((120, 130))
REGIONS = {
    "one row": Y == 0,
    "two columns": X > 127,
    "a turned border": X + 0.6 * Y < 50,
    "a gap inside": (abs(Y - 60) < 8) & (abs(X - 50) < 30),
}


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("level", [0, 300])
def test_a_filled_region_is_found_exactly(region, level):
    image = np.random.default_rng(0).normal(level, 3, Y.shape)
    image[REGIONS[region]] = 0
    assert_array_equal(marked(image), REGIONS[region])


@pytest.mark.parametrize("shape", [(4000,), (150, 160), (20, 90, 80)])
@pytest.mark.parametrize(("dark", "bright"), [(0, 0.3), (0, 300), (0.02, 5), (0.5, 5), (10, 100)])
def test_zeros_and_ties_among_counts_are_data(shape, dark, bright):
    rng = np.random.default_rng(0)
    counts = rng.poisson(dark + bright * glow(shape, rng) ** 3)
    assert not marked(counts.astype(np.uint16)).any()


def test_a_quiet_integer_background_is_data():
    rng = np.random.default_rng(0)
    image = np.round(200 * glow((100, 100), rng) ** 3 + rng.normal(10, 0.3, (100, 100)))
    assert not marked(image).any()


@pytest.mark.parametrize("seed", range(24))
def test_nothing_is_found_in_a_clean_frame(seed):
    rng = np.random.default_rng(seed)
    shape = [(3000,), (128, 140), (128, 140), (16, 60, 64)][seed % 4]
    fwhm, scene = 1.5 * 6 ** rng.random(), ["shapes", "stars", "fibres"][seed % 3]
    light = abs(simulate(shape, Gaussian(fwhm), scene=scene, noise_std=0, rng=rng).image)
    counts = rng.poisson(10 ** rng.uniform(0, 5.5) * light / light.max())
    assert not marked(counts + rng.normal(0, rng.choice([0, 1, 5]), shape), fwhm).any()


def test_a_noisy_summit_is_no_plateau():
    sky = simulate_sky(128)
    assert not marked(sky.bands[0], 9).any()


def test_stars_that_crowd_a_stack_are_no_hot_pixels():
    for seed in range(8):
        light = simulate((16, 60, 64), Gaussian(2.2), scene="stars", noise_std=0, rng=seed).image
        assert not marked(np.random.default_rng(seed).poisson(100 * light), 2.2).any()


def lit(shape, rng):
    return rng.poisson(300 + 300 * glow(shape, rng)).astype(float)


FLAWS = {
    "a hot pixel": ((40, 50), 3000),
    "a dead pixel": ((40, 50), 0),
    "a corner": ((0, 0), -9999),
    "an edge": ((0, 50), 65535),
    "a dead cluster": (np.s_[40:42, 50:52], 0),
    "a hot cluster": (np.s_[40:43, 50:53], 9000),
    "a wide stand-in": (np.s_[40:48, 50:58], -9999),
    "a track": ((np.arange(30, 45), np.arange(60, 75)), 2500),
    "a dead column": (np.s_[:, 50], 0),
    "part of a hot row": (np.s_[40, 20:90], 4000),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flaw_is_found_exactly(flaw):
    image, wanted = lit(Y.shape, np.random.default_rng(0)), np.zeros(Y.shape, bool)
    place, value = FLAWS[flaw]
    image[place], wanted[place] = value, True
    assert_array_equal(marked(image), wanted)


@pytest.mark.parametrize(
    ("shape", "place", "excess"),
    [
        ((4000,), 1234, 500),
        ((120, 130), np.s_[:, 50], 40),
        ((30, 50, 60), np.s_[:, 20, 30], 70),
        ((30, 50, 60), (7, 20, 30), 500),
    ],
)
def test_a_flaw_is_found_in_any_dimension_and_when_faint_in_each_pixel(shape, place, excess):
    image = np.random.default_rng(0).poisson(300, shape).astype(float)
    wanted = np.zeros(shape, bool)
    image[place] += excess
    wanted[place] = True
    assert_array_equal(marked(image), wanted)


@pytest.mark.parametrize("fwhm", [1.2, 1.5, 1.8, 2.5])
def test_an_undersampled_star_is_no_outlier(fwhm):
    data = simulate((200, 200), Gaussian(fwhm), scene="stars", photon_noise=True, noise_std=3)
    assert not marked(data.image, fwhm).any()


def star(flux, rng):
    light = np.exp(-((Y - 60.3) ** 2 + (X - 64.8) ** 2) / (2 * 1.5**2))
    return rng.poisson(200 + flux * light / light.sum()).astype(float)


@pytest.mark.parametrize("roughness", [0, 0.003, 0.02])
def test_a_plateau_is_found_after_a_flat_field(roughness):
    rng = np.random.default_rng(0)
    light = star(1e7, rng)
    marks = marked(np.minimum(light, 3e4) * rng.normal(1, roughness, Y.shape), 3.5)
    assert marks[light >= 3e4].all() and not marks[light < 2.5e4].any()


def test_one_pixel_at_the_end_of_its_type_is_saturated():
    light = star(1.02e6, np.random.default_rng(0))
    assert np.sum(light >= 65535) == 1
    assert_array_equal(marked(np.minimum(light, 65535).astype(np.uint16), 3.5), light >= 65535)


def test_a_bleed_trail_is_no_bound_on_the_light():
    image = np.minimum(star(1e7, np.random.default_rng(0)), 3e4)
    image[30:90, 64:66] = 3e4
    patch = Patch.of(Pixels(image).read(), found(image, 3.5))
    assert patch.bad[image == 3e4].all()
    assert patch.clipped[60, 62] and not patch.clipped[30:54].any()


def test_blocks_find_what_the_whole_does(monkeypatch):
    rng = np.random.default_rng(0)
    image = np.minimum(100 * glow((120, 130), rng) + rng.normal(20, 2, (120, 130)), 150)
    image[REGIONS["a turned border"]] = 0
    image[100, 100] = -500
    whole = found(image)
    monkeypatch.setitem(inspection._BLOCKS, 2, (32, 32))
    for defects in (whole, found(image)):
        assert (defects.saturation, defects.fill) == (150, 0)
        assert defects.outliers.places.tolist() == [[100, 100]]


def test_marks_are_cut_as_their_mask_is():
    mask = np.random.default_rng(0).random((9, 11)) < 0.3
    marks = Marks.of(mask.shape, [np.argwhere(mask)])
    wanted = mask.take(range(-3, 12), 0, mode="wrap")[:, 2:7]
    assert_array_equal(marks.cut(np.s_[-3:12, 2:7]).mask(), wanted)
