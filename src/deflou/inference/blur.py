"""Fit the free parameters of a PSF family by the evidence of a stationary model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from deflou.arrays import Array
from deflou.evidence.fitting import Mode, fit_variance
from deflou.evidence.periodogram import Periodogram
from deflou.inference.stationary import completed, fit_stationary
from deflou.models.noise import NOISES
from deflou.observation import Observation
from deflou.psf import PsfFamily
from deflou.spectra import Spectrum

_NEEDED_GAIN = 0.002  # nats per pixel by which a blur must beat no blur at all
_LARGEST_SIDE = {1: 1 << 16, 2: 256, 3: 48}


@dataclass(frozen=True)
class BlurFit:
    """The fitted PSF, its log evidence, and a sentence on how well the data determine it."""

    psf: PsfFamily
    log_evidence: float
    verdict: str


def fit_blur(
    tiles: Sequence[Observation], family: PsfFamily, scene: Spectrum, rng: np.random.Generator
) -> BlurFit:
    """The evidence sees only the modulus of the gain, so a PSF and its mirror image tie."""
    blur = _fit(tiles, family, scene)
    if any(tile.bad is not None for tile in tiles):  # a smooth fill would pass for blur
        tiles = [replace(tile, psf=blur.psf.array(tile.data.shape)) for tile in tiles]
        model = fit_stationary(tiles, [scene], NOISES["white"], rng).model
        blur = _fit([completed(tile, model, rng) for tile in tiles], family, scene)
    return blur


def _fit(tiles: Sequence[Observation], family: PsfFamily, scene: Spectrum) -> BlurFit:
    point = np.ones((1,) * tiles[0].data.ndim)
    parts = [replace(part, psf=point) for tile in tiles for part in _parts(tile)]
    periodogram, shape = Periodogram.whittle(parts), parts[0].data.shape
    tapered = None if parts[0].periodic else shape
    gains: dict[PsfFamily, Array] = {}

    def gain(member: PsfFamily) -> Array:
        if member not in gains:
            if len(gains) > 8:
                del gains[next(iter(gains))]
            gains[member] = periodogram.blurred_by(member.array(shape), tapered).gain
        return gains[member]

    # The likelihood has many peaks where the gain has zeros: scan the size before climbing.
    start, (low, high) = np.array(family.log_start), family.log_bounds[0]
    high = (
        min(high, max(np.log(max(shape) / 6), low + 1))
        if family.free[0] in ("fwhm", "diameter")
        else high
    )
    starts = [np.r_[size, start[1:]] for size in np.arange(low, high, family.scan_step)]
    scanned = [_fit_scene(replace(periodogram, gain=gain(family.at(p))), scene) for p in starts]
    best = int(np.argmax([mode.log_likelihood for mode in scanned]))
    count = len(scanned[best].point)
    mode = fit_variance(
        lambda p: _variance(
            p[:count], replace(periodogram, gain=gain(family.at(p[count:]))), scene
        ),
        periodogram.power,
        periodogram.count,
        np.r_[scanned[best].point, starts[best]],
        [*map(tuple, scanned[best].bounds), *family.log_bounds],
    )
    psf, error = family.at(mode.point[count:]), float(np.sqrt(mode.covariance[count, count]))
    sharp = _fit_scene(periodogram, scene, pooled=False)
    verdict = f"The PSF was fitted to the image: {psf}, with {family.free[0]} known to {error:.1%} under the model."
    needed = 5 + _NEEDED_GAIN * periodogram.count.sum()
    if mode.log_likelihood - sharp.log_likelihood < needed or error > 0.25:
        psf = family.at(np.r_[low, start[1:]])
        verdict = (
            f"The data cannot determine the blur, so the mildest of its family was used: {psf}."
        )
    return BlurFit(psf, mode.log_evidence, verdict)


def _parts(tile: Observation) -> list[Observation]:
    shape = np.array(tile.data.shape)
    counts = -(-shape // _LARGEST_SIDE[len(shape)])
    sides = shape // counts
    parts = (tile[tuple(map(slice, at * sides, at * sides + sides))] for at in np.ndindex(*counts))
    return [part for part in parts if part.bad is None or not part.bad.all()]


def _variance(p: Array, periodogram: Periodogram, scene: Spectrum) -> Array:
    """The parameters are the logs of the two variances and of the spectrum's own."""
    blurred = periodogram.gain * scene.at(p[2:])(periodogram.frequencies)
    return np.exp(p[0]) / periodogram.average(blurred) * blurred + np.exp(p[1])


def _fit_scene(periodogram: Periodogram, scene: Spectrum, pooled: bool = True) -> Mode:
    modes = periodogram.pooled() if pooled and scene.radial else periodogram
    total = np.log(modes.power.sum() / modes.count.sum())
    bounds = [(total - 14, total + 7), (total - 32, total + 1), *scene.log_bounds]
    start = [
        total,
        np.log(np.quantile(periodogram.power / np.maximum(periodogram.count, 1e-9), 0.3) + 1e-30),
        *scene.log_start,
    ]
    return fit_variance(
        lambda p: _variance(p, modes, scene), modes.power, modes.count, start, bounds
    )
