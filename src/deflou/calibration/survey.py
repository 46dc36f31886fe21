"""A first look at a band, with which restoring and selecting both begin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deflou.calibration.defects import Defects
from deflou.calibration.inspection import find_defects
from deflou.calibration.patches import Patch, Units, sample_of
from deflou.core.arrays import Array, Region, Shape
from deflou.measurement.blurs import CheckedPsf
from deflou.measurement.observation import Observation
from deflou.measurement.pixels import Pixels
from deflou.psf import Grid
from deflou.psf.stars import SourceSearch


@dataclass(frozen=True, eq=False)
class Survey:
    """A band, its defects, a sample of it, and its units.

    The sample is `periodic` only if it is the whole of a periodic band.
    """

    band: Pixels
    defects: Defects
    regions: Sequence[Region]
    patches: Sequence[Patch]
    units: Units
    periodic: bool

    @classmethod
    def of(cls, band: Pixels, psf: CheckedPsf, periodic: bool) -> Survey:
        """Look at the band; its tiles are made large enough for `psf`."""
        defects = find_defects(band, psf)
        sample = sample_of(band, defects, psf.shape if isinstance(psf, np.ndarray) else 1)
        regions, patches = zip(*sample, strict=True)
        is_whole = patches[0].data.shape == band.shape
        return cls(band, defects, regions, patches, Units.of(patches), periodic and is_whole)

    @property
    def shape(self) -> Shape:
        """The shape of the band."""
        return self.band.shape

    @property
    def is_constant(self) -> bool:
        """Whether all good pixels have one value."""
        return not self.units.scale

    def tiles(self, psf: Array | None = None, grid: Grid | None = None) -> list[Observation]:
        """Return the sample as observations in the band's units, by default without blur."""
        if psf is None:
            return list(self._unblurred)
        pairs = zip(self._unblurred, self.regions, strict=True)
        return [replace(tile, psf=psf, grid=grid and grid.cut(region)) for tile, region in pairs]

    @cached_property
    def _unblurred(self) -> list[Observation]:
        point = np.ones((1,) * len(self.shape))
        return [self.units.observe(patch, point, self.periodic) for patch in self.patches]

    def read(self, region: Region) -> tuple[Array, Array]:
        """Return the values in a region, and mark those that are bad in any way."""
        patch = Patch.of(self.band.read(region), self.defects.cut(region))
        return patch.data, np.zeros(patch.data.shape, bool) if patch.bad is None else patch.bad

    @cached_property
    def search(self) -> SourceSearch:
        """The search for the band's bright, compact sources."""
        return SourceSearch(self.read, self.shape)
