import pickle

import astropy.units as u
import dask.array
import numpy as np
import pytest
from astropy.nddata import CCDData
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, optimize, spatial

from deflou import InputError, restore, simulate

SKY = 200


def light(shape, stars, fwhm=3.0):
    """Moffat profiles of these places and fluxes, which the pixels sample."""
    pixels = np.moveaxis(np.indices(shape), 0, -1)

    def profile(place):
        return (1 + np.sum((pixels - place) ** 2, -1) * (2**0.25 - 1) * 4 / fwhm**2) ** -4

    return (
        sum(flux * profile(place) for *place, flux in stars) / profile(np.array(shape) // 2).sum()
    )


def psf(ndim=2, fwhm=3.0):
    return light((25,) * ndim, [(*[12] * ndim, 1)], fwhm)


def grid(flux, rng, side=5):
    places = 12 + 24 * np.indices((side, side)).reshape(2, -1).T
    return np.c_[places + rng.uniform(-0.5, 0.5, places.shape), np.full(side**2, flux)]


def counted(expected, seed=0):
    return np.random.default_rng(seed).poisson(expected + SKY).astype(float)


def matched(table, stars):
    """The table's row for each star, and how far away it lies."""
    places = np.transpose([table[axis] for axis in "zyx"[-(len(stars[0]) - 1) :]])
    distances, rows = spatial.KDTree(places).query(np.array(stars)[:, :-1])
    return table[rows], distances


STARS = grid(1e5, np.random.default_rng(0))
FIELD = counted(light((120, 120), STARS))


@pytest.mark.parametrize("fwhm", [2.2, 3.5])
def test_bright_stars_keep_flux_and_place_wherever_they_fall(fwhm):
    result = restore(counted(light((120, 120), STARS, fwhm)), psf(2, fwhm))
    for y, x, flux in STARS:
        box = result.image[round(y) - 4 : round(y) + 5, round(x) - 4 : round(x) + 5] - SKY
        assert_allclose(box.sum(), flux, rtol=0.02)
        assert_allclose(
            ndimage.center_of_mass(box), (y - round(y) + 4, x - round(x) + 4), atol=0.05
        )
    assert_allclose(np.median(result.image), SKY, atol=1)
    assert result.check().p_value > 0.001 and "narrowed" not in " ".join(result.notes)


@pytest.mark.parametrize("flux", [700, 3000, 1e5])
def test_the_table_is_unbiased_and_its_errors_are_honest(flux):
    stars = grid(flux, np.random.default_rng(1), 8)
    table = restore(counted(light((192, 192), stars)), psf()).sources
    rows, distances = matched(table, stars)
    found = distances < 1.5
    assert found.mean() > (0.95 if flux < 1000 else 0.999) and len(table) <= found.sum() + 1
    for name, truth in zip(("y", "x", "flux"), stars.T, strict=True):
        pulls = ((rows[name] - truth) / rows[f"{name}_std"])[found]
        assert abs(pulls.mean()) < 0.45 and 0.7 < pulls.std() < 1.3


def test_a_blend_gets_the_fluxes_and_errors_of_one_joint_fit():
    stars = np.array([[23.3, 22.1, 2e4], [24.9, 25.2, 8e3]])
    image = counted(light((48, 48), stars))
    rows, _ = matched(restore(image, psf()).sources, stars)
    noise = np.sqrt(light((48, 48), stars) + SKY)

    def misfit(x):
        return ((light((48, 48), x[:6].reshape(2, 3)) + x[6] - image) / noise).ravel()

    fit = optimize.least_squares(misfit, [*stars.ravel(), SKY], x_scale="jac")
    stds = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))[[2, 5]]
    assert (abs(rows["flux"] - fit.x[[2, 5]]) < 0.7 * stds).all()
    assert_allclose(rows["flux_std"], stds, rtol=0.25)


def test_galaxies_gain_no_stars_and_hide_none_and_an_arc_is_no_chain_of_them():
    y, x = np.indices((128, 128))
    scene = 3000 * np.exp(-np.hypot(y - 40, 1.5 * (x - 40)) / 6)
    scene += 600 * np.exp(-((y - 100) ** 2 + (x - 30) ** 2) / 12)
    scene += 250 * np.exp(-((np.hypot(y - 80, x - 85) - 25) ** 2)) * (x > 85)
    stars = [(55.3, 48.6, 6000)]
    table = restore(
        counted(ndimage.convolve(scene, psf()) + light((128, 128), stars)), psf()
    ).sources
    rows, distances = matched(table, stars)
    on_arc = abs(np.hypot(table["y"] - 80, table["x"] - 85) - 25) < 2
    assert np.sum(~on_arc) == 1 and on_arc.sum() <= 2 and distances[0] < 0.2
    assert abs(rows["flux"][0] - 6000) < 3 * rows["flux_std"][0] < 1200


def test_a_source_is_not_fitted_to_a_few_good_pixels():
    mask = np.ones((40, 40), bool)
    mask[19:22, 19:22] = False
    result = restore(counted(light((40, 40), [(20.2, 19.8, 1e7)])), psf(), mask=mask)
    assert not len(result.sources) and np.nanmax(abs(result.image)) < 1e7


def test_sparse_photons_yield_no_sources():
    assert not len(restore(np.random.default_rng(0).poisson(0.05, (200, 200)), psf()).sources)


