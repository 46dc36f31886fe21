"""Fit a PSF family by the evidence of a stationary model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from deflou.calibration.spectrum_fit import filled_in
from deflou.core.arrays import Array
from deflou.core.filling import smooth_fill
from deflou.core.masks import grown, in_plane, opened
from deflou.core.parameters import Bounds
from deflou.evidence.fitting import Mode, fit_variance
from deflou.evidence.hypothesis import Hypothesis
from deflou.evidence.periodogram import Periodogram
from deflou.measurement.observation import Observation
from deflou.priors.field import usual_spectrum
from deflou.psf import PsfFamily

_NEEDED_GAIN = 0.002  # nats per pixel by which a blur must beat no blur at all
_LARGEST_ERROR = 0.25  # relative, of a size that the data determine
_WINGS = 11  # the side of the box about a hole's pixel that is left out with it
_LARGEST_SIDE = {1: 1 << 16, 2: 256, 3: 48}


@dataclass(frozen=True)
class BlurFit:
    """The most likely PSF, and the error of its first free parameter's log."""

    psf: PsfFamily
    error: float
    is_determined: bool


class SpectrumOfSample:
    """The periodogram of the tiles, to which a scene in white noise is fitted through any blur."""

    def __init__(self, tiles: Sequence[Observation]) -> None:
        ndim = tiles[0].data.ndim
        parts = [replace(part, psf=np.ones((1,) * ndim)) for tile in tiles for part in _parts(tile)]
        self.hypothesis = Hypothesis(usual_spectrum(ndim))
        self.sharp = Periodogram.whittle(parts)
        self.shape = parts[0].data.shape
        self.tapered = None if parts[0].periodic else self.shape

    @classmethod
    def of(
        cls, tiles: Sequence[Observation], guess: Array | PsfFamily, rng: np.random.Generator
    ) -> SpectrumOfSample:
        """Draw the bad pixels from a first fit, as a smooth fill would pass for blur."""
        tiles = [_without_wings(tile) for tile in tiles]
        sample = cls(tiles)
        if all(tile.bad is None for tile in tiles):
            return sample
        psf = sample.fit(guess).psf.array(sample.shape) if isinstance(guess, PsfFamily) else guess
        return cls(filled_in([replace(tile, psf=psf) for tile in tiles], rng))

    def blurred_by(self, psf: Array) -> Periodogram:
        return self.sharp.blurred_by(psf, self.tapered)

    def fit(
        self, family: PsfFamily, guess: PsfFamily | None = None, sizes: Bounds | None = None
    ) -> BlurFit:
        """Fit a family, perhaps from a `guess` and with the log of its size within `sizes`.

        The evidence sees only the modulus of the gain, so mirror images tie.
        """

        @lru_cache(8)
        def through(member: PsfFamily) -> Periodogram:
            return self.blurred_by(member.array(self.shape))

        bounds = family.log_bounds
        bounds[0] = sizes or bounds[0]
        others = family.log_start[1:] if guess is None else family.coordinates(guess)[1:]
        start, scene = self._scan(family, bounds[0], others)
        count = len(scene.point)  # the PSF's parameters follow these
        mode = fit_variance(
            lambda p: self.hypothesis.variance(p[:count], through(family.at(p[count:]))),
            self.sharp.power,
            self.sharp.count,
            [*scene.point, *start],
            [*scene.bounds.tolist(), *bounds],
        )
        error = float(np.sqrt(mode.covariance[count, count]))
        gain = mode.log_likelihood - self.hypothesis.peak(self.sharp).log_likelihood
        is_determined = gain > 5 + _NEEDED_GAIN * self.sharp.count.sum() and error < _LARGEST_ERROR
        return BlurFit(family.at(mode.point[count:]), error, is_determined)

    def _scan(
        self, family: PsfFamily, sizes: Bounds, others: list[float]
    ) -> tuple[list[float], Mode]:
        """The likelihood has many peaks where the gain has zeros, so try every size first."""
        low, high = sizes
        if family.free[0] in ("fwhm", "diameter", "length"):
            high = min(high, max(np.log(max(self.shape) / 6), low + 1))
        trials = []
        step = 0.05 if family.has_zeros else min(0.4, (high - low) / 4)
        for size in np.arange(low, high, step).tolist():
            start = [size, *others]
            periodogram = self.blurred_by(family.at(start).array(self.shape))
            trials.append((start, self.hypothesis.peak(periodogram.pooled())))
        return max(trials, key=lambda trial: trial[1].log_likelihood)


def _without_wings(tile: Observation) -> Observation:
    """Widen the holes, as a stationary model cannot complete the wings of a hidden bright core."""
    if tile.bad is None:
        return tile
    ndim = tile.bad.ndim
    holes = opened(tile.bad, in_plane(3, ndim))
    if tile.clipped is not None:
        holes |= tile.clipped
    bad = tile.bad | grown(holes, (_WINGS,) * ndim)
    if bad.mean() > 0.5:
        return tile
    return replace(tile, data=smooth_fill(tile.data, bad), bad=bad, clipped=None)


def _parts(tile: Observation) -> list[Observation]:
    shape = np.array(tile.data.shape)
    counts = -(-shape // _LARGEST_SIDE[len(shape)])
    sides = shape // counts
    corners = (at * sides for at in np.ndindex(*counts))
    parts = (tile[tuple(map(slice, corner, corner + sides, strict=True))] for corner in corners)
    return [part for part in parts if part.bad is None or not part.bad.all()]
