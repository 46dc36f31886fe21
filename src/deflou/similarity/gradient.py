"""The divergence as a data term: its value and its gradient with respect to the prediction."""

import numpy as np

from deflou.core.arrays import Array
from deflou.similarity.neighbourhoods import Neighbourhoods
from deflou.similarity.tree import Tree

_K, _LEVELS = 3, 2


class DivergenceTerm:
    """KL(observed || predicted), times the number of pixels, less the data's own entropy.

    Both images are in units of the noise, and the prediction must have noise added to it.
    """

    def __init__(self, observed: Array, bad: Array | None) -> None:
        self.kind = Neighbourhoods()
        self.shape = observed.shape
        self.size = observed.size
        self.levels = self.kind.levels(self.shape, _LEVELS, 16)
        rng = np.random.default_rng(0)
        self.places = [
            self.kind.places(j + 1, self.shape, bad, self.size, rng) for j in range(self.levels)
        ]
        self.observed = [(x, Tree.of(x)) for _, _, x in self._vectors(observed)]

    def _vectors(self, image: Array) -> list[tuple[int, tuple[int, ...], Array]]:
        return [
            (level, way, self.kind.vectors(level, band, parent, self.places[level - 1]))
            for level, way, band, parent in self.kind.sub_bands(image, self.levels)
            if len(self.places[level - 1]) > _K
        ]

    def __call__(self, predicted: Array) -> tuple[float, Array]:
        """Return the mean over the sub-bands, and its gradient."""
        value, gradient = 0.0, np.zeros(self.shape)
        for (level, way, q), (p, tree) in zip(self._vectors(predicted), self.observed, strict=True):
            nearest = Tree.of(q).nearest(tree, _K, False)[1]
            gaps = q[nearest] - p
            weight = p.shape[1] * self.size / len(p) / len(self.observed)
            squares = np.vecdot(gaps, gaps) + 1e-12
            value += weight * np.log(squares).sum() / 2
            pulls = weight * gaps / squares[:, None]
            gradient += self.kind.adjoint(
                level, way, pulls, self.places[level - 1][nearest], self.shape
            )
        return float(value), gradient
