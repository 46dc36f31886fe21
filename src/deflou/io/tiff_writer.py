"""Write TIFF: in ImageJ's own layout where that can hold the image, and otherwise in OME's."""

from math import prod
from typing import Any

import numpy as np
import tifffile

from deflou.core.arrays import Array, Index, Shape
from deflou.core.errors import InputError
from deflou.io import imagej, ome_xml
from deflou.io.image_file import ImageFile
from deflou.io.output import Writer, reserve, write_into
from deflou.io.reordering import Reordering

_BIG = 3 << 30  # bytes, from which offsets of 32 bits may not do
_NO_DATA = (42113, "s", 0, "0", True)  # GDAL's tag for the stored value that means none


class TiffWriter(Writer):
    @classmethod
    def check(cls, like: ImageFile) -> None:
        axes = _named(like.axes)
        if "Q" in axes or "X" not in axes or not {"Y", "Z"} & set(axes):
            raise InputError(f"a TIFF cannot hold the axes {like.axes}; write .fits, .zarr or .npy")

    def start(self) -> None:
        layer = self.contents.layers[0]
        like, named = layer.like, _named(layer.like.axes)
        middle = "".join(letter for letter in named if letter in "TZC")
        self.reordering = Reordering.of(named, f"P{middle}YXS")
        self.shape = shape = self.reordering.moved(layer.shape)
        axes = "".join(self.reordering.moved(named))
        if "Y" not in axes:  # sections along X and Z are stacks of single rows
            place = axes.index("X")
            shape, axes = (*shape[:place], 1, *shape[place:]), axes.replace("X", "YX")
        size = prod(shape) * layer.dtype.itemsize
        reserve(self.path, size)
        sizes = {letter: step.size for letter, step in like.steps.items()}
        offsets = tifffile.imwrite(
            self.path,
            shape=shape,
            dtype=layer.dtype,
            bigtiff=size > _BIG,
            photometric="rgb" if axes.endswith("S") and shape[-1] == 3 else "minisblack",
            planarconfig="contig" if axes.endswith("S") else None,
            resolution=(1 / sizes.get("X", 1), 1 / sizes.get("Y", 1)),
            resolutionunit="none",
            extratags=[_NO_DATA] if self.contents.scale else [],
            returnoffset=True,
            **self._description(shape, axes, size > _BIG),
        )
        assert offsets is not None
        self.offset, _ = offsets
        if like.header is not None and "CTYPE1" in like.header:
            self.notes.append(
                "A TIFF holds the FITS header as text only: "
                "write .fits to keep the coordinates in use."
            )

    def _description(self, shape: Shape, axes: str, big: bool) -> dict[str, Any]:
        """Return tifffile's arguments for the layout that suits."""
        like, dtype = self.contents.layers[0].like, self.contents.layers[0].dtype
        header = "" if like.header is None else like.header.tostring("\n", padding=False)
        lines = "\n".join(filter(None, [like.description, *self.contents.history, header]))
        text = "".join(c for c in lines if c.isprintable() or c in "\n\t")
        scale = self.contents.scale
        in_order = axes == "".join(letter for letter in "TZCYX" if letter in axes)
        if in_order and dtype != np.float64 and not big and ".ome." not in self.name.lower():
            stated = imagej.metadata_for(like, shape, axes, text)
            if scale:
                stated = {"cf": 0, "c0": scale.offset, "c1": scale.slope} | stated
                stated.setdefault("vunit", imagej.NO_UNIT)
            return {"imagej": True, "metadata": stated}
        own = {key: repr(value) for key, value in scale._asdict().items()} if scale else {}
        xml = ome_xml.document(like, shape, axes, dtype, text, own)
        return {"description": xml, "metadata": None, "ome": False}

    def write(self, layer: int, index: Index, values: Array) -> None:
        dtype = self.contents.layers[0].dtype
        write_into(self.path, self.offset, dtype, self.shape, *self.reordering.part(index, values))


def _named(axes: str) -> str:
    """Planes of colour are channels, and unnamed axes take the free names, depth first.

    Of two axes of channels or of times, the first becomes one of separate images.
    """
    axes = axes[:-1].replace("S", "C") + axes[-1:]
    for letter in "ZTC":
        if letter not in axes:
            axes = letter.join(axes.rsplit("Q", 1))
    for letter in "TC":
        axes = axes.replace(letter, "P", max(axes.count(letter) - 1, 0))
    return axes
