"""The likelihood of a Gaussian model's two levels, reduced to two tables.

With precisions gx and ge, ``s = log(ge / gx)`` and ``t = |h|^2 sx / se``, a mode's variance is
``(se / ge) (1 + t e^s)``. Equation 7 of Harroué, Giovannelli and Pereyra then reads

    -2 log L = n log(2 pi / ge) + D(s) + ge Q(s),

where ``D = sum log(se (1 + t e^s))`` and ``Q = sum |y|^2 / (se (1 + t e^s))``. Both sums depend on
a mode only through ``log t``. The modes are spread once on a lattice in ``log t``, after which
each value of s costs two short dot products with fixed tables.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

from deflou.core.arrays import Array
from deflou.core.compiling import compiled

STEP = 0.25  # between the tabulated values of s
_SATURATED = 36  # beyond this value of |log t + s|, one term of 1 + t e^s is lost in rounding
_NEGLIGIBLE = 150  # log t is held within this of its largest value
_STENCIL = 8


@dataclass(frozen=True, eq=False)
class LevelLikelihood:
    """``D`` and ``log Q`` (the rows of `table`) at ``s = first + STEP * k``, for `size` modes."""

    first: float
    table: Array
    size: float

    @classmethod
    def of(
        cls, log_signal: Array, log_noise: Array, whitened: Array, count: Array
    ) -> LevelLikelihood:
        """Tabulate flat arrays of ``log(|h|^2 sx)``, ``log se``, ``|y|^2 / se`` and mode counts."""
        stride = 2 if len(count) < 10_000 else 4 if len(count) < 50_000 else 8
        log_t = log_signal - log_noise
        low, lattice = spread(log_t, count, whitened, STEP / stride)
        first, table = _tabulate(low, lattice, stride, _kernels(stride))
        table[0] += count @ log_noise
        return cls(first, table, float(count.sum()))

    @property
    def nodes(self) -> Array:
        return self.first + STEP * np.arange(self.table.shape[1])

    def __call__(self, log_object: Array, log_noise: Array) -> Array:
        """Return the log likelihood at these logs of the two precisions."""
        s = np.asarray(log_noise - log_object, float)
        d, log_q = _interpolate_all(self.table, self.first, s.ravel()).reshape(2, *s.shape)
        misfit = np.exp(np.minimum(log_noise + log_q, 600))
        log_likelihood: Array = -0.5 * (self.size * (np.log(2 * np.pi) - log_noise) + d + misfit)
        return log_likelihood


@cache
def _kernels(stride: int) -> Array:
    x = np.arange(-_SATURATED * stride / STEP, _SATURATED * stride / STEP + 1) * STEP / stride
    return np.array([np.logaddexp(0, x), expit(-x)])


@compiled(fastmath=True)
def spread(log_t: Array, count: Array, power: Array, step: float) -> tuple[float, Array]:
    """Return the lattice's first node, and the counts and powers spread on it by cubics."""
    top, bottom = -1e300, 1e300
    for value in log_t:
        top, bottom = max(top, value), min(bottom, value)
    bottom = max(bottom, top - _NEGLIGIBLE)
    low = bottom - 1.5 * step
    lattice = np.zeros((int((top - low) / step) + 4, 2))
    for i in range(len(log_t)):
        x = (max(log_t[i], bottom) - low) / step
        k = int(x)
        u = x - k
        a, b = u * (u - 1) / 6, (u + 1) * (u - 2) / 2
        for j, weight in enumerate((a * (2 - u), b * (u - 1), -b * u, a * (u + 1))):
            lattice[k - 1 + j, 0] += weight * count[i]
            lattice[k - 1 + j, 1] += weight * power[i]
    return low, lattice.T.copy()


@compiled(fastmath=True)
def _tabulate(low: float, lattice: Array, stride: int, kernels: Array) -> tuple[float, Array]:
    size = lattice.shape[1]
    half = kernels.shape[1] // 2
    step = STEP / stride
    reach = 26 * half // _SATURATED
    table = np.empty((2, (size + 2 * reach) // stride + 1))
    # Sums over the nodes on either side of the kernels' window, where they have simple forms.
    below = np.zeros(size + 1)
    above = np.zeros((3, size + 1))
    for i in range(size):
        below[i + 1] = below[i] + lattice[1, i]
        j = size - 1 - i
        above[0, j] = above[0, j + 1] + lattice[0, j]
        above[1, j] = above[1, j + 1] + lattice[0, j] * j
        above[2, j] = above[2, j + 1] * np.exp(-step) + lattice[1, j]
    for k in range(table.shape[1]):
        centre = size + reach - k * stride  # the node at which t e^s = 1
        start = min(max(centre - half, 0), size)
        stop = max(min(centre + half + 1, size), 0)
        d = step * (above[1, stop] - centre * above[0, stop])
        q = below[start] + above[2, stop] * np.exp(-step * max(stop - centre, 0))
        counts, powers = lattice[0, start:stop], lattice[1, start:stop]
        softplus = kernels[0, start - centre + half :]
        logistic = kernels[1, start - centre + half :]
        for i in range(stop - start):
            d += counts[i] * softplus[i]
            q += powers[i] * logistic[i]
        table[0, k] = d
        table[1, k] = np.log(max(q, 1e-300))
    return -low - (size + reach) * step, table


@compiled(fastmath=True)
def interpolate(table: Array, first: float, s: float) -> tuple[float, float]:
    """Return ``D(s)`` and ``log Q(s)``; both are straight lines beyond the table."""
    x, last = (s - first) / STEP, table.shape[1] - 1
    k = int(np.floor(x)) - _STENCIL // 2 + 1
    if k < 0 or k + _STENCIL > last:
        k = 0 if k < 0 else last - 1
        u = x - k
        d = table[0, k] * (1 - u) + table[0, k + 1] * u
        log_q = table[1, k] * (1 - u) + table[1, k + 1] * u
        return d, log_q
    d, log_q, total = 0.0, 0.0, 0.0
    for j, binomial in enumerate((1.0, -7.0, 21.0, -35.0, 35.0, -21.0, 7.0, -1.0)):
        gap = x - (k + j)
        weight = binomial / (gap if gap else 1e-30)  # Lagrange's formula, in barycentric form
        d = d + weight * table[0, k + j]
        log_q = log_q + weight * table[1, k + j]
        total = total + weight
    return d / total, log_q / total


@compiled()
def _interpolate_all(table: Array, first: float, s: Array) -> Array:
    values = np.empty((2, len(s)))
    for i in range(len(s)):
        values[0, i], values[1, i] = interpolate(table, first, s[i])
    return values
