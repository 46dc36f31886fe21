"""Choose one band's model, once for all its parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deflou.calibration.blur_fit import fit_blur
from deflou.calibration.spectrum_fit import StationaryFit, fit_stationary
from deflou.calibration.survey import Patch, Units, psf_from_stars, sample
from deflou.checking.data_term import DATA_TERMS
from deflou.core.arrays import Array
from deflou.core.errors import InputError, require_choice
from deflou.evidence.scores import Selection
from deflou.measurement.inputs import Pixels
from deflou.measurement.noise import NOISES, NoiseCandidates
from deflou.measurement.observation import Observation
from deflou.priors.names import DEFAULT_PRIORS, PRIORS, scene_spectra
from deflou.priors.prior import Prior
from deflou.priors.stationary import Model
from deflou.psf import PsfFamily
from deflou.restoration.held_out import choose_prior
from deflou.spectra import SPECTRA, Spectrum, as_spectrum

_SINGLE_PRECISION = 2e-4  # float32 serves while the noise exceeds this share of the largest value


@dataclass(frozen=True)
class Candidates:
    """What the user's `prior` and `noise` leave to choose from."""

    priors: tuple[Prior, ...]
    scenes: tuple[Spectrum, ...]
    noises: NoiseCandidates
    divergence: bool

    @classmethod
    def named(cls, prior: Any, noise: Any, data_term: str, ndim: int) -> "Candidates":
        require_choice("data_term", data_term, DATA_TERMS)
        priors, scenes = DEFAULT_PRIORS, scene_spectra(ndim)
        if _is_spectrum(prior, "prior", ["auto", *PRIORS]):
            priors, scenes = (PRIORS["gaussian"],), (as_spectrum(prior),)
        elif prior != "auto":
            priors = (PRIORS[prior],)
            if reason := priors[0].refusal(ndim):
                raise InputError(f"the prior {prior} cannot be used: {reason}")
        coloured = _is_spectrum(noise, "noise", list(NOISES))
        noises = NoiseCandidates((as_spectrum(noise),)) if coloured else NOISES[noise]
        return cls(priors, scenes, noises, data_term == "divergence")


def _is_spectrum(value: Any, argument: str, names: list[str]) -> bool:
    if not isinstance(value, Spectrum):
        name = (
            value.partition(":")[0]
            if isinstance(value, str) and value.startswith(tuple(SPECTRA))
            else value
        )
        require_choice(argument, name, dict.fromkeys([*names, *SPECTRA]))
    return isinstance(value, Spectrum) or value not in names


@dataclass(frozen=True, eq=False)
class Plan:
    """A band's frozen model. A constant image has none, and is its own restoration."""

    psf: Array
    units: Units
    prior: Prior
    model: Model | None = None
    comparisons: tuple[Selection, ...] = ()
    notes: tuple[str, ...] = ()
    stationary: StationaryFit | None = None
    divergence: bool = False

    @classmethod
    def fit(
        cls,
        pixels: Pixels,
        psf: Array | PsfFamily | str,
        candidates: Candidates,
        periodic: bool,
        rng: np.random.Generator,
    ) -> "Plan":
        patches = sample(pixels, psf.shape if isinstance(psf, np.ndarray) else 1)
        units, point = Units.of(patches), np.ones((1,) * len(pixels.shape))
        if not units.scale:
            known = psf if isinstance(psf, np.ndarray) else point
            return cls(
                known,
                units,
                PRIORS["gaussian"],
                notes=("The image is constant, and was left as it is.",),
            )
        periodic = periodic and patches[0].data.shape == pixels.shape
        tiles, notes = [units.observe(patch, point, periodic) for patch in patches], []
        if isinstance(psf, str):
            psf = psf_from_stars(patches)
            notes.append("The PSF was built from the image's own point sources.")
        elif isinstance(psf, PsfFamily):
            blur = fit_blur(tiles, psf, candidates.scenes[0], rng)
            psf = blur.psf.array(pixels.shape)
            notes.append(blur.verdict)
        tiles = [replace(tile, psf=psf) for tile in tiles]
        found = fit_stationary(tiles, candidates.scenes, candidates.noises, rng)
        model, comparisons, prior = found.model, found.comparisons, candidates.priors[0]
        if len(candidates.priors) > 1 or not prior.settled:
            tiles = [in_working_precision(tile, model) for tile in tiles]
            comparisons += (choose_prior(tiles, model, candidates.priors, rng),)
            prior = comparisons[-1].best.prior
        prior = prior.frozen(in_working_precision(tiles[0], model), model, rng)
        notes += _describe(model, units, patches)
        return cls(
            psf, units, prior, model, comparisons, tuple(notes), found, candidates.divergence
        )

    def bare(self) -> "Plan":
        """With only what restoring needs, to send to other processes."""
        return replace(self, comparisons=(), stationary=None)


def in_working_precision(observation: Observation, model: Model) -> Observation:
    variance = observation.variance
    noise = model.noise.variance * (1 if variance is None else variance.min())
    if np.sqrt(noise) < _SINGLE_PRECISION * max(observation.data.max(), -observation.data.min()):
        return observation
    single = None if variance is None else variance.astype(np.float32)
    return replace(observation, data=observation.data.astype(np.float32), variance=single)


def _describe(model: Model, units: Units, patches: Sequence[Patch]) -> list[str]:
    noise, notes = model.noise, []
    if patches[0].variance is None:
        where = " in the darkest parts" if noise.gain else ""
        notes.append(
            f"The noise has a standard deviation of {noise.variance**0.5 * units.scale:.3g}{where}."
        )
    else:
        notes.append(f"The noise's variance is {noise.variance:.3g} times the one given.")
    if noise.gain:
        notes.append(
            f"The variance grows by {noise.gain * units.scale:.3g} per unit of brightness."
        )
    if noise.psf_error:
        notes.append(f"The data suggest an error of about {noise.psf_error:.1%} in the PSF's gain.")
    if any(patch.saturated is not None for patch in patches):
        notes.append("Saturated pixels were left out of the fit.")
    if any(patch.border is not None for patch in patches):
        notes.append("A border of one value was left out of the fit, and keeps that value.")
    return notes
