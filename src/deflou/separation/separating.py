"""`separate` and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from deflou.calibration.survey import Patch, Units
from deflou.checking.data_term import DATA_TERMS, with_divergence
from deflou.checking.residuals import FITTED_SLACK, combined, examined
from deflou.core.arrays import Array, Seed, real_array, result_type, seed_of
from deflou.core.errors import InputError, require_choice
from deflou.core.grid import whole
from deflou.core.notebook import Shown
from deflou.evidence.scores import Selection
from deflou.measurement.blurs import checked_psf, psf_per_band
from deflou.measurement.inputs import Image, checked_image, is_periodic
from deflou.measurement.observation import beyond_reach
from deflou.mixing import Mixing
from deflou.separation.alternation import Bands, Separated, separate_bands
from deflou.separation.components import KINDS
from deflou.separation.emission import fit_mixing
from deflou.similarity.residual import ResidualCheck
from deflou.spectra import White

LARGEST = 1 << 29  # bands squared, times pixels
_PRIORS = {"auto": list(KINDS), "gaussian": ["diffuse"], **{kind: [kind] for kind in KINDS}}


@dataclass(frozen=True, eq=False)
class Separation(Shown):
    """Sharp component maps.

    Attributes
    ----------
    components : ndarray, shape (components, ...)
        In the bands' unit over that of `mixing`. Their means are the least-squares fit to the
        bands' means, and so are only as good as the bands' zero levels.
    mixing : ndarray, shape (bands, components)
        As used, with any fitted parameter in place.
    notes : tuple of str
    """

    components: Array
    mixing: Array
    notes: tuple[str, ...]
    _fit: Separated = field(repr=False)
    _scales: tuple[Array, Array] = field(repr=False)  # of the bands, and of the components
    _seed: int = field(repr=False)

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each map's error at each pixel, without that of its mean."""
        std = _times(self._fit.std(np.random.default_rng(self._seed)), self._scales[1])
        return np.where(np.isnan(self.components), np.nan, std).astype(self.components.dtype)

    @property
    def priors(self) -> tuple[str, ...]:
        """What each component was taken to be: diffuse, compact or point, and if negative."""
        return tuple(map(str, self._fit.components))

    @property
    def selection(self) -> tuple[Selection, ...]:
        """For each component, the comparison of its priors; empty if all were named Gaussian."""
        return tuple(self._fit.selections)

    @property
    def psfs(self) -> list[Array]:
        """Each band's PSF as used."""
        return [observation.psf for observation in self._fit.bands.observations]

    @property
    def noise_std(self) -> Array:
        """Each band's fitted noise: the root of its mean variance."""
        return np.sqrt(self._fit.spectra.noise) * self._scales[0]

    @cached_property
    def residual(self) -> Array:
        """The bands less what the components predict, and less their zero levels."""
        return _times(self._fit.residual, self._scales[0]).astype(self.components.dtype)

    def check(self) -> tuple[ResidualCheck, ...]:
        """The residual check of every band."""
        fit, shape = self._fit, self.components.shape[1:]
        scaled, slack = fit.residual / fit.bands.noise_std(fit.spectra), FITTED_SLACK
        return tuple(
            combined(shape, [examined(whole(shape), x, White().on, slack)]) for x in scaled
        )


def _times(stack: Array, factors: Array) -> Array:
    return (stack.T * factors).T


def separate(
    bands: Any,
    psfs: Any,
    mixing: Any,
    *,
    priors: str | Sequence[str] = "auto",
    boundary: str = "unknown",
    mask: Any = None,
    variance: Any = None,
    data_term: str = "quadratic",
    rng: Seed = 0,
) -> Separation:
    """Deconvolve bands that each see a known mixture of components, and take them apart.

    This solves equation 1 of Anthoine and Barlaud, ``y_l = h_l * sum_m a_lm x_m + n_l``. Each
    band's white noise and each component's spectrum are fitted.

    Parameters
    ----------
    bands : array, shape (bands, ...), or sequence of arrays
        On one grid. NaN and masked pixels are left out.
    psfs : array, family or sequence of them
        One for all bands or one for each, with all parameters given.
    mixing : array, shape (bands, components), or Mixing
    priors : str or sequence of str
        For all components or for each: ``"auto"``, ``"diffuse"`` (also ``"gaussian"``),
        ``"compact"`` or ``"point"``. The sign of the sources is found from the data.
    boundary, mask, variance, data_term, rng
        As for `restore`. A mask or a variance map is for one band's shape, or for all bands.

    Returns
    -------
    Separation

    Examples
    --------
    >>> import deflou
    >>> sky = deflou.simulate_sky(128)
    >>> deflou.separate(sky.bands, sky.psfs, sky.mixing).priors
    ('diffuse', 'compact', 'diffuse', 'point')
    """
    require_choice("data_term", data_term, DATA_TERMS)
    if isinstance(bands, list | tuple):
        if len(shapes := dict.fromkeys(map(np.shape, bands))) > 1:
            raise InputError(f"the bands must share one grid, got the shapes {list(shapes)}")
        bands = np.ma.stack(bands) if any(map(np.ma.isMaskedArray, bands)) else np.stack(bands)
    image = checked_image(bands, mask=mask, variance=variance, channel_axis=0)
    count, shape, periodic = len(image.bands), image.bands[0].shape, is_periodic(boundary)
    if count**2 * np.prod(shape, dtype=float) > LARGEST or min(shape) < 8:
        raise InputError(
            f"a band needs sides of 8 or more, and at most {LARGEST // count**2:,} pixels; "
            f"got {shape}"
        )
    physical = mixing if isinstance(mixing, Mixing) else None
    start = [x for law in physical.laws for x in law.log_start] if physical else []
    matrix = real_array(physical.at(start).matrix if physical else mixing, "mixing").astype(float)
    allowed, notes = _checked(matrix, count, priors), list[str]()
    seen, offsets, spreads = _observed(image, psfs, periodic, notes)

    def scales(matrix: Array) -> Array:
        return 1 / np.linalg.norm(matrix / spreads[:, None], axis=0)

    def scaled(matrix: Array) -> Array:
        return matrix / spreads[:, None] * scales(matrix)

    if physical and start:
        physical, fitted = fit_mixing(seen, physical, scaled)
        matrix, notes = physical.matrix, notes + fitted
    if np.linalg.matrix_rank(scaled(matrix), 1e-6) < matrix.shape[1]:
        notes.append(
            "The colours alone do not tell the components apart: their priors do the rest."
        )
    seed = seed_of(rng)
    fit = separate_bands(seen, scaled(matrix), allowed, generator := np.random.default_rng(seed))
    if data_term == "divergence":
        fit = _with_divergence(fit, generator)
    maps = _with_means(fit, offsets / spreads)
    maps[:, _unseen(seen)] = np.nan
    components = _times(maps, scales(matrix)).astype(result_type(image.pixels.data.dtype))
    return Separation(components, matrix, tuple(notes), fit, (spreads, scales(matrix)), seed)


