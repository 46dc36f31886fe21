"""Choose among priors that have no evidence, by how well they predict held-out data.

Gaussian noise can be split: with a fresh draw ``n`` of it, ``y + a n`` and ``y - n / a`` are
independent observations of one scene. Each prior restores the first and is scored on the second.
Unlike leaving pixels out, this is not fooled by correlated noise, and uses every pixel.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import ndimage

from deflou.arrays import Array
from deflou.grid import filtered
from deflou.inference.selection import Selection
from deflou.models.prior import Prior
from deflou.models.stationary import Model
from deflou.observation import Observation, reach
from deflou.operators import transfer

_SPLIT = 0.5  # the factor a
_SIDES = {1: 2048, 2: 72, 3: 32}
_MOST_CROPS = 4
_DECISIVE = 3.0  # standard errors by which a prior must trail to be dropped


def choose_prior(
    tiles: Sequence[Observation], model: Model, priors: Sequence[Prior], rng: np.random.Generator
) -> Selection:
    """Race the priors on the crops with the most structure, until one is clearly ahead."""
    remarks = {
        i: reason
        for i, prior in enumerate(priors)
        if len(priors) > 1 and (reason := prior.objection(tiles))
    }
    entrants, racing = list(priors), [i for i in range(len(priors)) if i not in remarks]
    behind, errors = np.full(len(priors), np.nan), np.full(len(priors), np.nan)
    scores: dict[int, Array] = {i: np.zeros(0) for i in racing}
    behind[racing], crops = 0, 0
    for crop in islice(_crops(tiles), _MOST_CROPS):
        if len(racing) == 1 and entrants[racing[0]].settled:
            break
        trial, crops = _Trial(crop, model, rng), crops + 1
        for i in racing:
            entrants[i], score = trial.best_variant(entrants[i])
            scores[i] = np.r_[scores[i], score]
        leader = max(racing, key=lambda i: scores[i].sum())
        for i in racing:
            gaps = scores[leader] - scores[i]
            behind[i], errors[i] = gaps.sum(), np.sqrt(np.sum((gaps - gaps.mean()) ** 2))
        racing = [i for i in racing if behind[i] <= _DECISIVE * errors[i]]
    return Selection(
        tuple(entrants),
        (model.noise,),
        0 - behind[:, None],
        "held-out log score",
        f"noise splitting on {crops} crop{'s' * (crops != 1)}, relative to the leader",
        "prior",
        errors[:, None],
        remarks={(i, 0): f"not tried: {reason}" for i, reason in remarks.items()},
    )


class _Trial:
    """One crop, split into data to restore and data to predict."""

    def __init__(self, crop: Observation, model: Model, rng: np.random.Generator) -> None:
        noise = model.draw_noise(crop, rng)
        self.shown = replace(crop, data=crop.data + _SPLIT * noise, device=None)
        self.model, self.hidden = model.noisier(1 + _SPLIT**2), crop.data - noise / _SPLIT
        self.weight = 0.5 / (1 + _SPLIT**-2) / model.local_variance(crop)
        self.good = np.ones(crop.data.shape, bool) if crop.bad is None else ~crop.bad
        self.gain = transfer(crop.psf, self.shown.frame.grid, crop.data.dtype)

    def score(self, scene: Array) -> Array:
        """The log density of each hidden pixel, up to a constant."""
        frame = self.shown.frame
        miss = frame.crop(filtered(scene, self.gain, frame.grid)) - self.hidden
        return np.nan_to_num(-(self.weight * miss**2)[self.good].astype(float), nan=-1e30)

    def best_variant(self, prior: Prior) -> tuple[Prior, Array]:
        """Variants are tried until one does worse than the one before."""
        best = None
        for variant, scene in prior.variants(self.shown, self.model):
            score = self.score(scene)
            if best and score.sum() < best[1].sum():
                break
            best = variant, score
        assert best
        return best


def _crops(tiles: Sequence[Observation]) -> Iterator[Observation]:
    """Crops that do not overlap, starting with those whose structure stands out most."""
    shape, ndim = tiles[0].data.shape, tiles[0].data.ndim
    radii = reach(tiles[0].psf, 0.1)
    sides = np.minimum(
        shape, np.clip(np.multiply(radii, 5), _SIDES[ndim], 1.5 * _SIDES[ndim])
    ).astype(int)
    cell = np.maximum(sides // 8, 1)
    interest = []
    for tile in tiles:
        cells = _coarse(tile.data, cell)
        detail = abs(cells - ndimage.uniform_filter(cells, 3))
        detail *= 1 if tile.bad is None else 1 - _coarse(tile.bad, cell)
        interest.append(ndimage.uniform_filter(detail + 1e-12, sides // cell, mode="constant"))
    left = np.array(interest)
    while left.max() > 0:
        number, *place = np.unravel_index(left.argmax(), left.shape)
        corner = np.clip((np.array(place) + 0.5) * cell - sides / 2, 0, shape - sides).astype(int)
        near = np.maximum((corner - sides // 2) // cell, 0), (corner + 3 * sides // 2) // cell + 1
        left[number][tuple(map(slice, *near))] = 0
        crop = tiles[number][tuple(map(slice, corner, corner + sides))]
        if crop.bad is None or not crop.bad.all():
            yield crop


def _coarse(x: Array, cell: Array) -> Array:
    for axis, size in enumerate(cell):
        starts = np.arange(0, x.shape[axis] // size * size, size)
        x = np.add.reduceat(x.take(np.arange(starts[-1] + size), axis), starts, axis, float) / size
    return x
