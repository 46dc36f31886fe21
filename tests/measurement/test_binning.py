import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from deflou.core.splines import sampled
from deflou.measurement.binning import Binning
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Detector, Observation
from deflou.spectra import Coloured

POINT = np.ones((1, 1))


def binned(observation, noise, sides=(2, 2)):
    return Binning.of(Likelihood.of(observation, noise), sides)


@pytest.mark.parametrize("psf_shape", [(1, 1), (5, 7), (4, 6)])
def test_the_bins_psf_blurs_evenly_lit_bins_as_the_pixels_psf_does(psf_shape):
    rng = np.random.default_rng(0)
    psf, coarse = rng.random(psf_shape), np.pad(rng.random((4, 4)), 4)
    data = ndimage.convolve(np.kron(coarse, np.ones((2, 4))), psf)
    seen = binned(Observation(data, psf), Noise(1.0), (2, 4)).likelihood.observation
    assert_allclose(seen.data, ndimage.convolve(coarse, seen.psf), atol=1e-12)


def test_photons_with_holes_and_maps_scatter_in_bins_as_stated():
    rng, shape = np.random.default_rng(1), (401, 399)
    exposure, pedestal = rng.uniform(0.8, 1.2, shape), rng.uniform(2, 3, shape)
    bad = rng.random(shape) < 0.3
    data = (rng.poisson(4 * exposure + pedestal) - pedestal) / exposure
    seen = Observation(np.where(bad, 99, data), POINT, bad, detector=Detector(exposure, pedestal))
    bins = binned(seen, Noise.of_counts(0, 1)).likelihood
    pulls = (bins.data - 4) / np.sqrt(bins.variance(np.full(bins.data.shape, 4.0)))
    assert abs(pulls[~bins.bad].mean()) < 0.02
    assert pulls[~bins.bad].std() == pytest.approx(1, abs=0.02)


def test_correlated_noise_averages_out_less():
    rng, zeros = np.random.default_rng(2), np.zeros((256, 256))
    noise = Noise(4.0, colour=Coloured(0.2, 0.05))
    data = Likelihood.of(Observation(zeros, POINT), noise).draw_noise(zeros, rng)
    bins = binned(Observation(data, POINT), noise).likelihood
    assert bins.typical_variance == pytest.approx(bins.data.var(), rel=0.05)
    assert bins.typical_variance > 1.5 * noise.variance / 4


def test_pixels_that_are_too_sparse_give_no_bins():
    bad = np.ones((8, 8), bool)
    bad[::2, ::2] = False
    assert binned(Observation(np.zeros((8, 8)), POINT, bad), Noise(1.0)) is None


def test_a_ramp_in_bins_comes_back_in_place():
    ramp = np.add.outer(np.arange(40.0), 2 * np.arange(60.0))
    seen = Observation(ramp, POINT)
    bins = binned(seen, Noise(1.0))
    scene = bins.operator.frame.extend(bins.likelihood.data)
    found = seen.operator.frame.crop(bins.enlarged(scene, seen.operator.frame))
    assert_allclose(found[10:-10, 10:-10], ramp[10:-10, 10:-10], atol=0.01)


def test_a_mesh_is_sampled_as_scipy_samples_its_points():
    rng = np.random.default_rng(3)
    values, places = rng.random((7, 9)), [rng.uniform(-3, 12, n) for n in (5, 6)]
    mesh = np.meshgrid(*places, indexing="ij")
    assert_allclose(
        sampled(values, places), ndimage.map_coordinates(values, mesh, mode="grid-wrap")
    )
