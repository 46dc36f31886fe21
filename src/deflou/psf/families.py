"""PSFs given by a formula, with lengths in pixels. A parameter that is left out is fitted."""

from dataclasses import dataclass
from math import log, radians
from typing import ClassVar, Self

import numpy as np
from scipy.special import j1

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.core.grid import squared_length
from deflou.core.parameters import Family
from deflou.psf.varying import Grid

_WIDTHS = (0.5, 40.0)


@dataclass(frozen=True)
class PsfFamily(Family):
    """The base of all PSF families."""

    #: Whether the gain has zeros, which mark the size sharply and give a fit many peaks.
    has_zeros: ClassVar[bool] = False

    def array(self, shape: Shape) -> Array:
        """Return the PSF for an image of this shape: odd, centred and of unit sum."""
        if self.free:
            raise InputError(f"the PSF {self} needs a value for {' and '.join(self.free)}")
        radii = [min(int(np.ceil(self.radius)), n - 1) for n in shape]
        offsets = np.meshgrid(*[np.arange(-r, r + 1.0) for r in radii], indexing="ij", sparse=True)
        values = self.profile(offsets)
        normalised: Array = values / values.sum()
        return normalised

    def over(self, shape: Shape) -> Array | Grid:
        """Return `array`, or a grid if the PSF changes over an image of this shape."""
        return self.array(shape)

    def value(self, name: str, coordinate: float) -> float:
        # An angle is searched for in radians, where steps have the size of those in logs.
        if name == "angle":
            return float(np.degrees(coordinate))
        return super().value(name, coordinate)

    def coordinates(self, member: PsfFamily) -> list[float]:
        """Return the point of the search at which this family is `member`."""
        values = ((name, vars(member)[name]) for name in self.free)
        return [radians(value) if name == "angle" else log(value) for name, value in values]

    @property
    def mildest(self) -> Self:
        """The member that blurs least."""
        return self.at([self.log_bounds[0][0], *self.log_start[1:]])

    @property
    def radius(self) -> float:
        """Where the array ends."""
        raise NotImplementedError

    def profile(self, offsets: tuple[Array, ...]) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Gaussian(PsfFamily):
    """A Gaussian, elliptical if `ratio` is not 1.

    `fwhm` is its full width at half maximum along the direction `angle` (degrees from the last
    axis towards the one before), and `ratio` scales the width across it. `axial` scales the width
    along the first axis of a volume. Pass ``None`` for any of them to have it fitted.
    """

    fwhm: float | None = None
    ratio: float | None = 1.0
    angle: float | None = 0.0
    axial: float | None = 1.0
    ranges = {"fwhm": _WIDTHS, "ratio": (0.2, 5.0), "axial": (0.2, 10.0), "angle": (-np.pi, np.pi)}
    linear = ("angle",)
    typical = {"ratio": 0.9}

    @property
    def radius(self) -> float:
        assert self.fwhm and self.ratio and self.axial
        return 2.2 * self.fwhm * max(1, self.ratio, self.axial)

    def profile(self, offsets: tuple[Array, ...]) -> Array:
        assert self.fwhm and self.ratio and self.axial and self.angle is not None
        z, y, x = (np.zeros(1), np.zeros(1), *offsets)[-3:]
        turned = (x + 1j * y) * np.exp(-1j * np.radians(self.angle))
        distance = turned.real**2 + (turned.imag / self.ratio) ** 2 + (z / self.axial) ** 2
        intensity: Array = 0.5 ** (4 * distance / self.fwhm**2)
        return intensity


@dataclass(frozen=True)
class Moffat(PsfFamily):
    """``(1 + (r / a)^2)^-beta``, the seeing of a ground-based telescope."""

    fwhm: float | None = None
    beta: float | None = 3.0
    ranges = {"fwhm": _WIDTHS, "beta": (1.2, 10.0)}

    @property
    def radius(self) -> float:
        assert self.fwhm
        return 5 * self.fwhm

    def profile(self, offsets: tuple[Array, ...]) -> Array:
        assert self.fwhm and self.beta
        scale = 4 * (2 ** (1 / self.beta) - 1) / self.fwhm**2
        return (1 + scale * squared_length(offsets)) ** -self.beta


@dataclass(frozen=True)
class Airy(PsfFamily):
    """The diffraction pattern of a clear circular aperture."""

    fwhm: float | None = None
    ranges = {"fwhm": _WIDTHS}

    @property
    def radius(self) -> float:
        assert self.fwhm
        return 8 * self.fwhm

    def profile(self, offsets: tuple[Array, ...]) -> Array:
        assert self.fwhm
        x = 3.23266 / self.fwhm * np.sqrt(squared_length(offsets)) + 1e-9
        intensity: Array = (2 * j1(x) / x) ** 2
        return intensity


@dataclass(frozen=True)
class Defocus(PsfFamily):
    """A uniform disc of this `diameter`, with an edge one pixel wide."""

    diameter: float | None = None
    ranges = {"diameter": (1.0, 40.0)}
    has_zeros = True

    @property
    def radius(self) -> float:
        assert self.diameter
        return self.diameter / 2 + 0.5

    def profile(self, offsets: tuple[Array, ...]) -> Array:
        return np.clip(self.radius - np.sqrt(squared_length(offsets)), 0, 1)


@dataclass(frozen=True)
class Motion(PsfFamily):
    """An even streak of this `length`, at an `angle` as for `Gaussian`, in the last two axes."""

    length: float | None = None
    angle: float | None = None
    ranges = {"length": (1.0, 80.0), "angle": (-np.pi, np.pi)}
    linear = ("angle",)
    has_zeros = True

    @property
    def radius(self) -> float:
        assert self.length
        return self.length / 2 + 0.5

    def profile(self, offsets: tuple[Array, ...]) -> Array:
        assert self.angle is not None
        z, y, x = (np.zeros(1), np.zeros(1), *offsets)[-3:]
        turned = (x + 1j * y) * np.exp(-1j * np.radians(self.angle))
        along = np.clip(self.radius - abs(turned.real), 0, 1)
        across = np.clip(1 - abs(turned.imag), 0, 1)
        streak: Array = along * across * (z == 0)
        return streak
