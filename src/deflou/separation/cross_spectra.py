"""The bands' cross-spectra, averaged over cells of like frequency."""

import numpy as np
from scipy import sparse

from deflou.core.arrays import Array, Shape
from deflou.core.gains import squared
from deflou.core.grid import forward, frequencies, multiplicity, squared_length

_SECTORS = 3


def radius_of(grid: Shape) -> Array:
    """Return each frequency's distance from zero, on the half spectrum."""
    return np.sqrt(squared_length(frequencies(grid)))


class CrossSpectra:
    """Cells of like frequency on `grid`, for bands seen through `transfer` and a `window`."""

    def __init__(self, window: Array, grid: Shape, transfer: Array) -> None:
        self.shape, self.grid = window.shape, grid
        self.window = window.astype(np.float32)
        distance = radius_of(grid)
        #: Sums the half spectrum, without zero frequency, over each cell.
        self.total = _cell_sums(distance, max(self.shape), grid)
        self.modes = self.total.sum(1).astype(float)
        effective = np.sum(self.window**2, dtype=float) ** 2 / np.sum(self.window**4, dtype=float)
        self.count = self.modes * effective / np.prod(grid)
        self.radius = self.mean(distance)
        self.gain = np.sqrt([self.mean(squared(h)) for h in transfer]).T
        self.phases = np.exp(-1j * np.angle(transfer)).astype(transfer.dtype)

    def mean(self, spectrum: Array) -> Array:
        """Return the mean of a half spectrum in each cell."""
        means: Array = self.total @ spectrum.ravel() / self.modes
        return means

    def powers(self, maps: Array) -> Array:
        """Return each map's power in each cell, shape (cells, maps)."""
        return np.transpose([self.mean(squared(modes)) for modes in self._modes(maps)])

    def covariances(self, bands: Array) -> Array:
        """Return the mean outer product of the modes in each cell, shape (cells, bands, bands)."""
        modes = self._modes(bands) * self.phases
        result = np.empty((len(self.count), len(bands), len(bands)))
        for i, j in zip(*np.triu_indices(len(bands)), strict=True):
            result[:, i, j] = result[:, j, i] = self.mean((modes[i] * modes[j].conj()).real)
        return result

    def _modes(self, images: Array) -> Array:
        """Return the half spectra of the tapered images, scaled so that their squares are power."""
        axes = tuple(range(1, images.ndim))
        centred = images - (images * self.window).sum(axes, keepdims=True) / self.window.sum()
        window = self.window / float(np.linalg.norm(self.window))
        widths = [(0, 0), *((0, g - n) for g, n in zip(self.grid, images.shape[1:], strict=True))]
        return forward(np.pad(centred * window, widths), len(axes))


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
