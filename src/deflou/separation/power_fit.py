"""Fit the components' spectra, each band's noise and the model's own errors to cross-spectra.

In a cell where band ``l`` has the gain ``h``, a component of power ``P`` adds ``P (h a)(h a)'`` to
the bands' covariance. Whatever the bands do not share in this way is on its diagonal: their noise,
and the errors of the colours and the PSFs, which act as noise that is shaped like the scene.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from deflou.core.arrays import Array, Precision, Shape
from deflou.evidence.fitting import Mode, maximise
from deflou.separation.cross_spectra import CrossSpectra, radius_of

_KNOTS = 12
_NOISE_DOUBT = 0.5  # the standard deviation of the log of a band's own estimate of its noise
_LARGEST_MISFIT = 0.25  # a variance: an error of a half
_ROUNDING = 1e-6  # of the scene's power: the least noise that single precision can tell from none


class Mismatch(NamedTuple):
    """The variances of the model's own errors, relative to the light.

    Attributes
    ----------
    colour : float
        Of each entry of the mixing matrix.
    psf : float
        Of each PSF's centre and width, in units of that width.
    """

    colour: float = 0.0
    psf: float = 0.0

    def share(self, squared_gain: Array) -> Array:
        """Return the share of a band's scene that acts as noise where its PSF has this gain."""
        share: Array = _ROUNDING + self.colour * squared_gain
        return share + self.psf * _flank(squared_gain) if self.psf else share


def _flank(squared_gain: Array) -> Array:
    """Return the shape of the power that a shift adds: none where the gain is whole, or gone."""
    return np.asarray(entr(np.minimum(squared_gain, 1)))


@dataclass(frozen=True, eq=False)
class Spectra:
    """Each component's log power at the log frequencies `knots`.

    `noise` is the factor on the variance that each band's own fit gave. A source between pixels is
    sharper than atoms on pixels can be. What they miss has the power ``placing * frequency^4`` and
    the component's colours, but is no part of its map.
    """

    knots: Array
    logs: Array
    noise: Array
    misfit: Mismatch
    placing: Array

    @property
    def is_exact(self) -> bool:
        """Whether the model has no errors of its own."""
        return not any(self.misfit) and not self.placing.any()

    @property
    def owners(self) -> Array:
        """The component of each field of a system: all in order, then those of `of_placing`."""
        return np.concatenate([np.arange(len(self.logs)), np.flatnonzero(self.placing)])

    def on(self, grid: Shape, dtype: Precision) -> Array:
        """Return each component's power on the half spectrum of `grid`."""
        where = np.log(radius_of(grid) + 1e-9)
        return np.array([np.exp(np.interp(where, self.knots, x)).astype(dtype) for x in self.logs])

    def of_placing(self, grid: Shape, dtype: Precision) -> Array:
        """Return the power of what the atoms miss, for the components that have any."""
        shape = np.maximum(radius_of(grid), 1 / max(grid)) ** 4
        return np.asarray(np.multiply.outer(self.placing[self.placing > 0], shape), dtype)


