"""What every estimator is given, and what it returns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deflou.core.arrays import Array
from deflou.evidence.exact import integrate
from deflou.evidence.levels import Levels
from deflou.evidence.tables import LevelLikelihood

_SPREAD = 3.0  # of the chains' starts, in the posterior's standard deviations


@dataclass(frozen=True)
class Estimate:
    """One model's score; NaN if it could not be computed.

    `error` is its standard error and `mixing` the chains' R-hat, for Monte Carlo estimates.
    """

    score: float
    error: float = 0.0
    mixing: float = np.nan


@dataclass(frozen=True, eq=False)
class Problem:
    """The posterior of one model's two levels. A *point* is their two logs, on the last axis.

    `modes` holds the arguments of `LevelLikelihood.of`, where the model is circulant.
    `error` is the standard error, in nats, of the log likelihood itself.
    """

    likelihood: LevelLikelihood
    priors: Levels
    modes: tuple[Array, Array, Array, Array] | None = None
    error: float = 0.0

    @cached_property
    def exact(self) -> tuple[float, Array]:
        """The log evidence and the posterior's peak."""
        return integrate(self.likelihood, self.priors)

    def raised(self, nats: float) -> Problem:
        """Return the problem with its likelihood multiplied by ``exp(nats)``."""
        if not nats:
            return self
        table = self.likelihood.table - np.array([[2 * nats], [0]])
        return replace(self, likelihood=replace(self.likelihood, table=table))

    @property
    def bounds(self) -> Array:
        return np.array([prior.log_bounds for prior in self.priors])

    def log_likelihood(self, points: Array) -> Array:
        return self.likelihood(points[..., 0], points[..., 1])

    def log_prior(self, points: Array) -> Array:
        return sum((p.log_density(points[..., i]) for i, p in enumerate(self.priors)), np.zeros(()))

    def log_posterior(self, points: Array) -> Array:
        """Return the log of the posterior before it is normalised: its integral is the evidence."""
        return self.log_likelihood(points) + self.log_prior(points)

    @cached_property
    def peak(self) -> tuple[Array, Array]:
        """The posterior's peak, and the covariance of the Gaussian that has its curvature."""
        point = self.exact[1]
        low, high = self.bounds.T
        for _ in range(4):
            slope, curvature = self._derivatives(point)
            moved = np.clip(point + np.linalg.solve(curvature, slope), low, high)
            if not self.log_posterior(moved) > self.log_posterior(point):
                break
            point = moved
        point = np.clip(point, low + 1e-12, high - 1e-12)
        # Against a bound the posterior decays exponentially, over 1 / slope.
        pressed = np.isclose(point[:, None], self.bounds, 0, 1e-3).any(1)
        decay = np.where(pressed, 2 * np.pi * slope**2, 0)
        return point, np.linalg.inv(curvature + np.diag(decay))

    def spread_starts(self, count: int, rng: np.random.Generator, power: float = 1.0) -> Array:
        """Draw points more widely than the posterior with its likelihood to that `power`.

        Chains from there agree only if they have mixed, which is what R-hat tests.
        """
        point, covariance = self.peak
        starts = rng.multivariate_normal(point, _SPREAD**2 * covariance / power, count)
        low, high = self.bounds.T
        mirrored = high - abs(high - (low + abs(starts - low)))
        inside: Array = np.clip(mirrored, low + 1e-12, high - 1e-12)
        return inside

    def level_density(self, object_levels: Array, noise_levels: Array) -> Array:
        """Return the posterior density of the two precisions, on the grid of these values."""
        points = np.log(np.stack(np.meshgrid(object_levels, noise_levels, indexing="ij"), -1))
        density: Array = np.exp(self.log_posterior(points) - points.sum(-1) - self.exact[0])
        return density

    def _derivatives(self, point: Array) -> tuple[Array, Array]:
        """Return the slope and a positive curvature of the log posterior, without its bounds."""
        h = 1e-3
        around = point + h * np.stack(np.meshgrid(*[[-1, 0, 1]] * 2, indexing="ij"), -1)
        shapes, rates = np.array([(p.shape, p.rate) for p in self.priors]).T
        f = self.log_likelihood(around) + around @ shapes - np.exp(around) @ rates
        slope = np.array([f[2, 1] - f[0, 1], f[1, 2] - f[1, 0]]) / (2 * h)
        first = f[2, 1] - 2 * f[1, 1] + f[0, 1]
        second = f[1, 2] - 2 * f[1, 1] + f[1, 0]
        cross = (f[2, 2] + f[0, 0] - f[0, 2] - f[2, 0]) / 4
        values, vectors = np.linalg.eigh(-np.array([[first, cross], [cross, second]]) / h**2)
        return slope, (vectors * np.maximum(values, 0.05)) @ vectors.T
