"""Fit a square kernel of shake to a guess at the scene, and carry it from scale to scale."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from deflou.core.arrays import Array
from deflou.core.gains import transfer
from deflou.core.grid import frequencies, inverse, squared_length

# Of the scene's mean power; they keep a kernel from breaking into dots.
_RIDGE, _SMOOTHNESS = 0.04, 0.36
_STEPS = 25
_STRAY = 0.05  # the share of the light below which a separate island is


class Thinness(NamedTuple):
    """How a kernel is kept thin.

    Attributes
    ----------
    softness : float
        The pixels by which a real edge is softer than a step, without any shake.
    sparsity : float
        The price of light far from the kernel's bright parts.
    faint : float
        The share of its peak below which it is taken for noise.
    """

    softness: float
    sparsity: float
    faint: float


#: While the shape is sought; and once it is found, when its faint tails may grow back.
SEEKING, FINISHING = Thinness(0.35, 0.07, 0.035), Thinness(0.5, 0.0, 0.02)


def refitted(kernel: Array, scene: Array, picture: Array, seen: Array, thin: Thinness) -> Array:
    """Return the non-negative kernel that best takes the scene's clear edges to the picture's."""
    radius = len(kernel) // 2
    edges = _clear_edges(scene)
    grid = tuple(fft.next_fast_len(n + 2 * radius, real=True) for n in picture.shape)
    weight = _inward(seen[1:, 1:], radius) * _curvedness(edges)
    probe, known, wanted = (
        fft.rfft2(slopes, grid) for slopes in (weight * edges, edges, _slopes(picture))
    )
    power = (probe.conj() * known).real.sum(0)
    level = power.mean() + 1e-30
    # A few strong directions would otherwise decide the kernel, and slow the search for it.
    smooth = ndimage.uniform_filter(abs(power), max(3, grid[0] // 16), mode=("wrap", "reflect"))
    whitening = (1 + smooth / level) ** -0.5
    squares = squared_length(frequencies(grid, picture.dtype))
    softening = np.exp(-2 * (np.pi * thin.softness) ** 2 * squares)
    power = power * softening**2 + level * (_RIDGE + _SMOOTHNESS * squares)
    cross = (probe.conj() * wanted).sum(0) * softening
    normal = _about_origin(inverse(power * whitening + 0j, grid), 2 * radius)
    target = _about_origin(inverse(cross * whitening, grid), radius)
    near = ndimage.gaussian_filter(kernel, 0.7)
    target -= thin.sparsity * normal.max() * kernel.max() / (1 + near / (0.15 * near.max()))
    found = _without_strays(_non_negative(normal, target, kernel), thin.faint)
    return np.asarray(found / found.sum()) if found.any() else kernel


def tidied(kernel: Array) -> Array:
    """Return it non-negative and of unit sum, with its centroid in the middle pixel."""
    light = np.maximum(kernel, 0)
    shift = np.rint(len(light) // 2 - np.array(ndimage.center_of_mass(light)))
    centred: Array = ndimage.shift(light, shift, order=0)
    return np.asarray(centred / centred.sum())


def enlarged(kernel: Array, factor: float, margin: int, largest: int) -> Array:
    """Return it on pixels finer by `factor`, with a margin about it, up to a `largest` radius."""
    middle = len(kernel) // 2
    radius = int(np.ceil(factor * abs(np.argwhere(kernel) - middle).max())) + margin
    radius = min(radius, largest)
    places = np.indices((2 * radius + 1,) * 2, float)
    finer: Array = ndimage.map_coordinates(kernel, (places - radius) / factor + middle, order=1)
    return np.asarray(finer / finer.sum())


def _slopes(image: Array) -> Array:
    return np.stack([np.diff(image, axis=0)[:, 1:], np.diff(image, axis=1)[1:]])


def _clear_edges(scene: Array) -> Array:
    """Fade the weak gradients, and those of thin lines, which pass for a kernel without blur."""
    slopes = _slopes(scene)
    size = np.hypot(*slopes)
    together = np.hypot(*ndimage.uniform_filter(slopes, (1, 5, 5)))
    merit = size**2 * together / (ndimage.uniform_filter(size, 5) + 1e-3)
    edges: Array = slopes * (merit / (merit + merit.mean() + 1e-12))
    return edges


def _curvedness(edges: Array) -> Array:
    """Weigh down long, straight edges, along which a kernel could spread unseen."""
    down, across = edges
    products = np.stack([down**2, across**2, down * across])
    first, second, mixed = ndimage.uniform_filter(products, (1, 11, 11))
    coherence = np.hypot(first - second, 2 * mixed) / (first + second + 1e-12)
    return np.asarray(np.maximum(1 - 0.8 * coherence**2, 0))


def _inward(seen: Array, radius: int) -> Array:
    """Weigh down the edges whose blur leaves the frame, or falls on bad pixels."""
    lines = []
    for n in seen.shape:
        depth = np.minimum(np.arange(n), np.arange(n)[::-1]) / radius
        lines.append(np.clip((4 * depth - 1) / 3, 0, 1).astype(seen.dtype))
    weight: Array = np.outer(*lines)
    if seen.min() < 1:
        weight *= np.clip(ndimage.uniform_filter(seen, radius), 0, 1) ** 8
    return weight


def _about_origin(periodic: Array, radius: int) -> Array:
    lags = np.arange(-radius, radius + 1)
    return periodic.take(lags, 0, mode="wrap").take(lags, 1, mode="wrap")


def _non_negative(normal: Array, target: Array, start: Array) -> Array:
    """Solve ``normal * kernel = target`` by projected gradient steps with momentum."""
    side = len(target)
    grid = (fft.next_fast_len(len(normal), real=True),) * 2
    gain = transfer(normal, grid, target.dtype).real
    length = 1 / (gain.max() + 1e-30)
    kernel = ahead = start.astype(target.dtype)
    for step in range(_STEPS):
        image = fft.irfft2(fft.rfft2(ahead, grid) * gain, grid)[:side, :side]
        moved = np.maximum(ahead + length * (target - image), 0)
        kernel, ahead = moved, moved + step / (step + 3) * (moved - kernel)
    return kernel.astype(float)


def _without_strays(kernel: Array, faint: float) -> Array:
    kernel = kernel * (kernel > faint * kernel.max())
    labels, _ = ndimage.label(kernel, np.ones((3, 3)))
    shares = np.bincount(labels.ravel(), kernel.ravel())
    kept: Array = kernel * (shares[labels] >= min(_STRAY * kernel.sum(), shares.max()))
    return kept
