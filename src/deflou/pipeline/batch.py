"""Which files a batch reads, and what its results are called."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from deflou.core.errors import InputError
from deflou.io.formats import FORMATS, split_hdu, suffix_of
from deflou.pipeline.outcome import Outcome
from deflou.pipeline.restore_files import Targets
from deflou.pipeline.sixteen_bits import is_tiff

_TEXT_SUFFIXES = (".html", ".json", ".csv", ".ecsv")


def is_folder(path: str | Path) -> bool:
    """A Zarr store is one image, though the disk holds it as a folder."""
    return Path(path).is_dir() and suffix_of(Path(path)) != ".zarr"


def images_in(names: Sequence[str], companions: Iterable[str | Path | None]) -> list[str]:
    """Replace each folder by its images, less hidden files and the `companions`, such as a PSF."""
    skipped = {split_hdu(name)[0].resolve() for name in companions if name}
    images = []
    for name in names:
        if not is_folder(name):
            images.append(name)
            continue
        visible = (path for path in sorted(Path(name).iterdir()) if not path.name.startswith("."))
        pixels = (path for path in visible if suffix_of(path) not in ("", ".companion.ome"))
        found = [str(path) for path in pixels if path.resolve() not in skipped]
        if not found:
            raise InputError(f"the folder {name} holds no image to restore")
        images += found
    return images


def is_done(name: str, results: Iterable[Outcome | str]) -> bool:
    """Say whether this file belongs to a set that was restored as one image, under another name."""
    sets = (each.members for each in results if isinstance(each, Outcome))
    return any(len(members) > 1 and Path(name).resolve() in members for members in sets)


def output_names(names: Sequence[str], as_tiff: bool = False) -> list[str]:
    """Name each result after its input, and keep the format where it can hold any value."""
    files = []
    for name in names:
        path, hdu = split_hdu(name)
        suffix = suffix_of(path)
        stem = path.name[: len(path.name) - len(suffix)]
        if hdu:
            stem += "_" + hdu.replace("/", "_")
        own = (FORMATS[suffix].result or suffix) if suffix else ".tif"
        files.append(stem + (".tif" if as_tiff and not is_tiff(Path(stem + own)) else own))
    if len(set(files)) < len(files):
        raise InputError(f"two inputs would both be written as {max(files, key=files.count)}")
    return files


def require_folders(folders: Iterable[Path]) -> None:
    """Refuse what is plainly the name of a file."""
    for folder in folders:
        if not folder.is_dir() and (suffix_of(folder) or folder.suffix in _TEXT_SUFFIXES):
            raise InputError(f"several images need a folder for their results, got {folder}")


def targets_in(folders: Targets, file: str) -> Targets:
    """Return where the results called `file` go."""
    return Targets(
        folders.image / file,
        std=folders.std and folders.std / file,
        model=folders.model and folders.model / f"{file}.json",
        residual=folders.residual and folders.residual / file,
        sources=folders.sources and folders.sources / f"{file}.ecsv",
        psf=folders.psf and folders.psf / f"{file}.fits",
    )
