import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import star_image, star_psf
from scipy import ndimage, signal

from deflou import restore
from deflou.calibration.cores import with_cores
from deflou.measurement.observation import Observation
from deflou.psf import Airy, Gaussian

SKY = 100
Y, X = np.indices((64, 64)) - 31.7


def completed(light, psf, level, clipped=True):
    counts = np.random.default_rng(0).poisson(abs(light) + SKY).astype(float)
    hole = counts >= level
    seen = Observation(np.minimum(counts, level), psf, hole, clipped=hole if clipped else None)
    return with_cores(seen)


@pytest.mark.parametrize("seed", range(6))
def test_a_star_among_others_is_completed_from_its_wings(seed):
    rng = np.random.default_rng(seed)
    fwhm, flux = rng.uniform(2.2, 4.5), 10 ** rng.uniform(6.5, 7.7)
    others = [(32 + 12 * np.sin(a), 32 + 12 * np.cos(a), 5e4, fwhm) for a in rng.uniform(0, 7, 4)]
    light = star_image((64, 64), [(*rng.uniform(31, 33, 2), flux, fwhm), *others])
    found = completed(light, star_psf(fwhm), 6e4)
    assert found.bad is None
    assert_allclose(np.sum(found.data - SKY), light.sum(), rtol=0.02)


@pytest.mark.parametrize(("apart", "ratio"), [(4, 1), (6, 0.3), (8, 0.05), (10, 1)])
def test_two_stars_that_share_a_plateau_keep_their_light_and_the_psf_its_width(apart, ratio):
    stars = [(28.2, 27.4, 2e7, 3.2), (28.2 + 0.6 * apart, 27.4 + 0.8 * apart, 2e7 * ratio, 3.2)]
    light = star_image((64, 64), stars)
    result = restore(np.minimum(np.random.default_rng(0).poisson(light + SKY), 1e4), star_psf(3.2))
    assert_allclose(np.sum(result.image - SKY), light.sum(), rtol=0.03)
    assert not any("narrowed" in note for note in result.notes)


def test_three_stars_in_a_row_are_completed():
    light = star_image((64, 64), [(31.5 + n, 31 + 7 * n, 1e7, 3) for n in (-1, 0, 1)])
    assert_allclose(np.sum(completed(light, star_psf(3), 1e4).data - SKY), light.sum(), rtol=0.03)


@pytest.mark.parametrize(
    "places", [[(30, 24), (31, 31), (33, 38)], [(27, 27), (34, 29), (28, 35), (36, 37)]]
)
def test_a_row_or_a_knot_of_stars_is_completed(places):
    light = star_image((64, 64), [(y + 0.3, x + 0.2, 1e7, 3) for y, x in places])
    assert_allclose(np.sum(completed(light, star_psf(3), 1e4).data - SKY), light.sum(), rtol=0.03)


@pytest.mark.parametrize(
    "psf", [star_psf(3.2), Gaussian(3.2).array((64, 64))], ids=["wide", "steep"]
)
@pytest.mark.parametrize("apart", [3, 4, 5])
def test_a_close_pair_under_a_round_plateau_keeps_its_light(psf, apart):
    scene = np.zeros((64, 64))
    scene[32, [30, 30 + apart]] = 1e7
    light = signal.fftconvolve(scene, psf, "same")
    assert_allclose(np.sum(completed(light, psf, 2e4).data - SKY), light.sum(), rtol=0.03)


@pytest.mark.parametrize("inside", [0.3, 1.2, 2.4, 4.6])
def test_a_star_at_the_edge_keeps_the_light_that_falls_in_the_frame(inside):
    light = star_image((64, 64), [(inside, 31.6, 5e6, 3.2)])
    assert_allclose(np.sum(completed(light, star_psf(3.2), 2e4).data - SKY), light.sum(), rtol=0.03)


