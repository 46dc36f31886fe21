"""`separate`."""

from collections.abc import Sequence
from itertools import combinations
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from deflou.core.arrays import Array, Seed, real_array, result_type, seed_of
from deflou.core.choices import Boundary, ComponentPrior, DataTerm
from deflou.core.errors import InputError, require_choice
from deflou.measurement.blurs import PsfsLike
from deflou.measurement.inputs import ImageLike, checked_image, is_periodic
from deflou.mixing import Mixing
from deflou.psf.prepare import Oversampling
from deflou.separation.alternation import fit_mixture
from deflou.separation.assembly import assemble
from deflou.separation.bands import powers_of
from deflou.separation.components import KINDS
from deflou.separation.emission import fit_mixing
from deflou.separation.layout import Layout
from deflou.separation.power_fit import Mismatch
from deflou.separation.separation_result import Separation, times
from deflou.separation.stack import BandStack
from deflou.separation.unevenness import choose_textures

_PRIORS = {"auto": list(KINDS), "gaussian": ["diffuse"], **{kind: [kind] for kind in KINDS}}


def separate(
    bands: ImageLike,
    psfs: PsfsLike,
    mixing: ArrayLike | Mixing,
    *,
    priors: ComponentPrior | Sequence[ComponentPrior] = "auto",
    boundary: Boundary = "unknown",
    mask: ImageLike | None = None,
    variance: ImageLike | None = None,
    saturation: ImageLike | None = None,
    psf_oversampling: float | Sequence[Oversampling] = 1,
    data_term: DataTerm = "quadratic",
    rng: Seed = 0,
) -> Separation:
    """Deconvolve bands that each see a known mixture of components, and take them apart.

    This solves equation 1 of Anthoine and Barlaud, ``y_l = h_l * sum_m a_lm x_m + n_l``. Each
    band's noise is fitted as in `restore`, and so are each component's spectrum and how far the
    colours and the PSFs are off. Large bands are separated in tiles.

    Parameters
    ----------
    bands : array, shape (bands, ...), or sequence of arrays
        On one grid. NaN and masked pixels are left out.
    psfs : array, family or sequence of them
        One for all bands or one for each, with all parameters given.
    mixing : array, shape (bands, components), or Mixing
    priors : str or sequence of str
        For all components or for each: ``"auto"``, ``"diffuse"`` (also ``"gaussian"``),
        ``"compact"``, ``"point"``, or ``"learned"``, which is the default of `restore` and suits
        cells. The sign of the light is found from the data.
    psf_oversampling : float or sequence of float
        How many of a PSF array's pixels span one of the bands': for all bands, or for each.
    boundary, mask, variance, saturation, data_term, rng
        As for `restore`. A map is for one band's shape, or for all bands.

    Returns
    -------
    Separation

    References
    ----------
    Anthoine and Barlaud, "Mesures de similarité entre images dans le cadre des problèmes inverses".

    Examples
    --------
    >>> import deflou
    >>> sky = deflou.simulate_sky(128)
    >>> deflou.separate(sky.bands, sky.psfs, sky.mixing).priors
    ('diffuse', 'compact', 'learned', 'point')
    """
    require_choice("data_term", data_term, get_args(DataTerm))
    image = checked_image(
        _stacked(bands), mask=mask, variance=variance, saturation=saturation, channel_axis=0
    )
    count, shape = image.shape[0], image.band_shape
    if min(shape) < 8:
        raise InputError(f"a band needs sides of 8 or more, got {shape}")
    given = mixing.typical.matrix if isinstance(mixing, Mixing) else mixing
    matrix = _checked_matrix(given, count)
    allowed = _allowed_kinds(priors, matrix)
    notes: list[str] = []
    seed = seed_of(rng)
    generator = np.random.default_rng(seed)
    oversampling = _per_band(psf_oversampling, count)
    stack = BandStack.of(image, psfs, oversampling, is_periodic(boundary), generator, notes)
    layout = Layout.of(stack, matrix.shape[1])
    regions = layout.sample()
    sample = [stack.cut(region) for region in regions]
    if isinstance(mixing, Mixing) and mixing.free:
        powers = powers_of(sample, [tile.data for tile in sample])
        fitted, sentences = fit_mixing(stack, powers, mixing)
        matrix = fitted.matrix
        notes += sentences
    if np.linalg.matrix_rank(stack.scaled(matrix), 1e-6) < matrix.shape[1]:
        notes.append(
            "The colours alone do not tell the components apart: their priors do the rest."
        )

    mixture, estimates = fit_mixture(sample, stack.scaled(matrix), allowed, generator)
    del sample
    mixture, textures = choose_textures(mixture, estimates, allowed, generator)
    notes += _described(mixture.spectra.misfit)
    fit = assemble(layout, mixture, textures, regions, estimates, data_term, seed)
    maps = times(fit.maps, stack.component_scales(matrix), result_type(image.pixels.data.dtype))
    return Separation(maps, matrix, tuple(notes), fit, seed)


def _described(misfit: Mismatch) -> list[str]:
    errors = {"colours": misfit.colour**0.5, "PSFs' centres or widths": misfit.psf**0.5}
    return [
        f"The data suggest that the {what} are off by about {error:.1%}, which was allowed for."
        for what, error in errors.items()
        if error >= 0.001
    ]


def _stacked(bands: ImageLike) -> ImageLike:
    if not isinstance(bands, list | tuple):
        return bands
    shapes = list(dict.fromkeys(map(np.shape, bands)))
    if len(shapes) > 1:
        raise InputError(f"the bands must share one grid, got the shapes {shapes}")
    return np.ma.stack(bands) if any(map(np.ma.isMaskedArray, bands)) else np.stack(bands)


def _per_band(oversampling: float | Sequence[Oversampling], count: int) -> list[Oversampling]:
    if not isinstance(oversampling, Sequence | np.ndarray):
        return [oversampling] * count
    if len(oversampling) != count:
        raise InputError(f"psf_oversampling must be one number, or one for each of {count} bands")
    return list(oversampling)


def _checked_matrix(mixing: ArrayLike, bands: int) -> Array:
    matrix = real_array(mixing, "mixing").astype(float)
    if matrix.ndim != 2 or len(matrix) != bands or not np.isfinite(matrix).all():
        raise InputError(
            f"mixing must be finite, with one row for each of the {bands} bands; "
            f"got the shape {matrix.shape}"
        )
    for number, column in enumerate(matrix.T):
        if not column.any():
            raise InputError(f"component {number} is in no band: its column of mixing is zero")
    return matrix


def _allowed_kinds(priors: str | Sequence[str], matrix: Array) -> list[list[str]]:
    """Return the kinds that each component may be."""
    names = [priors] * matrix.shape[1] if isinstance(priors, str) else list(priors)
    if len(names) != matrix.shape[1]:
        raise InputError(f"there are {len(names)} priors for {matrix.shape[1]} components")
    for name in names:
        require_choice("a component's prior", name, _PRIORS)
    kinds = [_PRIORS[name] for name in names]
    colours = matrix / (abs(matrix).max(1, keepdims=True) + 1e-300)
    colours /= np.linalg.norm(colours, axis=0)
    for i, j in combinations(range(len(names)), 2):
        same_colours = abs(colours[:, i] @ colours[:, j]) > 1 - 1e-7
        if same_colours and set(kinds[i]) & set(kinds[j]):
            raise InputError(
                f"components {i} and {j} cannot be told apart: they have the same colours; "
                "name a different prior for each"
            )
    return kinds