@pytest.mark.parametrize(
    ("shape", "stars"),
    [
        ((24, 40, 40), [(10.3, 12.6, 14.1, 3e4), (13.8, 27.2, 25.5, 2e5)]),
        ((400,), [(100.3, 3e3), (250.6, 2e4)]),
    ],
)
def test_points_are_measured_in_any_dimension(shape, stars):
    table = restore(counted(light(shape, stars)), psf(len(shape))).sources
    rows, distances = matched(table, stars)
    assert len(table) == 2 and distances.max() < 0.2
    assert (abs(rows["flux"] - np.array(stars)[:, -1]) < 3.5 * rows["flux_std"]).all()


def test_the_table_is_the_same_in_tiles_from_dask_and_under_any_prior():
    image = np.tile(FIELD, (3, 3))
    whole = restore(image, psf(), prior="gaussian").sources
    tiled = restore(image, psf(), prior="gaussian", max_memory=8 << 20)
    lazy = restore(dask.array.from_array(image), psf(), prior="gaussian")
    assert len(whole) == 9 * len(STARS) and len(tiled.job.tasks) > 1
    for table in (tiled.sources, lazy.sources, restore(image, psf()).sources):
        rows, distances = matched(table, np.transpose([whole[k] for k in ("y", "x", "flux")]))
        assert len(table) == len(whole) and distances.max() < 0.01
        assert_allclose(rows["flux"], whole["flux"], rtol=0.002)


def test_the_table_has_units_sky_coordinates_channels_and_a_mark_for_masked_cores():
    wcs = WCS({"CTYPE1": "GLON-TAN", "CTYPE2": "GLAT-TAN", "CDELT1": -1e-4, "CDELT2": 1e-4})
    mask = np.zeros(FIELD.shape, bool)
    mask[12, 12] = True
    result = restore(CCDData(FIELD, unit="electron", wcs=wcs, mask=mask), psf())
    rows, _ = matched(pickle.loads(pickle.dumps(result)).sources, STARS)
    wanted = wcs.pixel_to_world(STARS[:, 1], STARS[:, 0]).icrs
    assert_allclose([rows["ra"], rows["dec"]], [wanted.ra.deg, wanted.dec.deg], rtol=0, atol=1e-5)
    assert rows["flux"].unit == u.electron
    assert_array_equal(rows["masked"], np.arange(len(STARS)) == 0)
    both = restore(np.stack([FIELD, 2 * FIELD], -1), psf(), channel_axis=-1).sources
    assert_allclose(
        both.group_by("channel")["flux"].groups.aggregate(np.mean), [1e5, 2e5], rtol=0.01
    )


def test_sources_need_a_psf():
    with pytest.raises(InputError, match="need a PSF"):
        _ = restore(FIELD, "none").sources


@pytest.mark.parametrize("fwhm", [2, (3, 1.8)])
def test_a_resolution_makes_each_point_a_gaussian(fwhm):
    sigma = np.broadcast_to(fwhm, 2) / np.sqrt(8 * np.log(2))
    pixels = np.moveaxis(np.indices(FIELD.shape), 0, -1)
    shapes = (np.exp(-0.5 * np.sum(((pixels - star[:2]) / sigma) ** 2, -1)) for star in STARS)
    wanted = sum(shapes) * 1e5 / (2 * np.pi * sigma.prod())
    result = restore(FIELD, psf(), resolution=fwhm)
    error, lit = result.image - SKY - wanted, wanted > 300
    assert np.linalg.norm(error) < 0.03 * np.linalg.norm(wanted)
    assert 0.4 < np.sqrt(np.mean((error / result.std)[lit] ** 2)) < 2


@pytest.mark.parametrize("prior", ["auto", "gaussian"])
def test_std_follows_the_resolution(prior):
    data = simulate((128, 128), "moffat:fwhm=4", noise_std=4)
    result = restore(data.image, data.psf, prior=prior, resolution=3)
    error = result.image - ndimage.gaussian_filter(data.truth, 3 / np.sqrt(8 * np.log(2)))
    assert 0.89 < np.mean(abs(error) < 1.96 * result.std) < 0.985


@pytest.mark.parametrize("resolution", [0, -1, np.nan, 1e6, (1, 2, 3), "fine", 2 * u.arcsec])
def test_a_wrong_resolution_is_refused(resolution):
    with pytest.raises(InputError, match="resolution must"):
        restore(FIELD, psf(), resolution=resolution)


@pytest.mark.parametrize(
    ("prior", "scene"),
    [("auto", "shapes"), ("auto", "fibres"), ("fluorescence", "fibres"), ("sparse", "stars")],
)
def test_draws_give_the_error_of_an_aperture(prior, scene):
    data = simulate((128, 128), "moffat:fwhm=3.5", scene=scene, noise_std=5)
    result = restore(data.image, data.psf, prior=prior)
    error = ndimage.uniform_filter(result.image - data.truth, 7)
    spread = ndimage.uniform_filter(result.sample(20), (1, 7, 7)).std(0, ddof=1)
    brighter = result.image > np.quantile(result.image, 0.7)
    assert 0.85 < np.mean((abs(error) < 2.09 * spread)[brighter]) < 0.995


def test_draws_give_a_bright_stars_flux_its_photon_noise():
    draws = restore(FIELD, psf()).sample(20).reshape(20, 5, 24, 5, 24)
    fluxes = draws[:, :, 8:17, :, 8:17].sum((2, 4))
    assert_allclose(np.sqrt(fluxes.var(0, ddof=1).mean()), 1e5**0.5, rtol=0.45)
