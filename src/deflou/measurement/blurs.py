"""Check the PSFs that users pass, and give each band its own."""

from typing import Any

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.core.parameters import parse
from deflou.measurement.inputs import Image, host
from deflou.psf import FAMILIES, PsfFamily, Transfer
from deflou.psf.prepare import prepare


def checked_psf(
    psf: Any, shape: Shape, oversampling: Any, periodic: bool, notes: list[str]
) -> Array | PsfFamily | str:
    """A prepared array; or a family with free parameters, or ``"stars"``, still to be fitted."""
    if isinstance(psf, str):
        if psf == "stars":
            return psf
        psf = parse(psf, FAMILIES, "a PSF family")
    if isinstance(psf, PsfFamily):
        if np.any(np.not_equal(oversampling, 1)):
            raise InputError(
                "psf_oversampling applies to arrays; give a family's sizes in the image's pixels"
            )
        return psf if psf.free else psf.array(shape)
    if psf is None:
        raise InputError("a PSF is needed: an array, a family such as 'gaussian', or 'stars'")
    return prepare(
        host(psf.data if hasattr(psf, "uncertainty") else psf), shape, oversampling, periodic, notes
    )


def psf_per_band(psf: Any, image: Image) -> list[Any]:
    """One PSF for all bands, or one for each: in a list, or stacked as the image's channels are."""
    axes, shape, ndim = image.channel_axes, image.channel_shape, len(image.bands[0].shape)
    count = int(np.prod(shape))
    if not axes or psf is None or isinstance(psf, str | PsfFamily | Transfer):
        return [psf] * count
    named = isinstance(psf, list | tuple) and isinstance(psf[0], str | PsfFamily | Transfer)
    if isinstance(psf, list | tuple) and (named or np.ndim(psf[0]) == ndim):
        each = list(psf)
    else:
        array = np.asarray(host(psf))
        if array.ndim <= ndim or array.squeeze().ndim <= ndim < array.ndim - 1 or len(array) == 1:
            return [array] * count
        if array.ndim == ndim + len(axes) and tuple(array.shape[a] for a in axes) == shape:
            array = np.moveaxis(array, axes, range(len(axes))).reshape(
                count, *np.delete(array.shape, axes)
            )
        each = list(array)
    if len(each) not in (count, shape[-1]):
        raise InputError(f"there are {len(each)} PSFs for {shape[-1]} channels")
    return each * (count // len(each))
