"""An opened image, and the PSF that each of its bands gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io import ImageFile
from deflou.io.units import Step
from deflou.measurement.blurs import PsfLike, PsfsLike
from deflou.measurement.inputs import require_no_colours
from deflou.measurement.pixels import Image
from deflou.pipeline.linear_light import LinearLight
from deflou.pipeline.microscope import Microscope, is_microscope
from deflou.psf import Grid, Stars, Transfer
from deflou.psf.prepare import Oversampling

#: A PSF as it was given: a file, a transfer function, a grid, listed stars, or a word.
GivenPsf = ImageFile | Transfer | Grid | Stars | str
_UNKNOWN_STEP = Step(1.0, "")


@dataclass(frozen=True, eq=False)
class Opened:
    """An image with its PSFs as given. The scene's unit is the file's, over any exposure's."""

    file: ImageFile
    image: Image
    blurs: list[GivenPsf]
    stated_oversampling: Sequence[float] | None
    notes: list[str]
    scene_unit: str | None
    psf_texts: Sequence[str]
    may_be_colours: bool = False
    light: LinearLight | None = None

    @property
    def psf_names(self) -> Sequence[str]:
        """The PSFs' files or formulas."""
        names = [name for name, _ in self._per_channel] or map(str, self._beams)
        return list(dict.fromkeys(names))

    @property
    def _beams(self) -> list[PsfLike]:
        return list(self.file.beams or filter(None, [self.file.beam]))

    @cached_property
    def _per_channel(self) -> list[tuple[str, GivenPsf]]:
        """The PSFs with their names; a microscope's is completed for each channel."""
        given = list(zip(self.psf_texts, self.blurs, strict=True))
        count = self.file.length("C") if self._colour_axis is not None else 1
        if not any(map(is_microscope, self.blurs)) or (count > 1 and len(given) not in (1, count)):
            return given
        microscope = Microscope(self.file, self.band_axes, self.image.band_shape)
        found = []
        for number, (text, blur) in enumerate(given * (count if len(given) == 1 else 1)):
            found.append(
                microscope.completed(text, number % count) if is_microscope(blur) else (text, blur)
            )
            if (formula := found[-1][0]) != text:
                channel = f"Channel {number}: " if count > 1 else ""
                self.notes.append(f"{channel}With the file's optics, the PSF is {formula}.")
        return given if all(each in given for each in found) else found

    @property
    def _colour_axis(self) -> int | None:
        """The place of the file's axis C among the axes that are not blurred."""
        axis = self.file.axes.rfind("C")
        return self.image.channel_axes.index(axis) if axis in self.image.channel_axes else None

    def psfs(self) -> list[PsfLike]:
        """Return the PSFs given, or else the header's beam."""
        if self.blurs:
            if self.may_be_colours:
                require_no_colours(self.image, self.blurs[0], "--channel-axis", "none")
            if self.file.own_psf in self.psf_texts:
                self.notes.append("The file's own PSF was used.")
            blurs = (blur for _, blur in self._per_channel)
            return [_channels_first(b) if isinstance(b, ImageFile) else b for b in blurs]
        if not self._beams:
            raise InputError(
                "a PSF is needed, as the file states no beam: pass --psf with a file, "
                "a family such as gaussian, stars, blind, or none"
            )
        if self.file.beams:
            self.notes.append("Each plane's PSF is its beam in the file's table.")
        else:
            self.notes.append(f"The PSF is the header's beam, {self.file.beam}.")
        return self._beams

    def psf(self) -> PsfsLike:
        """Return one for all channels, or a list with one for each."""
        psfs = self.psfs()
        if len(psfs) > 1 and not self.image.channel_axes:
            raise InputError(f"there are {len(psfs)} PSFs, but the image has one channel")
        axis, shape = self._colour_axis, self.image.channel_shape
        if axis is not None and 1 < len(psfs) == shape[axis]:
            return [psfs[place[axis]] for place in np.ndindex(shape)]
        return psfs[0] if len(psfs) == 1 else psfs

    @property
    def band_axes(self) -> str:
        """The letters of the axes that are no channels."""
        spatial = [a for i, a in enumerate(self.file.axes) if i not in self.image.channel_axes]
        return "".join(spatial).replace("Q", "Z")

    @property
    def voxel(self) -> list[float]:
        """The lengths of a pixel's sides; all 1, unless the file states each in one unit."""
        steps = [self.file.steps.get(letter, _UNKNOWN_STEP) for letter in self.band_axes]
        have_one_unit = len({step.unit for step in steps}) == 1
        return [step.size if have_one_unit else 1.0 for step in steps]

    @property
    def oversampling(self) -> Oversampling:
        """The PSFs' oversampling as stated, or else from the pixel sizes."""
        if self.stated_oversampling is not None:
            return self.stated_oversampling
        letters = self.band_axes
        files = [blur for _, blur in self._per_channel if isinstance(blur, ImageFile)]
        found = {tuple(_ratio(self.file, psf, letter) for letter in letters) for psf in files}
        if len(found) > 1:
            raise InputError("the PSF files differ in their pixel sizes; bring them to one")
        return found.pop() if found else 1


def grey(file: ImageFile) -> Array:
    """Return the values; of one colour, if a grey picture was saved in three equal ones."""
    if "S" in file.axes and isinstance(file.data, np.ndarray):
        planes = np.moveaxis(file.data, file.axes.index("S"), 0)
        if (planes == planes[0]).all():
            return planes[0, ...]
    return file.data


def _ratio(image: ImageFile, psf: ImageFile, letter: str) -> float:
    ours, theirs = (file.steps.get(letter, _UNKNOWN_STEP) for file in (image, psf))
    ratio = ours.size / theirs.size
    return ratio if ours.unit == theirs.unit and abs(ratio - 1) > 0.005 else 1.0


def _channels_first(file: ImageFile) -> Array:
    values = grey(file)
    axes = file.channel_axes if values is file.data else ()
    return np.moveaxis(values, axes, range(len(axes)))
