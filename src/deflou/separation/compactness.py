"""Find which components are made of sources, and of which sign.

Under the Gaussian model each atom's matched filter is standard normal. Its peaks are a point
process: noise gives at most ``pixels * normal(z)`` of them at the height ``z``, and an atom with
``k`` sources adds ``k * least / z^2``, for every height above the least that the solver would use.
The counts are fitted by their likelihood, so a peak that two colours explain alike favours neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log, pi
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array
from deflou.core.grid import Frame
from deflou.evidence.scores import Selection
from deflou.separation.components import KINDS, THRESHOLD, AmidFields, Component, sources_of
from deflou.solvers.system import System

_ROUNDS = 20  # of expectation and maximisation
# The share of a field's power that a richer prior must explain. Less is worth under 0.2 dB.
_WORTHWHILE = 0.05
_SIGNS = (1, -1)
_WITH_SOURCES = [Component(kind) for kind, widths in KINDS.items() if widths]
_WIDTHS = np.array([source.width for source in sources_of(_WITH_SOURCES)])


class Sighting(NamedTuple):
    """The peaks in one tile.

    Attributes
    ----------
    heights : ndarray, shape (peaks, components, widths)
        Every atom's matched filter. A peak is the highest of them all within the widest atom.
    pixels : int
    modes : ndarray, shape (components,)
        How many of each field's modes the data fix.
    """

    heights: Array
    pixels: int
    modes: Array

    @classmethod
    def of(cls, system: System, frame: Frame, data: Array, count: int) -> Sighting:
        """Filter the completed `data` for `count` components."""
        atoms = sources_of(_WITH_SOURCES)
        sources = [atom._replace(component=m) for m in range(count) for atom in atoms]
        likelihood = AmidFields(system, sources, data)
        heights = np.array([frame.crop(likelihood.significance(x)) for x in range(len(sources))])
        size = np.maximum(heights.max(0), -heights.min(0))
        highest = ndimage.maximum_filter(size, 2 * round(_WIDTHS.max()) + 1)
        at_peaks = heights[:, (size > THRESHOLD) & (size == highest)].T.astype(float)
        by_component = at_peaks.reshape(-1, count, len(_WIDTHS))
        return cls(by_component, size.size, size.size * likelihood.freedom())


def least_gain(pixels: int, modes: float) -> float:
    """Return the nats by which a prior with one more parameter must beat a field of these modes.

    It must meet Schwarz's criterion, and matter: explaining a share of the field's power gains half
    that share in each mode.
    """
    return max(log(pixels), _WORTHWHILE * modes) / 2


def choose_kinds(
    sightings: Sequence[Sighting], allowed: Sequence[Sequence[str]]
) -> dict[int, tuple[Component, Selection]]:
    """Give each component the `allowed` kind that explains the peaks best."""
    pixels = sum(tile.pixels for tile in sightings)
    peaks = _Peaks.of(np.concatenate([tile.heights for tile in sightings]), pixels)
    atoms = peaks.needed(least_gain(pixels, 0))
    costs = [least_gain(pixels, modes) for modes in np.sum([x.modes for x in sightings], 0)]
    open_to_choice = [m for m, kinds in enumerate(allowed) if list(kinds) != ["learned"]]
    return {m: _ranked(m, peaks, atoms, allowed[m], costs[m]) for m in open_to_choice}


@dataclass(frozen=True, eq=False)
class _Peaks:
    """The log odds of one source against noise, shape (peaks, components, signs, widths).

    A set of atoms is an array of bool with the last three of these axes.
    """

    odds: Array

    @classmethod
    def of(cls, heights: Array, pixels: int) -> _Peaks:
        z = np.maximum(np.stack([sign * heights for sign in _SIGNS], 2), 1e-9)
        log_sources = np.log(THRESHOLD / z**2)
        log_noise = log(pixels) - (z**2 + log(2 * pi)) / 2
        return cls(np.where(z > THRESHOLD, log_sources - log_noise, -np.inf))

    def log_likelihood(self, atoms: Array) -> float:
        """Return what these atoms gain over noise alone, with the likeliest counts of sources."""
        odds = np.c_[np.zeros(len(self.odds)), self.odds[:, atoms]]
        best = odds.max(1)
        relative = np.exp(odds - best[:, None])
        counts = np.ones(odds.shape[1])
        for _ in range(_ROUNDS):
            counts[1:] *= (1 / (relative @ counts)) @ relative[:, 1:]
        return float(np.sum(best + np.log(relative @ counts)) - counts[1:].sum())

    def needed(self, cost: float) -> Array:
        """Drop the least useful sign of a component, for as long as it gains less than `cost`."""
        atoms = np.ones(self.odds.shape[1:], bool)
        while atoms.any():
            groups = [tuple(group) for group in np.argwhere(atoms.any(2))]
            scores = [self.log_likelihood(_with(atoms, group, False)) for group in groups]
            if self.log_likelihood(atoms) - max(scores) > cost:
                break
            atoms = _with(atoms, groups[int(np.argmax(scores))], False)
        return atoms

    def gain(self, atoms: Array, group: tuple[int, int], widths: Array | bool) -> float:
        """Return what these `widths` of one component and sign add to the other `atoms`."""
        without = self.log_likelihood(_with(atoms, group, False))
        return self.log_likelihood(_with(atoms, group, widths)) - without


def _with(atoms: Array, group: tuple[int, ...], widths: Array | bool) -> Array:
    changed = atoms.copy()
    changed[group] = widths
    return changed


def _ranked(
    number: int, peaks: _Peaks, atoms: Array, kinds: Sequence[str], cost: float
) -> tuple[Component, Selection]:
    """Uneven texture gives peaks of both signs alike, so the rarer sign measures it.

    That much of the other sign's gain is texture too, and both shares speak for a diffuse field.
    """
    gains = [peaks.gain(atoms, (number, side), True) for side in range(len(_SIGNS))]
    texture = max(min(gains), 0)
    scores = {Component(): 2 * texture}
    for option in _WITH_SOURCES:
        widths = np.isin(_WIDTHS, KINDS[option.kind])
        for side, sign in enumerate(_SIGNS):
            gain = peaks.gain(atoms, (number, side), widths)
            scores[Component(option.kind, sign)] = gain - texture - cost
    kept = {option: score for option, score in scores.items() if option.kind in kinds}
    method = "the likelihood of the matched filters' peaks; what both signs gain counts as diffuse"
    return max(kept, key=kept.__getitem__), selection_of(number, kept, "gain at peaks", method)


def selection_of(number: int, scores: dict[Component, float], kind: str, method: str) -> Selection:
    """Return the comparison of one component's priors."""
    column = np.array([[score] for score in scores.values()])
    title = f"prior of component {number}"
    return Selection(tuple(scores), ("as fitted",), column, kind, method, title)
