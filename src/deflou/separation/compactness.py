"""Find which components are made of sources, and of which sign.

Every peak that stands out under the Gaussian model goes to the component, width and sign whose
matched filter it excites most. Sources give peaks of one sign; uneven texture gives both.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array
from deflou.core.grid import Frame
from deflou.evidence.scores import Selection
from deflou.separation.components import AmidFields, Component, Source
from deflou.solvers.system import System

_WIDTHS = (0.0, 1.5, 3.5)
_STANDS_OUT = 4.0  # standard deviations
_NEEDED = 12.0  # nats, and one for each 20,000 pixels
_STRAY = 0.1  # the share of all gains that noise may hand to a component of similar colour
_UNEVEN = 0.05  # nats per mode that a diffuse field may gain by being skewed
_OPTIONS = (Component(), *(Component(kind, s) for kind in ("point", "compact") for s in (1, -1)))


def survey_peaks(
    system: System, frame: Frame, data: Array, allowed: Sequence[Sequence[str]]
) -> list[tuple[Component, Selection]]:
    """Give each component the `allowed` kind that would gain it the most log likelihood."""
    count = len(system.prior)
    sources = [Source(m, width, 1) for m in range(count) for width in _WIDTHS]
    likelihood = AmidFields(system, sources, data)
    best = np.zeros(frame.shape, data.dtype)
    winner = np.zeros(frame.shape, np.int16)
    for atom in range(len(sources)):
        significance = frame.crop(likelihood.significance(atom))
        stronger = abs(significance) > abs(best)
        best[stronger] = significance[stronger]
        winner[stronger] = atom
    size = abs(best)
    peaks = (size > _STANDS_OUT) & (size == ndimage.maximum_filter(size, 9))
    gains = (size[peaks] ** 2 - _STANDS_OUT**2) / 2
    sign = np.where(best[peaks] > 0, 0, 1)
    votes = np.bincount(2 * winner[peaks] + sign, gains, 2 * len(sources))
    needed = _NEEDED + best.size / 20_000 + _STRAY * votes.sum() + _UNEVEN * likelihood.freedom()
    by_component = votes.reshape(count, len(_WIDTHS), 2)
    return [_ranked(m, by_component[m], allowed[m], needed[m]) for m in range(count)]


def _ranked(
    number: int, votes: Array, kinds: Sequence[str], needed: float
) -> tuple[Component, Selection]:
    """`votes` has a row for each width, and a column for each sign."""
    of_opposite_sign = votes.sum(0)[::-1]
    charge = 2 * of_opposite_sign + needed
    as_points = votes[0] - charge
    as_compact = votes[1:].sum(0) + 0.5 * votes[0] - charge
    scores = np.r_[0, as_points, as_compact]
    kept = [i for i, option in enumerate(_OPTIONS) if option.kind in kinds]
    options = tuple(_OPTIONS[i] for i in kept)
    selection = Selection(
        options,
        ("white",),
        scores[kept, None],
        "gain at peaks",
        "matched filters, less twice the gain of the opposite sign",
        f"prior of component {number}",
    )
    return options[selection.index[0]], selection
