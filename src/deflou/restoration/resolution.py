"""How the two layers of a scene, extended light and points, become one image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import cast

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.points.records import Points

#: A FWHM in pixels, for all axes of a band or for each.
ResolutionLike = float | Sequence[float]

_SIGMA_PER_FWHM = 0.42466090014400953
_DRAWS = 16
_POOLING = 2.0  # pixels over which the draws are pooled, at least


@dataclass(frozen=True)
class Resolution:
    """Each point becomes a Gaussian of this `fwhm`; without one, it stays in its pixels."""

    fwhm: tuple[float, ...] = ()

    @classmethod
    def of(cls, given: ResolutionLike | None, shape: Shape) -> Resolution:
        """Check the user's, for a band of this shape."""
        if given is None:
            return cls()
        try:
            if hasattr(given, "unit"):
                raise TypeError
            fwhm = np.broadcast_to(np.asarray(given, float), len(shape))
        except TypeError, ValueError:
            raise InputError(
                f"resolution must be a FWHM in pixels, or {len(shape)} of them; got {given!r}"
            ) from None
        if not ((fwhm > 0) & (fwhm <= max(shape))).all():
            raise InputError(f"resolution must be positive, and within the image; got {given!r}")
        return cls(tuple(fwhm.tolist()))

    @property
    def widths(self) -> Array:
        """The standard deviation along each axis."""
        return np.array([_SIGMA_PER_FWHM * fwhm for fwhm in self.fwhm])

    def of_light(self, light: Array, periodic: bool) -> Array:
        """Return the image of extended light."""
        return _smoothed(light, self.widths, periodic) if self.fwhm else light

    def of_points(self, points: Points, shape: Shape, periodic: bool) -> Array:
        """Return the image of points."""
        if self.fwhm:
            return points.as_gaussians(self.widths, shape, periodic)
        return points.in_pixels(shape, periodic)

    def variance_of_light(self, std: Array, errors: Iterable[Array], periodic: bool) -> Array:
        """Return the variance of `of_light`. `std` gives its detail, and the draws its level."""
        shape = _smoothed(std**2, self.widths / 2**0.5, periodic)
        drawn = sum(self.of_light(error, periodic) ** 2 for error in islice(errors, _DRAWS))
        ratio = cast(Array, drawn) / _DRAWS / np.maximum(shape, np.finfo(shape.dtype).tiny)
        return shape * _smoothed(ratio, np.maximum(self.widths, _POOLING), periodic)

    def variance_of_points(self, points: Points, shape: Shape, periodic: bool) -> Array:
        """Return the variance of `of_points`."""
        image = self.of_points(points, shape, periodic)
        changes = (self.of_points(other, shape, periodic) - image for other in points.nudged())
        return cast(Array, sum(change**2 for change in changes))


def _smoothed(values: Array, widths: Array, periodic: bool) -> Array:
    mode = "wrap" if periodic else "reflect"
    return np.asarray(ndimage.gaussian_filter(values, widths, mode=mode))
