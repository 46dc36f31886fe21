import pickle
from dataclasses import dataclass

import astropy.units as u
import dask
import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import deflou
from deflou import restore, simulate
from deflou.evidence import fitting
from deflou.solvers import conjugate

pytestmark = pytest.mark.threaded

PSF = "gaussian:fwhm=3"
SMALL = simulate((40, 44), PSF, noise_std=2)
LARGE = simulate((300, 330), PSF, noise_std=2)
SOLVED = []


@dataclass(frozen=True)
class Counting(deflou.Prior):
    def posterior(self, operator, likelihood, rng):
        SOLVED.append(likelihood.data.shape)
        scene = operator.frame.extend(likelihood.data)
        return deflou.Posterior(scene, np.ones_like(scene))


def test_defects_do_not_depend_on_the_tiles():
    image = np.minimum(LARGE.image, np.quantile(LARGE.image, 0.97))
    image[100:200, 120:260] = 0
    whole, tiled = (restore(image, PSF, max_memory=m) for m in (None, 24 << 20))
    assert len(tiled.job.tasks) >= 4
    assert_array_equal(whole.mask, (image == 0) | (image == image.max()))
    assert_array_equal(tiled.mask, whole.mask)
    assert (abs(tiled.image - whole.image) < whole.std)[~whole.mask].all()


@pytest.mark.parametrize("prior", ["auto", "sparse", "gaussian", "mixture"])
def test_a_result_can_be_pickled_before_its_layers_are_used(prior):
    result = restore(SMALL.image * u.Jy, PSF, prior=prior)
    copy = pickle.loads(pickle.dumps(result))
    assert_array_equal([copy.image, copy.std], [result.image, result.std])
    assert copy.std.unit == u.Jy and copy.selection.summary() == result.selection.summary()


def test_the_other_results_can_be_pickled():
    selection = deflou.select_model(SMALL.image, PSF, priors=["powerlaw"], boundary="periodic")
    copy = pickle.loads(pickle.dumps(selection))
    assert_array_equal(copy.level_posterior([1], [0.25]), selection.level_posterior([1], [0.25]))
    separation = deflou.separate([SMALL.image], PSF, [[1]])
    assert_array_equal(pickle.loads(pickle.dumps(separation)).std, separation.std)


def test_no_tile_is_restored_twice():
    SOLVED.clear()
    result = restore(LARGE.image, PSF, prior=Counting(), max_memory=12 << 20)
    assert all(x.shape == LARGE.image.shape for x in (result.mask, result.residual, result.std))
    assert result.noise_std.min() > 0 and result.check().map.shape == LARGE.image.shape
    assert len(SOLVED) == len(result.job.tasks) >= 4


def test_lazy_layers_share_their_restoration_or_need_none():
    SOLVED.clear()
    lazy = restore(dask.array.from_array(LARGE.image), PSF, prior=Counting(), max_memory=12 << 20)
    dask.compute(lazy.mask, lazy.noise_std, scheduler="sync")
    assert not SOLVED
    dask.compute(lazy.image, lazy.std, lazy.residual, scheduler="sync")
    assert len(SOLVED) == np.prod(lazy.image.numblocks) >= 4


@pytest.mark.parametrize(
    "options",
    [{"prior": "tv"}, {"prior": "mixture"}, {"prior": "learned", "data_term": "divergence"}],
    ids=str,
)
def test_the_seed_decides_every_random_result(options):
    first, same, other = (restore(SMALL.image, PSF, rng=n, **options).image for n in (1, 1, 2))
    assert_array_equal(first, same)
    assert abs(first - other).max() > 1e-3


@pytest.mark.parametrize("prior", ["gaussian", "tv", "mixture"])
def test_samples_are_the_same_at_each_call(prior):
    result = restore(SMALL.image, PSF, prior=prior)
    draws = result.sample(3)
    assert_array_equal(result.sample(2), draws[:2])
    assert np.std(draws[0] - draws[1]) > result.std.mean() / 2


@pytest.mark.parametrize("prior", ["auto", "fluorescence", "gaussian"])
def test_a_static_sample_gets_one_model_and_does_not_flicker(prior):
    scene = simulate((96, 96), PSF, scene="fibres").truth
    frames = [
        simulate((96, 96), PSF, scene=scene, photon_noise=True, rng=t).image for t in range(6)
    ]
    result = restore(frames, PSF, prior=prior, channel_axis=0)
    assert len(set(result.model.bands)) == 1
    peaks = result.image[:, scene > 0.3 * scene.max()].mean(1)
    assert peaks.std() < 0.02 * peaks.mean()


def test_channels_with_other_noise_keep_their_own_model():
    frames = [simulate((96, 96), PSF, noise_std=std).image for std in (2, 2.6)]
    result = restore(frames, PSF, channel_axis=0)
    assert_allclose(result.noise_std.mean((1, 2)), [2, 2.6], rtol=0.05)


def test_fits_and_solves_that_stop_at_their_limit_are_reported(monkeypatch, command):
    monkeypatch.setattr(fitting, "MOST_STEPS", 1)
    monkeypatch.setattr(conjugate, "MOST_STEPS", 1)
    np.save("a.npy", simulate((96, 96), PSF, scene="stars", photon_noise=True).image)
    printed = command("restore", "a.npy", "--psf", PSF, "--prior", "gaussian", "-o", "b.npy")[1]
    assert "The fit of the noise did not converge" in printed
    assert "uneven noise did not converge" in printed


def test_a_prior_of_the_users_own_is_told_what_it_lacks():
    class Bare(deflou.Prior):
        def posterior(self, operator, likelihood, rng):
            return deflou.Posterior(operator.adjoint(likelihood.data))

    class OffGrid(deflou.Prior):
        def posterior(self, operator, likelihood, rng):
            return deflou.Posterior(likelihood.data)

    class Lost(deflou.Prior):
        def posterior(self, operator, likelihood, rng):
            return deflou.Posterior(np.full(operator.frame.grid, np.nan))

    with pytest.raises(deflou.InputError, match="lost prior gave NaN"):
        restore(SMALL.image, PSF, prior=Lost())
    with pytest.raises(deflou.InputError, match="bare prior gives no error bars"):
        _ = restore(SMALL.image, PSF, prior=Bare()).std
    with pytest.raises(deflou.InputError, match="operator's grid"):
        restore(SMALL.image, PSF, prior=OffGrid())
