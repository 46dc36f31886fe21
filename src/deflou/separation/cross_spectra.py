"""The spectra of mixed components, and each band's noise, from the bands' cross-spectra."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from deflou.core.arrays import Array, Precision, Shape
from deflou.core.gains import squared
from deflou.core.grid import forward, frequencies, multiplicity, squared_length
from deflou.evidence.fitting import Mode, maximise
from deflou.evidence.periodogram import edge_taper

_KNOTS = 12
_STIFFNESS = 12.0  # the precision of the prior on each second difference of a log spectrum
_SECTORS = 3


def _radius(grid: Shape) -> Array:
    return np.sqrt(squared_length(frequencies(grid)))


@dataclass(frozen=True, eq=False)
class Spectra:
    """Each component's log power at the log frequencies `knots`, and each band's white noise."""

    knots: Array
    logs: Array
    noise: Array

    def on(self, grid: Shape, dtype: Precision) -> Array:
        """Return each component's power on the half spectrum of `grid`."""
        where = np.log(_radius(grid) + 1e-9)
        return np.array([np.exp(np.interp(where, self.knots, x)).astype(dtype) for x in self.logs])


class CrossSpectra:
    """Cells of like frequency on `grid`, for bands of one `shape` seen through `transfer`."""

    def __init__(self, shape: Shape, grid: Shape, transfer: Array, periodic: bool) -> None:
        self.grid = grid
        self.window = edge_taper(shape, periodic).astype(np.float32)
        distance = _radius(grid)
        #: Sums the half spectrum, without zero frequency, over each cell.
        self.total = _cell_sums(distance, max(shape), grid)
        self.modes = self.total.sum(1).astype(float)
        effective = np.sum(self.window**2, dtype=float) ** 2 / np.sum(self.window**4, dtype=float)
        self.count = self.modes * effective / np.prod(grid)
        self.radius = self.total @ distance.ravel() / self.modes
        self.gain = np.sqrt([self.total @ squared(h).ravel() / self.modes for h in transfer]).T
        self.phases = np.exp(-1j * np.angle(transfer)).astype(transfer.dtype)
        self.knots = np.linspace(np.log(1.5 / max(shape)), np.log(self.radius.max()), _KNOTS)

    def covariances(self, bands: Array) -> Array:
        """Return the mean outer product of the modes in each cell, shape (cells, bands, bands)."""
        axes = tuple(range(1, bands.ndim))
        tapered = bands - (bands * self.window).sum(axes, keepdims=True) / self.window.sum()
        widths = [(0, 0), *((0, g - n) for g, n in zip(self.grid, bands.shape[1:], strict=True))]
        modes = forward(np.pad(tapered * self.window, widths), len(axes)) * self.phases
        result = np.empty((len(self.count), len(bands), len(bands)))
        for i, j in zip(*np.triu_indices(len(bands)), strict=True):
            products = (modes[i] * modes[j].conj()).real
            result[:, i, j] = result[:, j, i] = self.total @ products.ravel()
        means: Array = result / (self.modes * np.sum(self.window**2, dtype=float))[:, None, None]
        return means

    @cached_property
    def _basis(self) -> Array:
        return np.transpose([np.interp(np.log(self.radius), self.knots, x) for x in np.eye(_KNOTS)])

    def fit(self, seen: Array, mixing: Array, start: Spectra | None = None) -> tuple[Spectra, Mode]:
        """Maximise the likelihood of the covariances `seen`; the spectra bend reluctantly."""
        bands, components = mixing.shape
        cells = len(seen)
        unit = np.broadcast_to(np.eye(bands), (cells, bands, bands))
        columns = np.concatenate([self.gain[:, :, None] * mixing, unit], 2)  # of all the sources
        bases = [self._basis] * components + [np.ones((cells, 1))] * bands
        basis = np.hstack(bases)
        owner = np.repeat(np.arange(len(bases)), [b.shape[1] for b in bases])
        member = np.eye(len(bases))[owner]
        bend = np.diff(np.eye(_KNOTS), 2, 0)
        penalty = np.pad(np.kron(np.eye(components), _STIFFNESS * bend.T @ bend), (0, bands))

        def evaluate(point: Array) -> tuple[tuple[Array, Array], float]:
            roots = columns * np.exp((basis * point) @ member / 2)[:, None]
            covariance = roots @ roots.mT
            precision = np.linalg.inv(covariance)
            misfit = np.linalg.slogdet(covariance).logabsdet + np.sum(precision * seen, (1, 2))
            return (roots, precision), -0.5 * float(self.count @ misfit + point @ penalty @ point)

        def slopes(point: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            roots, precision = state
            filters = precision @ roots
            overlap = roots.mT @ filters
            excess = np.sum(filters * (seen @ filters), 1) - np.einsum("cii->ci", overlap)
            weights = self.count[:, None, None] * overlap**2 / 2
            rows = [b.T @ (weights[:, i, owner] * basis) for i, b in enumerate(bases)]
            score = self.count @ (excess[:, owner] * basis) / 2
            return score - penalty @ point, np.vstack(rows) + penalty

        start = start or self._guess(seen, mixing)
        top = np.log(seen.max()) + 8
        bounds = [(top - 38, top)] * len(owner)
        point = np.r_[start.logs.ravel(), np.log(start.noise)]
        mode = maximise(evaluate, slopes, point, bounds, enough=0.2)
        logs, noise = np.split(mode.point, [-bands])
        return Spectra(self.knots, logs.reshape(components, -1), np.exp(noise)), mode

    def _guess(self, seen: Array, mixing: Array) -> Spectra:
        """Each component starts with the most power that it could have alone."""
        power = np.einsum("cii->ci", seen) + 1e-12 * seen.max()
        noise = np.quantile(power, 0.1, 0)
        response = self.gain[:, :, None] * mixing
        precision = np.linalg.inv(seen + np.diag(noise))
        most = -np.log(np.sum(response * (precision @ response), 1) + 1e-30)
        logs = most.T @ self._basis / (self._basis.sum(0) + 1e-9)
        return Spectra(self.knots, np.minimum.accumulate(logs, 1) - 0.7, noise)


def _cell_sums(distance: Array, longest_side: int, grid: Shape) -> sparse.csr_array:
    """Cells are rings that widen with frequency, cut into sectors."""
    lines = frequencies(grid)
    rings = np.rint(np.log1p(distance * min(longest_side, 512) / 24) * 32)
    turn = np.arctan2(lines[0], lines[-1]) / np.pi + 0.5
    sectors = np.minimum(turn * _SECTORS, _SECTORS - 1).astype(int)
    keys = (rings * _SECTORS + sectors).ravel()
    cell = np.unique(keys[1:], return_inverse=True)[1]
    weight = multiplicity(grid).ravel()[1:].astype(np.float32)
    return sparse.csr_array((weight, (cell, np.arange(1, keys.size))), (cell.max() + 1, keys.size))
