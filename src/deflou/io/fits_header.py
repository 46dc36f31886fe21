"""What a FITS header says of axes, pixel sizes and the beam."""

import warnings
from typing import Any

import numpy as np

from deflou.core.arrays import Array
from deflou.io.image_file import plain_axes
from deflou.psf import Gaussian

_CHANNELS = (
    "FREQ",
    "VEL",
    "VRAD",
    "VOPT",
    "FELO",
    "WAVE",
    "AWAV",
    "ENER",
    "STOKES",
    "LAMBDA",
    "BAND",
)
_SCALE_KEYS = ("SECPIX", "PIXSCALE", "PIXELSCL", "PIXSCAL1")  # arcseconds per pixel
_ARCSEC = {"deg": 3600.0, "degree": 3600.0, "arcmin": 60.0, "arcsec": 1.0, "mas": 1e-3}


def number(header: Any, key: str, default: float) -> float:
    value = header.get(key)
    return float(value) if isinstance(value, int | float) and np.isfinite(value) else default


def axes_of(header: Any, ndim: int) -> str:
    if len(own := str(header.get("DFAXES", ""))) == ndim:
        return own
    kinds = (str(header.get(f"CTYPE{ndim - i}", "")).upper() for i in range(ndim))
    return "".join(
        "C" if kind.startswith(_CHANNELS) and plain == "Q" else "T" if kind == "TIME" else plain
        for kind, plain in zip(kinds, plain_axes(ndim), strict=True)
    )


def _sky_matrix(header: Any) -> Array | None:
    """From steps along x and y to arcseconds east and north, if the header has sky coordinates."""
    kind, unit = str(header.get("CTYPE1", "")), str(header.get("CUNIT1") or "deg").lower()
    if not (kind[:2] in ("RA", "DE") or kind[1:4] in ("LON", "LAT")) or unit not in _ARCSEC:
        return None
    pairs = [(i, j) for i in (1, 2) for j in (1, 2)]
    if any(f"CD{i}_{j}" in header for i, j in pairs):
        matrix = np.reshape([number(header, f"CD{i}_{j}", 0) for i, j in pairs], (2, 2))
    else:
        steps = np.array([number(header, f"CDELT{i}", float("PC1_1" in header)) for i in (1, 2)])
        turn = np.radians(number(header, "CROTA2", 0))
        matrix = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) * steps
        if any(f"PC{i}_{j}" in header for i, j in pairs):
            turned = [number(header, f"PC{i}_{j}", i == j) for i, j in pairs]
            matrix = steps[:, None] * np.reshape(turned, (2, 2))
    matrix = matrix[::-1] if kind[:2] == "DE" or kind[1:4] == "LAT" else matrix
    return matrix * _ARCSEC[unit] if np.linalg.det(matrix) else None


def steps_of(header: Any, axes: str) -> dict[str, tuple[float, str]]:
    if (matrix := _sky_matrix(header)) is not None:
        return {a: (float(size), "arcsec") for a, size in zip("XY", np.hypot(*matrix), strict=True)}
    for key in _SCALE_KEYS:
        if (size := number(header, key, 0)) > 0:
            return dict.fromkeys("XY", (size, "arcsec"))
    found = (
        (a, number(header, f"CDELT{n}", 0), header.get(f"CUNIT{n}"))
        for n, a in enumerate(axes[::-1], 1)
    )
    return {
        a: (abs(size), unit) for a, size, unit in found if size and unit in ("um", "s", "arcsec")
    }


def beam_of(header: Any) -> Gaussian | None:
    """BPA runs from north through east."""
    major, matrix = 3600 * number(header, "BMAJ", 0), _sky_matrix(header)
    minor = 3600 * number(header, "BMIN", 0) or major
    if matrix is None or min(major, minor) <= 0:
        return None
    turn = np.radians(number(header, "BPA", 0))
    on_sky = np.array([[np.sin(turn), np.cos(turn)], [np.cos(turn), -np.sin(turn)]]) * [
        major,
        minor,
    ]
    directions, widths, _ = np.linalg.svd(np.linalg.solve(matrix, on_sky))
    angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0])) % 180
    return Gaussian(float(widths[0]), float(widths[1] / widths[0]), float(angle))


def sky_offset(first: Any, second: Any, shape: tuple[int, ...]) -> float:
    """How many pixels apart two headers put the frame's corners; 0 without sky coordinates."""
    if any(header is None or _sky_matrix(header) is None for header in (first, second)):
        return 0.0
    from astropy.wcs import WCS

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        a, b = (WCS(header).celestial for header in (first, second))
        x, y = np.meshgrid([0, shape[-1] - 1], [0, shape[-2] - 1])
        found = b.world_to_pixel(a.pixel_to_world(x, y))
    return float(np.nan_to_num(np.hypot(found[0] - x, found[1] - y)).max())
