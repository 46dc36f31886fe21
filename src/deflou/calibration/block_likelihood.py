"""The likelihood of a noise model, given blocks of the image.

Under a mild blur, a stationary fit takes noise for signal. Here each block has a scene of its own
strength and slope, drawn from a mixture whose weights are fitted, while the noise is common to
all: flat blocks and the frequencies that the PSF removes both bear on it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from deflou.calibration.blocks import Blocks
from deflou.core.arrays import Array
from deflou.core.grid import squared_length
from deflou.core.parameters import Bounds
from deflou.evidence.fitting import NUDGE, Mode, maximise
from deflou.measurement.noise import Noise

SMALLEST_VARIANCE = 1e-14  # relative to the data's
_SLOPES = (1.5, 3.0)
_OUTLIERS = 4.0 ** np.arange(1, 8)  # the white power of blocks hit by cosmic rays and the like
_OUTLIER_WEIGHT = 3e-4
_EM_STEPS = 4  # for the mixture's weights, at each evaluation
_ENOUGH = 0.5  # nats


class _Terms(NamedTuple):
    """The noise's variance in each block, and its colour in each band."""

    variance: Array
    colour: Array


class _State(NamedTuple):
    """The noise, the mixture's weights, and each block's probability of each scene."""

    terms: _Terms
    weights: Array
    posterior: Array


class BlockLikelihood:
    """The likelihood of the blocks, with each one's scene summed over."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        per_mode = blocks.power / blocks.variance[:, None] / blocks.count
        quiet_bands = np.argsort(per_mode.mean(0))[: len(blocks.count) // 3 + 1]
        least = SMALLEST_VARIANCE / blocks.typical_variance
        self.first_guess = max(float(np.median(per_mode[:, quiet_bands].mean(1))), least)

        radius = squared_length(blocks.frequencies) + 1e-3
        shapes = np.array([blocks.response(blocks.gain * radius ** (-s / 2)) for s in _SLOPES])
        shapes /= shapes.max(1, keepdims=True)
        contrast = (blocks.power / blocks.count).max() / self.first_guess / blocks.variance.min()
        levels = np.exp(np.arange(-2.0, min(np.log(contrast + 1) + 2, 34), 0.9))
        sloping = (levels[:, None, None] * shapes).reshape(-1, len(blocks.count))
        flat = np.outer([0, *_OUTLIERS], np.ones(len(blocks.count)))
        self._scenes = np.vstack([sloping, flat])  # relative to the block's noise
        self._free = len(sloping) + 1  # the outliers' weights, after these, are fixed

    def at(self, noise: Noise) -> float:
        """Return the log likelihood of this noise."""
        return self._evaluate(self._terms(noise), self._even_weights(), 5 * _EM_STEPS)[1]

    def fit(
        self, noise_at: Callable[[Array], Noise], start: Sequence[float], bounds: Sequence[Bounds]
    ) -> Mode:
        """Find the best parameters; the mixture's weights are refitted from step to step."""
        weights = self._even_weights()

        def evaluate(point: Array) -> tuple[_State, float]:
            return self._evaluate(self._terms(noise_at(point)), weights, _EM_STEPS)

        def slopes(point: Array, state: _State) -> tuple[Array, Array]:
            weights[:] = state.weights
            nudged = [self._terms(noise_at(p)) for p in point + NUDGE * np.eye(len(point))]
            by_block = np.log([x.variance / state.terms.variance for x in nudged]) / NUDGE
            by_band = np.log([x.colour / state.terms.colour for x in nudged]) / NUDGE
            return self._slopes(state, by_block, by_band)

        return maximise(evaluate, slopes, start, bounds, _ENOUGH)

    def _even_weights(self) -> Array:
        weights = np.full(len(self._scenes), _OUTLIER_WEIGHT, np.float32)
        weights[: self._free] = 1 / self._free
        return weights

    def _terms(self, noise: Noise) -> _Terms:
        blocks = self.blocks
        light = np.maximum(blocks.brightness - noise.base, 0)
        spectrum = np.broadcast_to(noise.colour(blocks.frequencies), blocks.gain.shape)
        colour = blocks.response(spectrum) / np.average(spectrum, weights=blocks.cells)
        return _Terms(noise.variance * blocks.variance + noise.gain * light, colour)

    def _evaluate(self, terms: _Terms, weights: Array, steps: int) -> tuple[_State, float]:
        count, free = self.blocks.count, self._free
        total = terms.colour + self._scenes
        scaled = self.blocks.power / terms.variance[:, None]
        logs = scaled @ (-0.5 / total.T) - 0.5 * np.log(total) @ count
        top = logs.max(1, keepdims=True)
        odds = np.exp(np.maximum(logs - top, -60), dtype=np.float32)
        weights = weights.copy()
        for _ in range(steps):
            shares = (weights * (1 / (odds @ weights) @ odds))[:free]
            weights[:free] = shares / (shares.sum() + 1e-30) + 1e-7
        norm = odds @ weights
        normalisers = count.sum() / 2 * np.log(2 * np.pi * terms.variance).sum()
        value = top.sum() + np.log(norm).sum(dtype=float) - normalisers
        return _State(terms, weights, odds * weights / norm[:, None]), float(value)

    def _slopes(self, state: _State, by_block: Array, by_band: Array) -> tuple[Array, Array]:
        """Return the score, and Fisher's information less what each block's scene could absorb.

        `by_block` and `by_band` are the derivatives of the logs of the two terms.
        """
        count, (variance, colour) = self.blocks.count, state.terms
        total = colour + self._scenes
        share = state.posterior @ (colour / total).astype(np.float32)  # of the noise, in each band
        expected = state.posterior @ (colour / total**2).astype(np.float32)
        pull = self.blocks.power / variance[:, None] * expected - count * share
        score = (by_block @ pull.sum(1) + by_band @ pull.sum(0)) / 2

        weight = count * share**2
        mixed = by_block @ weight @ by_band.T
        full = (by_block * weight.sum(1)) @ by_block.T + (by_band * weight.sum(0)) @ by_band.T
        overlap = count * share * (1 - share)
        absorbed = by_block * overlap.sum(1) + by_band @ overlap.T
        of_scenes = (1 - share) ** 2 @ count + 2
        return score, (full + mixed + mixed.T - (absorbed / of_scenes) @ absorbed.T) / 2
