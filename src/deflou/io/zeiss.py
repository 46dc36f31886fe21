"""Zeiss's CZI. Each scene is an image, which czifile puts together from its blocks."""

import logging
from functools import partial
from math import prod
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from czifile import CziFile, CziImage, CziSegment, CziSubBlockDirectorySegmentData

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io.acquisition import Acquisition, Channel, colour_of, index_of, one_each, positive
from deflou.io.image_file import ImageFile
from deflou.io.reordering import in_usual_order
from deflou.io.units import Step, step

logging.getLogger("czifile").addHandler(logging.NullHandler())
_IN_A_PLANE = ("Y", "X", "S")
_IMAGE = "Metadata/Information/Image"


def load(path: Path, hdu: int | str | None) -> ImageFile:
    with CziFile(path, squeeze=False) as file:
        _require_whole(file)
        scene = _chosen(list(file.scenes), hdu)
        image = file.scenes[scene]
        _require_all_planes(image)
        root = ElementTree.fromstring(file.metadata() or "<ImageDocument/>")
        stored = "".join(name if name in "TCZYXS" else "P" for name in image.dims)
        data, axes = in_usual_order(path, stored, image.shape, partial(_part, path, scene))
        first = dict(zip(image.dims, image.start, strict=True)).get("C", 0)
        count = image.sizes.get("C", 1)
    channels = [_channel(each) for each in root.iterfind(f"{_IMAGE}/Dimensions/Channels/Channel")]
    own = one_each(channels, count) or one_each(channels[first : first + count], count)
    return ImageFile(data, axes, steps=_steps(root), acquisition=Acquisition(*_lens(root), own))


def _chosen(scenes: list[int], hdu: int | str | None) -> int:
    matches = [scene for scene in scenes if hdu is None or str(hdu) == str(scene)]
    if len(matches) != 1:
        choices = ", ".join(map(str, scenes))
        raise InputError(f"choose one of its scenes with --hdu or FILE[N]: {choices}")
    return matches[0]


def _require_whole(file: CziFile) -> None:
    """czifile makes do with the blocks that it finds, and passes over those in other files."""
    header = file.header
    last = max(header.directory_position, header.metadata_position)
    if not header.directory_position or last >= file.filesize:
        raise InputError("the file is cut short, or its acquisition was broken off")
    directory = CziSegment(file, header.directory_position).data()
    if not isinstance(directory, CziSubBlockDirectorySegmentData) or not directory.entries:
        raise InputError("its list of blocks is damaged, or empty")
    if header.metadata_position and not file.metadata():
        raise InputError("the file is cut short, or its metadata are damaged")
    if len(directory.entries) > len(file.subblock_directory):
        raise InputError("it is split over several files; save it as one")


def _require_all_planes(image: CziImage) -> None:
    """czifile fills a missing plane with zeros."""
    outer = [name for name in image.dims if name not in _IN_A_PLANE]
    planes = {}
    for block in image.directory_entries:
        start, size = (dict(zip(block.dims, x, strict=True)) for x in (block.start, block.shape))
        planes[tuple(start.get(name) for name in outer)] = prod(size.get(name, 1) for name in outer)
    if sum(planes.values()) < prod(image.sizes[name] for name in outer):
        raise InputError("some of its planes are missing")


def _part(path: Path, scene: int, index: Index) -> Array:
    """Decode only the blocks that the part needs. Gaps between the tiles of a mosaic are zero."""
    with CziFile(path, squeeze=False) as file:
        image = file.scenes[scene]
        thick = {
            name
            for block in image.directory_entries
            for name, size in zip(block.dims, block.shape, strict=True)
            if size > 1 and name not in "YX"
        }
        spans, within = {}, []
        for name, first, size, at in zip(image.dims, image.start, image.shape, index, strict=True):
            if name in thick or name == "S":  # czifile takes such a block whole, or not at all
                within.append(at)
            elif isinstance(at, slice):
                start, stop, stride = at.indices(size)
                spans[name] = slice(first + start, first + stop)
                within.append(slice(None, None, stride))
            else:
                spans[name] = slice(first + at, first + at + 1)
                within.append(0)
        y, x = spans.pop("Y"), spans.pop("X")
        region = x.start, y.start, x.stop - x.start, y.stop - y.start
        selection = {name: spans.get(name) for name in image.dims if name not in _IN_A_PLANE}
        part = image(roi=region, pixeltype=image.pixeltype, storedsize=None, **selection)
        return part.asarray(maxworkers=1)[tuple(within)]


def _steps(root: Element) -> dict[str, Step]:
    found = {}
    for letter in "XYZ":
        size = root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{letter}']/Value")
        found[letter] = step(positive(size), "m")
    times = f"{_IMAGE}/Dimensions/T/Positions"
    interval = positive(root.findtext(f"{times}/Interval/Increment"))
    gaps = np.diff(np.array(root.findtext(f"{times}/List/Offsets", "").split(), float))
    found["T"] = step(interval or (np.median(gaps) if len(gaps) else None), "s")
    return {letter: size for letter, size in found.items() if size}


def _channel(element: Element) -> Channel:
    keys = "EmissionWavelength", "ExcitationWavelength", "PinholeSizeAiry"
    numbers = (positive(element.findtext(key)) for key in keys)
    return Channel(element.get("Name"), colour_of(element.findtext("Color")), *numbers)


def _lens(root: Element) -> tuple[float | None, float | None]:
    """Return the aperture and the index of the objective that the image refers to."""
    lenses = root.findall("Metadata/Information/Instrument/Objectives/Objective")
    used = root.find(f"{_IMAGE}/ObjectiveSettings/ObjectiveRef")
    if used is not None:
        lenses = [lens for lens in lenses if lens.get("Id") == used.get("Id")]
    lens = lenses[0] if len(lenses) == 1 else Element("Objective")
    index = (
        positive(root.findtext(f"{_IMAGE}/ObjectiveSettings/RefractiveIndex"))
        or positive(lens.findtext("ImmersionRefractiveIndex"))
        or index_of(lens.findtext("Immersion"))
    )
    return positive(lens.findtext("LensNA")), index
