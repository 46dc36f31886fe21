"""The whole bands of a separation, each with its own PSF, defects, units and noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deflou.calibration.cores import with_cores
from deflou.calibration.defects import Defects
from deflou.calibration.noise_fit import NOISES
from deflou.calibration.patches import Patch, Units
from deflou.calibration.spectrum_fit import HoledSample
from deflou.calibration.survey import Survey
from deflou.core.arrays import Array, Region, Shape
from deflou.core.errors import InputError
from deflou.core.grid import whole
from deflou.measurement.blurs import PsfsLike, checked_psf, even_psf, oversampling_of, psf_per_band
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.pixels import Image, Pixels
from deflou.psf.prepare import Oversampling
from deflou.separation.bands import Bands


@dataclass(frozen=True, eq=False)
class Band:
    """One band, which is read a region at a time. Its `noise` is in its `units`."""

    pixels: Pixels
    psf: Array
    defects: Defects
    units: Units
    noise: Noise

    def patch(self, region: Region) -> Patch:
        """Read a region."""
        return Patch.of(self.pixels.read(region), self.defects.cut(region))

    def likelihood(self, region: Region, periodic: bool) -> Likelihood:
        """Return the likelihood of a region, in the band's units."""
        patch = self.patch(region)
        if not patch.good_share:  # a level, and a variance, for the solvers to start from
            level = np.full(patch.data.shape, self.units.offset)
            blank = Patch(replace(patch.values, data=level, bad=None, variance=None), None)
            observation = self.units.observe(blank, self.psf, periodic, np.float32)
            return Likelihood.of(replace(observation, bad=patch.bad), self.noise)
        observation = self.units.observe(patch, self.psf, periodic, np.float32)
        return Likelihood.of(with_cores(observation), self.noise)


@dataclass(frozen=True, eq=False)
class BandStack:
    """Bands of one shape. The solvers see each over its spread."""

    bands: Sequence[Band]
    periodic: bool

    @classmethod
    def of(
        cls,
        image: Image,
        psfs: PsfsLike,
        oversampling: Sequence[Oversampling],
        periodic: bool,
        rng: np.random.Generator,
        notes: list[str],
    ) -> BandStack:
        """Survey the bands and fit their noise; `oversampling` has an entry for each."""
        bands = []
        pairs = zip(image.bands, psf_per_band(psfs, image), strict=True)
        for number, (pixels, psf) in enumerate(pairs):
            own: list[str] = []
            factor = oversampling_of(psf, oversampling[number])
            blur = even_psf(checked_psf(psf, pixels.shape, factor, periodic, own))
            if not isinstance(blur, np.ndarray):
                raise InputError(f"the PSF of band {number} needs all its parameters, got {psf}")
            survey = Survey.of(pixels, blur, periodic)
            if len(survey.patches[0].good_values) < 16 or survey.is_constant:
                raise InputError(f"band {number} has too few good pixels that differ")
            fit = HoledSample(survey.tiles(blur), NOISES["auto"], rng).fit
            bands.append(Band(pixels, blur, survey.defects, survey.units, fit.noise))
            notes += [f"Band {number}: {note}" for note in (*own, *survey.defects.notes)]
        return cls(bands, periodic)

    @property
    def shape(self) -> Shape:
        """The shape of each band."""
        return self.bands[0].pixels.shape

    @cached_property
    def offsets(self) -> Array:
        """What was taken from each band, in units of its spread."""
        return np.array([band.units.offset / band.units.scale for band in self.bands])

    @cached_property
    def spreads(self) -> Array:
        """What each band was divided by."""
        return np.array([band.units.scale for band in self.bands])

    def component_scales(self, matrix: Array) -> Array:
        """Return the unit of each component in which it moves the scaled bands by 1."""
        scales: Array = 1 / np.linalg.norm(matrix / self.spreads[:, None], axis=0)
        return scales

    def scaled(self, matrix: Array) -> Array:
        """Return a mixing matrix for the scaled bands and components."""
        mixing: Array = matrix / self.spreads[:, None] * self.component_scales(matrix)
        return mixing

    def cut(self, region: Region) -> Bands:
        """Read a region of all bands."""
        periodic = self.periodic and region == whole(self.shape)
        return Bands([band.likelihood(region, periodic) for band in self.bands])
