"""Compare images by the distributions of their wavelet neighbourhoods (equation 7)."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Shape, thinned
from deflou.core.errors import InputError
from deflou.core.filling import smooth_fill
from deflou.core.notebook import Shown
from deflou.core.progress import track
from deflou.core.threads import parallel_map
from deflou.similarity import estimators
from deflou.similarity.neighbourhoods import Neighbourhoods
from deflou.similarity.tree import Tree

Band = tuple[Array, Array | None]  # values and bad pixels
Terms = Callable[[Array, Array, int, bool], Array]
MEASURES: dict[str, Terms] = {
    "symmetric": estimators.symmetric_terms,
    "kl": estimators.divergence_terms,
    "entropy": lambda a, b, k, _: estimators.entropy_terms(a - b, k),
    "information": lambda a, b, k, _: estimators.information_terms(a, b, k),
}
_DIVERGENCES = ("symmetric", "kl")
_DITHER = 1e-3  # of the images' spread, where their values have no coarser step
_FEWEST = 16  # places that a level needs, beyond k


@dataclass(frozen=True, eq=False)
class Comparison(Shown):
    """How two images differ.

    Attributes
    ----------
    divergence : float
        The sum over scales, in nats; 0 means alike.
    per_scale : ndarray
        Each scale's weighted share of it, finest first.
    error : float
        The standard error due to the sample of neighbourhoods.
    measure : str
    """

    divergence: float
    per_scale: Array
    error: float
    measure: str
    _shape: Shape = field(repr=False)
    _terms: Sequence[tuple[Array, Array]] = field(repr=False)

    @property
    def verdict(self) -> str:
        """In plain words."""
        name = {"entropy": "residual's entropy", "information": "mutual information"}.get(
            self.measure, "divergence"
        )
        shares = ", ".join(f"{share:.3g}" for share in self.per_scale)
        return (
            f"The {name} is {self.divergence:.3g} +/- {self.error:.1g} nats; by scale, "
            f"finest first: {shares}."
        )

    @cached_property
    def map(self) -> Array:
        """The local value of the measure, on the first image's pixels."""
        count = np.mean([len(places) for places, _ in self._terms])
        cell = max(1, int((np.prod(self._shape) / count) ** (1 / len(self._shape))))
        coarse = tuple(-(-n // cell) for n in self._shape)
        result = np.zeros(coarse, np.float32)
        for places, terms in self._terms:
            index = np.ravel_multi_index(tuple(places.T // cell), coarse)
            sums = (
                np.bincount(index, w, result.size).reshape(coarse) for w in (terms, terms * 0 + 1)
            )
            total, weight = (ndimage.gaussian_filter(x, 2.0) for x in sums)
            result += total / np.maximum(weight, 0.2 * len(places) / result.size)
        return result[np.ix_(*[np.arange(n) // cell for n in self._shape])]


@dataclass(frozen=True)
class Comparer:
    """The settings of a comparison. An image is a list of bands, one per channel."""

    neighbourhoods: Neighbourhoods
    k: int
    weights: tuple[float, ...]
    points: int
    seed: int

    def compare(self, a: Sequence[Band], b: Sequence[Band], measure: str) -> Comparison:
        paired = a[0][0].shape == b[0][0].shape
        if measure not in _DIVERGENCES and not paired:
            raise InputError(f"the measure {measure} needs images of one shape")
        levels, found = self._levels([a, b]), defaultdict(list)
        for first, second in zip(a, b, strict=True):
            if paired and (first[1] is not None or second[1] is not None):
                bad = np.logical_or.reduce([x for x in (first[1], second[1]) if x is not None])
                first, second = (first[0], bad), (second[0], bad)
            # The divergence wants one dither in both images; the others must not find it again.
            seeds = (0, 0) if measure in _DIVERGENCES else (0, 1)
            images, unit = self._dithered([first, second], seeds)
            sets = (
                self._sets(x, band[1], levels)
                for x, band in zip(images, (first, second), strict=True)
            )
            for (level, places, p), (_, _, q) in zip(*sets, strict=True):
                terms = MEASURES[measure](p * unit, q * unit, self.k, paired)
                found[level].append((places, terms))
        shares, variance, weighted = [], 0.0, []
        for level, weight in enumerate(self.weights[:levels], 1):
            terms = weight * np.mean(
                [t[: min(len(x) for _, x in found[level])] for _, t in found[level]], 0
            )
            variance += terms.var() / len(terms)
            weighted += [(places, weight * t / len(found[level])) for places, t in found[level]]
            shares.append(sum(t.mean() for _, t in weighted[-len(found[level]) :]))
        total = float(sum(shares))
        return Comparison(
            total, np.array(shares), float(np.sqrt(variance)), measure, a[0][0].shape, weighted
        )

    def compare_all(self, images: Sequence[Sequence[Band]], queries: int) -> Array:
        """The mean of both directions. Each image's tree is built once, and asked by all others."""
        levels, sets = self._levels(images), []
        for bands in zip(*images, strict=True):
            dithered, _ = self._dithered(bands, [0] * len(bands))
            each = (self._sets(x, bad, levels) for x, (_, bad) in zip(dithered, bands, strict=True))
            sets += list(zip(*[list(parts) for parts in each], strict=True))
        total = np.zeros((len(images), len(images)))
        for sub_band in track(sets, "Comparing"):
            table = self._table([vectors for _, _, vectors in sub_band], queries)
            total += self.weights[sub_band[0][0] - 1] * levels / len(sets) * table
        return (total + total.T) / 2

    def _table(self, sets: list[Array], queries: int) -> Array:
        """KL(row || column) for one sub-band."""
        asked = [x[np.linspace(0, len(x), min(queries, len(x)), False).astype(int)] for x in sets]
        owner = np.repeat(np.arange(len(sets)), [len(x) for x in asked])
        points = np.vstack(asked)
        everyone, d = Tree.of(points), points.shape[1]

        def column(j: int) -> Array:
            tree = Tree.of(sets[j])
            distances = tree.nearest(everyone, self.k, False)[0]
            # A query that is itself among the points, as in a copy of the image, is left out.
            twins = (distances if self.k == 1 else tree.nearest(everyone, 1, False)[0]) == 0
            distances[twins] = tree.nearest(Tree.of(points[twins]), self.k + 1, False)[0]
            surprise = d * np.log(distances + 1e-12) + np.log(tree.size - twins)
            return np.bincount(owner, surprise) / np.bincount(owner)

        table = np.transpose(parallel_map(column, range(len(sets))))
        return table - np.diag(table)[:, None]

    def _levels(self, images: Sequence[Sequence[Band]]) -> int:
        shapes = {image[0][0].shape for image in images}
        return min(
            self.neighbourhoods.levels(s, len(self.weights), self.k + _FEWEST) for s in shapes
        )

    def _dithered(
        self, bands: Sequence[Band], seeds: Sequence[int]
    ) -> tuple[Iterator[Array], float]:
        """In one unit, with holes filled and with faint noise that parts tied values."""
        good = [thinned(x if bad is None else x[~bad], 4096).astype(float) for x, bad in bands]
        if min(map(len, good)) == 0:
            raise InputError("an image has no good pixel")
        ranges = [float(np.ptp(values)) for values in good]
        unit = (
            max(r * np.std(v / r) if r else 0.0 for v, r in zip(good, ranges, strict=True)) or 1.0
        )
        # Coarse steps are the scene's own, as in a drawing of two tones.
        step = max(min(estimators.value_step(values) / unit, 0.1) for values in good)

        def dithered(band: Band, values: Array, seed: int) -> Array:
            x, bad = band
            x = np.subtract(
                x if bad is None else np.where(bad, values[0], x), values.mean(), dtype=float
            )
            x = (x / unit).astype(np.float32)
            noise = np.random.default_rng([self.seed, seed]).random(x.shape, np.float32)
            return (x if bad is None else smooth_fill(x, bad)) + max(step, _DITHER) * noise

        return map(dithered, bands, good, seeds), float(unit)

    def _sets(
        self, image: Array, bad: Array | None, levels: int
    ) -> Iterator[tuple[int, Array, Array]]:
        """For each sub-band: its level, the places, and their vectors."""
        rng, kind = np.random.default_rng(self.seed), self.neighbourhoods
        places = [kind.places(j + 1, image.shape, bad, self.points, rng) for j in range(levels)]
        if min(map(len, places)) <= self.k + 1:
            raise InputError("too few neighbourhoods are clear of bad pixels; use fewer levels")
        for level, _, band, parent in kind.sub_bands(image, levels):
            vectors = kind.vectors(level, band, parent, places[level - 1])
            yield level, places[level - 1], vectors.astype(float)
