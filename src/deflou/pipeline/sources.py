"""From the names of an image, its PSF, mask and uncertainty, to what the verbs take."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io import ImageFile, open_image, read
from deflou.io.flags import Flags
from deflou.io.formats import split_hdu, suffix_of
from deflou.io.image_file import UncertaintyKind
from deflou.measurement.blurs import WORDS
from deflou.measurement.inputs import checked_image
from deflou.pipeline.opened import GivenPsf, Opened, grey
from deflou.pipeline.psf_files import grid_in, listed_stars
from deflou.psf import FAMILIES, Grid, Transfer
from deflou.restoration.model import Model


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
    psf_grid: Sequence[int] | None = None
    stars: Path | None = None
    is_linear: bool = False

    @property
    def names(self) -> list[str | None]:
        """Everything that may name a file."""
        maps = [self.mask, *self.uncertainty.values(), self.background, self.exposure]
        return [*self.psfs, *maps, None if self.stars is None else str(self.stars)]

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

    def open(self, name: str, saved: Model | None = None) -> Opened:
        """Open the image with its companions. A `saved` model may take the place of a PSF."""
        flat_model = saved is not None and saved.bands[0].psf.ndim == 2
        file = open_image(name, self.hdu)
        notes = list(file.notes)
        uncertainty = {kind: _number_or_map(text) for kind, text in self.uncertainty.items()}
        if not uncertainty and file.uncertainty:
            uncertainty |= file.uncertainty
            notes.append("The file's own uncertainty was used.")
        texts = self.psfs or (["stars"] if self.stars else [])
        if not texts and not saved and file.own_psf and not (file.beam or file.beams):
            texts = [file.own_psf]
        blurs = self._blurs(texts)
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
        opened = Opened(file, image, blurs, self.psf_oversampling, notes, unit, texts)
        return replace(opened, may_be_colours=self.channel_axis is None and "Q" in file.axes)

    def _blurs(self, texts: Sequence[str]) -> list[GivenPsf]:
        blurs = [_psf(text, self.transfer) for text in texts]
        if self.stars is not None:
            if set(texts) != {"stars"}:
                raise InputError("--stars lists the stars for --psf stars, and serves no other PSF")
            return [listed_stars(self.stars)]
        if self.psf_grid is None:
            return blurs
        files = [blur for blur in blurs if isinstance(blur, ImageFile)]
        if not files or len(files) < len(blurs):
            raise InputError("--psf-grid needs --psf to name a file of PSFs")
        return [grid_in(file, tuple(self.psf_grid)) for file in files]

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


def names_a_file(text: str) -> bool:
    """Tell a file from a number or a word."""
    return bool(suffix_of(split_hdu(text)[0]))


def _on_flags(flags: Flags, bits: int | None) -> str:
    if bits is None:
        return "The file's quality flags are of no known kind, and were not used: see --bad-bits."
    return f"Pixels with these of the file's quality flags were left out: {flags.describe(bits)}."


def _per_exposure(unit: str | None, exposure: str) -> str | None:
    """A number, or a map without a unit, counts as a plain factor."""
    divisor = None if _is_number(exposure) else open_image(exposure).unit
    return f"{unit or 'count'} / ({divisor})" if divisor else unit


def _is_flat(psf: GivenPsf) -> bool:
    if isinstance(psf, str):
        return psf == "blind"
    if isinstance(psf, Grid):
        return psf.ndim == 2
    return isinstance(psf, ImageFile) and len(psf.axes) - len(psf.channel_axes) == 2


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
