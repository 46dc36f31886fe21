"""The table of suffixes. Each format's library is imported only when it is needed."""

import re
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from deflou.core.errors import InputError
from deflou.io.image_file import ImageFile, reading
from deflou.io.output import Writer
from deflou.measurement.inputs import Stored

_FITS = [s + z for s in (".fits", ".fit", ".fts") for z in ("", ".gz")]
#: The module that reads each suffix, and the name of its writer.
FORMATS: dict[str, tuple[str, str | None]] = {
    **dict.fromkeys(_FITS, ("fits", "FitsWriter")),
    **dict.fromkeys((".tif", ".tiff", ".btf"), ("tiff", "TiffWriter")),
    **dict.fromkeys((".jpg", ".jpeg"), ("pictures", None)),
    ".fz": ("fits", None),
    ".png": ("pictures", "PngWriter"),
    ".npy": ("npy", "NpyWriter"),
    ".npz": ("npy", None),
    ".zarr": ("zarr_store", "ZarrWriter"),
}


def suffix_of(path: Path) -> str:
    """The known suffix that ends the name, or nothing."""
    return next((suffix for suffix in FORMATS if path.name.lower().endswith(suffix)), "")


def _module(suffix: str) -> Any:
    try:
        return import_module(f"deflou.io.{FORMATS[suffix][0]}")
    except ModuleNotFoundError as error:
        raise InputError(f"{suffix} needs {error.name}: install deflou[large]") from None


def split_hdu(name: str | PathLike[str]) -> tuple[Path, str | None]:
    """``FILE[N]`` names one image of a file."""
    match = re.fullmatch(r"(.+)\[([^][]+)\]", str(name), re.DOTALL)
    return (Path(match[1]), match[2]) if match else (Path(name), None)


def open_image(name: str | PathLike[str], hdu: int | str | None = None) -> ImageFile:
    """As `read`, but a large array stays in its file until parts of it are asked for."""
    path, own = split_hdu(name)
    with reading(path):
        path.stat()
        if not (suffix := suffix_of(path)):
            raise InputError(f"its suffix is none of {' '.join(FORMATS)}")
        return _module(suffix).load(path, hdu if own is None else own)


def read(path: str | PathLike[str], hdu: int | str | None = None) -> ImageFile:
    """Read a FITS, TIFF, PNG, JPEG, NPY, NPZ or Zarr image as physical values.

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
    """

    def loaded(array: Any) -> Any:
        return array[...] if isinstance(array, Stored) else array

    file = open_image(path, hdu)
    uncertainty = {kind: loaded(array) for kind, array in file.uncertainty.items()}
    return replace(file, data=loaded(file.data), mask=loaded(file.mask), uncertainty=uncertainty)


def writer_for(path: Path) -> type[Writer]:
    suffix = suffix_of(path)
    if not (name := suffix and FORMATS[suffix][1]):
        writable = " ".join(s for s, (_, writer) in FORMATS.items() if writer)
        raise InputError(f"cannot write {path}: its suffix must be one of {writable}")
    return getattr(_module(suffix), name)
