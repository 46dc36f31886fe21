"""Thin a shake's kernel where the data show it to be too thick.

A blind method that guesses too sharp a scene finds the true trace, blurred. Scaling such a kernel
does not help, and any thinner one fits the data a little better. So the test is whether it also
predicts pixels that the restoration did not see.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, either
from deflou.core.filling import smooth_fill
from deflou.core.gains import transfer
from deflou.core.grid import inverse
from deflou.measurement.crops import busiest
from deflou.measurement.likelihoods import Likelihood
from deflou.points.bright import allows_narrower
from deflou.priors.learned import LearnedPrior

_BLURS = (0.4, 0.55, 0.7)  # the standard deviations of the Gaussians that may be taken out
_CROP = (160, 160)
_HIDDEN = (slice(2, None, 4),) * 2
_BETTER = 2.0  # standard errors by which a thinner kernel must predict better
_LOPSIDED = 0.08  # how much a trace differs from its own mirror image, at least
_NARROWER = 0.03  # a star between pixels seems too sharp, so any bright ones must be this narrow
_STEPS = 15


def thinner_trace(sample: Sequence[Likelihood], prior: LearnedPrior) -> tuple[Array, float] | None:
    """Return the thinnest kernel that predicts better than the sample's, and the blur taken out."""
    psf = sample[0].observation.psf
    crop = next(busiest(sample, _CROP), None) if _is_trace(psf) else None
    if crop is None:
        return None
    given, found = _misses(crop, psf, prior), None
    for blur in _BLURS:
        thinner = _thinned(psf, blur)
        gains = given - _misses(crop, thinner, prior)
        # Once it is known to be too thick, to thin it a little too much does less harm.
        if gains.sum() <= (0 if found else _BETTER * np.linalg.norm(gains)):
            break
        found = thinner, blur
    return found if found and allows_narrower(sample, _NARROWER) else None


def _is_trace(psf: Array) -> bool:
    """The PSF of a lens is nearly its own mirror image, about some point."""
    if psf.ndim != 2 or psf.min() < 0:
        return False
    grid = tuple(2 * n for n in psf.shape)
    gain = transfer(psf, grid)
    return bool(inverse(gain**2, grid).max() < (1 - _LOPSIDED) * np.sum(psf**2))


def _thinned(psf: Array, blur: float) -> Array:
    """Take a Gaussian out, by Richardson and Lucy's steps."""

    def blurred(values: Array) -> Array:
        return np.asarray(ndimage.gaussian_filter(values, blur, mode="constant"))

    thin = psf
    for _ in range(_STEPS):
        thin = thin * blurred(psf / (blurred(thin) + 1e-12))
    return np.asarray(thin / thin.sum())


def _misses(crop: Likelihood, psf: Array, prior: LearnedPrior) -> Array:
    """Return by how many standard deviations a restoration misses each pixel hidden from it."""
    hidden = np.zeros(crop.data.shape, bool)
    hidden[_HIDDEN] = True
    if crop.bad is not None:
        hidden &= ~crop.bad
    data, bad = smooth_fill(crop.data, hidden), either(crop.bad, hidden)
    rest = replace(crop.observation, data=data, psf=psf, bad=bad)
    found = prior.posterior(
        rest.operator, Likelihood.of(rest, crop.noise), np.random.default_rng(0)
    )
    misses = abs(rest.operator.forward(found.scene) - crop.data) / np.sqrt(crop.fixed_variance)
    return np.asarray(misses[hidden])
