"""What the learned prior's network is shown, and what its outputs mean.

Inputs are ratios in a logarithmic stretch, and outputs multiply the proposals or the mobility, so
that neither the unit nor the dynamic range matters. Everything here acts pixel by pixel, on arrays
of any library; training uses it too, and the weights depend on every constant.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from deflou.core.arrays import Array, namespace
from deflou.solvers.unrolled import Proposals, Surroundings


class Controls(NamedTuple):
    """The network's outputs at every stage.

    Attributes
    ----------
    keep, first_band, second_band, third_band
        How much to take of the local steps, and of each Wiener band.
    free, growth
        A change in units of the mobility, and one in proportion to the light.
    spread, glow
        The new mobility's parts: from the old one, and from the light.
    """

    keep: Array
    first_band: Array
    second_band: Array
    third_band: Array
    free: Array
    growth: Array
    spread: Array
    glow: Array


class Verdict(NamedTuple):
    """The further outputs of the last stage.

    Attributes
    ----------
    std
        The standard deviation of the result's error.
    vote, weight
        By what log factor the PSF is too wide, as judged at each pixel; and how much that counts.
    """

    std: Array
    vote: Array
    weight: Array


def feature_count(ndim: int) -> int:
    """Return a multiple of four, which the fast integer convolutions need."""
    return 16 if ndim == 3 else 12


def features(
    proposals: Proposals, surroundings: Surroundings, gains: Sequence[float]
) -> Iterator[Array]:
    """Yield the network's inputs; the planner sets a gain for each."""
    xp = namespace(proposals.height)
    per_noise = 1 / surroundings.noise
    per_mobility = 1 / proposals.mobility
    per_doubt = 3 / (surroundings.noise + proposals.mobility)
    ratios = [
        (proposals.height, 0.3 * per_noise),
        (proposals.local, 3 * per_mobility),
        (proposals.mobility, 3 * per_noise),
        *((band, per_doubt) for band in proposals.bands),
        *((slope, per_noise) for slope in proposals.slopes),
        *((slope, per_mobility) for slope in proposals.slopes),
        (1 - surroundings.coverage, 3.0),
        (surroundings.graininess, 3.0),
    ]
    ratios += ratios[1 : 1 + len(gains) - len(ratios)]  # spare inputs repeat some at another gain
    for (values, per_unit), gain in zip(ratios, gains, strict=True):
        scaled = values * per_unit * gain
        yield xp.copysign(xp.log(1 + abs(scaled)), scaled)


def blended(
    controls: Controls, proposals: Proposals, surroundings: Surroundings
) -> tuple[Array, Array]:
    """Return the change to the scene, and its new mobility."""
    xp = namespace(proposals.height)
    height, mobility = proposals.height, proposals.mobility
    change = _gate(controls.keep / 2) * proposals.local + mobility * controls.free / 2
    gates = (controls.first_band - 0.5, controls.second_band - 1, controls.third_band - 1.5)
    for gate, band in zip(gates, proposals.bands, strict=True):
        change = change + _gate(gate) * band
    # Light is multiplied, as in Richardson-Lucy, but by no more than the mobility allows.
    within_reach = height / (1 + abs(height) / (8 * mobility))
    change = change + within_reach * (xp.exp(_bounded(controls.growth / 2, 3)) - 1)
    inherited = mobility * xp.exp(_bounded(controls.spread - 0.4, 4))
    from_light = abs(height + change) * _gate(1.5 * controls.glow - 2) / 2
    return change, inherited + from_light + 1e-3 * surroundings.noise


def verdict(outputs: Sequence[Array], before: Array, after: Array) -> Verdict:
    """Read the last stage's further outputs; `before` and `after` are its two mobilities."""
    xp = namespace(before)
    first, second, vote, weight = outputs
    std = before * xp.exp(_bounded(first, 5)) + after * xp.exp(_bounded(second - 1, 5))
    return Verdict(std, vote / 4, xp.exp(_bounded(2 * weight, 4) - 2))


def _gate(values: Array) -> Array:
    """Go from 0 to 2, closing exponentially, so that a huge proposal can be refused outright."""
    opening: Array = 1 + namespace(values).tanh(values)
    return opening


def _bounded(values: Array, limit: float) -> Array:
    bounded: Array = limit * namespace(values).tanh(values / limit)
    return bounded
