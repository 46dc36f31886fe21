import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import deflou
from deflou.similarity.chance import Chance

SCENE = deflou.simulate((80, 80), "gaussian:fwhm=1", noise_std=0).image
QUICK = {"points": 400, "weights": (1, 0.5)}


def exposures(rng):
    return rng.normal(SCENE, 3), rng.normal(SCENE, 3)


def textures(rng):
    return [ndimage.gaussian_filter(rng.normal(size=shape), 1) for shape in ((80, 80), (64, 110))]


@pytest.mark.parametrize("alike", [exposures, textures])
def test_images_that_differ_by_chance_have_even_p_values(alike):
    rng = np.random.default_rng(0)
    found = np.array([deflou.compare(*alike(rng), **QUICK).p_value for _ in range(30)])
    assert np.sum(found < 0.01) <= 2
    assert abs(found.mean() - 0.5) < 3 / np.sqrt(12 * 30)


@pytest.mark.parametrize("alike", [exposures, textures])
@pytest.mark.parametrize("measure", ["symmetric", "kl"])
def test_a_blur_stands_above_chance(alike, measure):
    a, b = alike(np.random.default_rng(0))
    found = deflou.compare(a, ndimage.gaussian_filter(b, 1), measure=measure, **QUICK)
    assert found.divergence > found.threshold and "the images differ" in found.verdict


def test_a_copy_shows_no_difference_whatever_becomes_of_it_later():
    copy = SCENE.copy()
    found = deflou.compare(SCENE, copy, **QUICK)
    copy *= 2
    found = pickle.loads(pickle.dumps(found))
    assert (found.threshold, found.p_value) == (0, 1) and "no difference" in found.verdict


def test_only_a_divergence_has_a_threshold():
    found = deflou.compare(*exposures(np.random.default_rng(0)), measure="entropy", **QUICK)
    assert found.threshold is None and found.p_value is None


def test_the_limit_is_exceeded_once_in_a_hundred_times():
    draws = np.random.default_rng(0).normal(size=(5000, 9))
    assert_allclose(np.mean([x[0] > Chance(x[1:]).limit for x in draws]), 0.01, atol=0.004)
    chance = Chance(draws[0])
    assert_allclose(chance.p_value(chance.limit), 0.01)
