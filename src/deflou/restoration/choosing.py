"""Choose each band's model, or apply one that was given. Frames that look alike share theirs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from deflou.calibration.noise_fit import NoiseFit
from deflou.calibration.spectrum_fit import HoledSample, fit_spectrum
from deflou.calibration.survey import Survey
from deflou.calibration.thinning import thinner_trace
from deflou.calibration.width_fit import fit_width
from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.core.gains import transfer
from deflou.core.progress import track
from deflou.estimation.settling import Settled, is_shared, settled
from deflou.evidence.scores import Selection
from deflou.measurement.blurs import CheckedPsf
from deflou.measurement.inputs import is_periodic
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.pixels import Image
from deflou.priors.field import FieldPrior, usual_spectrum
from deflou.priors.learned import LearnedPrior
from deflou.priors.names import PRIORS
from deflou.priors.prior import Prior
from deflou.psf import Grid
from deflou.psf.prepare import widened
from deflou.restoration.model import BandModel, Model
from deflou.restoration.plan import Plan, likelihoods
from deflou.restoration.settings import Settings

# Nats per pixel that another's noise may lose. A variance that is wrong by a factor r loses
# log(r)^2 / 4, so these are about 5% (the slack of the residual check) and a third.
_SAME_NOISE, _LIKE_NOISE = 5e-4, 0.02
_SAME_SPREAD = 2.0  # a Wiener filter loses a few tenths of a decibel if the scale is this far off
_SAME_GAIN = 0.03  # between two fitted PSFs, at any frequency
_SAME_WIDTH = 0.97
_MOST_COLOURS = 4  # a longer last axis of channels is taken for a series


@dataclass(frozen=True, eq=False)
class _Calibration:
    """One band's own PSF and noise."""

    survey: Survey
    blur: Settled
    sample: HoledSample

    @classmethod
    def of(
        cls, survey: Survey, blur: Settled, settings: Settings, rng: np.random.Generator
    ) -> _Calibration:
        return cls(survey, blur, HoledSample(survey.tiles(blur.sharpest), settings.noises, rng))

    @property
    def fit(self) -> NoiseFit:
        return self.sample.fit

    @property
    def noise(self) -> Noise:
        """The fitted noise, with the kernel's errors, which the scene hides from that fit."""
        noise, stated = self.fit.noise, self.fit.likelihood.blocks.typical_variance
        excess = (self.blur.misfit / self.survey.units.scale) ** 2 / stated
        return replace(noise, variance=noise.variance + excess)

    def admits(self, noise: Noise, loss_per_pixel: float) -> bool:
        return self.fit.admits(self.survey.units.inward(noise), loss_per_pixel)


@dataclass(frozen=True, eq=False)
class _Leader:
    """The first of a run of frames that share a model, with its own PSF and noise."""

    own: _Calibration
    plan: Plan

    def suits(self, other: _Calibration) -> bool:
        spread = other.survey.units.scale / self.plan.model.scale
        return (
            1 / _SAME_SPREAD < spread < _SAME_SPREAD
            and _same_blur(self.own.blur, other.blur)
            and other.admits(self.own.survey.units.outward(self.own.fit.noise), _SAME_NOISE)
        )


def choose_plans(
    image: Image, psfs: Sequence[CheckedPsf], settings: Settings, seed: int
) -> list[Plan]:
    """Fit each band, unless the model of an earlier frame of its series explains it as well."""
    shape = image.channel_shape
    leaders: dict[tuple[int, int], _Leader] = {}
    plans = []
    surveyed = _surveyed(image, psfs, settings, seed)
    for number in track(range(len(psfs)), "Choosing the model"):
        survey, blur = next(surveyed)
        rng = np.random.default_rng(seed)
        if survey.is_constant:
            model = BandModel(blur.psf, None, PRIORS["gaussian"], 0.0)
            plans.append(Plan.of(survey, model, settings.data_term, rng))
            continue
        own = _Calibration.of(survey, blur, settings, rng)
        # With several channel axes, the last holds the colours and the others the series.
        series = (id(psfs[number]), number % shape[-1] if len(shape) > 1 else 0)
        leader = leaders.get(series)
        if leader is not None and leader.suits(own):
            plan = Plan.of(own.survey, leader.plan.model, settings.data_term, rng)
            plans.append(replace(plan, comparisons=leader.plan.comparisons))
        else:
            plans.append(_fitted_plan(own, settings, rng))
            leaders[series] = _Leader(own, plans[-1])
    return plans


def _surveyed(
    image: Image, psfs: Sequence[CheckedPsf], settings: Settings, seed: int
) -> Iterator[tuple[Survey, Settled]]:
    """Yield each band's survey and PSF."""
    bands, periodic = image.bands, is_periodic(settings.boundary)
    prior, _ = settings.named_prior
    colours = image.channel_shape[-1] if image.channel_axes else 1
    is_picture = colours <= _MOST_COLOURS and all(psf is psfs[0] for psf in psfs)
    together = colours if is_picture and is_shared(psfs[0]) else 1
    for first in range(0, len(bands), together):
        psf = psfs[first]
        _require_convolution(psf, prior, settings)
        surveys = [Survey.of(band, psf, periodic) for band in bands[first : first + together]]
        varied = [survey for survey in surveys if not survey.is_constant]
        if isinstance(psf, np.ndarray | Grid):
            blur = Settled.of(psf)
        elif varied:
            rng = np.random.default_rng(seed)
            blur = settled(varied, psf, rng, settings.noises, settings.takes_grid(prior))
            # It sets how sharp a pixel can be.
            surveys = [Survey.of(survey.band, blur.sharpest, periodic) for survey in surveys]
        else:
            blur = Settled(np.ones((1,) * len(image.band_shape)))
        yield from ((survey, blur) for survey in surveys)


