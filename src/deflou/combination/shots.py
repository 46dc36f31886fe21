"""One exposure, with its own defects, noise and PSF."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deflou.calibration.cores import with_cores
from deflou.calibration.noise_fit import NoiseCandidates, fit_noise
from deflou.calibration.patches import Patch
from deflou.calibration.survey import Survey
from deflou.core.arrays import Array, thinned
from deflou.core.errors import InputError
from deflou.estimation.settling import settled
from deflou.measurement.blurs import PsfLike, checked_psf, even_psf, oversampling_of
from deflou.measurement.pixels import Image
from deflou.psf.prepare import light_between
from deflou.spectra import White

_NOISES = NoiseCandidates((White(),), (False, True))


@dataclass(frozen=True, eq=False)
class Shot:
    """A frame, ready to be combined.

    Attributes
    ----------
    light : ndarray
        The data less their median `sky`, with a guess at the bad pixels.
    weight : ndarray
        The inverse variance of the sky's noise; 0 at bad pixels, but for the fitted cores of stars.
    holes : ndarray
        The bad pixels, those cores included.
    photon : float
        The variance that a unit of light adds.
    psf : ndarray
        On pixels that are finer by `oversampling`, without the width of the frame's own.
    """

    light: Array
    weight: Array
    holes: Array
    sky: float
    photon: float
    psf: Array
    oversampling: float

    @classmethod
    def of(
        cls,
        image: Image,
        psf: PsfLike | None,
        oversampling: float,
        rng: np.random.Generator,
        notes: list[str],
    ) -> Shot:
        """Survey a frame, and add what was found to `notes`."""
        band = image.pixels
        if len(band.shape) != 2:
            raise InputError(f"a frame must be one 2-D image, got the shape {band.shape}")
        factor = float(np.max(oversampling_of(psf, oversampling)))
        seen = even_psf(checked_psf(psf, band.shape, factor, False, []))
        survey = Survey.of(band, seen, periodic=False)
        if survey.is_constant:
            raise InputError("it is constant")
        blur = settled([survey], seen, rng)
        fine = blur.psf
        if blur.is_given:
            fine_shape = tuple(int(factor * n) for n in band.shape)
            fine = np.asarray(checked_psf(psf, fine_shape, 1, False, notes))
        else:
            survey = Survey.of(band, blur.psf, periodic=False)
        notes += [*blur.notes, *survey.defects.notes]
        units = survey.units
        noise = units.outward(fit_noise(survey.tiles(blur.psf), _NOISES).noise)
        patch = Patch.of(band.read(), survey.defects)
        observation = with_cores(units.observe(patch, blur.psf, periodic=False))
        sky = float(np.median(thinned(patch.good_values)))
        light = (units.scale * observation.data + (units.offset - sky)).astype(np.float32)
        stated = 1.0 if observation.variance is None else units.scale**2 * observation.variance
        holes, unknown = (
            np.zeros(band.shape, bool) if bad is None else bad
            for bad in (patch.bad, observation.bad)
        )
        weight = ~unknown / (noise.variance * stated + noise.gain * max(sky - noise.base, 0))
        return cls(light, weight.astype(np.float32), holes, sky, noise.gain, fine, factor)

    @cached_property
    def typical_weight(self) -> float:
        """The median weight of the good pixels."""
        return float(np.median(thinned(self.weight[self.weight > 0])))

    def kernel(self, upsample: int = 1, offset: Array | None = None) -> Array:
        """Return the light that a pixel gets from each point of a finer grid; its sum is 1.

        The pixel's centre lies `offset` fine pixels from the point that has the kernel's origin.
        """
        kernel = self.psf
        for axis, along in enumerate(np.zeros(2) if offset is None else offset):
            n = kernel.shape[axis]
            radius = int(np.ceil((n / 2 / self.oversampling + 1) * upsample))
            centres = (np.arange(-radius, radius + 1) + along) / upsample
            low, high = (self.oversampling * (centres + side) for side in (-0.5, 0.5))
            kernel = light_between(kernel, axis, low, high)
        return np.asarray(kernel / kernel.sum())
