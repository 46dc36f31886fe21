"""A first look at a band, with which restoring and selecting both begin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deflou.calibration.blur_fit import fit_blur
from deflou.calibration.defects import Defects
from deflou.calibration.inspection import find_defects
from deflou.calibration.patches import Patch, Units, sample_of
from deflou.core.arrays import Array, Shape
from deflou.measurement.blurs import CheckedPsf
from deflou.measurement.observation import Observation
from deflou.measurement.pixels import Pixels
from deflou.psf import PsfFamily, from_stars


@dataclass(frozen=True, eq=False)
class Survey:
    """A band, its defects, a sample of it, and its units.

    The sample is `periodic` only if it is the whole of a periodic band.
    """

    band: Pixels
    defects: Defects
    patches: Sequence[Patch]
    units: Units
    periodic: bool

    @classmethod
    def of(cls, band: Pixels, psf: CheckedPsf, periodic: bool) -> Survey:
        """Look at the band; its tiles are made large enough for `psf`."""
        defects = find_defects(band, psf)
        patches = sample_of(band, defects, psf.shape if isinstance(psf, np.ndarray) else 1)
        is_whole = patches[0].data.shape == band.shape
        return cls(band, defects, patches, Units.of(patches), periodic and is_whole)

    @property
    def shape(self) -> Shape:
        """The shape of the band."""
        return self.band.shape

    @property
    def is_constant(self) -> bool:
        """Whether all good pixels have one value."""
        return not self.units.scale

    def tiles(self, psf: Array | None = None) -> list[Observation]:
        """Return the sample as observations in the band's units, by default without blur."""
        return [tile if psf is None else replace(tile, psf=psf) for tile in self._unblurred]

    @cached_property
    def _unblurred(self) -> list[Observation]:
        point = np.ones((1,) * len(self.shape))
        return [self.units.observe(patch, point, self.periodic) for patch in self.patches]

    def settled(self, psf: CheckedPsf, rng: np.random.Generator) -> tuple[Array, list[str]]:
        """Return the PSF as an array, found from the sample if need be, and notes on how."""
        if isinstance(psf, np.ndarray):
            return psf, []
        if isinstance(psf, PsfFamily):
            fit = fit_blur(self.tiles(), psf, rng)
            return fit.psf.array(self.shape), [fit.verdict]
        # The tiles are set side by side; a source on a seam fails the test of isolation.
        data = np.concatenate([x.data for x in self.patches], -1)
        bad = [np.zeros(x.data.shape, bool) if x.bad is None else x.bad for x in self.patches]
        built = from_stars(data, mask=np.concatenate(bad, -1))
        return built, ["The PSF was built from the image's own point sources."]
