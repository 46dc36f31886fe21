"""The units in which microscopy formats state the size of a voxel."""

from typing import Any

_FACTORS = {
    "um": {"nm": 1e-3, "um": 1, "\N{MICRO SIGN}m": 1, "\N{GREEK SMALL LETTER MU}m": 1, "\\u00b5m": 1, "micron": 1, "microns": 1, "micrometer": 1, "nanometer": 1e-3, "mm": 1e3, "millimeter": 1e3},
    "s": {"ms": 1e-3, "msec": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600},
    "arcsec": {"arcsec": 1},
}  # fmt: skip


def step(size: Any, unit: Any) -> tuple[float, str] | None:
    """The size in one of the three units of `ImageFile.steps`, if it is a size at all."""
    for name, factors in _FACTORS.items():
        if isinstance(size, int | float) and size > 0 and str(unit).lower() in factors:
            return float(size * factors[str(unit).lower()]), name
    return None
