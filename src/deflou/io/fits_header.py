"""What a FITS header says of pixel sizes and coordinates, and what it takes from the primary."""

import re
import warnings

import numpy as np
from astropy.io.fits import HDUList, Header
from astropy.wcs import WCS

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.io.fits_axes import sky_axes
from deflou.io.units import Step, step

ARCSEC_PER_DEGREE = 3600
_SCALE_KEYS = ("SECPIX", "PIXSCALE", "PIXELSCL", "PIXSCAL1")  # arcseconds per pixel
# These cards refer to tables in other extensions, or hold polynomials for two axes only.
_TABLES = ("CPDIS", "CQDIS", "CPERR", "D2IM", "DP1", "DP2", "AXISCORR")
_DISTORTIONS = (*_TABLES, "A_", "B_", "AP_", "BP_")
_BEAM = ("BMAJ", "BMIN", "BPA", "CASAMBM")
_ONE_BAND_ONLY = (*_BEAM, "BAND", "FILTER", "DFAXES", "DFACQ")
_OF_PIXELS = (*_SCALE_KEYS, *_BEAM, *_DISTORTIONS, "BUNIT", "SATURATE", "WCSAXES", "DFAXES")
_NEVER_INHERITED = ("BSCALE", "BZERO", "BLANK", "CHECKSUM", "DATASUM")
_OF_ONE_AXIS = re.compile(r"C(?:TYPE|RVAL|RPIX|DELT|UNIT|ROTA)0*(\d)[A-Z]?|P[VS]0*(\d)_?\d+[A-Z]?")
_OF_TWO_AXES = re.compile(r"(PC|CD)0*(\d)_?0*(\d)([A-Z]?)")


def header_of(hdus: HDUList, number: int) -> Header:
    """Return an image's header, with the cards of the primary one that apply to it.

    All do if it says INHERIT = T. Otherwise a primary header without an image lends those that
    tell of the observation, and those that would give the pixels a meaning become history.
    """
    header = hdus[number].header.copy()
    inherits = header.get("INHERIT") is True
    if number and (inherits or not hdus[0].header.get("NAXIS")):
        for card in hdus[0].header.copy(strip=True).cards:
            key = card.keyword
            is_overruled = key in header and key not in ("", "COMMENT", "HISTORY")
            if is_overruled or key in _NEVER_INHERITED:
                continue
            if inherits or not (key.startswith(_OF_PIXELS) or _axes_named(key)):
                header.append(card, end=True)
            else:
                header.add_history(f"Not inherited: {key} = {card.value}")
    return header


def steps_of(header: Header, axes: str) -> dict[str, Step]:
    """Return the size of a pixel along each axis that has one."""
    found = {}
    for n, letter in enumerate(axes[::-1], 1):
        size = step(_increment(header, n), header.get(f"CUNIT{n}", "s" if letter == "T" else None))
        if size and letter not in "CP":
            found[letter] = size
    matrix = sky_matrix(header)
    if matrix is not None:
        width, height = np.hypot(*matrix).tolist()
        return found | {"X": Step(width, "arcsec"), "Y": Step(height, "arcsec")}
    for key in _SCALE_KEYS:
        if size := step(header.get(key), "arcsec"):
            return found | {"X": size, "Y": size}
    return found


def origin_of(header: Header, axes: str, steps: dict[str, Step]) -> dict[str, float]:
    """Return where the first pixel lies along each axis that is a plain length."""
    found = {}
    for n, letter in enumerate(axes[::-1], 1):
        unit, increment = step(1, header.get(f"CUNIT{n}")), number_on(header, f"CDELT{n}")
        if f"CRVAL{n}" in header and letter in steps and unit and unit.unit == "um":
            pixels = 1 - number_on(header, f"CRPIX{n}")
            found[letter] = unit.size * (number_on(header, f"CRVAL{n}") + pixels * increment)
    return found


def _increment(header: Header, axis: int) -> float:
    """Return the length of one pixel's step along an axis, or 0 if the header states none."""
    matrices: dict[str, dict[int, float]] = {"PC": {}, "CD": {}}
    for key in header:
        if (match := _OF_TWO_AXES.fullmatch(key)) and int(match[3]) == axis and not match[4]:
            matrices[match[1]][int(match[2])] = number_on(header, key)
    if matrices["CD"] and not matrices["PC"]:
        return float(np.hypot.reduce([0, *matrices["CD"].values()]))
    if not matrices["PC"]:
        return abs(number_on(header, f"CDELT{axis}"))
    column = ({axis: 1.0} | matrices["PC"]).items()
    return float(
        np.hypot.reduce([0, *(x * (number_on(header, f"CDELT{n}") or 1) for n, x in column)])
    )


