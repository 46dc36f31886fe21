"""A camera's picture is blurred in linear light, so it is restored there and encoded again."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io.encoding import Encoding
from deflou.measurement.pixels import Image, Pixels
from deflou.restoration.piece import Layer


@dataclass(frozen=True, eq=False)
class LinearLight:
    """A picture as its file stores it."""

    picture: Image
    encoding: Encoding

    @property
    def is_quantised(self) -> bool:
        """Whether `image` has the variance of the file's rounding, as the user gave none."""
        return self.picture.pixels.uncertainty is None

    @property
    def note(self) -> str:
        """What is done, in a sentence."""
        return (
            f"The picture was restored in linear light, and is written in {self.encoding} again; "
            "--linear takes its values as they are."
        )

    @property
    def image(self) -> Image:
        """The picture in linear light, with noise that is even among the stored values."""
        pixels, encoding = self.picture.pixels, self.encoding
        if pixels.background is not None or pixels.exposure is not None:
            raise InputError(
                f"its values are stored in {encoding}, and --background and --exposure need linear "
                "ones; pass --linear if they are"
            )
        stored = self._stored
        variance = np.array(encoding.rounding, np.float32)
        if pixels.uncertainty is not None:
            variance = np.asarray(pixels.uncertainty, np.float32) ** pixels.exponent
        level = ndimage.uniform_filter(stored, 3, np.float32, axes=(0, 1))
        top = encoding.top if pixels.saturation is None else pixels.saturation
        saturation = np.broadcast_to(encoding.light(cast(Array, top)), stored.shape)
        light = encoding.light(stored)
        linear = Pixels(light, pixels.mask, variance * encoding.step(level) ** 2, saturation)
        return replace(self.picture, pixels=linear)

    def encoded(self, layers: dict[Layer, Array], index: Index) -> dict[Layer, Array]:
        """Return the layers of a part of the result, among stored values."""
        stored, image = self.encoding.stored, layers[Layer.IMAGE]
        result = layers | {Layer.IMAGE: stored(image)}
        if (std := layers.get(Layer.STD)) is not None:
            result[Layer.STD] = (stored(image + std) - stored(image - std)) / 2
        if (residual := layers.get(Layer.RESIDUAL)) is not None:
            data = self._stored[index]
            result[Layer.RESIDUAL] = data - stored(self.encoding.light(data) - residual)
        return result

    @property
    def _stored(self) -> Array:
        return np.asarray(self.picture.pixels.data)
