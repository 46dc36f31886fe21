"""The units in which files state the size of a pixel."""

from typing import NamedTuple

# Spellings of ImageJ and of old FITS headers that astropy does not know.
_SPELLINGS = {"\\u00b5m": "um", "microns": "um", "sec": "s", "msec": "ms", "degrees": "deg"}


class Step(NamedTuple):
    """The size of a pixel along an axis, in ``um``, ``s`` or ``arcsec``."""

    size: float
    unit: str


def step(size: object, unit: object) -> Step | None:
    """Convert what a file states, if it is a length, a time or an angle at all."""
    if not isinstance(size, int | float) or not size > 0 or not isinstance(unit, str):
        return None
    from astropy import units  # which takes a while to import

    for spelling in (unit, unit.lower()):
        stated = units.Unit(_SPELLINGS.get(spelling, spelling), parse_strict="silent")
        for name in ("um", "s", "arcsec"):
            if stated.is_equivalent(name):
                return Step(float(stated.to(name, size)), name)
    return None
