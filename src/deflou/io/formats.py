"""The table of suffixes. Each format's library is imported only when it is needed."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from deflou.core.errors import InputError
from deflou.io.image_file import ImageFile, reading
from deflou.io.output import Writer
from deflou.measurement.pixels import loaded


class Codec(NamedTuple):
    """A format's reader, which takes a path and the image wanted, and its writer."""

    load: Callable[[Path, int | str | None], ImageFile]
    writer: type[Writer]


class Format(NamedTuple):
    """How to get the codec, and whether files with this suffix can be written.

    `result` is the suffix that a batch gives their results, if it is not their own.
    """

    codec: Callable[[], Codec]
    writable: bool = True
    result: str = ""


def _fits() -> Codec:
    from deflou.io import fits, fits_writer

    return Codec(fits.load, fits_writer.FitsWriter)


def _tiff() -> Codec:
    from deflou.io import tiff, tiff_writer

    return Codec(tiff.load, tiff_writer.TiffWriter)


def _png() -> Codec:
    from deflou.io import pictures

    return Codec(pictures.load, pictures.PngWriter)


def _jpeg() -> Codec:
    from deflou.io import pictures

    return Codec(pictures.load, pictures.JpegWriter)


def _npy() -> Codec:
    from deflou.io import npy

    return Codec(npy.load, npy.NpyWriter)


def _zarr() -> Codec:
    try:
        from deflou.io import zarr_store
    except ModuleNotFoundError as error:
        raise InputError(f".zarr needs {error.name}: install deflou's extra 'large'") from None
    return Codec(zarr_store.load, zarr_store.ZarrWriter)


def _instrument(module: str) -> Codec:
    """A maker's format is only read."""
    try:
        return Codec(import_module(f"deflou.io.{module}").load, Writer)
    except ModuleNotFoundError as error:
        raise InputError(f"this format needs {error.name}: install deflou's extra 'all'") from None


_FITS = [s + z for s in (".fits", ".fit", ".fts") for z in ("", ".gz")]
PICTURES = (".png", ".jpg", ".jpeg")
FORMATS: dict[str, Format] = {
    **dict.fromkeys(_FITS, Format(_fits)),
    **dict.fromkeys((".tif", ".tiff", ".btf"), Format(_tiff)),
    **dict.fromkeys((".jpg", ".jpeg"), Format(_jpeg, result=".tif")),
    ".fz": Format(_fits, writable=False, result=".fits"),
    ".png": Format(_png, result=".tif"),
    ".npy": Format(_npy),
    ".npz": Format(_npy, writable=False, result=".npy"),
    ".zarr": Format(_zarr),
    ".companion.ome": Format(_tiff, writable=False, result=".ome.tif"),
    ".nd2": Format(partial(_instrument, "nikon"), writable=False, result=".ome.tif"),
    ".czi": Format(partial(_instrument, "zeiss"), writable=False, result=".ome.tif"),
    ".lif": Format(partial(_instrument, "leica"), writable=False, result=".ome.tif"),
}


def suffix_of(path: Path) -> str:
    """Return the known suffix that ends the name, or nothing."""
    return next((suffix for suffix in FORMATS if path.name.lower().endswith(suffix)), "")


def split_hdu(name: str | PathLike[str]) -> tuple[Path, str | None]:
    """``FILE[N]`` names one image of a file."""
    match = re.fullmatch(r"(.+)\[([^][]+)\]", str(name), re.DOTALL)
    return (Path(match[1]), match[2]) if match else (Path(name), None)


def open_image(name: str | PathLike[str], hdu: int | str | None = None) -> ImageFile:
    """Do as `read` does, but leave a large array in its file until parts of it are asked for."""
    path, own = split_hdu(name)
    with reading(path):
        path.stat()
        if not (suffix := suffix_of(path)):
            raise InputError(f"its suffix is none of {' '.join(FORMATS)}")
        return FORMATS[suffix].codec().load(path, hdu if own is None else own)


def read(path: str | PathLike[str], hdu: int | str | None = None) -> ImageFile:
    """Read a FITS, TIFF, PNG, JPEG, NPY, NPZ, Zarr, ND2, CZI or LIF image as physical values.

    Scaling is applied, a palette gives its colours, min-is-white becomes brightness, alpha is split
    off, a JPEG is turned upright, and axes of length 1 are dropped.

    Parameters
    ----------
    path : str or Path
    hdu : int or str, optional
        Which image, in a file that holds several; also written as ``"file.fits[2]"``.

    Returns
    -------
    ImageFile

    Examples
    --------
    >>> import numpy as np
    >>> np.save("stack.npy", np.zeros((1, 5, 20, 30)))
    >>> file = read("stack.npy")
    >>> file.data.shape, file.axes
    ((5, 20, 30), 'QYX')
    """
    file = open_image(path, hdu)
    marked = None if file.marked is None else loaded(file.marked)
    flags = file.flags and replace(file.flags, values=loaded(file.flags.values))
    uncertainty = {kind: loaded(array) for kind, array in file.uncertainty.items()}
    return replace(
        file, data=loaded(file.data), marked=marked, flags=flags, uncertainty=uncertainty
    )


def writer_for(path: Path) -> type[Writer]:
    """Return the writer that the suffix calls for."""
    writable = [suffix for suffix, entry in FORMATS.items() if entry.writable]
    if (suffix := suffix_of(path)) not in writable:
        raise InputError(f"cannot write {path}: its suffix must be one of {' '.join(writable)}")
    return FORMATS[suffix].codec().writer
