"""Which law a file's unit calls for, and the unit that a map of temperature then has."""

import re

from deflou.core.choices import BandUnit
from deflou.core.errors import InputError
from deflou.io.units import parsed_unit

_RAYLEIGH_JEANS = re.compile(r"(\w?K)[ _(]*(RJ|antenna)\)?", re.IGNORECASE)
_PER_AREA = re.compile(r"\w?Jy\s*(/|[ .*]\w+[\^*]*-\d).*", re.IGNORECASE)


def kind_of(unit: str | None) -> BandUnit:
    """Tell an intensity and an antenna temperature from the usual thermodynamic one."""
    if _RAYLEIGH_JEANS.fullmatch(unit or ""):
        return "K_RJ"
    if "beam" in (unit or "").lower():
        raise InputError(
            f"bands in {unit} each have their own scale: convert them to MJy/sr, or give --unit"
        )
    return "MJy/sr" if _PER_AREA.fullmatch(unit or "") or _in_mjy(unit or "") else "K_CMB"


def of_temperature(unit: str, kind: BandUnit) -> str:
    """Return the unit of the CMB's map, for bands in `unit`."""
    if kind == "K_CMB":
        return unit
    if kind == "K_RJ" and (match := _RAYLEIGH_JEANS.fullmatch(unit)):
        return match[1]
    if kind == "MJy/sr" and (factor := _in_mjy(unit)):
        return "K" if abs(factor - 1) < 1e-9 else f"{factor:.9g} K"
    return f"{unit} K_CMB / ({kind})"


def _in_mjy(unit: str) -> float | None:
    stated = parsed_unit("MJy/sr" if unit == "MJY/SR" else unit)
    return float(stated.to("MJy/sr")) if stated.is_equivalent("MJy/sr") else None
