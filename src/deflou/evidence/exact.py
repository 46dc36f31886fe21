"""The evidence with both levels integrated out.

At a fixed ratio of the two precisions, the integral over the noise's is an incomplete gamma
function, for every `LevelPrior`. Adaptive quadrature takes the one dimension that remains.

The compiled functions receive the priors as rows of (shape, rate, log low, log high).
"""

from math import exp, expm1, lgamma, log, sqrt

import numpy as np

from deflou.core.arrays import Array
from deflou.core.compiling import compiled
from deflou.evidence.levels import Levels
from deflou.evidence.tables import STEP, LevelLikelihood, interpolate

_DEPTH = 22.0  # nats below the peak at which the integrand is dropped
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_Model = tuple[Array, float, float, Array]  # the table, its first s, the size, the priors


def integrate(likelihood: LevelLikelihood, priors: Levels) -> tuple[float, Array]:
    """Return the log evidence, and the logs of the two precisions at the posterior's peak."""
    rows = np.array([(p.shape, p.rate, *p.log_bounds) for p in priors], float)
    total, s, u = _integrate((likelihood.table, likelihood.first, likelihood.size, rows))
    constant = likelihood.size / 2 * log(2 * np.pi) + priors[0].log_mass + priors[1].log_mass
    return total - constant, np.array([u - s, u])


@compiled()
def _slice(model: _Model, s: float, integrated: bool) -> tuple[float, float]:
    """Return the log integrand at `s`, at its best or integrated over u = log ge; and that u."""
    table, first, size, priors = model
    low = max(priors[1, 2], priors[0, 2] + s)
    high = min(priors[1, 3], priors[0, 3] + s)
    if low >= high:
        return -1e300, high
    d, log_q = interpolate(table, first, s)
    a = size / 2 + priors[0, 0] + priors[1, 0]
    b = exp(log_q) / 2 + priors[1, 1] + (priors[0, 1] * exp(-s) if priors[0, 1] else 0) + 1e-300
    u = min(max(log(a / b), low), high)
    c = b * exp(u)
    base = -d / 2 - priors[0, 0] * s
    if not integrated:
        return base + a * u - c, u
    # About u, the log integrand falls by c (e^v - 1) - a v.
    width = sqrt(2 * _DEPTH / a)
    left = -width - _DEPTH / a
    right = sqrt(2 * _DEPTH / max(c, a))
    if u + left > low and u + right < high:
        return base + lgamma(a) - a * log(b), u
    if c < a:
        left = max(left, -_DEPTH / (a - c + 1e-300))
    else:
        right = min(right, _DEPTH / (c - a + 1e-300))
    left = max(left, low - u)
    right = min(right, high - u)
    total = 0.0
    for i in range(len(_NODES)):
        v = left + (right - left) * (_NODES[i] + 1) / 2
        total += _WEIGHTS[i] * exp(min(a * v - c * expm1(v), 0.0))
    return base + a * u - c + log(total * (right - left) / 2 + 1e-300), u


@compiled()
def _bracket(model: _Model) -> tuple[float, float, float]:
    """Return the interval of s that holds the mass, and the peak."""
    table, first, _, priors = model
    low = max(first - 150, priors[1, 2] - priors[0, 3])
    high = min(first + STEP * table.shape[1] + 150, priors[1, 3] - priors[0, 2])
    if low >= high:
        low = priors[1, 2] - priors[0, 3]
        high = priors[1, 3] - priors[0, 2]
    count, peak = max(int(high - low) // 3, 24), low
    for _ in range(40):
        step = (high - low) / count
        values = np.empty(count)
        for i in range(count):
            values[i] = _slice(model, low + (i + 0.5) * step, False)[0]
        best, start, stop = values.argmax(), count, 0
        for i in range(count):
            if values[i] >= values[best] - _DEPTH:
                start, stop = min(start, i), i + 1
        peak = low + (best + 0.5) * step
        low, high = low + max(start - 0.5, 0) * step, low + min(stop + 0.5, count) * step
        if stop - start > 8 or step < 1e-12:
            break
        count = 24
    return low, high, peak


@compiled()
def _integrate(model: _Model) -> tuple[float, float, float]:
    low, high, peak = _bracket(model)
    priors, panels = model[3], 8
    top, u = _slice(model, peak, True)
    edges = np.empty(panels + 3)
    for i in range(panels + 1):
        edges[i] = low + (high - low) * i / panels
    for side in (2, 3):  # the integrand has a kink at two corners of the priors' box
        edges[panels + side - 1] = min(max(priors[1, side] - priors[0, side], low), high)
    edges.sort()

    def density(s: float) -> float:
        return exp(min(_slice(model, s, True)[0] - top, 300.0))

    total, tolerance = 0.0, 2e-5 * (high - low)
    for i in range(len(edges) - 1):
        a, b = edges[i], edges[i + 1]
        stack = [(a, b, density(a), density((a + b) / 2), density(b), 0)]
        while stack:
            a, b, fa, fm, fb, depth = stack.pop()
            left = density((3 * a + b) / 4)
            right = density((a + 3 * b) / 4)
            coarse = (b - a) * (fa + 4 * fm + fb) / 6
            fine = (b - a) * (fa + 4 * left + 2 * fm + 4 * right + fb) / 12
            if abs(fine - coarse) <= max(tolerance / 4, 1e-4 * fine) or depth > 9:
                total += fine + (fine - coarse) / 15
            else:
                stack.append((a, (a + b) / 2, fa, left, fm, depth + 1))
                stack.append(((a + b) / 2, b, fm, right, fb, depth + 1))
    return top + log(total + 1e-300), peak, u
