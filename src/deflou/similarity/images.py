"""Compare images by the distributions of their wavelet neighbourhoods (equation 7)."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Shape, either, thinned
from deflou.core.choices import Measure
from deflou.core.errors import InputError
from deflou.core.filling import smooth_fill
from deflou.core.notebook import Shown
from deflou.core.progress import track
from deflou.core.threads import parallel_map
from deflou.similarity import estimators
from deflou.similarity.chance import SHUFFLES, Chance, Shuffle
from deflou.similarity.neighbourhoods import Neighbourhoods
from deflou.similarity.tree import Tree

Band = tuple[Array, Array | None]  # values and bad pixels
Terms = Callable[[Array, Array, int, bool], Array]
MEASURES: dict[Measure, Terms] = {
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
    _shuffled: Callable[[], Chance] | None = field(repr=False)

    @property
    def threshold(self) -> float | None:
        """The 99th percentile of the divergence under sampling and noise alone, roughly.

        It takes eight more comparisons, when first asked for. Only the divergences have one.
        """
        return self._chance.limit if self._chance else None

    @property
    def p_value(self) -> float | None:
        """The chance that sampling and noise alone give so large a divergence."""
        return self._chance.p_value(self.divergence) if self._chance else None

    @cached_property
    def _chance(self) -> Chance | None:
        return self._shuffled() if self._shuffled else None

    @property
    def verdict(self) -> str:
        """The result in plain words."""
        names = {"entropy": "residual's entropy", "information": "mutual information"}
        name = names.get(self.measure, "divergence")
        shares = ", ".join(f"{share:.3g}" for share in self.per_scale)
        value = (
            f"The {name} is {self.divergence:.3g} +/- {self.error:.1g} nats; by scale, "
            f"finest first: {shares}."
        )
        if self.threshold is None:
            return value
        if self.divergence <= max(self.threshold, 0):
            judgement = "no difference shows"
        elif self.threshold > 0:
            judgement = f"the images differ, by {self.divergence / self.threshold:.3g} times that"
        else:
            judgement = "the images differ"
        return f"{value} Sampling and noise alone give up to {self.threshold:.2g}: {judgement}."

    @cached_property
    def map(self) -> Array:
        """The local value of the measure, on the first image's pixels."""
        count = np.mean([len(places) for places, _ in self._terms])
        cell = max(1, int((np.prod(self._shape) / count) ** (1 / len(self._shape))))
        coarse = tuple(-(-n // cell) for n in self._shape)
        result = np.zeros(coarse, np.float32)
        for places, terms in self._terms:
            index = np.ravel_multi_index(tuple(places.T // cell), coarse)
            sums = (np.bincount(index, w, result.size) for w in (terms, np.ones_like(terms)))
            total, weight = (ndimage.gaussian_filter(x.reshape(coarse), 2.0) for x in sums)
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

    def compare(self, a: Sequence[Band], b: Sequence[Band], measure: Measure) -> Comparison:
        """Sum the measure over the levels; each level's is a mean over its sub-bands."""
        shape = a[0][0].shape
        if measure not in _DIVERGENCES and shape != b[0][0].shape:
            raise InputError(f"the measure {measure} needs images of one shape")
        levels = self._levels([a, b])
        by_level = defaultdict(list)
        for first, second in zip(a, b, strict=True):
            for level, (places, _), p, q in self._pairs(first, second, measure, levels):
                terms = MEASURES[measure](p, q, self.k, shape == b[0][0].shape)
                by_level[level].append((places, terms))
        shares, weighted = [], []
        variance = 0.0
        for level, weight in enumerate(self.weights[:levels], 1):
            sub_bands = [
                (at, weight * terms / len(by_level[level])) for at, terms in by_level[level]
            ]
            shortest = min(len(terms) for _, terms in sub_bands)
            summed = np.sum([terms[:shortest] for _, terms in sub_bands], 0)
            variance += summed.var() / shortest
            shares.append(sum(terms.mean() for _, terms in sub_bands))
            weighted += sub_bands
        error = float(np.sqrt(variance))
        shuffled = None
        if measure in _DIVERGENCES:  # of copies, as the caller's arrays may change until then
            shuffled = partial(self._chance, deepcopy(a), deepcopy(b), measure, levels)
        total = float(sum(shares))
        return Comparison(total, np.array(shares), error, measure, shape, weighted, shuffled)

    def _chance(
        self, a: Sequence[Band], b: Sequence[Band], measure: Measure, levels: int
    ) -> Chance:
        """Take the measure again and again, with blocks of the images exchanged."""
        rng = np.random.default_rng([self.seed, 2])
        shuffles = [Shuffle((a[0][0].shape, b[0][0].shape), rng) for _ in range(SHUFFLES)]
        by_level = defaultdict(list)
        for first, second in track(list(zip(a, b, strict=True)), "Shuffling"):
            for level, places, p, q in self._pairs(first, second, measure, levels):
                dealt = (shuffle(places, p, q) for shuffle in shuffles)
                terms = (MEASURES[measure](*x, self.k, shuffles[0].is_paired) for x in dealt)
                by_level[level].append([each.mean() for each in terms])
        shares = [self.weights[level - 1] * np.mean(rows, 0) for level, rows in by_level.items()]
        return Chance(np.sum(shares, 0))

    def _pairs(
        self, first: Band, second: Band, measure: Measure, levels: int
    ) -> Iterator[tuple[int, tuple[Array, Array], Array, Array]]:
        """Yield each sub-band's level, its places in both images, and the vectors of each."""
        if first[0].shape == second[0].shape:
            bad = either(first[1], second[1])
            first, second = (first[0], bad), (second[0], bad)
        # The divergence wants one dither in both images; the others must not find it again.
        seeds = (0, 0) if measure in _DIVERGENCES else (0, 1)
        (one, other), unit = self._dithered([first, second], seeds)
        pairs = zip(
            self._sets(one, first[1], levels), self._sets(other, second[1], levels), strict=True
        )
        for (level, places, p), (_, others, q) in pairs:
            yield level, (places, others), p * unit, q * unit

    def compare_all(self, images: Sequence[Sequence[Band]], queries: int) -> Array:
        """Average both directions. Each image's tree is built once, and asked by all others."""
        levels = self._levels(images)
        sets = []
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
        """Return KL(row || column) for one sub-band."""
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
        divergences: Array = table - np.diag(table)[:, None]
        return divergences

    def _levels(self, images: Sequence[Sequence[Band]]) -> int:
        shapes = {image[0][0].shape for image in images}
        return min(
            self.neighbourhoods.levels(s, len(self.weights), self.k + _FEWEST) for s in shapes
        )

    def _dithered(
        self, bands: Sequence[Band], seeds: Sequence[int]
    ) -> tuple[Iterator[Array], float]:
        """Bring the bands to one unit, fill their holes, and part tied values by faint noise."""
        good = [thinned(x if bad is None else x[~bad], 4096).astype(float) for x, bad in bands]
        if min(map(len, good)) == 0:
            raise InputError("an image has no good pixel")
        ranges = [float(np.ptp(values)) for values in good]
        spreads = [r * np.std(v / r) if r else 0.0 for v, r in zip(good, ranges, strict=True)]
        unit = max(spreads) or 1.0
        # Coarse steps are the scene's own, as in a drawing of two tones.
        step = max(min(estimators.value_step(values) / unit, 0.1) for values in good)

        def dithered(band: Band, values: Array, seed: int) -> Array:
            x, bad = band
            known = x if bad is None else np.where(bad, values[0], x)
            x = (np.subtract(known, values.mean(), dtype=float) / unit).astype(np.float32)
            noise = np.random.default_rng([self.seed, seed]).random(x.shape, np.float32)
            parted: Array = (x if bad is None else smooth_fill(x, bad)) + max(step, _DITHER) * noise
            return parted

        return map(dithered, bands, good, seeds, strict=True), float(unit)

    def _sets(
        self, image: Array, bad: Array | None, levels: int
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yield each sub-band's level, its places, and their vectors."""
        rng = np.random.default_rng(self.seed)
        kind = self.neighbourhoods
        places = [kind.places(j + 1, image.shape, bad, self.points, rng) for j in range(levels)]
        if min(map(len, places)) <= self.k + 1:
            raise InputError("too few neighbourhoods are clear of bad pixels; use fewer levels")
        for level, _, band, parent in kind.sub_bands(image, levels):
            vectors = kind.vectors(level, band, parent, places[level - 1])
            yield level, places[level - 1], vectors.astype(float)
