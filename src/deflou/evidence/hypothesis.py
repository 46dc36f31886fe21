"""A stationary Gaussian model of blurred, noisy data, and its best fit to a periodogram."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import exp, log

import numpy as np

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.core.parameters import Bounds, Family
from deflou.evidence.fitting import Mode, fit_variance
from deflou.evidence.periodogram import Periodogram
from deflou.spectra import Spectrum, White

#: By default, each term's variance is log-uniform between these multiples of the data's.
SHARES = (1e-14, 1e3)
_LEAST_GAIN = 1e-40


@dataclass(frozen=True)
class GainError(Family):
    """The root mean square error of a PSF's gain, which lets through light at every frequency."""

    size: float | None = None
    ranges = {"size": (0.003, 0.15)}


@dataclass(frozen=True)
class Hypothesis:
    """The spectra of the scene and the noise, and the error in the PSF if there is one.

    A *point* holds the logs of the pixel variances of the blurred scene and of the noise, and then
    the coordinates of the free parameters.
    """

    scene: Spectrum
    noise: Spectrum = field(default_factory=White)
    psf_error: GainError | None = None

    @property
    def _families(self) -> dict[str, Family]:
        families: dict[str, Family] = {"prior": self.scene, "noise": self.noise}
        return families if self.psf_error is None else families | {"psf_error": self.psf_error}

    @property
    def free(self) -> list[str]:
        """The names of the parameters that were left out."""
        return [f"{role}.{name}" for role, x in self._families.items() for name in x.free]

    @property
    def radial(self) -> bool:
        """Whether similar frequencies may be pooled."""
        return self.scene.radial and self.noise.radial

    @property
    def leak(self) -> float:
        """The size of the error in the PSF, or 0."""
        return 0.0 if self.psf_error is None else self.psf_error.size or 0.0

    def at(self, coordinates: Sequence[float] | Array) -> Hypothesis:
        """Return the hypothesis whose free parameters have these coordinates."""
        first = len(self.scene.free)
        second = first + len(self.noise.free)
        scene = self.scene.at(coordinates[:first])
        noise = self.noise.at(coordinates[first:second])
        return Hypothesis(scene, noise, self.psf_error and self.psf_error.at(coordinates[second:]))

    def gain(self, periodogram: Periodogram) -> Array:
        """Return the share of the scene's power that reaches the data."""
        return np.maximum(periodogram.gain + self.leak**2, _LEAST_GAIN)

    def variance(self, point: Array, periodogram: Periodogram) -> Array:
        """Return the variance of a mode in each group of the periodogram."""
        fixed = self.at(point[2:])
        signal = fixed.gain(periodogram) * power_at(fixed.scene, periodogram)
        noise = power_at(fixed.noise, periodogram)
        signal *= exp(point[0]) / periodogram.average(signal)
        noise *= exp(point[1]) / periodogram.average(noise)
        total: Array = signal + noise
        return total

    def peak(self, periodogram: Periodogram, noise_range: Bounds | None = None) -> Mode:
        """Find the most likely point. `noise_range` bounds the noise's variance, if it is known."""
        total = log(periodogram.variance + 1e-300)
        usual = (total + log(SHARES[0]), total + log(SHARES[1]))
        if noise_range is None:
            noise_bounds = usual
            noise_starts = [total - 1, total - 6]
        else:
            noise_bounds = (log(noise_range[0]), log(noise_range[1]))
            noise_starts = [sum(noise_bounds) / 2]
        families = self._families.values()
        bounds = [usual, noise_bounds, *(bound for x in families for bound in x.log_bounds)]
        shapes = [start for x in families for start in x.log_start]

        def climb(noise_start: float) -> Mode:
            return fit_variance(
                lambda point: self.variance(point, periodogram),
                periodogram.power,
                periodogram.count,
                [total - 0.3, noise_start, *shapes],
                bounds,
            )

        return max(map(climb, noise_starts), key=lambda mode: mode.log_likelihood)


def power_at(spectrum: Spectrum, periodogram: Periodogram) -> Array:
    """Return a spectrum at the periodogram's frequencies, kept above zero."""
    power = np.empty(periodogram.count.shape)
    power[...] = spectrum(periodogram.frequencies)
    top = power.max()
    if not (power.min() >= 0 and 0 < top < np.inf):
        raise InputError(f"the spectrum {spectrum} must be finite, not negative nor all zero")
    positive: Array = np.maximum(power, 1e-60 * top, out=power)
    return positive
