"""What a microscope's file says of its objective and its channels."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import inf

Colour = tuple[int, int, int]
#: The refractive index of each immersion medium, by how its name begins.
_IMMERSIONS = {"oil": 1.515, "water": 1.333, "glyc": 1.46, "sil": 1.406, "air": 1.0, "dry": 1.0}


@dataclass(frozen=True)
class Channel:
    """One channel. Wavelengths are in nanometres, and the pinhole's diameter in Airy units."""

    name: str | None = None
    colour: Colour | None = None
    emission: float | None = None
    excitation: float | None = None
    pinhole: float | None = None


@dataclass(frozen=True)
class Acquisition:
    """The objective's numerical aperture, its medium's refractive index, and the channels."""

    na: float | None = None
    index: float | None = None
    channels: tuple[Channel, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.na or self.index or any(x != Channel() for x in self.channels))

    def as_text(self) -> str:
        """Return one line of JSON, for a format that has no fields of its own for this."""
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> Acquisition:
        """Read what `as_text` gave."""
        stated = json.loads(text)
        channels = []
        for entry in stated["channels"]:
            colour = entry["colour"] and tuple(entry["colour"])
            channels.append(Channel(**entry | {"colour": colour}))
        return cls(stated["na"], stated["index"], tuple(channels))


def one_each(channels: Sequence[Channel], count: int) -> tuple[Channel, ...]:
    """Return the channels, unless their number shows that they are not the image's."""
    return tuple(channels) if len(channels) == count else ()


def positive(stated: str | float | None) -> float | None:
    """Instruments write 0, -1, NaN or nothing for what they do not know."""
    try:
        value = float(stated or 0)
    except ValueError:
        return None
    return value if 0 < value < inf else None


def index_of(medium: str | None) -> float | None:
    """Return the refractive index of a named immersion medium."""
    name = (medium or "").lower()
    return next((index for start, index in _IMMERSIONS.items() if name.startswith(start)), None)


def colour_of(text: str | None) -> Colour | None:
    """Read a colour that ends in the hexadecimal digits RRGGBB."""
    try:
        red, green, blue = bytes.fromhex((text or "")[-6:])
    except ValueError:
        return None
    return red, green, blue
