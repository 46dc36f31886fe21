"""Zarr arrays and OME-Zarr images."""

import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import zarr

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io.image_file import ImageFile, kept_axes, plain_axes, values
from deflou.io.output import Writer
from deflou.io.units import Step, step

if TYPE_CHECKING:
    from zarr.core.common import JSON
    from zarr.types import AnyArray

_KINDS = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_UNITS = {"um": "micrometer", "s": "second"}


def load(path: Path, hdu: int | str | None) -> ImageFile:
    node = zarr.open(path, mode="r", path=None if hdu is None else str(hdu))
    if isinstance(node, zarr.Group):
        array, axes, steps = _finest_level(node)
    else:
        array = node
        axes = str(node.attrs.get("axes") or plain_axes(node.ndim))
        steps = {}
    data = values(path, array.shape, partial(_part, array, ()), partial(_part, array))
    unit = array.attrs.get("unit")
    return ImageFile(data, kept_axes(axes, array.shape), str(unit) if unit else None, steps)


def _part(array: AnyArray, index: Index) -> Array:
    return np.asarray(array[index])


def _finest_level(group: zarr.Group) -> tuple[AnyArray, str, dict[str, Step]]:
    """Return the first array of an OME-Zarr image, its axes and its voxel size."""
    attributes = cast(dict[str, Any], dict(group.attrs))  # JSON, as the file has it
    images = attributes.get("ome", attributes).get("multiscales")
    if not images:
        raise InputError(f"choose one of its arrays with --hdu or FILE[NAME]: {', '.join(group)}")
    finest = images[0]["datasets"][0]
    described = [{"name": a} if isinstance(a, str) else a for a in images[0].get("axes", "tczyx")]
    names = [axis["name"].upper() for axis in described]
    letters = "".join(name if name in _KINDS else "Q" for name in names)
    scale = finest.get("coordinateTransformations", [{}])[0].get("scale", ())
    steps = {}
    for letter, axis, size in zip(letters, described, scale, strict=False):
        if found := step(size, axis.get("unit")):
            steps[letter] = found
    return cast("AnyArray", group[finest["path"]]), letters, steps


class ZarrWriter(Writer):
    """OME-Zarr 0.5 where the axes allow it, else a plain array. A folder lists the pieces done."""

    resumable = True

    def start(self) -> None:
        layer = self.contents.layers[0]
        self.progress = self.path / f"done-{self.contents.identity}"
        self.axes = layer.like.axes
        if "Z" not in self.axes:  # the last unnamed axis is depth
            self.axes = "Z".join(self.axes.rsplit("Q", 1))
        self.ome = len(self.axes) > 1 and self.axes == "".join(a for a in _KINDS if a in self.axes)
        if self.path.exists() and not self.progress.exists():
            if not any(self.path.glob("done-*")):
                raise InputError(f"{self.path} is in the way, and is not an unfinished run")
            shutil.rmtree(self.path)  # of other data or options
        self.progress.mkdir(parents=True, exist_ok=True)
        self.done = {int(marker.name) for marker in self.progress.iterdir()}
        if self.done:
            self.notes.append(f"The run was resumed, with {len(self.done)} tiles already done.")
        self.array = zarr.open_array(
            self.path / "0" if self.ome else self.path,
            mode="a",
            shape=layer.shape,
            dtype=layer.dtype,
            chunks=self.contents.chunks or layer.shape,
            fill_value=float("nan"),
            dimension_names=list(self.axes.lower()) if self.ome else None,
        )

    def write(self, layer: int, index: Index, values: Array) -> None:
        self.array[index] = values

    def record(self, piece: int) -> None:
        (self.progress / str(piece)).touch()

    def finish(self) -> None:
        like = self.contents.layers[0].like
        notes = list(self.contents.notes)
        self.array.attrs.update({"axes": like.axes, "unit": like.unit, "notes": notes})
        self.array.attrs["deflou"] = self.contents.provenance.entries
        if self.ome:
            zarr.open_group(self.path, mode="a").attrs["ome"] = _ome_attributes(self.axes, like)
        shutil.rmtree(self.progress)


def _ome_attributes(letters: str, like: ImageFile) -> JSON:
    axes, sizes = [], []
    for letter in letters:
        axis = {"name": letter.lower(), "type": _KINDS[letter]}
        size = like.steps.get(letter)
        if size is not None and size.unit in _UNITS:
            axis["unit"] = _UNITS[size.unit]
            sizes.append(size.size)
        else:
            sizes.append(1.0)
        axes.append(axis)
    dataset: JSON = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": sizes}]}
    return {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [dataset]}]}
