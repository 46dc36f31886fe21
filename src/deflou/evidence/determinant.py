"""The log-determinant of a matrix known only by its products, by stochastic Lanczos quadrature."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh_tridiagonal

from deflou.core.arrays import Array

_MOST_STEPS = 1500


def log_determinant(
    operator: Callable[[Array], Array], support: Array, spacing: int, seed: int
) -> tuple[float, float]:
    """Return the estimate and its standard error; NaN if the quadrature does not converge.

    `operator` applies a positive definite matrix on the pixels of `support` to a stack of images.
    Each probe has random signs on a lattice of that `spacing`, and the lattices tile the grid:
    the large entries of the matrix's log, between near pixels, then add no variance. Two sets of
    probes give the error.
    """
    rng = np.random.default_rng(seed)
    lattices = list(np.ndindex(*[spacing] * support.ndim))
    values = np.zeros((len(lattices), 2))
    batch = max(1, (1 << 18) // support.size)
    for first in range(0, len(lattices), batch):
        group = lattices[first : first + batch]
        probes = np.zeros((len(group), 2, *support.shape))
        for pair, offsets in zip(probes, group, strict=True):
            lattice = (slice(None), *(slice(offset, None, spacing) for offset in offsets))
            pair[lattice] = rng.choice([-1.0, 1.0], pair[lattice].shape)
        forms = _quadratic_forms(operator, (probes * support).reshape(-1, *support.shape))
        values[first : first + batch] = forms.reshape(-1, 2)
    return float(values.mean(1).sum()), float(np.linalg.norm(np.diff(values)) / 2)


def _quadratic_forms(operator: Callable[[Array], Array], probes: Array) -> Array:
    """Return ``z' log(A) z`` for each probe z."""
    shape, count = probes.shape, len(probes)
    norms = np.linalg.norm(probes.reshape(count, -1), axis=1)
    vector = probes.reshape(count, -1) / np.maximum(norms, 1)[:, None]
    previous = 0 * vector
    beta = np.zeros(count)
    diagonal = []
    beside = []
    last = np.full(count, np.inf)
    checkpoint = 8
    for step in range(1, _MOST_STEPS):
        image = operator(vector.reshape(shape)).reshape(count, -1) - beta[:, None] * previous
        alpha = np.vecdot(image, vector)
        image -= alpha[:, None] * vector
        beta = np.sqrt(np.vecdot(image, image))
        previous = vector
        vector = image / np.where(beta > 1e-10, beta, np.inf)[:, None]
        diagonal.append(alpha)
        beside.append(beta)
        if step == checkpoint:
            rules = map(
                eigh_tridiagonal, np.transpose(diagonal), np.transpose(beside)[:, :-1], strict=True
            )
            logs = [v[0] ** 2 @ np.log(np.maximum(nodes, 1e-30)) for nodes, v in rules]
            forms: Array = norms**2 * logs
            if abs(forms - last).sum() < 0.05 + 1e-3 * np.sum(norms**2):
                return forms
            last = forms
            checkpoint = int(1.5 * checkpoint)
    return np.full(count, np.nan)
