import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

import deflou
from deflou.checking import data_term
from deflou.checking.data_term import Objective
from deflou.measurement.likelihoods import GaussianLikelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.priors.field import GaussianField
from deflou.similarity import gradient
from deflou.spectra import PowerLaw

TERMS = list(data_term.WEIGHTS)
SHAPE = (29, 31)


def objective(name, hidden=0.0):
    """A Gaussian problem with holes and uneven noise, about its exact minimum."""
    rng = np.random.default_rng(0)
    psf = rng.random((3, 3))
    variance, bad = rng.uniform(0.5, 2, SHAPE), rng.random(SHAPE) < 0.05
    observation = Observation(np.zeros(SHAPE), psf / psf.sum(), bad, variance)
    likelihood = GaussianLikelihood(observation, Noise(1.0, mapped=True))
    operator, frame = observation.operator, observation.operator.frame
    system = GaussianField(PowerLaw(2, 0.1), 1.0).system(operator, likelihood)
    scene = system.draw(np.minimum(system.prior, 100), rng)
    data = operator.forward(scene[0]) + np.sqrt(variance) * rng.normal(size=SHAPE)
    start = system.mean(frame.extend(data)[None], tolerance=1e-14)
    likelihood = likelihood.with_data(np.where(bad, hidden, data))
    return Objective(name, system, frame, [likelihood], start, rng)


def test_the_distances_match_a_search_of_all_pairs():
    points, queries = np.random.default_rng(0).normal(size=(2, 200, 6))
    distances = distance.cdist(queries, points) + np.diag([np.inf] * 200)
    expected = np.log(np.sort(distances)[:, gradient._K - 1]).mean()
    assert_allclose(gradient._log_distances(points, queries)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("name", TERMS)
def test_the_gradient_matches_finite_differences(name):
    problem = objective(name)
    change, direction = 0.1 * np.random.default_rng(1).normal(size=(2, *problem.start.shape))
    ahead, behind = (problem.at(change + h * direction).value for h in (1e-6, -1e-6))
    slope = np.vdot(problem.at(change).gradient, direction)
    assert_allclose((ahead - behind) / 2e-6, slope, rtol=1e-3)


def test_without_the_measure_it_is_the_gaussian_posterior():
    problem = objective("entropy")
    problem.weight = 0.0
    change = np.random.default_rng(1).normal(size=problem.start.shape)
    change -= change.mean()

    def stated(scene):
        system, grid = problem.system, problem.system.grid
        moved = problem.frame.crop(system.blur(scene - problem.start)) / problem.stds
        modes = np.fft.rfftn(scene[0])
        prior = np.vdot(scene[0], np.fft.irfftn(modes / system.prior[0], grid, (0, 1)))
        return (np.sum((problem.residual - moved)[problem.good] ** 2) + prior) / 2

    found = problem.at(change).value - problem.at(0 * change).value
    assert_allclose(found, stated(problem.start + change) - stated(problem.start), rtol=1e-4)


@pytest.mark.parametrize("name", TERMS)
def test_the_objective_falls_and_stays_down(name):
    problem = objective(name)
    change = problem.minimum([1]) - problem.start
    first, last = problem.at(0 * change).value, problem.at(change).value
    assert last < first - 1
    # A mere nudge in the right direction would gain more by going on.
    assert min(problem.at(factor * change).value for factor in (0.5, 1.5, 2)) > last
    assert (problem.start + change).min() >= problem.start.min()


@pytest.mark.parametrize("name", TERMS)
def test_bad_pixels_have_no_say(name):
    first, second = (objective(name, hidden) for hidden in (0.0, 1e6))
    change = np.random.default_rng(1).normal(size=first.start.shape)
    assert first.at(change).value == second.at(change).value
    assert_array_equal(first.at(change).gradient, second.at(change).gradient)


def test_light_stays_positive_in_photon_noise():
    data = deflou.simulate((40, 40), "gaussian:fwhm=3", scene="fibres", photon_noise=True)
    plain, moved = (
        deflou.restore(data.image, data.psf, prior="fluorescence", data_term=name).image
        for name in ("quadratic", "entropy")
    )
    assert moved.min() >= 0 and not np.array_equal(moved, plain)
    assert np.std(moved - data.truth) < 1.05 * np.std(plain - data.truth)


def test_a_separation_takes_a_data_term():
    sky = deflou.simulate_sky(32)
    plain, moved = (
        deflou.separate(sky.bands, sky.psfs, sky.mixing, data_term=name)
        for name in ("quadratic", "divergence")
    )
    change = abs(moved.components - plain.components) / plain.std
    assert 0 < np.median(change) < 1
