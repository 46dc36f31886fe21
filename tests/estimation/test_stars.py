import numpy as np
import pytest
from oracles import star_image, star_psf
from scipy import signal

import deflou
from deflou import InputError
from deflou.psf import Gaussian, Stars, from_stars
from deflou.psf.prepare import stacked

SHAPE = (200, 200)
PLACES = 20 + 32 * np.indices((6, 6)).reshape(2, -1).T + np.random.default_rng(0).random((36, 2))


def exposed(light):
    return np.random.default_rng(1).poisson(light + 100).astype(float)


def with_galaxies(stars):
    """The first few places hold stars, and the others galaxies of many shapes."""
    rng, light = np.random.default_rng(2), np.zeros(SHAPE)
    for y, x in PLACES[stars:].astype(int):
        galaxy = Gaussian(rng.uniform(3.5, 8), rng.uniform(0.4, 1), rng.uniform(0, 180))
        stamp = stacked([galaxy.array((13, 13)), np.zeros((25, 25))])[0]
        light[y - 12 : y + 13, x - 12 : x + 13] += 4e4 * stamp
    points = [(y, x, 3e4, 3) for y, x in PLACES[:stars]]
    return exposed(signal.fftconvolve(light, star_psf(3), "same") + star_image(SHAPE, points))


def error(found, fwhm):
    one, other = stacked([found, star_psf(fwhm)])
    return abs(one - other).max() / other.max()


def test_a_few_stars_are_told_from_many_galaxies():
    result = deflou.restore(with_galaxies(4), "stars")
    assert error(result.psf, 3) < 0.05 and result.psf_grid is None
    assert "built from 4 of" in result.notes[0]
    found = result.job.plans[0].stars
    assert abs(found[np.argsort(found[:, 1])] - PLACES[:4]).max() < 0.1


def test_galaxies_alone_are_refused():
    with pytest.raises(InputError, match="fewer than three"):
        from_stars(with_galaxies(0))


def test_one_listed_star_is_enough():
    assert error(from_stars(with_galaxies(1), places=[PLACES[0] + 1.4]), 3) < 0.06


@pytest.mark.parametrize(
    ("places", "word"),
    [([[500, 20]], "no listed star"), ([[1, 2, 3]], "2 finite"), ([[4, 36]], "no listed")],
)
def test_a_list_without_a_usable_star_is_refused(places, word):
    with pytest.raises(InputError, match=word):
        deflou.restore(with_galaxies(1), Stars(places))


def test_stars_that_widen_across_the_field_give_a_grid():
    image = exposed(star_image(SHAPE, [(y, x, 5e4, 2.6 + x / 120) for y, x in PLACES]))
    result = deflou.restore(image, "stars")
    for x in (25, 100, 175):
        assert error(result.psf_grid.at(np.array([[100, x]]))[0], 2.6 + x / 120) < 0.07
    assert len(result.sources) == 36 and abs(result.sources["flux"] / 5e4 - 1).max() < 0.05
    assert deflou.restore(image, "stars", prior="gaussian").psf_grid is None


def test_stars_of_one_width_give_none():
    image = exposed(star_image(SHAPE, [(y, x, 5e4, 3) for y, x in PLACES]))
    assert deflou.restore(image, "stars").psf_grid is None


def test_a_family_is_fitted_to_the_stars_and_not_to_the_galaxies():
    result = deflou.restore(with_galaxies(4), "moffat")
    assert error(result.psf, 3) < 0.08 and "4 point sources" in result.notes[0]


def test_a_psf_is_never_narrowed_past_the_stars(monkeypatch):
    monkeypatch.setattr("deflou.restoration.choosing.fit_width", lambda *_: 0.6)
    image = exposed(star_image(SHAPE, [(y, x, 5e4, 3) for y, x in PLACES]))
    assert error(deflou.restore(image, star_psf(3)).psf, 3) < 1e-3
    assert error(deflou.restore(image, star_psf(3.6)).psf, 3) < 0.06