@pytest.mark.parametrize("planes", [1, 2, 3])
@pytest.mark.parametrize(
    ("profile", "error"),
    [(np.exp(-(np.arange(-6, 7) ** 2) / 8), 0.03), (np.ones(5), 0.1)],
    ids=["peaked", "flat, which leaves the star's depth open"],
)
def test_a_plateau_through_all_planes_of_a_thin_stack_is_completed(planes, profile, error):
    star = star_image((40, 40), [(19.7, 20.2, 1e7, 3.2)])
    light = np.multiply.outer(profile[len(profile) // 2 :][:planes], star)
    found = completed(light, np.multiply.outer(profile / profile.sum(), star_psf(3.2)), 1e4)
    assert_allclose(np.sum(found.data - SKY), light.sum(), rtol=error)


def test_a_steep_pair_is_not_settled_as_a_point_that_misses_its_rim():
    psf, scene = Gaussian(3.2).array((64, 64)), np.zeros((64, 64))
    scene[29, 34], scene[35, 31] = 7.8e6, 3.8e6
    light = signal.fftconvolve(scene, psf, "same")
    assert_allclose(np.sum(completed(light, psf, 2e4).data - SKY), light.sum(), rtol=0.03)


@pytest.mark.parametrize(
    ("fwhm", "flattening", "radius", "share"),
    [(2.5, 1.5, 3, 0.8), (2.5, 1.5, 6, 0.92), (4, 2, 6, 0.92)],
)
def test_a_barely_clipped_galaxy_gains_no_star(fwhm, flattening, radius, share):
    galaxy = 1e5 * np.exp(-np.hypot(Y, flattening * X) / radius)
    light = signal.fftconvolve(galaxy, star_psf(fwhm), "same")
    assert completed(light, star_psf(fwhm), share * light.max()).data.max() < 1.3 * light.max()


@pytest.mark.parametrize(
    ("apart", "least", "most"), [(0, 0.97, 1.03), (4, 0.5, 1.5), (7, 0.5, 1.5)]
)
def test_blended_lines_are_not_taken_for_one_of_many_times_their_light(apart, least, most):
    psf, scene = Gaussian(3.2).array((60,)), np.zeros(400)
    np.add.at(scene, [200, 200 + apart], 2e6)
    light = signal.fftconvolve(scene, psf, "same")
    assert least < np.sum(completed(light, psf, 2e4).data - SKY) / light.sum() < most


def test_a_pair_with_a_bleed_trail_keeps_its_light():
    light = star_image((72, 72), [(35.2, 33.4, 2e7, 3.2), (39, 38.8, 6e6, 3.2)])
    frame = np.minimum(np.random.default_rng(0).poisson(light + SKY), 1e4)
    frame[10:62, 32:35] = 1e4
    assert_allclose(np.sum(restore(frame, star_psf(3.2)).image - SKY), light.sum(), rtol=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_a_star_whose_wings_have_speckles_is_completed(seed):
    speckles = np.random.default_rng(seed).lognormal(-0.3, 0.8, (64, 64))
    light = star_image((64, 64), [(31.7, 31.7, 1e7, 2.5)])
    found = completed(np.where(light < 1e4, light * speckles, light), star_psf(2.5), 1e4)
    # As it was seen, it holds 0.11. The robust fit passes over the brightest speckles.
    assert 0.4 < np.sum(found.data - SKY) / light.sum() < 1.3


def test_the_rings_of_a_diffraction_limited_star_do_not_stop_the_fit():
    psf = Airy(3.5).array((64, 64))
    light = signal.fftconvolve(1e7 * (np.hypot(Y, X) < 0.5), psf, "same")
    found = completed(light, psf, 0.025 * light.max())
    assert_allclose(np.sum(found.data - SKY), light.sum(), rtol=0.05)


BODIES = {
    "disc": 1.0 * (np.hypot(Y, X) < 7),
    "square": 1.0 * (np.maximum(abs(Y), abs(X)) < 6),
    "soft": np.exp(-(Y**2 + X**2) / 40),
    "oval": np.exp(-(Y**2 + 2 * X**2) / 50),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_body_gets_most_of_its_light(name):
    light = signal.fftconvolve(1e5 * BODIES[name], star_psf(3), "same")
    assert 0.7 < np.sum(completed(light, star_psf(3), 3e4).data - SKY) / light.sum() < 1.25


@pytest.mark.parametrize("psf", [star_psf(3), Gaussian(3).array((64, 64))], ids=["wide", "steep"])
@pytest.mark.parametrize("name", BODIES)
def test_a_body_is_not_taken_for_a_star(name, psf):
    # A point with this rim would have at least several times the light.
    light = signal.fftconvolve(1e5 * BODIES[name], psf, "same")
    assert np.sum(completed(light, psf, 3e4).data - SKY) < 1.5 * light.sum()
    assert completed(light, psf, 3e4, clipped=False).bad is not None


def test_the_summits_of_a_texture_are_left_to_the_prior():
    psf, rng = Gaussian(3).array((64, 64)), np.random.default_rng(1)
    texture = ndimage.gaussian_filter(rng.normal(size=(64, 64)), 2.5)
    light = 1e4 * (4 + texture / texture.std())
    assert completed(light, psf, 5.2e4).bad.mean() > 0.95 * np.mean(light + SKY >= 5.2e4)


@pytest.mark.parametrize("seed", range(30))
def test_any_clipped_scene_keeps_its_good_pixels_and_its_bounds(seed):
    rng, ndim = np.random.default_rng(seed), 1 + seed % 3
    scene = np.zeros(rng.integers(5, (200, 50, 22)[ndim - 1], ndim))
    scene.flat[rng.integers(scene.size, size=3)] = 10 ** rng.uniform(4, 8, 3)
    psf = np.pad(rng.random(rng.integers(1, 4, ndim)), 4)
    psf = ndimage.gaussian_filter(psf, rng.uniform(0.6, 1.6, ndim)) - 1e-5 * rng.random()
    light = rng.normal(ndimage.convolve(scene, psf / psf.sum()), 3)
    level = light.max() * 10 ** rng.uniform(-2.5, -0.3)
    data, hole = np.minimum(light, level), light >= level
    found = with_cores(Observation(data, psf / psf.sum(), hole, clipped=hole))
    assert np.array_equal(found.data[~hole], data[~hole])
    assert np.all(found.data >= data) and found.data.sum() < 3 * light.sum()
