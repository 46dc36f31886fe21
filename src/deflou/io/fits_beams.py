"""Beams in FITS files: on header cards, in AIPS's history, and in CASA's table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from astropy.io.fits import BinTableHDU, Header

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.io.fits_axes import type_of
from deflou.io.fits_header import ARCSEC_PER_DEGREE, number_on, sky_matrix
from deflou.io.image_file import CHANNEL_AXES, ImageFile
from deflou.io.units import parsed_unit
from deflou.psf import Gaussian

_CARDS = ("BMAJ", "BMIN", "BPA")
_VALUE = r"\s*=\s*([-+]?\d*\.?\d+(?:E[-+]?\d+)?)\s*"
_IN_HISTORY = re.compile(f"BMAJ{_VALUE}BMIN{_VALUE}BPA{_VALUE}")


def beam_of(header: Header) -> Gaussian | None:
    """Return the beam in pixels: that of the cards, or else the last one in the history."""
    major, minor, angle = (number_on(header, key) for key in _CARDS)
    if not major:
        for line in header.get("HISTORY", ()):
            if found := _IN_HISTORY.search(line):
                major, minor, angle = map(float, found.groups())
    widths = ARCSEC_PER_DEGREE * major, ARCSEC_PER_DEGREE * (minor or major)
    if min(widths) <= 0 or (matrix := sky_matrix(header)) is None:
        return None
    return _in_pixels(matrix, *widths, angle)


def beams_of(table: BinTableHDU, header: Header, axes: str, shape: Shape) -> tuple[Gaussian, ...]:
    """Return a beam for each plane. A flagged plane, which has none, gets the median one."""
    if (matrix := sky_matrix(header)) is None:
        return ()
    columns = []
    for name, unit in zip(_CARDS, ("arcsec", "arcsec", "deg"), strict=True):
        stated = parsed_unit((table.columns[name].unit or unit).lower())
        columns.append(stated.to(unit, np.array(table.data[name], float)))
    rows = np.transpose(columns)
    usable = np.isfinite(rows).all(1) & (rows[:, 1] > 1e-3 * abs(matrix).max())
    if not usable.any():
        return ()
    rows[~usable] = np.median(rows[usable], 0)
    names = {name.upper() for name in table.columns.names}
    channels = table.data["CHAN"] if "CHAN" in names else np.arange(len(rows))
    stokes = table.data["POL"] if "POL" in names else np.zeros(len(rows), int)
    places = zip(channels.tolist(), stokes.tolist(), strict=True)
    beams = {place: _in_pixels(matrix, *row) for place, row in zip(places, rows, strict=True)}
    try:
        return tuple(beams[place] for place in _planes(header, axes, shape))
    except KeyError:
        raise InputError("its table BEAMS lacks the beams of some planes") from None


def _planes(header: Header, axes: str, shape: Shape) -> list[tuple[int, int]]:
    """List the channel and the polarisation of each plane."""
    outer = [axis for axis, letter in enumerate(axes) if letter in CHANNEL_AXES]
    is_stokes = np.array([type_of(header, len(shape) - axis) == "STOKES" for axis in outer], bool)
    places = map(np.array, product(*(range(shape[axis]) for axis in outer)))
    return [(int(at[~is_stokes].sum()), int(at[is_stokes].sum())) for at in places]


def _in_pixels(matrix: Array, major: float, minor: float, angle: float) -> Gaussian:
    """Widths are in arcseconds, and the angle runs from north through east."""
    turn = np.radians(angle)
    directions = np.array([[np.sin(turn), np.cos(turn)], [np.cos(turn), -np.sin(turn)]])
    axes, widths, _ = np.linalg.svd(np.linalg.solve(matrix, directions * [major, minor]))
    direction = np.degrees(np.arctan2(axes[1, 0], axes[0, 0])) % 180
    return Gaussian(float(widths[0]), float(widths[1] / widths[0]), float(direction))


def with_beam(file: ImageFile, fwhm: Sequence[float]) -> ImageFile:
    """State this Gaussian, whose widths are in pixels; without any, no beam.

    The input's table and history stay, under names that no program takes for the result's beam.
    """
    assert file.header is not None
    header = file.header.copy()
    for key in (*_CARDS, "CASAMBM"):
        header.remove(key, ignore_missing=True, remove_all=True)
    for place, card in enumerate(header.cards):
        if card.keyword == "HISTORY":
            header[place] = _IN_HISTORY.sub(r"input beam \1 \2 \3 ", card.value).rstrip()
    if len(fwhm) >= 2 and (matrix := sky_matrix(header)) is not None:
        directions, widths, _ = np.linalg.svd(matrix * [fwhm[-1], fwhm[-2]])
        header["BMAJ"], header["BMIN"] = (widths / ARCSEC_PER_DEGREE).tolist()
        is_round = widths[0] < (1 + 1e-6) * widths[1]
        header["BPA"] = 0.0 if is_round else float(np.degrees(np.arctan2(*directions[:, 0])) % 180)
    attached = [x._replace(name="INPUT_BEAMS") if x.name == "BEAMS" else x for x in file.attached]
    return replace(file, header=header, attached=tuple(attached))
