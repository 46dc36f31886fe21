"""One band's model, with what its tiles must know of the band as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from deflou.calibration.defects import Defects
from deflou.calibration.patches import Units
from deflou.calibration.spectrum_fit import filled_in, rough_field
from deflou.calibration.survey import Survey
from deflou.core.arrays import Array, Region
from deflou.core.choices import DataTerm
from deflou.evidence.scores import Selection
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.priors.field import GaussianField
from deflou.priors.prior import Prior
from deflou.psf import Grid
from deflou.restoration.model import BandModel
from deflou.restoration.resolution import Resolution

_SINGLE_PRECISION = 2e-4  # float32 serves while the noise exceeds this share of the largest value


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything but the pixels that is needed to restore any tile of a band.

    Attributes
    ----------
    model : BandModel
    defects : Defects
    units : Units
    prior : Prior
        The model's, adapted to the band.
    data_term, field_of_term
        Unless it is the quadratic one, the Gaussian field that then stands for the prior.
    resolution : Resolution
    grid : Grid or None
        The model's, for the part of the band that the plan covers.
    comparisons, notes, stars
        How the model came about. `stars` are the places of those that gave the PSF.
    """

    model: BandModel
    defects: Defects
    units: Units
    prior: Prior
    data_term: DataTerm = "quadratic"
    field_of_term: GaussianField | None = None
    resolution: Resolution = field(default_factory=Resolution)
    grid: Grid | None = None
    comparisons: tuple[Selection, ...] = ()
    notes: tuple[str, ...] = ()
    stars: Array | None = None

    @classmethod
    def of(
        cls, survey: Survey, model: BandModel, data_term: DataTerm, rng: np.random.Generator
    ) -> Plan:
        """Apply a model to a band."""
        if model.noise is None or survey.is_constant:
            note = "The image is constant, and was left as it is."
            return cls(
                model, survey.defects, replace(survey.units, scale=0.0), model.prior, notes=(note,)
            )
        units = replace(survey.units, scale=model.scale)
        if units != survey.units:
            survey = replace(survey, units=units)
        noise = units.inward(model.noise)
        tiles = survey.tiles(model.psf, model.grid)
        prior = model.prior.adapted(likelihoods(tiles, noise))
        held = rough_field(filled_in(tiles, rng), noise) if data_term != "quadratic" else None
        notes = tuple(survey.defects.notes)
        return cls(
            model, survey.defects, units, prior, data_term, held, grid=model.grid, notes=notes
        )

    @property
    def noise(self) -> Noise | None:
        """The noise in the plan's units; a constant band has none."""
        if self.model.noise is None or not self.units.scale:
            return None
        return self.units.inward(self.model.noise)

    def within(self, region: Region) -> Plan:
        """Return the plan of a region of the band."""
        return replace(
            self, defects=self.defects.cut(region), grid=self.grid and self.grid.cut(region)
        )

    def bare(self) -> Plan:
        """Return only what restoring needs, to send to other processes."""
        return replace(self, comparisons=(), notes=(), stars=None)


def likelihoods(tiles: Sequence[Observation], noise: Noise) -> list[Likelihood]:
    """Return the likelihood of each tile, in the least precision that its noise allows."""
    found = []
    for tile in tiles:
        precise = Likelihood.of(tile, noise)
        largest = max(tile.data.max(), -tile.data.min())
        if precise.least_variance**0.5 < _SINGLE_PRECISION * largest:
            found.append(precise)
        else:
            found.append(Likelihood.of(tile.astype(np.dtype(np.float32)), noise))
    return found