@dataclass(frozen=True, eq=False)
class Powers:
    """What some tiles of one shape show, on average, in the cells of `cross`.

    Attributes
    ----------
    count : ndarray, shape (cells,)
        The independent modes in each cell.
    seen : ndarray, shape (cells, bands, bands)
        The covariances of the bands, less the light of the sources.
    noise : ndarray, shape (cells, bands)
        The power of each band's noise, by its own fit.
    sources : ndarray, shape (cells, components)
        The power of the sources that were taken out. Their misfit is still there.
    of_points : sequence of int
        The components of points. Their fields are the faint points, and should be white.
    """

    cross: CrossSpectra
    count: Array
    seen: Array
    noise: Array
    sources: Array
    of_points: Sequence[int] = ()

    def fit(self, mixing: Array, start: Spectra | None = None) -> Spectra:
        """Return the likeliest spectra, with a misfit if Schwarz's criterion asks for one."""
        exact, plain = self.fit_exact(mixing, start)
        known = exact if start is None or start.is_exact else start
        rough, richer = _Whittle(self, mixing, has_misfit=True).fit(known)
        cost = (len(richer.point) - len(plain.point)) / 2 * np.log(self.count.sum())
        return rough if richer.log_likelihood - plain.log_likelihood > cost else exact

    def fit_exact(self, mixing: Array, start: Spectra | None = None) -> tuple[Spectra, Mode]:
        """Fit the spectra and the noise, and take the colours and the PSFs at their word."""
        return _Whittle(self, mixing, has_misfit=False).fit(start or self._guess(mixing))

    @cached_property
    def knots(self) -> Array:
        """The log frequencies between which a log spectrum is straight."""
        lowest = 1.5 / max(self.cross.shape)
        return np.linspace(np.log(lowest), np.log(self.cross.radius.max()), _KNOTS)

    @cached_property
    def basis(self) -> Array:
        """Each knot's weight in each cell."""
        where = np.log(self.cross.radius)
        return np.transpose([np.interp(where, self.knots, x) for x in np.eye(_KNOTS)])

    def _guess(self, mixing: Array) -> Spectra:
        """Each component starts with the most power that it could have alone."""
        bands = len(mixing)
        response = self.cross.gain[:, :, None] * mixing
        floor = self.noise + 1e-12 * self.seen.max()
        precision = np.linalg.inv(self.seen + floor[:, None] * np.eye(bands))
        most = -np.log(np.sum(response * (precision @ response), 1) + 1e-30)
        logs = most.T @ self.basis / (self.basis.sum(0) + 1e-9)
        falling = np.minimum.accumulate(logs, 1) - 0.7
        return Spectra(self.knots, falling, np.ones(bands), Mismatch(), np.zeros(len(logs)))


