import numpy as np
import pytest
from oracles import star_image, star_psf
from scipy import signal

from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.points.star_field import StarField


@pytest.mark.parametrize("radius", [25, 45])
def test_a_filament_gives_no_candidates_but_a_star_on_it_does(radius):
    ring = np.exp(-2 * (np.hypot(*(np.indices((128, 128)) - 64)) - radius) ** 2)
    star = star_image((128, 128), [(64, 64 + radius, 1000, 3)])
    light = star + signal.fftconvolve(100 * ring, star_psf(3), "same")
    seen = Observation(np.random.default_rng(0).normal(light), star_psf(3))
    peaks = StarField(Likelihood.of(seen, Noise(1.0))).peaks(5)
    assert peaks.tolist() == [[64, 64 + radius]]
