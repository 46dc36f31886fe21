"""Point spread functions: families, optics, and the preparation of measured arrays."""

from deflou.psf.families import Airy, Defocus, Gaussian, Moffat, Motion, PsfFamily
from deflou.psf.optics import Confocal, Widefield
from deflou.psf.prepare import Transfer
from deflou.psf.stars import Stars, from_stars
from deflou.psf.varying import Grid

FAMILIES: dict[str, type[PsfFamily]] = {
    kind.__name__.lower(): kind
    for kind in (Gaussian, Moffat, Airy, Defocus, Motion, Widefield, Confocal)
}

__all__ = [
    "Airy",
    "Confocal",
    "Defocus",
    "Gaussian",
    "Grid",
    "Moffat",
    "Motion",
    "PsfFamily",
    "Stars",
    "Transfer",
    "Widefield",
    "from_stars",
]
