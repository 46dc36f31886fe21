"""The two sums of a Gaussian likelihood, on the pixels that were seen.

With ``P`` and ``D`` as in `deflou.solvers.system`, the data's covariance has the log-determinant
``log|D| + log|P + 1/D| - log|P|``. A margin makes that matrix large and stiff. So the part that
edges play comes from their outline, and the matrix holds only holes and uneven noise.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage

from deflou.core.arrays import Array, dot
from deflou.core.grid import Frame, filtered, inverse, multiplicity, spectral_mean
from deflou.core.masks import grown, opened
from deflou.evidence.determinant import log_determinant
from deflou.evidence.outline import Outline, dense_matrix
from deflou.evidence.strips import Strip
from deflou.solvers.conjugate import conjugate_gradients

_LARGEST_CONDITION = 1e13
_WHOLE = 1000  # up to this many pixels with excess noise, margin included, all are factorised
_DENSE = 2500  # up to this many within the outline, a factorisation is faster, and exact
_WIDE = 7  # the side of a hole whose outline is as good as straight
_ENOUGH = 1e-3  # of chi-square, gained in one step


class Sums(NamedTuple):
    """The log-determinant with its error, and the log of the quadratic form."""

    determinant: float = np.nan
    error: float = np.nan
    log_form: float = np.nan


class SeenPixels:
    """Data in a frame, with each pixel's `excess` noise on the frame's grid."""

    def __init__(
        self, data: Array, frame: Frame, excess: Array | None, with_mean: bool, seed: int
    ) -> None:
        self.frame, self.with_mean, self.seed = frame, with_mean, seed
        self.excess = np.zeros(frame.grid) if excess is None else excess
        self.data = frame.extend(data)
        self._guess = np.zeros(frame.grid)  # of the excess noise; each solve starts from the last

    def sums(self, covariance: Array) -> Sums:
        """Return them for this stationary spectrum; NaN where they cannot be found."""
        if covariance.flat[1:].max() > _LARGEST_CONDITION * covariance.min():
            return Sums()
        precision = 1 / covariance
        if not self.with_mean:
            precision.flat[0] = 0
        try:
            within = _ExcessMatrix(precision, self._excess_within)
            determinant, error = self._log_determinant(covariance, within)
            form = self._quadratic_form(covariance, within)
        except linalg.LinAlgError:
            return Sums()
        return Sums(determinant, error, float(np.log(form)))

    @cached_property
    def _outline(self) -> Outline | None:
        """The region within the margin and the wide holes, unless all is small enough without."""
        if np.count_nonzero(self.excess) <= _WHOLE:
            return None
        margin = self.frame.pad(np.zeros(self.frame.shape, bool), True)
        wide = margin | opened(np.isinf(self.excess), (_WIDE,) * margin.ndim)
        labels, _ = ndimage.label(wide)
        outside = np.isin(labels, np.unique(labels[margin]))
        if np.count_nonzero(self.excess[~outside]) > _DENSE:
            outside = wide
        if not outside.any() or outside.all():
            return None
        further = ndimage.label(outside & ~margin)[1]
        return Outline(~outside, self.frame.shape, 1 + further)

    @cached_property
    def _rim(self) -> Array:
        """The excess noise of the pixels next to the outline."""
        assert self._outline
        inside = self._outline.inside
        rim: Array = self.excess[inside & grown(~inside, (3,) * inside.ndim)]
        return rim

    @cached_property
    def _rim_noise(self) -> float:
        seen = self._rim[np.isfinite(self._rim)]
        return float(np.median(seen)) if len(seen) else 0.0

    @cached_property
    def _excess_within(self) -> Array:
        """The excess noise, continued beyond the outline as if those pixels had been seen."""
        if self._outline is None:
            return self.excess
        return np.where(self._outline.inside, self.excess, self._rim_noise)

    @cached_property
    def _depth(self) -> Array | None:
        """Rises from 0 to 1 into the wide holes, where the covariance is nearly the inverse."""
        if self._outline is None or self.frame.crop(self._outline.inside).all():
            return None
        distance = ndimage.distance_transform_edt(~self._outline.inside)
        depth: Array = np.sin(np.pi / 2 * np.minimum(distance / _WIDE, 1)) ** 4
        return depth

    def _log_determinant(self, covariance: Array, within: _ExcessMatrix) -> tuple[float, float]:
        count = multiplicity(self.frame.grid).copy()
        count.flat[0] = self.with_mean
        excess = self._excess_within
        seen = np.isfinite(excess)
        total, error = within.log_determinant(self.seed)
        total += np.sum(count * np.log(covariance)) + np.log(excess[seen & (excess > 0)]).sum()
        if not self.with_mean:
            total -= log(seen.mean())
        if self._outline is None:
            return float(total), error
        even = covariance + self._rim_noise
        region, of_corners, edges = self._outline.log_determinant(even, self.with_mean)
        total += region - np.sum(count * np.log(even))
        # An edge adds less where the pixels along it are missing, or unlike the others.
        noise = covariance.min() + self._rim
        usual = covariance.min() + self._rim_noise
        unlike = 1 - np.minimum(noise, usual) / np.maximum(noise, usual)
        return float(total), float(np.linalg.norm([error, of_corners, edges * np.mean(unlike**2)]))

    def _quadratic_form(self, covariance: Array, within: _ExcessMatrix) -> float:
        """Return the data's chi-square; NaN if the solve does not converge."""
        grid, precision = self.frame.grid, within.precision
        matrix = _ExcessMatrix(precision, self.excess)
        strips = [] if self._outline is None else self._strips(matrix.lags)
        unframed = self.frame.pad(matrix.active[self.frame.region], False)

        def precondition(residual: Array) -> Array:
            if within.is_dense:
                result = within.solve(residual)
                result += (unframed & ~within.active) * residual / matrix.diagonal
            else:
                result = (unframed if strips else matrix.active) * residual / matrix.diagonal
            if self._depth is not None:
                result += self._depth * filtered(self._depth * residual, covariance, grid)
            for strip in strips:
                strip.add_solution(residual, result)
            return result

        def chi_square(e: Array) -> tuple[float, Array]:
            pull = filtered(self.data - e, precision, grid)
            held = matrix.stiffness * e
            return dot(self.data - e, pull) + dot(e, held), matrix.active * (pull - held)

        e = self._guess
        form, residual = chi_square(e)
        for _ in range(3):  # the noise's level follows from the form, which may be far too large
            enough = _ENOUGH * form / self.data.size
            solution = conjugate_gradients(matrix, residual, precondition, enough)
            e = e + solution.x
            form, residual = chi_square(e)
            if not solution.converged:
                return np.nan
            if enough < 3 * _ENOUGH * form / self.data.size:
                break
        self._guess = e
        return form

    def _strips(self, lags: Array) -> list[Strip]:
        """The margin along each axis, which wraps around the grid."""
        sides = zip(self.frame.region, self.frame.grid, strict=True)
        margins = [np.arange(part.stop, size + part.start) % size for part, size in sides]
        return [Strip(lags, axis, lines) for axis, lines in enumerate(margins) if len(lines)]


