"""Lets a file take its name only when it is whole, and never another's place unasked."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deflou.core.errors import InputError


def require_free(path: Path, overwrite: bool) -> None:
    """Refuse a place where the output cannot go."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir() and not ((path / "zarr.json").exists() and path.suffix == ".zarr"):
        raise InputError(f"cannot write {path}: it is a folder")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists; to replace it, pass --overwrite (overwrite=True)")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")


@contextmanager
def staged(path: Path, overwrite: bool, resumable: bool = False) -> Iterator[Path]:
    """Give a working path that takes the name `path` if the block succeeds, or else goes away."""
    require_free(path, overwrite)
    stem = path.name if resumable else f".deflou-{uuid.uuid4().hex}"
    working = path.with_name(f"{stem}.partial")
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
