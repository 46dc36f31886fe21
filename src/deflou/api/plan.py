"""Choose one band's model once, then apply it to any part of that band."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from deflou.api.inputs import Pixels, host
from deflou.api.survey import Patch, Units, psf_from_stars, sample
from deflou.arrays import Array, result_type
from deflou.errors import InputError, require_choice
from deflou.grid import filtered
from deflou.inference.blur import fit_blur
from deflou.inference.data_term import DATA_TERMS, refined
from deflou.inference.held_out import choose_prior
from deflou.inference.selection import Selection
from deflou.inference.stationary import StationaryFit, fit_stationary
from deflou.models.candidates import DEFAULT_PRIORS, PRIORS, scene_spectra
from deflou.models.noise import NOISES, NoiseCandidates
from deflou.models.prior import Posterior, Prior
from deflou.models.stationary import Model
from deflou.observation import Observation, beyond_reach
from deflou.operators import transfer
from deflou.psf import PsfFamily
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
            tiles = [_in_working_precision(tile, model) for tile in tiles]
            comparisons += (choose_prior(tiles, model, candidates.priors, rng),)
            prior = comparisons[-1].best.prior
        prior = prior.frozen(_in_working_precision(tiles[0], model), model, rng)
        notes += _describe(model, units, patches)
        return cls(
            psf, units, prior, model, comparisons, tuple(notes), found, candidates.divergence
        )

    def bare(self) -> "Plan":
        """With only what `apply` needs, to send to other processes."""
        return replace(self, comparisons=(), stationary=None)

    def apply(self, patch: Patch, periodic: bool, device: Any = None) -> "Piece":
        if self.model is None or not patch.good_share:
            return Piece(self, patch, None, None)
        observation = _in_working_precision(
            self.units.observe(patch, self.psf, periodic), self.model
        )
        observation = replace(observation, device=device)
        posterior = self.prior.posterior(observation, self.model)
        if self.divergence:
            posterior = replace(
                posterior, scene=refined(observation, self.model, host(posterior.scene))
            )
        return Piece(self, patch, observation, posterior)


def _in_working_precision(observation: Observation, model: Model) -> Observation:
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


@dataclass(frozen=True, eq=False)
class Piece:
    """A restored patch, in the data's units."""

    plan: Plan
    patch: Patch
    observation: Observation | None
    posterior: Posterior | None

    @property
    def dtype(self) -> np.dtype:
        return result_type(self.patch.data.dtype)

    @cached_property
    def unknown(self) -> Array | None:
        """The pixels that get no estimate: borders, and bad ones beyond the PSF's radius."""
        bad, border = self.patch.bad, self.patch.border
        if bad is None:
            return None
        far = beyond_reach(bad, self.plan.psf)
        return far if border is None else far | border

    def image(self, error: Array | float = 0.0) -> Array:
        patch, units = self.patch, self.plan.units
        if self.posterior is None or self.observation is None:
            image = patch.data.astype(self.dtype)
            image[False if patch.bad is None else patch.bad] = units.offset
        else:
            scene = self.observation.frame.crop(host(self.posterior.scene) + error)
            image = np.multiply(scene, units.scale, dtype=self.dtype, casting="same_kind")
            image += units.offset
        if self.unknown is not None:
            image[self.unknown] = np.nan
            for flat in (patch.border, patch.saturated):
                if flat is not None:
                    image[flat & self.unknown] = patch.data[flat & self.unknown]
        return image

    def std(self, rng: np.random.Generator) -> Array:
        std = np.zeros(self.patch.data.shape, self.dtype)
        if self.posterior is not None and self.observation is not None:
            std += self.observation.frame.crop(self.posterior.std(rng))
            std *= self.plan.units.scale
        std[False if self.unknown is None else self.unknown] = np.nan
        return std

    def sample(self, rng: np.random.Generator) -> Array:
        if self.posterior is None:
            return self.image()
        if self.posterior.error is None:
            raise InputError(
                f"the {self.plan.prior.name} prior gives no samples; the gaussian one does"
            )
        return self.image(self.posterior.error(rng))

    def residual(self) -> Array:
        """The data less the restoration blurred again; NaN at the pixels left out."""
        residual = np.zeros(self.patch.data.shape, self.dtype)
        if self.posterior is not None and (seen := self.observation) is not None:
            gain = transfer(seen.psf, seen.frame.grid, seen.data.dtype)
            residual += seen.data - seen.frame.crop(
                filtered(host(self.posterior.scene), gain, seen.frame.grid)
            )
            residual *= self.plan.units.scale
        residual[False if self.patch.bad is None else self.patch.bad] = np.nan
        return residual

    def noise_std(self) -> Array:
        std = np.zeros(self.patch.data.shape, self.dtype)
        if self.plan.model is not None and self.observation is not None:
            std += self.plan.model.noise.pixel_variance(self.observation) ** 0.5
        return std * self.plan.units.scale

    def mask(self) -> Array:
        return np.zeros(self.patch.data.shape, bool) if self.patch.bad is None else self.patch.bad
