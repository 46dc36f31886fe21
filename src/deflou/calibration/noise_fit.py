"""Find the noise from blocks of the image.

Under a mild blur, a stationary fit takes noise for signal. Here each block has a scene of its own
strength and slope, drawn from a mixture whose weights are fitted, while the noise is common to
all: flat blocks and the frequencies that the PSF removes both bear on it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from deflou.calibration.blocks import Blocks
from deflou.core.arrays import Array
from deflou.evidence import EVIDENCE
from deflou.evidence.fitting import Mode, bounded_step
from deflou.evidence.scores import Selection
from deflou.measurement.noise import Noise, NoiseCandidates
from deflou.measurement.observation import Observation
from deflou.spectra import Spectrum, White

SMALLEST_VARIANCE = 1e-14  # relative to the data's
_SLOPES = (1.5, 3.0)
_OUTLIERS = 4.0 ** np.arange(1, 8)  # the white power of blocks hit by cosmic rays and the like
_OUTLIER_WEIGHT = 3e-4
_NEEDED_GAIN = 0.004  # nats per pixel: a richer model that gains less changes no restoration

Terms = Callable[[Array], tuple[Array, Array]]  # parameters -> variance per block, colour per band


def fit_noise(tiles: Sequence[Observation], candidates: NoiseCandidates) -> Selection:
    """Fit each candidate; the selection's noises are the fitted models."""
    blocks = Blocks.of(tiles)
    mixture = _Mixture(blocks)
    plain = _fit(mixture, White(), False, mixture.first_guess())
    fits, remarks = [], {}
    # Where the blur removes no frequency, a fine texture would pass for coloured noise.
    identifiable = blocks.gain.min() < 0.05 or len(candidates.colours) == 1
    for photon in candidates.photon:
        white = _fit(mixture, White(), True, plain[0]) if photon else plain
        for colour in candidates.colours:
            if colour == White():
                fits.append(white)
            elif not identifiable:
                remarks[0, len(fits)] = "the blur is too mild to tell it from the scene"
                fits.append((replace(white[0], colour=colour), np.nan))
            elif photon and len(fits) > 2 and max(fits[1][1], fits[2][1]) < fits[0][1]:
                remarks[0, len(fits)] = "neither of its parts helps alone"
                fits.append((replace(white[0], colour=colour), np.nan))
            else:
                fits.append(_fit(mixture, colour, photon, white[0]))
    noises, scores = zip(*fits, strict=True)
    method = (
        f"Laplace, on {len(blocks.power)} blocks, less {_NEEDED_GAIN} per pixel for each extension"
    )
    return Selection(
        ("blocks of any contrast",),
        noises,
        np.array([scores]),
        EVIDENCE,
        method,
        "noise",
        remarks=remarks,
    )


def _fit(mixture: "_Mixture", colour: Spectrum, photon: bool, start: Noise) -> tuple[Noise, float]:
    """The parameters are the logs of the variance, of the gain if any, and of the colour's own."""
    blocks = mixture.blocks
    base = float(np.quantile(blocks.brightness, 0.02))
    light = np.maximum(blocks.brightness - base, 0)
    typical = start.variance * float(np.median(blocks.variance))
    guess = [np.log(start.variance)]
    bounds = [(np.log(SMALLEST_VARIANCE / np.median(blocks.variance)), guess[0] + 12)]
    if photon:  # the least gain adds a fifth to the variance of the brightest block
        least = np.log(0.2 * typical / (light.max() + 1e-30))
        guess.append(np.log(start.gain) if start.gain else least + 1)
        bounds.append((min(least, guess[1]), least + 25))
    bounds += colour.log_bounds
    guess += [0.25 * low + 0.75 * high for low, high in colour.log_bounds]

    def noise(p: Array) -> Noise:
        gain = float(np.exp(p[1])) if photon else 0.0
        return Noise(float(np.exp(p[0])), gain, base * photon, colour.at(p[1 + photon :]))

    def terms(p: Array) -> tuple[Array, Array]:
        model = noise(p)
        spectrum = np.broadcast_to(model.colour(blocks.frequencies), blocks.gain.shape)
        total = np.average(spectrum, weights=blocks.cells)
        return model.variance * blocks.variance + model.gain * light, blocks.response(
            spectrum
        ) / total

    charge = _NEEDED_GAIN * (photon + (colour != White())) * blocks.count.sum() * len(light)
    mode = mixture.fit(terms, np.array(guess), np.array(bounds))
    return noise(mode.point), mode.log_evidence - charge


