"""A mixing matrix in a CSV table: a row per band, a column per component."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io.image_file import reading

Row = list[str]
_LARGEST = 1 << 20  # bytes
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?%?", re.IGNORECASE)
_UNITS = {"nm", "um", "μm", "mm", "micron", "microns", "hz", "mhz", "ghz", "thz", "ev", "kev", "å"}
_OF_BANDS = {
    *_UNITS, "band", "bands", "channel", "channels", "chan", "ch", "filter", "detector", "laser",
    "frequency", "freq", "nu", "wavelength", "wave", "lambda", "energy", "emission",
    "\N{GREEK SMALL LETTER NU}", "\N{GREEK SMALL LETTER LAMDA}",
    "excitation", "detection", "centre", "center", "central", "index", "number", "no", "id", "in",
}  # fmt: skip
_UNIT_CELL = re.compile(r"[-%]|[(\[].*[)\]]|a\.?u\.?|counts?|fraction|share", re.IGNORECASE)
_TOTALS = ("total", "totals", "sum")
_LIGHT = (200, 2000)  # the wavelengths of a microscope, in nanometres
_APART = 10  # how many times all other numbers a column's must be, to look like no weights


class MixingTable(NamedTuple):
    """The matrix, the components' names, and sentences on how the table was read."""

    matrix: Array
    names: list[str]
    notes: list[str]


def read_mixing(path: Path, wanted: Sequence[str] = ()) -> MixingTable:
    """Read a table. The `wanted` names choose its columns; by default all but labels are taken."""
    with reading(path):
        if path.stat().st_size > _LARGEST:
            raise InputError(f"a mixing table is at most {_LARGEST:,} bytes")
        lines = str(charset_normalizer.from_path(path).best() or "").lstrip("\ufeff").splitlines()
        lines = [line for line in lines if not line.lower().startswith("sep=")]
        delimiter = _delimiter(lines)
        columns = _columns(_rows(lines, delimiter), delimiter)
        used = _named(columns, wanted) if wanted else _components(columns)
        names = [column.name or f"component {n}" for n, column in enumerate(used)]
        if len({name.upper() for name in names}) < len(names):
            raise InputError(f"its components need distinct names, got {', '.join(names)}")
        left = [x.name or "the unnamed one" for x in columns if x not in used and x.has_numbers]
        notes = [f"These columns of {path.name} are no components: {', '.join(left)}."]
        return MixingTable(np.transpose([x.values for x in used]), names, notes if left else [])


