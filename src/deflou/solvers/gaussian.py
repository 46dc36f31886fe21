"""The Gaussian posterior of ``y_l = h_l * sum_m a_lm x_m + n_l``, one frequency at a time.

Stationary components and noise make each frequency a small bands-by-components system. Missing
pixels, margins and variance maps are an independent *excess* noise ``e`` of variance ``D`` per
pixel, infinite where nothing was seen. With ``P`` the stationary precision of the data, its mean
solves ``(P + 1/D) e = P y``; conjugate gradients find it, and ``y - e`` is then stationary.

Arrays have the bands or the components on their first axis. Images may belong to any library that
follows the array API, and stay on their device.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from deflou.arrays import Array, Shape, beside
from deflou.grid import filtered, forward, inverse, spectral_mean
from deflou.observation import smooth_fill
from deflou.operators import squared
from deflou.progress import track
from deflou.solvers.conjugate import conjugate_gradients

TOLERANCE = 3e-4  # of chi-square per pixel with excess noise, gained in one iteration
_STD_SAMPLES = 12


@dataclass(frozen=True, eq=False)
class System:
    """A linear Gaussian problem on a periodic grid.

    Attributes
    ----------
    grid : tuple of int
    transfer, noise : ndarray, shape (bands, *half spectrum)
        Each band's complex gain, and the spectrum of its stationary noise.
    prior : ndarray, shape (components, *half spectrum)
        Each component's spectrum.
    excess : ndarray, shape (bands, *grid), or None
        The variance that each pixel has beyond the stationary noise.
    mixing : ndarray, shape (bands, components), or None
        By default there is one band and one component.
    """

    grid: Shape
    transfer: Array
    noise: Array
    prior: Array
    excess: Array | None = None
    mixing: Array | None = None

    @cached_property
    def precision(self) -> Array:
        """The inverse of the data's stationary covariance, shape (bands, bands, *half spectrum)."""
        if self.mixing is None:
            return 1 / (squared(self.transfer) * self.prior + self.noise)[None]
        bands = len(self.mixing)
        result = np.empty((bands, *self.transfer.shape), self.transfer.dtype)
        gain, noise, prior = (
            x.reshape(len(x), -1).T for x in (self.transfer, self.noise, self.prior)
        )
        for start in range(0, len(gain), 1 << 15):
            part = slice(start, start + (1 << 15))
            root = gain[part, :, None] * self.mixing * np.sqrt(prior[part, None], dtype=float)
            covariance = root @ root.conj().mT + noise[part, :, None] * np.eye(bands)
            result.reshape(bands, bands, -1)[..., part] = np.linalg.inv(covariance).transpose(
                1, 2, 0
            )
        return result

    @cached_property
    def gain(self) -> Array:
        """The Wiener filter, shape (components, bands, *half spectrum)."""
        if self.mixing is None:
            return self.transfer.conj() * (self.prior * self.precision)
        # The components' own system keeps the digits that `precision` loses at high contrast.
        return np.stack([self._gain_of(band) for band in range(len(self.mixing))], 1)

    def _gain_of(self, band: int) -> Array:
        assert self.mixing is not None
        weights = self.mixing[band].astype(self.noise.dtype)
        seen = self.transfer[band].conj() / self.noise[band]
        return np.tensordot(weights, self.covariance, 1) * seen

    @cached_property
    def covariance(self) -> Array:
        """The stationary posterior covariance, shape (components, components, *half spectrum)."""
        if self.mixing is None:
            return self.prior * self.noise * self.precision
        count = len(self.prior)
        information = (squared(self.transfer) / self.noise).reshape(len(self.mixing), -1).T
        pairs = (self.mixing[:, :, None] * self.mixing[:, None]).reshape(len(self.mixing), -1)
        result = np.empty((count, *self.prior.shape), self.noise.dtype)
        for start in range(0, len(information), 1 << 15):
            part = slice(start, start + (1 << 15))
            root = np.sqrt(self.prior.reshape(count, -1)[:, part].T, dtype=float)
            scale = root[:, :, None] * root[:, None]
            matrix = (information[part] @ pairs).reshape(scale.shape) * scale + np.eye(count)
            result.reshape(count, count, -1)[..., part] = (np.linalg.inv(matrix) * scale).T
        return result

    def blur(self, components: Array) -> Array:
        """The data that `components` would give without noise."""
        if self.mixing is not None:
            components = np.tensordot(self.mixing.astype(components.dtype), components, 1)
        return filtered(components, self.transfer, self.grid)

    def apply(self, matrix: Any, images: Any) -> Any:
        """Multiply the images by one matrix per frequency."""
        return inverse(product(matrix, forward(images, len(self.grid))), self.grid)

    def complete(self, data: Any, start: Any = None, tolerance: float = TOLERANCE) -> Any:
        """The data less their expected excess noise, searched for from the guess `start`."""
        if self.excess is None:
            return data
        precision = beside(self.precision, data)
        active, stiffness, scaling = (beside(x, data) for x in self._diagonals)

        def operator(e: Any) -> Any:
            return self.apply(precision, e) + stiffness * e

        start = data if start is None else data + active * (start - data)
        target = self.apply(precision, start) - stiffness * (data - start)
        enough = tolerance * np.count_nonzero(self.excess)
        return start - conjugate_gradients(operator, target, lambda r: scaling * r, enough)

    @cached_property
    def _diagonals(self) -> tuple[Array, Array, Array]:
        """Where there is excess noise, its precision, and the inverse diagonal of ``P + 1/D``."""
        assert self.excess is not None
        active = self.excess > 0
        stiffness = np.divide(1, self.excess, out=np.zeros_like(self.excess), where=active)
        own = spectral_mean(np.einsum("ll...->l...", self.precision).real, self.grid)
        own = own.astype(stiffness.dtype).reshape(-1, *[1] * len(self.grid))
        return active.astype(stiffness.dtype), stiffness, active / (own + stiffness)

    def mean(self, data: Any, tolerance: float = TOLERANCE) -> Any:
        """The posterior mean of the components."""
        return self.apply(beside(self.gain, data), self.complete(data, tolerance=tolerance))

    def draw(self, spectra: Array, rng: np.random.Generator) -> Array:
        """Stationary Gaussian fields with these spectra."""
        white = rng.standard_normal((len(spectra), *self.grid), dtype=self.noise.dtype)
        return filtered(white, np.sqrt(spectra), self.grid)

    def completion_error(self, rng: np.random.Generator, tolerance: float = TOLERANCE) -> Array:
        """A draw of what `complete` gets wrong: of the excess noise about its mean."""
        assert self.excess is not None
        prior = self.prior.copy()
        prior[(slice(None), *[0] * len(self.grid))] = 0  # the level is not random, but unknown
        stationary = self.blur(self.draw(prior, rng)) + self.draw(self.noise, rng)
        seen = np.isfinite(self.excess)
        spread = np.sqrt(np.where(seen, self.excess, 0))
        data = stationary + spread * rng.standard_normal(spread.shape, dtype=spread.dtype)
        # Forget the unseen pixels, or the solver would start at the answer.
        guess = np.stack([_local_mean(d, s) for d, s in zip(data, seen, strict=True)])
        return stationary - self.complete(guess, tolerance=tolerance)

    def error(self, rng: np.random.Generator, tolerance: float = TOLERANCE) -> Array:
        """A draw of the components about their posterior mean."""
        white = rng.standard_normal((len(self.prior), *self.grid), dtype=self.noise.dtype)
        values, vectors = np.linalg.eigh(np.moveaxis(self.covariance, (0, 1), (-2, -1)))
        root = np.moveaxis(vectors * np.sqrt(np.maximum(values, 0))[..., None, :], (-2, -1), (0, 1))
        error = self.apply(root, white)
        if self.excess is not None:
            error += self.apply(self.gain, self.completion_error(rng, tolerance))
        return error

    def std(self, rng: np.random.Generator, samples: int = _STD_SAMPLES) -> Array:
        """The posterior standard deviation: exact, plus a sampled share due to the excess noise."""
        stationary = spectral_mean(np.einsum("mm...->m...", self.covariance), self.grid)
        variance = np.empty((len(self.prior), *self.grid), self.noise.dtype)
        variance.T[...] = stationary
        for _ in track(range(0 if self.excess is None else samples), "Error bars"):
            error = self.completion_error(rng, 3 * TOLERANCE)
            variance += self.apply(self.gain, error) ** 2 / samples
        return np.sqrt(variance)


def product(matrix: Any, modes: Any) -> Any:
    """``matrix @ modes`` at each frequency, with the matrix on the first two axes."""
    total = matrix[:, 0, ...] * modes[0, ...]
    for column in range(1, modes.shape[0]):
        total += matrix[:, column, ...] * modes[column, ...]
    return total


def unknown_level(prior: Array, noise: Array) -> Array:
    """The spectra with so much power at zero frequency that the data alone set the mean."""
    origin = (slice(None), *[0] * (prior.ndim - 1))
    prior = np.array(prior, noise.dtype)
    prior[origin] = 1e8 * (prior[origin] + noise[origin].max())
    return prior


def _local_mean(data: Array, seen: Array) -> Array:
    return data if seen.all() else smooth_fill(data, ~seen)
