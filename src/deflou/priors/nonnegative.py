"""What the priors share that add non-negative Gaussian atoms to a background."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, thinned
from deflou.core.gains import blob
from deflou.core.grid import forward
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.light import std_by_light
from deflou.priors.prior import Posterior, Prior
from deflou.solvers.atoms import Atoms

# Far below the data, photons' weights grow too large for steps that the fixed weights have sized.
_MOST_WEIGHT = 5


class WeightedSquares:
    """The likelihood of atoms of these `widths` above the constant `background`, in one band."""

    def __init__(
        self, operator: Operator, likelihood: Likelihood, widths: Sequence[float], background: float
    ) -> None:
        frame, dtype = operator.frame, likelihood.data.dtype
        gains = np.array([blob(width, frame.grid, dtype) for width in widths])
        self.atoms = Atoms(frame.grid, gains, [0] * len(widths))
        self.operator, self.likelihood, self.background = operator, likelihood, background

        noise = likelihood.typical_variance**0.5
        data = frame.extend(likelihood.data) - background
        # Among sparse photons, half the noise would be many times all the light that there is.
        least = noise / max(2, float(np.mean(likelihood.photon)) / noise)
        light = np.maximum(ndimage.uniform_filter(data, 3), 0) + least
        self.start = np.repeat(light[None] / len(widths), len(widths), 0)
        # The fitted light soon matches the observed, so the latter bounds the curvature.
        peaks = frame.crop(np.maximum(light, data - 2 * noise))
        bound = self.atoms.matched(operator.to_modes(likelihood.fixed_weight * peaks)[None])
        self.bound: Array = np.maximum(bound, 0) + 1e-3 / noise

    def residual(self, modes: Array) -> Array:
        """Return what a scene with this half spectrum, above the background, leaves."""
        return self.likelihood.residual(self.operator.from_modes(modes) + self.background)

    def gradient(self, components: Array) -> Array:
        expected = self.operator.from_modes(components[0]) + self.background
        weight = self.likelihood.fixed_weight
        if self.likelihood.noise.gain:
            weight = np.minimum(self.likelihood.weight(expected), _MOST_WEIGHT * weight)
        return self.operator.to_modes(weight * self.likelihood.residual(expected))[None]

    def curvature(self, amplitudes: Array) -> Array:
        return self.bound

    def modes(self, amplitudes: Array) -> Array:
        """Return the half spectrum of the atoms' light."""
        return self.atoms.summed(forward(amplitudes, len(self.atoms.grid)))[0, ...]


@dataclass(frozen=True)
class NonNegativePrior(Prior):
    """Error bars come from observing a known scene like the estimate, and restoring that."""

    @abstractmethod
    def solve(self, operator: Operator, likelihood: Likelihood) -> Array:
        """Return the scene."""

    def undetected_variance(self, operator: Operator, likelihood: Likelihood) -> float:
        """Return the variance of the light that the estimate leaves out altogether."""
        return 0.0

    def posterior(
        self, operator: Operator, likelihood: Likelihood, rng: np.random.Generator
    ) -> Posterior:
        return Posterior(self.solve(operator, likelihood))

    def std(
        self, operator: Operator, likelihood: Likelihood, found: Posterior, rng: np.random.Generator
    ) -> Array:
        frame = operator.frame
        truth = _sharpened(found.scene)
        expected = operator.forward(truth)
        copy = likelihood.with_data(expected + likelihood.draw_noise(expected, rng))
        again = self.solve(operator, copy)
        seen = likelihood.fixed_weight > 0
        std = std_by_light(frame.crop(again), frame.crop(again - truth), seen, found.scene)
        std = np.sqrt(std**2 + self.undetected_variance(operator, likelihood))
        # Where the pixels around were not seen, the light itself is in doubt.
        covered = operator.magnitude().adjoint(seen.astype(truth.dtype))
        widened: Array = (std / np.clip(covered, 0.01, 1)).astype(truth.dtype)
        return widened


def _sharpened(scene: Array) -> Array:
    """The estimate is easier to restore than the truth was: give it the detail that it lacks."""
    light = np.maximum(scene - np.quantile(thinned(scene), 0.05), 0)

    def local(values: Array) -> Array:
        mean: Array = (
            ndimage.gaussian_filter(values, 1.5, mode="wrap") + 1e-3 * light.mean() + 1e-30
        )
        return mean

    smooth = local(light)
    sharp = light * (light / smooth) ** 2
    sharp *= smooth / local(sharp)
    moved: Array = ndimage.shift(scene + sharp - light, 0.25, order=1, mode="grid-wrap")
    return moved
