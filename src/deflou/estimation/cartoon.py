"""A scene of few, sharp edges that explains a blurred picture.

It is the estimate of Xu, Zheng and Jia, "Unnatural L0 sparse representation for natural image
deblurring": each pixel with a gradient has a price, and a coupling that tightens step by step ties
the scene to the gradients that are worth it.
"""

import numpy as np

from deflou.core.arrays import Array
from deflou.core.gains import squared, transfer
from deflou.core.grid import Frame, forward, frequencies, inverse

_FIRST, _GROWTH, _LAST = 0.7, 1.8, 28.0  # the coupling starts at a multiple of the price
_REFILLS = (1, 3, 5)  # the steps after which the unseen margin is guessed again


def cartoon(picture: Array, kernel: Array, price: float) -> Array:
    """Return the scene within the picture's frame."""
    frame = Frame.around(picture.shape, kernel.shape)
    grid, dtype = frame.grid, picture.dtype
    gain = transfer(kernel, grid, dtype)
    power = squared(gain)
    roughness = sum(4 * np.sin(np.pi * f) ** 2 for f in frequencies(grid, dtype))
    scene = frame.extend(picture)
    pull = gain.conj() * forward(scene, 2)
    coupling, step = _FIRST * price, 0
    while coupling < _LAST:
        down, across = (np.roll(scene, -1, axis) - scene for axis in (0, 1))
        is_edge = down**2 + across**2 > price / coupling
        down *= is_edge
        across *= is_edge
        bends = np.roll(down, 1, 0) - down + np.roll(across, 1, 1) - across
        modes = (pull + coupling * forward(bends, 2)) * (1 / (power + coupling * roughness))
        if step in _REFILLS:
            expected = inverse(modes * gain, grid)
            expected[frame.region] = picture
            pull = gain.conj() * forward(expected, 2)
        scene = inverse(modes, grid)
        coupling, step = coupling * _GROWTH, step + 1
    return frame.crop(scene)
