"""Refuse a damaged TIFF. tifffile logs damage, and goes on with fewer planes or with zeros."""

import logging
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from tifffile import TIFF, TiffFile, TiffPageSeries

from deflou.core.errors import InputError
from deflou.io import ome_xml

_logged: ContextVar[list[str] | None] = ContextVar("logged", default=None)


class _ErrorLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (errors := _logged.get()) is not None:
            errors.append(re.sub(r"<[^<>]*> ", "", record.getMessage()))


logging.getLogger("tifffile").addHandler(_ErrorLog(logging.ERROR))


@contextmanager
def decoding_strictly() -> Iterator[None]:
    """Raise an error that tifffile logs within the block, in which it must start no threads."""
    errors: list[str] = []
    with _logged.set(errors):
        yield
    if errors:
        raise InputError(f"its pixels are damaged ({errors[0]})")


def require_all_pages(tiff: TiffFile) -> None:
    """The chain of pages must end with an offset of zero, and agree with any OME-XML."""
    if not len(tiff.pages):
        raise InputError("the file is cut short, or holds no image")
    if (end := tiff.pages.next_page_offset) is not None and not tiff.is_scanimage:
        tiff.filehandle.seek(end)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise InputError("the file is cut short, or its list of pages is damaged")
    for code in ("ImageDescription", "IJMetadata"):
        if code not in tiff.pages.first.tags and _lists_tag(tiff, code):
            raise InputError("the file is cut short, or its description is damaged")
    if tiff.ome_metadata:
        root = ElementTree.fromstring(tiff.ome_metadata)
        described = ome_xml.images_of(root, Path(tiff.filehandle.dirname))
        if len(described) != sum(series.kind == "ome" for series in tiff.series):
            raise InputError("its pages are not those that its OME-XML describes")


def _lists_tag(tiff: TiffFile, name: str) -> bool:
    """Look in the first page's own list: tifffile drops a tag whose value lies beyond the end."""
    layout, file = tiff.tiff, tiff.filehandle
    file.seek(tiff.pages.first.offset)
    (count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    codes = np.frombuffer(file.read(count * layout.tagsize), f"{layout.byteorder}u2")
    return TIFF.TAGS[name] in codes[:: layout.tagsize // 2]


def require_all_planes(tiff: TiffFile, series: TiffPageSeries) -> None:
    """Every strip and tile must lie within its file."""
    planes = series.size // series.keyframe.size
    stated = 1 if series.kind == "ome" else (tiff.imagej_metadata or {}).get("images", 1)
    if planes < stated // series.keyframe.samplesperpixel:
        raise InputError("the file is cut short")
    if series.dataoffset is not None:
        if series.dataoffset + series.nbytes > series.keyframe.parent.filehandle.size:
            raise InputError("the file is cut short")
        return
    for page in series:
        if page is None:
            raise InputError(f"some of its planes are missing{_lost_files(tiff)}")
        starts, lengths = np.array(page.dataoffsets), np.array(page.databytecounts)
        if (starts + lengths).max() > page.parent.filehandle.size:
            raise InputError(f"{page.parent.filename} is cut short")
        if starts[lengths == 0].any():  # one that is left out on purpose has no start either
            raise InputError("some of its strips or tiles are empty")


def _lost_files(tiff: TiffFile) -> str:
    root = ElementTree.fromstring(tiff.ome_metadata or "<OME/>")
    names = {each.attrib["FileName"] for each in root.iterfind(".//{*}UUID[@FileName]")}
    lost = sorted(name for name in names if not Path(tiff.filehandle.dirname, name).exists())
    return f", with the file {lost[0]}" if lost else ""
