"""Non-negative atoms over a background, fitted to one band."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, thinned
from deflou.core.gains import blob, squared, transfer
from deflou.core.grid import filtered, forward, inverse, spectral_mean
from deflou.measurement.observation import Observation
from deflou.priors.stationary import Model
from deflou.solvers.multiplicative import Penalty, descend


class Settings(NamedTuple):
    """Without a `sky_width` the background is constant; without a `background` it is estimated."""

    widths: tuple[float, ...]
    threshold: float
    sky_width: float | None
    background: float | None


def smoothed_quantile(tiles: Sequence[Observation], share: float) -> float:
    smooth = (thinned(ndimage.uniform_filter(tile.data, 3)) for tile in tiles)
    return float(np.quantile(np.concatenate(list(smooth)), share))


class AtomFit:
    """Weighted least squares for the atoms and the background, in progress."""

    def __init__(self, observation: Observation, model: Model, settings: Settings) -> None:
        widths, threshold = settings.widths, settings.threshold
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
            settings.background
            if settings.background is not None
            else smoothed_quantile([observation], 0.3 if settings.sky_width else 0.02)
        )
        self.data, self.sky = data - self.level, np.zeros_like(self.response[0])
        self.sky_step = None
        if settings.sky_width:
            self.sky_step = blob(settings.sky_width, grid, dtype)
            self.sky_step *= 0.3 / filtered(self.weight, self.sky_step, grid).max()
        light = np.maximum(smooth - self.level, 0) + 0.5 * typical**-0.5
        # The fitted light soon matches the observed, so the latter bounds the curvature.
        peaks = np.maximum(light, data - self.level - 2 * typical**-0.5)
        curvature = np.maximum(filtered(self.weight * peaks, self.adjoint, grid), 0)
        curvature += 1e-3 * typical**0.5
        self.curvature, self.penalty = curvature, None
        if threshold:
            self.penalty = Penalty(threshold, self._information(model, typical), widths)
        self.amplitudes = np.repeat(light[None] / len(widths), len(widths), 0)

    def _information(self, model: Model, typical_weight: float) -> Array:
        """The variance of each amplitude's gradient, in noise of the model's colour."""
        grid, dtype, power = self.grid, self.data.dtype, squared(self.response)
        energy = spectral_mean(power, grid)
        colour = spectral_mean(power * model.colour(grid, dtype), grid) / energy
        kernels = forward(inverse(self.response.copy(), grid) ** 2, len(grid)).conj()
        white = np.maximum(filtered(self.weight, kernels, grid).T, 0.01 * typical_weight * energy)
        return (white * colour).T.astype(dtype, order="C")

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