def celestial_of(header: Header, hdus: HDUList) -> WCS | None:
    """Return the sky coordinates, with as much of their distortion as is usable."""
    return _celestial(header, (), hdus) or _celestial(header, _TABLES) or _celestial(header)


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
    """Return a copy without the axes of the bands, nor what describes a single one."""
    on_sky = sky_axes(header)
    numbers = on_sky if len(on_sky) == ndim else range(1, ndim + 1)
    new_numbers = {old: new for new, old in enumerate(numbers, 1)}
    kept = Header()
    for card in header.copy(strip=True).cards:
        key, named = card.keyword, _axes_named(card.keyword)
        if key == "WCSAXES" or key in _ONE_BAND_ONLY or not set(named) <= set(numbers):
            continue
        if any(new_numbers[number] != number for number in named):
            card = _renumbered(key, [new_numbers[number] for number in named]), card.value
        kept.append(card, end=True)
    return kept


def on_finer_pixels(header: Header, factor: int) -> Header:
    """Return a copy for a plane whose pixels are each split into `factor` along both axes."""
    if any(key.startswith((*_TABLES, "AMDX")) for key in header):
        raise InputError(
            "its coordinates rest on tables or a plate solution, which upsampling loses"
        )
    finer = header.copy()
    if _celestial(header) is not None and not any(key.startswith("CD") for key in header):
        finer["CDELT1"] = finer["CDELT2"] = 1.0
    for key in set(finer):
        value = number_on(finer, key)
        if re.fullmatch(r"CRPIX[12][A-Z]?|LTV[12]", key):
            finer[key] = factor * (value - 0.5) + 0.5
        elif re.fullmatch(r"(CDELT[12]|CD[12]_[12])[A-Z]?", key) or key in _SCALE_KEYS:
            finer[key] = value / factor
        elif re.fullmatch(r"LTM[12]_[12]|[AB]_DMAX", key):
            finer[key] = value * factor
        elif polynomial := re.fullmatch(r"[AB]P?_(\d+)_(\d+)", key):
            finer[key] = value * float(factor) ** (1 - int(polynomial[1]) - int(polynomial[2]))
    return finer


def _renumbered(key: str, numbers: list[int]) -> str:
    if match := _OF_TWO_AXES.fullmatch(key):
        return f"{match[1]}{numbers[0]}_{numbers[1]}{match[4]}"
    return re.sub(r"0*\d", str(numbers[0]), key, count=1)


def _axes_named(key: str) -> list[int]:
    match = _OF_ONE_AXIS.fullmatch(key) or _OF_TWO_AXES.fullmatch(key)
    return [int(x) for x in match.groups() if x and x.isdigit()] if match else []


def number_on(header: Header, key: str) -> float:
    """Return a card's value, or 0 if it has no finite one."""
    value = header.get(key)
    return float(value) if isinstance(value, int | float) and np.isfinite(value) else 0.0


def _celestial(
    header: Header, ignored: tuple[str, ...] = _DISTORTIONS, hdus: HDUList | None = None
) -> WCS | None:
    """Return the sky coordinates, without some cards, if they are usable."""
    if len(sky_axes(header)) != 2:
        return None
    cards = [card for card in of_one_band(header, 2).cards if not card.keyword.startswith(ignored)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            wcs = WCS(Header(cards), hdus, naxis=2)
        except ValueError, KeyError, MemoryError:  # as astropy reports wcslib's complaints
            return None
    return wcs if wcs.is_celestial else None


def sky_matrix(header: Header) -> Array | None:
    """Return the map from steps along x and y to arcseconds east and north."""
    wcs = _celestial(header)
    if wcs is None or not _increment(header, sky_axes(header)[0]):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        matrix: Array = ARCSEC_PER_DEGREE * wcs.pixel_scale_matrix[[wcs.wcs.lng, wcs.wcs.lat]]
    return matrix if np.linalg.det(matrix) else None
