"""Fit the free parameters of a mixing matrix by the evidence of Gaussian components."""

import numpy as np
from scipy import optimize

from deflou.core.arrays import Array
from deflou.mixing import Mixing
from deflou.separation.power_fit import Powers, Spectra
from deflou.separation.stack import BandStack

_SCANNED = 7  # values of each parameter


class _Loss:
    """Minus the log evidence. Each fit of the spectra starts from the last, until `forget`."""

    def __init__(self, stack: BandStack, powers: Powers, mixing: Mixing) -> None:
        self.stack, self.powers, self.mixing = stack, powers, mixing
        self.spectra: Spectra | None = None

    def __call__(self, point: Array) -> float:
        matrix = self.stack.scaled(self.mixing.at(point).matrix)
        self.spectra, mode = self.powers.fit_exact(matrix, self.spectra)
        return -mode.log_evidence

    def forget(self) -> None:
        self.spectra = None


def fit_mixing(stack: BandStack, powers: Powers, mixing: Mixing) -> tuple[Mixing, list[str]]:
    """Return the best mixing, and a sentence on each parameter."""
    loss = _Loss(stack, powers, mixing)
    bounds = np.array([bound for law in mixing.laws for bound in law.log_bounds])
    spans = np.ptp(bounds, 1)
    start = _scanned(loss, bounds)
    simplex = np.vstack([start, start + np.diag(spans) / 20])
    options = {"initial_simplex": simplex, "xatol": 3e-3, "fatol": 0.3}
    found = optimize.minimize(loss, start, method="Nelder-Mead", bounds=bounds, options=options)

    notes = []
    free = [(m, law, name) for m, law in enumerate(mixing.laws) for name in law.free]
    for axis, (component, law, name) in enumerate(free):
        size = spans[axis] / 40
        step = size * np.eye(len(free))[axis]
        bend = (loss(found.x + step) + loss(found.x - step) - 2 * found.fun) / size**2
        width = max(bend, spans[axis] ** -2) ** -0.5
        best = law.value(name, found.x[axis])
        error = law.value(name, found.x[axis] + width) - best
        notes.append(f"The {name} of component {component} was fitted: {best:.3g} +/- {error:.1g}.")
    return mixing.at(found.x), notes


def _scanned(loss: _Loss, bounds: Array) -> Array:
    """One law may mimic another, so each parameter is first tried over its whole range."""
    point: Array = bounds.mean(1)
    for axis, (low, high) in enumerate(bounds):
        trials = np.linspace(low, high, _SCANNED + 2)[1:-1]
        losses = []
        for trial in trials:
            point[axis] = trial
            losses.append(loss(point))
            loss.forget()
        point[axis] = trials[np.argmin(losses)]
    return point
