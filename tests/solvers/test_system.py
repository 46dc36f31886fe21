import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from deflou import ConvergenceWarning
from deflou.core.gains import transfer
from deflou.solvers import conjugate
from deflou.solvers.system import System
from deflou.spectra import Coloured, PowerLaw

GRIDS = [(11,), (6, 5), (4, 3, 6)]


def problem(grid, mixing):
    """A system with holes and uneven noise, its data, and the dense posterior."""
    rng, matrix = np.random.default_rng(1), np.ones((1, 1)) if mixing is None else mixing
    psfs = rng.random((len(matrix), *[3] * len(grid))) / 3 ** len(grid)
    scenes, colour = [PowerLaw(1 + m, 0.3) for m in range(matrix.shape[1])], Coloured(0.2, 0.3)
    excess = rng.choice([0, 0.5, np.inf], (len(matrix), *grid), p=[0.6, 0.2, 0.2])
    gains = np.array([transfer(h, grid) for h in psfs])
    noise = np.array([colour.on(grid)] * len(matrix))
    system = System(grid, gains, noise, np.array([s.on(grid) for s in scenes]), excess, mixing)
    data, seen = rng.normal(size=excess.shape), np.isfinite(excess).ravel()

    forward = np.vstack(
        [np.kron(row, oracles.blur_matrix(h, grid)) for row, h in zip(matrix, psfs, strict=True)]
    )[seen]
    prior = linalg.block_diag(*(oracles.covariance(oracles.full_spectrum(s, grid)) for s in scenes))
    noise = np.kron(np.eye(len(matrix)), oracles.covariance(oracles.full_spectrum(colour, grid)))
    noise = noise[np.ix_(seen, seen)] + np.diag(excess.ravel()[seen])
    wiener = prior @ forward.T @ np.linalg.inv(forward @ prior @ forward.T + noise)
    return system, data, wiener @ data.ravel()[seen], np.diag(prior - wiener @ forward @ prior)


MIXINGS = [
    None,
    np.array([[1.0, 0.2], [0.5, -1], [0.3, 2]]),
    np.array([[1.0, 0.2, 1], [0.5, -1, 0]]),
]


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("mixing", MIXINGS)
def test_the_posterior_mean_matches_dense_algebra(grid, mixing):
    system, data, mean, _ = problem(grid, mixing)
    assert_allclose(system.mean(data, tolerance=1e-16).ravel(), mean, atol=1e-6)


@pytest.mark.parametrize("mixing", MIXINGS[:2])
def test_error_bars_and_draws_match_dense_algebra(mixing):
    system, _, _, variance = problem((8, 7), mixing)
    rng = np.random.default_rng(0)
    assert_allclose(system.std(rng, 300).ravel() ** 2, variance, rtol=0.15)
    assert_allclose(np.var([system.error(rng) for _ in range(600)], 0).ravel(), variance, rtol=0.25)


def test_a_solve_that_reaches_its_limit_says_so(monkeypatch):
    system, data, _, _ = problem((8, 7), None)
    monkeypatch.setattr(conjugate, "MOST_STEPS", 2)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        system.mean(data, tolerance=1e-16)
