"""How data scatter about what an operator predicts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.special import gammaln, xlogy

from deflou.core.arrays import Array, Shape, thinned
from deflou.core.grid import filtered
from deflou.measurement.noise import Noise
from deflou.measurement.observation import Observation


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """An observation with its noise. Methods take the *expected* data, which have no noise."""

    observation: Observation
    noise: Noise

    @staticmethod
    def of(observation: Observation, noise: Noise) -> "Likelihood":
        """Return the kind of likelihood that `noise` calls for."""
        kind = PhotonLikelihood if noise.gain else GaussianLikelihood
        return kind(observation, noise)

    @abstractmethod
    def variance(self, expected: Array) -> Array:
        """Return the variance of each pixel."""

    @abstractmethod
    def log_density(self, expected: Array) -> float:
        """Return the log density of the good pixels, each taken on its own."""

    @property
    def data(self) -> Array:
        """The measured values. Bad pixels hold a smooth guess, which has no weight."""
        return self.observation.data

    @property
    def bad(self) -> Array | None:
        """The pixels to leave out, if there are any."""
        return self.observation.bad

    @property
    def photon(self) -> float:
        """The value that one photon adds to a pixel; 0 if the noise does not grow with light."""
        return self.noise.gain

    @property
    def is_even(self) -> bool:
        """Whether all good pixels have one variance."""
        return self.observation.variance is None and not self.noise.gain

    def residual(self, expected: Array) -> Array:
        """Return what the data hold beyond `expected`."""
        return self.data - expected

    def weight(self, expected: Array) -> Array:
        """Return the information in each pixel: its inverse variance, or 0 if it is bad."""
        return self._unless_bad(1 / self.variance(expected))

    def gradient(self, expected: Array) -> Array:
        """Return the derivative of `log_density` with respect to `expected`."""
        return self.weight(expected) * self.residual(expected)

    def colour(self, grid: Shape) -> Array:
        """Return the noise's spectrum on a half spectrum, for a pixel variance of 1."""
        return self.noise.spectrum(grid, self.data.dtype)

    def draw_noise(self, expected: Array, rng: np.random.Generator) -> Array:
        """Draw Gaussian noise of this variance and colour."""
        shape = self.data.shape
        white = rng.standard_normal(shape, dtype=self.data.dtype)
        unit = filtered(white, np.sqrt(self.colour(shape)), shape)
        return unit * np.sqrt(self.variance(expected))

    def with_data(self, data: Array) -> Self:
        """Return the likelihood of other values at the same pixels."""
        return replace(self, observation=replace(self.observation, data=data))

    @cached_property
    def fixed_variance(self) -> Array:
        """Each pixel's variance, for solvers that need it before they have a scene."""
        return self.variance(self.data)

    @cached_property
    def fixed_weight(self) -> Array:
        """The inverse of `fixed_variance`, and 0 at bad pixels."""
        return self._unless_bad(1 / self.fixed_variance)

    @cached_property
    def typical_variance(self) -> float:
        """The median of `fixed_variance`."""
        return float(np.median(thinned(self.fixed_variance)))

    @property
    def least_variance(self) -> float:
        """A bound below the variance of every pixel."""
        return float(self._dark_variance.min())

    @cached_property
    def trust(self) -> Array:
        """A weight for steps that treat all pixels alike: 1, or less where the map is high."""
        trust = np.ones_like(self.data)
        stated = self.observation.variance
        if stated is not None:
            trust = np.minimum(trust, 2 * float(np.median(thinned(stated))) / stated)
        return self._unless_bad(trust)

    def _unless_bad(self, values: Array) -> Array:
        return values if self.bad is None else values * ~self.bad

    @cached_property
    def _dark_variance(self) -> Array:
        stated = self.observation.variance
        relative = np.ones((), self.data.dtype) if stated is None else stated
        return self.noise.variance * relative


class GaussianLikelihood(Likelihood):
    """Gaussian noise, white or coloured, even or following a variance map."""

    def variance(self, expected: Array) -> Array:
        return np.broadcast_to(self._dark_variance, self.data.shape)

    def log_density(self, expected: Array) -> float:
        variance = self.variance(expected)
        terms = np.log(2 * np.pi * variance) + self.residual(expected) ** 2 / variance
        return -0.5 * float(np.sum(self.observation.good(terms), dtype=float))


class PhotonLikelihood(Likelihood):
    """Photon noise with read noise, as Poisson counts on a pedestal that has the latter's variance.

    Below the noise's `base` the variance stops falling, so that no pixel gains an unbounded weight.
    """

    def variance(self, expected: Array) -> Array:
        light = np.maximum(expected - self.noise.base, 0)
        return self._dark_variance + self.noise.gain * light

    def log_density(self, expected: Array) -> float:
        gain = self.noise.gain
        rate = self.variance(expected) / gain**2
        counts = np.maximum(rate + self.residual(expected) / gain, 0)
        terms = xlogy(counts, rate) - rate - gammaln(counts + 1) - np.log(gain)
        return float(np.sum(self.observation.good(terms), dtype=float))

    @cached_property
    def fixed_variance(self) -> Array:
        """At the smoothed data, so that a pixel's weight hardly depends on its own noise."""
        return self.variance(ndimage.gaussian_filter(self.data, 1.0, truncate=2))
