"""Two images, one over the other, each in a stretch that suits it."""

from collections.abc import Sequence

import numpy as np

from deflou.core.arrays import Array
from deflou.report.figures import bare_picture, limits, stretch
from deflou.report.page import Picture, Slider

_ALIKE = 0.25  # the share of their range by which two images' limits may differ, in one stretch
_TITLES = ("observed", "restored")


def slider(
    pair: Sequence[Array], titles: Sequence[str], title: str = "", flip: bool = False
) -> Slider:
    """Draw both in one stretch where that hides nothing, since they then compare best."""
    (low, high), (other_low, other_high) = ranges = [limits(values) for values in pair]
    if max(abs(low - other_low), abs(high - other_high)) <= _ALIKE * (high - low):
        brighter = pair[1] if other_high > high else pair[0]
        stretches = [stretch(brighter)] * 2
        caption = "Both have one stretch."
    else:
        stretches = [stretch(values) for values in pair]
        spans = (f"{name} {a:.5g} to {b:.5g}" for name, (a, b) in zip(titles, ranges, strict=True))
        caption = f"Each has its own stretch: {', '.join(spans)}."
    if not all(np.isfinite(values).all() for values in pair):
        caption += " Violet pixels have no value."
    first, second = (
        Picture(name, "", bare_picture(values, to_grey, flip))
        for name, values, to_grey in zip(titles, pair, stretches, strict=True)
    )
    rows, columns = pair[0].shape[:2]
    return Slider(title, caption, first, second, columns / rows)


def of_band(pair: Sequence[Array], name: str, flip: bool, voxel: Sequence[float]) -> list[Slider]:
    """Show a plane; or a volume from above and from the side. `voxel` has its sides' lengths."""
    if pair[0].ndim == 2:
        views = [(name, pair, voxel[-1] / voxel[-2])]
    else:
        above, beside = ([np.fmax.reduce(values, axis) for values in pair] for axis in (0, 1))
        views = [
            (f"{name} xy view: the maximum along z", above, voxel[-1] / voxel[-2]),
            (f"{name} xz view: the maximum along y", beside, voxel[-1] / voxel[-3]),
        ]
    sliders = []
    for title, images, pixel_aspect in views:
        made = slider(images, _TITLES, title.strip(" ,"), flip)
        sliders.append(made._replace(aspect=made.aspect * pixel_aspect))
    return sliders


def of_colours(pair: Sequence[Array], flip: bool) -> Slider:
    """Show the three values on the last axis as red, green and blue."""
    return slider(pair, _TITLES, flip=flip)
