"""PNG and JPEG. The values are the stored ones, and their `Encoding` comes with them."""

import io
import zlib
from pathlib import Path
from typing import ClassVar

import imagecodecs
import numpy as np
from PIL import Image, ImageCms, ImageOps, JpegImagePlugin, PngImagePlugin

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io.encoding import Encoding, jpeg_rounding
from deflou.io.image_file import ImageFile, kept_axes, require_size
from deflou.io.output import Writer

_QUALITY = 95
_LARGEST_JPEG = 65500  # pixels along a side
_PNG_HEADER = 33  # bytes, after which the chunks on colour stand


def load(path: Path, hdu: int | str | None) -> ImageFile:
    with Image.open(path, formats=("PNG", "JPEG")) as image:
        require_size(image.size)
        profile = image.info.get("icc_profile") if image.mode != "CMYK" else None
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            upright = ImageOps.exif_transpose(image)
            mode = "L" if image.mode == "L" else "RGB"
            data, exif = np.array(upright.convert(mode)), upright.info.get("exif")
            planes = np.atleast_3d(np.array(image.convert("L" if mode == "L" else "YCbCr")))
            rounding = jpeg_rounding(planes, image.quantization)
            encoding: Encoding | None = Encoding(255, rounding=rounding)
        else:  # Pillow would read 16-bit colour as 8-bit
            data, exif = imagecodecs.png_decode(path.read_bytes()), None
            encoding = _declared(image, int(np.iinfo(data.dtype).max))
    data, alpha = np.atleast_3d(data), None
    if data.shape[-1] in (2, 4):
        data, alpha = data[..., :-1], data[..., -1]
    display = {"picture": {"icc_profile": profile, "exif": exif or b""}}
    axes = kept_axes("YXS", data.shape)
    return ImageFile(data.squeeze(), axes, alpha=alpha, display=display, encoding=encoding)


def _declared(png: Image.Image, top: int) -> Encoding | None:
    """A profile goes before the chunk sRGB, and that before a gamma."""
    if profile := png.info.get("icc_profile"):
        name = ImageCms.getProfileDescription(io.BytesIO(profile)).lower()
        if "linear" not in name and ("srgb" in name or "display p3" in name):
            return Encoding(top)
    if "srgb" in png.info:
        return Encoding(top)
    gamma = png.info.get("gamma")
    return Encoding(top, gamma) if gamma and abs(gamma - 1) > 0.01 else None


class _PictureWriter(Writer):
    """Whole numbers of the input's depth. Values beyond that range are refused, unless `clip`."""

    kind: ClassVar[str]
    depths: ClassVar[tuple[int, ...]]

    @classmethod
    def check(cls, like: ImageFile) -> None:
        grey, colour = like.axes == "YX", like.axes == "YXS" and like.data.shape[-1] == 3
        if like.data.dtype not in [f"uint{bits}" for bits in cls.depths] or not (grey or colour):
            depths = " or ".join(f"{bits}-bit" for bits in cls.depths)
            raise InputError(
                f"a {cls.kind} holds only {depths} pictures, which this is not; write .tif or .fits"
            )

    def start(self) -> None:
        self.values = np.empty(self.contents.layers[0].shape, np.float32)

    def write(self, layer: int, index: Index, values: Array) -> None:
        self.values[index] = values

    def finish(self) -> None:
        like = self.contents.layers[0].like
        rounded = np.rint(self.values)
        top = np.iinfo(like.data.dtype).max
        kept = np.clip(np.nan_to_num(rounded), 0, top)
        if lost := np.count_nonzero(kept != rounded):
            if not self.contents.clip:
                raise InputError(
                    f"{lost:,} values lie outside the 0 to {top} that {self.name} can hold; "
                    "write .tif to keep them, or pass --clip"
                )
            self.notes.append(f"{lost:,} values were clipped to the range 0 to {top}.")
        self.notes.append(f"The values were rounded to whole numbers, as a {self.kind} requires.")
        self._save(kept.astype(like.data.dtype), like)

    def _save(self, values: Array, like: ImageFile) -> None:
        raise NotImplementedError


class PngWriter(_PictureWriter):
    """It declares the input's curve and colour profile."""

    kind, depths = "PNG", (8, 16)

    def _save(self, values: Array, like: ImageFile) -> None:
        layers = values if like.alpha is None else np.dstack([values, like.alpha])
        content, encoding = imagecodecs.png_encode(layers), like.encoding
        profile = like.display.get("picture", {}).get("icc_profile")
        with self.path.open("wb") as file:
            file.write(content[:_PNG_HEADER])
            if profile:
                PngImagePlugin.putchunk(file, b"iCCP", b"ICC profile\0\0", zlib.compress(profile))
            elif encoding is not None and encoding.gamma is None:
                PngImagePlugin.putchunk(file, b"sRGB", b"\0")
            if encoding is not None and encoding.gamma is not None:
                PngImagePlugin.putchunk(file, b"gAMA", round(1e5 * encoding.gamma).to_bytes(4))
            file.write(content[_PNG_HEADER:])


class JpegWriter(_PictureWriter):
    """It keeps a JPEG's colour profile and Exif."""

    kind, depths = "JPEG", (8,)

    @classmethod
    def check(cls, like: ImageFile) -> None:
        super().check(like)
        if max(like.data.shape) > _LARGEST_JPEG:
            raise InputError(f"a JPEG is at most {_LARGEST_JPEG:,} pixels wide; write .png or .tif")

    def _save(self, values: Array, like: ImageFile) -> None:
        kept = like.display.get("picture", {})
        Image.fromarray(values).save(self.path, "JPEG", quality=_QUALITY, subsampling=0, **kept)
        self.notes.append(f"The JPEG has a quality of {_QUALITY}, and loses a little detail.")
