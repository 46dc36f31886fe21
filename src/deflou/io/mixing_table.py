"""A mixing matrix in a CSV table: a row per band, a column per component."""

import csv
import re
from pathlib import Path

import charset_normalizer
import numpy as np

from deflou.arrays import Array
from deflou.errors import InputError
from deflou.io.image_file import reading

_LARGEST = 1 << 20  # bytes
_LABELS = re.compile(r"$|(band|freq|filter|channel|wave|lambda|nu\b|ghz|nm\b)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?%?", re.IGNORECASE)


def read_mixing(path: Path) -> tuple[Array, list[str]]:
    """The matrix and the components' names. A row of names and a column of labels are optional."""
    with reading(path):
        if path.stat().st_size > _LARGEST:
            raise InputError(f"a mixing table is at most {_LARGEST:,} bytes")
        lines = str(charset_normalizer.from_path(path).best() or "").lstrip("\ufeff").splitlines()
        lines = [
            x
            for x in lines
            if x.strip(' \t,;"') and not x.lstrip().lower().startswith(("#", "sep="))
        ]
        if not lines:
            raise InputError("it holds no table")
        delimiter = next((d for d in "\t;," if d in lines[-1].strip()), " ")
        cells = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip().replace("\N{MINUS SIGN}", "-") for cell in row] for row in cells]
        width = max(i + 1 for row in rows for i, cell in enumerate(row) if cell)
        rows = [(row + [""] * width)[:width] for row in rows]
        named = not any(map(_NUMBER.fullmatch, rows[0]))
        names, rows = (
            (rows[0], rows[1:]) if named else ([f"component {i}" for i in range(width)], rows)
        )
        if not rows:
            raise InputError("it has names, but no numbers")
        if (named and _LABELS.match(names[0])) or not any(
            _NUMBER.fullmatch(row[0]) for row in rows
        ):
            names, rows = names[1:] if named else names[:-1], [row[1:] for row in rows]
        if not all(names) or len({name.upper() for name in names}) < len(names):
            raise InputError("each column needs a name of its own")
        matrix = [
            [
                _value(cell, delimiter, f"{name} in band {band}")
                for cell, name in zip(row, names, strict=True)
            ]
            for band, row in enumerate(rows)
        ]
        return np.array(matrix), names


def _value(cell: str, delimiter: str, where: str) -> float:
    if not _NUMBER.fullmatch(cell):
        raise InputError(f"the value of {where} must be a number, got {cell!r}")
    if delimiter != ";" and re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
        raise InputError(
            f"the comma of {cell} ({where}) may mark decimals or thousands; use a point"
        )
    return float(cell.rstrip("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
