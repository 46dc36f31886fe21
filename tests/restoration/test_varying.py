import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import gain_in_db, star_image, star_psf

import deflou
from deflou import InputError, restore, simulate
from deflou.psf import Gaussian, Grid

GRID = Grid([[star_psf(2.5), star_psf(4)], [star_psf(4), star_psf(6)]])
DATA = simulate((144, 160), GRID, scene="shapes", noise_std=1)


@pytest.mark.parametrize(("prior", "scene"), [("auto", "shapes"), ("fluorescence", "fibres")])
def test_a_grid_beats_its_mean(prior, scene):
    data = simulate((144, 160), GRID, scene=scene, noise_std=1)
    varied, even = (restore(data.image, psf, prior=prior) for psf in (GRID, data.psf))
    assert gain_in_db(varied.image, data) > gain_in_db(even.image, data) + 1


def test_the_error_bars_and_the_check_hold():
    result = restore(DATA.image, GRID)
    assert np.mean(abs(result.image - DATA.truth) < 2 * result.std) > 0.9
    assert not result.check().findings
    assert result.sample(2).std(0).mean() > 0.2 * result.std.mean()


def test_tiles_leave_no_seam():
    data = simulate((96, 520), GRID, scene="shapes", noise_std=1)
    whole, tiled = (restore(data.image, GRID, max_memory=m) for m in (None, 22 << 20))
    assert len(tiled.job.tasks) > 1
    change = (tiled.image - whole.image) / whole.std
    assert np.sqrt(np.mean(change**2, 0)).max() < 0.35


def test_each_star_is_measured_with_its_own_psf():
    stars = [(30.3, x + 0.4, 1e5, 2.5 + 1.5 * (x > 100)) for x in (20, 60, 140, 180)]
    image = np.random.default_rng(0).poisson(star_image((60, 200), stars) + 100)
    found = restore(image, Grid(GRID.psfs[:1], [[30], [80, 120]])).sources
    assert len(found) == 4 and abs(found["flux"] / 1e5 - 1).max() < 0.02
    assert abs(found["width"] - 1).max() < 0.05


@pytest.mark.parametrize("shape", [(400,), (20, 32, 32)])
def test_a_line_and_a_volume_take_a_grid(shape):
    psfs = np.array([Gaussian(fwhm).array((5,) * len(shape)) for fwhm in (2, 4)])
    grid = Grid(psfs.reshape(2, *[1] * (len(shape) - 1), *psfs.shape[1:]))
    data = simulate(shape, grid, scene="stars", noise_std=1)
    varied, even = (restore(data.image, psf).image for psf in (grid, data.psf))
    assert gain_in_db(varied, data) > gain_in_db(even, data) + 1


def test_a_saved_model_keeps_the_grid():
    result = restore(DATA.image, GRID)
    result.model.save("model.json")
    assert_array_equal(restore(DATA.image, model="model.json").image, result.image)


@pytest.mark.parametrize(
    "options", [{"prior": "gaussian"}, {"boundary": "periodic"}, {"data_term": "divergence"}]
)
def test_what_needs_a_convolution_refuses_a_grid(options):
    with pytest.raises(InputError, match="PSF that varies"):
        restore(DATA.image, GRID, **options)


def test_selection_refuses_a_grid():
    with pytest.raises(InputError, match="one PSF for the whole field"):
        deflou.select_model(DATA.image, GRID)


@pytest.mark.parametrize(
    ("psfs", "positions", "word"),
    [
        (GRID.psfs[0], None, "rows, columns"),
        (GRID.psfs, [[0, 9]], "as many numbers"),
        (GRID.psfs, [[0, 9], [5, 5]], "rise"),
        (GRID.psfs * [[[[1]], [[np.nan]]]], None, "NaN"),
        (GRID.psfs[0, 0], None, "1 axes"),
    ],
)
def test_a_bad_grid_names_the_cause(psfs, positions, word):
    with pytest.raises(InputError, match=word):
        restore(DATA.image, Grid(psfs, positions))
