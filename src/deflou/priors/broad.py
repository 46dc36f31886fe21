"""Faint, broad light, which must be averaged over more pixels than the network sees.

So faint data are restored once more, in bins. Where they cannot tell that scene from the one in
pixels, and no fine detail is expected, it is the better of the two, as it holds less noise.
"""

from dataclasses import replace
from math import pi

import numpy as np

from deflou.core.arrays import Array
from deflou.core.gains import blob
from deflou.core.grid import filtered
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.light import contrast_of_noise
from deflou.priors.prior import Posterior

#: The sides of a bin. A volume's network already averages so many voxels that bins gain nothing.
BINS = {1: (4,), 2: (2, 2)}
_FAINT = 1.1  # times the contrast of noise alone; above it, the bins gain under 0.1 dB
_WINDOW = 5.0  # the width of the Gaussian within which the two scenes are compared
_ODDS = 8.0  # fitted to generated scenes, as are the square roots in `drawn_towards`


def is_faint(contrast: float, ndim: int) -> bool:
    """Say whether an image's detail is so much like noise that bins may do better."""
    return ndim in BINS and contrast < _FAINT * contrast_of_noise(ndim)


def drawn_towards(
    found: Posterior, broad: Array, operator: Operator, likelihood: Likelihood
) -> Posterior:
    """Move the scene towards the `broad` one, at each pixel. Its `std` stays."""
    assert found.std is not None
    frame, change = operator.frame, broad - found.scene
    window = blob(_WINDOW, frame.grid, change.dtype)

    def nearby(values: Array) -> Array:
        return abs(filtered(values, window, frame.grid))

    shown = operator.forward(change)
    variance = likelihood.variance(operator.forward(found.scene) + shown / 2)
    pixels = (4 * pi * _WINDOW**2) ** (change.ndim / 2)
    chi_square = pixels * nearby(frame.extend(shown**2 / variance))
    detail = nearby(found.std**2 / frame.extend(variance))
    share = 1 / (1 + _ODDS * np.sqrt(chi_square * detail))
    return replace(found, scene=found.scene + share * change)
