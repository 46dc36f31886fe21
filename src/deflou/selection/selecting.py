"""`select_model` and `select_psf`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from deflou.calibration.blur_fit import compare_blurs, fit_blur
from deflou.calibration.survey import Patch, Units, psf_from_stars, sample
from deflou.core.arrays import Seed, real_array
from deflou.core.errors import InputError, require_choice
from deflou.evidence.circulant import Levels
from deflou.evidence.levels import LevelPrior
from deflou.evidence.methods import ESTIMATORS
from deflou.evidence.scores import Selection
from deflou.measurement.blurs import checked_psf
from deflou.measurement.inputs import Pixels, checked_image, is_periodic
from deflou.priors.names import SAMPLED, scene_spectra
from deflou.psf import PsfFamily
from deflou.selection.ranking import Ranking
from deflou.spectra import Coloured, Gauss, Laplace, Lorentz, Spectrum, White, as_spectrum


def select_model(
    image: Any,
    psf: Any,
    *,
    priors: Sequence[Spectrum | str] | None = None,
    noises: Sequence[Spectrum | str] | None = None,
    boundary: str = "unknown",
    mask: Any = None,
    variance: Any = None,
    mean: float | None = None,
    precision_bounds: Any = None,
    levels: Levels | None = None,
    weights: Any = None,
    method: str = "exact",
    psf_oversampling: float | Sequence[float] = 1,
    rng: Seed = 0,
) -> Selection:
    """Rank models of the object and the noise by their evidence.

    Each spectrum is divided by an unknown precision, its *level*. Both levels are integrated out,
    as in Harroué, Giovannelli and Pereyra, and so is any parameter that a spectrum leaves free.

    Parameters
    ----------
    image, psf, boundary, mask, variance, psf_oversampling
        As for `restore`, for one band.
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
    pixels = checked_image(image, mask=mask, variance=variance).pixels
    periodic = is_periodic(boundary)
    ndim, generator = len(pixels.shape), np.random.default_rng(rng)
    usual = (*scene_spectra(ndim), Lorentz(), Gauss(), Laplace(), White())
    scenes: list[Any] = [
        SAMPLED[p] if isinstance(p, str) and p in SAMPLED else as_spectrum(p)
        for p in _listed("priors", priors, usual)
    ]
    colours = [as_spectrum(n) for n in _listed("noises", noises, (White(), Coloured()))]
    weights = _checked_weights(weights, (len(scenes), len(colours)))

    patch = Patch.read(pixels)
    values = patch.good_values
    if len(values) < 4 or values.min() == values.max():
        raise InputError("the image has too few good pixels that differ to rank models on")
    blur = checked_psf(psf, pixels.shape, psf_oversampling, periodic, [])
    if isinstance(blur, str):
        blur = psf_from_stars([patch])
    elif isinstance(blur, PsfFamily):
        fit = fit_blur(_tiles(pixels, periodic), blur, scene_spectra(ndim)[0], generator)
        blur = fit.psf.array(pixels.shape)
    offset = float(values.mean(dtype=float) if mean is None else mean)
    observation = Units(offset).observe(patch, blur, periodic)
    ranking = Ranking(observation, mean is not None, _levels(precision_bounds, levels), generator)
    if all(isinstance(scene, Spectrum) for scene in scenes):
        selection = ranking.rank(scenes, colours, method)
    else:
        from deflou.selection.non_gaussian import rank_together

        selection = rank_together(ranking, scenes, colours, method)
    if np.isnan(selection.score).all():
        raise InputError(f"no model could be scored: {next(iter(selection.remarks.values()))}")
    return selection if weights is None else replace(selection, weights=weights)


def select_psf(
    image: Any, psfs: Sequence[Any], *, boundary: str = "unknown", mask: Any = None, rng: Seed = 0
) -> Selection:
    """Rank candidate PSFs by the evidence of a power-law scene in white noise.

    Parameters
    ----------
    image, boundary, mask
        As for `restore`, for one band.
    psfs : sequence
        Arrays, or families, whose free parameters are fitted and integrated out. The evidence sees
        only the modulus of the gain, so a PSF ties with its mirror image.
    rng : int or Generator

    Returns
    -------
    Selection
        Its `priors` name the candidates, and ``index[0]`` is the place of the best in `psfs`.
    """
    pixels, periodic = checked_image(image, mask=mask).pixels, is_periodic(boundary)
    ready = [checked_psf(psf, pixels.shape, 1, periodic, []) for psf in _listed("psfs", psfs, ())]
    blurs = [psf_from_stars(sample(pixels)) if isinstance(psf, str) else psf for psf in ready]
    scene = scene_spectra(len(pixels.shape))[0]
    found = compare_blurs(_tiles(pixels, periodic), blurs, scene, np.random.default_rng(rng))
    named = zip(psfs, found.priors, strict=True)
    fixed = (
        str(p) if isinstance(p, str | PsfFamily) and isinstance(n, str) else n for p, n in named
    )
    return replace(found, priors=tuple(fixed))


def _tiles(pixels: Pixels, periodic: bool) -> list[Any]:
    patches, point = sample(pixels), np.ones((1,) * len(pixels.shape))
    units, whole = Units.of(patches), patches[0].data.shape == pixels.shape
    if not units.scale:
        raise InputError("the image is constant, and says nothing of its blur")
    return [units.observe(patch, point, periodic and whole) for patch in patches]


def _listed(name: str, given: Any, default: Sequence[Any]) -> list[Any]:
    values = default if given is None else [given] if isinstance(given, str | Spectrum) else given
    if not len(values):
        raise InputError(f"{name} must name at least one candidate")
    return list(values)


def _levels(bounds: Any, levels: Levels | None) -> Levels | None:
    if bounds is None:
        if levels is not None and [type(level) for level in levels] != [LevelPrior] * 2:
            raise InputError("levels must be two LevelPrior, for the object and the noise")
        return levels
    if levels is not None or np.shape(bounds) != (2, 2):
        raise InputError("give either levels, or precision_bounds as ((low, high), (low, high))")
    return LevelPrior.uniform(*bounds[0]), LevelPrior.uniform(*bounds[1])


def _checked_weights(weights: Any, shape: tuple[int, int]) -> Any:
    if weights is None:
        return None
    values = real_array(weights, "weights").astype(float)
    values = values[:, None] if values.shape == shape[:1] else values
    fits = values.ndim == 2 and all(n in (1, m) for n, m in zip(values.shape, shape, strict=True))
    if not (fits and values.min() >= 0 and 0 < values.sum() < np.inf):
        raise InputError(f"weights must be of shape {shape}, not negative and not all zero")
    return np.broadcast_to(values, shape)
