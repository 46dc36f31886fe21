"""One region of all the bands of a separation, on one grid."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from deflou.core.arrays import Array
from deflou.core.gains import squared
from deflou.core.grid import Frame, origins
from deflou.evidence.periodogram import around_holes, edge_taper
from deflou.measurement.likelihoods import GaussianLikelihood, Likelihood
from deflou.measurement.noise import Noise
from deflou.measurement.observation import beyond_reach, margins
from deflou.measurement.operators import Blur, MixedBlur
from deflou.separation.cross_spectra import CrossSpectra
from deflou.separation.power_fit import Powers, Spectra
from deflou.solvers.system import System


class Bands:
    """Observations of one shape, each with the noise that its own fit gave."""

    def __init__(self, likelihoods: Sequence[Likelihood]) -> None:
        self.fitted = likelihoods
        observations = [likelihood.observation for likelihood in likelihoods]
        shape, self.periodic = observations[0].data.shape, observations[0].periodic
        widest = tuple(np.max([margins(o.psf) for o in observations], 0).tolist())
        self.frame = Frame(shape, shape) if self.periodic else Frame.around(shape, widest)
        self.data = np.array([o.data for o in observations])
        self.bad = np.array(
            [np.zeros(shape, bool) if o.bad is None else o.bad for o in observations]
        )
        self._blurs = [Blur(o.psf, self.frame) for o in observations]

    @property
    def is_even(self) -> bool:
        """Whether each band has all its pixels, with one variance."""
        return not self.bad.any() and all(likelihood.is_even for likelihood in self.fitted)

    @property
    def missing(self) -> float:
        """The largest share of a band that is bad, where spectra are fitted."""
        return max(float(np.average(bad, weights=self.cross.window**2)) for bad in self.bad)

    @cached_property
    def variances(self) -> Array:
        """Each band's mean variance, by its own fit."""
        return np.array([band.fixed_variance.mean(dtype=float) for band in self.fitted])

    @cached_property
    def tapered_variances(self) -> Array:
        """The same as the cross-spectra see it, in which edges and holes count for little."""
        weights = np.broadcast_to(self.cross.window**2, self.frame.shape).astype(float)
        return np.array([np.average(band.fixed_variance, weights=weights) for band in self.fitted])

    @cached_property
    def cross(self) -> CrossSpectra:
        """The cells in which spectra are fitted."""
        frame = self.frame
        gains = np.array([blur.circulant(frame.grid, self.data.dtype) for blur in self._blurs])
        window = edge_taper(frame.shape, self.periodic) * around_holes(self.bad.any(0))
        return CrossSpectra(window, frame.grid, gains)

    def extend(self, data: Array) -> Array:
        """Return each band on the grid."""
        return np.array([self.frame.extend(band) for band in data])

    def operator(self, mixing: Array) -> MixedBlur:
        """Return the map from the components to the bands."""
        return MixedBlur(self._blurs, mixing, self.frame)

    def likelihoods(self, spectra: Spectra) -> list[Likelihood]:
        """Return each band's likelihood, with the level of noise that all bands together show."""
        found = []
        for band, factor in zip(self.fitted, spectra.noise.tolist(), strict=True):
            noise = band.noise
            scaled = replace(noise, variance=factor * noise.variance, gain=factor * noise.gain)
            found.append(replace(band, noise=scaled))
        return found

    def system(self, spectra: Spectra, mixing: Array, even: bool = False) -> System:
        """Return the problem of the fields, which are followed by any errors of placing.

        Each band has a zero level of its own, so zero frequency is made to say nothing. If the
        noise is to be `even`, each band has its mean variance at every pixel.
        """
        grid = self.frame.grid
        fields = spectra.on(grid, self.data.dtype)
        prior = np.concatenate([fields, spectra.of_placing(grid, fields.dtype)])
        columns = mixing[:, spectra.owners]
        likelihoods = self.likelihoods(spectra)
        if even:
            likelihoods = [_evened(likelihood) for likelihood in likelihoods]
        system = System.of(self.operator(columns), likelihoods, prior, columns)
        scenes = np.tensordot(mixing.astype(fields.dtype) ** 2, fields, 1)
        system.noise[...] += spectra.misfit.share(squared(system.transfer)) * scenes
        system.noise[origins(len(grid))] *= 1e10
        system.prior[origins(len(grid))] *= 1e-6
        return system

    def unseen(self) -> Array:
        """Mark the pixels that lie in a wide hole of every band."""
        unseen = np.ones(self.frame.shape, bool)
        for band in self.fitted:
            unseen &= False if band.bad is None else beyond_reach(band.bad, band.observation.psf)
        return unseen


def _evened(likelihood: Likelihood) -> Likelihood:
    variance = np.mean(likelihood.fixed_variance * likelihood.trust) or likelihood.typical_variance
    plain = replace(likelihood.observation, bad=None, clipped=None, variance=None, detector=None)
    return GaussianLikelihood(plain, Noise(float(variance), colour=likelihood.noise.colour))


def powers_of(
    sample: Sequence[Bands], data: Sequence[Array], sources: Sequence[Array] = ()
) -> Powers:
    """Pool what is left of each tile's `data`, once its maps of `sources` were taken out."""
    cross, crosses = sample[0].cross, [tile.cross for tile in sample]
    weights = np.array([each.count[0] for each in crosses]) / cross.count[0]
    seen = np.average(list(map(CrossSpectra.covariances, crosses, data, strict=True)), 0, weights)
    colours = np.transpose([cross.mean(band.colour(cross.grid)) for band in sample[0].fitted])
    noise = colours * np.average([tile.tapered_variances for tile in sample], 0, weights)
    taken_out = np.zeros((len(seen), 1))
    if sources:
        taken_out = np.average(
            list(map(CrossSpectra.powers, crosses, sources, strict=True)), 0, weights
        )
    return Powers(cross, weights.sum() * cross.count, seen, noise, taken_out)
