"""The stationary Gaussian description of a scene and its noise, on which every prior builds."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Shape, thinned
from deflou.core.gains import squared, transfer
from deflou.core.grid import Frame, Frequencies, filtered, frequencies, half_shape, spectral_mean
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.solvers.system import System, unknown_level
from deflou.spectra import Spectrum

# An error in the PSF gathers at edges, where it does the harm of this much even noise. The figure
# comes from camera shakes with simulated errors; quality changes little between 2 and 4.
_CONCENTRATION = 3.0
# Of signal to noise, beyond which the solve for edges and holes would not converge.
_LARGEST_CONTRAST = 1e10
_LEAST_NOISE = 0.001  # of the spread


@dataclass(frozen=True)
class Model:
    """A scene with the spectrum ``level * scene`` about an unknown mean, and its noise."""

    scene: Spectrum
    level: float
    noise: Noise

    def scene_spectrum(self, grid: Shape, dtype: np.dtype) -> Array:
        power = self.level * self.scene(frequencies(grid, dtype if self.scene.radial else float))
        return np.broadcast_to(np.maximum(power, 1e-30).astype(dtype), half_shape(grid))

    def colour(self, grid: Shape, dtype: np.dtype) -> Array:
        """The noise's spectrum for a pixel variance of 1."""
        power = np.broadcast_to(self.noise.colour(frequencies(grid, dtype)), half_shape(grid))
        power = np.maximum(power, 1e-8 * power.max())
        return power / float(spectral_mean(power, grid))

    def system(self, observation: Observation) -> System:
        """The linear problem on the observation's grid.

        Where the variance differs between pixels, the noise's correlated part stays even and its
        white part makes up the difference.
        """
        frame, dtype = observation.frame, observation.data.dtype
        grid, variance = frame.grid, self.noise.pixel_variance(observation)
        scene, colour = self.scene_spectrum(grid, dtype), self.colour(grid, dtype)
        noise, excess = split_noise(colour, variance, frame, observation.bad)
        if self.noise.psf_error:
            noise = noise + self.noise.psf_error**2 * scene
        gain = transfer(observation.psf, grid, dtype)
        if excess is not None:
            noise = np.maximum(noise, scene.max() / _LARGEST_CONTRAST)
        prior = unknown_level(scene[None], noise[None])
        return System(
            grid, gain[None], noise[None], prior, None if excess is None else excess[None]
        )

    def psf_error_variance(self, observation: Observation) -> Array | float:
        """What the PSF's error adds to each pixel's variance: most where the light varies most."""
        if not self.noise.psf_error:
            return 0.0
        detail = observation.data - ndimage.uniform_filter(observation.data, 13)
        return (2 * self.noise.psf_error) ** 2 * ndimage.uniform_filter(detail**2, 5).clip(0)

    def local_variance(self, observation: Observation) -> Array:
        """Each pixel's variance from all causes."""
        variance = self.noise.pixel_variance(observation) + self.psf_error_variance(observation)
        return np.broadcast_to(variance, observation.data.shape).astype(observation.data.dtype)

    def whitened(self, observation: Observation) -> "Model":
        """With the PSF's error restated as the white noise that does like harm.

        Its level is the error's geometric mean over frequencies, weighted by the signal's share.
        """
        if not self.noise.psf_error:
            return self
        grid, dtype = (48,) * observation.data.ndim, np.dtype(float)
        scene, typical = self.scene_spectrum(grid, dtype), self.noise.typical_variance(observation)
        signal = squared(transfer(observation.psf, grid)) * scene
        share = signal / (signal + self.noise_spectrum(observation, grid, dtype))
        error = self.noise.psf_error**2 * np.exp(np.average(np.log(scene), weights=share))
        added = float(_CONCENTRATION * error / typical)
        mean = float(
            spectral_mean(np.broadcast_to(self.noise.colour(frequencies(grid)), scene.shape), grid)
        )
        colour = _Raised(self.noise.colour, added * mean)
        noise = replace(
            self.noise, variance=self.noise.variance * (1 + added), colour=colour, psf_error=0.0
        )
        return replace(self, noise=noise)

    def noise_spectrum(self, observation: Observation, grid: Shape, dtype: np.dtype) -> Array:
        """At a typical pixel, with the PSF's error."""
        noise = self.noise.typical_variance(observation) * self.colour(grid, dtype)
        return noise + self.noise.psf_error**2 * self.scene_spectrum(grid, dtype)

    def residual_colour(self, observation: Observation, linear: bool) -> Callable[[Shape], Array]:
        """The spectrum that bounds a fit's residual, in units of `local_variance`."""
        even = observation.bad is None and observation.variance is None
        even = even and not (self.noise.gain or self.noise.psf_error)

        def spectrum(grid: Shape) -> Array:
            dtype = np.dtype(np.float32)
            colour = self.colour(grid, dtype)
            if not (linear and even):
                return colour
            # The Wiener filter leaves the noise's share of each mode; edges leak a little more.
            signal = squared(transfer(observation.psf, grid, dtype)) * self.scene_spectrum(
                grid, dtype
            )
            return colour * np.maximum(1 / (1 + signal / (self.noise.variance * colour)), 0.1)

        return spectrum

    def draw_noise(self, observation: Observation, rng: np.random.Generator) -> Array:
        """Noise for the frame, without the PSF's error."""
        shape, dtype = observation.data.shape, observation.data.dtype
        white = rng.standard_normal(shape, dtype=dtype)
        unit = filtered(white, np.sqrt(self.colour(shape, dtype)), shape)
        return unit * self.noise.pixel_variance(observation) ** 0.5

    def not_too_clean(self, observation: Observation) -> "Model":
        """With at least the noise that the network was trained on and that crops can cope with."""
        return self.noisier(max(1, _LEAST_NOISE**2 / self.noise.typical_variance(observation)))

    def noisier(self, factor: float) -> "Model":
        """With the noise's variance multiplied by `factor`."""
        noise = replace(
            self.noise, variance=self.noise.variance * factor, gain=self.noise.gain * factor
        )
        return replace(self, noise=noise)


@dataclass(frozen=True)
class _Raised(Spectrum):
    spectrum: Spectrum
    floor: float

    def __call__(self, frequencies: Frequencies) -> Array:
        return self.spectrum(frequencies) + self.floor


def split_noise(
    colour: Array, variance: Array | float, frame: Frame, bad: Array | None
) -> tuple[Array, Array | None]:
    """The spectrum of the noise's stationary part, and each pixel's excess variance on the grid."""
    if isinstance(variance, np.ndarray):
        typical, lowest = float(np.median(thinned(variance))), float(colour.min())
        white = np.maximum(variance - typical * (1 - lowest), lowest * variance)
        # A few stray weights must not make the system stiff for all pixels.
        floor = max(float(white.min()), float(np.quantile(thinned(white), 0.002)) / 4)
        stationary = typical * (colour - lowest) + floor
        excess = np.where(white > 1.0001 * floor, white - floor, 0).astype(colour.dtype)
    else:
        stationary, excess = variance * colour, np.zeros(frame.shape, colour.dtype)
    if bad is not None:
        excess[bad] = np.inf
    excess = frame.pad(excess, np.inf)
    return stationary, excess if excess.any() else None
