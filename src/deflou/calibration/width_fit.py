"""Narrow a PSF where points and edges in the data are sharper than it allows.

The learned prior proposes a width, which is taken if its restoration then fits the data better.
A star between pixels looks too sharp to it, so bright stars that fit the PSF overrule it.
A PSF that is too narrow cannot be told from a softer scene, and does no harm; it is left alone.
So is a volume's, on whose width the network's vote is no better than a guess.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import exp

from deflou.measurement.crops import busiest
from deflou.measurement.likelihoods import Likelihood
from deflou.points.bright import allows_narrower
from deflou.priors.learned import LearnedPrior
from deflou.psf.prepare import widened

_CROPS = {1: (4096,), 2: (112, 112)}
_SHARE = 0.08  # of the sample, that the crops cover; there is always one
_DEMANDED = 0.06  # the log of the least excess that is acted on
# Nats per pixel. Even a wrong narrower PSF fits a little better, as it bends to more of the noise.
_NEEDED_GAIN = 0.01
_MOST_ROUNDS = 3


def fit_width(sample: Sequence[Likelihood], prior: LearnedPrior) -> float:
    """Return the factor by which the sample's PSF should be scaled: 1, or less."""
    first = sample[0].observation
    if first.psf.size == 1 or first.data.ndim not in _CROPS:
        return 1.0
    crops = busiest(sample, _CROPS[first.data.ndim])
    chosen = list(islice(crops, 1))
    if chosen:
        count = int(_SHARE * len(sample) * first.data.size / chosen[0].data.size)
        chosen += islice(crops, max(count - 1, 0))
    pixels = sum(crop.data.size for crop in chosen)
    factor, judged = 1.0, prior.judge_width(chosen)
    if judged.excess < _DEMANDED or not allows_narrower(sample, _DEMANDED):
        return 1.0
    for _ in range(_MOST_ROUNDS):
        if judged.excess < _DEMANDED:
            break
        narrower = factor * exp(-judged.excess)
        again = prior.judge_width([_scaled(crop, narrower) for crop in chosen])
        if judged.misfit - again.misfit < _NEEDED_GAIN * pixels:
            break
        factor, judged = narrower, again
    return factor


def _scaled(crop: Likelihood, factor: float) -> Likelihood:
    psf = widened(crop.observation.psf, factor)
    return replace(crop, observation=replace(crop.observation, psf=psf))
