"""From an image layer to a restoration, and back to layers. Nothing here needs Qt."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.layers import Image

from deflou.core.arrays import Array
from deflou.core.remarks import collecting
from deflou.io import ImageFile
from deflou.io.units import Step, step
from deflou.measurement.inputs import NOT_SPACE, checked_image
from deflou.pipeline.opened import Opened
from deflou.report.figures import limits
from deflou.restoration.job import Job
from deflou.restoration.result import Restoration
from deflou.restoration.settings import Settings

_PLACEMENT = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")


def steps_of(layer: Image) -> dict[str, Step]:
    """Return the voxel's sides. Those without a length are in the unit ``pixel``, as in napari."""
    found = {}
    for letter, size, unit in zip("XYZ", layer.scale[::-1], layer.units[::-1], strict=False):
        found[letter] = step(abs(size), str(unit)) or Step(float(abs(size)), "pixel")
    return found


def may_have_depth(layer: Image) -> bool:
    """Say whether an axis comes before y that is called neither time nor channels."""
    if layer.ndim < 3:
        return False
    return layer.axis_labels[-3].lower() not in NOT_SPACE and steps_of(layer)["Z"].unit != "s"


def file_of(layer: Image, has_depth: bool) -> ImageFile:
    """Describe the layer's finest level. Axes before its space hold separate images."""
    space = "ZYX" if has_depth and layer.ndim > 2 else "YX"
    axes = space.rjust(layer.ndim, "P") + ("S" if layer.rgb else "")
    data = layer.data[0] if layer.multiscale else layer.data
    if layer.rgb:  # a fourth plane is opacity
        data = data[..., :3]
    steps = {letter: size for letter, size in steps_of(layer).items() if letter in space}
    return ImageFile(data, axes, steps=steps)


@dataclass(frozen=True, eq=False)
class Restored:
    """The result, and the sentences that tell of it."""

    image: Array
    std: Array
    notes: list[str]
    is_colour: bool

    def layers(self, source: Image) -> list[Image]:
        """Return the uncertainty and the image, which lie exactly where their source does."""
        shared: dict[str, Any] = {key: getattr(source, key) for key in _PLACEMENT}
        shared |= {"rgb": self.is_colour, "metadata": {"deflou": self.notes}}
        std = Image(self.std, name=f"{source.name} std", visible=False, **shared)
        look = {"colormap": source.colormap, "blending": source.blending}
        image = Image(self.image, name=f"{source.name} restored", **look, **shared)
        std.contrast_limits = limits(self.std)
        image.contrast_limits = source.contrast_limits if self.is_colour else limits(self.image)
        return [std, image]


def restored(file: ImageFile, psf: ImageFile | str) -> Restored:
    """Restore an image as the command line does. A flat PSF takes each plane on its own."""
    file = replace(file, data=np.asanyarray(file.data))
    if isinstance(psf, ImageFile):
        psf = replace(psf, data=np.asarray(psf.data), steps=_comparable(psf.steps))
        if "Z" not in psf.axes:
            file = replace(file, axes=file.axes.replace("Z", "P"))
    image = checked_image(file.data, channel_axis=file.channel_axes)
    name = psf if isinstance(psf, str) else "a layer"
    opened = Opened(file, image, [psf], None, [], None, [name])
    with collecting() as remarks:
        job = Job.prepare(image, opened.psf(), opened.oversampling, Settings())
        result = Restoration.of(job)
        notes = [*job.notes, result.check().verdict]
        return Restored(result.image, result.std, [*remarks, *notes], "S" in file.axes)


def _comparable(steps: dict[str, Step]) -> dict[str, Step]:
    """A PSF whose scale was never set has the image's pixels."""
    return {} if set(steps.values()) == {Step(1.0, "pixel")} else steps
