"""The sparse prior: few points and blobs over a smooth sky."""

from dataclasses import dataclass

import numpy as np

from deflou.core.arrays import Array
from deflou.core.gains import blob, squared
from deflou.core.grid import filtered, forward, inverse, spectral_mean
from deflou.core.progress import track
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.light import floor_of
from deflou.priors.nonnegative import NonNegativePrior, WeightedSquares
from deflou.solvers.multiplicative import Penalty

_WIDTHS = (0.0, 1.5, 4.0, 10.0)
_THRESHOLD = 3.5  # standard deviations by which an atom must stand out
_SKY_WIDTH = 32.0  # pixels over which the sky is smooth
_SKY_SHARE = 0.3  # of the pixels, which lie below the sky's first guess
_STEPS = 80
_UNDETECTED = 4e-4  # faint sources per pixel, times their squared significance


@dataclass(frozen=True)
class SparsePrior(NonNegativePrior):
    """Few points and blobs, each standing well above the noise."""

    floats_per_pixel = 50

    def solve(self, operator: Operator, likelihood: Likelihood) -> Array:
        squares = _OverSky(operator, likelihood)
        penalty = Penalty(_THRESHOLD, squares.information(), _WIDTHS)
        steps = squares.atoms.fit(squares, squares.start, penalty)
        for _ in track(range(_STEPS), "Restoring"):
            amplitudes = next(steps)
        return squares.scene(amplitudes)

    def undetected_variance(self, operator: Operator, likelihood: Likelihood) -> float:
        grid = operator.frame.grid
        sharpness = spectral_mean(squared(operator.circulant(grid, likelihood.data.dtype)), grid)
        return _UNDETECTED * likelihood.typical_variance / float(sharpness)


class _OverSky(WeightedSquares):
    """The likelihood of the atoms over a smooth sky, which follows the residual as they change."""

    def __init__(self, operator: Operator, likelihood: Likelihood) -> None:
        super().__init__(operator, likelihood, _WIDTHS, floor_of([likelihood.data], _SKY_SHARE))
        self.grid = grid = operator.frame.grid
        self.weight = operator.frame.pad(likelihood.fixed_weight)
        self.smoothing = blob(_SKY_WIDTH, grid, likelihood.data.dtype)
        self.sky_step = 0.3 * self.smoothing / filtered(self.weight, self.smoothing, grid).max()
        self.sky = np.zeros(self.smoothing.shape, np.result_type(self.weight, np.complex64))

    def gradient(self, components: Array) -> Array:
        gradient = super().gradient(components + self.sky)
        self.sky += self.sky_step * gradient[0]
        return gradient

    def information(self) -> Array:
        """Return the variance of each amplitude's gradient, in noise of the likelihood's colour."""
        grid, dtype = self.grid, self.weight.dtype
        responses = self.atoms.gains * self.operator.circulant(grid, dtype)
        power = squared(responses)
        energy = spectral_mean(power, grid)
        colour = spectral_mean(power * self.likelihood.colour(grid), grid) / energy
        kernels = forward(inverse(responses, grid) ** 2, len(grid)).conj()
        white = filtered(self.weight, kernels, grid)
        least = 0.01 * energy / self.likelihood.typical_variance
        return (np.maximum(white.T, least) * colour).T.astype(dtype, order="C")

    def scene(self, amplitudes: Array) -> Array:
        """Among few photons the penalty leaves light unexplained: give that to the sky."""
        frame, trust = self.operator.frame, self.likelihood.trust
        modes = self.modes(amplitudes) + self.sky
        residual = frame.pad(trust * self.residual(modes.copy()))
        lost = filtered(residual, self.smoothing, self.grid)
        seen = filtered(frame.pad(trust), self.smoothing, self.grid)
        return inverse(modes, self.grid) + self.background + lost / np.maximum(seen, 0.01)
