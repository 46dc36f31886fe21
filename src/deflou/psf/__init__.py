"""Point spread functions: families, optics, and the preparation of measured arrays."""

from deflou.psf.families import Airy, Defocus, Gaussian, Moffat, PsfFamily
from deflou.psf.optics import Confocal, Widefield
from deflou.psf.prepare import Transfer
from deflou.psf.stars import from_stars

FAMILIES: dict[str, type[PsfFamily]] = {
    kind.__name__.lower(): kind for kind in (Gaussian, Moffat, Airy, Defocus, Widefield, Confocal)
}

__all__ = [
    "Airy",
    "Confocal",
    "Defocus",
    "Gaussian",
    "Moffat",
    "PsfFamily",
    "Transfer",
    "Widefield",
    "from_stars",
]
