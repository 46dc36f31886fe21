"""Entropy, cross-entropy, divergence and mutual information from nearest neighbours, in nats.

These are equations 8 to 10 of Anthoine and Barlaud, "Mesures de similarité entre images dans le
cadre des problèmes inverses", with the two sets, which the paper swaps, in their right places.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from deflou.core.arrays import Array, real_array
from deflou.core.errors import InputError, require_count
from deflou.core.threads import parallel_map
from deflou.similarity.tree import Tree

_RESOLVED = 3e-5  # float32 serves while distances exceed this share of the coordinates


def entropy(p: Any, *, k: int = 3) -> float:
    """The differential entropy of the distribution behind the samples `p`.

    Parameters
    ----------
    p : array, shape (n, d) or (n,)
        Tied values are spread over the step between values, so that integers get their discrete
        entropy. The same goes for the other estimators.
    k : int
        Which nearest neighbour measures the density.

    Examples
    --------
    >>> round(entropy(np.random.default_rng(0).uniform(0, np.e, 20_000)), 1)
    1.0
    """
    return float(entropy_terms(_checked(k, p=p)[0], k).mean())


def cross_entropy(p: Any, q: Any, *, k: int = 3) -> float:
    """The mean of ``-log q(x)`` over the samples `p`; both have the shape (n, d), for any n."""
    (a, b), paired = _checked(k, p=p, q=q), np.array_equal(p, q)
    (logs,) = _log_distances([a, b], [(1, paired)], k)
    return float(_surprise(logs, len(b) - paired, a.shape[1], k).mean())


def kl_divergence(p: Any, q: Any, *, k: int = 3, paired: bool = False) -> float:
    """The Kullback-Leibler divergence KL(p || q) between two sets of samples of shape (n, d).

    Set `paired` if row i of each set is a view of the same thing; the estimate is then 0 for equal
    sets. It is too low where `p` is much wider than `q`, which has no samples there to measure by.
    """
    a, b = _checked(k, p=p, q=q)
    if paired and len(a) != len(b):
        raise InputError(f"paired samples must be equal in number, got {len(a)} and {len(b)}")
    return float(divergence_terms(a, b, k, paired or np.array_equal(a, b)).mean())


def mutual_information(a: Any, b: Any, *, k: int = 3) -> float:
    """The information that `a`, of shape (n, d1), holds about `b`, of shape (n, d2), row by row."""
    (x,), (y,) = _checked(k, a=a), _checked(k, 1, b=b)
    if len(x) != len(y):
        raise InputError(f"a and b must have one row per sample, got {len(x)} and {len(y)}")
    return float(information_terms(x, y, k).mean())


def entropy_terms(p: Array, k: int) -> Array:
    """Each sample's term in the mean; here and below, the samples are checked and free of ties."""
    return _surprise(_log_distances([p], [(0, True)], k)[0], len(p) - 1, p.shape[1], k)


def divergence_terms(p: Array, q: Array, k: int, paired: bool) -> Array:
    within, across = _log_distances([p, q], [(0, True), (1, paired)], k)
    return np.log((len(q) - paired) / (len(p) - 1)) + p.shape[1] * (across - within)


def symmetric_terms(p: Array, q: Array, k: int, paired: bool) -> Array:
    """The mean of both directions, in which the estimator's leading bias cancels."""
    forth, back = divergence_terms(p, q, k, paired), divergence_terms(q, p, k, paired)
    return (forth + (back if paired else back.mean())) / 2


def information_terms(a: Array, b: Array, k: int) -> Array:
    a, b = ((x - x.mean(0)) / (x.std(0) + 1e-300) for x in (a / abs(a).max(), b / abs(b).max()))
    return entropy_terms(a, k) + entropy_terms(b, k) - entropy_terms(np.hstack([a, b]), k)


def _surprise(log_distances: Array, count: int, d: int, k: int) -> Array:
    ball = d / 2 * np.log(np.pi) - gammaln(d / 2 + 1)
    return np.log(count) + ball - digamma(k) + d * log_distances


def _log_distances(sets: list[Array], searches: Sequence[tuple[int, bool]], k: int) -> list[Array]:
    """From the first set to its k-th neighbours in each set that is searched, paired or not."""
    centre = np.median(sets[0][:: len(sets[0]) // 1024 + 1], 0)
    moved = [points - centre for points in sets]
    unit = max(max(x.max(), -x.min()) for x in moved) or 1.0
    for x in moved:
        x /= unit
    sizes = np.sqrt(np.vecdot(moved[0], moved[0])) + 1e-12
    for dtype in (np.float32, np.float64):
        trees = parallel_map(lambda x, dtype=dtype: Tree.of(x, dtype), moved)  # type: ignore[misc]
        found = [trees[i].nearest(trees[0], k, paired)[0] for i, paired in searches]
        if all((x > _RESOLVED * sizes).all() for x in found):
            break
    # A few ties that the survey of the values missed count as the nearest of the other points.
    return [np.log(np.maximum(x, np.min(x, where=x > 0, initial=1))) + np.log(unit) for x in found]


def value_step(values: Array) -> float:
    """The step between the values if some are tied, otherwise 0."""
    gaps = np.diff(np.sort(values))
    distinct = gaps[gaps > 0]
    if len(distinct) >= 0.998 * len(gaps):
        return 0.0
    return float(np.quantile(distinct, 0.1, method="lower")) if len(distinct) else 1.0


def _checked(k: int, seed: int = 0, **named: Any) -> list[Array]:
    """As float arrays of shape (n, d), with ties spread out."""
    require_count("k", k)
    sets = []
    for name, values in named.items():
        x = real_array(values, name).astype(float, copy=False)
        x = x[:, None] if x.ndim == 1 else x
        if x.ndim != 2 or len(x) <= k:
            raise InputError(f"{name} must have the shape (n, d) with n > k = {k}, got {x.shape}")
        if not np.isfinite(x).all() or np.ma.is_masked(values):
            raise InputError(f"{name} holds NaN, infinite or masked values")
        sets.append(x)
    if sets[0].shape[1] != sets[-1].shape[1]:
        raise InputError(f"p and q must have one dimension, got {[x.shape[1] for x in sets]}")
    same = len(sets) == 2 and np.array_equal(sets[0], sets[1])
    distinct = sets[:1] if same else sets
    survey = np.vstack([x[:: len(x) // 8192 + 1] for x in distinct])
    steps = np.array([value_step(column) for column in survey.T])
    if steps.any():
        rng = np.random.default_rng([seed, 1 << 40])
        distinct = [x + steps * rng.uniform(-0.5, 0.5, x.shape) for x in distinct]
    return distinct * (1 + same)
