"""Show one component alone, as one blurred and noisy image, and restore that as `restore` does.

The other components are integrated out as Gaussian fields. Where they have power, this unmixes the
bands, and where they have none, it adds them up; so the image has less noise than unmixing leaves.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Shape
from deflou.core.gains import common_psf, squared, transfer
from deflou.core.grid import Frequencies, forward, inverse, origins, spectral_mean, squared_length
from deflou.core.masks import if_any
from deflou.measurement.likelihoods import GaussianLikelihood, Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation
from deflou.measurement.operators import Blur
from deflou.points.bright import without_bright_points
from deflou.points.stamps import taps
from deflou.priors.learned import LearnedPrior
from deflou.restoration.resolution import Resolution
from deflou.separation.alternation import Mixture, TileFit
from deflou.separation.cross_spectra import radius_of
from deflou.solvers.system import System, product
from deflou.spectra import Spectrum

_RINGS = 32  # for each cycle per pixel, over which the noise's spectrum is averaged


@dataclass(frozen=True)
class _Rings(Spectrum):
    """A spectrum given by its mean in rings of frequency."""

    radii: tuple[float, ...] = ()
    powers: tuple[float, ...] = ()

    @classmethod
    def of(cls, power: Array, grid: Shape) -> _Rings:
        rings = np.rint(_RINGS * radius_of(grid)).astype(int)
        numbers = np.unique(rings)
        return cls(tuple(numbers / _RINGS), tuple(ndimage.mean(power, rings, numbers)))

    def __call__(self, frequencies: Frequencies) -> Array:
        return np.asarray(np.interp(np.sqrt(squared_length(frequencies)), self.radii, self.powers))


@dataclass(frozen=True, eq=False)
class Isolated:
    """A component's image in one tile, and half spectra of its `gain` and of its `noise`.

    The noise is all that is not the component: the bands' own, and the others' that comes through.
    """

    observation: Observation
    gain: Array
    noise: Array
    colour: Spectrum

    @classmethod
    def of(cls, estimate: TileFit, mixture: Mixture, number: int) -> Isolated:
        """Isolate the component of this `number`, with its sources."""
        bands, colours = estimate.bands, mixture.mixing[:, number]
        frame, dtype = bands.frame, bands.data.dtype
        likelihoods = bands.likelihoods(mixture.spectra)
        variances = np.array([x.fixed_variance * x.trust for x in likelihoods])
        means = np.array([x.mean() if x.any() else np.inf for x in variances])
        shares = colours**2 / means
        shares /= shares.sum() or 1
        psf = common_psf([x.observation.psf for x in likelihoods], shares)

        others = _others(estimate, mixture, number)
        response = (others.transfer.T * colours.astype(dtype)).T
        filters = product(others.precision, response).conj()
        information = np.maximum(np.sum(filters * response, 0).real, 1e-30)
        modes = forward(estimate.noisy, len(frame.grid))
        if estimate.sources is not None and estimate.sources[number].any():
            modes += response * forward(estimate.sources[number], len(frame.grid))
        gain = transfer(psf, frame.grid, dtype)
        image = inverse(np.sum(filters * modes, 0) * gain / information, frame.grid)
        noise = squared(gain) / information

        relative = np.tensordot(shares / means, variances, 1)
        relative[relative <= 0] = 1
        variance = (float(spectral_mean(noise, frame.grid)) * relative).astype(dtype)
        bad = if_any(bands.bad[colours != 0].all(0))
        observation = Observation(frame.crop(image), psf, bad, variance, bands.periodic)
        return cls(observation, gain, noise, _Rings.of(noise, frame.grid))

    def likelihood(self, sign: int) -> Likelihood:
        """Return the likelihood of the image times `sign`."""
        turned = replace(self.observation, data=sign * self.observation.data)
        return GaussianLikelihood(turned, Noise(1.0, colour=self.colour, mapped=True))


def _others(estimate: TileFit, mixture: Mixture, number: int) -> System:
    """Return the stationary problem of the other components, in the bands' mean noise."""
    bands, spectra = estimate.bands, mixture.spectra
    system = bands.system(spectra, mixture.mixing, even=True)
    system.prior[spectra.owners == number] = 1e-30
    # Zero frequency is filtered like its neighbour, so that all tiles have one zero level.
    origin = origins(len(system.grid))
    for power in (system.prior, system.noise):
        power[origin] = power[*origin[:-1], 1]
    return system


class RestoredMap(NamedTuple):
    """A component on a tile's grid, and its standard deviation on the frame.

    In `sharp` its bright points lie between the pixels, as the data saw them.
    """

    scene: Array
    sharp: Array
    std: Array


@dataclass(frozen=True)
class Texture:
    """A component that the learned prior restores: its number and sign, and the adapted prior."""

    number: int
    sign: int
    prior: LearnedPrior

    def restored(
        self, estimate: TileFit, mixture: Mixture, rng: np.random.Generator
    ) -> RestoredMap:
        """Restore the component in one tile, as a layer of bright points and the rest."""
        frame, periodic = estimate.bands.frame, estimate.bands.periodic
        whole = Isolated.of(estimate, mixture, self.number).likelihood(self.sign)
        if whole.bad is not None and whole.bad.all():  # only the bands' spread is known
            nothing = np.zeros(frame.grid, whole.data.dtype)
            return RestoredMap(nothing, nothing, np.ones(frame.shape))
        rest, points = without_bright_points(whole)
        operator = Blur(rest.observation.psf, frame)
        found = self.prior.posterior(operator, rest, rng)
        scene = sharp = found.scene
        std = frame.crop(self.prior.std(operator, rest, found, rng))
        if len(points):
            sharp = scene + frame.pad(points.scattered(taps(points), frame.shape, periodic))
            scene = scene + frame.pad(points.in_pixels(frame.shape, periodic))
            std = np.sqrt(std**2 + Resolution().variance_of_points(points, frame.shape, periodic))
        return RestoredMap(self.sign * scene, self.sign * sharp, std)