def _require_convolution(psf: CheckedPsf | None, prior: Prior, settings: Settings) -> None:
    if isinstance(psf, Grid) and not settings.takes_grid(prior):
        raise InputError(
            "a PSF that varies needs real edges, the quadratic data term, and a prior that is no "
            "stationary field: the default, sparse, fluorescence or your own"
        )


def given_plans(image: Image, model: Model, settings: Settings, seed: int) -> list[Plan]:
    """Apply a model, and note where the image's noise is not the model's."""
    plans = []
    pairs = list(zip(image.bands, model.spread_over(image.channel_shape), strict=True))
    for band, band_model in track(pairs, "Applying the model"):
        psf = band_model.psf
        noise = band_model.noise
        rng = np.random.default_rng(seed)
        if psf.ndim != len(band.shape):
            raise InputError(
                f"the model is for {psf.ndim}-D data, but the image has {len(band.shape)} axes "
                "besides channel_axis"
            )
        if noise is not None and noise.mapped != (band.uncertainty is not None):
            how = "with" if noise.mapped else "without"
            raise InputError(f"the model was fitted {how} an uncertainty, and must be used so")
        _require_convolution(band_model.grid, band_model.prior, settings)
        blur = Settled(psf, band_model.grid)
        survey = Survey.of(band, blur.sharpest, is_periodic(settings.boundary))
        if noise is None and not survey.is_constant:
            raise InputError("the model comes from a constant image, and knows nothing of noise")
        plan = Plan.of(survey, band_model, settings.data_term, rng)
        if noise is not None and not survey.is_constant:
            own = _Calibration.of(survey, blur, settings, rng)
            if not own.admits(noise, _LIKE_NOISE):
                found = _describe(survey.units.outward(own.fit.noise))
                warning = "The model's noise was used, but this image's own is different."
                plan = replace(plan, notes=(*plan.notes, " ".join([warning, *found])))
        plans.append(plan)
    return plans


def _fitted_plan(own: _Calibration, settings: Settings, rng: np.random.Generator) -> Plan:
    """Fit the prior, and let it refit the PSF's width if it can."""
    survey, noise = own.survey, own.noise
    psf, grid = own.blur.psf, own.blur.grid
    prior, spectrum = settings.named_prior
    comparisons: list[Selection] = []
    notes = [*own.blur.notes, *_describe(survey.units.outward(noise))]
    if not own.fit.converged:
        notes.append("The fit of the noise did not converge, so these figures may be off.")
    if isinstance(prior, FieldPrior):
        spectrum = spectrum or usual_spectrum(psf.ndim)
        fit = fit_spectrum(own.sample.complete, noise, spectrum, settings.noise == "auto", rng)
        prior = replace(prior, field=fit.field)
        comparisons.append(fit.selection)
        if fit.field.psf_error:
            error = fit.field.psf_error
            notes.append(f"The data suggest an error of about {error:.1%} in the PSF's gain.")
    # Hidden cores stay hidden here: once completed from the PSF, they would seem to measure it.
    sample = likelihoods(survey.tiles(psf, grid), noise)
    prior = prior.fitted(sample, rng)
    model = BandModel(psf, survey.units.outward(noise), prior, survey.units.scale, grid)
    plan = Plan.of(survey, model, settings.data_term, rng)
    refit = _refitted(survey, sample, plan.prior) if grid is None and own.blur.is_given else None
    if refit is not None:
        psf, note = refit
        model = replace(model, psf=psf)
        survey = Survey.of(survey.band, model.psf, survey.periodic)
        plan = Plan.of(survey, model, settings.data_term, rng)
        notes.append(note)
    by_noise = own.fit.selection if comparisons else replace(own.fit.selection, priors=(prior,))
    plan = replace(plan, comparisons=(by_noise, *comparisons), stars=own.blur.stars)
    return replace(plan, notes=(*notes, *plan.notes))


def _refitted(
    survey: Survey, sample: Sequence[Likelihood], prior: Prior
) -> tuple[Array, str] | None:
    """Return a sharper PSF and a note on it, if the data demand one and the prior can tell."""
    if not isinstance(prior, LearnedPrior):
        return None
    if (thinner := thinner_trace(sample, prior)) is not None:
        psf, blur = thinner
        return (
            psf,
            f"The kernel is thicker than the data allow, so {blur} pixels of blur were taken out.",
        )
    psf = sample[0].observation.psf
    if (factor := fit_width(sample, prior)) < 1:
        # Noise that a beam has smoothed only partly looks sharp too, so stars have the last word.
        factor = max(factor, survey.search.width_over(psf) or 0)
    if factor > _SAME_WIDTH:
        return None
    note = f"The data are sharper than the PSF allows, so it was narrowed by {1 - factor:.0%}."
    return widened(psf, factor), note


def _describe(noise: Noise) -> list[str]:
    if noise.mapped:
        notes = [f"The noise's variance is {noise.variance:.3g} times the expected one."]
    else:
        where = " in the darkest parts" if noise.gain else ""
        notes = [f"The noise has a standard deviation of {noise.variance**0.5:.3g}{where}."]
    if noise.gain:
        notes.append(f"The variance grows by {noise.gain:.3g} per unit of brightness.")
    return notes


def _same_blur(first: Settled, second: Settled) -> bool:
    if first.grid is not second.grid:
        return False
    if first.grid is not None or first.psf is second.psf:
        return True
    shape = tuple(np.maximum(first.psf.shape, second.psf.shape).tolist())
    return bool(abs(transfer(first.psf, shape) - transfer(second.psf, shape)).max() < _SAME_GAIN)