class _Whittle:
    """The likelihood of a sum of terms, each a variance along one of the `columns`.

    The components come first, and then one term for each band alone. A point of the search holds
    the log spectra, the logs of the noise's factors, and any misfit and placing.
    """

    def __init__(self, powers: Powers, mixing: Array, has_misfit: bool) -> None:
        self.powers, self.mixing = powers, mixing
        bands, components = mixing.shape
        gain = powers.cross.gain
        own = np.broadcast_to(np.eye(bands), (len(gain), bands, bands))
        self.columns = np.concatenate([gain[:, :, None] * mixing, own], 2)
        self.cuts = np.cumsum([components * _KNOTS, bands, len(Mismatch()), components])
        self.size = self.cuts[-1] if has_misfit else self.cuts[1]
        bends = np.kron(np.eye(components), np.diff(np.eye(_KNOTS), 2, 0))
        self.steps = np.kron(np.eye(components), np.diff(np.eye(_KNOTS), 1, 0))
        self.are_level = np.repeat(np.isin(range(components), powers.of_points), _KNOTS - 1)
        # A log spectrum's slope is a random walk that moves by 1 in an e-fold of frequency, and a
        # slope that should be level is off by about 1. These are the precisions from knot to knot.
        spacing = powers.knots[1] - powers.knots[0]
        self.bending, self.levelling = bends.T @ bends / spacing**3, spacing**-2
        fluxes = np.average(powers.sources, 0, powers.count * gain.max(1) ** 2)
        #: The placing of sources that are one square pixel too wide, which is the search's unit.
        self.unit = (2 * np.pi**2) ** 2 * fluxes
        self.quartic = powers.cross.radius[:, None] ** 4

    def fit(self, start: Spectra) -> tuple[Spectra, Mode]:
        top = np.log(self.powers.seen.max()) + 8
        bounds = [(top - 38, top)] * start.logs.size + [(-12.0, 12.0)] * len(start.noise)
        # Without a band to spare, a mismatch is no different from components that avoid each other.
        has_spare = len(self.mixing) > np.linalg.matrix_rank(self.mixing, 1e-6)
        bounds += [(0.0, _LARGEST_MISFIT if has_spare else _ROUNDING**2)] * len(start.misfit)
        bounds += [(0.0, _LARGEST_MISFIT)] * len(start.placing)
        placing = start.placing / np.where(self.unit > 0, self.unit, 1)
        point = np.r_[start.logs.ravel(), np.log(start.noise), start.misfit, placing]
        mode = maximise(self._evaluate, self._slopes, point[: self.size], bounds[: self.size], 0.2)
        return self._spectra(mode.point), mode

    def _spectra(self, point: Array) -> Spectra:
        padded = np.pad(point, (0, self.cuts[-1] - self.size))
        logs, noise, misfit, placing = np.split(padded, self.cuts[:-1])
        by_component = logs.reshape(-1, _KNOTS)
        errors = Mismatch(*misfit.tolist())
        return Spectra(self.powers.knots, by_component, np.exp(noise), errors, self.unit * placing)

    def _penalty(self, point: Array) -> Array:
        """Return the prior's precision about a point. No scene gains power towards fine scales."""
        logs, levels = self.cuts[0], np.arange(*self.cuts[:2])
        rises = self.steps[self.are_level | (self.steps @ point[:logs] > 0)]
        penalty = np.pad(self.bending + self.levelling * rises.T @ rises, (0, self.size - logs))
        penalty[levels, levels] = _NOISE_DOUBT**-2
        return penalty

    def _fields(self, spectra: Spectra) -> Array:
        return np.exp(self.powers.basis @ spectra.logs.T)

    def _scenes(self, fields: Array) -> Array:
        """Return the power of each band's scene."""
        scenes: Array = (fields + self.powers.sources) @ self.mixing.T**2
        return scenes

    def _evaluate(self, point: Array) -> tuple[Array, float]:
        powers, spectra = self.powers, self._spectra(point)
        fields, misfit = self._fields(spectra), spectra.misfit
        shared = fields + spectra.placing * self.quartic
        errors = misfit.share(powers.cross.gain**2) * self._scenes(fields)
        variances = np.hstack([shared, spectra.noise * powers.noise + errors])
        covariance = (self.columns * variances[:, None]) @ self.columns.mT
        precision = np.linalg.inv(covariance)
        loss = np.linalg.slogdet(covariance).logabsdet + np.sum(precision * powers.seen, (1, 2))
        return precision, -0.5 * float(powers.count @ loss + point @ self._penalty(point) @ point)

    def _slopes(self, point: Array, precision: Array) -> tuple[Array, Array]:
        count = self.powers.count
        filters = precision @ self.columns
        overlap = self.columns.mT @ filters
        excess = np.sum(filters * (self.powers.seen @ filters), 1) - np.einsum("cii->ci", overlap)
        jacobian = self._jacobian(self._spectra(point))
        rows = jacobian.reshape(-1, self.size)
        score = (count[:, None] * excess).ravel() @ rows / 2
        weighted = (count[:, None, None] * overlap**2 / 2) @ jacobian
        information = rows.T @ weighted.reshape(rows.shape)
        penalty = self._penalty(point)
        return score - penalty @ point, information + penalty

    def _jacobian(self, spectra: Spectra) -> Array:
        """Return the derivatives of the variances, shape (cells, terms, parameters)."""
        powers, fields = self.powers, self._fields(spectra)
        bands, components = self.mixing.shape
        cells, squared_gain = len(fields), powers.cross.gain**2
        by_field = np.empty((cells, components + bands, components))
        by_field[:, :components] = np.eye(components)
        by_field[:, components:] = spectra.misfit.share(squared_gain)[..., None] * self.mixing**2
        by_knot = (by_field * fields[:, None])[..., None] * powers.basis[:, None, None]
        others = np.zeros((cells, components + bands, self.cuts[-1] - self.cuts[0]))
        of_components, of_bands = others[:, :components], others[:, components:]
        of_bands[:, range(bands), range(bands)] = spectra.noise * powers.noise
        scenes = self._scenes(fields)
        of_bands[..., bands] = squared_gain * scenes
        of_bands[..., bands + 1] = _flank(squared_gain) * scenes
        of_components[:, range(components), range(-components, 0)] = self.unit * self.quartic
        parts = [by_knot.reshape(cells, components + bands, -1), others]
        return np.concatenate(parts, 2)[..., : self.size]
