"""OME's XML, by the schema of June 2016: scales, channels and the objective."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from deflou.core.arrays import Precision, Shape
from deflou.io.acquisition import Acquisition, Channel, index_of, one_each, positive
from deflou.io.image_file import ImageFile
from deflou.io.units import Step, step

_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_SIZES = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}
_USUAL_UNITS = {"X": "um", "Y": "um", "Z": "um", "T": "s"}
_TYPES = {"float32": "float", "float64": "double", "uint16": "uint16"}
_MICROMETRE = "\N{MICRO SIGN}m"
_OWN = "deflou"  # the namespace of the annotation that holds what the schema has no field for


def images_of(root: Element, folder: Path) -> list[Element]:
    """Return the images that have pixels in the TIFF files at hand."""

    def is_at_hand(block: Element) -> bool:
        file = block.find("{*}UUID")
        if file is None or file.text == root.get("UUID"):
            return True
        return (folder / file.get("FileName", "")).is_file()

    images = root.findall("{*}Image")
    return [x for x in images if any(map(is_at_hand, x.iterfind("{*}Pixels/{*}TiffData")))]


def own_entries(root: Element) -> dict[str, str]:
    """Return the entries that `document` was given."""
    found = root.iterfind(f".//{{*}}MapAnnotation[@Namespace='{_OWN}']//{{*}}M")
    return {entry.get("K", ""): entry.text or "" for entry in found}


def annotated(file: ImageFile, root: Element, image: Element) -> ImageFile:
    """Return the file with all that the XML says of this image."""
    pixels = image.find("{*}Pixels")
    assert pixels is not None
    sizes = {a: _quantity(pixels, key, _USUAL_UNITS[a]) for a, key in _SIZES.items()}
    steps = {letter: size for letter, size in sizes.items() if size}
    own = own_entries(root)
    steps |= {a: Step(float(own[f"arcsec{a}"]), "arcsec") for a in "XY" if f"arcsec{a}" in own}
    if "acquisition" in own:
        acquisition = Acquisition.from_text(own["acquisition"])
    else:
        channels = [_channel(element) for element in pixels.iterfind("{*}Channel")]
        acquisition = Acquisition(*_objective(root, image), one_each(channels, file.length("C")))
    return replace(
        file,
        unit=own.get("unit"),
        steps=steps,
        origin={letter: at for letter, at in _position(pixels).items() if letter in steps},
        acquisition=acquisition,
        description=image.findtext("{*}Description") or "",
    )


def _quantity(element: Element, key: str, usual_unit: str) -> Step | None:
    return step(positive(element.get(key)), element.get(f"{key}Unit", usual_unit))


def _position(pixels: Element) -> dict[str, float]:
    """Return where the first plane lies. A position without a unit is no length."""
    found = {}
    for plane in pixels.findall("{*}Plane[@TheZ='0'][@TheC='0'][@TheT='0']")[:1]:
        for letter in "XYZ":
            at = plane.get(f"Position{letter}")
            if at and (one := step(1, plane.get(f"Position{letter}Unit"))):
                found[letter] = float(at) * one.size
    return found


def _channel(element: Element) -> Channel:
    keys = "EmissionWavelength", "ExcitationWavelength"
    lengths = [_quantity(element, key, "nm") for key in keys]
    emission, excitation = (length and round(1000 * length.size, 6) for length in lengths)
    colour = None
    if stated := element.get("Color"):
        red, green, blue, _ = (int(stated) % (1 << 32)).to_bytes(4)
        colour = red, green, blue
    return Channel(element.get("Name") or element.get("Fluor"), colour, emission, excitation)


def _objective(root: Element, image: Element) -> tuple[float | None, float | None]:
    """Return the aperture and the index of the objective that was used, or of the only one."""
    used = image.find("{*}ObjectiveSettings")
    settings = {} if used is None else used.attrib
    objectives = [each.attrib for each in root.iterfind("{*}Instrument/{*}Objective")]
    if settings:
        objectives = [each for each in objectives if each.get("ID") == settings.get("ID")]
    lens = objectives[0] if len(objectives) == 1 else {}
    by_name = index_of(settings.get("Medium")) or index_of(lens.get("Immersion"))
    return positive(lens.get("LensNA")), positive(settings.get("RefractiveIndex")) or by_name


def document(
    like: ImageFile, shape: Shape, axes: str, dtype: Precision, text: str, own: Mapping[str, str]
) -> str:
    """Describe pages in the order `axes`. Each of the leading positions, P, is an image."""
    root = Element("OME", xmlns=_SCHEMA, Creator="deflou")
    optics = like.acquisition
    if optics.na or optics.index:
        instrument = _add(root, "Instrument", ID="Instrument:0")
        _add(instrument, "Objective", ID="Objective:0", LensNA=optics.na)
    entries = {**own, "unit": like.unit, "acquisition": optics.as_text() if optics else None}
    entries |= {f"arcsec{a}": str(x.size) for a, x in like.steps.items() if x.unit == "arcsec"}
    entries = {key: value for key, value in entries.items() if value}
    sizes = dict.fromkeys("TCZS", 1) | dict(zip(axes, shape, strict=True))
    order = "XY" + "".join(dict.fromkeys(a for a in axes[::-1] + "CZT" if a in "CZT"))
    for number in range(prod(shape[: axes.count("P")])):
        image = _add(root, "Image", ID=f"Image:{number}")
        _add(image, "Description").text = text
        if optics.na or optics.index:
            _add(image, "InstrumentRef", ID="Instrument:0")
            _add(image, "ObjectiveSettings", ID="Objective:0", RefractiveIndex=optics.index)
        kind = _TYPES[dtype.name]
        pixels = _add(image, "Pixels", ID=f"Pixels:{number}", DimensionOrder=order, Type=kind)
        _fill_pixels(pixels, like, sizes, number)
        if entries:
            _add(image, "AnnotationRef", ID="Annotation:0")
    if entries:
        annotations = _add(root, "StructuredAnnotations")
        pairs = _add(_add(annotations, "MapAnnotation", ID="Annotation:0", Namespace=_OWN), "Value")
        for key, value in entries.items():
            _add(pairs, "M", K=key).text = _printable(value)
    return '<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root).decode("ascii")


def _fill_pixels(pixels: Element, like: ImageFile, sizes: Mapping[str, int], number: int) -> None:
    for letter in "XYZCT":
        pixels.set(f"Size{letter}", str(sizes[letter] * (sizes["S"] if letter == "C" else 1)))
    if sizes["S"] > 1:
        pixels.set("Interleaved", "true")
    steps = {a: size for a, (size, unit) in like.steps.items() if unit == _USUAL_UNITS.get(a)}
    for letter, size in steps.items():
        pixels.set(_SIZES[letter], str(size))
    channels = one_each(like.acquisition.channels, sizes["C"]) or (Channel(),) * sizes["C"]
    for place, channel in enumerate(channels):
        _add(
            pixels,
            "Channel",
            ID=f"Channel:{number}:{place}",
            SamplesPerPixel=sizes["S"],
            Name=channel.name,
            Color=channel.colour and int.from_bytes([*channel.colour, 255], signed=True),
            EmissionWavelength=channel.emission,
            ExcitationWavelength=channel.excitation,
        )
    planes = prod(sizes[letter] for letter in "TCZ")
    _add(pixels, "TiffData", IFD=number * planes, PlaneCount=planes)
    if placed := [letter for letter in "XYZ" if letter in like.origin and letter in steps]:
        plane = _add(pixels, "Plane", TheZ=0, TheC=0, TheT=0)
        for letter in placed:
            plane.set(f"Position{letter}", str(like.origin[letter]))
            plane.set(f"Position{letter}Unit", _MICROMETRE)


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    known = {key: _printable(value) for key, value in attributes.items() if value is not None}
    return SubElement(parent, tag, known)


def _printable(value: object) -> str:
    """XML has no way to write a control code."""
    return "".join(c for c in str(value) if c.isprintable())
