"""The units in which microscopy formats state the size of a voxel."""

from typing import Any

_MICRONS = ("um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00b5m", "micron", "microns")
_FACTORS: dict[str, dict[str, float]] = {
    "um": {
        **dict.fromkeys(("nm", "nanometer"), 1e-3),
        **dict.fromkeys((*_MICRONS, "micrometer"), 1),
        **dict.fromkeys(("mm", "millimeter"), 1e3),
    },
    "s": {"ms": 1e-3, "msec": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "h": 3600},
    "arcsec": {"arcsec": 1},
}


def step(size: Any, unit: Any) -> tuple[float, str] | None:
    """The size in one of the three units of `ImageFile.steps`, if it is a size at all."""
    for name, factors in _FACTORS.items():
        if isinstance(size, int | float) and size > 0 and str(unit).lower() in factors:
            return float(size * factors[str(unit).lower()]), name
    return None
