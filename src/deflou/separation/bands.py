"""The bands of a separation, each scaled to a spread of about 1, on one grid."""

from collections.abc import Sequence

import numpy as np

from deflou.calibration.cores import with_cores
from deflou.calibration.inspection import find_defects
from deflou.calibration.patches import Patch, Units
from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.core.grid import Frame, origins
from deflou.measurement.blurs import PsfsLike, checked_psf, even_psf, oversampling_of, psf_per_band
from deflou.measurement.likelihoods import GaussianLikelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation, beyond_reach, margins
from deflou.measurement.operators import Blur, MixedBlur
from deflou.measurement.pixels import Image
from deflou.psf.prepare import Oversampling
from deflou.separation.cross_spectra import CrossSpectra, Spectra
from deflou.solvers.system import System


class Bands:
    """Observations of one shape, with the units that they were scaled by."""

    def __init__(self, observations: Sequence[Observation], units: Sequence[Units]) -> None:
        self.observations = observations
        self.offsets = np.array([unit.offset for unit in units])
        self.spreads = np.array([unit.scale for unit in units])
        shape, periodic = observations[0].data.shape, observations[0].periodic
        widest = tuple(np.max([margins(o.psf) for o in observations], 0).tolist())
        self.frame = Frame(shape, shape) if periodic else Frame.around(shape, widest)
        self.data = np.array([o.data for o in observations])
        self.bad = np.array(
            [np.zeros(shape, bool) if o.bad is None else o.bad for o in observations]
        )
        self._blurs = [Blur(o.psf, self.frame) for o in observations]
        gains = np.array([blur.circulant(self.frame.grid, self.data.dtype) for blur in self._blurs])
        self.cross = CrossSpectra(shape, self.frame.grid, gains, periodic)

    @classmethod
    def of(
        cls,
        image: Image,
        psfs: PsfsLike,
        oversampling: Sequence[Oversampling],
        periodic: bool,
        notes: list[str],
    ) -> Bands:
        """Read the bands and prepare their PSFs; `oversampling` has an entry for each."""
        observations, units = [], []
        for number, (band, psf) in enumerate(
            zip(image.bands, psf_per_band(psfs, image), strict=True)
        ):
            own: list[str] = []
            factor = oversampling_of(psf, oversampling[number])
            blur = even_psf(checked_psf(psf, band.shape, factor, periodic, own))
            if not isinstance(blur, np.ndarray):
                raise InputError(f"the PSF of band {number} needs all its parameters, got {psf}")
            defects = find_defects(band, blur)
            own += defects.notes
            patch = Patch.of(band.read(), defects)
            if len(patch.good_values) < 16 or not (unit := Units.of([patch])).scale:
                raise InputError(f"band {number} has too few good pixels that differ")
            units.append(unit)
            observations.append(with_cores(unit.observe(patch, blur, periodic, np.float32)))
            notes += [f"Band {number}: {note}" for note in own]
        return cls(observations, units)

    def component_scales(self, matrix: Array) -> Array:
        """Return the unit of each component in which it moves the scaled bands by 1."""
        scales: Array = 1 / np.linalg.norm(matrix / self.spreads[:, None], axis=0)
        return scales

    def scaled(self, matrix: Array) -> Array:
        """Return a mixing matrix for the scaled bands and components."""
        mixing: Array = matrix / self.spreads[:, None] * self.component_scales(matrix)
        return mixing

    def extend(self, data: Array) -> Array:
        """Return each band on the grid."""
        return np.array([self.frame.extend(band) for band in data])

    def operator(self, mixing: Array) -> MixedBlur:
        """Return the map from the components to the bands."""
        return MixedBlur(self._blurs, mixing, self.frame)

    def likelihoods(self, spectra: Spectra) -> list[GaussianLikelihood]:
        """Return each band's likelihood; the spectra state its mean variance."""
        found = []
        for observation, variance in zip(self.observations, spectra.noise.tolist(), strict=True):
            stated = observation.variance
            noise = Noise(variance if stated is None else variance / float(stated.mean()))
            found.append(GaussianLikelihood(observation, noise))
        return found

    def noise_std(self, spectra: Spectra) -> Array:
        """Return the noise's standard deviation at each pixel of each band."""
        return np.sqrt([likelihood.fixed_variance for likelihood in self.likelihoods(spectra)])

    def system(self, spectra: Spectra, mixing: Array) -> System:
        """Each band has a zero level of its own, so zero frequency is made to say nothing."""
        grid = self.frame.grid
        prior = spectra.on(grid, self.data.dtype)
        system = System.of(self.operator(mixing), self.likelihoods(spectra), prior, mixing)
        system.noise[origins(len(grid))] *= 1e10
        system.prior[origins(len(grid))] *= 1e-6
        return system

    def unseen(self) -> Array:
        """Mark the pixels that lie in a wide hole of every band."""
        unseen = np.ones(self.frame.shape, bool)
        for observation in self.observations:
            bad = observation.bad
            unseen &= False if bad is None else beyond_reach(bad, observation.psf)
        return unseen
