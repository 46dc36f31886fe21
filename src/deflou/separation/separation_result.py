"""What `separate` returns."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from deflou.checking.residuals import FITTED_SLACK, combined, examined
from deflou.core.arrays import Array
from deflou.core.grid import whole
from deflou.core.notebook import Shown
from deflou.evidence.scores import Selection
from deflou.separation.alternation import Separated
from deflou.similarity.findings import ResidualCheck
from deflou.spectra import White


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
        scales = self._fit.bands.component_scales(self.mixing)
        std = times(self._fit.std(np.random.default_rng(self._seed)), scales)
        return np.where(np.isnan(self.components), np.nan, std).astype(self.components.dtype)

    @property
    def priors(self) -> tuple[str, ...]:
        """What each component was taken to be: diffuse, compact or point, and if negative."""
        return tuple(map(str, self._fit.components))

    @property
    def selection(self) -> tuple[Selection, ...]:
        """For each component, the comparison of its priors; empty if all were named Gaussian."""
        return tuple(self._fit.selections)

    @property
    def psfs(self) -> list[Array]:
        """Each band's PSF as used."""
        return [observation.psf for observation in self._fit.bands.observations]

    @property
    def noise_std(self) -> Array:
        """Each band's fitted noise: the root of its mean variance."""
        std: Array = np.sqrt(self._fit.spectra.noise) * self._fit.bands.spreads
        return std

    @cached_property
    def residual(self) -> Array:
        """The bands less what the components predict, and less their zero levels."""
        return times(self._fit.residual, self._fit.bands.spreads).astype(self.components.dtype)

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
        fit, shape = self._fit, self.components.shape[1:]
        scaled = fit.residual / fit.bands.noise_std(fit.spectra)
        parts = [examined(whole(shape), band, White().on, FITTED_SLACK) for band in scaled]
        return tuple(combined([part], shape) for part in parts)


def times(stack: Array, factors: Array) -> Array:
    """Multiply each image of a stack by its factor."""
    return (stack.T * factors).T
