"""Noise: white or coloured, even or growing with the light, and error in the PSF."""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, thinned
from deflou.measurement.observation import Observation
from deflou.spectra import Coloured, Spectrum, White


@dataclass(frozen=True)
class Noise:
    """Gaussian noise of variance ``variance * map + gain * (brightness - base)`` at each pixel.

    The map is the observation's, or 1. `colour` is the shape of the noise's spectrum.
    `psf_error` is the root mean square error of the PSF's gain, which acts as a further noise
    with the scene's spectrum.
    """

    variance: float
    gain: float = 0.0
    base: float = 0.0
    colour: Spectrum = field(default_factory=White)
    psf_error: float = 0.0

    def pixel_variance(self, observation: Observation) -> Array | float:
        mapped = self.variance * (1.0 if observation.variance is None else observation.variance)
        if not self.gain:
            return mapped
        # Smoothed, so that a pixel's weight hardly depends on its own noise.
        brightness = ndimage.gaussian_filter(observation.data, 1.0, truncate=2)
        return np.maximum(mapped + self.gain * (brightness - self.base), mapped / 2)

    def typical_variance(self, observation: Observation) -> float:
        return float(np.median(thinned(np.asarray(self.pixel_variance(observation)))))

    def __str__(self) -> str:
        parts = ["white" if isinstance(self.colour, White) else "coloured"]
        return " + ".join(
            parts + ["photon"] * bool(self.gain) + ["PSF error"] * bool(self.psf_error)
        )


@dataclass(frozen=True)
class NoiseCandidates:
    """Which noise models compete: every pair of a colour and a choice about photon noise."""

    colours: tuple[Spectrum, ...]
    photon: tuple[bool, ...] = (False,)
    psf_error: bool = False


NOISES = {
    "auto": NoiseCandidates((White(), Coloured()), (False, True), psf_error=True),
    "white": NoiseCandidates((White(),)),
    "coloured": NoiseCandidates((Coloured(),)),
    "photon": NoiseCandidates((White(),), (True,)),
}
