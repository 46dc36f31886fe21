"""Turn what the user said of the PSF into arrays, found from the image if need be."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deflou.calibration.noise_fit import NOISES, NoiseCandidates
from deflou.calibration.survey import Survey
from deflou.core.arrays import Array
from deflou.estimation.family_fit import fit_family
from deflou.estimation.shake import find_shake
from deflou.measurement.blurs import CheckedPsf
from deflou.psf import Defocus, Grid, Motion, PsfFamily, Stars


@dataclass(frozen=True, eq=False)
class Settled:
    """A PSF that is ready to use.

    Attributes
    ----------
    psf : ndarray
        With a `grid`, the mean of its nodes.
    grid : Grid or None
    notes : tuple of str
    stars : ndarray or None
        The places of the point sources that it comes from.
    misfit : float
        The standard deviation that its errors add to the data, in the band's unit.
    """

    psf: Array
    grid: Grid | None = None
    notes: tuple[str, ...] = ()
    stars: Array | None = None
    misfit: float = 0.0

    @classmethod
    def of(cls, known: Array | Grid) -> Settled:
        """Take a PSF that is known."""
        return cls(known.mean, known) if isinstance(known, Grid) else cls(known)

    @property
    def is_given(self) -> bool:
        """Whether it comes from the user; one that was found says how."""
        return not self.notes

    @property
    def sharpest(self) -> Array:
        """The PSF that sets how sharp light can be, and so what is noise."""
        return self.psf if self.grid is None else self.grid.sharpest


def is_shared(psf: CheckedPsf) -> bool:
    """Say whether the colours of a picture have one blur of this kind, found from all of them."""
    return isinstance(psf, str | Motion | Defocus)


def settled(
    surveys: Sequence[Survey],
    psf: CheckedPsf,
    rng: np.random.Generator,
    noises: NoiseCandidates = NOISES["auto"],
    may_vary: bool = False,
) -> Settled:
    """Return the PSF of one band, or the one that the colours in `surveys` share."""
    if isinstance(psf, np.ndarray | Grid):
        return Settled.of(psf)
    if isinstance(psf, Stars):
        return _from_stars(surveys[0], psf, may_vary)
    if isinstance(psf, PsfFamily):
        fit = fit_family(surveys, psf, noises, rng)
        return Settled(fit.psf.array(surveys[0].shape), notes=(fit.verdict,), stars=fit.stars)
    shake = find_shake(surveys, noises.is_floored)
    return Settled(shake.kernel, notes=(shake.verdict,), misfit=shake.misfit)


def _from_stars(survey: Survey, wanted: Stars, may_vary: bool) -> Settled:
    stars = survey.search.stars(wanted)
    cutouts = survey.search.cutouts(stars)
    origin = "of the image's own point sources"
    if wanted.places is not None:
        origin = f"of the {len(wanted.places)} stars listed"
    note = f"The PSF was built from {len(stars)} {origin}"
    grid = cutouts.grid() if may_vary else None
    if grid is None:
        fwhm = np.exp(np.median(stars.size))
        return Settled(cutouts.mean(), None, (f"{note}, with a FWHM of {fwhm:.3g}.",), stars.place)
    least, most = np.exp(np.quantile(stars.size, (0.05, 0.95)))
    note += f". It varies over the field, with a FWHM from {least:.3g} to {most:.3g}."
    return Settled(grid.mean, grid, (note,), stars.place)
