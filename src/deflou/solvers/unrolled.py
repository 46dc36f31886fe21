"""A fixed number of steps towards the data, steered pixel by pixel by a network.

The state is a scene and its *mobility*: how far each pixel may still be from the truth. A stage
makes several proposals that need only the operator and the likelihood.

- Local steps approach the posterior mode under a Gaussian prior about the scene, whose standard
  deviation is the mobility. Like Richardson-Lucy's, they keep bright points from ringing.
- Wiener filters of the residual, from timid to bold, reach the frequencies that the blur weakened.

The network blends the proposals at each pixel, cleans the blend, and sets the next mobility.
Nothing is summed over the image, so a pixel's result depends on its surroundings only.

The arrays may be of any library, and stay on their device. Training runs this same code on batches
of PyTorch tensors, which have one more leading axis.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise, product
from math import pi, sin
from types import ModuleType
from typing import NamedTuple, Protocol, cast

import numpy as np

from deflou.core import grid as fourier
from deflou.core.arrays import Array, Precision, Shape, beside, kind_of, namespace, precision_of
from deflou.core.gains import blob, squared
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator

#: The lags, along each axis, at which the network is shown the resolution that the data allow.
LAGS = (-4, -2, -1, 0, 1, 2, 4)
#: The ratios of noise to signal for which it is shown that resolution.
NOISE_RATIOS = (0.3, 2e-2, 1e-3, 3e-5)

_STEPS, _LAST_STEPS = 3, 5
_DETAIL_WIDTH = 3.0  # pixels over which the local contrast is measured
_FLUX_WIDTH = 10.0  # pixels within which flux is kept; smoothing so leaves 3% of the noise in 2-D
_LARGEST_CONTRAST = 3e3  # over the noise; cleaner data are treated as if they had this one
_HIDING = (0.5, 0.8)  # the share of its light on a plateau, at the rim and a little way in
_TRACE = 0.02  # a pixel that sends less than this share of its light into the data is unseen


class Surroundings(NamedTuple):
    """What the network is told of each pixel, the same at every stage.

    Attributes
    ----------
    noise : ndarray
        The standard deviation of the data that see the pixel.
    coverage : ndarray
        The share of its light that reaches good data.
    graininess : ndarray
        The size of one photon, over `noise`.
    """

    noise: Array
    coverage: Array
    graininess: Array


class Proposals(NamedTuple):
    """A scene above its floor with its slopes, the changes proposed to it, and its mobility.

    `bands` are what each Wiener filter adds to the more timid one before it.
    """

    height: Array
    slopes: Sequence[Array]
    local: Array
    bands: Sequence[Array]
    mobility: Array


class Steering(Protocol):
    """The network, for one run. Each call of `blend` is its next stage."""

    def plan(self, resolution: Array) -> Iterable[tuple[Sequence[float], float]]:
        """Give each stage's ratios of noise to signal, and how they grow with frequency."""

    def blend(self, proposals: Proposals, surroundings: Surroundings) -> tuple[Array, Array]:
        """Return the change to the scene, and its new mobility."""


def unroll(operator: Operator, likelihood: Likelihood, floor: float, network: Steering) -> Array:
    """Return the scene on the operator's grid. `floor` is the level of its darkest parts."""
    xp = namespace(likelihood.data)
    axes = range(-len(operator.frame.grid), 0)
    fit = _Fit.of(operator, likelihood)
    scene, mobility, surroundings = fit.start(floor)
    bank = _WienerBank.of(operator, likelihood)
    for ratios, slope in network.plan(bank.resolution()):
        local, residual = fit.local_steps(scene, mobility, _STEPS)
        bands = bank.bands(residual, ratios, slope)
        slopes = [xp.roll(scene, -1, axis=axis) - scene for axis in axes]
        proposals = Proposals(scene - floor, slopes, local, bands, mobility)
        change, mobility = network.blend(proposals, surroundings)
        scene, mobility = fit.calmed(scene + change), abs(fit.calmed(mobility))
    return fit.settled(scene, mobility)


def settled(operator: Operator, likelihood: Likelihood, scene: Array, mobility: Array) -> Array:
    """Return the scene after the last steps towards the data, which need no network."""
    return _Fit.of(operator, likelihood).settled(scene, mobility)


