"""Sharp scenes to train on, in one to three dimensions."""

from typing import NamedTuple

import numpy as np

from scenery import cells, photographs, signals, skies
from scenery.fields import cloud, log_uniform


class Scene(NamedTuple):
    """`truth` is what a restoration should give, and `source` what the PSF blurs.

    They differ where points lie between pixel centres. `kind` is "picture", "sky" or "cells".
    """

    kind: str
    truth: np.ndarray
    source: np.ndarray


#: The share of pictures, skies and cells among the scenes of each dimension.
SHARES = {1: (0.2, 0.65, 0.15), 2: (0.56, 0.2, 0.24), 3: (0.06, 0.18, 0.76)}


def random_scene(shape, album, rng):
    """`album` holds the photographs."""
    kind = str(rng.choice(["picture", "sky", "cells"], p=SHARES[len(shape)]))
    if kind == "sky":
        layers = signals.spectrum(shape, rng) if len(shape) == 1 else skies.sky(shape, rng)
        return Scene(kind, *(np.float32(x) for x in layers))
    if kind == "cells":
        truth = signals.profile(shape, rng) if len(shape) == 1 else cells.specimen(shape, rng)
    elif rng.random() < 0.06:
        truth = cloud(shape, rng.uniform(1, 4) + len(shape) - 1, rng, log_uniform(0.003, 0.1, rng))
    elif len(shape) == 2:
        truth = photographs.picture(shape, album, rng)
    else:
        truth = signals.steps(shape, rng) if len(shape) == 1 else cells.grains(shape, rng)
    truth = np.float32(truth)
    return Scene(kind, truth, truth)
