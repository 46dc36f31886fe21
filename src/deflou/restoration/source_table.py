"""The table of a restoration's point sources."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from deflou.calibration.cores import CORE_ERROR
from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.measurement.celestial import sky_coordinates
from deflou.measurement.pixels import Image
from deflou.points.finding import all_points
from deflou.points.records import Points
from deflou.points.stamps import Stamps
from deflou.restoration.piece import Piece

if TYPE_CHECKING:
    from astropy.table import Table

#: The columns of some sources, by name.
Rows = dict[str, Array]


def rows_of(piece: Piece) -> Rows:
    """Return the sources in the kept part of a tile, at their places in the band."""
    likelihood, tile, psf = piece.whole_likelihood, piece.task.tile, piece.plan.model.psf
    points = Points.none(psf.ndim)
    if likelihood is not None and psf.size > 1:
        points = all_points(likelihood)
    first, last = np.transpose([(side.start, side.stop) for side in tile.kept])
    points = points[((points.pixel >= first) & (points.pixel < last)).all(1)]
    places = points.place + [side.start for side in tile.outer]
    axes, scale = "zyx"[-psf.ndim :], piece.plan.units.scale
    relative = np.mean(points.variance / Stamps(psf).variances, 1)
    flux_std = np.hypot(points.flux_std, CORE_ERROR * _touch(points, piece.completed) * points.flux)
    return {
        "channel": np.full(len(points), piece.task.band),
        **dict(zip(axes, places.T, strict=True)),
        "flux": scale * points.flux,
        "flux_std": scale * flux_std,
        **{f"{axis}_std": std for axis, std in zip(axes, points.place_std.T, strict=True)},
        "width": np.sqrt(np.maximum(1 + relative, 0)),
        "masked": _touch(points, piece.patch.bad),
    }


def require_blur(psfs: Sequence[Array]) -> None:
    """Refuse to list sources where nothing tells them from noise."""
    if all(psf.size == 1 for psf in psfs):
        raise InputError("point sources are found by the PSF's shape, so they need a PSF")


def table_of(parts: Sequence[Rows], image: Image, flux_unit: object) -> Table:
    """Join the tiles' rows, by channel and from the brightest down."""
    from astropy.table import Table  # which takes a while to import

    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.lexsort((-rows["flux"], rows["channel"]))
    table = Table({name: column[order] for name, column in rows.items()})
    if not image.channel_axes:
        table.remove_column("channel")
    for name in ("flux", "flux_std"):
        table[name] /= image.upsample**2
    table["flux"].unit = table["flux_std"].unit = flux_unit
    if image.celestial is not None:
        y, x = ((table[axis] + 0.5) / image.upsample - 0.5 for axis in "yx")
        table["ra"], table["dec"] = sky_coordinates(image.celestial, y, x)
        table["ra"].unit = table["dec"].unit = "deg"
    return table


def _touch(points: Points, bad: Array | None) -> Array:
    """Mark the sources whose own pixel, or one next to it, is bad."""
    if bad is None:
        return np.zeros(len(points), bool)
    steps = np.array(list(np.ndindex((3,) * bad.ndim))) - 1
    around = np.clip(points.pixel[:, None] + steps, 0, np.subtract(bad.shape, 1))
    return np.asarray(bad[tuple(np.moveaxis(around, -1, 0))].any(1))
