"""The device here refuses to become a NumPy array, as a GPU's does."""

import array_api_strict
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import deflou
from deflou import restore
from deflou.core.arrays import host
from deflou.priors import learned, network

DEVICE = array_api_strict.Device("device1")
PSF = "gaussian:fwhm=3"
IMAGE = deflou.simulate((48, 54), PSF, photon_noise=True, noise_std=2).image
RNG = np.random.default_rng(0)
GRID = deflou.psf.Grid([[deflou.psf.Gaussian(width).array((6, 6)) for width in (2.8, 3.2)]])
CASES = {
    "edges": (IMAGE, PSF, {}),
    "periodic": (IMAGE, PSF, {"boundary": "periodic"}),
    "saturated": (np.minimum(IMAGE, 150), PSF, {"saturation": 150}),
    "holes": (IMAGE, PSF, {"mask": RNG.random(IMAGE.shape) < 0.1}),
    "exposure": (IMAGE, PSF, {"exposure": RNG.uniform(0.98, 1.02, IMAGE.shape)}),
    "variance": (IMAGE, PSF, {"variance": RNG.uniform(50, 150, IMAGE.shape)}),
    "grid": (IMAGE, GRID, {}),
    "faint": (RNG.poisson(0.3, IMAGE.shape).astype(np.float32), PSF, {}),
    "signal": (deflou.simulate((300,), PSF).image, PSF, {}),
    "volume": (deflou.simulate((8, 24, 24), PSF).image, PSF, {}),
}


def on_device(values):
    return array_api_strict.asarray(values, device=DEVICE)


def assert_alike(found, wanted):
    """The network's bytes turn any other rounding into a small share of `std`."""
    assert np.nanmean(abs(found - wanted.image) / wanted.std) < 0.1


@pytest.mark.parametrize("case", CASES)
def test_the_default_iterates_on_the_device(case, monkeypatch):
    image, psf, options = CASES[case]
    wanted, unroll, scenes = restore(image, psf, **options), learned.unroll, []

    def watched(*arguments):
        scenes.append(unroll(*arguments))
        return scenes[-1]

    monkeypatch.setattr(learned, "unroll", watched)
    result = restore(on_device(image), psf, **options)
    assert scenes[-1].device == result.image.device == result.std.device == DEVICE
    assert_alike(host(result.image), wanted)


def test_the_gaussian_solve_stays_on_the_device():
    result = restore(on_device(IMAGE), PSF, prior="gaussian")
    assert result.image.device == result.std.device == DEVICE
    assert_allclose(host(result.image), restore(IMAGE, PSF, prior="gaussian").image, atol=0.02)
    white = restore(on_device(IMAGE), PSF, prior="gaussian", noise="white")
    _, piece = next(white.job.pieces())
    operator, likelihood, _ = piece.solve()
    assert piece.plan.prior.posterior(operator, likelihood, None).scene.device == DEVICE


def test_a_gpu_provider_comes_first_and_its_floats_agree_with_the_bytes(monkeypatch):
    wanted, session, asked = restore(IMAGE, PSF), onnxruntime.InferenceSession, []

    def in_floats(graph, options, providers):
        asked.append(providers)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return session(graph, options, providers=["CPUExecutionProvider"])

    installed = ["AzureExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: installed)
    monkeypatch.setattr(onnxruntime, "InferenceSession", in_floats)
    monkeypatch.setattr(network, "_session", network._session.__wrapped__)
    assert_alike(restore(IMAGE, PSF).image, wanted)
    assert asked[-1] == installed[1:]
