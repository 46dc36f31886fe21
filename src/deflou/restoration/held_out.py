"""Choose among priors that have no evidence, by how well they predict held-out data.

Gaussian noise can be split: with a fresh draw ``n`` of it, ``y + a n`` and ``y - n / a`` are
independent observations of one scene. Each prior restores the first and is scored on the second.
Unlike leaving pixels out, this is not fooled by correlated noise, and uses every pixel.

A restoration can predict well by means of dark rings, which the blur hides again. Where the image
has a dark background, predictions are therefore made without any light below that background.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, thinned
from deflou.core.gains import transfer
from deflou.core.grid import filtered
from deflou.core.threads import parallel_map
from deflou.evidence.scores import Selection
from deflou.measurement.observation import Observation, reach
from deflou.priors.prior import Prior
from deflou.priors.stationary import Model

_SPLIT = 0.5  # the factor a
_SIDES = {1: 2048, 2: 64, 3: 32}
_BUDGET = 24_000  # pixels that a race may use; for a large sample, a twentieth of it
_DARK = 0.3  # the share of the range, from the bottom, within which the median of a dark image lies
_DECISIVE = 3.0  # standard errors by which a prior must trail to be dropped; one less for
# a prior that would lose a tie


def choose_prior(
    tiles: Sequence[Observation], model: Model, priors: Sequence[Prior], rng: np.random.Generator
) -> Selection:
    """Race the priors on the crops with the most structure, until one is clearly ahead."""
    floor, ndim = _dark_floor(tiles, model), tiles[0].data.ndim
    objections = enumerate(prior.objection(ndim, floor > -np.inf, model) for prior in priors)
    remarks = {i: reason for i, reason in objections if reason and len(priors) > 1}
    racing = [i for i in range(len(priors)) if i not in remarks]
    entrants = [prior.suited_to(tiles) if i in racing else prior for i, prior in enumerate(priors)]
    behind, errors = np.full(len(priors), np.nan), np.full(len(priors), np.nan)
    scores: dict[int, Array] = {i: np.zeros(0) for i in racing}
    behind[racing], crops = 0, 0
    for crop in _crops(tiles):
        if len(racing) == 1 and entrants[racing[0]].settled:
            break
        trial, crops = _Trial(crop, model, floor, rng), crops + 1
        each = parallel_map if len(racing) > 2 else map
        found = list(each(trial.best_variant, [entrants[i] for i in racing]))
        for i, (variant, score) in zip(racing, found, strict=True):
            entrants[i], scores[i] = variant, np.r_[scores[i], score]
        leader = max(racing, key=lambda i: scores[i].sum())
        for i in racing:
            gaps = scores[leader] - scores[i]
            behind[i], errors[i] = gaps.sum(), np.sqrt(np.sum((gaps - gaps.mean()) ** 2))
        racing = [i for i in racing if behind[i] <= (_DECISIVE - (i > leader)) * errors[i]]
    notes = {(i, 0): f"not tried: {reason}" for i, reason in remarks.items()}
    tied = [i for i in racing if not behind[i] > errors[i]]
    winner = min(tied, key=lambda i: not entrants[i].wins_ties(model))
    if behind[winner]:
        notes[winner, 0] = "tied with the leader, and more cautious"
    return Selection(
        tuple(entrants),
        (model.noise,),
        0 - behind[:, None],
        "held-out log score",
        f"noise splitting on {crops} crop{'s' * (crops != 1)}, relative to the leader",
        "prior",
        errors[:, None],
        remarks=notes,
        _chosen=(winner, 0),
    )


def _dark_floor(tiles: Sequence[Observation], model: Model) -> float:
    """A level below the background, if most of the image lies near its bottom; otherwise -inf."""
    smooth = [ndimage.uniform_filter(tile.data, 3) for tile in tiles]
    good = [x.ravel() if t.bad is None else x[~t.bad] for x, t in zip(smooth, tiles, strict=True)]
    low, middle = np.quantile(thinned(np.concatenate(good), 1 << 13), (0.01, 0.5))
    if middle - low > _DARK * (max(x.max() for x in good) - low):
        return -np.inf
    return float(low - (middle - low))


class _Trial:
    """One crop, split into data to restore and data to predict."""

    def __init__(
        self, crop: Observation, model: Model, floor: float, rng: np.random.Generator
    ) -> None:
        # Light from further away than the crop is wide is only a background here.
        near = (
            slice(max(n // 2 - side // 2, 0), n // 2 + side // 2 + 1)
            for n, side in zip(crop.psf.shape, crop.data.shape, strict=True)
        )
        psf = crop.psf[tuple(near)]
        crop = replace(crop, psf=psf / psf.sum() if psf.sum() > 0.1 else crop.psf)
        # Unless it is whitened, fitting the PSF's error would count as predicting.
        model = model.whitened(crop).not_too_clean(crop)
        noise = model.draw_noise(crop, rng)
        self.shown, self.floor = replace(crop, data=crop.data + _SPLIT * noise), floor
        self.model, self.hidden = model.noisier(1 + _SPLIT**2), crop.data - noise / _SPLIT
        self.weight = 0.5 / (1 + _SPLIT**-2) / model.local_variance(crop)
        self.weight *= 1 if crop.bad is None else ~crop.bad
        self.gain = transfer(crop.psf, self.shown.frame.grid, crop.data.dtype)

    def score(self, scene: Array) -> Array:
        """The log density of the hidden data, up to a constant, in blocks that are independent."""
        frame = self.shown.frame
        miss = frame.crop(filtered(scene, self.gain, frame.grid)) - self.hidden
        cell = np.minimum(frame.shape, 6)
        return np.nan_to_num(-_coarse(self.weight * miss**2, cell).ravel() * cell.prod(), nan=-1e30)

    def best_variant(self, prior: Prior) -> tuple[Prior, Array]:
        """Variants are tried until two in a row do no better than an earlier one."""
        best, misses = None, 0
        for variant, scene in prior.variants(self.shown, self.model):
            score = self.score(scene if prior.non_negative else np.maximum(scene, self.floor))
            if best is None or score.sum() > best[1].sum():
                best, misses = (variant, score), 0
            elif (misses := misses + 1) == 2:
                break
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
    budget = max(_BUDGET, 0.05 * len(tiles) * tiles[0].data.size)
    for _ in range(max(1, int(budget / sides.prod()))):
        if not left.max() > 0:
            return
        number, *place = np.unravel_index(left.argmax(), left.shape)
        corner = np.clip((np.array(place) + 0.5) * cell - sides / 2, 0, shape - sides).astype(int)
        near = np.maximum((corner - sides // 2) // cell, 0), (corner + 3 * sides // 2) // cell + 1
        left[number][tuple(map(slice, *near))] = 0
        crop = tiles[int(number)][tuple(map(slice, corner, corner + sides))]
        if crop.bad is None or not crop.bad.all():
            yield crop


def _coarse(x: Array, cell: Array) -> Array:
    for axis, size in enumerate(cell):
        starts = np.arange(0, x.shape[axis] // size * size, size)
        x = np.add.reduceat(x.take(np.arange(starts[-1] + size), axis), starts, axis, float) / size
    return x
