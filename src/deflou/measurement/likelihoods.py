"""How data scatter about what an operator predicts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from math import pi, sqrt
from typing import Self, cast

import numpy as np
from scipy import ndimage
from scipy.special import erfcx, gammaln, ndtri, pdtr, pdtrc, xlogy

from deflou.core.arrays import Array, Shape, beside, either, host, namespace, precision_of, thinned
from deflou.core.grid import filtered
from deflou.measurement.noise import LEAST_RATE, Noise
from deflou.measurement.observation import Observation

#: The standard deviations above its level from which a saturated pixel says nothing more.
SURE = 1.5

_ENOUGH_PHOTONS = 50  # a weight that rests on n photons loses about 1 / n of the flux
_WIDER_SIDES = {1: (15, 63, 255), 2: (7, 15, 31, 63), 3: (7, 15)}  # of the boxes that gather them
_MANY_PHOTONS = 1e4  # their skew is negligible, and its correction would be lost in rounding


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """An observation with its noise. Methods take the *expected* data, which have no noise."""

    observation: Observation
    noise: Noise

    @staticmethod
    def of(observation: Observation, noise: Noise) -> Likelihood:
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
        """The measured values. Bad pixels hold their bound, or a smooth guess without weight."""
        return self.observation.data

    @property
    def bad(self) -> Array | None:
        """The pixels that are not to be taken at their value, if there are any."""
        return self.observation.bad

    @property
    def clipped(self) -> Array | None:
        """The bad pixels whose light is at least their value, if there are any."""
        return self.observation.clipped

    @property
    def photon(self) -> Array | float:
        """The value that one photon adds to a pixel; 0 if the noise does not grow with light."""
        return self.noise.gain / self.observation.exposure

    @property
    def is_even(self) -> bool:
        """Whether all good pixels have one variance."""
        return not self._is_mapped and not self.noise.gain

    def residual(self, expected: Array) -> Array:
        """Return what the data hold beyond `expected`; for a saturated pixel, on average."""
        residual: Array = self.data - expected
        if self.clipped is not None:
            std = np.sqrt(host(self.variance(expected)[self.clipped]))
            bound = host(residual[self.clipped]) / std
            mean = std * sqrt(2 / pi) / erfcx(bound / sqrt(2))  # by Mills's ratio
            residual[self.clipped] = beside(mean, residual)
        return residual

    def standardised(self, expected: Array, rng: np.random.Generator) -> Array:
        """Return the residual, transformed so that noise alone would make it standard normal."""
        scaled: Array = self.residual(expected) / np.sqrt(self.variance(expected))
        return scaled

    def weight(self, expected: Array) -> Array:
        """Return each pixel's inverse variance; 0 if it is left out, or is a bound that holds."""
        variance = self.variance(expected)
        weight = self._unless_left_out(1 / variance)
        if self.clipped is not None:
            weight[self.clipped & (expected > self.data + SURE * variance**0.5)] = 0
        return weight

    def gradient(self, expected: Array) -> Array:
        """Return the derivative of `log_density`, and of the log chance of each saturation."""
        return self.weight(expected) * self.residual(expected)

    def colour(self, grid: Shape) -> Array:
        """Return the noise's spectrum on a half spectrum, for a pixel variance of 1."""
        return self.noise.spectrum(grid, precision_of(self.data))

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
        """The inverse of `fixed_variance`, and 0 at the pixels that are left out."""
        return self._unless_left_out(1 / self.fixed_variance)

    @cached_property
    def typical_variance(self) -> float:
        """The median of `fixed_variance`."""
        return float(np.median(thinned(self.fixed_variance)))

    @property
    def least_variance(self) -> float:
        """A bound below the variance of every pixel."""
        return float(namespace(self.data).min(self._dark_variance))

    @cached_property
    def trust(self) -> Array:
        """A weight for steps that treat all pixels alike: 1, or less where the map is high."""
        xp = namespace(self.data)
        trust: Array = xp.ones_like(self.data)
        if self._is_mapped:
            stated = self.observation.variance
            if self.observation.detector is not None:
                stated = self.variance(xp.zeros_like(trust))
            assert stated is not None
            trust = xp.minimum(trust, 2 * float(np.median(thinned(host(stated)))) / stated)
        if self.observation.psf.size == 1:  # no wings say how high a plateau rises above its level
            return self._unless_left_out(trust)
        return trust if self.bad is None else xp.where(self.bad, 0, trust)

    @property
    def _is_mapped(self) -> bool:
        return self.observation.variance is not None or self.observation.detector is not None

    @cached_property
    def _informative(self) -> Array | None:
        """Marks the good and the clipped pixels, if there are others."""
        return None if self.bad is None else either(~self.bad, self.clipped)

    def _unless_left_out(self, values: Array) -> Array:
        if self._informative is None:
            return values
        return cast(Array, namespace(values).where(self._informative, values, 0))

    @cached_property
    def _dark_variance(self) -> Array:
        stated = self.observation.variance
        one = beside(np.ones((), precision_of(self.data)), self.data)
        relative = one if stated is None else stated
        return self.noise.variance * relative / self.observation.exposure**2


