"""Read TIFF, with what ImageJ and OME say of it. tifffile reads past damage; this does not."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io import imagej, ome_xml
from deflou.io.image_file import ImageFile, blanked, kept_axes, values
from deflou.measurement.pixels import computed

logging.getLogger("tifffile").addHandler(logging.NullHandler())
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
# tifffile's other letters, as for tiles, angles and lifetimes, are axes of separate images.
_LETTERS = {**{letter: letter for letter in "XYZTCSQ"}, "I": "Q", "E": "C"}
# For each orientation: whether to transpose, then the direction of the rows and of the columns.
_UPRIGHT = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}


def load(path: Path, hdu: int | str | None) -> ImageFile:
    path, companion = _with_companion(path)
    xml = None if companion is None else _xml_in(companion)
    with TiffFile(path, omexml=xml) as tiff:
        _require_all_pages(tiff)
        full = [i for i, s in enumerate(tiff.series) if not s.keyframe.is_reduced]
        paged = len(full) == len(tiff.pages) > 1 and len({tiff.series[i].shape for i in full}) == 1
        if hdu is None and paged and not tiff.is_ome:  # a stack that was saved plane by plane
            return _stack(tiff, path)
        matches = full if hdu is None else [i for i in full if str(i) == str(hdu)]
        if len(matches) != 1:
            choices = "; ".join(f"{i} {tiff.series[i].shape}" for i in full)
            raise InputError(f"choose one of its images with --hdu or FILE[N]: {choices}")
        file = _series(tiff, path, matches[0], xml)
        return replace(file, members=(*file.members, companion or path))


def _with_companion(path: Path) -> tuple[Path, Path | None]:
    """Return a TIFF file, and the other file that holds its OME-XML if there is one."""
    if path.suffix.lower() == ".ome":
        first = ElementTree.parse(path).find(".//{*}UUID[@FileName]")
        if first is None:
            raise InputError("it names no TIFF file")
        return _beside(path, first.attrib["FileName"]), path
    with TiffFile(path) as tiff:
        xml = tiff.ome_metadata
    pointer = ElementTree.fromstring(xml).find("{*}BinaryOnly") if xml else None
    return path, None if pointer is None else _beside(path, pointer.attrib["MetadataFile"])


def _beside(path: Path, name: str) -> Path:
    if not (path.parent / name).is_file():
        raise InputError(f"{name}, which belongs to it, is missing")
    return path.parent / name


def _xml_in(path: Path) -> str | None:
    if path.suffix.lower() in (".ome", ".xml"):
        return path.read_text("utf-8-sig")
    with TiffFile(path) as tiff:
        return tiff.ome_metadata


def _require_all_pages(tiff: TiffFile) -> None:
    """The chain of pages must end with an offset of zero."""
    if not len(tiff.pages):
        raise InputError("the file is cut short, or holds no image")
    if (end := tiff.pages.next_page_offset) is not None and not tiff.is_scanimage:
        tiff.filehandle.seek(end)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise InputError("the file is cut short, or its list of pages is damaged")
    if tiff.ome_metadata:
        root = ElementTree.fromstring(tiff.ome_metadata)
        if len(ome_xml.images_of(root)) > sum(series.kind == "ome" for series in tiff.series):
            raise InputError("its pages are not those that its OME-XML describes")


def _require_all_planes(tiff: TiffFile, series: TiffPageSeries) -> None:
    planes = series.size // series.keyframe.size
    if planes < (tiff.imagej_metadata or {}).get("images", 1) // series.keyframe.samplesperpixel:
        raise InputError("the file is cut short")
    if series.dataoffset is not None:
        if series.dataoffset + series.nbytes > tiff.filehandle.size:
            raise InputError("the file is cut short")
        return
    for page in series:
        if page is None:
            raise InputError(f"some of its planes are missing{_lost_files(tiff)}")
        ends = np.add(page.dataoffsets, page.databytecounts)
        if ends.max() > page.parent.filehandle.size:
            raise InputError(f"{page.parent.filename} is cut short")


def _lost_files(tiff: TiffFile) -> str:
    root = ElementTree.fromstring(tiff.ome_metadata or "<OME/>")
    names = {each.attrib["FileName"] for each in root.iterfind(".//{*}UUID[@FileName]")}
    lost = sorted(name for name in names if not Path(tiff.filehandle.dirname, name).exists())
    return f", with the file {lost[0]}" if lost else ""


def _stack(tiff: TiffFile, path: Path) -> ImageFile:
    first = tiff.series[0]
    for series in tiff.series:
        _require_all_planes(tiff, series)
    if len({(series.dtype, series.keyframe.photometric) for series in tiff.series}) > 1:
        raise InputError("its pages are of several kinds; choose one with --hdu or FILE[N]")
    shape = (len(tiff.series), *first.shape)
    data = values(path, shape, lambda: np.stack([series.asarray() for series in tiff.series]))
    return _as_seen(tiff, first.keyframe, data, kept_axes("Q" + _letters(first.axes), shape))


def _series(tiff: TiffFile, path: Path, number: int, xml: str | None) -> ImageFile:
    series, page = tiff.series[number], tiff.series[number].keyframe
    _require_all_planes(tiff, series)
    part = None
    if not (_is_palette(tiff, page) or _may_have_alpha(page) or _turn(page)):
        if series.dataoffset is not None and not xml:
            part = partial(_mapped, path, number)
        elif find_spec("zarr"):  # through which tifffile decodes a part
            part = partial(_decoded, path, number, xml)
    data = values(path, series.shape, series.asarray, part)
    file = _as_seen(tiff, page, data, kept_axes(_letters(series.axes), series.shape))
    if series.kind == "ome":
        root = ElementTree.fromstring(tiff.ome_metadata or "")
        paths = {Path(each.parent.filehandle.path) for each in series if each is not None}
        file = replace(ome_xml.annotated(file, root, number), members=tuple(paths))
        scale = ome_xml.own_entries(root)
        if "slope" in scale:
            line = partial(_on_line, float(scale["offset"]), float(scale["slope"]))
            file = replace(file, data=computed(line, file.data))
    elif tiff.imagej_metadata:
        file = imagej.described(file, tiff.imagej_metadata, page.resolution)
    if "GDAL_NODATA" in page.tags and file.data.shape == data.shape:
        file = replace(file, data=blanked(file.data, data, page.nodata))
    return file


def _mapped(path: Path, series: int, index: Index) -> Array:
    return tifffile.memmap(path, series=series, mode="r")[index]


def _decoded(path: Path, series: int, xml: str | None, index: Index) -> Array:
    return tifffile.imread(path, series=series, level=0, selection=index, omexml=xml)


def _on_line(offset: float, slope: float, stored: Array) -> Array:
    return (offset + slope * stored).astype(np.float32)


def _letters(axes: str) -> str:
    return "".join(_LETTERS.get(letter, "P") for letter in axes)


def _photometric(tiff: TiffFile, page: TiffPage) -> int | None:
    """ImageJ's lookup tables only colour the display. A missing tag reads as min-is-white."""
    is_boolean_array = tiff.is_shaped and page.bitspersample == 1  # which tifffile tags as white
    if tiff.is_imagej or tiff.is_ome or is_boolean_array:
        return None
    stated: int | None = page.tags.valueof("PhotometricInterpretation")
    return stated


