"""A resolution in a file's own units, and the beam and the unit that its result then has."""

import re
from dataclasses import dataclass, replace
from math import log, pi, prod

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io import ImageFile
from deflou.io.units import step
from deflou.pipeline.linear_light import LinearLight
from deflou.pipeline.opened import Opened
from deflou.psf import Gaussian
from deflou.restoration.job import Job
from deflou.restoration.piece import Layer, Task

_AREA = pi / (4 * log(2))  # of a Gaussian of unit peak, over the product of its FWHM
_PER_BEAM = re.compile(r"\s*(?:/\s*beam|[ .*]beam(?:\^|\*\*)?-1)", re.IGNORECASE)


def fwhm_in_pixels(text: str, opened: Opened) -> list[float]:
    """Read one size, or one for each axis of a band, in pixels or with a unit."""
    letters, sizes = opened.band_axes, text.split(",")
    if len(sizes) not in (1, len(letters)):
        raise InputError(f"--resolution takes one size, or one for each of {len(letters)} axes")
    pairs = zip(sizes * len(letters), letters, strict=False)
    return [_in_pixels(size, letter, opened.file) for size, letter in pairs]


def _in_pixels(text: str, letter: str, file: ImageFile) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([^\d\s.].*?)?\s*", text)
    if match and match[2] in (None, "px", "pix", "pixel", "pixels"):
        return float(match[1])
    wanted = match and step(float(match[1]), match[2])
    if not wanted:
        raise InputError(f"--resolution takes a size such as 2, 0.2arcsec or 120nm, got {text!r}")
    pixel = file.steps.get(letter)
    if pixel is None or pixel.unit != wanted.unit:
        raise InputError(
            f"the file states no pixel size along {letter} that {text.strip()} can be compared "
            "with: give --resolution in pixels"
        )
    return wanted.size / pixel.size


def _area_of(beam: Gaussian) -> float:
    assert beam.fwhm and beam.ratio
    return _AREA * beam.fwhm**2 * beam.ratio


@dataclass(frozen=True, eq=False)
class Restated:
    """How to write a result.

    Attributes
    ----------
    file : ImageFile
        The input's calibration, with the result's beam and unit.
    flux_unit : str or None
    per_flux, per_pixel : list of float
        For each band, the factors that bring the sources' fluxes, and the pixels, to those units.
    light : LinearLight or None
        How a picture's values are encoded again.
    """

    file: ImageFile
    flux_unit: str | None
    per_flux: list[float]
    per_pixel: list[float]
    light: LinearLight | None = None

    def outward(self, layers: dict[Layer, Array], task: Task) -> dict[Layer, Array]:
        """Return a tile's layers as they are written."""
        for layer in {Layer.IMAGE, Layer.STD} & set(layers):
            layers[layer] *= self.per_pixel[task.band]
        return layers if self.light is None else self.light.encoded(layers, task.index)

    @classmethod
    def of(cls, file: ImageFile, job: Job, notes: list[str]) -> Restated:
        """A map per beam is given per new beam; or per pixel, if it has no one resolution."""
        fwhm, ones = job.plans[0].resolution.fwhm, [1.0] * len(job.plans)
        psfs = [plan.model.psf for plan in job.plans]
        beams = file.beams or ([file.beam] * len(psfs) if file.beam else [])
        if all(psf.size == 1 for psf in psfs):
            if not fwhm:
                return cls(file, file.unit, ones, ones)
            if beams:
                raise InputError("--resolution replaces the file's beam, which --psf none keeps")
        result = file
        if file.header is not None:
            from deflou.io.fits_beams import with_beam  # astropy takes a while to import

            result = with_beam(file, fwhm)
        if not file.unit or not _PER_BEAM.search(file.unit) or psfs[0].ndim != 2:
            return cls(result, file.unit, ones, ones)

        flux_unit = re.sub("JY", "Jy", _PER_BEAM.sub("", file.unit, count=1))
        per_flux = [float(psf.max()) for psf in psfs]
        if len(beams) == len(psfs):
            per_flux = [1 / _area_of(beam) for beam in beams]
        if fwhm:
            notes.append(f"The values are in {file.unit} of the new beam.")
            return cls(result, flux_unit, per_flux, [_AREA * prod(fwhm) * x for x in per_flux])
        notes.append(f"The values are in {flux_unit}/pixel; --resolution gives them a new beam.")
        return cls(replace(result, unit=f"{flux_unit}/pixel"), flux_unit, per_flux, per_flux)