class GaussianLikelihood(Likelihood):
    """Gaussian noise, white or coloured, even or following a variance map."""

    def variance(self, expected: Array) -> Array:
        return cast(Array, namespace(self.data).broadcast_to(self._dark_variance, self.data.shape))

    def gradient(self, expected: Array) -> Array:
        return self.fixed_weight * self.residual(expected)

    def log_density(self, expected: Array) -> float:
        variance = self.variance(expected)
        terms = np.log(2 * np.pi * variance) + self.residual(expected) ** 2 / variance
        return -0.5 * float(np.sum(self.observation.good(terms), dtype=float))


class PhotonLikelihood(Likelihood):
    """Photon noise with read noise, as Poisson counts on a pedestal that has the latter's variance.

    Below the noise's `base` the variance stops falling, so that no pixel gains an unbounded weight.
    """

    def variance(self, expected: Array) -> Array:
        return self._variance_of_raw(self.observation.raw(expected))

    def log_density(self, expected: Array) -> float:
        counts, rate = self._counts_and_rate(expected)
        terms = xlogy(counts, rate) - rate - gammaln(counts + 1) - np.log(self.photon)
        return float(np.sum(self.observation.good(terms), dtype=float))

    def standardised(self, expected: Array, rng: np.random.Generator) -> Array:
        """Whole counts become Dunn and Smyth's randomised quantiles; others lose their skew."""
        noise, observation = self.noise, self.observation
        counts = (observation.raw(self.data) - noise.base) / noise.gain + LEAST_RATE
        whole = np.rint(counts)
        are_whole = abs(observation.good(counts - whole)).max() < 0.05
        if are_whole and observation.good(whole).min() == 0:
            rate = (observation.raw(expected) - noise.base) / noise.gain + LEAST_RATE
            return _quantiles(np.maximum(whole, 0), np.maximum(rate, LEAST_RATE), rng)
        counts, rate = self._counts_and_rate(expected)
        root = np.sqrt(rate)
        symmetric: Array = 1.5 * root * (np.cbrt(counts / rate) ** 2 - 1) + 1 / (6 * root)
        return np.where(rate < _MANY_PHOTONS, symmetric, super().standardised(expected, rng))

    @cached_property
    def fixed_variance(self) -> Array:
        """At the data smoothed over enough photons that a pixel's weight ignores its own noise."""
        raw = self.observation.raw(self.data)
        variance = self._variance_of_raw(ndimage.gaussian_filter(raw, 1.0, truncate=2))
        pixels = (4 * np.pi) ** (raw.ndim / 2)
        latest, unsettled = variance, np.ones_like(variance)
        for side in _WIDER_SIDES[raw.ndim]:
            photons = pixels * latest / self.photon**2
            unsettled *= 1 - np.minimum(photons / _ENOUGH_PHOTONS, 1) ** 2
            if not unsettled.any():
                break
            wider = self._variance_of_raw(ndimage.uniform_filter(raw, side))
            variance = variance + unsettled * (wider - latest)
            latest, pixels = wider, side**raw.ndim
        return variance

    def _variance_of_raw(self, raw: Array) -> Array:
        light: Array = namespace(raw).maximum(raw - self.noise.base, 0)
        return self._dark_variance + self.noise.gain / self.observation.exposure**2 * light

    def _counts_and_rate(self, expected: Array) -> tuple[Array, Array]:
        rate = self.variance(expected) / self.photon**2
        return np.maximum(rate + self.residual(expected) / self.photon, 0), rate


def _quantiles(counts: Array, rate: Array, rng: np.random.Generator) -> Array:
    """Draw from the share of the normal distribution that each count takes of the Poisson's."""
    counts, rate = counts.astype(float), rate.astype(float)
    own = np.exp(xlogy(counts, rate) - rate - gammaln(counts + 1))
    part = own * rng.random(counts.shape)
    # The smaller tail is the one that keeps its precision.
    above, below = pdtrc(counts, rate) + part, pdtr(counts, rate) - part
    tail = ndtri(np.maximum(np.minimum(above, below), 1e-300))
    signed: Array = np.where(above < below, -tail, tail)
    return signed
