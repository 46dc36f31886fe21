"""FITS. Masks and uncertainties are laid out as astropy's ``CCDData`` does."""

import gzip
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from astropy.io import fits

from deflou.core.arrays import Array, Index, result_type
from deflou.core.errors import InputError
from deflou.io import fits_header
from deflou.io.flags import Flags
from deflou.io.image_file import (
    LARGEST,
    ImageFile,
    UncertaintyKind,
    kept_axes,
    require_size,
    values,
)
from deflou.io.output import Extension, Writer, reserve, write_into
from deflou.measurement.inputs import stated_saturation
from deflou.measurement.pixels import loaded

if TYPE_CHECKING:
    from astropy.table import Table

_UNCERTAINTIES: dict[str, UncertaintyKind] = {
    "StdDevUncertainty": "std", "UNCERT": "std", "ERR": "std",
    "VarianceUncertainty": "variance", "VAR": "variance", "VARIANCE": "variance",
    "InverseVariance": "inverse_variance", "IVAR": "inverse_variance",
}  # fmt: skip
_COMPANIONS = {
    *_UNCERTAINTIES, "MASK", "DQ", "WHT", "CTX", "CON", "SAMP", "TIME", "D2IMARR", "WCSDVARR",
    "AREA", "VAR_POISSON", "VAR_RNOISE", "VAR_FLAT",
}  # fmt: skip
_PROVENANCE = {"version": "DFVERS", "command": "DFCMD", "psf": "DFPSF", "model": "DFMODEL"}
_STALE = (
    "BSCALE", "BZERO", "BLANK", "DATAMIN", "DATAMAX", "CHECKSUM", "DATASUM",
    "EXTNAME", "EXTVER", "INHERIT", "NEXTEND", "UTYPE", "SATURATE", *_PROVENANCE.values(),
)  # fmt: skip
_BLOCK = 2880


