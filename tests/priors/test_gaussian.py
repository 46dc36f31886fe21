import numpy as np
import pytest
from numpy.testing import assert_allclose

import deflou
from deflou.priors import gaussian


@pytest.mark.parametrize("shape", [(6000,), (260, 200), (12, 60, 70)])
def test_the_errors_of_a_small_frame_are_those_of_the_whole(shape, monkeypatch):
    data = deflou.simulate(shape, "gaussian:fwhm=3", noise_std=3)
    quick = deflou.restore(data.image, data.psf, prior="gaussian").std
    monkeypatch.setitem(gaussian._SIDES, len(shape), max(shape))
    whole = deflou.restore(data.image, data.psf, prior="gaussian").std
    assert quick.max() > 1.05 * quick.min()
    assert_allclose(quick.mean(), whole.mean(), rtol=0.01)
    assert np.quantile(abs(quick / whole - 1), 0.99) < 0.15  # both are sampled near the edges
