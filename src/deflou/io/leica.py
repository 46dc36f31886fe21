"""Leica's LIF."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from liffile import LifFile, LifImageABC

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io.acquisition import Acquisition, Channel, colour_of, index_of, one_each, positive
from deflou.io.image_file import ImageFile
from deflou.io.reordering import in_usual_order
from deflou.io.units import Step, step

_EMISSION, _EXCITATION = "\N{GREEK SMALL LETTER LAMDA}", "\N{GREEK CAPITAL LETTER LAMDA}"
_SWEEPS = {_EMISSION: "emission", _EXCITATION: "excitation"}
_AXES = {"1": "X", "2": "Y", "3": "Z", "4": "T"}  # by their DimID
_COLOURS = {
    "Red": "FF0000", "Green": "00FF00", "Blue": "0000FF", "Cyan": "00FFFF", "Magenta": "FF00FF",
    "Yellow": "FFFF00", "Gray": "FFFFFF",
}  # fmt: skip
_CONFOCAL = "ATLConfocalSettingDefinition"


def load(path: Path, hdu: int | str | None) -> ImageFile:
    with LifFile(path) as file:
        number = _chosen(file, hdu)
        image = file.images[number]
        stored = _letters(image)
        data, axes = in_usual_order(path, stored, image.shape, partial(_part, path, number))
        found = ImageFile(data, axes, steps=_steps(image.xml_element))
        channels = one_each(_channels(image), found.length("C"))
        return replace(found, acquisition=Acquisition(*_lens(image.xml_element), channels))


def _chosen(file: LifFile, hdu: int | str | None) -> int:
    images = list(enumerate(file.images))
    matches = [n for n, image in images if hdu is None or str(hdu) in (str(n), image.name)]
    if len(matches) != 1:
        choices = "; ".join(f"{n} {image.name} {image.shape}" for n, image in images)
        raise InputError(f"choose one of its images with --hdu or FILE[N]: {choices}")
    return matches[0]


def _letters(image: LifImageABC) -> str:
    """The steps of a sweep are the channels, unless there are several detectors too."""
    as_channels = () if "C" in image.sizes else [x for x in image.sizes if x in _SWEEPS][:1]
    names = ("C" if name in as_channels else name for name in image.sizes)
    return "".join(name if name in tuple("TCZYXS") else "P" for name in names)


def _part(path: Path, number: int, index: Index) -> Array:
    with LifFile(path) as file:
        image = file.images[number]
        out = None if "S" in image.sizes else "memmap"  # liffile swaps colours in place
        return np.array(image.asarray(out=out)[index])


def _steps(image: Element) -> dict[str, Step]:
    """A length runs from the first sample to the last."""
    found = {}
    for axis in image.iterfind(".//ImageDescription/Dimensions/DimensionDescription"):
        gaps = int(axis.get("NumberOfElements", 1)) - 1
        letter = _AXES.get(axis.get("DimID", ""))
        if letter and gaps:
            found[letter] = step(abs(float(axis.get("Length", 0))) / gaps, axis.get("Unit"))
    return {letter: size for letter, size in found.items() if size}


def _lens(image: Element) -> tuple[float | None, float | None]:
    for setting in image.iterfind(".//*[@NumericalAperture]"):
        index = positive(setting.get("RefractionIndex")) or index_of(setting.get("Immersion"))
        return positive(setting.get("NumericalAperture")), index
    return None, None


def _channels(image: LifImageABC) -> list[Channel]:
    root = image.xml_element
    scans = root.findall(f".//LDM_Block_Sequential_List/{_CONFOCAL}")
    scans = scans or root.findall(f".//Attachment/{_CONFOCAL}")[:1]
    sweeps = [name for name in image.sizes if name in _SWEEPS]
    if sweeps and "C" not in image.sizes:
        lengths = np.round(1e9 * image.coords.get(sweeps[0], np.zeros(0)), 3).tolist()
        if sweeps[0] == _EMISSION:
            setting = scans[0] if scans else Element(_CONFOCAL)
            return [Channel(emission=x, pinhole=_pinhole(setting, x)) for x in lengths]
        detected = [channel for scan in scans for channel in _detected(scan)] or [Channel()]
        return [replace(detected[0], excitation=length) for length in lengths]
    found = [channel for scan in scans for channel in _detected(scan)]
    for cube in root.iterfind(".//WideFieldChannelInfo"):
        found.append(
            Channel(cube.get("UserDefName"), None, positive(cube.get("EmissionWavelength")))
        )
    tables = [each.get("LUTName", "") for each in root.iterfind(".//Channels/ChannelDescription")]
    pairs = zip(one_each(found, len(tables)) or [Channel()] * len(tables), tables, strict=True)
    return [replace(channel, colour=colour_of(_COLOURS.get(table))) for channel, table in pairs]


def _detected(scan: Element) -> list[Channel]:
    """Give each active detector the middle of its band; one for transmitted light has none."""
    bands = {band.get("Channel"): band for band in scan.iter("MultiBand")}
    channels = []
    for detector in scan.iterfind(".//Detector[@IsActive='1']"):
        band = bands.get(detector.get("Channel"), Element("MultiBand"))
        left, right = (positive(band.get(key)) for key in ("LeftWorld", "RightWorld"))
        emission = (left + right) / 2 if left and right else None
        name = band.get("DyeName", "").removeprefix("Leica/") or detector.get("Name")
        channels.append(Channel(name, emission=emission, pinhole=_pinhole(scan, emission)))
    return channels


def _pinhole(scan: Element, emission: float | None) -> float | None:
    """Leica states Airy units for one wavelength, whatever is detected."""
    size = positive(scan.get("PinholeAiry"))
    reference = positive(scan.get("EmissionWavelengthForPinholeAiryCalculation"))
    return size * reference / emission if size and reference and emission else size
