import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize

from deflou.core.gains import blob
from deflou.core.grid import forward
from deflou.solvers.atoms import Atoms
from deflou.solvers.multiplicative import descend


def test_multiplicative_steps_reach_non_negative_least_squares():
    rng = np.random.default_rng(0)
    matrix, data = rng.normal(size=(30, 12)), rng.normal(size=30)
    gram = matrix.T @ matrix
    steps = descend(lambda x: (matrix.T @ data - gram @ x, abs(gram) @ x), np.ones(12), None)
    found = [next(steps).copy() for _ in range(1500)][-1]
    assert_allclose(found, optimize.nnls(matrix, data)[0], atol=1e-3)


def test_matching_is_the_adjoint_of_making_maps():
    rng, grid = np.random.default_rng(0), (12, 9)
    atoms = Atoms(grid, np.array([blob(width, grid) for width in (0, 1, 2)]), [1, 0, 1])
    amplitudes, maps = rng.normal(size=(3, *grid)), rng.normal(size=(2, *grid))
    matched = atoms.matched(forward(maps, 2))
    assert_allclose(np.vdot(atoms.maps(amplitudes), maps), np.vdot(amplitudes, matched))
