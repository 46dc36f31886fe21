"""Fit the free parameters of a mixing matrix by the evidence of Gaussian components."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from deflou.core.arrays import Array
from deflou.mixing import Mixing
from deflou.separation.alternation import Bands


def fit_mixing(
    bands: Bands, mixing: Mixing, scaled: Callable[[Array], Array]
) -> tuple[Mixing, list[str]]:
    """The best mixing, and a sentence on each parameter. `scaled` suits a matrix to `bands`."""
    laws, seen = mixing.laws, bands.cross.covariances(bands.data)
    bounds = np.array([bound for law in laws for bound in law.log_bounds])
    point, spectra = bounds.mean(1), None

    def loss(values: Array) -> float:
        nonlocal spectra
        matrix = scaled(mixing.at(values).matrix)
        spectra, mode = bands.cross.fit(seen, matrix, spectra)
        return -mode.log_evidence

    for axis, (low, high) in enumerate(bounds):  # a scan, as a law may mimic another's
        trials, losses = np.linspace(low, high, 9)[1:-1], []
        for point[axis] in trials:
            spectra = None
            losses.append(loss(point))
        point[axis], spectra = trials[np.argmin(losses)], None
    steps = np.diag(np.ptp(bounds, 1))
    options = {
        "initial_simplex": np.vstack([point, point + steps / 20]),
        "xatol": 3e-3,
        "fatol": 0.3,
    }
    found = optimize.minimize(loss, point, method="Nelder-Mead", bounds=bounds, options=options)
    notes, free = [], [(m, law, name) for m, law in enumerate(laws) for name in law.free]
    for (m, law, name), value, step in zip(free, found.x, steps / 40, strict=True):
        bend = (loss(found.x + step) + loss(found.x - step) - 2 * found.fun) / step.max() ** 2
        best, error = law.value(name, value), max(bend, (40 * step.max()) ** -2) ** -0.5
        error = law.value(name, value + error) - best
        notes.append(f"The {name} of component {m} was fitted: {best:.3g} +/- {error:.1g}.")
    return mixing.at(found.x), notes
