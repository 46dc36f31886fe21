"""Write FITS. Masks and uncertainties are laid out as astropy's ``CCDData`` does."""

import gzip
import shutil
import tempfile
import warnings
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from astropy.io import fits

from deflou.core.arrays import Array, Index
from deflou.io.fits import BLOCK, opened_fits
from deflou.io.image_file import ImageFile
from deflou.io.output import Extension, Writer, reserve, write_into

if TYPE_CHECKING:
    from astropy.table import Table

_PROVENANCE = {"version": "DFVERS", "command": "DFCMD", "psf": "DFPSF", "model": "DFMODEL"}
_STALE = (
    "BSCALE", "BZERO", "BLANK", "DATAMIN", "DATAMAX", "CHECKSUM", "DATASUM",
    "EXTNAME", "EXTTYPE", "EXTVER", "INHERIT", "NEXTEND", "UTYPE", "SATURATE",
    *_PROVENANCE.values(),
)  # fmt: skip


def _text(value: object) -> str:
    """A header takes printable ASCII only."""
    return "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in str(value))


def _describe(header: fits.Header, like: ImageFile) -> None:
    """State what a file of another format said."""
    header["DFAXES"] = like.axes, "the kinds of the axes, slowest first"
    for n, letter in enumerate(like.axes[::-1], 1):
        if letter in like.steps:
            header[f"CDELT{n}"], header[f"CUNIT{n}"] = like.steps[letter]
        if letter in like.origin:
            header[f"CRPIX{n}"], header[f"CRVAL{n}"] = 1.0, like.origin[letter]
    if like.acquisition:
        header["DFACQ"] = like.acquisition.as_text()
    for line in like.description.splitlines():
        header.add_comment(_text(line))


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
                file.truncate(file.seek(size + -size % BLOCK, 1))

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
                _describe(header, like)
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
        self._append_attached()
        if self.name.lower().endswith(".gz"):
            self._compress()

    def _append_comparisons(self) -> None:
        rows = []
        for table in self.contents.comparisons:
            for row in table["candidates"]:
                words = map(
                    _text, (table["title"], row["prior"], row["noise"], table["score_kind"])
                )
                figures = row.get("score", np.nan), row.get("probability", np.nan)
                rows.append((*words, *figures, row["chosen"]))
        if rows:
            names = ("choice", "prior", "noise", "score_kind", "score", "probability", "chosen")
            hdu = fits.BinTableHDU(np.rec.fromrecords(rows, names=names), name="MODELS")
            fits.append(self.path, hdu.data, hdu.header, verify=False)

    def _append_attached(self) -> None:
        for path, number, name in self.contents.layers[0].like.attached:
            with opened_fits(path) as hdus:
                hdu = hdus[number].copy()
                for key in ("CHECKSUM", "DATASUM"):
                    hdu.header.remove(key, ignore_missing=True)
                if name != hdu.name:
                    hdu.name = name
                with fits.open(self.path, "append") as output:
                    output.append(hdu)
                    output.flush("silentfix+ignore")

    def _compress(self) -> None:
        with self.path.open("r+b") as file, tempfile.TemporaryFile(dir=self.path.parent) as spare:
            with gzip.GzipFile("", "wb", 1, spare) as zipped:
                shutil.copyfileobj(file, zipped)
            spare.seek(0)
            file.seek(0)
            file.truncate()
            shutil.copyfileobj(spare, file)