@contextmanager
def _opened(path: Path) -> Iterator[fits.HDUList]:
    """Real headers break the standard in harmless ways, of which astropy would warn."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with fits.open(path, memmap=False) as hdus:
            yield hdus


def _section(path: Path, number: int, index: Index) -> Array:
    with _opened(path) as hdus:
        part: Array = hdus[number].section[index]
        return part


def load(path: Path, hdu: int | str | None) -> ImageFile:
    with _opened(path) as hdus:
        chosen = _chosen({i: h for i, h in enumerate(hdus) if _has_pixels(h)}, hdu)
        header = hdus[chosen].header.copy()
        shape = hdus[chosen].shape
        if chosen:
            header.extend(hdus[0].header.copy(strip=True), unique=True)
        data = _data(path, hdus, chosen)
        axes = fits_header.axes_of(header, len(shape))
        mask, flags, uncertainty = _companions(path, hdus, chosen, header)
    if data.dtype.kind == "u" and "BLANK" in header:  # astropy applies it to signed values only
        blank = loaded(data) == header["BLANK"] + header.get("BZERO", 0)
        data = np.where(blank, np.nan, loaded(data).astype(result_type(data.dtype)))
    return ImageFile(
        data,
        kept_axes(axes, shape),
        str(header.get("BUNIT", "")) or None,
        fits_header.steps_of(header, axes),
        marked=mask,
        uncertainty=uncertainty,
        beam=fits_header.beam_of(header),
        header=header,
        flags=flags,
        saturation=stated_saturation(header, data),
        celestial=fits_header.celestial_of(header) if min(shape[-2:]) > 1 else None,
    )


def _has_pixels(hdu: fits.ImageHDU) -> bool:
    return bool(hdu.is_image and hdu.shape and all(hdu.shape))


def _data(path: Path, hdus: fits.HDUList, number: int) -> Array:
    hdu = hdus[number]
    zipped = path.suffix.lower() == ".gz"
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


def _companions(
    path: Path, hdus: fits.HDUList, chosen: int, header: fits.Header
) -> tuple[Array | None, Flags | None, dict[UncertaintyKind, Array]]:
    """Find the mask, the flags and the uncertainty among the extensions that follow an image."""
    mask, flags, uncertainty = None, None, {}
    for number, hdu in enumerate(hdus[chosen + 1 :], chosen + 1):
        name = _name(hdu)
        if name not in _COMPANIONS:
            break
        if not _has_pixels(hdu) or hdu.shape != hdus[chosen].shape:
            continue
        if name == "MASK" and hdu.header["BITPIX"] == 8:
            mask = _data(path, hdus, number)
        elif name in ("MASK", "DQ"):
            flags = Flags.of(_data(path, hdus, number), hdu.header + header)
        elif kind := _UNCERTAINTIES.get(hdu.header.get("UTYPE", name)):
            given = _data(path, hdus, number)
            if not isinstance(given, np.ndarray) or given.any():  # raw frames leave it at zero
                uncertainty = {kind: given}
    return mask, flags, uncertainty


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


def _text(value: object) -> str:
    """A header takes printable ASCII only."""
    return "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in str(value))


class FitsWriter(Writer):
    layered = True

    def start(self) -> None:
        self.offsets = []
        reserve(self.path, sum(prod(x.shape) * x.dtype.itemsize for x in self.contents.layers))
        with self.path.open("wb") as file:
            for number, layer in enumerate(self.contents.layers):
                file.write(self._header(layer, number == 0).tostring().encode("ascii"))
                self.offsets.append(file.tell())
                size = prod(layer.shape) * layer.dtype.itemsize
                file.truncate(file.seek(size + -size % _BLOCK, 1))

    def _header(self, layer: Extension, first: bool) -> fits.Header:
        like, shape = layer.like, layer.shape
        old = fits.Header() if like.header is None else like.header.copy()
        stored = tuple(old[f"NAXIS{n}"] for n in range(old.get("NAXIS", 0), 0, -1))
        if tuple(n for n in stored if n != 1) == shape:  # the coordinates count on every axis
            shape = stored
        old.strip()
        for key in _STALE:
            old.remove(key, ignore_missing=True, remove_all=True)
        dtype = np.uint8 if layer.dtype == bool else layer.dtype
        kind = fits.PrimaryHDU if first else fits.ImageHDU
        header = kind(np.broadcast_to(np.zeros((), dtype), shape)).header
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for card in old.cards:
                card.verify("silentfix+ignore")
            header.extend(old.cards, strip=False, end=True)
            if like.header is None:
                header["DFAXES"] = like.axes, "the kinds of the axes, slowest first"
                for n, letter in enumerate(like.axes[::-1], 1):
                    if letter in like.steps:
                        header[f"CDELT{n}"], header[f"CUNIT{n}"] = like.steps[letter]
            header.remove("BUNIT", ignore_missing=True)
            if like.unit and layer.dtype != bool:
                header["BUNIT"] = _text(like.unit)
            if layer.name:
                header["EXTNAME"] = _text(layer.name)
            for key, value in layer.keywords.items():
                header[key] = _text(value) if isinstance(value, str) else value
            if first:
                self._record(header)
        return header

    def _record(self, header: fits.Header) -> None:
        for name, text in self.contents.provenance.entries.items():
            header[_PROVENANCE[name]] = _text(text)
        for note in self.contents.notes:
            header.add_history(_text(f"deflou: {note}"))

    def write(self, layer: int, index: Index, values: Array) -> None:
        own = self.contents.layers[layer]
        big_endian = own.dtype.newbyteorder(">")
        write_into(self.path, self.offsets[layer], big_endian, own.shape, index, values)

    def add_table(self, name: str, table: Table) -> None:
        with warnings.catch_warnings():  # of a unit that FITS does not know
            warnings.simplefilter("ignore")
            hdu = fits.table_to_hdu(table)
        hdu.name = name
        fits.append(self.path, hdu.data, hdu.header, verify=False)

    def finish(self) -> None:
        self._append_comparisons()
        if self.name.lower().endswith(".gz"):
            self._compress()

    def _append_comparisons(self) -> None:
        rows = []
        for table in self.contents.comparisons:
            for row in table["candidates"]:
                words = map(
                    _text, (table["title"], row["prior"], row["noise"], table["score_kind"])
                )
                rows.append((*words, row.get("score", np.nan), row["probability"], row["chosen"]))
        if rows:
            names = ("choice", "prior", "noise", "score_kind", "score", "probability", "chosen")
            hdu = fits.BinTableHDU(np.rec.fromrecords(rows, names=names), name="MODELS")
            fits.append(self.path, hdu.data, hdu.header, verify=False)

    def _compress(self) -> None:
        with self.path.open("r+b") as file, tempfile.TemporaryFile(dir=self.path.parent) as spare:
            with gzip.GzipFile("", "wb", 1, spare) as zipped:
                shutil.copyfileobj(file, zipped)
            spare.seek(0)
            file.seek(0)
            file.truncate()
            shutil.copyfileobj(spare, file)
