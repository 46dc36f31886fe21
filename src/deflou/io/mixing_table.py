"""A mixing matrix in a CSV table: a row per band, a column per component."""

import csv
import re
import unicodedata
from itertools import zip_longest
from pathlib import Path

import charset_normalizer
import numpy as np

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io.image_file import reading

_LARGEST = 1 << 20  # bytes
_LABELS = re.compile(r"(band|freq|filter|channel|wave|lambda|nu\b|ghz|nm\b)", re.IGNORECASE)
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
        rows = [
            [
                unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
                for cell in row
            ]
            for row in cells
        ]
        names, numbers = _numeric_part(rows)
        matrix = [
            [
                _value(cell, delimiter, f"{name} in band {band}")
                for cell, name in zip(row, names, strict=True)
            ]
            for band, row in enumerate(numbers)
        ]
        return np.array(matrix), names


def _numeric_part(rows: list[list[str]]) -> tuple[list[str], list[tuple[str, ...]]]:
    """Without empty columns, nor those that label the bands."""
    columns = [list(x) for x in zip_longest(*rows, fillvalue="") if any(x)]
    named = not any(_NUMBER.fullmatch(column[0]) for column in columns)
    if named and len(rows) == 1:
        raise InputError("it has names, but no numbers")
    if (named and not columns[0][0]) or not any(map(_NUMBER.fullmatch, columns[0])):
        columns = columns[1:]
    columns = [column for column in columns if not (named and _LABELS.match(column[0]))]
    names = [x.pop(0) if named else f"component {i}" for i, x in enumerate(columns)]
    if not (names and all(names)) or len({name.upper() for name in names}) < len(names):
        raise InputError(
            "it must be one row of distinct names, if any, above a row of numbers per band"
        )
    return names, list(zip(*columns, strict=True))


def _value(cell: str, delimiter: str, where: str) -> float:
    if not _NUMBER.fullmatch(cell):
        raise InputError(f"the value of {where} must be a number, got {cell!r}")
    if delimiter != ";" and re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
        raise InputError(
            f"the comma of {cell} ({where}) may mark decimals or thousands; use a point"
        )
    return float(cell.rstrip("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
