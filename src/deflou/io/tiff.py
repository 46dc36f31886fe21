"""TIFF, with the axes and voxel sizes of ImageJ and OME."""

import logging
from collections.abc import Sequence
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
import tifffile

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io.image_file import ImageFile, kept_axes, values
from deflou.io.output import Writer, reserve, write_into
from deflou.io.units import Step, step

logging.getLogger("tifffile").addHandler(logging.NullHandler())
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
# For each orientation: whether to transpose, then the direction of the rows and of the columns.
_UPRIGHT = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}


def _mapped(path: Path, series: int, index: Index) -> Array:
    return tifffile.memmap(path, series=series, mode="r")[index]


def _decoded(path: Path, series: int, index: Index) -> Array:
    return tifffile.imread(path, series=series, level=0, selection=index)


def load(path: Path, hdu: int | str | None) -> ImageFile:
    with tifffile.TiffFile(path) as tiff:
        full = [i for i, s in enumerate(tiff.series) if not s.keyframe.is_reduced]
        paged = len(full) == len(tiff.pages) > 1 and len({tiff.series[i].shape for i in full}) == 1
        if hdu is None and paged and not tiff.is_ome:  # a stack that was saved plane by plane
            first = tiff.series[0]
            data = values(path, (len(full), *first.shape), lambda: tiff.asarray(key=slice(None)))
            return ImageFile(data, "Q" + kept_axes(first.axes, first.shape))
        matches = full if hdu is None else [i for i in full if str(i) == str(hdu)]
        if len(matches) != 1:
            choices = "; ".join(f"{i} {tiff.series[i].shape}" for i in full)
            raise InputError(f"choose one of its images with --hdu or FILE[N]: {choices}")
        return _series(tiff, path, matches[0])


def _series(tiff: tifffile.TiffFile, path: Path, number: int) -> ImageFile:
    series, page = tiff.series[number], tiff.series[number].keyframe
    planes = prod(series.shape[: series.axes.index("Y")])
    if planes < (tiff.imagej_metadata or {}).get("images", 1):
        raise InputError("the file is cut short")
    axes = "".join(a if a in "XYZTCS" else "Q" for a in kept_axes(series.axes, series.shape))
    # ImageJ's lookup tables only colour the display. A missing tag reads as min-is-white.
    is_plain = not (tiff.is_imagej or tiff.is_ome)
    photometric = page.tags.valueof("PhotometricInterpretation") if is_plain else None
    palette = photometric == tifffile.PHOTOMETRIC.PALETTE
    inverted = photometric == tifffile.PHOTOMETRIC.MINISWHITE and series.dtype.kind in "bu"
    has_alpha = any(x in _ALPHA for x in page.extrasamples)
    turn = _UPRIGHT.get(page.tags.valueof("Orientation"))
    part = partial(_decoded if series.dataoffset is None else _mapped, path, number)
    as_stored = not (palette or inverted or has_alpha or turn)
    data = values(path, series.shape, series.asarray, part if as_stored else None)
    alpha = None
    if turn and "Y" in axes and "X" in axes:
        y, x = axes.index("Y"), axes.index("X")
        reversed_axes = tuple(a for a, sign in zip((y, x), turn[1:], strict=True) if sign < 0)
        data = np.flip(data.swapaxes(y, x) if turn[0] else data, reversed_axes)
    if palette:
        assert page.colormap is not None
        colours = (page.colormap >> 8).astype(np.uint8).T
        data = colours[data.astype(int)]
        axes += "S"
    elif has_alpha:
        alpha = data.take(-1, axes.index("S"))
        data = np.delete(data, -1, axes.index("S"))
        axes = kept_axes(axes, data.shape)
        data = data.squeeze()
    if inverted:
        data = ~data if data.dtype == bool else (1 << page.bitspersample) - 1 - data
    return ImageFile(data, axes, steps=_steps(tiff, page, number), alpha=alpha)


