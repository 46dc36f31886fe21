"""What `separate` returns."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from deflou.checking.residuals import FITTED_SLACK, Part, combined, examined
from deflou.core.arrays import Array, Precision
from deflou.core.notebook import Shown
from deflou.evidence.scores import Selection
from deflou.restoration.tiling import Tile
from deflou.separation.assembly import Separated
from deflou.separation.components import Component
from deflou.separation.error_bars import std_of
from deflou.similarity.findings import ResidualCheck


@dataclass(frozen=True, eq=False)
class Separation(Shown):
    """Sharp component maps.

    Attributes
    ----------
    components : ndarray, shape (components, ...)
        In the bands' unit over that of `mixing`. Their means are the least-squares fit to the
        bands' means, and so are only as good as the bands' zero levels.
    mixing : ndarray, shape (bands, components)
        As used, with any fitted parameter in place.
    notes : tuple of str
    """

    components: Array
    mixing: Array
    notes: tuple[str, ...]
    _fit: Separated = field(repr=False)
    _seed: int = field(repr=False)

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each map's error at each pixel, without that of its mean."""
        scales = self._fit.layout.stack.component_scales(self.mixing)
        std = times(std_of(self._fit, self._seed), scales, self.components.dtype)
        std[np.isnan(self.components)] = np.nan
        return std

    @property
    def priors(self) -> tuple[str, ...]:
        """What each component was taken to be: diffuse, compact, point or learned; and its sign."""
        kinds = list(self._fit.mixture.components)
        for texture in self._fit.textures:
            kinds[texture.number] = Component("learned", texture.sign)
        return tuple(map(str, kinds))

    @property
    def selection(self) -> tuple[Selection, ...]:
        """For each component, the comparison of its priors; empty if all were named Gaussian."""
        return tuple(found for _, found in sorted(self._fit.mixture.selections.items()))

    @property
    def psfs(self) -> list[Array]:
        """Each band's PSF as used."""
        return [band.psf for band in self._fit.layout.stack.bands]

    @property
    def noise_std(self) -> Array:
        """Each band's fitted noise: the root of its mean variance."""
        std: Array = np.sqrt(self._fit.variances) * self._fit.layout.stack.spreads
        return std

    @cached_property
    def residual(self) -> Array:
        """The bands less what the components predict, and less their zero levels."""
        return times(self._fit.residual, self._fit.layout.stack.spreads, self.components.dtype)

    def check(self) -> tuple[ResidualCheck, ...]:
        """Look for structure left in the residual of every band.

        Returns
        -------
        tuple of ResidualCheck

        Examples
        --------
        >>> import deflou
        >>> sky = deflou.simulate_sky(64)
        >>> len(deflou.separate(sky.bands, sky.psfs, sky.mixing, priors="gaussian").check())
        6
        """
        return self._checks

    @cached_property
    def _checks(self) -> tuple[ResidualCheck, ...]:
        layout = self._fit.layout
        by_tile = [parts for _, parts in layout.map(self._examined, "Checking")]
        by_band = zip(*by_tile, strict=True)
        return tuple(combined(filter(None, parts), layout.stack.shape) for parts in by_band)

    def _examined(self, tile: Tile) -> list[Part | None]:
        """Check each band of one tile, if it has good pixels."""
        fit, rng = self._fit, np.random.default_rng(self._seed)
        likelihoods = fit.layout.stack.cut(tile.inner).likelihoods(fit.mixture.spectra)
        parts: list[Part | None] = []
        for likelihood, residual in zip(likelihoods, fit.residual[:, *tile.inner], strict=True):
            bad = np.isnan(residual)
            if bad.all():
                parts.append(None)
                continue
            expected = likelihood.data - np.where(bad, 0, residual)
            scaled = np.where(bad, np.nan, likelihood.standardised(expected, rng))
            parts.append(examined(tile.inner, scaled, likelihood.colour, FITTED_SLACK))
        return parts


def times(stack: Array, factors: Array, dtype: Precision) -> Array:
    """Multiply each image of a stack by its factor."""
    scaled = np.empty(stack.shape, dtype)
    np.multiply(stack.T, factors, out=scaled.T)
    return scaled
