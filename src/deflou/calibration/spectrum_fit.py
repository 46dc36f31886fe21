"""Fit the noise and the scene's spectrum to a sample of the image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from deflou.calibration.noise_fit import fit_noise
from deflou.core.arrays import Array, thinned
from deflou.evidence import EVIDENCE
from deflou.evidence.fitting import Mode, fit_variance
from deflou.evidence.periodogram import Periodogram
from deflou.evidence.scores import Selection
from deflou.measurement.noise import NOISES, Noise, NoiseCandidates
from deflou.measurement.observation import Observation
from deflou.priors.names import scene_spectra
from deflou.priors.stationary import Model
from deflou.spectra import Spectrum

_PSF_ERRORS = (0.003, 0.15)
_NEEDED_GAIN = 0.002  # nats per pixel that an error in the PSF must bring


@dataclass(frozen=True, eq=False)
class StationaryFit:
    """The best model, the comparisons that led to it, and the periodogram that it was fitted to."""

    model: Model
    comparisons: tuple[Selection, ...]
    periodogram: Periodogram
    noise_floor: Array  # the noise's spectrum at its frequencies


def fit_stationary(
    tiles: Sequence[Observation],
    scenes: Sequence[Spectrum],
    noises: NoiseCandidates,
    rng: np.random.Generator,
) -> StationaryFit:
    """Missing pixels are drawn from one fit and used in the next, as in stochastic EM."""
    missing = np.mean([0 if tile.bad is None else tile.bad.mean() for tile in tiles])
    fit = _fit_complete(tiles, scenes, noises)
    for _ in range(0 if missing < 1e-3 else 2 if missing < 0.2 else 4):
        fit = _fit_complete([completed(tile, fit.model, rng) for tile in tiles], scenes, noises)
    return fit


def filled_in(tiles: Sequence[Observation], rng: np.random.Generator) -> list[Observation]:
    """With their bad pixels drawn from a model that suits most images."""
    if all(tile.bad is None for tile in tiles):
        return list(tiles)
    scale = float(tiles[0].good_values.std()) or 1.0
    plain = [replace(tile, data=tile.data / scale, variance=None) for tile in tiles]
    model = fit_stationary(plain, scene_spectra(tiles[0].data.ndim), NOISES["white"], rng).model
    return [replace(tile, data=scale * completed(tile, model, rng).data) for tile in plain]


def completed(tile: Observation, model: Model, rng: np.random.Generator) -> Observation:
    """With its bad pixels drawn from their posterior."""
    if tile.bad is None:
        return tile
    even = replace(
        model, noise=replace(model.noise, variance=model.noise.typical_variance(tile), gain=0)
    )
    system, frame = even.system(replace(tile, variance=None)), tile.frame
    drawn = system.complete(frame.extend(tile.data)[None]) + system.completion_error(rng)
    return replace(tile, data=np.where(tile.bad, frame.crop(drawn[0]), tile.data))


def _fit_complete(
    tiles: Sequence[Observation], scenes: Sequence[Spectrum], noises: NoiseCandidates
) -> StationaryFit:
    by_noise = fit_noise(tiles, noises)
    noise, periodogram = by_noise.best.noise, Periodogram.whittle(tiles)
    if all(spectrum.radial for spectrum in (*scenes, noise.colour)):
        periodogram = periodogram.pooled()
    variance = np.mean([thinned(np.asarray(noise.pixel_variance(tile))).mean() for tile in tiles])
    colour = noise.colour(periodogram.frequencies)
    floor = variance * colour / periodogram.average(colour)
    # Only where the blur removes frequencies does the PSF's error differ from the scene.
    errors = (False, True) if noises.psf_error and periodogram.gain.min() < 0.01 else (False,)
    fits = [[_fit_scene(periodogram, scene, noise, floor, e) for e in errors] for scene in scenes]
    scores = np.array(
        [[mode.log_evidence if mode.converged else np.nan for _, mode in row] for row in fits]
    )
    scores[:, 1:] -= _NEEDED_GAIN * periodogram.count.sum()
    i, j = np.unravel_index(np.argmax(np.nan_to_num(scores, nan=-np.inf)), scores.shape)
    by_scene = Selection(
        tuple(row[j][0].scene for row in fits),
        tuple(model.noise for model, _ in fits[i]),
        scores,
        EVIDENCE,
        f"Laplace, on Whittle's likelihood, less {_NEEDED_GAIN} per pixel for a PSF error",
        "spectrum",
        remarks={
            (int(a), int(b)): "the fit did not converge" for a, b in np.argwhere(np.isnan(scores))
        },
    )
    return StationaryFit(fits[i][j][0], (by_noise, by_scene), periodogram, floor)


def _fit_scene(
    periodogram: Periodogram, scene: Spectrum, noise: Noise, floor: Array, psf_error: bool
) -> tuple[Model, Mode]:
    """The parameters are the logs of the blurred scene's variance, of a small correction to the
    noise, of the PSF's error if any, and of the spectrum's own."""
    total = periodogram.power.sum() / periodogram.count.sum() + 1e-30

    def unpack(p: Array) -> tuple[Model, Array]:
        shape = scene.at(p[2 + psf_error :])
        power = shape(periodogram.frequencies)
        level = np.exp(p[0]) / (periodogram.average(periodogram.gain * power) + 1e-300)
        error = float(np.exp(p[2])) if psf_error else 0.0
        return Model(shape, float(level), replace(noise, psf_error=error)), level * power

    def variance(p: Array) -> Array:
        model, power = unpack(p)
        return power * (periodogram.gain + model.noise.psf_error**2) + np.exp(p[1]) * floor

    bounds = [(np.log(total) - 14, np.log(total) + 7), (-0.5, 0.5)]
    bounds += [tuple(np.log(_PSF_ERRORS))] * psf_error + scene.log_bounds
    start = [np.log(total), 0, *[np.log(0.02)] * psf_error, *scene.log_start]
    mode = fit_variance(variance, periodogram.power, periodogram.count, start, bounds)
    return unpack(mode.point)[0], mode
