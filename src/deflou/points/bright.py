"""The bright points, which are taken out of the data before the rest is restored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deflou.core.arrays import Array
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.observation import Detector
from deflou.points.joint_fit import fitted
from deflou.points.records import Points
from deflou.points.star_field import StarField

_WITHIN_PIXEL = 0.35  # a variance a little above that of light which two pixels share equally
_KNOWN = 0.08  # the error of the variance at which a source is known to be that small
_BRIGHT = 40.0  # standard deviations; a fainter source's variance is never known so well


def without_bright_points(likelihood: Likelihood) -> tuple[Likelihood, Points]:
    """Take out the sources that are measurably sharper than a grid of pixels can be."""
    if likelihood.observation.psf.size == 1:
        return likelihood, Points.none(likelihood.data.ndim)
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


def _measured(field: StarField) -> Points:
    """Return the compact sources that are so bright that their widths are well known."""
    points = fitted(field, _compact(Points.at(field.peaks(_BRIGHT)), field), widths=[True])
    return points[points.spread_std.max(1) < _KNOWN]


def _compact(points: Points, field: StarField) -> Points:
    """Pass over the plainly extended ones, by a fit without weights that serves all alike."""
    if not len(points):
        return points
    stamps, ndim = field.stamps, points.place.shape[1]
    plane = np.vstack([np.ones(len(stamps.offsets)), stamps.offsets.T])

    def readers(pixels: Array) -> Array:
        images = stamps.images(Points.at(pixels), 2)
        terms = np.concatenate([images, np.broadcast_to(plane, (len(images), *plane.shape))], 1)
        return np.linalg.pinv(terms)[..., : images.shape[1]].astype(field.residual.dtype)

    common = readers(points.pixel[:1])[0]
    parts = []
    for rows in field.chunks(np.arange(len(points))):
        boxes = field.residual[field.boxes(points[rows])]
        if stamps.grid is None:
            parts.append(boxes @ common)
        else:
            parts.append(np.einsum("sp,spt->st", boxes, readers(points[rows].pixel)))
    found = np.concatenate(parts)
    squares = [1 + ndim + stamps.pairs.index((axis, axis)) for axis in range(ndim)]
    # About its pixel's centre, a source's offset adds as much again to its variance.
    flux, moments = found[:, 0], 2 * found[:, squares]
    return points[moments.max(1) < 2 * _WITHIN_PIXEL * flux]
