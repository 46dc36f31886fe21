"""`select_model` and `select_psf`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from deflou.calibration.inspection import find_defects
from deflou.calibration.patches import Patch, Units
from deflou.calibration.survey import Survey
from deflou.core.arrays import Array, Seed, real_array
from deflou.core.choices import Boundary, Method
from deflou.core.errors import InputError, require_choice
from deflou.core.parameters import Bounds
from deflou.estimation.settling import settled
from deflou.evidence.levels import LevelPrior, Levels
from deflou.evidence.methods import ESTIMATORS
from deflou.evidence.scores import Selection
from deflou.measurement.blurs import CheckedPsf, PsfLike, checked_psf, even_psf, oversampling_of
from deflou.measurement.inputs import ImageLike, checked_image, is_periodic
from deflou.measurement.pixels import Pixels
from deflou.priors.field import usual_spectrum
from deflou.priors.names import SAMPLED
from deflou.priors.sampled import SampledPrior
from deflou.psf import PsfFamily, Stars
from deflou.psf.prepare import Oversampling
from deflou.selection.non_gaussian import rank_together
from deflou.selection.psf_ranking import rank_psfs
from deflou.selection.ranking import Ranking
from deflou.spectra import Coloured, Gauss, Laplace, Lorentz, Spectrum, White, as_spectrum


def select_model(
    image: ImageLike,
    psf: PsfLike,
    *,
    priors: Sequence[Spectrum | str] | None = None,
    noises: Sequence[Spectrum | str] | None = None,
    boundary: Boundary = "unknown",
    mask: ImageLike | None = None,
    variance: ImageLike | None = None,
    saturation: ImageLike | None = None,
    mean: float | None = None,
    precision_bounds: tuple[Bounds, Bounds] | None = None,
    levels: Levels | None = None,
    weights: ArrayLike | None = None,
    method: Method = "exact",
    psf_oversampling: Oversampling = 1,
    rng: Seed = 0,
) -> Selection:
    """Rank models of the object and the noise by their evidence.

    Each spectrum is divided by an unknown precision, its *level*. Both levels are integrated out,
    as in Harroué, Giovannelli and Pereyra, and so is any parameter that a spectrum leaves free.

    Parameters
    ----------
    image, psf, boundary, mask, variance, saturation, psf_oversampling
        As for `restore`, for one band. Outliers and saturated pixels are left out.
    priors : sequence of Spectrum or str, optional
        The object's spectra, or the non-Gaussian ``"tv"`` and ``"wavelet"``. By default a power
        law and the paper's four families, of unknown width.
    noises : sequence of Spectrum or str, optional
        By default white and coloured noise.
    mean : float, optional
        The object's mean, if known; the paper's model has 0.
    precision_bounds : ((float, float), (float, float)), optional
        Uniform priors on the object's and the noise's level, as in the paper. The default is
        log-uniform about the data's variance, so that the choice does not depend on the unit.
    levels : (LevelPrior, LevelPrior), optional
        Other priors on the two levels.
    weights : array, optional
        Prior weights of the models, broadcast to the shape (priors, noises).
    method : str
        ``"exact"``, ``"grid"`` (the paper's sum), ``"laplace"``, ``"chib"``, ``"harmonic"``,
        ``"wbic"``, ``"rjmcmc"``, ``"aic"`` or ``"bic"``.
    rng : int or Generator

    Returns
    -------
    Selection

    References
    ----------
    Harroué, Giovannelli and Pereyra, "Sélection de modèles en restauration d'image".

    Examples
    --------
    >>> import deflou
    >>> data = deflou.simulate((64, 64), "gaussian:fwhm=1.5", scene="lorentz:width=0.05",
    ...                        boundary="periodic")
    >>> found = deflou.select_model(data.image, data.psf, priors=["gauss", "lorentz"],
    ...                             noises=["white"], boundary="periodic")
    >>> str(found.best.prior), round(found.parameters[found.index]["prior.width"].mean, 2)
    ('lorentz', 0.05)
    """
    require_choice("method", method, ESTIMATORS)
    band = checked_image(image, mask=mask, variance=variance, saturation=saturation).pixels
    periodic = is_periodic(boundary)
    generator = np.random.default_rng(rng)
    usual = (usual_spectrum(len(band.shape)), Lorentz(), Gauss(), Laplace(), White())
    scenes = [_scene(prior) for prior in _listed("priors", usual if priors is None else priors)]
    named = _listed("noises", (White(), Coloured()) if noises is None else noises)
    colours = [as_spectrum(noise) for noise in named]
    odds = None if weights is None else _checked_weights(weights, (len(scenes), len(colours)))

    blur = even_psf(checked_psf(psf, band.shape, psf_oversampling, periodic, []))
    if not isinstance(blur, np.ndarray):
        blur = settled([_surveyed(band, blur, periodic)], blur, generator).psf
    defects = find_defects(band, blur)
    patch = Patch.of(band.read(), defects)
    values = patch.good_values
    if len(values) < 4 or values.min() == values.max():
        raise InputError("the image has too few good pixels that differ to rank models on")
    offset = float(values.mean(dtype=float) if mean is None else mean)
    observation = Units(offset).observe(patch, blur, periodic)
    ranking = Ranking(observation, mean is not None, _levels(precision_bounds, levels), generator)
    spectra = [scene for scene in scenes if isinstance(scene, Spectrum)]
    if len(spectra) == len(scenes):
        selection = ranking.rank(spectra, colours, method)
    else:
        selection = rank_together(ranking, scenes, colours, method)
    if np.isnan(selection.score).all():
        raise InputError(f"no model could be scored: {next(iter(selection.remarks.values()))}")
    return replace(selection, weights=odds, notes=tuple(defects.notes))


def select_psf(
    image: ImageLike,
    psfs: Sequence[PsfLike],
    *,
    boundary: Boundary = "unknown",
    mask: ImageLike | None = None,
    saturation: ImageLike | None = None,
    psf_oversampling: Oversampling = 1,
    rng: Seed = 0,
) -> Selection:
    """Rank candidate PSFs by the image's stars, or else its points and edges, and by its spectrum.

    The probabilities allow for either cue being wrong, so they stay apart from 0 and 1 where the
    image cannot decide. The notes say if no candidate fits.

    Parameters
    ----------
    image, boundary, mask, saturation, psf_oversampling
        As for `restore`, for one band.
    psfs : sequence
        Arrays, or families, whose free parameters are fitted, at a charge for each. Stars and the
        spectrum see only the modulus of the gain, so they cannot tell a PSF from its mirror image.
    rng : int or Generator

    Returns
    -------
    Selection
        Its `priors` name the candidates, and ``index[0]`` is the place of the best in `psfs`.

    References
    ----------
    Harroué, Giovannelli and Pereyra, "Sélection de modèles en restauration d'image".

    Examples
    --------
    >>> import deflou
    >>> data = deflou.simulate((96, 96), "defocus:diameter=7")
    >>> deflou.select_psf(data.image, ["gaussian:fwhm=5", "defocus:diameter=7"]).best.prior
    'defocus:diameter=7'
    """
    band = checked_image(image, mask=mask, saturation=saturation).pixels
    periodic = is_periodic(boundary)
    generator = np.random.default_rng(rng)
    given = _listed("psfs", psfs)
    survey = _surveyed(band, Stars(), periodic)
    blurs: list[Array | PsfFamily] = []
    for psf in given:
        oversampling = oversampling_of(psf, psf_oversampling)
        blur = even_psf(checked_psf(psf, band.shape, oversampling, periodic, []))
        if not isinstance(blur, PsfFamily):
            blur = settled([survey], blur, generator).psf
        blurs.append(blur)
    found = rank_psfs(survey, blurs, generator)
    names = list(found.priors)
    for number, (psf, blur) in enumerate(zip(given, blurs, strict=True)):
        if isinstance(psf, str | PsfFamily | Stars) and isinstance(blur, np.ndarray):
            names[number] = str(psf)
    return replace(found, priors=tuple(names), notes=(*survey.defects.notes, *found.notes))


def _surveyed(band: Pixels, psf: CheckedPsf, periodic: bool) -> Survey:
    survey = Survey.of(band, psf, periodic)
    if survey.is_constant:
        raise InputError("the image is constant, and says nothing of its blur")
    return survey


def _scene(prior: Spectrum | str) -> Spectrum | SampledPrior:
    return SAMPLED[prior] if isinstance(prior, str) and prior in SAMPLED else as_spectrum(prior)


def _listed[T](name: str, given: Sequence[T]) -> list[T]:
    """Take one name or spectrum as a list of one."""
    values = [given] if isinstance(given, str | Spectrum) else list(given)
    if not values:
        raise InputError(f"{name} must name at least one candidate")
    return cast(list[T], values)


def _levels(bounds: tuple[Bounds, Bounds] | None, levels: Levels | None) -> Levels | None:
    if bounds is None:
        if levels is not None and [type(level) for level in levels] != [LevelPrior] * 2:
            raise InputError("levels must be two LevelPrior, for the object and the noise")
        return levels
    if levels is not None or np.shape(bounds) != (2, 2):
        raise InputError("give either levels, or precision_bounds as ((low, high), (low, high))")
    return LevelPrior.uniform(*bounds[0]), LevelPrior.uniform(*bounds[1])


def _checked_weights(weights: ArrayLike, shape: tuple[int, int]) -> Array:
    values = real_array(weights, "weights").astype(float)
    if values.shape == shape[:1]:
        values = values[:, None]
    fits = values.ndim == 2 and all(n in (1, m) for n, m in zip(values.shape, shape, strict=True))
    if not (fits and values.min() >= 0 and 0 < values.sum() < np.inf):
        raise InputError(f"weights must be of shape {shape}, not negative and not all zero")
    return np.broadcast_to(values, shape)
