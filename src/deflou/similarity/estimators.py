"""Entropy, cross-entropy, divergence and mutual information from nearest neighbours, in nats.

These are equations 8 to 10 of Anthoine and Barlaud, "Mesures de similarité entre images dans le
cadre des problèmes inverses", with the two sets, which the paper swaps, in their right places.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma, gammaln

from deflou.core.arrays import Array, real_array
from deflou.core.errors import InputError, require_count
from deflou.core.threads import parallel_map
from deflou.similarity.tree import Tree

_RESOLVED = 3e-5  # float32 serves while distances exceed this share of the coordinates


def entropy(p: ArrayLike, *, k: int = 3) -> float:
    """Estimate the differential entropy of the distribution behind the samples `p`.

    Parameters
    ----------
    p : array, shape (n, d) or (n,)
        Tied values are spread over the step between values, so that integers get their discrete
        entropy. The same goes for the other estimators.
    k : int
        Which nearest neighbour measures the density.

    Returns
    -------
    float
        In nats.

    References
    ----------
    Anthoine and Barlaud, "Mesures de similarité entre images dans le cadre des problèmes inverses".

    Examples
    --------
    >>> round(entropy(np.random.default_rng(0).uniform(0, np.e, 20_000)), 1)
    1.0
    """
    return float(entropy_terms(_checked(k, p=p)[0], k).mean())


def cross_entropy(p: ArrayLike, q: ArrayLike, *, k: int = 3) -> float:
    """Estimate the mean of ``-log q(x)`` over the samples `p`.

    Parameters
    ----------
    p, q : array, shape (n, d) or (n,)
        Samples; their numbers may differ.
    k : int
        Which nearest neighbour measures the density.

    Returns
    -------
    float
        In nats.

    References
    ----------
    Anthoine and Barlaud, "Mesures de similarité entre images dans le cadre des problèmes inverses".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> round(cross_entropy(rng.uniform(1, 2, 5000), rng.uniform(0, np.e, 20_000)), 1)
    1.0
    """
    a, b = _checked(k, p=p, q=q)
    paired = np.array_equal(p, q)
    (logs,) = _log_distances([a, b], [(1, paired)], k)
    return float(_surprise(logs, len(b) - paired, a.shape[1], k).mean())


def kl_divergence(p: ArrayLike, q: ArrayLike, *, k: int = 3, paired: bool = False) -> float:
    """Estimate the Kullback-Leibler divergence KL(p || q) from two sets of samples.

    It is too low where `p` is much wider than `q`, which has no samples there to measure by.

    Parameters
    ----------
    p, q : array, shape (n, d) or (n,)
        Samples; their numbers may differ.
    paired : bool
        Whether row i of each set is a view of the same thing; equal sets then give 0.
    k : int
        Which nearest neighbour measures the density.

    Returns
    -------
    float
        In nats.

    References
    ----------
    Anthoine and Barlaud, "Mesures de similarité entre images dans le cadre des problèmes inverses".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> round(kl_divergence(rng.normal(1, 1, 20_000), rng.normal(0, 1, 20_000)), 1)
    0.5
    """
    a, b = _checked(k, p=p, q=q)
    if paired and len(a) != len(b):
        raise InputError(f"paired samples must be equal in number, got {len(a)} and {len(b)}")
    return float(divergence_terms(a, b, k, paired or np.array_equal(a, b)).mean())


def mutual_information(a: ArrayLike, b: ArrayLike, *, k: int = 3) -> float:
    """Estimate the information that each row of `a` holds about that row of `b`.

    Parameters
    ----------
    a, b : array, shape (n, d) or (n,)
        Their dimensions may differ.
    k : int
        Which nearest neighbour measures the density.

    Returns
    -------
    float
        In nats.

    References
    ----------
    Anthoine and Barlaud, "Mesures de similarité entre images dans le cadre des problèmes inverses".

    Examples
    --------
    >>> a, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    >>> round(mutual_information(a, a + 0.4 * noise), 1)
    1.0
    """
    (x,) = _checked(k, a=a)
    (y,) = _checked(k, seed=1, b=b)
    if len(x) != len(y):
        raise InputError(f"a and b must have one row per sample, got {len(x)} and {len(y)}")
    return float(information_terms(x, y, k).mean())


def entropy_terms(p: Array, k: int) -> Array:
    """Return each sample's term; here and below, the samples are checked and free of ties."""
    return _surprise(_log_distances([p], [(0, True)], k)[0], len(p) - 1, p.shape[1], k)


def divergence_terms(p: Array, q: Array, k: int, paired: bool) -> Array:
    within, across = _log_distances([p, q], [(0, True), (1, paired)], k)
    terms: Array = np.log((len(q) - paired) / (len(p) - 1)) + p.shape[1] * (across - within)
    return terms


def symmetric_terms(p: Array, q: Array, k: int, paired: bool) -> Array:
    """Return the mean of both directions, in which the estimator's leading bias cancels."""
    forth = divergence_terms(p, q, k, paired)
    back = divergence_terms(q, p, k, paired)
    terms: Array = (forth + (back if paired else back.mean())) / 2
    return terms


def information_terms(a: Array, b: Array, k: int) -> Array:
    a, b = _standardised(a), _standardised(b)
    terms: Array = entropy_terms(a, k) + entropy_terms(b, k) - entropy_terms(np.hstack([a, b]), k)
    return terms


def _standardised(points: Array) -> Array:
    within_range = points / abs(points).max()
    return np.asarray((within_range - within_range.mean(0)) / (within_range.std(0) + 1e-300))


def _surprise(log_distances: Array, count: int, d: int, k: int) -> Array:
    ball = d / 2 * np.log(np.pi) - gammaln(d / 2 + 1)
    terms: Array = np.log(count) + ball - digamma(k) + d * log_distances
    return terms


def _log_distances(sets: list[Array], searches: Sequence[tuple[int, bool]], k: int) -> list[Array]:
    """Measure from the first set to its k-th neighbours in each set searched, paired or not."""
    centre = np.median(sets[0][:: len(sets[0]) // 1024 + 1], 0)
    moved = [points - centre for points in sets]
    unit = max(max(x.max(), -x.min()) for x in moved) or 1.0
    for x in moved:
        x /= unit
    sizes = np.sqrt(np.vecdot(moved[0], moved[0])) + 1e-12
    for dtype in (np.float32, np.float64):
        trees = parallel_map(partial(Tree.of, dtype=dtype), moved)
        found = [trees[i].nearest(trees[0], k, paired)[0] for i, paired in searches]
        if all((x > _RESOLVED * sizes).all() for x in found):
            break
    # A few ties that the survey of the values missed count as the nearest of the other points.
    return [np.log(np.maximum(x, np.min(x, where=x > 0, initial=1))) + np.log(unit) for x in found]


def value_step(values: Array) -> float:
    """Return the step between the values if some are tied, otherwise 0."""
    gaps = np.diff(np.sort(values))
    distinct = gaps[gaps > 0]
    if len(distinct) >= 0.998 * len(gaps):
        return 0.0
    return float(np.quantile(distinct, 0.1, method="lower")) if len(distinct) else 1.0


def _checked(k: int, seed: int = 0, **named: ArrayLike) -> list[Array]:
    """Return the sets as float arrays of shape (n, d), with ties spread out."""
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
    return distinct * 2 if same else distinct