def _steps(tiff: tifffile.TiffFile, page: tifffile.TiffPage, number: int) -> dict[str, Step]:
    """A plain TIFF's resolution is for printing, and says nothing of the sample."""
    found = {}
    if tiff.ome_metadata:
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (images[number] if isinstance(images, list) else images)["Pixels"]
        keys = {a: (f"PhysicalSize{a}", "um") for a in "XYZ"} | {"T": ("TimeIncrement", "s")}
        found = {
            a: step(pixels.get(k), pixels.get(k + "Unit", unit)) for a, (k, unit) in keys.items()
        }
    elif stated := tiff.imagej_metadata:
        unit = stated.get("unit")
        found = {a: step(r and 1 / r, unit) for a, r in zip("XY", page.resolution, strict=True)}
        found["Z"] = step(stated.get("spacing"), stated.get("zunit", unit))
        found["T"] = step(stated.get("finterval"), stated.get("tunit", "s"))
    return {letter: size for letter, size in found.items() if size}


class TiffWriter(Writer):
    """ImageJ's own layout where that can hold the image, and otherwise OME's."""

    @classmethod
    def check(cls, like: ImageFile) -> None:
        axes = _named(like.axes)
        if "Q" in axes or not axes.removesuffix("S").endswith("YX"):
            raise InputError(f"a TIFF cannot hold the axes {like.axes}; write .fits, .zarr or .npy")

    def start(self) -> None:
        layer = self.contents.layers[0]
        like = layer.like
        size = prod(layer.shape) * layer.dtype.itemsize
        axes = _named(layer.like.axes)
        reserve(self.path, size)
        big = size > 3 << 30
        sizes = {a: s for a, (s, _) in like.steps.items()}
        ordered = axes == "".join(a for a in "TZCYX" if a in axes)
        imagej = (
            ordered and layer.dtype == np.float32 and not big and ".ome." not in self.name.lower()
        )
        stated = _metadata(like, self.contents.history, imagej)
        rgb = axes.endswith("S") and layer.shape[-1] == 3
        place = tifffile.imwrite(
            self.path,
            shape=layer.shape,
            dtype=layer.dtype,
            imagej=imagej,
            ome=not imagej,
            bigtiff=big,
            photometric="rgb" if rgb else "minisblack",
            planarconfig="contig" if axes.endswith("S") else None,
            resolution=(1 / sizes["X"], 1 / sizes.get("Y", sizes["X"])) if "X" in sizes else None,
            resolutionunit="none",
            metadata={"axes": axes} | stated,
            returnoffset=True,
        )
        assert place is not None
        self.offset, _ = place
        if like.header is not None and "CTYPE1" in like.header:
            self.notes.append(
                "A TIFF holds the FITS header as text only: "
                "write .fits to keep the coordinates in use."
            )

    def write(self, layer: int, index: Index, values: Array) -> None:
        own = self.contents.layers[0]
        write_into(self.path, self.offset, own.dtype, own.shape, index, values)


def _metadata(like: ImageFile, notes: Sequence[str], imagej: bool) -> dict[str, object]:
    header = "" if like.header is None else like.header.tostring("\n", padding=False)
    text = "".join(c for c in "\n".join([*notes, header]) if c.isprintable() or c == "\n")
    sizes = {letter: size for letter, (size, _) in like.steps.items()}
    depth, interval = sizes.get("Z"), sizes.get("T")
    unit = like.steps["X"].unit if "X" in like.steps else None
    stated: dict[str, object]
    if imagej:
        stated = {"Info": text, "unit": unit, "spacing": depth, "finterval": interval}
    else:
        stated = {f"PhysicalSize{a}": s for a, (s, unit) in like.steps.items() if unit == "um"}
        stated |= {"Description": text, "TimeIncrement": interval}
    return {key: value for key, value in stated.items() if value}


def _named(axes: str) -> str:
    """Planes of colour are channels, and unnamed axes take the free names, depth first."""
    axes = axes[:-1].replace("S", "C") + axes[-1]
    for letter in "ZTC":
        if letter not in axes:
            axes = letter.join(axes.rsplit("Q", 1))
    return axes
