import numpy as np
from numpy.testing import assert_allclose

from deflou.core.gains import blob
from deflou.separation.cross_spectra import CrossSpectra
from deflou.separation.power_fit import Powers, _Whittle


def test_the_score_is_the_likelihoods_derivative():
    rng, grid = np.random.default_rng(0), (24, 20)
    cross = CrossSpectra(np.ones(grid), grid, np.array([blob(w, grid) + 0j for w in (0.6, 1, 1.5)]))
    seen = cross.covariances(rng.normal(size=(3, *grid)))
    noise, sources = rng.uniform(0.5, 1, (len(seen), 3)), rng.random((len(seen), 2))
    whittle = _Whittle(
        Powers(cross, cross.count, seen, noise, sources), rng.normal(size=(3, 2)), True
    )
    point = rng.uniform(0.01, 0.2, whittle.size)
    score, _ = whittle._slopes(point, whittle._evaluate(point)[0])
    steps = 1e-6 * np.eye(whittle.size)
    changes = [whittle._evaluate(point + h)[1] - whittle._evaluate(point - h)[1] for h in steps]
    assert_allclose(score, np.array(changes) / 2e-6, rtol=1e-4, atol=1e-4)
