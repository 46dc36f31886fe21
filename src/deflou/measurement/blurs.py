"""Check the PSFs that users pass, and give each band its own."""

from collections.abc import Sequence
from math import prod
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from deflou.core.arrays import Array, Shape, host
from deflou.core.errors import InputError, require_choice
from deflou.core.parameters import parse
from deflou.measurement.inputs import NDData
from deflou.measurement.pixels import Image
from deflou.psf import FAMILIES, Grid, PsfFamily, Stars, Transfer
from deflou.psf.prepare import Oversampling, prepare

#: An array, a transfer function, a grid, a family, stars, or a word for one of them.
PsfLike = ArrayLike | Transfer | Grid | PsfFamily | Stars | str
#: One for all channels, or one for each.
PsfsLike = PsfLike | Sequence[PsfLike]
#: What is still to be found from the image.
UnknownPsf = PsfFamily | Stars | Literal["blind"]
#: That, or what is ready to use.
CheckedPsf = Array | Grid | UnknownPsf
WORDS = ("stars", "blind", "none")
_SMALLEST_PICTURE = 48  # that has edges enough to show a shake


def checked_psf(
    psf: PsfLike | None, shape: Shape, oversampling: Oversampling, periodic: bool, notes: list[str]
) -> CheckedPsf:
    """Prepare a PSF for bands of this `shape`, and add what was done to `notes`."""
    if psf is None:
        raise InputError("a PSF is needed: an array, a family such as 'gaussian', or 'stars'")
    if isinstance(psf, str):
        if psf == "stars":
            return Stars()
        if psf == "blind":
            if len(shape) != 2 or min(shape) < _SMALLEST_PICTURE:
                raise InputError(
                    f"'blind' needs a 2-D picture of at least {_SMALLEST_PICTURE} pixels a side, "
                    f"got the shape {shape}; fit a family instead"
                )
            return "blind"
        if psf == "none":
            return np.ones((1,) * len(shape))
        require_choice("a PSF", psf.partition(":")[0].strip().lower(), [*FAMILIES, *WORDS])
        psf = parse(psf, FAMILIES, "a PSF family")
    if isinstance(psf, Stars):
        return psf
    if isinstance(psf, PsfFamily):
        if np.any(np.not_equal(oversampling, 1)):
            raise InputError(
                "psf_oversampling applies to arrays; give a family's sizes in the image's pixels"
            )
        return psf if psf.free else psf.over(shape)
    if isinstance(psf, Grid):
        return psf.prepared(shape, oversampling, notes)
    if not isinstance(psf, Transfer):
        psf = host(psf.data if isinstance(psf, NDData) else cast(Array, psf))
    return prepare(psf, shape, oversampling, periodic, notes)


def even_psf(checked: CheckedPsf) -> Array | UnknownPsf:
    """Refuse a grid, for the methods that rest on a convolution."""
    if isinstance(checked, Grid):
        raise InputError("this needs one PSF for the whole field, and the one given varies")
    return checked


def oversampling_of(psf: PsfLike | None, stated: Oversampling) -> Oversampling:
    """Among PSFs of several kinds, the stated oversampling applies to no word or family."""
    return 1 if isinstance(psf, str | PsfFamily | Stars) else stated


def psf_per_band(psfs: PsfsLike | None, image: Image) -> list[PsfLike | None]:
    """Take one PSF for all bands, or one for each: in a list, or stacked as the channels are."""
    shape = image.channel_shape
    ndim = len(image.band_shape)
    count = prod(shape)
    if not shape or psfs is None or _is_named(psfs):
        return [cast(PsfLike, psfs)] * count
    each: list[PsfLike | None]
    if isinstance(psfs, list | tuple) and (_is_named(psfs[0]) or np.ndim(psfs[0]) == ndim):
        each = list(psfs)
    else:
        each = list(_unstacked(np.asarray(host(cast(Array, psfs))), image))
    if len(each) not in (1, count, shape[-1]):
        raise InputError(f"there are {len(each)} PSFs for {shape[-1]} channels")
    return each * (count // len(each))


def _is_named(psf: object) -> bool:
    return isinstance(psf, str | PsfFamily | Transfer | Grid | Stars)


def _unstacked(array: Array, image: Image) -> list[Array]:
    axes = image.channel_axes
    ndim = len(image.band_shape)
    padded_with_ones = array.squeeze().ndim <= ndim < array.ndim - 1
    if array.ndim <= ndim or padded_with_ones or len(array) == 1:
        return [array]
    laid_out_as_image = array.ndim == len(image.shape)
    if laid_out_as_image and tuple(array.shape[a] for a in axes) == image.channel_shape:
        channels_first = np.moveaxis(array, axes, range(len(axes)))
        return list(channels_first.reshape(-1, *channels_first.shape[len(axes) :]))
    return list(array)
