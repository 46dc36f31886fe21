"""The pixels of a band that do not measure its light. They are found once, so every tile agrees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from deflou.calibration.fills import filled
from deflou.core.arrays import Array, Region, Shape, either
from deflou.core.masks import if_any
from deflou.measurement.pixels import Values


@dataclass(frozen=True, eq=False)
class Marks:
    """A few pixels of an array of this `shape`; `places` has a row of coordinates for each."""

    shape: Shape
    places: Array

    @classmethod
    def of(cls, shape: Shape, parts: Sequence[Array]) -> Marks:
        """Join lists of places, which may overlap."""
        places = np.concatenate([np.empty((0, len(shape)), int), *parts])
        return cls(shape, np.unique(places, axis=0) if len(places) else places)

    def cut(self, region: Region) -> Marks:
        """Return those of a region, which wraps around past the edges."""
        places = self.places
        for axis, (part, n) in enumerate(zip(region, self.shape, strict=True)):
            copies = []
            for turn in range(part.start // n, -(-part.stop // n)):
                along = places[:, axis] + turn * n
                copy = places[(along >= part.start) & (along < part.stop)]
                copy[:, axis] += turn * n - part.start
                copies.append(copy)
            places = np.concatenate(copies)
        return Marks(tuple(part.stop - part.start for part in region), places)

    def mask(self) -> Array | None:
        """Mark the pixels, if there are any."""
        if not len(self.places):
            return None
        mask = np.zeros(self.shape, bool)
        mask[tuple(self.places.T)] = True
        return mask


@dataclass(frozen=True, eq=False)
class Defects:
    """What is wrong with a band.

    Attributes
    ----------
    saturation : float or None
        The level that the data show; the band may state one of its own besides.
    fill : float or None
        The value that fills borders or gaps.
    outliers : Marks
        Hot and dead pixels, cosmic rays, bad lines and bleed trails.
    clipped : int
        How many saturated pixels of the whole band are no outliers.
    """

    saturation: float | None
    fill: float | None
    outliers: Marks
    clipped: int = 0

    def cut(self, region: Region) -> Defects:
        """Return those of a region of the band."""
        return replace(self, outliers=self.outliers.cut(region))

    def saturated(self, values: Values) -> Array | None:
        """Mark the saturated pixels, if there are any."""
        levels = (x for x in (self.saturation, values.saturation) if x is not None)
        marks = None
        for level in levels:
            marks = either(marks, values.data >= np.asarray(level, float))
        if marks is None:
            return None
        return if_any(marks if values.bad is None else marks & ~values.bad)

    def filled(self, values: Values) -> Array | None:
        """Mark the pixels of solid regions that have the fill value, if there are any."""
        return None if self.fill is None else if_any(filled(values, self.fill))

    @property
    def notes(self) -> list[str]:
        """What was found, in sentences."""
        notes = []
        if self.clipped:
            notes.append(f"{self.clipped:,} saturated pixel(s) were not taken at their value.")
        if count := len(self.outliers.places):
            notes.append(
                f"{count:,} pixel(s) were too sharp for light and were left out, as hot or dead "
                "pixels, cosmic rays, bad lines or bleed trails."
            )
        if self.fill is not None:
            notes.append("A region of one value was left out of the fit, and keeps that value.")
        return notes