def _is_palette(tiff: TiffFile, page: TiffPage) -> bool:
    return _photometric(tiff, page) == PHOTOMETRIC.PALETTE


def _turn(page: TiffPage) -> Sequence[int] | None:
    return _UPRIGHT.get(page.tags.valueof("Orientation"))


def _may_have_alpha(page: TiffPage) -> bool:
    is_tagged = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA
    return is_tagged and page.sampleformat == tifffile.SAMPLEFORMAT.UINT


def _as_seen(tiff: TiffFile, page: TiffPage, data: Array, axes: str) -> ImageFile:
    """Turn the picture upright, and give the colours or the brightness that its values mean."""
    if (turn := _turn(page)) and "Y" in axes and "X" in axes:
        y, x = axes.index("Y"), axes.index("X")
        reversed_axes = tuple(a for a, sign in zip((y, x), turn[1:], strict=True) if sign < 0)
        data = np.flip(data.swapaxes(y, x) if turn[0] else data, reversed_axes)
    if _is_palette(tiff, page):
        assert page.colormap is not None
        colours = (page.colormap >> 8).astype(np.uint8).T
        return ImageFile(colours[data.astype(int)], axes + "S")
    top, alpha = (1 << page.bitspersample) - 1, None
    if _may_have_alpha(page):
        last = data.take(-1, axes.index("S"))
        # Writers tag any fourth plane as alpha, so one that could be a measurement stays data.
        if last.any() and np.isin(last, (0, top)).all():
            alpha, data = last, np.delete(data, -1, axes.index("S"))
            axes, data = kept_axes(axes, data.shape), data.squeeze()
    if _photometric(tiff, page) == PHOTOMETRIC.MINISWHITE and data.dtype.kind in "bu":
        data = computed(partial(np.bitwise_xor, data.dtype.type(top)), data)
    return ImageFile(data, axes, alpha=alpha)
