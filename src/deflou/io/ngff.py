"""OME-Zarr's attributes, as versions 0.1 to 0.6 of its specification give them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from deflou.core.errors import InputError
from deflou.io.acquisition import Acquisition, Channel, colour_of, one_each
from deflou.io.image_file import ImageFile
from deflou.io.units import step

Attributes = Mapping[str, Any]
#: The types of the axes, in the order that the specification requires.
KINDS = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_UNITS = {"um": "micrometer", "s": "second"}
_TRANSFORMATIONS = "coordinateTransformations"


def letters_of(image: Attributes) -> str:
    """An axis's type decides, and its name where it has none. Other types are never blurred."""
    letters = []
    for axis in _axes(image):
        name = axis["name"].upper()
        kind = axis.get("type") or KINDS.get(name)
        if kind == "space":
            letters.append(name if name in ("X", "Y", "Z") else "Q")
        else:
            letters.append({"time": "T", "channel": "C"}.get(kind or "", "P"))
    free = [letter for letter in "XYZ" if letter not in letters]
    return "".join(free.pop(0) if x == "Q" and free else x for x in reversed(letters))[::-1]


def _axes(image: Attributes) -> list[Attributes]:
    """From version 0.6, they are those of the system that the levels are mapped into."""
    stated = image.get("axes", "tczyx")
    if systems := image.get("coordinateSystems"):
        target = image["datasets"][0][_TRANSFORMATIONS][0]["output"]
        name = target if isinstance(target, str) else target["name"]
        stated = {system["name"]: system["axes"] for system in systems}[name]
    return [{"name": axis} if isinstance(axis, str) else axis for axis in stated]


def _transformations(image: Attributes) -> Iterator[Attributes]:
    """Yield the finest level's, then those of all levels; from 0.6, those lead to other systems."""
    shared = () if "coordinateSystems" in image else image.get(_TRANSFORMATIONS, ())
    for each in (*image["datasets"][0].get(_TRANSFORMATIONS, ()), *shared):
        yield from each["transformations"] if each["type"] == "sequence" else [each]


def placed(file: ImageFile, attributes: Attributes) -> ImageFile:
    """Return the finest level with its scale, its translation and its channels."""
    image = attributes["multiscales"][0]
    axes = _axes(image)
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for each in _transformations(image):
        if "scale" in each:
            scale, shift = scale * each["scale"], shift * each["scale"]
        elif "translation" in each:
            shift = shift + each["translation"]
        elif each["type"] != "identity":
            raise InputError(f"its transformation of the type {each['type']} lists no values")
    steps, origin, bare = {}, {}, {}
    for letter, axis, size, at in zip(letters_of(image), axes, scale, shift, strict=True):
        if found := step(size, axis.get("unit")):
            steps[letter] = found
            if at:
                origin[letter] = float(at * found.size / size)
        else:
            bare[letter] = float(size), float(at)
    omero = attributes.get("omero", {})
    channels = [
        Channel(x.get("label"), colour_of(x.get("color"))) for x in omero.get("channels", ())
    ]
    notes = []
    if "coordinateSystems" in image and image.get(_TRANSFORMATIONS):
        notes.append("The file's further coordinate systems are not used, and no output has them.")
    return replace(
        file,
        notes=tuple(notes),
        steps=steps,
        origin=origin,
        acquisition=Acquisition(channels=one_each(channels, file.length("C"))),
        display={"ngff": {"omero": omero, "name": image.get("name"), "without_unit": bare}},
    )


def attributes_for(like: ImageFile, letters: str, limits: tuple[float, float]) -> dict[str, Any]:
    """Describe one level, called 0, whose values lie within `limits`."""
    kept = like.display.get("ngff", {})
    axes, scale, shift = [], [], []
    for letter in letters:
        axis = {"name": letter.lower(), "type": KINDS[letter]}
        size, at = kept.get("without_unit", {}).get(letter, (1.0, 0.0))
        if (own := like.steps.get(letter)) and own.unit in _UNITS:
            axis["unit"] = _UNITS[own.unit]
            size, at = own.size, like.origin.get(letter, 0.0)
        axes.append(axis)
        scale.append(size)
        shift.append(at)
    transformations = [{"type": "scale", "scale": scale}]
    if any(shift):
        transformations.append({"type": "translation", "translation": shift})
    image = {"axes": axes, "datasets": [{"path": "0", _TRANSFORMATIONS: transformations}]}
    named = {"name": kept["name"]} if kept.get("name") else {}
    attributes: dict[str, Any] = {"version": "0.5", "multiscales": [image | named]}
    if omero := kept.get("omero") or _omero(like.acquisition.channels, limits):
        attributes["omero"] = omero
    return attributes


def _omero(channels: Sequence[Channel], limits: tuple[float, float]) -> Attributes:
    if not any(channel.name or channel.colour for channel in channels):
        return {}
    low, high = limits
    entries = []
    for number, channel in enumerate(channels):
        colour = bytes(channel.colour or (255, 255, 255)).hex().upper()
        window = {"min": low, "max": high, "start": low, "end": high}
        entries.append({"label": channel.name or str(number), "color": colour, "window": window})
    return {"channels": entries}
