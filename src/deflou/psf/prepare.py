"""Turn a PSF array, as users bring it, into one of unit sum with its origin at ``n // 2``.

Each step leaves a good PSF alone, and says in `notes` what it did to any other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from deflou.core.arrays import Array, Shape, real_array
from deflou.core.errors import InputError

#: How many of a PSF's pixels span one of the image's: along all axes, or along each.
Oversampling = float | Sequence[float]
_NOTICEABLE_OFFSET = 0.25  # pixels


@dataclass(frozen=True, eq=False)
class Transfer:
    """A transfer function, real or complex, given in place of a PSF.

    Parameters
    ----------
    values : ndarray
        The gains in the layout of ``numpy.fft.fftn``, on a grid of any size.
    centred : bool
        Whether zero frequency is at ``n // 2`` instead, as after ``fftshift``.
    shape : tuple of int, optional
        The grid's shape, if `values` is the half spectrum that ``rfftn`` gives.
    """

    values: ArrayLike
    centred: bool = False
    shape: Shape | None = None

    def psf(self) -> Array:
        values = np.asarray(self.values, complex)
        if self.shape is not None:
            of_half_spectrum: Array = fft.fftshift(fft.irfftn(values, self.shape))
            return of_half_spectrum
        psf = fft.fftshift(fft.ifftn(fft.ifftshift(values) if self.centred else values))
        if abs(psf.imag).max() > 0.05 * abs(psf.real).max():
            raise InputError(
                "the transfer function is not that of a real PSF: give shape for a half spectrum"
            )
        if abs(psf.sum()) < 0.1 * abs(values).max():
            raise InputError("the transfer function is small at zero frequency: check centred")
        real: Array = psf.real
        return real


def prepare(
    values: ArrayLike | Transfer,
    shape: Shape,
    oversampling: Oversampling,
    periodic: bool,
    notes: list[str],
) -> Array:
    """Return the PSF for an image of this `shape`."""
    psf = _checked(values.psf() if isinstance(values, Transfer) else values, len(shape))
    if not isinstance(values, Transfer):
        psf = _unwrapped(psf, notes)
        psf, measured = _without_pedestal(psf, notes)
        psf = _centred(psf, measured, notes)
    psf = _binned(psf, oversampling, notes)
    total = psf.sum()
    if not total > 1e-9 * abs(psf).sum():
        raise InputError(f"the PSF must have a positive sum, got {total:g}")
    if abs(total - 1) > 1e-4:
        notes.append(f"The PSF was divided by its sum, {total:.6g}.")
    psf = _trimmed(psf / total, None if periodic else shape, notes)
    _note_offset(psf, notes)
    normalised: Array = psf / psf.sum()
    return normalised


def _note_offset(psf: Array, notes: list[str]) -> None:
    """An offset may be real, as a motion kernel's is, so it is kept. Faint wings do not count."""
    bright = np.where(psf > 0.01 * psf.max(), psf, 0)
    offset = np.subtract(ndimage.center_of_mass(bright), np.array(psf.shape) // 2)
    if abs(offset).max() >= _NOTICEABLE_OFFSET:
        notes.append(
            "The PSF's light lies off its origin, so the result is moved by "
            f"{_text(0 - offset.round(1))} pixels along {', '.join('zyx'[-psf.ndim :])}."
        )


def _checked(values: ArrayLike, ndim: int) -> Array:
    if np.iscomplexobj(values):
        raise InputError("the PSF is complex; pass a transfer function as deflou.psf.Transfer")
    psf = real_array(values, "the PSF").astype(float)
    psf = psf.squeeze() if psf.ndim > ndim else psf
    psf = psf.reshape([1] * ndim) if psf.size == 1 else psf
    if psf.ndim != ndim:
        advice = "if one of the image's holds channels or times, name it with channel_axis"
        if psf.ndim > ndim:
            advice = "if it holds PSFs over the field, pass it as a Grid, or with --psf-grid"
        raise InputError(f"the PSF has {psf.ndim} axes but the image has {ndim}; {advice}")
    if not np.isfinite(psf).all():
        raise InputError(f"the PSF holds {np.sum(~np.isfinite(psf))} NaN or infinite values")
    if not psf.max() > 0:
        raise InputError("the PSF has no positive value")
    return psf


def _profiles(psf: Array) -> list[Array]:
    return [np.einsum(psf, range(psf.ndim), [axis]) for axis in range(psf.ndim)]


def _peak(psf: Array) -> Array:
    return np.array(np.unravel_index(psf.argmax(), psf.shape))


def _unwrapped(psf: Array, notes: list[str]) -> Array:
    """Light in the corners, continuous across the edges, is a PSF laid out for the FFT."""
    peak = _peak(psf)
    if any(1 < at < n - 2 or (n < 7 and at) for at, n in zip(peak, psf.shape, strict=True)):
        return psf
    for light in _profiles(np.maximum(psf - psf.min(), 0)):
        n = len(light)
        ends = light[1 % n], light[-1]
        if n > 2 and (light[n // 2] > 0.5 * light[0] or min(ends) < 0.1 * max(ends)):
            return psf
    if psf.min() == psf.max():
        return psf
    notes.append("The PSF was wrapped around its corners, and was unwrapped.")
    unwrapped: Array = fft.fftshift(psf)
    return unwrapped


def _without_pedestal(psf: Array, notes: list[str]) -> tuple[Array, bool]:
    """A wide border that is flat, with random scatter, is a camera's offset and noise."""
    long = [axis for axis, n in enumerate(psf.shape) if n >= 12]
    if not long or psf.min() == psf.max():
        return psf, False
    rim = np.r_[psf.take(0, long[-1]).ravel(), psf.take(-1, long[-1]).ravel()]
    if abs(rim.mean()) * psf.size < 0.005 * abs(psf.sum()):
        return psf, False
    depth = np.ones(psf.shape)  # the distance to the border, in shares of the size
    for axis in long:
        n = psf.shape[axis]
        line = np.minimum(np.arange(n), np.arange(n)[::-1]) / n
        depth = np.minimum(depth, line.reshape(-1, *[1] * (psf.ndim - 1 - axis)))
    border, outer = depth < 1 / 6, depth < 1 / 12
    level = np.median(psf[border])
    if abs(level) * psf.size < 0.02 * abs(psf.sum()):
        return psf, False
    scatter = 1.4826 * np.median(abs(psf[border] - level))
    # Second differences remove a smooth tail, and leave noise at sqrt(6) times its scatter.
    rough = np.roll(psf, 1, long[-1]) - 2 * psf + np.roll(psf, -1, long[-1])
    random = 1.4826 * np.median(abs(rough[border])) > 0.7 * np.sqrt(6) * scatter > 0
    tilt = abs(np.median(psf[outer]) - np.median(psf[border & ~outer]))
    flat = tilt < max(0.1 * abs(level), 4 * scatter / np.sqrt(outer.sum()))
    if not (random and flat and psf.max() - level > 8 * scatter):
        return psf, False
    if abs(level) < 5 * scatter / np.sqrt(border.sum()):
        return psf, False
    faint = psf[border][abs(psf[border] - level) < 4 * scatter]
    psf = psf - faint.mean()
    smooth = ndimage.gaussian_filter(psf, 1.5)
    labels, _ = ndimage.label(smooth > 3 * 1.4826 * np.median(abs(smooth[border])))
    support = ndimage.binary_dilation(labels == labels.flat[smooth.argmax()])
    notes.append(
        f"A pedestal of {faint.mean():.4g} was taken from the PSF, and the noise around it zeroed."
    )
    return psf * support, True


def _centred(psf: Array, measured: bool, notes: list[str]) -> Array:
    profiles = _profiles(np.maximum(psf, 0))
    centroid = np.array([light @ np.arange(len(light)) / light.sum() for light in profiles])
    origin = np.array(psf.shape) // 2
    shares = [light.cumsum() / light.sum() for light in profiles]
    low, high = np.transpose([np.searchsorted(share, (0.005, 0.995)) for share in shares])
    even = 1 - np.array(psf.shape) % 2
    if measured or ((origin < low) | (origin - even > high)).any():
        core = np.maximum(psf - psf.max() / 2, 0)
        centre = np.array(ndimage.center_of_mass(core)) if measured else centroid.round()
        centre = np.where(abs(centre - centre.round()) < 0.1, centre.round(), centre)
        if (centre != origin).any():
            notes.append(f"The PSF was off centre: its origin is taken at {_text(centre)}.")
    else:
        offset = np.where(abs(centroid - origin + 0.5) < 1.5, centroid - origin, 0)
        centre = origin + even * np.clip(np.round(2 * offset) / 2, -1, 0)
        if (centre != origin).any():
            notes.append(f"The PSF has an even size: its origin is taken at {_text(centre)}.")
    return _moved(psf, centre)


def _text(point: Array) -> str:
    return "(" + ", ".join(f"{x:.4g}" for x in point) + ")"


def _moved(psf: Array, centre: Array) -> Array:
    """Bring the point `centre` to ``n // 2`` by padding, so that no light is lost."""
    for axis, (at, n) in enumerate(zip(centre, psf.shape, strict=True)):
        if at == n // 2:
            continue
        whole = round(at)
        radius = max(whole, n - 1 - whole) + (4 if at != whole else 0)
        widths = [(0, 0)] * psf.ndim
        widths[axis] = (radius - whole, radius - (n - 1 - whole))
        psf = np.pad(psf, widths)
        if at != whole:
            lines = np.moveaxis(psf, axis, -1)
            phase = np.exp(2j * np.pi * (at - whole) * fft.rfftfreq(2 * radius + 1))
            lines[...] = fft.irfft(fft.rfft(lines) * phase, 2 * radius + 1)
    return psf


def _binned(psf: Array, oversampling: Oversampling, notes: list[str]) -> Array:
    """Sum the light that falls in each of the image's pixels."""
    factors = np.ravel(oversampling).astype(float)
    if len(factors) not in (1, psf.ndim) or not ((factors >= 0.05) & (factors <= 1000)).all():
        raise InputError(
            "psf_oversampling must be one number, or one per axis, from 0.05 to 1000; "
            f"got {oversampling}"
        )
    if (factors == 1).all():
        return psf
    for axis, factor in enumerate(np.broadcast_to(factors, psf.ndim)):
        n = psf.shape[axis]
        radius = int(np.ceil((n // 2 + 0.5) / factor - 0.5))
        edges = factor * (np.arange(-radius, radius + 2) - 0.5)
        psf = light_between(psf, axis, edges[:-1], edges[1:])
    notes.append(f"The PSF was binned to the image's pixels, by {_text(factors)[1:-1]}.")
    return psf


def light_between(psf: Array, axis: int, low: Array, high: Array) -> Array:
    """Sum the light between each pair of distances from the origin, along one axis."""
    from scipy.interpolate import CubicSpline  # which takes a while to import

    n = psf.shape[axis]
    total = np.cumulative_sum(psf, axis=axis, include_initial=True)
    up_to = CubicSpline(np.arange(n + 1), total, axis)
    first, last = (up_to(np.clip(n // 2 + 0.5 + x, 0, n)) for x in (low, high))
    return np.asarray(last - first)


def stacked(psfs: Sequence[Array]) -> Array:
    """Return the PSFs along a new first axis, padded to one shape about their origins."""
    size = np.max([psf.shape for psf in psfs], 0) | 1
    padded = []
    for psf in psfs:
        before = size // 2 - np.array(psf.shape) // 2
        padded.append(np.pad(psf, np.c_[before, size - before - psf.shape]))
    return np.array(padded)


def widened(psf: Array, factor: float) -> Array:
    """Return the PSF enlarged by `factor` about its centroid, in an array of the same shape."""
    light = np.maximum(psf, 0)
    result = psf.astype(float)
    for axis, (centre, n) in enumerate(zip(ndimage.center_of_mass(light), psf.shape, strict=True)):
        places = centre + (np.arange(n) - centre) / factor
        gaps = places[:, None] - np.arange(n)
        lanczos = np.sinc(gaps) * np.sinc(gaps / 3) * (abs(gaps) < 3)
        result = np.moveaxis(np.tensordot(lanczos, result, (1, axis)), 0, axis)
    if psf.min() >= 0:
        result = np.maximum(result, 0)
    normalised: Array = result / result.sum()
    return normalised


def _trimmed(psf: Array, shape: Shape | None, notes: list[str]) -> Array:
    """Drop the rim of zeros, and what lies further out than a frame of `shape` is wide."""
    region = []
    for axis, light in enumerate(_profiles(abs(psf))):
        centre = len(light) // 2
        radius = int(abs(np.flatnonzero(light) - centre).max())
        radius = radius if shape is None else min(radius, max(shape[axis] - 1, 16))
        region.append(slice(max(centre - radius, 0), centre + radius + 1))
    kept = psf[tuple(region)]
    if abs(kept.sum() - 1) > 1e-4:
        if kept.sum() < 0.05:
            raise InputError(
                "nearly all of the PSF's light lies further out than the image is wide"
            )
        notes.append(
            f"The PSF was cut to the image's size, losing {1 - kept.sum():.2%} of its light."
        )
    return kept