class _Mixture:
    """The likelihood of the blocks, with each one's scene summed over."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        radius = sum(f**2 for f in blocks.frequencies) + 1e-3
        shapes = np.array([blocks.response(blocks.gain * radius ** (-s / 2)) for s in _SLOPES])
        shapes /= shapes.max(1, keepdims=True)
        contrast = (
            (blocks.power / blocks.count).max()
            / self.first_guess().variance
            / blocks.variance.min()
        )
        levels = np.exp(np.arange(-2.0, min(np.log(contrast + 1) + 2, 34), 0.9))
        scenes = (levels[:, None, None] * shapes).reshape(-1, len(blocks.count))
        flat = np.outer([0, *_OUTLIERS], np.ones(len(blocks.count)))
        self.scenes = np.vstack([scenes, flat])  # relative to the block's noise
        self.free = len(scenes) + 1

    def first_guess(self) -> Noise:
        blocks = self.blocks
        per_mode = blocks.power / blocks.variance[:, None] / blocks.count
        quiet = np.argsort(per_mode.mean(0))[: len(blocks.count) // 3 + 1]
        return Noise(
            max(
                float(np.median(per_mode[:, quiet].mean(1))),
                SMALLEST_VARIANCE / np.median(blocks.variance),
            )
        )

    def fit(self, terms: Terms, point: Array, bounds: Array) -> Mode:
        """Fisher scoring for the noise, between EM steps for the mixture's weights."""
        count, power = self.blocks.count, self.blocks.power
        weights = np.full(len(self.scenes), _OUTLIER_WEIGHT, np.float32)
        weights[: self.free] = 1 / self.free
        best, damping = None, 1.0
        for _ in range(40):
            variance, colour = terms(point)
            total, scaled = colour + self.scenes, power / variance[:, None]
            logs = scaled @ (-0.5 / total.T) - 0.5 * np.log(total) @ count
            top = logs.max(1, keepdims=True)
            odds = np.exp(np.maximum(logs - top, -60), dtype=np.float32)
            for _ in range(4):
                shares = (weights * (1 / (odds @ weights) @ odds))[: self.free]
                weights[: self.free] = shares / (shares.sum() + 1e-30) + 1e-7
            norm = odds @ weights
            value = (
                top.sum()
                + np.log(norm).sum(dtype=float)
                - count.sum() / 2 * np.log(2 * np.pi * variance).sum()
            )
            if best is not None and value < best.log_likelihood - 1:
                point, damping = (point + best.point) / 2, damping / 2
                if damping < 0.1:
                    break
                continue

            posterior = odds * weights / norm[:, None]
            share = posterior @ np.float32(colour / total)  # of the noise, in each block and band
            pull = scaled * (posterior @ np.float32(colour / total**2)) - count * share
            nudged = [terms(p) for p in point + 1e-5 * np.eye(len(point))]
            by_block = np.log([v / variance for v, _ in nudged]) / 1e-5
            by_band = np.log([c / colour for _, c in nudged]) / 1e-5
            score = (by_block @ pull.sum(1) + by_band @ pull.sum(0)) / 2
            information = _information(by_block, by_band, share, count)
            gained = np.inf if best is None else value - best.log_likelihood
            best = Mode(point, bounds, value, information, True)
            step = bounded_step(point, score, information, bounds)
            if score @ step < 1 or (gained < 1 and abs(step).max() < 0.02) or gained < 0.2:
                break
            point = point + damping * step
        assert best is not None
        return best


def _information(by_block: Array, by_band: Array, share: Array, count: Array) -> Array:
    """Fisher's information, less what a change in each block's scene could absorb."""
    weight, overlap = count * share**2, count * share * (1 - share)
    mixed = by_block @ weight @ by_band.T
    full = (by_block * weight.sum(1)) @ by_block.T + (by_band * weight.sum(0)) @ by_band.T
    absorbed = by_block * overlap.sum(1) + by_band @ overlap.T
    return (full + mixed + mixed.T - (absorbed / ((1 - share) ** 2 @ count + 2)) @ absorbed.T) / 2
