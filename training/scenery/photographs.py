"""Pictures: openly licensed photographs, and "dead leaves" that hide each other."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from scenery.fields import cloud, log_uniform

_FINER = 3  # leaves are drawn on a grid this much finer than the picture's


def picture(shape, album, rng):
    """A grey picture with values of about 0 to 1."""
    grey = view(shape, album, rng) if rng.random() < 0.7 else dead_leaves(shape, album, rng)
    kind = rng.random()
    if kind < 0.2:  # the sharpening of a camera or a scanner
        grey = grey + rng.random() * (grey - ndimage.gaussian_filter(grey, rng.uniform(0.6, 1.5)))
    elif kind < 0.4:  # a soft lens
        grey = ndimage.gaussian_filter(grey, log_uniform(0.3, 1.2, rng))
    if rng.random() < 0.1:  # in linear light
        grey = np.maximum(grey, 0) ** 2.2
    if rng.random() < 0.5:
        grey = grey + log_uniform(0.002, 0.02, rng) * cloud(shape, rng.uniform(0, 1.5), rng, 0.1)
    return 1 - grey if rng.random() < 0.15 else grey


def view(shape, album, rng):
    """Part of a photograph, turned and shrunk, which also hides its compression."""
    photographs, shares = album
    photograph = photographs[rng.choice(len(photographs), p=shares)]
    angle = rng.uniform(-45, 45) if rng.random() < 0.35 else 0
    covered = int(max(shape) * (abs(np.cos(np.radians(angle))) + abs(np.sin(np.radians(angle)))))
    room = min(photograph.shape[:2])
    side = int(log_uniform(min(1.1 * covered, room), room + 0.5, rng))
    top, left = rng.integers(np.subtract(photograph.shape[:2], side - 1))
    colours = photograph[top : top + side, left : left + side]
    mix = np.float32(rng.dirichlet(np.full(colours.shape[2], 1.5)) / 255)
    grey = Image.fromarray((colours @ mix) ** np.float32(rng.lognormal(0, 0.25)))
    grey = grey.rotate(angle, Image.BICUBIC)
    inner = side * max(shape) / covered
    box = [(side - inner) / 2] * 2 + [(side + inner) / 2] * 2
    kernel = rng.choice([Image.BOX, Image.BICUBIC, Image.LANCZOS, Image.HAMMING])
    return np.asarray(grey.resize(shape[::-1], kernel, box))


def leaf_labels(side, count, rng):
    """The number of the topmost leaf at each pixel: blobs, polygons, bars, gratings and words."""
    canvas = Image.new("I", (side, side))
    pen, upright = ImageDraw.Draw(canvas), rng.choice([0, rng.uniform(0, np.pi)])
    pen.fontmode = "1"
    radii = np.minimum(rng.uniform(3, 22) * rng.random(count) ** -0.65, side / 2)
    radii[:8] = side / 2 * rng.random(8)
    built = rng.random() ** 2  # the share of the leaves that are straight and upright
    for label, radius in enumerate(radii):
        centre = rng.random(2) * side
        if rng.random() < 0.015:
            words = "".join(map(chr, rng.integers(48, 123, rng.integers(2, 20))))
            pen.text(tuple(centre), words, label, ImageFont.load_default(int(rng.uniform(20, 90))))
            continue
        if rng.random() < built:
            outlines = _bars(radius, rng)
            angle = upright + rng.integers(2) * np.pi / 2 + rng.normal(0, 0.05)
        else:
            outlines = _bars(radius, rng) if rng.random() < 0.2 else [_blob(radius, rng)]
            angle = rng.uniform(0, np.pi)
        for outline in outlines:
            points = outline * np.exp(1j * angle) + complex(*centre)
            pen.polygon(points.view(float).tolist(), fill=label)
    return np.asarray(canvas)


def _blob(radius, rng):
    if rng.random() < 0.3:
        outline = np.exp(1j * np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 7))))
    else:
        turn, orders = np.linspace(0, 2 * np.pi, 48), np.array([2, 3, 5, 9])
        waves = np.cos(np.outer(turn, orders) + rng.uniform(0, 7, 4))
        outline = np.exp(1j * turn + rng.integers(2) * waves @ rng.normal(0, 0.25 / orders))
    return radius * (outline.real + 1j * rng.uniform(0.2, 1) * outline.imag)


def _bars(radius, rng):
    corners = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j])
    if rng.random() < 0.5:
        return [radius * (corners.real + 1j * rng.uniform(0.3, 1) * corners.imag)]
    height = rng.uniform(1, 6)
    bar = 3 * radius * corners.real + 1j * height * corners.imag
    copies = rng.integers(2, 10) if rng.random() < 0.25 else 1
    return bar + 1j * height * rng.uniform(3, 7) * np.arange(copies)[:, None]


def dead_leaves(shape, album, rng):
    """Each leaf has its own grey, its own shading, and a piece of a photograph or of noise."""
    side, count = max(shape), int(log_uniform(20, 600, rng))
    labels = leaf_labels(_FINER * side, count, rng)
    y, x = np.ogrid[: _FINER * side, : _FINER * side]
    image = np.float32(rng.random(count) * rng.uniform(0.4, 1))[labels]
    square = (side, side)
    noise = 0.1 * cloud(square, rng.uniform(1.5, 3), rng, stretch=log_uniform(1, 4, rng))
    fine = view(square, album, rng) if rng.random() < 0.7 else noise
    for field in (0.12 * cloud(square, 4.5, rng), fine - fine.mean()):
        tiled = np.pad(field, (0, side), "symmetric")
        dy, dx = rng.integers(side, size=(2, count))
        strength = np.float32(rng.random(count) ** 2)
        image += strength[labels] * tiled[y // _FINER + dy[labels], x // _FINER + dx[labels]]
    image = ndimage.gaussian_filter(image, 0.2 + 2 * rng.random() ** 2)
    return image.reshape(side, _FINER, side, _FINER).mean((1, 3))[: shape[0], : shape[1]]
