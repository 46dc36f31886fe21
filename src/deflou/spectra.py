"""Power as a function of spatial frequency, in cycles per pixel.

The first four families are those of Harroué, Giovannelli and Pereyra, "Sélection de modèles en
restauration d'image", normalised as there and extended to any number of axes. A parameter that is
left out is inferred from the data.
"""

from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.core.grid import Frequencies, frequencies, half_shape
from deflou.core.parameters import Family, parse


@dataclass(frozen=True)
class Spectrum(Family):
    """The base of all spectra. A new one is a frozen dataclass with a ``__call__``.

    Examples
    --------
    >>> @dataclass(frozen=True)
    ... class Ring(Spectrum):
    ...     radius: float | None = None
    ...     ranges = {"radius": (0.02, 0.4)}  # where to look when it is left out
    ...
    ...     def __call__(self, frequencies):
    ...         distance = np.sqrt(sum(f**2 for f in frequencies)) - self.radius
    ...         return 1 / (1 + (distance / 0.02) ** 2)
    >>> Ring(radius=0.25).on((8,)).round(2)
    array([0.01, 0.02, 1.  , 0.02, 0.01])
    """

    #: Whether the power depends only on the distance from zero frequency (in 3-D, on the axial
    #: and lateral distances), which lets fits pool similar frequencies.
    radial: ClassVar[bool] = False
    #: Whether the power is unchanged by the sign of each frequency alone, as a radial one is.
    even: ClassVar[bool] = False

    def __call__(self, frequencies: Frequencies) -> Array:
        """Return the power at the frequencies given by one broadcastable array per axis."""
        raise NotImplementedError

    def on(self, grid: Shape) -> Array:
        """Return the power on the half spectrum of `grid`."""
        if self.free:
            raise InputError(f"{self} needs a value for {' and '.join(self.free)}")
        power = np.broadcast_to(self(frequencies(grid)), half_shape(grid))
        if not (power.min() >= 0 and 0 < power.max() < np.inf):
            raise InputError(f"the spectrum {self} must be finite, not negative and not all zero")
        return power


@dataclass(frozen=True)
class _Separable(Spectrum):
    """A product of one density per axis, of scale `width`."""

    width: float | None = None
    ranges = {"width": (0.01, 0.5)}
    even = True

    @staticmethod
    def density(u: Array) -> Array:
        raise NotImplementedError

    def __call__(self, frequencies: Frequencies) -> Array:
        assert self.width
        return reduce(np.multiply, (self.density(f / self.width) / self.width for f in frequencies))


class Lorentz(_Separable):
    """In 2-D, ``1 / (pi L^2 (1 + (fx/L)^2) (1 + (fy/L)^2))``, where L is `width`."""

    @staticmethod
    def density(u: Array) -> Array:
        density: Array = np.pi**-0.5 / (1 + u**2)
        return density


class Gauss(_Separable):
    """In 2-D, ``exp(-(fx^2 + fy^2) / (2 L^2)) / (2 pi L^2)``, where L is `width`."""

    @staticmethod
    def density(u: Array) -> Array:
        density: Array = np.exp(-(u**2) / 2) * (2 * np.pi) ** -0.5
        return density


class Laplace(_Separable):
    """In 2-D, ``exp(-(|fx| + |fy|) / L) / (4 L^2)``, where L is `width`."""

    @staticmethod
    def density(u: Array) -> Array:
        density: Array = np.exp(-abs(u)) / 2
        return density


@dataclass(frozen=True)
class White(Spectrum):
    """Unit power at every frequency."""

    radial = True

    def __call__(self, frequencies: Frequencies) -> Array:
        return np.ones_like(frequencies[-1])


@dataclass(frozen=True)
class PowerLaw(Spectrum):
    """Matérn's ``(f^2 + knee^2)^(-slope / 2)``, which suits most real scenes.

    In 3-D, `aspect` divides the frequencies of the first axis: it is the size of a voxel along
    that axis over its size along the others.
    """

    slope: float | None = None
    knee: float | None = None
    aspect: float | None = 1.0
    ranges = {"slope": (0.2, 8.0), "knee": (1e-3, 0.5), "aspect": (0.2, 10.0)}
    typical = {"slope": 2.4, "knee": 0.015}
    radial = True

    def __call__(self, frequencies: Frequencies) -> Array:
        assert self.slope and self.knee and self.aspect
        first, *others = frequencies
        start = (first / self.aspect if len(others) == 2 else first) ** 2 + self.knee**2
        return sum((f**2 for f in others), start) ** (-self.slope / 2)


@dataclass(frozen=True)
class Coloured(Spectrum):
    """Noise smoothed by resampling, over a white `floor`: ``exp(-f^2 / (2 width^2)) + floor``."""

    width: float | None = None
    floor: float | None = None
    ranges = {"width": (0.08, 0.4), "floor": (1e-3, 1.0)}
    radial = True

    def __call__(self, frequencies: Frequencies) -> Array:
        assert self.width and self.floor
        lines = (np.exp(-0.5 * (f / self.width) ** 2) for f in frequencies)
        return reduce(np.multiply, lines) + self.floor


SPECTRA: dict[str, type[Spectrum]] = {
    kind.__name__.lower(): kind for kind in (Lorentz, Gauss, Laplace, White, PowerLaw, Coloured)
}


def as_spectrum(value: Spectrum | str) -> Spectrum:
    """Return a spectrum itself, or one named as in ``"lorentz:width=0.075"``."""
    return value if isinstance(value, Spectrum) else parse(str(value), SPECTRA, "a spectrum")
