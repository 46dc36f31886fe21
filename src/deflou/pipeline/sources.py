"""From the names of an image, its PSF, mask and uncertainty, to what the verbs take."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io import ImageFile, open_image, read
from deflou.io.flags import Flags
from deflou.io.formats import split_hdu, suffix_of
from deflou.io.image_file import UncertaintyKind
from deflou.io.units import Step
from deflou.measurement.blurs import WORDS, PsfLike, PsfsLike
from deflou.measurement.inputs import checked_image
from deflou.measurement.pixels import Image
from deflou.psf import FAMILIES, Transfer
from deflou.psf.prepare import Oversampling

#: A PSF as it was given: a file, a transfer function, or a word.
GivenPsf = ImageFile | Transfer | str
_UNKNOWN_STEP = Step(1.0, "")


@dataclass(frozen=True)
class Sources:
    """Everything given beside the image. `uncertainty` maps a kind to a file or a number."""

    psfs: Sequence[str] = ()
    mask: str | None = None
    uncertainty: dict[UncertaintyKind, str] = field(default_factory=dict)
    hdu: str | None = None
    channel_axis: Sequence[int] | None = None
    psf_oversampling: Sequence[float] | None = None
    transfer: bool = False
    bad_bits: str | None = None
    saturation: float | None = None
    background: str | None = None
    exposure: str | None = None

    @property
    def names(self) -> list[str | None]:
        """Everything that may name a file."""
        return [*self.psfs, self.mask, *self.uncertainty.values(), self.background, self.exposure]

    @contextmanager
    def naming(self, *images: str) -> Iterator[None]:
        """Make a mistake within the block name the images, and the files that it speaks of."""
        roles: dict[str, Iterable[str | None]] = {
            "PSF": self.psfs,
            "mask": [self.mask],
            "uncertainty": self.uncertainty.values(),
            "background": [self.background],
            "exposure": [self.exposure],
        }
        try:
            yield
        except InputError as error:
            text = str(error)
            if text.startswith(("cannot read", "cannot write")):
                raise
            subject = ", ".join(images)
            for role, given in roles.items():
                files = [name for name in given if name and names_a_file(name)]
                if files and f"the {role}" in text:
                    subject += f", with the {role} {', '.join(files)}"
            raise InputError(f"{subject}: {text}") from None

    def open(self, name: str, flat_model: bool = False) -> Opened:
        """Open the image with its companions. `flat_model` says that a 2-D model will serve it."""
        file = open_image(name, self.hdu)
        notes = []
        uncertainty = {kind: _number_or_map(text) for kind, text in self.uncertainty.items()}
        if not uncertainty and file.uncertainty:
            uncertainty |= file.uncertainty
            notes.append("The file's own uncertainty was used.")
        blurs = [_psf(text, self.transfer) for text in self.psfs]
        flat = all(map(_is_flat, blurs)) if blurs else flat_model or file.beam is not None
        given_mask, own_mask = self._masks(file, notes)
        image = checked_image(
            file.data,
            mask=given_mask,
            saturation=file.saturation if self.saturation is None else self.saturation,
            background=None if self.background is None else _number_or_map(self.background),
            exposure=None if self.exposure is None else _number_or_map(self.exposure),
            variance=uncertainty.get("variance"),
            std=uncertainty.get("std"),
            inverse_variance=uncertainty.get("inverse_variance"),
            channel_axis=self._channel_axes(file, flat, notes),
        )
        unit = file.unit
        if self.exposure is not None:
            notes.append("The result is stated per unit of the exposure given.")
            unit = _per_exposure(unit, self.exposure)
        image = image.without(own_mask).on_sky(file.celestial)
        return Opened(file, image, blurs, self.psf_oversampling, notes, unit, self.psfs)

    def _masks(self, file: ImageFile, notes: list[str]) -> tuple[Array | None, Array | None]:
        """Return the bad pixels that were given, and the file's own."""
        given = None if self.mask is None else grey(open_image(self.mask))
        flags = file.flags
        if self.bad_bits is None:
            if flags is not None:
                notes.append(_on_flags(flags, flags.usual if flags.convention else None))
            return given, file.mask
        if flags is None:
            if given is None:
                raise InputError("--bad-bits needs a DQ or MASK extension of flags, or --mask")
            return Flags(given).mask(Flags(given).bits(self.bad_bits)), file.mask
        bits = flags.bits(self.bad_bits)
        notes.append(_on_flags(flags, bits))
        return given, file.bad_pixels(bits)

    def _channel_axes(self, file: ImageFile, flat: bool, notes: list[str]) -> Sequence[int]:
        if self.channel_axis is not None:
            return self.channel_axis
        axes = file.channel_axes
        depth = [i for i, letter in enumerate(file.axes) if i not in axes and letter not in "YX"]
        if depth and flat:
            notes.append("The PSF is flat, so each plane was taken on its own.")
            return sorted([*axes, *depth])
        return axes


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

    @property
    def psf_names(self) -> Sequence[str]:
        """The PSFs' files or formulas."""
        return self.psf_texts or [str(self.file.beam)]

    def psfs(self) -> list[PsfLike]:
        """Return the PSFs given, or else the header's beam."""
        if self.blurs:
            return [_channels_first(b) if isinstance(b, ImageFile) else b for b in self.blurs]
        if self.file.beam is None:
            raise InputError(
                "a PSF is needed, as the file states no beam: pass --psf with a file, "
                "a family such as gaussian, stars, or none"
            )
        self.notes.append(f"The PSF is the header's beam, {self.file.beam}.")
        return [self.file.beam]

    def psf(self) -> PsfsLike:
        """Return one for all channels, or a list with one for each."""
        psfs = self.psfs()
        if len(psfs) > 1 and not self.image.channel_axes:
            raise InputError(f"there are {len(psfs)} PSFs, but the image has one channel")
        return psfs[0] if len(psfs) == 1 else psfs

    @property
    def band_axes(self) -> str:
        """The letters of the axes that are no channels."""
        spatial = [a for i, a in enumerate(self.file.axes) if i not in self.image.channel_axes]
        return "".join(spatial).replace("Q", "Z")

    @property
    def oversampling(self) -> Oversampling:
        """The PSFs' oversampling as stated, or else from the pixel sizes."""
        if self.stated_oversampling is not None:
            return self.stated_oversampling
        letters = self.band_axes
        files = [blur for blur in self.blurs if isinstance(blur, ImageFile)]
        found = {tuple(_ratio(self.file, psf, letter) for letter in letters) for psf in files}
        if len(found) > 1:
            raise InputError("the PSF files differ in their pixel sizes; bring them to one")
        return found.pop() if found else 1


