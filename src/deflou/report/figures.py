"""Arrays as PNG bytes. Volumes are shown as projections along their first axis."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import AsinhNorm, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import imsave

from deflou.core.arrays import Array, thinned

_SIDE = 1200  # the most pixels of a picture along an axis
_MISSING = "#c9b8e8"


def strongest_along(values: Array, axis: int) -> Array:
    """The value furthest from zero, with its sign."""
    places = np.nan_to_num(abs(values), nan=-1).argmax(axis, keepdims=True)
    return np.take_along_axis(values, places, axis).squeeze(axis)


def first_channel(values: Array, axes: Sequence[int], strongest: bool = False) -> Array:
    """Or the `strongest` value of all channels at each pixel."""
    for axis in sorted(axes, reverse=True):
        values = strongest_along(values, axis) if strongest else values.take(0, axis)
    return values


def flat(values: Array) -> Array:
    return strongest_along(values, 0) if values.ndim == 3 else values


def stretch(values: Array) -> Normalize:
    """Linear, unless most of the image is dark: then faint and bright must both show."""
    finite = thinned(values[np.isfinite(values)]).astype(float)
    low, middle, high = np.quantile(finite, (0.005, 0.5, 0.9995)) if len(finite) else (0, 0, 1)
    high = high if high > low else low + (abs(low) or 1)
    if middle - low > 0.1 * (high - low):
        return Normalize(low, high)
    return _FromBackground(middle, max(3 * (middle - low), 0.004 * (high - low)), low, high)


class _FromBackground(Normalize):
    def __init__(self, background: float, width: float, low: float, high: float) -> None:
        super().__init__(low, high)
        self.background = background
        self.curve = AsinhNorm(width, low - background, high - background)

    def __call__(self, value: Any, clip: bool | None = None) -> Any:
        return self.curve(np.ma.masked_invalid(value) - self.background)


def _png(figure: Figure) -> bytes:
    figure.savefig(
        buffer := BytesIO(),
        format="png",
        dpi=100,
        bbox_inches="tight",
        metadata={"Software": "deflou"},
    )
    return buffer.getvalue()


def _figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def bare_picture(values: Array, norm: Normalize, flip: bool) -> bytes:
    """A grey image, or a colour one with three values on its last axis, pixel for pixel."""
    step = -(-max(values.shape) // _SIDE)
    scaled = np.ma.filled(norm(values[::step, ::step].ravel()), np.nan).reshape(
        values[::step, ::step].shape
    )
    scaled = np.nan_to_num(scaled.clip(0, 1)) if values.ndim == 3 else scaled
    grey = colormaps["gray"].with_extremes(bad=_MISSING)
    imsave(
        buffer := BytesIO(),
        scaled,
        0,
        1,
        grey,
        "png",
        "lower" if flip else "upper",
        metadata={"Software": "deflou"},
    )
    return buffer.getvalue()


def map_picture(values: Array, label: str, signed: bool = False, flip: bool = False) -> bytes:
    """With axes in pixels and a colour bar; a signal is a line."""
    figure, values = _figure(5.2, 4.2), flat(values)
    axes, finite = figure.subplots(), thinned(values[np.isfinite(values)])
    if values.ndim == 1:
        axes.plot(values)
        axes.set_ylabel(label)
        return _png(figure)
    low, usual, high = (
        np.quantile(abs(finite) if signed else finite, (0, 0.9, 0.9995))
        if len(finite)
        else (0, 1, 1)
    )
    high = min(high, 4 * usual or high) if signed else high
    norm = (
        LogNorm(low, high)
        if not signed and 0 < 30 * low < high
        else Normalize(-high if signed else low, high)
    )
    colours = colormaps["RdBu_r" if signed else "viridis"].with_extremes(bad=_MISSING)
    shown = axes.imshow(values, colours, norm, origin="lower" if flip else "upper")
    figure.colorbar(shown, label=label, shrink=0.85)
    return _png(figure)


def lines_picture(
    lines: Mapping[str, tuple[Array, Array]], labels: tuple[str, str], log: bool
) -> bytes:
    """The first line is the data, drawn as points."""
    figure = _figure(5.2, 4.2)
    axes = figure.subplots()
    for number, (name, (x, y)) in enumerate(lines.items()):
        axes.plot(x, y, "-" if number else "k.", label=name, markersize=4)
    axes.set(
        xlabel=labels[0], ylabel=labels[1], **({"xscale": "log", "yscale": "log"} if log else {})
    )
    if log:
        axes.set_ylim(bottom=next(iter(lines.values()))[1].min() / 30)
    axes.legend(frameon=False)
    return _png(figure)


def gallery(rows: Sequence[Mapping[str, Array]], shared: bool = True) -> bytes:
    """Titled images in rows; if `shared`, each row has the stretch of its first image."""
    columns = max(map(len, rows))
    figure = _figure(3 * columns, 3.2 * len(rows))
    for row, line in zip(rows, figure.subplots(len(rows), columns, squeeze=False), strict=True):
        first = next(iter(row.values()))
        for axes, (title, values) in zip(line, row.items(), strict=False):
            shown = np.atleast_2d(flat(values))
            axes.imshow(stretch(flat(first) if shared else shown)(shown), "gray", vmin=0, vmax=1)
            axes.set_title(title, parse_math=False)
        for axes in line:
            axes.set_axis_off()
    return _png(figure)