@dataclass(frozen=True, eq=False)
class _Fit:
    """The steps that need no network.

    Fourier transforms leave rounding errors of either sign where a value should be 0, so what
    cannot be negative is taken by its absolute value.
    """

    operator: Operator
    likelihood: Likelihood
    coverage: Array

    @classmethod
    def of(cls, operator: Operator, likelihood: Likelihood) -> _Fit:
        coverage = operator.magnitude().adjoint(likelihood.trust)
        return cls(operator, likelihood, abs(coverage))

    def start(self, floor: float) -> tuple[Array, Array, Surroundings]:
        """Return a blurred first scene, its mobility, and what is known of each pixel."""
        xp = namespace(self.coverage)
        likelihood = self.likelihood
        scene = self._sent_back(likelihood.data - floor) + floor
        smooth = self._smoothed(scene, _DETAIL_WIDTH)
        detail = abs(self._smoothed(abs(scene - smooth), _DETAIL_WIDTH))
        variance = likelihood.variance(self.operator.forward((scene + smooth) / 2))
        least = likelihood.least_variance
        excess = abs(self._sent_back(variance - least))
        noise = xp.sqrt(least + excess + (detail / _LARGEST_CONTRAST) ** 2)
        photon = likelihood.photon
        if getattr(photon, "shape", ()) == likelihood.data.shape:  # it follows an exposure map
            photon = abs(self._sent_back(cast(Array, photon)))
        surroundings = Surroundings(noise, self.coverage, photon / noise)
        return scene, noise + 3 * detail, surroundings

    def local_steps(self, scene: Array, mobility: Array, count: int) -> tuple[Array, Array]:
        """Return the change after `count` steps, and the trusted residual that it leaves.

        Each pixel's step is divided by De Pierro's bound on the curvature. The steps' lengths are
        the inverse roots of Chebyshev's polynomial of the fourth kind, which act as momentum does.
        They need a linear problem, so the weights, and the bounds that are in force, stay fixed.
        """
        operator, likelihood = self.operator, self.likelihood
        expected = operator.forward(scene)
        weight = likelihood.weight(expected)
        magnitude = operator.magnitude()
        curvature = magnitude.adjoint(weight * magnitude.forward(mobility))
        prior_share = 1 / (1 + mobility * abs(curvature))
        step = mobility * mobility * prior_share
        residual = start = likelihood.residual(expected)
        change: Array | float = 0.0
        for number in range(1, count + 1):
            length = sin(number * pi / (2 * count + 1)) ** -2
            pull = step * operator.adjoint(weight * residual) - prior_share * change
            moved = change + length * pull
            residual = start - operator.forward(moved)
            change = moved
        trusted = likelihood.trust * residual
        if likelihood.clipped is not None:
            beyond = likelihood.residual(expected + start - residual)
            trusted = namespace(scene).where(likelihood.clipped, beyond, trusted)
        return moved, trusted

    def settled(self, scene: Array, mobility: Array) -> Array:
        local, residual = self.local_steps(scene, mobility, _LAST_STEPS)
        restored: Array = scene + self.calmed(local) + self.missing_flux(residual, mobility)
        return restored

    def calmed(self, scene: Array) -> Array:
        """Smooth the scene deep in saturated regions, where no data would correct its detail."""
        if self.likelihood.clipped is None:
            return scene
        rim, inside = _HIDING
        hidden = namespace(scene).clip((self._on_plateaus - rim) / (inside - rim), 0, 1)
        around = abs(self._smoothed(hidden, _DETAIL_WIDTH)) + 1e-4
        mean = self._smoothed(hidden * scene, _DETAIL_WIDTH) / around
        calm: Array = scene + hidden * (mean - scene)
        return calm

    def missing_flux(self, residual: Array, mobility: Array) -> Array:
        """Hand the residual's light to the pixels nearby, in proportion to their mobility."""
        seen = self.coverage + self._on_plateaus
        room = abs(self._smoothed(mobility * seen, _FLUX_WIDTH)) + _TRACE * mobility
        return mobility * self._smoothed(self.operator.adjoint(residual) / room, _FLUX_WIDTH)

    def _sent_back(self, values: Array) -> Array:
        """Average the data that see each pixel; an unseen pixel takes its neighbours' average."""
        total = self.operator.magnitude().adjoint(self.likelihood.trust * values)
        average: Array | float = 0.0
        for width, share in self._shares.items():
            average = (self._smoothed(total, width) + _TRACE * average) / share
        return (total + _TRACE * average) / (self.coverage + _TRACE)

    @cached_property
    def _on_plateaus(self) -> Array | float:
        """The share of each pixel's light that falls on saturated ones."""
        clipped, xp = self.likelihood.clipped, namespace(self.coverage)
        if clipped is None:
            return 0.0
        return abs(self.operator.magnitude().adjoint(xp.astype(clipped, self.coverage.dtype)))

    @cached_property
    def _shares(self) -> dict[float, Array]:
        """The coverage around each pixel, from far to near."""
        widths = (_FLUX_WIDTH, _DETAIL_WIDTH)
        return {width: abs(self._smoothed(self.coverage, width)) + _TRACE for width in widths}

    def _smoothed(self, values: Array, width: float) -> Array:
        grid = self.operator.frame.grid
        return fourier.filtered(values, _tables(grid, values).blobs[width], grid)


