"""Find structure in a residual that should be Gaussian noise.

Three kinds of statistic are taken: the energy at each scale, the peak of the residual smoothed to
each scale, and the largest distance from a wavelet neighbourhood to those of pure noise. Energies
have a known law. The maxima follow Gumbel laws, fitted to simulated noise of the same colour on a
tile and scaled by area. The simulations also tell how many independent tests the set amounts to.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaincc

from deflou.core.arrays import Array, Shape
from deflou.core.gains import blob, squared
from deflou.core.grid import filtered, forward, inverse, multiplicity, spectral_mean
from deflou.core.threads import parallel_map
from deflou.similarity.findings import Finding
from deflou.similarity.neighbourhoods import Neighbourhoods

if TYPE_CHECKING:
    from deflou.similarity.reference import Reference

Colour = Callable[[Shape], Array]  # the residual's spectrum on any grid
_PEAK_WIDTHS, _ENERGY_WIDTHS = (0.7, 1.5, 3.0, 6.0), (0.0, 1.0, 2.0, 4.0)
_TILE = {1: 8192, 2: 128, 3: 28}
_DRAWS = 320


def any_of(p: Array | float, count: float) -> Array:
    """Return the chance that the best of `count` independent tests does as well as `p`."""
    return -np.expm1(count * np.log1p(-np.minimum(p, 1 - 1e-15)))


def examine(
    residual: Array, good: float, colour: Colour, slack: float = 0.0, quick: bool = False
) -> tuple[list[Finding], Array]:
    """Return every statistic's finding, and the map.

    Bad pixels hold 0, and `good` is the share of the others. `slack` is the share by which the
    variance may exceed the one stated, where that was fitted. A `quick` look needs no simulation:
    it leaves the neighbourhoods out, and counts each pixel as a test of its own.
    """
    null = _BY_PIXELS
    if not quick:
        tile = tuple(min(n, _TILE[residual.ndim]) for n in residual.shape)
        null = _calibrated(tile, np.ascontiguousarray(colour(tile), np.float32).tobytes())
    scales = _Scales(residual.shape, colour(residual.shape))
    residual = (residual / np.sqrt(1 + slack)).astype(np.float32)
    modes = forward(residual, residual.ndim)
    strongest = np.zeros_like(residual)
    maxima: list[tuple[str, float, Array, float]] = []
    for width, response in zip(_PEAK_WIDTHS, scales.smoothed(modes), strict=False):
        np.copyto(strongest, response, where=abs(response) > abs(strongest))
        at = np.unravel_index(abs(response).argmax(), response.shape)
        kind = "a bright spot" if response[at] > 0 else "a dark spot"
        maxima.append((kind, width, np.array(at), response[at] ** 2))
    if null.reference:
        maxima.append(("a pattern unlike noise", *null.reference.farthest(residual)))
    chances = null.chances(np.array([m[3] for m in maxima]), residual.size)
    findings = [
        Finding(kind, float(width), tuple(map(int, at)), float(any_of(p, null.tests)))
        for (kind, width, at, _), p in zip(maxima, chances, strict=True)
    ]
    for width, p in zip(_ENERGY_WIDTHS, scales.energy_chances(modes, good), strict=False):
        findings.append(Finding("diffuse structure", width, None, float(any_of(p, null.tests))))
    return findings, strongest


class _Scales:
    """Smoothing and energies on one shape, for noise of one spectrum."""

    def __init__(self, shape: Shape, spectrum: Array) -> None:
        self.shape = shape
        self.spectrum = spectrum.astype(np.float32)
        self.count = multiplicity(shape).astype(np.float32)

    def _blobs(self, widths: Sequence[float]) -> Iterator[Array]:
        return (blob(width, self.shape, np.float32) for width in widths)

    def smoothed(self, modes: Array) -> Iterator[Array]:
        """Yield the residual at each scale, in standard deviations."""
        for gain in self._blobs(_PEAK_WIDTHS):
            std = float(spectral_mean(gain**2 * self.spectrum, self.shape)) ** 0.5
            yield inverse(modes * (gain / std), self.shape)

    def energy_chances(self, modes: Array, good: float) -> Array:
        """Each energy is matched by a chi-square law. `modes` may be a stack."""
        axes = tuple(range(-len(self.shape), 0))
        chances = []
        power = squared(modes) * (self.count / np.float32(np.prod(self.shape)))
        for gain in self._blobs(_ENERGY_WIDTHS):
            weights = gain**2 * self.spectrum
            mean, square = (np.sum(self.count * w, dtype=float) for w in (weights, weights**2))
            energy = np.sum(power * gain**2, axes, dtype=float)
            chances.append(gammaincc(good * mean**2 / square / 2, energy * mean / square / 2))
        return np.array(chances)


@dataclass(frozen=True, eq=False)
class _Null:
    """The Gumbel laws of the maxima on a tile of `size` pixels, and the number of `tests`."""

    reference: Reference | None
    size: int
    location: Array
    spread: Array
    tests: float = 1.0

    def chances(self, maxima: Array, size: int) -> Array:
        exponent = np.minimum((self.location - maxima) / self.spread, 30)
        chances: Array = -np.expm1(-size / self.size * np.exp(exponent))
        return chances


# Beyond 4 standard deviations, the chance of a squared size s is below 0.2 exp(-s / 2).
_BY_PIXELS = _Null(None, 1, np.array(2 * np.log(0.2)), np.array(2.0), 2 * len(_PEAK_WIDTHS))


@lru_cache(16)
def _calibrated(tile: Shape, colour: bytes) -> _Null:
    from deflou.similarity.reference import Reference  # numba takes a while to import

    spectrum = np.frombuffer(colour, np.float32).reshape(multiplicity(tile).shape)
    scales = _Scales(tile, spectrum)
    rng = np.random.default_rng(1 << 40)
    white = rng.standard_normal((_DRAWS + 1, *tile), np.float32)
    first, *noises = filtered(white, np.sqrt(spectrum), tile)
    roomy = np.prod([len(line) for line in Neighbourhoods().lattice(1, tile)]) >= 256
    reference = Reference(first) if roomy else None
    modes = forward(np.array(noises), len(tile))
    maxima = [(x**2).reshape(_DRAWS, -1).max(1) for x in scales.smoothed(modes)]
    if reference:
        maxima.append(np.array([found[2] for found in parallel_map(reference.farthest, noises)]))
    table = np.transpose(maxima).astype(float)
    # The square of a Gaussian has a tail of scale 2, which no fit to a few draws may undercut.
    spread = np.maximum(table.std(0) * np.sqrt(6) / np.pi, 2.0)
    null = _Null(reference, first.size, table.mean(0) - np.euler_gamma * spread, spread)
    chances = np.c_[null.chances(table, first.size), scales.energy_chances(modes, 1.0).T]
    tests = np.log(0.8) / np.log1p(-np.quantile(chances.min(1), 0.2))
    return _Null(reference, first.size, null.location, spread, float(max(tests, 1)))
