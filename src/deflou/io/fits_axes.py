"""Which axes of a FITS image are space, by sections 8 and 9 of the standard."""

import re

from astropy.io.fits import Header

from deflou.io.image_file import plain_axes
from deflou.io.units import parsed_unit

_CHANNELS = (
    "FREQ", "ENER", "WAVN", "VRAD", "WAVE", "VOPT", "ZOPT", "AWAV", "VEL", "BETA", "FELO",
    "LAMBDA", "STOKES", "COMPLEX", "BAND", "CHAN", "FDEP", "SPEC",
)  # fmt: skip
_TIMES = re.compile(
    r"TIME.*|PHASE|M?JD|EPOCH|(TAI|TT|TDT|ET|IAT|UT1?|UTC|GMT|GPS|TCG|TCB|TDB|LOCAL)\b.*"
)
_CHANNEL_UNITS = ("Hz", "m/s", "J", "1/m")
_SKY = re.compile(r"(RA|DEC)(-.*)?|.(LON|LAT)(-.*)?|..(LN|LT)-.*")


def axes_of(header: Header, ndim: int) -> str:
    """Return a letter for each axis, slowest first."""
    own = str(header.get("DFAXES", ""))
    if len(own) == ndim:
        return own
    on_sky = sky_axes(header)
    kinds = []
    for number in range(1, ndim + 1):
        is_beside_sky = len(on_sky) == 2 and number not in on_sky
        kinds.append(_kind(header, number) or ("C" if is_beside_sky else ""))
    if kinds.count("") < 2:  # a spectrum, or a spectrum along a slit, is itself the image
        kinds[:2] = [""] * min(ndim, 2)
    spatial = iter(plain_axes(kinds.count(""))[::-1])
    return "".join(kind or next(spatial) for kind in kinds)[::-1]


def sky_axes(header: Header) -> list[int]:
    """Return the numbers of the axes of longitude and latitude."""
    return [number for number in range(1, 10) if _SKY.fullmatch(type_of(header, number))]


def type_of(header: Header, number: int) -> str:
    """Return the CTYPE of an axis, in capitals."""
    return str(header.get(f"CTYPE{number}", "")).strip().upper()


def _kind(header: Header, number: int) -> str:
    """Return T for time, C for channels, and nothing for what may be space."""
    name = type_of(header, number)
    if name.startswith(_CHANNELS):
        return "C"
    if _TIMES.fullmatch(name):
        return "T"
    text = str(header.get(f"CUNIT{number}", ""))
    for unit in map(parsed_unit, (text, text.lower())):
        if unit.is_equivalent("s"):
            return "T"
        if unit.is_equivalent(_CHANNEL_UNITS) or unit == "Angstrom":
            return "C"
    return ""