def names_a_file(text: str) -> bool:
    """Tell a file from a number or a word."""
    return bool(suffix_of(split_hdu(text)[0]))


def grey(file: ImageFile) -> Array:
    """Return the values; of one colour, if a grey picture was saved in three equal ones."""
    if "S" in file.axes and isinstance(file.data, np.ndarray):
        planes = np.moveaxis(file.data, file.axes.index("S"), 0)
        if (planes == planes[0]).all():
            return planes[0, ...]
    return file.data


def _on_flags(flags: Flags, bits: int | None) -> str:
    if bits is None:
        return "The file's quality flags are of no known kind, and were not used: see --bad-bits."
    return f"Pixels with these of the file's quality flags were left out: {flags.describe(bits)}."


def _per_exposure(unit: str | None, exposure: str) -> str | None:
    """A number, or a map without a unit, counts as a plain factor."""
    divisor = None if _is_number(exposure) else open_image(exposure).unit
    return f"{unit or 'count'} / ({divisor})" if divisor else unit


def _is_flat(psf: GivenPsf) -> bool:
    return isinstance(psf, ImageFile) and len(psf.axes) - len(psf.channel_axes) == 2


def _ratio(image: ImageFile, psf: ImageFile, letter: str) -> float:
    ours, theirs = (file.steps.get(letter, _UNKNOWN_STEP) for file in (image, psf))
    ratio = ours.size / theirs.size
    return ratio if ours.unit == theirs.unit and abs(ratio - 1) > 0.005 else 1.0


def _channels_first(file: ImageFile) -> Array:
    values = grey(file)
    axes = file.channel_axes if values is file.data else ()
    return np.moveaxis(values, axes, range(len(axes)))


def _psf(text: str, transfer: bool) -> GivenPsf:
    if not names_a_file(text):
        if text.partition(":")[0].lower() in (*FAMILIES, *WORDS):
            return text
        if not Path(text).exists():
            words = ", ".join([*WORDS, *FAMILIES])
            raise InputError(f"--psf must be a file, or one of {words}; got {text!r}")
    return Transfer(read(text).data) if transfer else read(text)


def _number_or_map(text: str) -> Array | float:
    return float(text) if _is_number(text) else open_image(text).data


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
