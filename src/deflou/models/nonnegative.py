"""Priors for light that adds to a dark background: stars, galaxies, spots and fluorescence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar

import numpy as np
from scipy import ndimage

from deflou.arrays import Array, thinned
from deflou.grid import filtered, forward, inverse, spectral_mean
from deflou.models.prior import Posterior, Prior
from deflou.models.stationary import Model
from deflou.observation import Observation
from deflou.operators import blob, squared, transfer
from deflou.progress import track
from deflou.solvers.nonnegative import Penalty, descend

_UNDETECTED = 4e-4  # faint sources per pixel, times their squared significance
_STOPS = (4, 7, 10, 14, 19, 25, 32, 40, 50, 63, 80, 100)  # where fluorescence may stop


@dataclass(frozen=True)
class _NonNegativePrior(Prior):
    """The scene is a smooth background plus Gaussian atoms with non-negative amplitudes."""

    widths: ClassVar[tuple[float, ...]]
    threshold: ClassVar[float]
    sky_width: ClassVar[float | None]  # pixels over which the sky is smooth; None if constant
    non_negative = True
    steps: int
    background: float | None = None

    def objection(self, ndim: int, dark: bool, model: Model) -> str | None:
        return None if dark else "the image has no dark background"

    def posterior(self, observation: Observation, model: Model) -> Posterior:
        scene = self._solve(observation, model)
        return Posterior(scene, lambda rng: self._std(observation, model, scene, rng))

    def _solve(self, observation: Observation, model: Model) -> Array:
        fit = _Fit(observation, model, self)
        for _ in zip(track(range(self.steps), "Restoring"), fit.steps(), strict=False):
            pass
        if self.sky_width:
            fit.level_sky(observation, self.sky_width)
        return fit.scene()

    def _std(
        self, observation: Observation, model: Model, scene: Array, rng: np.random.Generator
    ) -> Array:
        """Observe a known scene like this one, restore it, and relate the error to the light."""
        frame = observation.frame
        truth = self._plausible(scene)
        blurred = frame.crop(
            filtered(truth, transfer(observation.psf, frame.grid, scene.dtype), frame.grid)
        )
        again = replace(observation, data=blurred + model.draw_noise(observation, rng))
        found = self._solve(again, model)
        seen = np.ones(frame.shape, bool) if observation.bad is None else ~observation.bad
        std = std_by_light(frame.crop(found), frame.crop(found - truth), seen, scene)
        if self.threshold:  # the copy lacks the sources that were too faint to find
            faintest = model.noise.typical_variance(observation) / np.sum(observation.psf**2)
            std = np.sqrt(std**2 + _UNDETECTED * faintest)
        # Where the pixels around were not seen, the light itself is in doubt.
        gain = transfer(abs(observation.psf) / abs(observation.psf).sum(), frame.grid)
        covered = np.clip(filtered(frame.pad(seen.astype(float)), gain.conj(), frame.grid), 0.01, 1)
        return (std / covered).astype(scene.dtype)

    def _plausible(self, scene: Array) -> Array:
        """The estimate is easier to restore than the truth was: give it the detail it lacks."""
        light = np.maximum(scene - np.quantile(thinned(scene), 0.05), 0)

        def local(values: Array) -> Array:
            return ndimage.gaussian_filter(values, 1.5, mode="wrap") + 1e-3 * light.mean() + 1e-30

        smooth = local(light)
        sharp = light * (light / smooth) ** 2
        sharp *= smooth / local(sharp)
        return ndimage.shift(scene + sharp - light, 0.25, order=1, mode="grid-wrap")


def std_by_light(found: Array, error: Array, seen: Array, scene: Array) -> Array:
    """The errors made on the `seen` pixels of `found`, carried over to like pixels of `scene`."""
    light, squares = _light(found)[seen], error[seen] ** 2
    # Groups of pixels double in size from the brightest down, as the bright ones are rare.
    order, cuts = np.argsort(-light), 24 * 1.6 ** np.arange(64)
    groups = [g for g in np.split(order, cuts[cuts < 0.7 * len(order)].astype(int))[::-1] if len(g)]
    levels, variances = np.array([(light[g].mean(), squares[g].mean()) for g in groups]).T
    stds, here = np.sqrt(np.maximum.accumulate(variances)), _light(scene)
    return np.interp(here, levels, stds) * np.maximum(here / (levels[-1] + 1e-30), 1)


def _quantile(tiles: Sequence[Observation], share: float) -> float:
    smooth = (thinned(ndimage.uniform_filter(tile.data, 3)) for tile in tiles)
    return float(np.quantile(np.concatenate(list(smooth)), share))


def _light(scene: Array) -> Array:
    smooth = ndimage.gaussian_filter(scene, 1.0, mode="wrap")
    return np.maximum(smooth - np.quantile(thinned(smooth), 0.2), 0)


@dataclass(frozen=True)
class SparsePrior(_NonNegativePrior):
    """Few points and blobs, each standing well above the noise."""

    name = "sparse"
    floats_per_pixel = 50
    widths = (0.0, 1.5, 4.0, 10.0)
    threshold = 3.5
    sky_width = 32.0
    steps: int = 80


@dataclass(frozen=True)
class FluorescencePrior(_NonNegativePrior):
    """Any non-negative density that is smooth from pixel to pixel; stopping early regularises."""

    name = "fluorescence"
    floats_per_pixel = 22
    widths = (0.7,)
    threshold = 0.0
    sky_width = None
    steps: int = 0

    @property
    def settled(self) -> bool:
        return self.steps > 0

    def portable(self) -> Prior:
        return replace(self, background=None)

    def suited_to(self, tiles: Sequence[Observation]) -> Prior:
        """A crop that is full of haze would take that for its background."""
        return replace(self, background=_quantile(tiles, 0.02))

    def variants(self, observation: Observation, model: Model) -> Iterator[tuple[Prior, Array]]:
        if self.settled:
            yield from super().variants(observation, model)
            return
        fit = _Fit(observation, model, self)
        for steps, _ in enumerate(islice(fit.steps(), _STOPS[-1]), 1):
            if steps in _STOPS:
                yield replace(self, steps=steps), fit.scene()

    def __str__(self) -> str:
        return f"{self.name} ({self.steps} steps)" if self.settled else self.name


class _Fit:
    """Weighted least squares for the atoms and the background, in progress."""

    def __init__(self, observation: Observation, model: Model, prior: _NonNegativePrior) -> None:
        widths, threshold = prior.widths, prior.threshold
        frame, dtype = observation.frame, observation.data.dtype
        self.frame, self.grid = frame, (grid := frame.grid)
        self.atoms = np.array([blob(width, grid, dtype) for width in widths])
        self.response = self.atoms * transfer(observation.psf, grid, dtype)
        self.adjoint = self.response.conj()
        # Where smooth light fills the frame, doubting its bright parts would let the haze decide.
        noise = model.noise if threshold else replace(model.noise, psf_error=0.0)
        weight = 1 / replace(model, noise=noise).local_variance(observation)
        typical = float(np.median(thinned(weight)))
        self.weight = frame.pad(weight if observation.bad is None else weight * ~observation.bad)

        data = frame.extend(observation.data)
        smooth = ndimage.uniform_filter(data, 3)
        self.level = (
            prior.background
            if prior.background is not None
            else _quantile([observation], 0.3 if prior.sky_width else 0.02)
        )
        self.data, self.sky = data - self.level, np.zeros_like(self.response[0])
        self.sky_step = None
        if prior.sky_width:
            self.sky_step = blob(prior.sky_width, grid, dtype)
            self.sky_step *= 0.3 / filtered(self.weight, self.sky_step, grid).max()
        light = np.maximum(smooth - self.level, 0) + 0.5 * typical**-0.5
        # The fitted light soon matches the observed, so the latter bounds the curvature.
        curvature = np.maximum(filtered(self.weight * light, self.adjoint, grid), 0)
        curvature += 1e-3 * typical**0.5
        penalty = None
        if threshold:
            power = squared(self.response)
            energy = spectral_mean(power, grid)
            colour = spectral_mean(power * model.colour(grid, dtype), grid) / energy
            kernels = forward(inverse(self.response.copy(), grid) ** 2, len(grid)).conj()
            information = np.maximum(
                filtered(self.weight, kernels, grid).T, 0.01 * typical * energy
            )
            penalty = Penalty(threshold, (information * colour).T.astype(dtype, order="C"), widths)
        start = np.repeat(light[None] / len(widths), len(widths), 0)
        self.amplitudes, self.curvature, self.penalty = start, curvature, penalty

    def steps(self) -> Iterator[Array]:
        """The amplitudes follow as this is iterated over."""
        for amplitudes in descend(
            lambda x: (self._gradient(x), self.curvature), self.amplitudes, self.penalty
        ):
            self.amplitudes = amplitudes
            yield amplitudes

    def _modes(self, gains: Array, amplitudes: Array) -> Array:
        modes = forward(amplitudes, len(self.grid))
        modes *= gains
        return modes[0] if len(modes) == 1 and self.sky_step is None else sum(modes, self.sky)

    def _gradient(self, amplitudes: Array) -> Array:
        residual = self.frame.inverse(self._modes(self.response, amplitudes))
        np.subtract(self.frame.crop(self.data), residual, out=residual)
        residual *= self.frame.crop(self.weight)
        modes = self.frame.forward(residual)
        if self.sky_step is not None:
            self.sky += self.sky_step * modes
        return inverse(self.adjoint * modes, self.grid)

    def level_sky(self, observation: Observation, width: float) -> None:
        """Weights that follow the data favour dark pixels: give the sky the flux so lost."""
        grid, smooth = self.grid, blob(width, self.grid, self.data.dtype)
        weight = (self.weight > 0).astype(self.data.dtype)
        if observation.variance is not None:
            weight *= observation.frame.pad(
                np.minimum(np.median(thinned(observation.variance)) / observation.variance, 1)
            )
        residual = self.data - inverse(self._modes(self.response, self.amplitudes), grid)
        total, share = (filtered(x, smooth, grid) for x in (weight * residual, weight))
        self.sky += forward(total / np.maximum(share, 0.01), len(grid))

    def scene(self) -> Array:
        return inverse(self._modes(self.atoms, self.amplitudes), self.grid) + self.level
