"""What a writer is told, and how its work becomes a file only when it is whole."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.io.image_file import ImageFile


@dataclass(frozen=True, eq=False)
class Layer:
    """One array of an output. `like` gives its calibration."""

    name: str
    shape: Shape
    dtype: np.dtype
    like: ImageFile
    keywords: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Contents:
    """The layers, the first of them the main one, and how they came about.

    `chunks` is the shape of the pieces to come, and `identity` tells this work from any other.
    """

    layers: Sequence[Layer]
    notes: Sequence[str] = ()
    comparisons: Sequence[dict[str, Any]] = ()
    chunks: Shape | None = None
    identity: str = ""
    clip: bool = False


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

    def write(self, layer: int, index: Any, values: Array) -> None:
        raise NotImplementedError

    def record(self, piece: int) -> None:
        """Remember that all layers of a piece are written."""

    def finish(self) -> None:
        """Complete the file."""


def write_into(
    path: Path, offset: int, dtype: Any, shape: Shape, index: Any, values: Array
) -> None:
    """The file is mapped for one piece only, so that its pages do not pile up in memory."""
    mapped = np.memmap(path, dtype, "r+", offset, shape)
    mapped[index] = values
    del mapped


def reserve(path: Path, size: int) -> None:
    """A full disk must be an error here, and not a crash when a mapped page is written."""
    if shutil.disk_usage(path.parent).free < size:
        raise InputError(f"the disk of {path.parent} has no room for {size:,} bytes")


def require_free(path: Path, overwrite: bool) -> None:
    """Refuse a place where the output cannot go."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir() and not ((path / "zarr.json").exists() and path.suffix == ".zarr"):
        raise InputError(f"cannot write {path}: it is a folder")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists; pass --overwrite to replace it")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")


@contextmanager
def staged(path: Path, overwrite: bool, resumable: bool = False) -> Iterator[Path]:
    """A working path that takes the name `path` if the block succeeds, and otherwise goes away."""
    require_free(path, overwrite)
    working = path.with_name(
        f"{path.name}.partial" if resumable else f".deflou-{uuid.uuid4().hex}.partial"
    )
    try:
        yield working
        require_free(path, overwrite)
        if working.is_dir() and path.is_dir():
            old = path.rename(path.with_name(f".deflou-{uuid.uuid4().hex}.old"))
            working.rename(path)
            shutil.rmtree(old)
        else:
            working.replace(path)
    finally:
        if not resumable:
            working.unlink(missing_ok=True)
