"""Put the maps of a whole stack together from its tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deflou.checking.data_term import Objective
from deflou.core.arrays import Array, Region
from deflou.core.choices import DataTerm
from deflou.restoration.tiling import Tile
from deflou.separation.alternation import Mixture, TileFit
from deflou.separation.isolation import Texture
from deflou.separation.layout import Layout


@dataclass(frozen=True, eq=False)
class Separated:
    """The outcome for the whole stack, in its scaled units.

    Attributes
    ----------
    layout : Layout
    mixture : Mixture
    textures : sequence of Texture
    sample : sequence of regions
        Where the mixture was fitted.
    maps, sources : ndarray, shape (components, ...)
        The components, and their sparse parts. `maps` are NaN where no band saw them.
    learned_std : ndarray, shape (textures, ...)
        The errors that the learned prior predicts.
    residual : ndarray, shape (bands, ...)
        What the components and the zero levels leave; NaN at bad pixels.
    variances : ndarray, shape (bands,)
        The mean variance of each band's noise.
    """

    layout: Layout
    mixture: Mixture
    textures: Sequence[Texture]
    sample: Sequence[Region]
    maps: Array
    sources: Array
    learned_std: Array
    residual: Array
    variances: Array


class _Solved(NamedTuple):
    """As in `Separated`, for one tile. `maps` lack their means, which are left in `levels`."""

    maps: Array
    sources: Array
    learned_std: Array
    residual: Array
    variances: Array
    levels: Array


def assemble(
    layout: Layout,
    mixture: Mixture,
    textures: Sequence[Texture],
    sample: Sequence[Region],
    fitted: list[TileFit],
    data_term: DataTerm,
    seed: int,
) -> Separated:
    """Solve every tile. `fitted` is emptied; it serves again if it is the whole stack's."""
    stack = layout.stack
    if len(layout.tiles) > 1:
        fitted.clear()

    def solve(tile: Tile) -> _Solved:
        if fitted:
            estimate = fitted.pop()
        else:
            bands = stack.cut(tile.outer)
            estimate = mixture.solve(bands, bands.data)
        rng = np.random.default_rng([seed, *(x.start for x in tile.inner)])
        return _solved(estimate, mixture, textures, data_term, rng)

    count, components = mixture.mixing.shape
    maps, sources = (np.zeros((components, *stack.shape), np.float32) for _ in range(2))
    learned_std = np.empty((len(textures), *stack.shape), np.float32)
    residual = np.empty((count, *stack.shape), np.float32)
    levels, variances = [], []
    for tile, solved in layout.map(solve, "Separating"):
        for result, part in zip((maps, sources, learned_std, residual), solved, strict=False):
            result[:, *tile.inner] = part[:, *tile.kept]
        levels.append(solved.levels)
        variances.append(solved.variances)
    variance = np.ma.masked_invalid(variances).mean(0).data * mixture.spectra.noise
    means = _means(stack.offsets + np.array(levels), mixture, variance)
    for tile, mean in zip(layout.tiles, means, strict=True):
        maps[:, *tile.inner].T[...] += mean
    return Separated(
        layout, mixture, textures, sample, maps, sources, learned_std, residual, variance
    )


def _solved(
    estimate: TileFit,
    mixture: Mixture,
    textures: Sequence[Texture],
    data_term: DataTerm,
    rng: np.random.Generator,
) -> _Solved:
    bands, fitted = estimate.bands, estimate.maps
    frame, owners = bands.frame, mixture.spectra.owners
    maps = fitted[: len(mixture.components)].copy()
    learned_std = np.empty((len(textures), *frame.shape), maps.dtype)
    for texture, std in zip(textures, learned_std, strict=True):
        fitted[owners == texture.number] = 0
        found = texture.restored(estimate, mixture, rng)
        maps[texture.number], fitted[texture.number], std[...] = found
    if data_term != "quadratic":
        likelihoods = bands.likelihoods(mixture.spectra)
        signs = np.array([component.sign for component in mixture.components])
        signs[[texture.number for texture in textures]] = [texture.sign for texture in textures]
        objective = Objective(data_term, estimate.system, frame, likelihoods, fitted, rng)
        moved = objective.minimum(signs[owners].tolist())
        maps += (moved - fitted)[: len(maps)]
        fitted = moved
    left = np.ma.array(bands.data - frame.crop(estimate.system.blur(fitted)), mask=bands.bad)
    levels = left.reshape(len(left), -1).mean(1, dtype=float).filled(np.nan)
    residual = (left.filled(np.nan).T - levels.astype(left.dtype)).T
    kept = np.where(bands.unseen(), np.nan, frame.crop(maps))
    sources = np.zeros_like(kept) if estimate.sources is None else frame.crop(estimate.sources)
    variances = np.where(np.isnan(levels), np.nan, bands.variances)
    return _Solved(kept, sources, learned_std, residual, variances, levels)


def _means(levels: Array, mixture: Mixture, variances: Array) -> Array:
    """Return the components' means in each tile, from the bands' `levels`, shape (tiles, bands).

    The levels of the whole stack are explained by least squares. What a tile has beyond them is
    the fields' lowest frequencies, and is shared as those are.
    """
    weights = variances**-0.5
    mixing = mixture.mixing * weights[:, None]
    overall = np.nanmean(levels, 0)
    common = np.linalg.lstsq(mixing, overall * weights, 1e-6)[0]
    spread = np.exp(mixture.spectra.logs[:, 0] / 2)
    means = []
    for beyond in (levels - overall) * weights:
        is_seen = ~np.isnan(beyond)
        response = mixing[is_seen] * spread
        precision = response.T @ response + np.eye(len(spread))
        means.append(common + spread * np.linalg.solve(precision, response.T @ beyond[is_seen]))
    return np.array(means)
