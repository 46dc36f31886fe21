"""Arrays as PNG bytes. Volumes are shown as projections along their first axis."""

from collections.abc import Callable, Mapping, Sequence
from io import BytesIO

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import imsave

from deflou.core.arrays import Array, thinned

_SIDE = 1200  # the most pixels of a picture along an axis
_MISSING = "#c9b8e8"
_METADATA = {"Software": "deflou"}

Stretch = Callable[[Array], Array]


def strongest_along(values: Array, axis: int) -> Array:
    """Return the value furthest from zero, with its sign."""
    places = np.nan_to_num(abs(values), nan=-1).argmax(axis, keepdims=True)
    return np.take_along_axis(values, places, axis).squeeze(axis)


def first_channel(values: Array, axes: Sequence[int], strongest: bool = False) -> Array:
    """Return the first channel, or the `strongest` value of all channels at each pixel."""
    for axis in sorted(axes, reverse=True):
        values = strongest_along(values, axis) if strongest else values.take(0, axis)
    return values


def flat(values: Array) -> Array:
    return strongest_along(values, 0) if values.ndim == 3 else values


def limits(values: Array) -> tuple[float, float]:
    """Return the values that become black and white. A few pixels may lie beyond them."""
    finite = thinned(values[np.isfinite(values)]).astype(float)
    low, high = np.quantile(finite, (0.005, 0.9995)).tolist() if len(finite) else (0.0, 1.0)
    return low, high if high > low else low + (abs(low) or 1)


def stretch(values: Array) -> Stretch:
    """Map values to greys: linearly, unless most are dark, when faint and bright must both show."""
    low, high = limits(values)
    finite = thinned(values[np.isfinite(values)])
    middle = float(np.median(finite)) if len(finite) else low
    if middle - low > 0.1 * (high - low):
        return lambda x: (x - low) / (high - low)
    knee = max(3 * (middle - low), 0.004 * (high - low))
    black, white = np.arcsinh((np.array([low, high]) - middle) / knee)
    return lambda x: (np.arcsinh((x - middle) / knee) - black) / (white - black)


def _png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=100, bbox_inches="tight", metadata=_METADATA)
    return buffer.getvalue()


def _figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def bare_picture(values: Array, to_grey: Stretch, flip: bool) -> bytes:
    """Draw a grey image, or a colour one with three values on its last axis, pixel for pixel."""
    step = -(-max(values.shape) // _SIDE)
    scaled = to_grey(values[::step, ::step])
    if values.ndim == 3:
        scaled = np.nan_to_num(scaled.clip(0, 1))
    grey = colormaps["gray"].with_extremes(bad=_MISSING)
    buffer = BytesIO()
    imsave(buffer, scaled, 0, 1, grey, "png", "lower" if flip else "upper", metadata=_METADATA)
    return buffer.getvalue()


def star_chart(values: Array, step: int, places: Array, flip: bool) -> bytes:
    """Ring the `places` on an image, of which `values` holds one pixel in every `step`."""
    figure, values = _figure(5.2, 4.2), flat(values.astype(float))
    axes = figure.subplots()
    height, width = step * (np.array(values.shape) - 0.5)
    extent = (-step / 2, width, -step / 2, height)
    axes.imshow(stretch(values)(values), "gray", vmin=0, vmax=1, origin="lower", extent=extent)
    size = np.clip(6000 / len(places), 4, 80)
    axes.scatter(places[:, -1], places[:, -2], size, "none", edgecolors="#ff8c00", linewidths=0.7)
    axes.yaxis.set_inverted(not flip)
    return _png(figure)


def map_picture(values: Array, label: str, signed: bool = False, flip: bool = False) -> bytes:
    """Draw a map with axes in pixels and a colour bar; a signal is drawn as a line."""
    figure, values = _figure(5.2, 4.2), flat(values)
    axes = figure.subplots()
    if values.ndim == 1:
        axes.plot(values)
        axes.set_ylabel(label)
        return _png(figure)
    colours = colormaps["RdBu_r" if signed else "viridis"].with_extremes(bad=_MISSING)
    shown = axes.imshow(values, colours, _norm(values, signed), origin="lower" if flip else "upper")
    figure.colorbar(shown, label=label, shrink=0.85)
    return _png(figure)


def _norm(values: Array, signed: bool) -> Normalize:
    finite = thinned(values[np.isfinite(values)])
    if not len(finite):
        return Normalize(0, 1)
    if signed:
        usual, high = np.quantile(abs(finite), (0.9, 0.9995))
        limit = min(high, 4 * usual or high)
        return Normalize(-limit, limit)
    low, high = np.quantile(finite, (0, 0.9995))
    return LogNorm(low, high) if 0 < 30 * low < high else Normalize(low, high)


def lines_picture(
    lines: Mapping[str, tuple[Array, Array]], labels: tuple[str, str], log: bool
) -> bytes:
    """Draw named lines; the first is the data, drawn as points."""
    figure = _figure(5.2, 4.2)
    axes = figure.subplots()
    for number, (name, (x, y)) in enumerate(lines.items()):
        axes.plot(x, y, "-" if number else "k.", label=name, markersize=4)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    if log:
        axes.set(xscale="log", yscale="log")
        axes.set_ylim(bottom=next(iter(lines.values()))[1].min() / 30)
    axes.legend(frameon=False)
    return _png(figure)


def gallery(rows: Sequence[Mapping[str, Array]], shared: bool = True) -> bytes:
    """Draw titled images in rows; if `shared`, each row has the stretch of its first image."""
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
