"""The wavelet neighbourhoods of pure noise, against which a residual's are measured."""

import numpy as np

from deflou.core.arrays import Array
from deflou.similarity.neighbourhoods import Neighbourhoods
from deflou.similarity.tree import Tree

_CANDIDATES, _K = 64, 3
_NOISE_RADIUS = 3.5  # roughly where the whitened neighbourhoods of noise thin out


class Reference:
    """A whitened sample of them in each sub-band."""

    def __init__(self, noise: Array) -> None:
        self.kind = Neighbourhoods()
        rng = np.random.default_rng(0)
        self.levels = self.kind.levels(noise.shape, 2, 256)
        self.trees = []
        for level, _, band, parent in self.kind.sub_bands(noise, self.levels):
            places = self.kind.places(level, noise.shape, None, 2048, rng)
            vectors = self.kind.vectors(level, band, parent, places).astype(float)
            values, axes = np.linalg.eigh(vectors.T @ vectors / len(vectors))
            whitening = axes / np.sqrt(values + 0.02 * values.max())
            self.trees.append((whitening, Tree.of(vectors @ whitening)))

    def farthest(self, residual: Array) -> tuple[float, Array, float]:
        """Find the neighbourhood least like noise: its scale, place and squared radius."""
        best = (1.0, np.zeros(residual.ndim), 0.0)
        bands = self.kind.sub_bands(residual, self.levels)
        for (level, _, band, parent), (whitening, tree) in zip(bands, self.trees, strict=True):
            # Only large coefficients can lie far from those of noise.
            lines = self.kind.lattice(level, residual.shape)
            inside = tuple(slice(line.start, line.stop) for line in lines)
            size = band[inside] ** 2 + parent[inside] ** 2
            largest = np.argpartition(size, -_CANDIDATES, axis=None)[-_CANDIDATES:]
            places = np.transpose(np.unravel_index(largest, size.shape)) + lines[0].start
            vectors = np.clip(self.kind.vectors(level, band, parent, places) @ whitening, -1e6, 1e6)
            radii = (tree.nearest(Tree.of(vectors), _K, False)[0] + _NOISE_RADIUS) ** 2
            if radii.max() > best[2]:
                best = 2.0 ** (level - 1), places[radii.argmax()], radii.max()
        return best
