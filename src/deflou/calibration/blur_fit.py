"""Fit and compare PSFs by the evidence of a stationary model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from deflou.calibration.spectrum_fit import filled_in
from deflou.core.arrays import Array
from deflou.evidence import EVIDENCE
from deflou.evidence.fitting import Mode, fit_variance
from deflou.evidence.periodogram import Periodogram
from deflou.evidence.scores import Selection
from deflou.measurement.observation import Observation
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
    return _Sample.of(tiles, family, scene, rng).fit(family)


def compare_blurs(
    tiles: Sequence[Observation],
    blurs: Sequence[Array | PsfFamily],
    scene: Spectrum,
    rng: np.random.Generator,
) -> Selection:
    """The selection's priors are the fitted families, or the numbers of the arrays."""
    sample = _Sample.of(tiles, blurs[0], scene, rng)
    names: list[PsfFamily | str] = []
    scores, remarks = [], {}
    for number, blur in enumerate(blurs):
        if isinstance(blur, PsfFamily):
            fit = sample.fit(blur)
            names.append(fit.psf)
            scores.append([fit.log_evidence])
            remarks[number, 0] = fit.verdict
        else:
            names.append(f"array {number}")
            scores.append([sample.fit_scene(sample.blurred_by(blur)).log_evidence])
    method = "Laplace, on Whittle's likelihood"
    return Selection(
        tuple(names), ("white",), np.array(scores), EVIDENCE, method, "PSF", remarks=remarks
    )


class _Sample:
    """The periodogram of the tiles, to which a scene is fitted through any blur."""

    def __init__(self, tiles: Sequence[Observation], scene: Spectrum) -> None:
        point = np.ones((1,) * tiles[0].data.ndim)
        parts = [replace(part, psf=point) for tile in tiles for part in _parts(tile)]
        self.sharp, self.shape, self.scene = Periodogram.whittle(parts), parts[0].data.shape, scene
        self.tapered = None if parts[0].periodic else self.shape

    @classmethod
    def of(
        cls,
        tiles: Sequence[Observation],
        guess: Array | PsfFamily,
        scene: Spectrum,
        rng: np.random.Generator,
    ) -> "_Sample":
        """With bad pixels drawn from a first fit, as a smooth fill would pass for blur."""
        sample = cls(tiles, scene)
        if all(tile.bad is None for tile in tiles):
            return sample
        psf = sample.fit(guess).psf.array(sample.shape) if isinstance(guess, PsfFamily) else guess
        return cls(filled_in([replace(tile, psf=psf) for tile in tiles], rng), scene)

    def blurred_by(self, psf: Array) -> Periodogram:
        return self.sharp.blurred_by(psf, self.tapered)

    def fit(self, family: PsfFamily) -> BlurFit:
        @lru_cache(8)
        def through(member: PsfFamily) -> Periodogram:
            return self.blurred_by(member.array(self.shape))

        # The likelihood has many peaks where the gain has zeros: scan the size before climbing.
        start, (low, high) = np.array(family.log_start), family.log_bounds[0]
        if family.free[0] in ("fwhm", "diameter"):
            high = min(high, max(np.log(max(self.shape) / 6), low + 1))
        starts = [np.r_[size, start[1:]] for size in np.arange(low, high, family.scan_step)]
        scanned = [self.fit_scene(through(family.at(p)), quick=True) for p in starts]
        best = int(np.argmax([mode.log_likelihood for mode in scanned]))
        count = len(scanned[best].point)
        mode = fit_variance(
            lambda p: self._variance(p[:count], through(family.at(p[count:]))),
            self.sharp.power,
            self.sharp.count,
            np.r_[scanned[best].point, starts[best]],
            [*map(tuple, scanned[best].bounds), *family.log_bounds],
        )
        psf, error = family.at(mode.point[count:]), float(np.sqrt(mode.covariance[count, count]))
        gain = mode.log_likelihood - self.fit_scene(self.sharp).log_likelihood
        if gain < 5 + _NEEDED_GAIN * self.sharp.count.sum() or error > 0.25:
            psf = family.at(np.r_[low, start[1:]])
            verdict = (
                f"The data cannot determine the blur, so the mildest of its family was used: {psf}."
            )
        else:
            verdict = f"The PSF was fitted to the image: {psf}, to {error:.1%} if the model holds."
        return BlurFit(psf, mode.log_evidence, verdict)

    def fit_scene(self, periodogram: Periodogram, quick: bool = False) -> Mode:
        modes = periodogram.pooled() if quick and self.scene.radial else periodogram
        total = np.log(modes.power.sum() / modes.count.sum())
        quiet = np.quantile(periodogram.power / np.maximum(periodogram.count, 1e-9), 0.3)
        bounds = [(total - 14, total + 7), (total - 32, total + 1), *self.scene.log_bounds]
        start = [total, np.log(quiet + 1e-30), *self.scene.log_start]
        return fit_variance(
            lambda p: self._variance(p, modes), modes.power, modes.count, start, bounds
        )

    def _variance(self, p: Array, periodogram: Periodogram) -> Array:
        """The parameters are the logs of the two variances and of the spectrum's own."""
        blurred = periodogram.gain * self.scene.at(p[2:])(periodogram.frequencies)
        return np.exp(p[0]) / periodogram.average(blurred) * blurred + np.exp(p[1])


def _parts(tile: Observation) -> list[Observation]:
    shape = np.array(tile.data.shape)
    counts = -(-shape // _LARGEST_SIDE[len(shape)])
    sides = shape // counts
    parts = (tile[tuple(map(slice, at * sides, at * sides + sides))] for at in np.ndindex(*counts))
    return [part for part in parts if part.bad is None or not part.bad.all()]
