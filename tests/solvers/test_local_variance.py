import numpy as np
import oracles
import pytest
from scipy import ndimage

from deflou.core.gains import transfer
from deflou.core.grid import Frame
from deflou.psf import Gaussian
from deflou.solvers import local_variance
from deflou.solvers.system import System
from deflou.spectra import PowerLaw, White


@pytest.mark.parametrize("grid", [(900,), (30, 32), (8, 11, 12)])
@pytest.mark.parametrize("most_draws", [1, 12])
def test_local_errors_are_near_those_of_dense_algebra(grid, most_draws, monkeypatch):
    monkeypatch.setattr(local_variance, "STD_SAMPLES", most_draws)
    rng, psf, scene = (
        np.random.default_rng(0),
        Gaussian(2).array((3,) * len(grid)),
        PowerLaw(3, 0.05),
    )
    swell = ndimage.gaussian_filter(rng.normal(size=grid), 3, mode="wrap")
    excess = np.exp(1.5 * swell / swell.std())
    excess[..., 4:7] = excess[rng.random(grid) < 0.1] = np.inf
    prior = oracles.covariance(oracles.full_spectrum(scene, grid))
    blur = oracles.blur_matrix(psf, grid)
    level = 300 / prior[0, 0]
    information = blur.T / (1 + excess.ravel()) @ blur
    wanted = np.sqrt(np.diag(np.linalg.inv(np.linalg.inv(level * prior) + information)))

    spectra = transfer(psf, grid), White().on(grid), level * scene.on(grid)
    system = System(grid, *(np.array([x]) for x in spectra), excess[None])
    ratios = local_variance.local_std(system, Frame(grid, grid), rng).ravel() / wanted
    assert wanted.max() > 1.2 * wanted.min()
    assert np.median(ratios) == pytest.approx(1, abs=0.06 if most_draws > 1 else 0.1)
    assert np.quantile(abs(ratios - 1), 0.95) < 0.2
