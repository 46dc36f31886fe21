"""The Gaussian posterior of ``y_l = h_l * sum_m a_lm x_m + n_l``, one frequency at a time.

Stationary components and noise make each frequency a small bands-by-components system. Missing
pixels, margins and variance maps are an independent *excess* noise ``e`` of variance ``D`` per
pixel, infinite where nothing was seen. With ``P`` the stationary precision of the data, its mean
solves ``(P + 1/D) e = P y``; conjugate gradients find it, and ``y - e`` is then stationary.

Arrays have the bands or the components on their first axis. Images may belong to any library that
follows the array API, and stay on their device.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deflou.core.arrays import Array, Shape, beside, host, namespace, thinned
from deflou.core.filling import smooth_fill
from deflou.core.gains import squared
from deflou.core.grid import Frame, filtered, forward, inverse, origins, spectral_mean
from deflou.core.progress import track
from deflou.core.remarks import remark
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.solvers.conjugate import conjugate_gradients

TOLERANCE = 3e-4  # of chi-square per pixel with excess noise, gained in one iteration
STD_SAMPLES = 12
_HOLDING_ROUNDS = 2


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
    clipped : ndarray of bool, shape (bands, *grid), or None
        The unseen pixels whose data are a lower bound.
    """

    grid: Shape
    transfer: Array
    noise: Array
    prior: Array
    excess: Array | None = None
    mixing: Array | None = None
    clipped: Array | None = None

    @classmethod
    def of(
        cls,
        operator: Operator,
        likelihoods: Sequence[Likelihood],
        prior: Array,
        mixing: Array | None = None,
    ) -> System:
        """Build the problem of the operator's circulant approximation, with a likelihood a band."""
        frame, dtype = operator.frame, prior.dtype
        parts = [_split(likelihood, frame) for likelihood in likelihoods]
        noise = np.array([spectrum for spectrum, _ in parts], dtype)
        excess = None
        if any(x is not None for _, x in parts):
            excess = np.array([np.zeros(frame.grid, dtype) if x is None else x for _, x in parts])
        transfer = operator.circulant(frame.grid, dtype).reshape(noise.shape)
        marks, clipped = [likelihood.clipped for likelihood in likelihoods], None
        if any(x is not None for x in marks):
            clipped = np.array(
                [np.zeros(frame.grid, bool) if x is None else frame.pad(x) for x in marks]
            )
        return cls(frame.grid, transfer, noise, prior, excess, mixing, clipped)

    @cached_property
    def precision(self) -> Array:
        """The inverse of the data's stationary covariance, shape (bands, bands, *half spectrum)."""
        if self.mixing is None:
            scalar: Array = 1 / (squared(self.transfer) * self.prior + self.noise)[None]
            return scalar
        bands = len(self.mixing)
        weighted = self.transfer / self.noise
        result = np.empty((bands, *self.transfer.shape), self.transfer.dtype)
        for part, covariance in self._covariances():  # Woodbury's identity
            seen = np.tensordot(self.mixing, np.tensordot(self.mixing, covariance, 1), (1, 1))
            pairs = weighted[:, None, part] * weighted[:, part].conj()
            block = -pairs * seen.astype(self.noise.dtype)
            block[range(bands), range(bands)] += 1 / self.noise[:, part]
            result[:, :, part] = block
        return result

    @cached_property
    def gain(self) -> Array:
        """The Wiener filter, shape (components, bands, *half spectrum)."""
        if self.mixing is None:
            scalar: Array = self.transfer.conj() * (self.prior * self.precision)
            return scalar
        mixed = np.tensordot(self.mixing.astype(self.noise.dtype), self.covariance, 1)
        gain: Array = mixed.swapaxes(0, 1) * (self.transfer.conj() / self.noise)
        return gain

    @cached_property
    def covariance(self) -> Array:
        """The stationary posterior covariance, shape (components, components, *half spectrum)."""
        if self.mixing is None:
            scalar: Array = self.prior * self.noise * self.precision
            return scalar
        result = np.empty((len(self.prior), *self.prior.shape), self.noise.dtype)
        for part, covariance in self._covariances():
            result[:, :, part] = covariance
        return result

    def _covariances(self) -> Iterator[tuple[slice, Array]]:
        """Yield the covariance in float64, for a few rows of the half spectrum at a time."""
        assert self.mixing is not None
        count = len(self.prior)
        pairs = self.mixing.T[:, None] * self.mixing.T
        rows = max(1, (1 << 12) // self.prior[0, 0].size)
        for start in range(0, self.prior.shape[1], rows):
            part = slice(start, start + rows)
            matrix = np.tensordot(pairs, squared(self.transfer[:, part]) / self.noise[:, part], 1)
            matrix[range(count), range(count)] += 1 / self.prior[:, part]
            yield part, _inverted(matrix)

    def blur(self, components: Array) -> Array:
        """Return the data that `components` would give without noise."""
        if self.mixing is not None:
            components = np.tensordot(self.mixing.astype(components.dtype), components, 1)
        return filtered(components, self.transfer, self.grid)

    def apply(self, matrix: Array, images: Array) -> Array:
        """Multiply the images by one matrix per frequency."""
        modes = forward(images, len(self.grid))
        if matrix.shape[:2] != (1, 1):
            return inverse(product(matrix, modes), self.grid)
        modes *= matrix[0, ...]
        return inverse(modes, self.grid)

    def complete(
        self, data: Array, start: Array | None = None, tolerance: float = TOLERANCE
    ) -> Array:
        """Return the data less their expected excess noise, searched for from the guess `start`.

        A clipped pixel that would fall below its bound is held there, and the rest found again.
        """
        result = self._complete(data, start, tolerance)
        if self.clipped is None or self.excess is None:
            return result
        held = np.zeros_like(self.clipped)
        for _ in range(_HOLDING_ROUNDS):
            below = self.clipped & host(result < data)
            if not below.any():
                break
            held |= below
            tighter = replace(self, excess=np.where(held, 0, self.excess))
            result = tighter._complete(data, result, tolerance)
        return result

    def _complete(self, data: Array, start: Array | None, tolerance: float) -> Array:
        if self.excess is None or not self.excess.any():
            return data
        xp = namespace(data)
        precision = beside(self.precision, data)
        active, stiffness, scaling = (beside(x, data) for x in self._diagonals)
        spread = xp.zeros_like(data)

        def operator(e: Array) -> Array:
            spread[active] = e
            image: Array = self.apply(precision, spread)[active] + stiffness * e
            return image

        result: Array = xp.asarray(data, copy=True)
        if start is not None:
            result[active] = start[active]
        guess = result[active]
        target = self.apply(precision, result)[active] - stiffness * (data[active] - guess)
        enough = tolerance * stiffness.shape[0]
        solution = conjugate_gradients(operator, target, lambda r: scaling * r, enough)
        if not solution.converged:
            remark(
                "The solve for edges, holes and uneven noise did not converge: "
                "the result may be inexact near them."
            )
        result[active] = guess - solution.x
        return result

    @cached_property
    def _diagonals(self) -> tuple[Array, Array, Array]:
        """Where there is excess noise; there, ``1/D`` and the inverse diagonal of ``P + 1/D``."""
        assert self.excess is not None
        active = self.excess > 0
        stiffness = 1 / self.excess[active]
        own = spectral_mean(np.einsum("ll...->l...", self.precision).real, self.grid)
        own = np.repeat(own.astype(stiffness.dtype), [np.count_nonzero(band) for band in active])
        return active, stiffness, 1 / (own + stiffness)

    def mean(self, data: Array, tolerance: float = TOLERANCE) -> Array:
        """Return the posterior mean of the components."""
        return self.apply(beside(self.gain, data), self.complete(data, tolerance=tolerance))

    def draw(self, spectra: Array, rng: np.random.Generator) -> Array:
        """Draw stationary Gaussian fields with these spectra."""
        white = rng.standard_normal((len(spectra), *self.grid), dtype=self.noise.dtype)
        return filtered(white, np.sqrt(spectra), self.grid)

    def completion_error(self, rng: np.random.Generator, tolerance: float = TOLERANCE) -> Array:
        """Draw what `complete` gets wrong: the excess noise about its mean."""
        assert self.excess is not None
        prior = self.prior.copy()
        noise = self.noise.copy()
        for spectra in (prior, noise):  # the level is not random, but unknown
            spectra[origins(len(self.grid))] = 0
        stationary = self.blur(self.draw(prior, rng)) + self.draw(noise, rng)
        seen = np.isfinite(self.excess)
        spread = np.sqrt(np.where(seen, self.excess, 0))
        data = stationary + spread * rng.standard_normal(spread.shape, dtype=spread.dtype)
        # Forget the unseen pixels, or the solver would start at the answer.
        guess = np.stack([_local_mean(d, s) for d, s in zip(data, seen, strict=True)])
        error: Array = stationary - self._complete(guess, None, tolerance)
        return error

    @cached_property
    def _root(self) -> Array:
        if self.mixing is None:
            return np.sqrt(self.covariance)
        values, vectors = np.linalg.eigh(self.covariance.T)
        roots: Array = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
        return roots.mT.T

    def error(self, rng: np.random.Generator, tolerance: float = TOLERANCE) -> Array:
        """Draw the components about their posterior mean."""
        white = rng.standard_normal((len(self.prior), *self.grid), dtype=self.noise.dtype)
        error = self.apply(self._root, white)
        if self.excess is not None:
            error += self.apply(self.gain, self.completion_error(rng, tolerance))
        return error

    def std(self, rng: np.random.Generator, samples: int = STD_SAMPLES) -> Array:
        """Return the posterior standard deviation; only the excess noise's share is sampled."""
        variance = self.excess_variance(rng, samples)
        variance.T[...] += self.stationary_variance
        return np.sqrt(variance)

    @property
    def stationary_variance(self) -> Array:
        """Each component's posterior variance, were there no excess noise."""
        return spectral_mean(np.einsum("mm...->m...", self.covariance), self.grid)

    def excess_variance(self, rng: np.random.Generator, samples: int) -> Array:
        """Return what the excess noise adds to it at each pixel, as the mean of some draws."""
        variance = np.zeros((len(self.prior), *self.grid), self.noise.dtype)
        if self.excess is None:
            return variance
        seen = np.isfinite(self.excess).any(0)
        for _ in track(range(samples), "Error bars"):
            error = self.apply(self.gain, self.completion_error(rng, 3 * TOLERANCE))
            # The seen pixels fix each level, but the solve is slowest to find that.
            level = np.median(error[:, seen], 1) if seen.any() else 0
            variance += (error.T - level).T ** 2 / samples
        return variance


def split_noise(
    colour: Array, variance: Array | float, frame: Frame, bad: Array | None
) -> tuple[Array, Array | None]:
    """Return the spectrum of the noise's stationary part, and each pixel's excess variance.

    Where the variance differs between pixels, the noise's correlated part stays even and its white
    part makes up the difference.
    """
    if isinstance(variance, np.ndarray):
        typical = float(np.median(thinned(variance)))
        white_share = float(colour.min())
        white = np.maximum(variance - typical * (1 - white_share), white_share * variance)
        # A few stray weights must not make the system stiff for all pixels.
        floor = max(float(white.min()), float(np.quantile(thinned(white), 0.002)) / 4)
        stationary = typical * (colour - white_share) + floor
        excess = np.where(white > 1.0001 * floor, white - floor, 0).astype(colour.dtype)
    else:
        stationary = variance * colour
        excess = np.zeros(frame.shape, colour.dtype)
    if bad is not None:
        excess[bad] = np.inf
    excess = frame.pad(excess, np.inf)
    return stationary, excess if excess.any() else None


def _split(likelihood: Likelihood, frame: Frame) -> tuple[Array, Array | None]:
    variance = likelihood.noise.variance if likelihood.is_even else likelihood.fixed_variance
    return split_noise(likelihood.colour(frame.grid), variance, frame, likelihood.bad)


def product(matrix: Array, modes: Array) -> Array:
    """Return ``matrix @ modes`` at each frequency, with the matrix on the first two axes."""
    total = matrix[:, 0, ...] * modes[0, ...]
    for column in range(1, modes.shape[0]):
        total += matrix[:, column, ...] * modes[column, ...]
    return total


def _inverted(matrix: Array) -> Array:
    """Invert positive definite matrices on the first two axes in place, by Gauss-Jordan."""
    for k in range(len(matrix)):
        column = matrix[:, k].copy()
        matrix[:, k] = 0
        matrix[k, k] = 1
        row = matrix[k] / column[k]
        matrix -= column[:, None] * row
        matrix[k] = row
    return matrix


def unknown_level(prior: Array, noise: Array) -> Array:
    """Give the spectra so much power at zero frequency that the data alone set the mean."""
    origin = origins(prior.ndim - 1)
    prior = np.array(prior, noise.dtype)
    prior[origin] = 1e8 * (prior[origin] + noise[origin].max())
    return prior


def _local_mean(data: Array, seen: Array) -> Array:
    if not seen.any():
        return np.zeros_like(data)
    return data if seen.all() else smooth_fill(data, ~seen)
