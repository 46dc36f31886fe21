"""The paper's three measures as data terms: their values, and their gradients by the prediction.

Each is a sum of entropies of wavelet neighbourhoods, estimated from the distances to their nearest
neighbours (equations 8 and 9). All are in nats, counted once a pixel, without constants.
"""

from collections.abc import Callable

import numpy as np

from deflou.core.arrays import Array
from deflou.core.choices import DataTerm
from deflou.similarity.neighbourhoods import Neighbourhoods
from deflou.similarity.tree import Tree
from deflou.wavelets import Orientation

_K = 8  # fewer neighbours give a rougher objective, with more local minima
_LEVELS = 2

#: From the neighbourhoods of the data, the prediction and fresh noise: a value and its gradient.
Measure = Callable[[Array, Array, Array], tuple[float, Array]]


def _divergence(observed: Array, predicted: Array, noise: Array) -> tuple[float, Array]:
    """KL(observed || predicted), less the data's own entropy."""
    value, gradient, _ = _log_distances(predicted + noise, observed)
    return value, gradient


def _residual_entropy(observed: Array, predicted: Array, noise: Array) -> tuple[float, Array]:
    value, gradient = _entropy(observed - predicted)
    return value, -gradient


def _lost_information(observed: Array, predicted: Array, noise: Array) -> tuple[float, Array]:
    """Minus the mutual information, less the data's own entropy."""
    noisy = predicted + noise
    joint, by_both = _entropy(np.hstack([noisy, observed]))
    alone, by_one = _entropy(noisy)
    return 2 * joint - alone, 2 * by_both[:, : noisy.shape[1]] - by_one


# Mutual information doubles the dimensions, and so takes a coefficient and its parent alone.
_MEASURES: dict[DataTerm, tuple[Measure, Neighbourhoods]] = {
    "divergence": (_divergence, Neighbourhoods()),
    "entropy": (_residual_entropy, Neighbourhoods()),
    "information": (_lost_information, Neighbourhoods(kind="single")),
}


class NeighbourTerm:
    """One of the measures, between `observed` and any prediction.

    All images are in units of each pixel's noise. `noise` is one draw of it, which is added to the
    prediction where that must look like data. No `bad` pixel bears on the value.
    """

    def __init__(self, name: DataTerm, observed: Array, noise: Array, bad: Array | None) -> None:
        self.measure, self.kind = _MEASURES[name]
        self.shape = observed.shape
        self.good = np.ones(self.shape, bool) if bad is None else ~bad
        self.levels = self.kind.levels(self.shape, _LEVELS, 16)
        rng = np.random.default_rng(0)
        self.places = [
            self.kind.places(j + 1, self.shape, bad, observed.size, rng) for j in range(self.levels)
        ]
        self.observed = self._vectors(np.where(self.good, observed, noise))
        self.noise = self._vectors(noise)

    def __call__(self, predicted: Array) -> tuple[float, Array]:
        """Return the mean over the sub-bands, and its gradient."""
        value, gradient = 0.0, np.zeros(self.shape)
        for (level, way), vectors in self._vectors(predicted * self.good).items():
            own, pulls = self.measure(self.observed[level, way], vectors, self.noise[level, way])
            weight = int(self.good.sum()) / len(self.observed)
            value += weight * own
            places = self.places[level - 1]
            gradient += self.kind.adjoint(level, way, weight * pulls, places, self.shape)
        return value, gradient * self.good

    def _vectors(self, image: Array) -> dict[tuple[int, Orientation], Array]:
        return {
            (level, way): self.kind.vectors(level, band, parent, self.places[level - 1])
            for level, way, band, parent in self.kind.sub_bands(image, self.levels)
            if len(self.places[level - 1]) > _K + 1
        }


def _entropy(points: Array) -> tuple[float, Array]:
    """Return the entropy of each coordinate, and its gradient."""
    value, as_neighbours, as_queries = _log_distances(points, points)
    return value, as_neighbours + as_queries


def _log_distances(points: Array, queries: Array) -> tuple[float, Array, Array]:
    """Return the mean log distance from a query to its k-th nearest point at another place.

    The gradients with respect to the points and to the queries follow.
    """
    tree = Tree.of(points)
    _, nearest = tree.nearest(tree if queries is points else Tree.of(queries), _K, paired=True)
    gaps = points[nearest] - queries
    squares = np.vecdot(gaps, gaps) + 1e-12
    pulls = gaps / squares[:, None] / len(queries)
    by_points = np.transpose([np.bincount(nearest, pull, len(points)) for pull in pulls.T])
    return float(np.log(squares).mean(dtype=float)) / 2, by_points, -pulls
