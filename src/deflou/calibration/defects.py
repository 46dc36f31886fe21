"""Recognise pixels that measure nothing: saturated ones, and borders of one value."""

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array


def saturated(data: Array, bad: Array | None) -> Array | None:
    """The pixels at the largest value, where they pile up there."""
    values = data if bad is None else np.where(bad, data[~bad].min(), data)
    top = values == values.max()
    count = np.count_nonzero(top)
    if count < 4 or count == data.size:
        return None
    rest = values[~top]
    piled = count > 2 * np.count_nonzero(rest == rest.max())
    joined = any((top & np.roll(top, 1, axis)).any() for axis in range(data.ndim))
    return top if piled and joined and _is_abrupt(values, top, bad) else None


def constant_border(data: Array, bad: Array | None) -> Array | None:
    """Wide regions of exactly one value that touch the edge, such as the zeros around a mosaic."""
    rim = [np.s_[(slice(None),) * axis + (end,)] for axis in range(data.ndim) for end in (0, -1)]
    edge = np.concatenate([data[side].ravel() for side in rim])
    values, counts = np.unique(edge[np.isfinite(edge)], return_counts=True)
    if not len(counts) or counts.max() < min(max(8, len(edge) // 50), len(edge) // 2):
        return None
    found = np.zeros(data.shape, bool)
    for value in values[counts == counts.max()][:2]:
        equal = data == value
        labels, _ = ndimage.label(equal if bad is None else equal & ~bad)
        touching = np.bincount(
            np.concatenate([labels[side].ravel() for side in rim]), minlength=labels.max() + 1
        )
        wide = (touching >= min(8, len(edge) // 2)) & (np.bincount(labels.ravel()) >= 16)
        wide[0] = False
        if wide.any() and _is_abrupt(data, wide[labels], bad):
            found |= wide[labels]
    return found if found.any() else None


def _is_abrupt(data: Array, region: Array, bad: Array | None) -> bool:
    """Whether the pixels around a flat region are noisy, so that it cannot be a flat scene."""
    ring = ndimage.maximum_filter(region, 7) & ~region
    ring &= True if bad is None else ~bad
    if not ring.any():
        return False
    ties = max(
        np.mean((data == np.roll(data, 1, axis))[ring])
        for axis in range(data.ndim)
        if data.shape[axis] > 1
    )
    values = data[~region if bad is None else ~(region | bad)].astype(float)
    step = np.median(abs(data[ring] - float(data[region][0])))
    return bool(ties < 0.3 and step > 1e-4 * values.std())
