"""Find the point sources of a tile, and tell them from extended light."""

import numpy as np

from deflou.core.arrays import Array
from deflou.measurement.likelihoods import Likelihood
from deflou.points.joint_fit import fitted
from deflou.points.records import Points, nearest_among
from deflou.points.star_field import StarField

_DETECTED = 4.5  # standard deviations of the flux
_CANDIDATE = 3.8  # a peak between pixels shows less than its significance
_ROUNDS = 3
# A point's own variance lies in this range, as a share of the PSF's, which is never quite right.
_POINTLIKE = (-0.45, 0.5)
_THIN = 0.25  # the share of its variance along a pair that a blend may show across it
_FAINT = 12.0  # standard deviations; the gaps in a chain of fainter points do not show
_STRAIGHT = 1.1  # the length of a chain of three, over the distance between its ends
_LINK = 6.0  # standard deviations of the PSF within which two points touch
_SPLIT = 30.0  # standard deviations; a fainter pair cannot be told from a short streak


def all_points(likelihood: Likelihood) -> Points:
    """Return every source that a point explains better than extended light does."""
    field = StarField(likelihood)
    points = Points.none(likelihood.data.ndim)
    for _ in range(_ROUNDS):
        known, new = len(points), Points.at(field.peaks(_CANDIDATE))
        blends, pairs = _blends(points, field)
        if not len(new) and not len(pairs):
            break
        field.change(points[blends], -1)
        field.change(pairs, 1)
        points = fitted(field, Points.joined([points[~blends], pairs, new]), only_new=True)
        points = points[points.flux > _CANDIDATE * points.flux_std]
        field.subtract(points)
        if len(points) <= known:
            break
    points = fitted(field, points)  # now that the weights allow for the latest ones' photons
    sizes, _ = _shapes(points, field)
    extended = sizes[:, -1] >= _POINTLIKE[1]
    pointlike = ~extended & (sizes[:, 0] > _POINTLIKE[0])
    detected = points[pointlike & (points.flux > _DETECTED * points.flux_std)]
    detected = _apart_from(points[extended], detected, field)
    return detected[~_are_beads(detected, field)]


def _shapes(points: Points, field: StarField) -> tuple[Array, Array]:
    """Return the principal variances over the PSF's, from the least; and the longest half axis."""
    widths = np.sqrt(np.maximum(field.stamps.variances, 1))  # an undersampled PSF is less sure
    sizes, directions = np.linalg.eigh(points.spread / np.outer(widths, widths))
    return sizes, directions[:, :, -1] * np.sqrt(abs(sizes[:, -1:])) * widths


def _apart_from(extended: Points, points: Points, field: StarField) -> Points:
    """Drop the points on the flank of a brighter extended source, of which they may be a part."""
    if not len(extended) or not len(points):
        return points
    nearest = nearest_among(extended, points, field.stamps.radii, 1)[:, 0]
    return points[(nearest < 0) | (points.flux > extended.flux[nearest])]


def _are_beads(points: Points, field: StarField) -> Array:
    """Mark the straight chains of faint points, which an arc or a filament explains as well."""
    beads = np.zeros(len(points), bool)
    rows = np.flatnonzero(points.flux < _FAINT * points.flux_std)
    if len(rows) < 3:
        return beads
    link = _LINK * np.sqrt(field.stamps.variances)
    chains = nearest_among(points[rows], points[rows], link, 3)
    chains = rows[chains[chains[:, -1] >= 0]]
    middle, one, other = (points.place[chains] / link).swapaxes(0, 1)
    detour = np.linalg.norm(one - middle, axis=1) + np.linalg.norm(other - middle, axis=1)
    beads[chains[detour < _STRAIGHT * np.linalg.norm(one - other, axis=1)]] = True
    return beads


def _blends(points: Points, field: StarField) -> tuple[Array, Points]:
    """Mark the sources that are extended along one direction only, and give a pair for each."""
    sizes, half = _shapes(points, field)
    thin = (sizes[:, :-1] < _THIN * sizes[:, -1:]).all(1)
    marks = thin & (sizes[:, -1] > _POINTLIKE[1]) & (points.flux > _SPLIT * points.flux_std)
    blends, last = points[marks], np.subtract(field.likelihood.data.shape, 1)
    ends = [np.clip(blends.place + sign * half[marks], 0, last) for sign in (-1, 1)]
    return marks, Points.joined([Points.at(end, blends.flux / 2) for end in ends])
