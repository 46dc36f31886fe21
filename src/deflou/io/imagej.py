"""ImageJ's description of a TIFF file: its scales, its calibration and its channels."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from deflou.core.arrays import Array, Shape, result_type
from deflou.core.errors import InputError
from deflou.io.acquisition import Acquisition, Channel
from deflou.io.image_file import ImageFile
from deflou.io.units import FINEST_PRINT, step, unescaped
from deflou.measurement.pixels import computed

Stated = Mapping[str, Any]
_KEPT = ("LUTs", "Labels", "mode", "ROI", "Overlays", "Properties")
_ACQUISITION = re.compile(r"^deflou acquisition: (\{.*\})$\n?", re.MULTILINE)
NO_UNIT = "Gray Value"
_NO_FUNCTION = 20
#: The calibration functions, by ImageJ's numbers, of a stored value and the coefficients.
_FUNCTIONS: dict[int, Callable[[Array, Sequence[float]], Array]] = {
    **dict.fromkeys(range(4), np.polynomial.polynomial.polyval),
    4: lambda x, c: c[0] * np.exp(c[1] * x),
    5: lambda x, c: c[0] * x ** c[1],
    6: lambda x, c: c[0] * np.log(c[1] * x),
    7: lambda x, c: c[3] + (c[0] - c[3]) / (1 + (x / c[2]) ** c[1]),
    9: lambda x, c: c[0] + c[1] * np.log(x - c[2]),
    11: lambda x, c: c[0] * np.exp(-c[1] * x) + c[2],
    21: lambda x, c: np.log10(255 / np.maximum(255 - x, 0.5)),
}


def described(file: ImageFile, stated: Stated, resolution: tuple[float, float]) -> ImageFile:
    """Return the file with all that ImageJ says of it."""
    unit = stated.get("unit")
    across, down = (pixels and 1 / pixels for pixels in resolution)
    if unit == "inch" and (width := step(across, unit)) and width.size > FINEST_PRINT:
        unit = None
    has_depth = "Z" in file.axes or "Q" in file.axes
    sizes = {
        "X": step(across, unit),
        "Y": step(down, stated.get("yunit", unit)),
        "Z": step(stated.get("spacing", 1 if has_depth else None), stated.get("zunit", unit)),
        "T": step(stated.get("finterval"), stated.get("tunit", "s")),
    }
    steps = {letter: size for letter, size in sizes.items() if size}
    origin = {}
    for letter, size in steps.items():
        if zero := stated.get(f"{letter.lower()}origin"):  # in pixels
            origin[letter] = -zero * size.size
    info = str(stated.get("Info", ""))
    own = _ACQUISITION.search(info)
    value_unit = str(stated.get("vunit", NO_UNIT))
    return replace(
        file,
        data=_calibrated(file.data, stated),
        unit=None if value_unit == NO_UNIT else unescaped(value_unit),
        steps=steps,
        origin=origin,
        acquisition=Acquisition.from_text(own[1]) if own else _channels(file, stated),
        description=_ACQUISITION.sub("", info),
        display={"imagej": {key: stated[key] for key in _KEPT if key in stated}},
    )


def _calibrated(data: Array, stated: Stated) -> Array:
    """ImageJ applies its function to whole numbers only."""
    number = stated.get("cf", _NO_FUNCTION)
    if number == _NO_FUNCTION or data.dtype.kind != "u":
        return data
    if number not in _FUNCTIONS:
        raise InputError(
            f"its values need ImageJ's calibration function {number}, which is not known here; "
            "convert the image to 32-bit in ImageJ"
        )
    coefficients = [float(stated[f"c{n}"]) for n in range(5) if f"c{n}" in stated]
    least = 0 if stated.get("zeroclip") else -np.inf

    def physical(stored: Array) -> Array:
        with np.errstate(all="ignore"):  # as for the logarithm of 0
            found = _FUNCTIONS[number](stored.astype(float), coefficients)
        return np.asarray(found.clip(least), result_type(stored.dtype))

    return computed(physical, data)


def _channels(file: ImageFile, stated: Stated) -> Acquisition:
    """A label belongs to a plane; it names a channel if all that channel's planes have it."""
    count = file.length("C")
    tables = np.reshape(stated.get("LUTs", []), (-1, 3, 256))
    labels = np.atleast_1d(stated.get("Labels", [])).tolist()
    channels = []
    for number in range(count):
        names = set(labels[number::count])
        name = names.pop() if len(names) == 1 and count > 1 else None
        colour = tuple(tables[number, :, -1].tolist()) if len(tables) == count else None
        channels.append(Channel(name, colour))
    return Acquisition(channels=tuple(channels))


def metadata_for(like: ImageFile, shape: Shape, axes: str, text: str) -> dict[str, object]:
    """Return what tifffile is to write of an image whose axes are in ImageJ's order."""
    stated: dict[str, object] = {"axes": axes, "Info": text}
    if like.acquisition:
        stated["Info"] = f"{text}\ndeflou acquisition: {like.acquisition.as_text()}"
    if like.unit:
        stated["vunit"] = like.unit.encode("unicode_escape").decode().replace("\\x", "\\u00")
    stated |= _scales(like, axes)
    stated |= _display(like.acquisition.channels, prod(shape[:-2]))
    return stated | like.display.get("imagej", {})


def _scales(like: ImageFile, axes: str) -> dict[str, object]:
    """An axis without a unit of its own would get that of X, and a step of 1."""
    units = {a: like.steps[a].unit if a in like.steps else "pixel" for a in "XYZ"}
    stated: dict[str, object] = {}
    if set(units.values()) != {"pixel"}:
        stated["unit"] = units["X"]
    for letter in "YZ":
        if units[letter] != units["X"] and (letter in axes or letter in like.steps):
            stated[f"{letter.lower()}unit"] = units[letter]
    for letter, key in (("Z", "spacing"), ("T", "finterval")):
        if letter in like.steps:
            stated[key] = like.steps[letter].size
    for letter in "XYZ":
        if letter in like.origin:
            stated[f"{letter.lower()}origin"] = -like.origin[letter] / like.steps[letter].size
    return stated


def _display(channels: Sequence[Channel], planes: int) -> dict[str, object]:
    stated: dict[str, object] = {}
    if any(channel.name for channel in channels):
        stated["Labels"] = [channel.name or "" for channel in channels] * (planes // len(channels))
    if len(channels) > 1 and any(channel.colour for channel in channels):
        colours = [channel.colour or (255, 255, 255) for channel in channels]
        ramps = (np.outer(colour, np.arange(256)) // 255 for colour in colours)
        stated |= {"LUTs": [ramp.astype(np.uint8) for ramp in ramps], "mode": "composite"}
    return stated
