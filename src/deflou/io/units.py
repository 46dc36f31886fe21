"""The units in which files state the size of a pixel, and their values."""

import re
import unicodedata
import warnings
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from astropy.units import UnitBase

# Spellings of ImageJ and of old FITS headers that astropy does not know.
_SPELLINGS = {
    "sec": "s", "msec": "ms", "usec": "us", "nsec": "ns", "Å": "Angstrom",
    "in": "2.54 cm", "inch": "2.54 cm", "inches": "2.54 cm",
}  # fmt: skip
FINEST_PRINT = 20  # micrometres; a coarser count per inch tells of a screen or a printer


class Step(NamedTuple):
    """The size of a pixel along an axis, in ``um``, ``s`` or ``arcsec``."""

    size: float
    unit: str


def step(size: object, unit: object) -> Step | None:
    """Convert what a file states, if it is a length, a time or an angle at all."""
    if not isinstance(size, Real) or not 0 < float(size) < inf or not isinstance(unit, str):
        return None
    for spelling in _spellings(unit):
        stated = parsed_unit(spelling)
        for name in ("um", "s", "arcsec"):
            if stated.is_equivalent(name):
                return Step(float(stated.to(name, float(size))), name)
    return None


def _spellings(unit: str) -> list[str]:
    """Return the unit as it is written, in lower case, and in the singular."""
    text = unicodedata.normalize("NFKC", unescaped(unit).strip()).replace(
        "\N{GREEK SMALL LETTER MU}", "u"
    )
    lower = text.lower().replace("metre", "meter")
    return [_SPELLINGS.get(each, each) for each in (text, lower, lower.removesuffix("s"))]


def unescaped(text: str) -> str:
    """ImageJ writes a character beyond ASCII as its code."""
    return re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text)


def parsed_unit(text: str) -> UnitBase:
    """Return astropy's unit; one that it does not know is equivalent to no other."""
    from astropy import units  # which takes a while to import

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return units.Unit(text, parse_strict="silent")


def same_unit(first: str, second: str) -> bool:
    """Case tells mJy from MJy, but old headers write every unit in capitals."""
    if first.isupper() or second.isupper():
        return first.upper() == second.upper()
    return first == second or bool(parsed_unit(first) == parsed_unit(second))
