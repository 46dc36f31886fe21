"""The parameters of noise: white or coloured, even or growing with the light."""

from dataclasses import dataclass, field

import numpy as np

from deflou.core.arrays import Array, Precision, Shape
from deflou.core.grid import frequencies, half_shape, spectral_mean
from deflou.spectra import Spectrum, White

#: Photons per pixel. Counts are never expected to be rarer, as their weight would have no bound.
LEAST_RATE = 0.01


@dataclass(frozen=True)
class Noise:
    """Noise of variance ``variance * map + gain * (brightness - base)`` at each pixel.

    The map is the observation's variance if `mapped`, and otherwise 1. `colour` is the shape of the
    noise's spectrum.
    """

    variance: float
    gain: float = 0.0
    base: float = 0.0
    colour: Spectrum = field(default_factory=White)
    mapped: bool = False

    @classmethod
    def of_counts(cls, zero: float, one: float) -> Noise:
        """Return Poisson's noise, for data in which no photon and one photon have these values."""
        gain = one - zero
        return cls(LEAST_RATE * gain**2, gain, zero + LEAST_RATE * gain)

    def spectrum(self, grid: Shape, dtype: Precision) -> Array:
        """Return the power on the half spectrum of `grid`, for a pixel variance of 1."""
        if self.colour == White():
            return np.broadcast_to(np.ones((), dtype), half_shape(grid))
        power = np.broadcast_to(self.colour(frequencies(grid, dtype)), half_shape(grid))
        power = np.maximum(power, 1e-8 * power.max())
        return np.asarray(power / float(spectral_mean(power, grid)), dtype)

    def scaled(self, factor: float, offset: float) -> Noise:
        """Return the noise of ``factor * data + offset``; a variance map scales with the data."""
        variance = self.variance if self.mapped else self.variance * factor**2
        base = self.base * factor + offset if self.gain else 0.0
        return Noise(variance, self.gain * factor, base, self.colour, self.mapped)

    def __str__(self) -> str:
        colour = "white" if self.colour == White() else "coloured"
        return f"{colour} + photon" if self.gain else colour
