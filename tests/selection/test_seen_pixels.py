import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

from deflou.core.gains import squared, transfer
from deflou.core.grid import Frame, filtered, inverse, spectral_mean
from deflou.evidence.strips import Strip
from deflou.measurement.observation import margins
from deflou.psf import Gaussian
from deflou.selection import seen_pixels
from deflou.selection.seen_pixels import SeenPixels
from deflou.spectra import PowerLaw


def between(lags, marked):
    """The stationary matrix between the marked pixels."""
    return lags[tuple(x[:, None] - x for x in np.nonzero(marked))]


@pytest.mark.parametrize(("grid", "axis"), [((17,), 0), ((9, 8), 0), ((8, 9), 1), ((5, 7, 6), 1)])
def test_a_strip_is_solved_exactly(grid, axis):
    rng = np.random.default_rng(0)
    lags = inverse(squared(transfer(rng.random((3,) * len(grid)), grid)) + 0.1 + 0j, grid)
    lines = np.arange(-2, 3) % grid[axis]
    marked = np.isin(np.indices(grid)[axis], lines)
    target, found = rng.normal(size=grid), np.zeros(grid)
    Strip(lags, axis, lines).add_solution(target, found)
    assert_allclose(between(lags, marked) @ found[marked], target[marked], atol=1e-6)
    assert not found[~marked].any()


def excess_of(case, shape, rng):
    if case == "map":
        return rng.uniform(0, 3, shape)
    missing = {
        "edges": np.zeros(shape, bool),
        "holes": rng.random(shape) < 0.02,
        "cut corner": sum(np.indices(shape)) < 0.6 * shape[0],
    }
    return np.where(missing[case], np.inf, 0)


@pytest.mark.parametrize("with_mean", [False, True])
@pytest.mark.parametrize("case", ["edges", "holes", "map", "cut corner"])
@pytest.mark.parametrize("shape", [(300,), (33, 30), (9, 10, 11)])
def test_the_sums_match_dense_algebra_within_their_error(shape, case, with_mean, monkeypatch):
    monkeypatch.setattr(seen_pixels, "_WHOLE", 0)
    rng = np.random.default_rng(0)
    psf = Gaussian(3, ratio=0.6, angle=30).array(shape)
    frame = Frame.around(shape, margins(psf))
    signal = squared(transfer(psf, frame.grid)) * PowerLaw(2.5, 0.03).on(frame.grid)
    spectrum = 1 + 300 * signal / spectral_mean(signal, frame.grid)
    data = filtered(rng.normal(size=frame.grid), np.sqrt(spectrum), frame.grid)
    excess = frame.pad(excess_of(case, shape, rng), np.inf)
    seen = np.isfinite(excess)

    covariance = between(inverse(spectrum + 0j, frame.grid), seen) + np.diag(excess[seen])
    determinant, form = oracles.gaussian_sums(data[seen], covariance, with_mean)
    found = SeenPixels(frame.crop(data), frame, excess, with_mean, 0).sums(spectrum)
    assert_allclose(np.exp(found.log_form), form, atol=0.2)
    assert abs(found.determinant - determinant) < 1 + 3 * found.error
    assert found.error < (0.002 if case == "edges" else 0.05) * seen.sum()
