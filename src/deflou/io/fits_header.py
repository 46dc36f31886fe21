"""What a FITS header says of axes, pixel sizes and the beam."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
from astropy.io.fits import Header
from astropy.wcs import WCS

from deflou.core.arrays import Array, Shape
from deflou.io.image_file import plain_axes
from deflou.io.units import Step, step
from deflou.psf import Gaussian

_CHANNELS = (
    "FREQ", "VEL", "VRAD", "VOPT", "FELO", "WAVE", "AWAV", "ENER", "STOKES", "LAMBDA", "BAND"
)  # fmt: skip
_SCALE_KEYS = ("SECPIX", "PIXSCALE", "PIXELSCL", "PIXSCAL1")  # arcseconds per pixel
_ARCSEC_PER_DEGREE = 3600
# These cards refer to tables in other extensions, or hold polynomials for two axes only.
_TABLES = ("CPDIS", "CQDIS", "D2IM", "DP1", "DP2", "AXISCORR")
_DISTORTIONS = (*_TABLES, "A_", "B_", "AP_", "BP_")
_BEAM = ("BMAJ", "BMIN", "BPA")
_ONE_BAND_ONLY = (*_BEAM, "BAND", "FILTER", "DFAXES")


def axes_of(header: Header, ndim: int) -> str:
    """Return a letter for each axis, slowest first."""
    own = str(header.get("DFAXES", ""))
    if len(own) == ndim:
        return own
    letters = []
    for axis, plain in enumerate(plain_axes(ndim)):
        kind = str(header.get(f"CTYPE{ndim - axis}", "")).upper()
        if kind.startswith(_CHANNELS) and plain == "Q":
            letters.append("C")
        else:
            letters.append("T" if kind == "TIME" else plain)
    return "".join(letters)


def steps_of(header: Header, axes: str) -> dict[str, Step]:
    """Return the size of a pixel along each axis that has one."""
    matrix = _sky_matrix(header)
    if matrix is not None:
        width, height = np.hypot(*matrix).tolist()
        return {"X": Step(width, "arcsec"), "Y": Step(height, "arcsec")}
    for key in _SCALE_KEYS:
        if size := step(header.get(key), "arcsec"):
            return {"X": size, "Y": size}
    found = {}
    for n, letter in enumerate(axes[::-1], 1):
        size = step(abs(_number(header, f"CDELT{n}")), header.get(f"CUNIT{n}"))
        if size and letter != "C":
            found[letter] = size
    return found


def beam_of(header: Header) -> Gaussian | None:
    """Return the beam in pixels. Its position angle runs from north through east."""
    major = _ARCSEC_PER_DEGREE * _number(header, "BMAJ")
    minor = _ARCSEC_PER_DEGREE * _number(header, "BMIN") or major
    if min(major, minor) <= 0 or (matrix := _sky_matrix(header)) is None:
        return None
    turn = np.radians(_number(header, "BPA"))
    directions = np.array([[np.sin(turn), np.cos(turn)], [np.cos(turn), -np.sin(turn)]])
    in_pixels = np.linalg.solve(matrix, directions * [major, minor])
    axes, widths, _ = np.linalg.svd(in_pixels)
    angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0])) % 180
    return Gaussian(float(widths[0]), float(widths[1] / widths[0]), float(angle))


def with_beam(header: Header, fwhm: Sequence[float]) -> Header:
    """Return a copy that states this Gaussian, whose widths are in pixels; without any, no beam."""
    stated = header.copy()
    for key in _BEAM:
        stated.remove(key, ignore_missing=True, remove_all=True)
    if len(fwhm) < 2 or (matrix := _sky_matrix(header)) is None:
        return stated
    directions, widths, _ = np.linalg.svd(matrix * [fwhm[-1], fwhm[-2]])
    stated["BMAJ"], stated["BMIN"] = (widths / _ARCSEC_PER_DEGREE).tolist()
    is_round = widths[0] < (1 + 1e-6) * widths[1]
    stated["BPA"] = 0.0 if is_round else float(np.degrees(np.arctan2(*directions[:, 0])) % 180)
    return stated


def celestial_of(header: Header) -> WCS | None:
    """Return the first two axes' sky coordinates, with a polynomial distortion if it is usable."""
    return _celestial(header, _TABLES) or _celestial(header)


def sky_offset(first: Header | None, second: Header | None, shape: Shape) -> float:
    """Measure how many pixels apart two headers put the corners; 0 without sky coordinates."""
    a, b = (None if header is None else _celestial(header) for header in (first, second))
    if a is None or b is None:
        return 0.0
    x, y = np.meshgrid([0, shape[-1] - 1], [0, shape[-2] - 1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found_x, found_y = b.world_to_pixel(a.pixel_to_world(x, y))
    return float(np.nan_to_num(np.hypot(found_x - x, found_y - y)).max())


def of_one_band(header: Header, ndim: int) -> Header:
    """Return a copy without the axes beyond the first `ndim`, nor what describes a single band."""
    kept = header.copy()
    for key in list(kept):
        if key == "WCSAXES" or key in _ONE_BAND_ONLY or max(_axes_named(key), default=0) > ndim:
            kept.remove(key, ignore_missing=True, remove_all=True)
    return kept


def _axes_named(key: str) -> list[int]:
    one = re.fullmatch(r"C(?:TYPE|RVAL|RPIX|DELT|UNIT|ROTA)0*(\d)|PV0*(\d)_?\d+", key)
    two = re.fullmatch(r"(?:PC|CD)0*(\d)_?0*(\d)", key)
    match = one or two
    return [int(number) for number in match.groups() if number] if match else []


def _number(header: Header, key: str) -> float:
    value = header.get(key)
    return float(value) if isinstance(value, int | float) and np.isfinite(value) else 0.0


def _celestial(header: Header, ignored: tuple[str, ...] = _DISTORTIONS) -> WCS | None:
    """Return the first two axes' sky coordinates, without some cards, if they are usable."""
    if "CTYPE1" not in header:
        return None
    linear = Header([card for card in header.cards if not card.keyword.startswith(ignored)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            wcs = WCS(linear, naxis=2)
        except ValueError, KeyError, MemoryError:  # as astropy reports wcslib's complaints
            return None
    return wcs if wcs.is_celestial else None


def _sky_matrix(header: Header) -> Array | None:
    """Return the map from steps along x and y to arcseconds east and north."""
    wcs = _celestial(header)
    if wcs is None:
        return None
    matrix: Array = _ARCSEC_PER_DEGREE * wcs.pixel_scale_matrix[[wcs.wcs.lng, wcs.wcs.lat]]
    states_size = any(key in header for key in ("CDELT1", "CD1_1", "CD1_2", "PC1_1"))
    return matrix if states_size and np.linalg.det(matrix) else None
