"""A PSF built from an image's own stars or beads."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from deflou.core.arrays import Array, real_array
from deflou.core.errors import InputError
from deflou.core.filling import smooth_fill

_MOST_SOURCES = 200


def from_stars(image: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    """Average the bright, isolated sources of the commonest compact size.

    Parameters
    ----------
    image : ndarray
        One band, in 1-D to 3-D, with at least three point sources 15 times above its noise.
    mask : ndarray of bool, optional
        Bad pixels; a source with one in its core is not used.

    Returns
    -------
    ndarray
        Odd, centred and of unit sum.

    Examples
    --------
    >>> import deflou
    >>> scene = np.zeros((128, 128))
    >>> scene[32::32, 32::32] = 1e5
    >>> data = deflou.simulate((128, 128), "gaussian:fwhm=3", scene=scene)
    >>> round(float(from_stars(data.image).max() / data.psf.max()), 1)
    1.0
    """
    data = real_array(image, "the image").astype(float)
    bad = ~np.isfinite(data) | (False if mask is None else np.asarray(mask, bool))
    if bad.all():
        raise InputError("the image has no good pixel")
    data = smooth_fill(data, bad)
    peaks, widths = _sources(data, bad)
    if len(peaks) >= 3:
        # Stars share one size; cosmic rays are smaller, and galaxies larger and diverse.
        sizes = np.log(widths).mean(1)
        alike = abs(sizes[:, None] - sizes) < 0.08
        crowds = alike.sum(1)
        typical = alike[np.argmin(np.where(crowds >= max(3, crowds.max() / 2), sizes, np.inf))]
        radii = np.ceil(3 * np.median(widths[typical], 0)).astype(int)
        radii = np.minimum(radii, np.array(data.shape) // 4)
        stamps = [s for p in peaks[typical] if (s := _stamp(data, p, radii)) is not None]
        if len(stamps) >= 3:
            return _combined(np.array(stamps))
    raise InputError(
        "the image has fewer than three bright, isolated point sources to build a PSF from"
    )


def _sources(data: Array, bad: Array) -> tuple[Array, Array]:
    """Return the brightest peaks, and their widths at half maximum along each axis."""
    smooth = ndimage.gaussian_filter(data, 1)
    contrast = smooth - ndimage.uniform_filter(smooth, 25)
    noise = 1.4826 * np.median(abs(data - smooth))
    tops = (contrast == ndimage.maximum_filter(contrast, 7)) & (contrast > 5 * noise)
    order = np.argsort(-contrast[tops])[:_MOST_SOURCES]
    peaks, widths = [], []
    for peak in np.argwhere(tops)[order]:
        core = tuple(slice(max(at - 1, 0), at + 2) for at in peak)
        sky = np.quantile(data[tuple(slice(max(at - 16, 0), at + 17) for at in peak)], 0.3)
        height = data[tuple(peak)] - sky
        if height < 15 * noise or bad[core].any() or np.sum(data[core] == data[core].max()) > 2:
            continue
        lines = (data[(*peak[:i], slice(None), *peak[i + 1 :])] for i in range(data.ndim))
        sizes = [_width((line - sky) / height, at) for line, at in zip(lines, peak, strict=True)]
        if min(sizes) > 1.15 and max(sizes) < np.inf:
            peaks.append(peak)
            widths.append(sizes)
    return np.array(peaks), np.array(widths)


def _width(line: Array, at: int) -> float:
    total = 0.0
    for side in (line[at:], line[at::-1]):
        below = np.flatnonzero(side < 0.5)
        if not len(below):
            return np.inf
        k = below[0]
        total += k - (0.5 - side[k]) / (side[k - 1] - side[k])
    return total


def _stamp(data: Array, peak: Array, radii: Array) -> Array | None:
    """Return the source less its sky, exactly centred, unless it is cut or outshone."""
    if (peak < radii).any() or (peak + radii >= data.shape).any():
        return None
    stamp = data[tuple(map(slice, peak - radii, peak + radii + 1, strict=True))]
    rim = np.pad(np.zeros(2 * radii - 1, bool), 1, constant_values=True)
    stamp = stamp - np.median(stamp[rim])
    if stamp.max() > 1.3 * stamp[tuple(radii)]:
        return None
    offsets = np.indices(stamp.shape).T - radii
    centre = np.zeros(stamp.ndim)
    for _ in range(12):
        weight = stamp.T * np.exp(-18 * (((offsets - centre) / radii) ** 2).sum(-1))
        centre = np.tensordot(weight, offsets, stamp.ndim) / weight.sum()
    if not (abs(centre) < 1.5).all():
        return None
    centred: Array = fft.ifftn(ndimage.fourier_shift(fft.fftn(stamp), -centre)).real
    return centred


def _combined(stamps: Array) -> Array:
    """Take a mean weighted by brightness, which leaves out each stamp's neighbours."""
    flat = stamps.reshape(len(stamps), -1)
    template = np.median(flat / flat[:, [flat.shape[1] // 2]], 0)
    core = template > 0.1
    heights = flat[:, core] @ template[core] / np.sum(template[core] ** 2)
    residual = flat - np.outer(heights, template)
    noise = 1.4826 * np.median(abs(residual), 1, keepdims=True)
    fits = abs(residual) <= 3 * noise + 0.1 * np.outer(heights, abs(template))
    weights = np.minimum(heights, np.quantile(heights, 0.8))[:, None] ** 2 * fits + 1e-300
    psf = np.average(flat / heights[:, None], 0, weights).reshape(stamps.shape[1:])
    normalised: Array = psf / psf.sum()
    return normalised
