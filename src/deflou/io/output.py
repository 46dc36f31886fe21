"""What a writer is told, and what all writers share."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from deflou.core.arrays import Array, Index, Precision, Shape
from deflou.core.errors import InputError
from deflou.evidence.scores import Summary
from deflou.io.image_file import ImageFile

if TYPE_CHECKING:
    from astropy.table import Table


@dataclass(frozen=True, eq=False)
class Extension:
    """One array of an output. `like` gives its calibration."""

    name: str
    shape: Shape
    dtype: Precision
    like: ImageFile
    keywords: dict[str, str | int] = field(default_factory=dict)


class Provenance(NamedTuple):
    """How an output was made. What does not apply is empty."""

    version: str = ""
    command: str = ""
    psf: str = ""
    model: str = ""

    @property
    def entries(self) -> dict[str, str]:
        """Those that apply, by name."""
        return {name: text for name, text in self._asdict().items() if text}


class ValueScale(NamedTuple):
    """A value is ``offset + slope * stored``, and a stored 0 means that there is none."""

    offset: float
    slope: float


@dataclass(frozen=True, eq=False)
class Contents:
    """The layers, the first of them the main one, and how they came about.

    `chunks` is the shape of the pieces to come, and `identity` tells this work from any other.
    """

    layers: Sequence[Extension]
    notes: Sequence[str] = ()
    comparisons: Sequence[Summary] = ()
    chunks: Shape | None = None
    identity: str = ""
    clip: bool = False
    provenance: Provenance = field(default_factory=Provenance)
    scale: ValueScale | None = None

    @property
    def history(self) -> list[str]:
        """The provenance and the notes, for a format that holds them as lines of text."""
        entries = self.provenance.entries.items()
        return [*(f"deflou {name}: {text}" for name, text in entries), *self.notes]


class Writer:
    """Writes layers, piece by piece, to the working file `path`."""

    #: Whether the format takes more than the main layer, and whether a run can be taken up again.
    layered: ClassVar[bool] = False
    resumable: ClassVar[bool] = False

    def __init__(self, path: Path, name: str, contents: Contents) -> None:
        self.path, self.name, self.contents = path, name, contents
        self.done: set[int] = set()
        self.notes: list[str] = []
        self.start()

    @classmethod
    def check(cls, like: ImageFile) -> None:
        """Refuse, before any work, an image that the format cannot hold."""

    def start(self) -> None:
        raise NotImplementedError

    def write(self, layer: int, index: Index, values: Array) -> None:
        raise NotImplementedError

    def record(self, piece: int) -> None:
        """Remember that all layers of a piece are written."""

    def add_table(self, name: str, table: Table) -> None:
        """Add a table after the layers, to a format that is `layered`."""
        raise NotImplementedError

    def finish(self) -> None:
        """Complete the file."""


def write_into(
    path: Path, offset: int, dtype: Precision, shape: Shape, index: Index, values: Array
) -> None:
    """The file is mapped for one piece only, so that its pages do not pile up in memory."""
    mapped = np.memmap(path, dtype, "r+", offset, shape)
    mapped[index] = values
    del mapped


def reserve(path: Path, size: int) -> None:
    """A full disk must be an error here, and not a crash when a mapped page is written."""
    if shutil.disk_usage(path.parent).free < size:
        raise InputError(f"the disk of {path.parent} has no room for {size:,} bytes")
