"""Find the point sources of a tile, and tell them from extended light."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deflou.core.arrays import Array
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.observation import Detector
from deflou.points.field import StarField
from deflou.points.fitting import fitted
from deflou.points.records import Points, nearest_among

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
_WITHIN_PIXEL = 0.35  # a variance a little above that of light which two pixels share equally
_KNOWN = 0.08  # the error of the variance at which a source is known to be that small
_BRIGHT = 40.0  # standard deviations; a fainter source's variance is never known so well


def all_points(likelihood: Likelihood) -> Points:
    """Return every source that a point explains better than extended light does."""
    field = StarField(likelihood)
    points = _nothing(likelihood)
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


def allows_narrower(likelihoods: Sequence[Likelihood], least: float) -> bool:
    """Say no if there are well measured points, and none is narrower than the PSF by `least`.

    That is the log of the ratio of the widths.
    """
    sizes = []
    for likelihood in likelihoods:
        field = StarField(likelihood)
        points = _measured(field)
        sizes += list(np.mean((points.variance + points.spread_std) / field.stamps.variances, 1))
    return not sizes or np.quantile(sizes, 0.25) < -2 * least


def without_bright_points(likelihood: Likelihood) -> tuple[Likelihood, Points]:
    """Take out the sources that are measurably sharper than a grid of pixels can be."""
    if likelihood.observation.psf.size == 1:
        return likelihood, _nothing(likelihood)
    field = StarField(likelihood)
    points = _measured(field)
    points = points[abs(points.variance).max(1) < _WITHIN_PIXEL]
    if not len(points):
        return likelihood, points
    observation = likelihood.observation
    light = field.light_of(points)
    detector = observation.detector
    if likelihood.noise.gain:  # their photon noise stays
        exposure = np.ones_like(light) if detector is None else detector.exposure
        detector = Detector(exposure, observation.raw(light))
    rest = replace(observation, data=observation.data - light, detector=detector)
    return replace(likelihood, observation=rest), points


def _nothing(likelihood: Likelihood) -> Points:
    return Points.at(np.empty((0, likelihood.data.ndim)))


def _measured(field: StarField) -> Points:
    """Return the compact sources that are so bright that their widths are well known."""
    points = fitted(field, _compact(Points.at(field.peaks(_BRIGHT)), field), widths=[True])
    return points[points.spread_std.max(1) < _KNOWN]


def _compact(points: Points, field: StarField) -> Points:
    """Pass over the plainly extended ones, by a fit without weights that serves all alike."""
    if not len(points):
        return points
    stamps, ndim = field.stamps, points.place.shape[1]
    images = stamps.images(Points.at(np.zeros((1, ndim))), 2)[0]
    terms = np.vstack([images, np.ones(len(stamps.offsets)), stamps.offsets.T])
    readers = np.linalg.pinv(terms)[:, : len(images)].astype(field.residual.dtype)
    parts = field.chunks(np.arange(len(points)))
    found = np.concatenate([field.residual[field.boxes(points[x])] @ readers for x in parts])
    squares = [1 + ndim + stamps.pairs.index((axis, axis)) for axis in range(ndim)]
    return points[(2 * found[:, squares] < 2 * _WITHIN_PIXEL * found[:, :1]).all(1)]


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