@dataclass(frozen=True, eq=False)
class _ExcessMatrix:
    """``P + 1/D``, on the pixels that have excess noise."""

    precision: Array
    excess: Array

    @cached_property
    def active(self) -> Array:
        return self.excess > 0

    @cached_property
    def stiffness(self) -> Array:
        stiffness: Array = np.divide(1, self.excess, out=0.0 * self.active, where=self.active)
        return stiffness

    @cached_property
    def diagonal(self) -> Array:
        return spectral_mean(self.precision, self.excess.shape) + self.stiffness

    @cached_property
    def lags(self) -> Array:
        return inverse(self.precision + 0j, self.excess.shape)

    @cached_property
    def is_dense(self) -> bool:
        """Whether it is small enough to be factorised."""
        return 0 < int(self.active.sum()) <= _DENSE

    @cached_property
    def _factor(self) -> Array:
        matrix = dense_matrix(self.lags, np.array(np.nonzero(self.active)))
        matrix[np.diag_indices_from(matrix)] += self.stiffness[self.active]
        upper: Array = linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False)
        return upper

    def __call__(self, e: Array) -> Array:
        stationary = filtered(e, self.precision, self.excess.shape)
        image: Array = self.active * (stationary + self.stiffness * e)
        return image

    def solve(self, target: Array) -> Array:
        """Apply the inverse of a matrix that `is_dense`."""
        result = np.zeros(target.shape)
        result[self.active] = linalg.cho_solve(
            (self._factor, False), target[self.active], check_finite=False
        )
        return result

    def log_determinant(self, seed: int) -> tuple[float, float]:
        """Return it with its standard error."""
        active = self.active
        if not active.any():
            return 0.0, 0.0
        if self.is_dense:
            return 2 * float(np.log(self._factor.diagonal()).sum()), 0.0
        scaling = active / np.sqrt(self.diagonal)
        probes = np.clip(2**18 / active.size, 4, 16)  # small grids can afford more
        spacing = max(round(probes ** (1 / active.ndim)), 2)
        scaled, error = log_determinant(
            lambda e: scaling * self(scaling * e), active, spacing, seed
        )
        return scaled + float(np.log(self.diagonal[active]).sum()), error
