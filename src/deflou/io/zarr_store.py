"""Zarr arrays and OME-Zarr images."""

import shutil
from pathlib import Path
from typing import Any

import zarr

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io.image_file import ImageFile, kept_axes, plain_axes, values
from deflou.io.output import Writer
from deflou.io.units import step

_KINDS = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_UNITS = {"um": "micrometer", "s": "second"}


def load(path: Path, hdu: int | str | None) -> ImageFile:
    node: Any = zarr.open(path, mode="r", path=None if hdu is None else str(hdu))
    axes, steps = "", {}
    if isinstance(node, zarr.Group):
        attributes: Any = dict(node.attrs)
        if not (images := attributes.get("ome", attributes).get("multiscales")):
            raise InputError(
                f"choose one of its arrays with --hdu or FILE[NAME]: {', '.join(node)}"
            )
        finest, described = images[0]["datasets"][0], images[0].get("axes", "tczyx")
        described = [{"name": a} if isinstance(a, str) else a for a in described]
        axes = "".join(a["name"].upper() if a["name"].upper() in _KINDS else "Q" for a in described)
        scale = finest.get("coordinateTransformations", [{}])[0].get("scale", ())
        steps = {
            a: step(size, d.get("unit")) for a, d, size in zip(axes, described, scale, strict=False)
        }
        node = node[finest["path"]]
    axes = kept_axes(axes or node.attrs.get("axes") or plain_axes(node.ndim), node.shape)
    data = values(path, node.shape, lambda: node[...], node.__getitem__)
    return ImageFile(
        data, axes, node.attrs.get("unit"), {a: size for a, size in steps.items() if size}
    )


class ZarrWriter(Writer):
    """OME-Zarr 0.5 where the axes allow it, else a plain array. A folder lists the pieces done."""

    resumable = True

    def start(self) -> None:
        layer, self.progress = self.contents.layers[0], self.path / f"done-{self.contents.identity}"
        self.axes = (
            layer.like.axes if "Z" in layer.like.axes else "Z".join(layer.like.axes.rsplit("Q", 1))
        )
        self.ome = len(self.axes) > 1 and self.axes == "".join(a for a in _KINDS if a in self.axes)
        if self.path.exists() and not self.progress.exists():
            if not any(self.path.glob("done-*")):
                raise InputError(f"{self.path} is in the way, and is not an unfinished run")
            shutil.rmtree(self.path)  # of other data or options
        self.progress.mkdir(parents=True, exist_ok=True)
        self.done = {int(marker.name) for marker in self.progress.iterdir()}
        if self.done:
            self.notes.append(f"The run was resumed, with {len(self.done)} tiles already done.")
        self.array: Any = zarr.open_array(
            self.path / "0" if self.ome else self.path,
            mode="a",
            shape=layer.shape,
            dtype=layer.dtype,
            chunks=self.contents.chunks or layer.shape,
            fill_value=float("nan"),
            dimension_names=list(self.axes.lower()) if self.ome else None,
        )

    def write(self, layer: int, index: Any, values: Array) -> None:
        self.array[index] = values

    def record(self, piece: int) -> None:
        (self.progress / str(piece)).touch()

    def finish(self) -> None:
        like = self.contents.layers[0].like
        self.array.attrs.update(
            {"axes": like.axes, "unit": like.unit, "notes": [*self.contents.notes]}
        )
        if self.ome:
            sizes = {
                a: (size, _UNITS[unit]) for a, (size, unit) in like.steps.items() if unit in _UNITS
            }
            axes = [
                {"name": a.lower(), "type": _KINDS[a]}
                | ({"unit": sizes[a][1]} if a in sizes else {})
                for a in self.axes
            ]
            scale = {"type": "scale", "scale": [sizes.get(a, [1.0])[0] for a in self.axes]}
            image: Any = {
                "axes": axes,
                "datasets": [{"path": "0", "coordinateTransformations": [scale]}],
            }
            zarr.open_group(self.path, mode="a").attrs["ome"] = {
                "version": "0.5",
                "multiscales": [image],
            }
        shutil.rmtree(self.progress)
