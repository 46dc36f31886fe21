"""Find the components whose detail gathers in some places, as that of cells and of dust does.

No stationary field describes them, and the learned prior does better. Its local steps take noise
as white, though, so what unevenness promises is set against that loss.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array
from deflou.core.gains import squared
from deflou.core.grid import filtered, spectral_mean
from deflou.priors.learned import LearnedPrior
from deflou.separation.alternation import Mixture, TileFit
from deflou.separation.compactness import least_gain, selection_of
from deflou.separation.components import Component
from deflou.separation.isolation import Isolated, Texture
from deflou.solvers.system import System

_MODES = 16  # in each neighbourhood whose power is taken; they give it to about a third
_DRAWS = 3  # of a Gaussian field, which show what chance alone gains


def choose_textures(
    mixture: Mixture,
    estimates: Sequence[TileFit],
    allowed: Sequence[Sequence[str]],
    rng: np.random.Generator,
) -> tuple[Mixture, list[Texture]]:
    """Decide, on the sample, which components the learned prior restores."""
    candidates = [m for m, kinds in enumerate(allowed) if "learned" in kinds]
    if not candidates:
        return mixture, []
    details = [_Detail(estimate, rng) for estimate in estimates]
    pixels = sum(detail.fields[0].size for detail in details)
    # Photon noise weighs a stationary field's bright parts down, so any unevenness then matters.
    has_photons = all(band.noise.gain for band in estimates[0].bands.fitted)
    selections, textures = dict(mixture.selections), []
    for number, component in enumerate(mixture.components):
        selections.setdefault(number, selection_of(number, {component: 0.0}, "none", "as named"))
    for number in candidates:
        is_named, before = len(allowed[number]) == 1, mixture.components[number]
        modes = sum(detail.modes(number) for detail in details)
        gain = sum(detail.unevenness(number, rng) for detail in details)
        gain -= least_gain(pixels, 0 if has_photons and not before.has_sources else modes)
        if gain <= 0 and not is_named:
            continue
        images = [Isolated.of(estimate, mixture, number) for estimate in estimates]
        gain -= modes * _loss_as_white(images[0], estimates[0].system, number)
        if gain <= 0 and not is_named:
            continue
        if before.has_sources:
            sign = before.sign
        elif has_photons:
            sign = 1 if mixture.mixing[:, number].sum() > 0 else -1
        else:
            sign = 1 if sum(detail.skew(number) for detail in details) > 0 else -1
        prior = LearnedPrior().adapted([image.likelihood(sign) for image in images])
        textures.append(Texture(number, sign, prior))
        scores = {} if is_named else {before: 0.0}
        scores[Component("learned", sign)] = gain
        method = "the likelihood of the field's local power, less the loss by white noise"
        selections[number] = selection_of(number, scores, "gain by unevenness", method)
    return replace(mixture, selections=selections), textures


class _Detail:
    """The fields of one tile, over the root of their spectra.

    The excess noise is drawn, so that under the Gaussian model they are stationary in spite of
    holes and uneven noise.
    """

    def __init__(self, estimate: TileFit, rng: np.random.Generator) -> None:
        system, bands = estimate.system, estimate.bands
        self.frame = bands.frame
        data = estimate.diffuse
        if not bands.is_even:
            data = data + system.completion_error(rng)
        whitening = (system.gain.swapaxes(0, 1) / np.sqrt(system.prior)).swapaxes(0, 1)
        self.fields = self.frame.crop(system.apply(whitening, data))
        left = np.einsum("mm...->m...", system.covariance) / system.prior
        #: The share of each mode that the data fix, which is also the spectrum of `fields`.
        self.shares = np.clip(1 - left, 0, 1)

    def modes(self, number: int) -> float:
        return float(spectral_mean(self.shares[number], self.frame.grid)) * prod(self.frame.shape)

    def skew(self, number: int) -> float:
        return float(np.mean(self.fields[number] ** 3))

    def unevenness(self, number: int, rng: np.random.Generator) -> float:
        """Return the nats that a local variance gains, beyond a Gaussian field's gain."""
        field, grid = self.fields[number], self.frame.grid
        if (modes := self.modes(number)) < _MODES:
            return 0.0
        side = round((_MODES * field.size / modes) ** (1 / field.ndim))
        white = rng.standard_normal((_DRAWS, *grid), field.dtype)
        draws = self.frame.crop(filtered(white, np.sqrt(self.shares[number]), grid))
        by_chance = float(np.mean([_gain_of_local_power(draw, side) for draw in draws]))
        return modes * (_gain_of_local_power(field, side) - by_chance)


def _gain_of_local_power(field: Array, side: int) -> float:
    power = ndimage.uniform_filter(field.astype(float) ** 2, side)
    return -0.5 * float(np.log(np.maximum(power / power.mean(), 1e-9)).mean())


def _loss_as_white(image: Isolated, system: System, number: int) -> float:
    """Return half the log of how much a Wiener filter's error grows if it takes noise as white."""
    grid, power = system.grid, system.prior[number]
    signal = squared(image.gain) * power

    def error(assumed: Array | float) -> float:
        total = (signal + assumed).astype(float)
        left = power * (assumed / total) ** 2 + power * signal * image.noise / total**2
        return float(spectral_mean(left, grid))

    return 0.5 * float(np.log(error(float(spectral_mean(image.noise, grid))) / error(image.noise)))
