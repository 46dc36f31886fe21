"""Bit fields of quality flags, and which bits mean a bad pixel by each observatory's convention."""

import re
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

import numpy as np

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.measurement.pixels import computed

if TYPE_CHECKING:
    from astropy.io.fits import Header

_JWST = (
    "DO_NOT_USE", "SATURATED", "JUMP_DET", "DROPOUT", "OUTLIER", "PERSISTENCE", "AD_FLOOR",
    "CHARGELOSS", "UNRELIABLE_ERROR", "NON_SCIENCE", "DEAD", "HOT", "WARM", "LOW_QE", "RC",
    "TELEGRAPH", "NONLINEAR",
)  # fmt: skip
_JWST_BAD = ("DO_NOT_USE", "NON_SCIENCE")
_RUBIN_BAD = ("BAD", "SAT", "INTRP", "CR", "NO_DATA", "UNMASKEDNAN")
_HST_ALL = (1 << 16) - 1
_HST_WARM = 64
# Blobs, which the flat field corrects; signal in the zeroth read; a hit that the ramp's fit took.
_HST_INFRARED_MENDED = 512 | 2048 | 8192


@dataclass(frozen=True, eq=False)
class Flags:
    """A bit field. Where its `convention` is known, `usual` holds the bits that mean bad."""

    values: Array
    convention: str | None = None
    usual: int = 0
    names: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Array, header: Header) -> Flags:
        """Tell the convention from the cards of the field's extension and of its image."""
        planes = {
            key.upper().removeprefix("MP_"): 1 << bit
            for key, bit in header.items()
            if key.upper().startswith("MP_") and isinstance(bit, int) and 0 <= bit < 63
        }
        if planes:
            return cls(values, "Rubin", sum(planes.get(name, 0) for name in _RUBIN_BAD), planes)
        telescope = str(header.get("TELESCOP", "")).upper()
        if telescope == "JWST":
            names = {name: 1 << bit for bit, name in enumerate(_JWST)}
            return cls(values, "JWST", sum(names[name] for name in _JWST_BAD), names)
        if telescope == "HST" or header.get("INSTRUME") == "WFPC2":
            mended = _HST_INFRARED_MENDED if header.get("DETECTOR") == "IR" else 0
            return cls(values, "HST", _HST_ALL & ~_HST_WARM & ~mended)
        return cls(values)

    def bits(self, text: str) -> int:
        """Join flags that are given by their values or their names, with commas between them."""
        flags = []
        for word in re.split(r"\s*[,+|]\s*", text.strip().upper()):
            if re.fullmatch(r"[0-9]{1,18}", word):
                flags.append(int(word))
            elif word in self.names:
                flags.append(self.names[word])
            else:
                known = f", or names among {', '.join(self.names)}" if self.names else ""
                raise InputError(f"--bad-bits takes values such as 4,16{known}; got {word!r}")
        return reduce(or_, flags)

    def describe(self, bits: int) -> str:
        """List the flags in `bits`, by name where they have one."""
        named = {value: name for name, value in self.names.items()}
        values = [1 << bit for bit in range(bits.bit_length()) if bits >> bit & 1]
        return ", ".join(named.get(value, str(value)) for value in values) or "none"

    def mask(self, bits: int) -> Array:
        """Mark the pixels that have any of these bits."""

        def marked(part: Array) -> Array:
            bad: Array = np.nan_to_num(part).astype(np.int64) & bits != 0
            return bad

        return computed(marked, self.values)
