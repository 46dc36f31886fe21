"""Groups of options that several commands share."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from deflou.core.errors import InputError

if TYPE_CHECKING:
    from deflou.io.image_file import UncertaintyKind
    from deflou.pipeline.sources import Sources

Output = Annotated[Path, Parameter(name=["--output", "-o"])]
_OWN_MEMORY = 300 << 20  # what Python and the libraries take of --max-memory
_COMPILER_MEMORY = 40 << 20  # and what more they take for a named prior, which loads numba
_LEAST_WORK = 10 << 20


@Parameter(name="*", group="Input")
@dataclass(kw_only=True)
class Input:
    """What comes with the image.

    Parameters
    ----------
    psf
        A file; a family such as moffat:fwhm=3, or gaussian to have it fitted; stars; blind, for
        camera shake; or none, to denoise. Repeat it for one per channel. widefield or confocal
        alone takes the optics from the file. By default, the beam or the PSF in a FITS file.
    mask
        A file that is not zero at bad pixels.
    bad_bits
        The quality flags that mean bad, by value or name, such as 4,16 or SAT,CR: of the file's DQ
        or MASK extension, or else of --mask. By default those of JWST, HST or Rubin.
    saturation
        The level from which a pixel only says "at least this much", or inf for none. By default it
        is found from SATURATE, the integer type and the data.
    variance
        The noise's variance, as a file or a number.
    std
        The noise's standard deviation, as a file or a number.
    inverse_variance
        A weight map; zero marks a bad pixel.
    hdu
        Which image of the file, by number or name. Any file may also be written FILE[N].
    channel_axis
        Axes along which nothing is blurred, such as 0, 0,1 or none; by default those the file
        names.
    psf_oversampling
        PSF pixels per image pixel, one number or one per axis; by default from the pixel sizes.
    transfer
        The PSF file holds a transfer function, with zero frequency first.
    """

    psf: list[str] | None = None
    mask: list[str] | None = None
    bad_bits: str | None = None
    saturation: list[float] | None = None
    variance: list[str] | None = None
    std: list[str] | None = None
    inverse_variance: list[str] | None = None
    hdu: str | None = None
    channel_axis: str | None = None
    psf_oversampling: str | None = None
    transfer: bool = False

    def sources(self, number: int = 0, files: int = 1) -> Sources:
        """Return those of one of several band files, each of which may have its own."""
        from deflou.pipeline.sources import Sources

        def own[T](option: str, given: list[T] | None) -> T | None:
            if not given:
                return None
            if len(given) not in (1, files):
                raise InputError(f"{option} is given {len(given)} times for {files} file(s)")
            return given[number % len(given)]

        psfs = self.psf or []
        if files > 1 and (psf := own("--psf", self.psf)):
            psfs = [psf]
        uncertainties: dict[UncertaintyKind, str | None] = {
            "variance": own("--variance", self.variance),
            "std": own("--std", self.std),
            "inverse_variance": own("--inverse-variance", self.inverse_variance),
        }
        mask = own("--mask", self.mask)
        axes, factors = self.channel_axis, self.psf_oversampling
        channel_axis = (
            None if axes is None else numbers("--channel-axis", axes.replace("none", ""), int)
        )
        oversampling = None if factors is None else numbers("--psf-oversampling", factors, float)
        return Sources(
            psfs=psfs,
            mask=mask,
            uncertainty={kind: text for kind, text in uncertainties.items() if text},
            hdu=self.hdu,
            channel_axis=channel_axis,
            psf_oversampling=oversampling,
            transfer=self.transfer,
            bad_bits=self.bad_bits,
            saturation=own("--saturation", self.saturation),
        )


@Parameter(name="*", group="Input")
@dataclass(kw_only=True)
class MappedInput(Input):
    """What comes with an image to restore.

    Parameters
    ----------
    background
        The known background in each pixel, as a file or a number. The result is without it.
    exposure
        An exposure map or a flat field, as a file or a number. The result is per unit of it.
    psf_grid
        Rows and columns, such as 3x4: the PSF file holds the PSFs of such a grid, row by row, which
        stand evenly from the first pixel to the last.
    stars
        A table with the columns y and x of the stars from which to build the PSF.
    linear
        Take the values of a JPEG or a PNG as they are, and undo no curve such as sRGB.
    """

    background: str | None = None
    exposure: str | None = None
    psf_grid: str | None = None
    stars: Path | None = None
    linear: bool = False

    def sources(self, number: int = 0, files: int = 1) -> Sources:
        plain = super().sources(number, files)
        grid = None if self.psf_grid is None else numbers("--psf-grid", self.psf_grid, int)
        mapped = replace(plain, background=self.background, exposure=self.exposure)
        return replace(mapped, psf_grid=grid, stars=self.stars, is_linear=self.linear)


@Parameter(name="*", group="Results")
@dataclass(kw_only=True)
class Results:
    """How to report.

    Parameters
    ----------
    report
        Write a self-contained HTML page here.
    json
        Print JSON instead of sentences.
    verbose
        Print every note, and the tables of the models that were compared.
    overwrite
        Replace files that exist.
    seed
        Of every random draw.
    """

    report: Path | None = None
    json: bool = False
    verbose: Annotated[bool, Parameter(name=["--verbose", "-v"])] = False
    overwrite: bool = False
    seed: int = 0


def numbers[Number: (int, float)](option: str, text: str, kind: type[Number]) -> list[Number]:
    """Read the numbers given to an option."""
    try:
        return [kind(part) for part in re.split("[,x]", text) if part]
    except ValueError:
        raise InputError(f"{option} takes numbers with commas between them, got {text!r}") from None


def working_memory(text: str | None, prior: str) -> int | None:
    """Read a size such as 900M, and return the bytes that it leaves for the work."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?([kmgt])i?b?", text.lower())):
        raise InputError(f"--max-memory takes a size such as 900M or 4G, got {text!r}")
    own = _OWN_MEMORY + (0 if prior in ("auto", "learned") else _COMPILER_MEMORY)
    memory = int(float(match[1]) * 1024 ** (1 + "kmgt".index(match[2]))) - own
    if memory < _LEAST_WORK:
        raise InputError(f"--max-memory must be at least {(own + _LEAST_WORK) >> 20}M, got {text}")
    return memory
