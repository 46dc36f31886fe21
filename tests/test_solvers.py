import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize

from deflou.core.gains import transfer
from deflou.core.grid import filtered
from deflou.solvers.multiplicative import descend
from deflou.solvers.system import System
from deflou.spectra import Coloured, PowerLaw

GRIDS = [(11,), (6, 5), (4, 3, 6)]


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("side", [1, 2, 3, 14])
def test_transfer_is_the_dense_convolution(grid, side):
    rng = np.random.default_rng(0)
    psf, x = rng.random((side,) * len(grid)), rng.normal(size=grid)
    assert_allclose(
        filtered(x, transfer(psf, grid), grid).ravel(),
        oracles.blur_matrix(psf, grid) @ x.ravel(),
        atol=1e-9,
    )


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_conjugate_gain_is_the_adjoint(grid, dtype):
    x, y, psf = np.random.default_rng(0).random((3, *grid)).astype(dtype)
    gain = transfer(psf, grid, dtype)
    assert filtered(x, gain, grid).dtype == dtype
    assert_allclose(
        np.vdot(filtered(x, gain, grid), y), np.vdot(x, filtered(y, gain.conj(), grid)), 1e-5
    )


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


def test_multiplicative_steps_reach_non_negative_least_squares():
    rng = np.random.default_rng(0)
    matrix, data = rng.normal(size=(30, 12)), rng.normal(size=30)
    gram = matrix.T @ matrix
    steps = descend(lambda x: (matrix.T @ data - gram @ x, abs(gram) @ x), np.ones(12), None)
    found = [next(steps).copy() for _ in range(1500)][-1]
    assert_allclose(found, optimize.nnls(matrix, data)[0], atol=1e-3)