def _observed(
    image: Image, psfs: Any, periodic: bool, notes: list[str]
) -> tuple[Bands, Array, Array]:
    """The bands in their own units, with the offset and the scale of each."""
    observations, units = [], []
    for number, (band, psf) in enumerate(zip(image.bands, psf_per_band(psfs, image), strict=True)):
        patch, own = Patch.read(band), list[str]()
        blur = checked_psf(psf, band.shape, 1, periodic, own)
        if not isinstance(blur, np.ndarray):
            raise InputError(f"the PSF of band {number} needs all its parameters, got {psf}")
        if len(patch.good_values) < 16 or not (unit := Units.of([patch])).scale:
            raise InputError(f"band {number} has too few good pixels that differ")
        units.append(unit)
        observations.append(unit.observe(patch, blur, periodic, np.float32))
        notes += [f"Band {number}: {note}" for note in own]
    offsets, spreads = np.array([(unit.offset, unit.scale) for unit in units]).T
    return Bands(observations), offsets, spreads


def _checked(matrix: Array, bands: int, priors: str | Sequence[str]) -> list[list[str]]:
    """The kinds that each component may be."""
    if matrix.ndim != 2 or len(matrix) != bands or not np.isfinite(matrix).all():
        raise InputError(
            f"mixing must be finite, with one row for each of the {bands} bands; "
            f"got the shape {matrix.shape}"
        )
    names = [priors] * matrix.shape[1] if isinstance(priors, str) else list(priors)
    if len(names) != matrix.shape[1]:
        raise InputError(f"there are {len(names)} priors for {matrix.shape[1]} components")
    for number, name in enumerate(names):
        require_choice("a component's prior", name, _PRIORS)
        if not matrix[:, number].any():
            raise InputError(f"component {number} is in no band: its column of mixing is zero")
    colours = matrix / (abs(matrix).max(1, keepdims=True) + 1e-300)
    colours /= np.linalg.norm(colours, axis=0)
    for i, j in combinations(range(len(names)), 2):
        if abs(colours[:, i] @ colours[:, j]) > 1 - 1e-7 and {*_PRIORS[names[i]]} & {
            *_PRIORS[names[j]]
        }:
            raise InputError(
                f"components {i} and {j} cannot be told apart: they have the same colours; "
                "name a different prior for each"
            )
    return [_PRIORS[name] for name in names]


def _with_divergence(fit: Separated, rng: np.random.Generator) -> Separated:
    bands, std = fit.bands, fit.bands.noise_std(fit.spectra)
    data, bad = bands.data, [observation.bad for observation in bands.observations]
    maps = with_divergence(
        fit.system, bands.frame, fit.maps, data, bad, std, lambda: std * rng.normal(size=std.shape)
    )
    return replace(fit, maps=maps)


def _with_means(fit: Separated, offsets: Array) -> Array:
    """The maps on the frame, with the means that best explain the bands' zero levels."""
    bands, weights = fit.bands, fit.spectra.noise**-0.5
    assert fit.system.mixing is not None
    left = bands.data - bands.frame.crop(fit.system.blur(fit.maps))
    levels = offsets + [x[~bad].mean(dtype=float) for x, bad in zip(left, bands.bad, strict=True)]
    means = np.linalg.lstsq(fit.system.mixing * weights[:, None], levels * weights, 1e-6)[0]
    return (bands.frame.crop(fit.maps).T + means).T


def _unseen(bands: Bands) -> Array:
    """The pixels that no band sees within its PSF's radius."""
    each = (
        beyond_reach(bad, o.psf) if bad.any() else bad
        for bad, o in zip(bands.bad, bands.observations, strict=True)
    )
    return np.logical_and.reduce(list(each))
