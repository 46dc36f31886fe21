"""PNG and JPEG. The values are the stored ones: no gamma is undone."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageOps

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io.image_file import ImageFile, kept_axes, require_size
from deflou.io.output import Writer


def load(path: Path, hdu: int | str | None) -> ImageFile:
    with Image.open(path, formats=("PNG", "JPEG")) as image:
        require_size(image.size)
        if image.format == "PNG":  # Pillow would read 16-bit colour as 8-bit
            data = imagecodecs.png_decode(path.read_bytes())
        else:
            data = np.array(
                ImageOps.exif_transpose(image).convert("L" if image.mode == "L" else "RGB")
            )
    data, alpha = np.atleast_3d(data), None
    if data.shape[-1] in (2, 4):
        data, alpha = data[..., :-1], data[..., -1]
    return ImageFile(data.squeeze(), kept_axes("YXS", data.shape), alpha=alpha)


class PngWriter(Writer):
    """Whole numbers of the input's depth. Values beyond that range are refused, unless `clip`."""

    @classmethod
    def check(cls, like: ImageFile) -> None:
        grey, colour = like.axes == "YX", like.axes == "YXS" and like.data.shape[-1] == 3
        if like.data.dtype not in (np.uint8, np.uint16) or not (grey or colour):
            raise InputError(
                "a PNG holds only 8-bit or 16-bit pictures, which this is not; write .tif or .fits"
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
        self.notes.append("The values were rounded to whole numbers, as a PNG requires.")
        layers = kept if like.alpha is None else np.dstack([kept, like.alpha])
        self.path.write_bytes(imagecodecs.png_encode(layers.astype(like.data.dtype)))
