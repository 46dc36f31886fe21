"""Sharp scenes to train on: openly licensed photographs and synthetic "dead leaves"."""

import numpy as np
import pywt.data
from matplotlib import cbook
from PIL import Image, ImageDraw
from scipy import fft, ndimage
from skimage import data, transform
from sklearn.datasets import load_sample_image

# The share of the crops that each photograph gives. docs/model-card.md has the licences.
PHOTOGRAPHS = {
    "astronaut": 5, "coffee": 4, "chelsea": 1.5, "rocket": 2, "brick": 0.7, "grass": 0.5,
    "gravel": 0.7, "coins": 1, "text": 0.3, "immunohistochemistry": 0.7, "retina": 0.3,
    "hubble_deep_field": 0.3, "china.jpg": 3, "flower.jpg": 1.5, "grace_hopper.jpg": 2.5,
    "ascent": 2.5, "aero": 0.7,
}  # fmt: skip
SIDE = 192


def load(name):
    """A photograph from 0 to 1, with a channel axis."""
    if name == "grace_hopper.jpg":
        image = Image.open(cbook.get_sample_data(name))
    elif name in ("ascent", "aero"):
        image = getattr(pywt.data, name)()
    else:
        image = load_sample_image(name) if name.endswith(".jpg") else getattr(data, name)()
    return np.atleast_3d(np.asarray(image, np.float32) / 255)


def view(image, rng):
    """The photograph in grey, turned and shrunk, which also hides its compression."""
    grey = (image @ rng.dirichlet(np.full(image.shape[2], 2.0))) ** rng.lognormal(0, 0.2)
    if rng.random() < 0.4:
        grey = transform.rotate(grey, rng.uniform(-45, 45), order=3, mode="reflect")
    size = np.maximum(np.multiply(grey.shape[::-1], rng.uniform(0.35, 0.9, 1)), 72).astype(int)
    kernel = rng.choice([Image.BOX, Image.BICUBIC, Image.LANCZOS])
    return np.asarray(Image.fromarray(np.float32(grey)).resize(tuple(size), kernel))


def cloud(side, slope, rng):
    """A unit-variance Gaussian field with a power-law spectrum."""
    radius = np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side)) + 2 / side
    field = fft.irfft2(fft.rfft2(rng.normal(size=(side, side))) * radius ** (-slope / 2))
    return (field - field.mean()) / field.std()


def leaf_labels(side, count, rng):
    """The number of the topmost leaf at each pixel: ellipses, polygons, bars and gratings."""
    canvas = Image.new("I", (side, side))
    pen, upright = ImageDraw.Draw(canvas), rng.choice([0, rng.uniform(0, np.pi)])
    radii = np.minimum(rng.uniform(3, 22) * rng.random(count) ** -0.65, side / 2)
    square = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j])
    for label, radius in enumerate(np.r_[side / 2 * rng.random(8), radii[8:]]):
        kind, angle, copies = rng.random(), rng.uniform(0, np.pi), [0]
        if kind < 0.4:
            turn = np.linspace(0, 2 * np.pi, 48)
            wobble = sum(rng.normal(0, 0.2 / k) * np.cos(k * turn + k * angle) for k in (2, 3, 5))
            outline = np.exp(1j * turn + rng.integers(2) * wobble)
        elif kind < 0.6:
            outline = np.exp(1j * np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 7))))
        else:
            outline, angle = square, upright + rng.integers(2) * np.pi / 2 if kind < 0.9 else angle
        height = radius * rng.uniform(0.3, 1)
        if kind > 0.8:
            radius, height = 2.5 * radius, rng.uniform(1, 6)
            if rng.random() < 0.25:
                copies = 1j * height * rng.uniform(3, 7) * np.arange(rng.integers(2, 9))
        outline, centre = radius * outline.real + 1j * height * outline.imag, rng.random(2) * side
        for shift in copies:
            points = (outline + shift) * np.exp(1j * angle) + complex(*centre)
            pen.polygon(points.view(float).tolist(), fill=label)
    return np.asarray(canvas)


def dead_leaves(textures, rng):
    """Shaded and textured shapes that hide each other, seen through a slightly soft lens."""
    side, count = 3 * SIDE, int(np.exp(rng.uniform(np.log(30), np.log(900))))
    labels = leaf_labels(side, count, rng)
    y, x = np.indices((side, side))
    image = rng.random(count)[labels] * rng.uniform(0.4, 1)
    for field in (0.12 * cloud(side, 4.5, rng), textures[rng.integers(len(textures))]):
        (dy, dx), strength = rng.integers(side, size=(2, count)), rng.random(count) ** 2
        image += strength[labels] * field[(y + dy[labels]) % side, (x + dx[labels]) % side]
    image = ndimage.gaussian_filter(image, 0.2 + 2.2 * rng.random() ** 1.5)
    image = image.reshape(SIDE, 3, SIDE, 3).mean((1, 3))
    return np.float32(image + 0.01 * rng.random() * cloud(SIDE, rng.uniform(0, 1.5), rng))


def scene_bank(rng, size=1500):
    """Scenes with values of about 0 to 1; 45% of them are synthetic."""
    images, shares = [load(name) for name in PHOTOGRAPHS], np.array([*PHOTOGRAPHS.values()])
    chosen = rng.choice(len(images), int(0.55 * size), p=shares / shares.sum())
    textures = [0.1 * cloud(3 * SIDE, slope, rng) for slope in (1.5, 2, 2.5, 3)]
    for image in images:
        grey = transform.resize(image.mean(2), (3 * SIDE, 3 * SIDE), order=3)
        textures.append(0.7 * (grey - grey.mean()))
    photographs = [view(images[i], rng) for i in chosen]
    return photographs + [dead_leaves(textures, rng) for _ in range(size - len(chosen))]
