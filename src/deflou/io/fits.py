"""Read FITS: an image, and the extensions that belong to it."""

import gzip
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from astropy.io import fits

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io import fits_header
from deflou.io.acquisition import Acquisition
from deflou.io.fits_axes import axes_of
from deflou.io.fits_beams import beam_of, beams_of
from deflou.io.flags import Flags
from deflou.io.image_file import (
    LARGEST,
    LARGEST_AT_ONCE,
    Attached,
    ImageFile,
    UncertaintyKind,
    blanked,
    kept_axes,
    require_size,
    values,
)
from deflou.measurement.inputs import stated_saturation

_UNCERTAINTIES: dict[str, UncertaintyKind] = {
    "StdDevUncertainty": "std", "UNCERT": "std", "ERR": "std",
    "VarianceUncertainty": "variance", "VAR": "variance", "VARIANCE": "variance",
    "InverseVariance": "inverse_variance", "IVAR": "inverse_variance",
}  # fmt: skip
_PSFS = ("PSF", "PSFIMAGE")
_DISTORTION_IMAGES = ("D2IMARR", "WCSDVARR")
_COMPANIONS = {
    *_UNCERTAINTIES, *_PSFS, *_DISTORTION_IMAGES, "MASK", "DQ", "WHT", "CTX", "CON", "SAMP", "TIME",
    "AREA", "VAR_POISSON", "VAR_RNOISE", "VAR_FLAT", "FLAGS",
}  # fmt: skip
#: Tables that point at a file's extensions, and so hold for no other file.
_INDEXES = ("ASDF", "ARCHIVE_")
_OURS = ("SOURCES", "MODELS")
_SUMMED = 1 << 28  # the most bytes whose checksum is tested
BLOCK = 2880


@contextmanager
def opened_fits(path: Path) -> Iterator[fits.HDUList]:
    """Real headers break the standard in harmless ways, of which astropy would warn."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with fits.open(path, memmap=False) as hdus:
            yield hdus


def _section(path: Path, number: int, index: Index) -> Array:
    with opened_fits(path) as hdus:
        part: Array = hdus[number].section[index]
        return part


def load(path: Path, hdu: int | str | None) -> ImageFile:
    with opened_fits(path) as hdus:
        chosen = _chosen({i: h for i, h in enumerate(hdus) if _has_pixels(h)}, hdu)
        shape = hdus[chosen].shape
        require_size(shape, LARGEST_AT_ONCE if _is_zipped(path) else LARGEST)
        _require_whole(path, hdus)
        notes = _on_checksum(hdus[chosen])
        header = fits_header.header_of(hdus, chosen)
        axes = axes_of(header, len(shape))
        data = _without_blanks(_data(path, hdus, chosen), header)
        kept = kept_axes(axes, shape)
        own, steps = header.get("DFACQ"), fits_header.steps_of(header, axes)
        file = ImageFile(
            data,
            kept,
            str(header.get("BUNIT", "")) or None,
            steps,
            origin=fits_header.origin_of(header, axes, steps),
            beam=beam_of(header),
            header=header,
            saturation=stated_saturation(header, data),
            celestial=fits_header.celestial_of(header, hdus) if kept.endswith("YX") else None,
            acquisition=Acquisition.from_text(own) if own else Acquisition(),
            attached=_attached(path, hdus),
            notes=notes,
        )
        has_beams = "BEAMS" in hdus and not hdus["BEAMS"].is_image
        if has_beams and _name(hdus[chosen]) not in _COMPANIONS:
            file = replace(file, beams=beams_of(hdus["BEAMS"], header, axes, shape))
        return _with_companions(file, path, hdus, chosen)


def _is_zipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _require_whole(path: Path, hdus: fits.HDUList) -> None:
    """astropy stops short of gzip's checksum, and passes over an extension that is cut short."""
    last = hdus.fileinfo(len(hdus) - 1)
    end = last["datLoc"] + last["datSpan"]
    with gzip.open(path) if _is_zipped(path) else path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(min(end, size))
        beyond = file.read(8)
    has_more = bool(beyond) and b"XTENSION".startswith(beyond)
    # Some cameras leave the padding out. Where extensions may follow, half of it shows a cut.
    is_unpadded = size == last["datLoc"] + hdus[-1].size
    is_lone_image = len(hdus) == 1 and not hdus[0].header.get("EXTEND") and end - size < BLOCK
    if has_more or (size < end and not is_unpadded and not is_lone_image):
        raise InputError("the file is cut short")