class _Column(NamedTuple):
    """`name` is ``None`` in a table without names."""

    name: str | None
    cells: Sequence[str]
    delimiter: str

    @property
    def has_numbers(self) -> bool:
        return bool(_count_numbers(self.cells))

    @property
    def values(self) -> Array:
        return np.array([self._value(cell, band) for band, cell in enumerate(self.cells)])

    def _value(self, cell: str, band: int) -> float:
        where = f"{self.name or 'a component'} in band {band}"
        if not _NUMBER.fullmatch(cell):
            raise InputError(f"the value of {where} must be a number, got {cell!r}")
        if self.delimiter != ";" and re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
            raise InputError(
                f"the comma of {cell} ({where}) may mark decimals or thousands; use a point"
            )
        return float(cell.rstrip("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _rows(lines: Sequence[str], delimiter: str) -> list[Row]:
    """Split each line on its own, so that a stray quote in a remark ends with it."""
    rows = []
    for line in lines:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        row = [
            unicodedata.normalize("NFKC", x).strip().replace("\N{MINUS SIGN}", "-") for x in cells
        ]
        if any(row) and not (row[0].startswith("#") and row[0] != "#"):
            rows.append(row)
    return rows


def _delimiter(lines: Sequence[str]) -> str:
    """Take the one that frees the most numbers. Spaces count only if no other does as well."""

    def freed(delimiter: str) -> int:
        counts = [_count_numbers(row) for row in _rows(lines, delimiter) if len(row) > 1]
        return sum(counts) if delimiter != " " else sum(n for n in counts if n > 1)

    return max("\t;, ", key=freed)


def _columns(rows: list[Row], delimiter: str) -> list[_Column]:
    """Find the numbers and the names above them, among titles and remarks."""
    counts = [_count_numbers(row) for row in rows]
    if not any(counts):
        raise InputError("it holds no table of numbers")
    widest = max(counts)
    full = counts.index(widest)
    last = max(place for place, cell in enumerate(rows[full]) if _NUMBER.fullmatch(cell))
    above = [n for n in range(full) if not counts[n] and any(rows[n][last : last + 1])]
    start = above[-1] + 1 if above else full
    if len(above) > 1 and above[-2] == above[-1] - 1 and _are_units(rows[above[-1]]):
        above.pop()
    names = rows[above[-1]] if above else None
    body = []
    for row in rows[start:]:
        if row[0].lower().rstrip(":") in _TOTALS:
            continue
        if _count_numbers(row) and (_NUMBER.fullmatch(row[0]) or any(row[last:])):
            body.append(row)
    columns = []
    for name, *cells in zip_longest(names or [], *body, fillvalue=""):
        if any(cells):
            columns.append(_Column(None if names is None else name, cells, delimiter))
    return columns


def _are_units(row: Row) -> bool:
    """Tell a second row of titles, such as ``nm, %, %``, from the names."""
    cells = [cell for cell in row[1:] if cell]
    return all(_UNIT_CELL.fullmatch(cell) or cell.lower() in _UNITS for cell in cells)


def _named(columns: Sequence[_Column], wanted: Sequence[str]) -> list[_Column]:
    known = {column.name.upper(): column for column in columns if column.name}
    if absent := [name for name in wanted if name.upper() not in known]:
        raise InputError(f"it has no column {absent[0]}, only: {', '.join(known)}")
    return [known[name.upper()] for name in wanted]


def _components(columns: Sequence[_Column]) -> list[_Column]:
    """Leave out text and the labels of the bands. Where a column may be either, ask."""
    first, *rest = columns
    numeric = [column for column in (rest if first.name == "" else columns) if column.has_numbers]
    used = [column for column in numeric if not _is_named_label(column)]
    if len(used) > 1 and used[0] is first and _holds_wavelengths(first, used[1:]):
        used = used[1:]
    if not used or any(column.name == "" for column in used):
        raise InputError("it must be one row of names, if any, above a row of numbers per band")
    if len(used) > 1 and used[0] is first and _looks_like_labels(first, used[1:]):
        raise _doubt(first)
    return used


def _is_named_label(column: _Column) -> bool:
    """The whole name must speak of bands, and the values must be fit to label them."""
    words = set(re.findall(r"[^\W\d_]+|\d+", (column.name or "").lower()))
    if column.name != "#" and not (words and words <= _OF_BANDS):
        return False
    if words & _UNITS or _count_numbers(column.cells) < len(column.cells):
        return True
    values = column.values
    if len(set(values)) < len(values) or ((values < 1) & (values != 0)).any():
        raise _doubt(column)
    return True


def _holds_wavelengths(column: _Column, others: Sequence[_Column]) -> bool:
    """Nanometres of light, beside shares that lie between 0 and 1."""
    values, shares = column.values, np.array([other.values for other in others])
    are_light = (
        len(set(values)) == len(values) and _LIGHT[0] <= min(values) < max(values) <= _LIGHT[1]
    )
    return are_light and len(others) > 1 and bool(((shares >= 0) & (shares <= 1)).all())


def _looks_like_labels(column: _Column, others: Sequence[_Column]) -> bool:
    values = column.values
    gaps = np.diff(values)
    is_count = len(gaps) > 1 and values[0] in (0, 1) and (gaps == 1).all()
    largest = max(abs(other.values).max() for other in others)
    is_apart = values.min() >= _APART * largest or _LIGHT[0] <= values.min() > 2 * largest
    return bool(is_count or (is_apart and len(gaps) and ((gaps > 0).all() or (gaps < 0).all())))


def _doubt(column: _Column) -> InputError:
    return InputError(
        f"the column {column.name or 1} may be a component, or the labels of the bands; "
        "say which columns to use, by their names in its first row, with --component"
    )
