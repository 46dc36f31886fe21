"""From the names of an image, its PSF, mask and uncertainty, to what the verbs take."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from deflou.core.errors import InputError
from deflou.io import ImageFile, open_image, read
from deflou.io.formats import split_hdu, suffix_of
from deflou.measurement.inputs import Image, checked_image
from deflou.psf import FAMILIES, Transfer


@dataclass(frozen=True)
class Sources:
    """Everything given beside the image. `uncertainty` maps a kind to a file or a number."""

    psfs: Sequence[str] = ()
    mask: str | None = None
    uncertainty: dict[str, str] = field(default_factory=dict)
    hdu: str | None = None
    channel_axis: Sequence[int] | None = None
    psf_oversampling: Sequence[float] | None = None
    transfer: bool = False

    @property
    def names(self) -> list[Any]:
        return [*self.psfs, self.mask, *self.uncertainty.values()]

    def open(self, name: str) -> "Opened":
        file, notes = open_image(name, self.hdu), []
        mask = file.mask if self.mask is None else grey(open_image(self.mask))
        uncertainty = {kind: _number_or_map(text) for kind, text in self.uncertainty.items()}
        if not uncertainty and file.uncertainty:
            uncertainty = file.uncertainty
            notes.append("The file's own uncertainty was used.")
        if file.mask is not None and self.mask is not None and mask.shape == file.mask.shape:
            mask = (mask[...] != 0) | (file.mask[...] != 0)
        blurs = [_psf(text, self.transfer) for text in self.psfs]
        axes = self._channel_axes(file, blurs, notes)
        image = checked_image(file.data, mask=mask, channel_axis=axes, **uncertainty)
        return Opened(file, image, blurs, self.psf_oversampling, notes)

    def _channel_axes(self, file: ImageFile, blurs: list[Any], notes: list[str]) -> Sequence[int]:
        if self.channel_axis is not None:
            return self.channel_axis
        axes = file.channel_axes
        depth = [i for i in range(len(file.axes)) if i not in axes and file.axes[i] not in "YX"]
        flat = all(
            len(b.axes) - len(b.channel_axes) == 2 if isinstance(b, ImageFile) else False
            for b in blurs
        )
        if depth and flat and (blurs or file.beam):
            notes.append("The PSF is flat, so each plane was taken on its own.")
            return sorted([*axes, *depth])
        return axes


@dataclass(frozen=True, eq=False)
class Opened:
    """An image with its PSFs as given: files, transfer functions, or the names of families."""

    file: ImageFile
    image: Image
    blurs: list[Any]
    stated_oversampling: Sequence[float] | None
    notes: list[str]

    @property
    def psfs(self) -> list[Any]:
        if not self.blurs:
            if self.file.beam is None:
                raise InputError(
                    "a PSF is needed, as the file states no beam: pass --psf with a file, "
                    "a family such as gaussian, or stars"
                )
            self.notes.append(f"The PSF is the header's beam, {self.file.beam}.")
            return [self.file.beam]
        return [_channels_first(b) if isinstance(b, ImageFile) else b for b in self.blurs]

    @property
    def psf(self) -> Any:
        """One for all channels, or a list with one for each."""
        psfs = self.psfs
        if len(psfs) > 1 and not self.image.channel_axes:
            raise InputError(f"there are {len(psfs)} PSFs, but the image has one channel")
        return psfs[0] if len(psfs) == 1 else psfs

    @property
    def oversampling(self) -> Any:
        """As stated, or else from the pixel sizes of the image and the PSF."""
        if self.stated_oversampling is not None:
            return self.stated_oversampling
        letters = [
            a.replace("Q", "Z")
            for i, a in enumerate(self.file.axes)
            if i not in self.image.channel_axes
        ]
        found = {
            tuple(_ratio(self.file, b, a) for a in letters)
            for b in self.blurs
            if isinstance(b, ImageFile)
        }
        if len(found) > 1:
            raise InputError("the PSF files differ in their pixel sizes; bring them to one")
        return found.pop() if found else 1


def _ratio(image: ImageFile, psf: ImageFile, letter: str) -> float:
    (ours, unit), (theirs, other) = (x.steps.get(letter, (1.0, "")) for x in (image, psf))
    return ours / theirs if unit == other and abs(ours / theirs - 1) > 0.005 else 1.0


def grey(file: ImageFile) -> Any:
    """The values; of one colour, if a grey picture was saved in three equal ones."""
    if "S" in file.axes and isinstance(file.data, np.ndarray):
        planes = np.moveaxis(file.data, file.axes.index("S"), 0)
        if (planes == planes[0]).all():
            return planes[0]
    return file.data


def _channels_first(file: ImageFile) -> Any:
    values = grey(file)
    axes = file.channel_axes if values is file.data else ()
    return np.moveaxis(values, axes, range(len(axes)))


def _psf(text: str, transfer: bool) -> Any:
    path = split_hdu(text)[0]
    if not suffix_of(path) and text.partition(":")[0].lower() in (*FAMILIES, "stars"):
        return text
    if not suffix_of(path) and not Path(text).exists():
        raise InputError(
            f"--psf must be a file, stars, or one of {', '.join(FAMILIES)}; got {text!r}"
        )
    return Transfer(read(text).data) if transfer else read(text)


def _number_or_map(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return open_image(text).data
