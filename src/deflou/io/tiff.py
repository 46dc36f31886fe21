"""Read TIFF, with what ImageJ and OME say of it."""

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
from deflou.io.tiff_damage import decoding_strictly, require_all_pages, require_all_planes
from deflou.io.units import FINEST_PRINT, Step
from deflou.measurement.pixels import computed

_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
# tifffile's other letters, as for tiles, angles and lifetimes, are axes of separate images.
_LETTERS = {**{letter: letter for letter in "XYZTCSQ"}, "I": "Q", "E": "C"}
# For each orientation: whether to transpose, then the direction of the rows and of the columns.
_UPRIGHT = {
    2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1),
    8: (1, -1, 1),
}  # fmt: skip
_MICROMETRES = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}  # in each ResolutionUnit


def load(path: Path, hdu: int | str | None) -> ImageFile:
    first, companion = _with_companion(path)
    xml = None if companion is None else _xml_in(companion)
    with _opened(first, xml) as tiff:
        require_all_pages(tiff)
        full = [i for i, s in enumerate(tiff.series) if not s.keyframe.is_reduced]
        paged = len(full) == len(tiff.pages) > 1 and len({tiff.series[i].shape for i in full}) == 1
        if hdu is None and paged and not tiff.is_ome:  # a stack that was saved plane by plane
            return _stack(tiff, path)
        if hdu is not None:
            matches = [i for i in full if str(i) == str(hdu)]
        else:  # of a set with a file for each position, the image in the file that was named
            matches = [i for i in full if path.resolve() in _files_of(tiff.series[i])] or full
        if len(matches) != 1:
            choices = "; ".join(f"{i} {tiff.series[i].shape}" for i in full)
            raise InputError(f"choose one of its images with --hdu or FILE[N]: {choices}")
        file = _series(tiff, first, matches[0], xml)
        pixels = tuple(sorted(_files_of(tiff.series[matches[0]])))
        return replace(file, members=pixels, companion=companion)


def _opened(path: Path, xml: str | None) -> TiffFile:
    """A file of Micro-Manager's is read by its OME-XML, as that has the scales and channels."""
    return TiffFile(path, omexml=xml, is_mmstack=False)


def _files_of(series: TiffPageSeries) -> set[Path]:
    pages = series if series.is_multifile else [series.keyframe]
    names = {page.parent.filehandle.path for page in pages if page is not None}
    return {Path(name).resolve() for name in names}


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


def _stack(tiff: TiffFile, path: Path) -> ImageFile:
    first = tiff.series[0]
    for series in tiff.series:
        require_all_planes(tiff, series)
    if len({(series.dtype, series.keyframe.photometric) for series in tiff.series}) > 1:
        raise InputError("its pages are of several kinds; choose one with --hdu or FILE[N]")
    shape = (len(tiff.series), *first.shape)
    data = values(path, shape, lambda: np.stack([_whole(series) for series in tiff.series]))
    file = _as_seen(tiff, first.keyframe, data, kept_axes("Q" + _letters(first.axes), shape))
    return _with_resolution(file, first.keyframe)


def _series(tiff: TiffFile, path: Path, number: int, xml: str | None) -> ImageFile:
    series, page = tiff.series[number], tiff.series[number].keyframe
    require_all_planes(tiff, series)
    part = None
    if not (_is_palette(tiff, page) or _may_have_alpha(page) or _turn(page)):
        if series.dataoffset is not None and _files_of(series) == {path.resolve()} and not xml:
            part = partial(_mapped, path, number)
        elif find_spec("zarr"):  # through which tifffile decodes a part
            part = partial(_decoded, path, number, xml)
    data = values(path, series.shape, partial(_whole, series), part)
    file = _as_seen(tiff, page, data, kept_axes(_letters(series.axes), series.shape))
    if series.kind == "ome":
        root = ElementTree.fromstring(tiff.ome_metadata or "")
        file = ome_xml.annotated(file, root, ome_xml.images_of(root, path.parent)[number])
        scale = ome_xml.own_entries(root)
        if "slope" in scale:
            line = partial(_on_line, float(scale["offset"]), float(scale["slope"]))
            file = replace(file, data=computed(line, file.data))
    elif tiff.imagej_metadata:
        file = imagej.described(file, tiff.imagej_metadata, page.resolution)
    if "X" not in file.steps:
        file = _with_resolution(file, page)
    if "GDAL_NODATA" in page.tags and file.data.shape == data.shape:
        file = replace(file, data=blanked(file.data, data, page.nodata))
    return file


def _with_resolution(file: ImageFile, page: TiffPage) -> ImageFile:
    """Take the pixel's size from TIFF's own tags, unless those merely say how large to print."""
    length = _MICROMETRES.get(page.resolutionunit, 0)
    sizes = [length / count if count else 0 for count in page.resolution]
    if not all(0 < size < FINEST_PRINT for size in sizes):
        return file
    is_transposed = (turn := _turn(page)) and turn[0]
    pairs = zip("YX" if is_transposed else "XY", sizes, strict=True)
    return replace(file, steps=file.steps | {letter: Step(size, "um") for letter, size in pairs})


def _whole(series: TiffPageSeries) -> Array:
    with decoding_strictly():
        return series.asarray(maxworkers=1)


def _mapped(path: Path, series: int, index: Index) -> Array:
    return tifffile.memmap(path, series=series, mode="r", is_mmstack=False)[index]


def _decoded(path: Path, series: int, xml: str | None, index: Index) -> Array:
    from tifffile.zarr import zarr_selection

    with _opened(path, xml) as tiff:
        store = tiff.series[series].aszarr(level=0, maxworkers=1)
        with decoding_strictly():
            return zarr_selection(store, index)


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