def _on_checksum(hdu: fits.ImageHDU) -> tuple[str, ...]:
    """Programs that change the pixels often leave the old sum, so a wrong one is no proof."""
    can_be_summed = "DATASUM" in hdu.header and not isinstance(hdu, fits.CompImageHDU)
    if can_be_summed and hdu.size <= _SUMMED and not hdu.verify_datasum():
        return ("The pixels do not match the header's DATASUM: they were changed, or damaged.",)
    return ()


def _without_blanks(data: Array, header: fits.Header) -> Array:
    """astropy applies BLANK to signed values only."""
    if data.dtype.kind not in "iu" or not isinstance(header.get("BLANK"), int):
        return data
    return blanked(data, data, header["BLANK"] + header.get("BZERO", 0))


def _attached(path: Path, hdus: fits.HDUList) -> tuple[Attached, ...]:
    """List the tables, and the images of distortion, that an output is to keep."""
    found = []
    for number, hdu in enumerate(hdus[1:], 1):
        name = _name(hdu)
        is_table = isinstance(hdu, fits.BinTableHDU | fits.TableHDU) and not hdu.is_image
        if name in _DISTORTION_IMAGES or (is_table and not name.startswith(_INDEXES)):
            found.append(Attached(path, number, f"INPUT_{name}" if name in _OURS else hdu.name))
    return tuple(found)


def _has_pixels(hdu: fits.ImageHDU) -> bool:
    return bool(hdu.is_image and hdu.shape and all(hdu.shape))


def _data(path: Path, hdus: fits.HDUList, number: int) -> Array:
    hdu = hdus[number]
    zipped = _is_zipped(path)
    require_size(hdu.shape, LARGEST)
    end = hdu.fileinfo()["datLoc"] + hdu.size
    if not (zipped or isinstance(hdu, fits.CompImageHDU)) and end > path.stat().st_size:
        raise InputError("the file is cut short")
    part = None if zipped else partial(_section, path, number)
    return values(path, hdu.shape, lambda: hdu.data, part)


def _name(hdu: fits.ImageHDU) -> str:
    """Rubin's extensions may have a type in place of a name."""
    is_unnamed = hdu.name in ("", "COMPRESSED_IMAGE")
    return str(hdu.header.get("EXTTYPE", hdu.name) if is_unnamed else hdu.name).upper()


def _with_companions(file: ImageFile, path: Path, hdus: fits.HDUList, chosen: int) -> ImageFile:
    """Find the mask, flags, uncertainty and PSF among the extensions that follow an image."""
    for number, hdu in enumerate(hdus[chosen + 1 :], chosen + 1):
        name = _name(hdu)
        if hdu.is_image and name not in _COMPANIONS:
            break
        if _has_pixels(hdu) and name in _PSFS:
            file = replace(file, own_psf=f"{path}[{number}]")
        elif not _has_pixels(hdu) or hdu.shape != hdus[chosen].shape:
            continue
        elif name == "MASK" and hdu.header["BITPIX"] == 8:
            file = replace(file, marked=_data(path, hdus, number))
        elif name in ("MASK", "DQ"):
            cards = hdu.header + hdus[chosen].header + hdus[0].header
            file = replace(file, flags=Flags.of(_data(path, hdus, number), cards))
        elif kind := _UNCERTAINTIES.get(hdu.header.get("UTYPE", name)):
            given = _data(path, hdus, number)
            if not isinstance(given, np.ndarray) or given.any():  # raw frames leave it at zero
                file = replace(file, uncertainty={kind: given})
    return file


def _chosen(images: dict[int, fits.ImageHDU], hdu: int | str | None) -> int:
    if not images:
        raise InputError("it holds no image")
    if hdu is None:
        matches = [i for i, h in images.items() if _name(h) not in _COMPANIONS] or list(images)
    else:
        wanted = str(hdu).upper()
        matches = [
            i for i, h in images.items() if wanted in (str(i), _name(h), f"{h.name},{h.ver}")
        ]
    if len(matches) == 1:
        return matches[0]
    problem = "it holds several images" if matches else f"it has no image {hdu}"
    choices = "; ".join(_described(number, image) for number, image in images.items())
    raise InputError(f"{problem}; choose with --hdu or FILE[N] among {choices}")


def _described(number: int, hdu: fits.ImageHDU) -> str:
    cards = [hdu.header.get(key) for key in ("BAND", "FILTER", "IMAGETYP")]
    return " ".join(str(x) for x in (number, _name(hdu), *cards, hdu.shape) if x not in (None, ""))
