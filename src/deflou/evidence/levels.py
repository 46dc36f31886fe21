"""Priors on a level: the precision that divides the object's or the noise's spectrum."""

from dataclasses import dataclass
from math import lgamma, log

import numpy as np

from deflou.core.arrays import Array
from deflou.core.errors import InputError


@dataclass(frozen=True)
class LevelPrior:
    """The density ``g^(shape - 1) exp(-rate g)`` between `low` and `high`, normalised.

    Build one with `uniform`, `log_uniform` or `gamma`.
    """

    shape: float
    rate: float
    low: float
    high: float

    @classmethod
    def uniform(cls, low: float, high: float) -> LevelPrior:
        """Return the paper's prior."""
        if not 0 <= low < high < np.inf:
            raise InputError(f"a uniform prior needs 0 <= low < high, got ({low}, {high})")
        return cls(1, 0, low, high)

    @classmethod
    def log_uniform(cls, low: float, high: float) -> LevelPrior:
        """Every factor of ten between the bounds is equally likely."""
        if not 0 < low < high < np.inf:
            raise InputError(f"a log-uniform prior needs 0 < low < high, got ({low}, {high})")
        return cls(0, 0, low, high)

    @classmethod
    def gamma(cls, shape: float, rate: float) -> LevelPrior:
        """Return the conjugate prior, of mean ``shape / rate``."""
        if not (0 < shape < np.inf and 0 < rate < np.inf):
            raise InputError(f"a gamma prior needs a positive shape and rate, got {shape}, {rate}")
        return cls(shape, rate, 0, np.inf)

    @property
    def log_bounds(self) -> tuple[float, float]:
        """The logs of the bounds, which are finite even where those are 0 or infinite."""
        return log(max(self.low, 1e-290)), log(min(self.high, 1e290))

    @property
    def log_mass(self) -> float:
        """The log of the integral that normalises the density."""
        if self.rate:
            return lgamma(self.shape) - self.shape * log(self.rate)
        return log(self.high - self.low if self.shape else log(self.high / self.low))

    def log_density(self, log_level: Array) -> Array:
        """Return the density of the level's log."""
        low, high = self.log_bounds
        value = self.shape * log_level - self.rate * np.exp(np.minimum(log_level, high))
        return np.where((low <= log_level) & (log_level <= high), value - self.log_mass, -np.inf)


#: The priors on the object's level and on the noise's.
Levels = tuple[LevelPrior, LevelPrior]