@dataclass(frozen=True, eq=False)
class _WienerBank:
    """The filters of the operator's circulant approximation, in noise of the given `colour`."""

    operator: Operator
    power: Array
    colour: Array
    tables: _Tables

    @classmethod
    def of(cls, operator: Operator, likelihood: Likelihood) -> _WienerBank:
        grid, data = operator.frame.grid, likelihood.data
        power = beside(squared(operator.circulant(grid, precision_of(data))), data)
        # What weakened the noise at some frequencies, such as resampling, may have weakened the
        # scene there too. To count on those frequencies gains nothing even where it has not.
        colour = namespace(power).clip(beside(likelihood.colour(grid), data), min=1)
        return cls(operator, power, colour, _tables(grid, power))

    @property
    def grid(self) -> Shape:
        return self.operator.frame.grid

    def resolution(self) -> Array:
        """Describe the images that Wiener filters would give of a point: peak, then shape."""
        xp, parts = namespace(self.power), []
        for ratio in NOISE_RATIOS:
            passed = self.power / (self.power + ratio * self.colour)
            image = fourier.inverse(passed + 0j, self.grid)
            flat = xp.reshape(image, (*image.shape[: -len(self.grid)], -1))
            samples = xp.take(flat, self.tables.lags, axis=-1)
            peak = samples[..., samples.shape[-1] // 2, None]
            parts += [xp.log(peak) / 2 + 1, samples / peak]
        description: Array = xp.concat(parts, axis=-1)
        return description

    def bands(self, residual: Array, ratios: Sequence[float], slope: float) -> list[Array]:
        """Filter the residual once for each ratio. A varying blur blends its nodes' filters."""
        dtype = precision_of(residual)
        blend: list[Array] = []
        for share, blur in self.operator.local_blurs(dtype):
            power = beside(squared(blur.circulant(self.grid, dtype)), residual)
            local, weight = replace(self, operator=blur, power=power), beside(share, residual)
            parts = [weight * band for band in local.bands(residual, ratios, slope)]
            blend = [a + b for a, b in zip(blend, parts, strict=True)] if blend else parts
        return blend or self._even_bands(self.operator.to_modes(residual), ratios, slope)

    def _even_bands(self, modes: Array, ratios: Sequence[float], slope: float) -> list[Array]:
        shape = self.colour * namespace(self.power).exp(slope * self.tables.log_frequency)
        gains = [1 / (self.power + ratio * shape) for ratio in ratios]
        increments = [gains[0], *(bold - timid for timid, bold in pairwise(gains))]
        return [fourier.inverse(modes * gain, self.grid) for gain in increments]


class _Tables(NamedTuple):
    """What depends on the grid alone."""

    blobs: dict[float, Array]
    log_frequency: Array
    lags: Array


def _tables(grid: Shape, like: Array) -> _Tables:
    return _tables_on(grid, *kind_of(like))


@lru_cache(2)
def _tables_on(grid: Shape, dtype: Precision, xp: ModuleType, place: object) -> _Tables:
    def placed(values: Array) -> Array:
        return cast(Array, xp.asarray(values, device=place))

    blobs = {width: placed(blob(width, grid, dtype)) for width in (_DETAIL_WIDTH, _FLUX_WIDTH)}
    radius_squared = fourier.squared_length(fourier.frequencies(grid, dtype))
    # The ratios are stated at 0.2 cycles per pixel, and level off towards zero frequency.
    log_frequency = np.log((radius_squared + 0.02**2) / 0.2**2)
    offsets = np.transpose(list(product(LAGS, repeat=len(grid))))
    lags = np.asarray(np.ravel_multi_index(tuple(offsets), grid, mode="wrap"))
    return _Tables(blobs, placed(log_frequency), placed(lags))
