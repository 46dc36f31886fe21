"""Find which components are made of sources, and of which sign.

Every peak that stands out under the Gaussian model goes to the component, width and sign whose
matched filter it excites most. Sources give peaks of one sign; uneven texture gives both.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array
from deflou.core.grid import Frame, forward
from deflou.evidence.scores import Selection
from deflou.separation.components import Atoms, Component
from deflou.solvers.system import System

_WIDTHS = (0.0, 1.5, 3.5)
_STANDS_OUT = 4.0  # standard deviations
_NEEDED = 12.0  # nats, and one for each 20,000 pixels
_STRAY = 0.1  # the share of all gains that noise may hand to a component of similar colour
_UNEVEN = 0.05  # nats per mode that a diffuse field may gain by being skewed
_OPTIONS = (Component(), *(Component(kind, s) for kind in ("point", "compact") for s in (1, -1)))


def survey_peaks(
    system: System, frame: Frame, data: Array, allowed: Sequence[Sequence[str]]
) -> list[Selection]:
    """For each component, the log likelihood that each of the `allowed` kinds would gain."""
    count, modes = len(system.prior), forward(data, len(frame.grid))
    atoms = Atoms(system, [(m, width, 1) for m in range(count) for width in _WIDTHS])
    best, winner = np.zeros(frame.shape, data.dtype), np.zeros(frame.shape, np.int16)
    for atom in range(len(atoms.widths)):
        z = frame.crop(atoms.significance(modes, atom))
        stronger = abs(z) > abs(best)
        best[stronger], winner[stronger] = z[stronger], atom
    size = abs(best)
    peaks = (size > _STANDS_OUT) & (size == ndimage.maximum_filter(size, 9))
    gains = (size[peaks] ** 2 - _STANDS_OUT**2) / 2
    index = 2 * winner[peaks] + (best[peaks] < 0)
    votes = np.bincount(index, gains, 2 * len(atoms.widths)).reshape(count, len(_WIDTHS), 2)
    needed = _NEEDED + best.size / 20_000 + _STRAY * votes.sum() + _UNEVEN * atoms.freedom()
    return [_ranked(m, votes[m], allowed[m], needed[m]) for m in range(count)]


def _ranked(number: int, votes: Array, kinds: Sequence[str], needed: float) -> Selection:
    charge = 2 * votes.sum(0)[::-1] + needed
    scores = np.r_[0, votes[0] - charge, votes[1:].sum(0) + 0.5 * votes[0] - charge]
    kept = [i for i, option in enumerate(_OPTIONS) if option.kind in kinds]
    return Selection(
        tuple(_OPTIONS[i] for i in kept),
        ("white",),
        scores[kept, None],
        "gain at peaks",
        "matched filters, less twice the gain of the opposite sign",
        f"prior of component {number}",
    )
