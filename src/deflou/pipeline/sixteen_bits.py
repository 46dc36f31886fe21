"""Turn finished TIFF results into whole numbers of 16 bits, on one scale for them all."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.core.progress import track
from deflou.core.staging import staged
from deflou.io import ImageFile, open_image, writer_for
from deflou.io.output import Contents, Extension, ValueScale

_TOP = 65535
_SUFFIXES = (".tif", ".tiff", ".btf")
_AT_ONCE = 1 << 22  # pixels


def is_tiff(path: Path) -> bool:
    """Tell a TIFF by its name."""
    return path.suffix.lower() in _SUFFIXES


def require_tiff(path: Path, axes: str) -> None:
    """Refuse an output that cannot be turned into 16 bits."""
    if not is_tiff(path):
        raise InputError(f"cannot write {path}: --uint16 is for a TIFF")
    if "P" in axes or len(set(axes)) < len(axes):
        raise InputError(f"cannot write {path}: --uint16 is for a file of one position")


def convert(paths: Sequence[Path]) -> str:
    """Rewrite the files so that no value is clipped, and return a note on their scale.

    The scale is known only once all are restored, so a run that stops leaves floating point.
    """
    low, high = np.inf, -np.inf
    for path in paths:
        for _, part in _parts(open_image(path)):
            finite = part[np.isfinite(part)]
            low = min(low, float(finite.min(initial=np.inf)))
            high = max(high, float(finite.max(initial=-np.inf)))
    slope = (high - low) / (_TOP - 1) if high > low else 1.0
    scale = ValueScale(low - slope if np.isfinite(low) else 0.0, slope)
    note = (
        f"The values were rounded to 16 bits: each is {scale.offset:.9g} + {slope:.9g} times "
        "the stored number, and a stored 0 means no value."
    )
    for path in track(paths, "16 bits"):
        _rewrite(path, scale, note)
    return note


def _rewrite(path: Path, scale: ValueScale, note: str) -> None:
    file = open_image(path)
    layer = Extension("", file.data.shape, np.dtype(np.uint16), file)
    with staged(path, overwrite=True) as working:
        writer = writer_for(path)(working, path.name, Contents([layer], [note], scale=scale))
        for index, part in _parts(file):
            stored = np.rint((part.astype(float) - scale.offset) / scale.slope)
            writer.write(0, index, np.where(np.isfinite(stored), stored, 0))
        writer.finish()


def _parts(file: ImageFile) -> Iterator[tuple[Index, Array]]:
    """Yield strips of the planes."""
    *outer, rows, columns = file.data.shape
    strip = max(_AT_ONCE // columns, 1)
    for plane in np.ndindex(*outer):
        for top in range(0, rows, strip):
            index = (*plane, slice(top, top + strip), slice(None))
            yield index, file.data[index]
