"""The same measurement as a detector with larger pixels would have made it."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.filling import smooth_fill
from deflou.core.gains import squared, transfer
from deflou.core.grid import Frame, box_means, spectral_mean
from deflou.core.masks import if_any
from deflou.core.splines import sampled
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.observation import Detector, Observation
from deflou.measurement.operators import Operator
from deflou.spectra import White

_COLOUR_SIDE = 32  # of the grid on which the noise of a bin is worked out


@dataclass(frozen=True, eq=False)
class Binning:
    """The `likelihood` of the good pixels' means, in boxes with these `sides`."""

    likelihood: Likelihood
    sides: Shape

    @classmethod
    def of(cls, original: Likelihood, sides: Shape) -> Binning | None:
        """Return ``None`` if no bin is good; at least half of its pixels must be."""
        seen, noise, trust = original.observation, original.noise, original.trust
        bad = box_means(np.sign(trust), sides) < 0.5
        if bad.all():
            return None

        def means(values: Array) -> Array:
            found = box_means(values, sides)
            return smooth_fill(found, bad) if bad.any() else found

        # The raw values are averaged, so that photons stay photons.
        exposure = means(trust * seen.exposure)
        data = means(trust * seen.exposure * seen.data) / exposure
        pedestal = 0.0 if seen.detector is None else seen.detector.pedestal
        detector = Detector(exposure, means(trust * (pedestal - noise.base)) + noise.base)
        variance = means(trust**2 if seen.variance is None else trust**2 * seen.variance)
        psf = _between_bins(seen.psf, sides)
        binned = Observation(
            data, psf, if_any(bad), variance, device=seen.device, detector=detector
        )
        share = _share_of_variance(original, sides)
        noise = replace(noise, variance=share * noise.variance, gain=share * noise.gain)
        return cls(Likelihood.of(binned, replace(noise, colour=White())), sides)

    @property
    def operator(self) -> Operator:
        """The map from a scene in bins to these data."""
        return self.likelihood.observation.operator

    def enlarged(self, scene: Array, frame: Frame) -> Array:
        """Interpolate a scene in bins to the grid of the original's `frame`."""
        places = []
        for axis, side in enumerate(self.sides):
            pixels = np.arange(frame.grid[axis]) - frame.region[axis].start
            places.append((pixels + 0.5) / side - 0.5 + self.operator.frame.region[axis].start)
        return sampled(scene, places)


def _between_bins(psf: Array, sides: Shape) -> Array:
    """Return the share of an evenly lit bin's light that each bin receives."""
    for axis, side in enumerate(sides):
        offsets = np.arange(psf.shape[axis]) - psf.shape[axis] // 2
        radius = -(offsets[0] // side)
        distances = np.subtract.outer(np.arange(-radius, radius + 1), offsets / side)
        shares = np.maximum(1 - abs(distances), 0)
        psf = np.moveaxis(np.tensordot(shares, psf, (1, axis)), 0, axis)
    return psf


def _share_of_variance(likelihood: Likelihood, sides: Shape) -> float:
    """Return a bin's variance over a pixel's; correlated noise averages out less."""
    grid = (_COLOUR_SIDE,) * len(sides)
    passed = squared(transfer(np.ones(sides) / prod(sides), grid))
    return float(spectral_mean(passed * likelihood.colour(grid), grid))
