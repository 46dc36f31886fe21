"""NumPy's files, which have no calibration."""

from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io.image_file import ImageFile, plain_axes, require_size, values
from deflou.io.output import Writer, reserve


def _part(path: Path, index: Index) -> Array:
    return np.lib.format.open_memmap(path, "r")[index]


def load(path: Path, hdu: int | str | None) -> ImageFile:
    if path.suffix.lower() == ".npy":
        data = values(path, _part(path, ()).shape, partial(np.load, path), partial(_part, path))
    else:
        with np.load(path) as archive:
            name = archive.files[0] if hdu is None and len(archive) == 1 else hdu
            if name not in archive.files:
                raise InputError(
                    f"choose one of its arrays with --hdu or FILE[NAME]: {', '.join(archive)}"
                )
            require_size((archive.zip.getinfo(f"{name}.npy").file_size // 8,))
            data = values(path, (), lambda: archive[name])
    return ImageFile(data, plain_axes(len(data.shape)))


class NpyWriter(Writer):
    def start(self) -> None:
        layer = self.contents.layers[0]
        reserve(self.path, prod(layer.shape) * layer.dtype.itemsize)
        np.lib.format.open_memmap(self.path, "w+", layer.dtype, layer.shape)
        if layer.like.steps or layer.like.unit or layer.like.acquisition:
            self.notes.append(
                "An NPY file holds no unit, pixel size or names: write .fits or .tif to keep them."
            )

    def write(self, layer: int, index: Index, values: Array) -> None:
        np.lib.format.open_memmap(self.path, "r+")[index] = values
