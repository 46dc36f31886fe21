"""Zarr arrays and OME-Zarr images."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import zarr

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io import ngff
from deflou.io.acquisition import Acquisition
from deflou.io.image_file import ImageFile, kept_axes, plain_axes, values
from deflou.io.output import Writer
from deflou.io.reordering import Reordering
from deflou.io.units import Step

if TYPE_CHECKING:
    from zarr.types import AnyArray


def load(path: Path, hdu: int | str | None) -> ImageFile:
    node = zarr.open(path, mode="r", path=None if hdu is None else str(hdu))
    if not isinstance(node, zarr.Group):
        stated = node.attrs.get("axes")
        is_letters = isinstance(stated, str) and len(stated) == node.ndim
        axes = str(stated).upper() if is_letters else plain_axes(node.ndim)
        return _with_own_attributes(_pixels(path, node, axes), node)
    attributes = cast(dict[str, Any], dict(node.attrs))  # JSON, as the file has it
    attributes = attributes.get("ome", attributes)
    if "bioformats2raw.layout" in attributes and set(node) - {"OME"} == {"0"} and hdu is None:
        return load(path, "0")
    if not attributes.get("multiscales"):
        raise InputError(f"choose one of its arrays with --hdu or FILE[NAME]: {', '.join(node)}")
    image = attributes["multiscales"][0]
    finest = cast("AnyArray", node[image["datasets"][0]["path"]])
    file = ngff.placed(_pixels(path, finest, ngff.letters_of(image)), attributes)
    return _with_own_attributes(file, finest)


def _pixels(path: Path, array: AnyArray, axes: str) -> ImageFile:
    data = values(path, array.shape, partial(_part, array, ()), partial(_part, array))
    unit = array.attrs.get("unit")
    return ImageFile(data, kept_axes(axes, array.shape), str(unit) if unit else None)


def _with_own_attributes(file: ImageFile, array: AnyArray) -> ImageFile:
    """Add what the writer kept because OME-Zarr has no field for it."""
    own = cast(dict[str, Any], array.attrs.get("deflou", {}))
    steps = {letter: Step(*size) for letter, size in own.get("steps", {}).items()}
    stated = own.get("acquisition")
    return replace(
        file,
        steps=steps | file.steps,
        origin=own.get("origin", {}) | file.origin,
        acquisition=Acquisition.from_text(stated) if stated else file.acquisition,
        description=own.get("description", ""),
    )


def _part(array: AnyArray, index: Index) -> Array:
    return np.asarray(array[index])


class ZarrWriter(Writer):
    """OME-Zarr 0.5 where the axes allow it, else a plain array. A folder lists the pieces done."""

    resumable = True

    def start(self) -> None:
        layer = self.contents.layers[0]
        self.progress = self.path / f"done-{self.contents.identity}"
        self.axes = layer.like.axes
        if "Z" not in self.axes:  # the last unnamed axis is depth
            self.axes = "Z".join(self.axes.rsplit("Q", 1))
        self.ome = len(self.axes) > 1 and len(set(self.axes) & set(ngff.KINDS)) == len(self.axes)
        self.reordering = Reordering(tuple(range(len(self.axes))))
        if self.ome:
            self.reordering = Reordering.of(self.axes, "".join(ngff.KINDS))
        self.limits = 0.0, 0.0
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
            shape=self.reordering.moved(layer.shape),
            dtype=layer.dtype,
            chunks=self.reordering.moved(self.contents.chunks or layer.shape),
            fill_value=float("nan"),
            dimension_names=self.reordering.moved(self.axes.lower()) if self.ome else None,
        )

    def write(self, layer: int, index: Index, values: Array) -> None:
        place, part = self.reordering.part(index, values)
        self.array[place] = part
        finite = values[np.isfinite(values)]
        low, high = self.limits
        self.limits = float(finite.min(initial=low)), float(finite.max(initial=high))

    def record(self, piece: int) -> None:
        (self.progress / str(piece)).touch()

    def finish(self) -> None:
        like = self.contents.layers[0].like
        own: dict[str, Any] = {"steps": like.steps, "origin": like.origin}
        header = "" if like.header is None else like.header.tostring("\n", padding=False)
        own["description"] = like.description or header
        own["acquisition"] = like.acquisition.as_text() if like.acquisition else None
        self.array.attrs.update(
            axes="".join(self.reordering.moved(like.axes)),
            unit=like.unit,
            notes=list(self.contents.notes),
            deflou=self.contents.provenance.entries | own,
        )
        if self.ome:
            letters = "".join(self.reordering.moved(self.axes))
            group = zarr.open_group(self.path, mode="a")
            group.attrs["ome"] = ngff.attributes_for(like, letters, self.limits)
        shutil.rmtree(self.progress)
