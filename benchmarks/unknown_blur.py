"""Blurs found from the image: a family's width, a camera's shake, the best of five PSFs."""

import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import mean_and_least, table
from pairs import aligned_gains, error
from PIL import Image
from scenes import DEPTHS, exposed, floats_in, scenes_in
from scipy import signal

import deflou
from deflou.psf import Defocus
from deflou.psf.prepare import widened

_DIAMETER = 7  # of the disc of a defocused lens
_QUALITY = 92  # of its JPEG files


def width_ratio(image, psf):
    """Return the fitted Moffat profile's width over the PSF's, by the area of their squares."""
    found = deflou.restore(image, "moffat").psf
    areas = [x.sum() ** 2 / np.sum(x**2) for x in (found, psf)]
    return (areas[0] / areas[1]) ** 0.5


def widths(folder=None):
    """The exposures of `scenes`, restored without their PSF."""

    def rows():
        for (name, scene), depth in product(scenes_in(folder).items(), DEPTHS):
            seen = exposed(scene, depth)
            yield [f"{name}, {depth}", f"{width_ratio(seen.image, seen.psf):.2f}"]

    table(["Scene, photons", "Fitted width, over the true one"], rows())


def defocus(folder):
    """Grey photographs from 0 to 255 are put out of focus, and saved as JPEG files."""
    disc = Defocus(_DIAMETER).array((64, 64))
    inside = tuple(slice(n // 2, -(n // 2)) for n in disc.shape)

    def row(name, truth):
        blurred = np.random.default_rng(0).normal(signal.fftconvolve(truth, disc, "valid"), 1)
        with TemporaryDirectory() as place:
            given, sharp = (str(Path(place, file)) for file in ("given.jpg", "sharp.tif"))
            Image.fromarray(np.uint8(blurred.clip(0, 255).round())).save(given, quality=_QUALITY)
            command = ["restore", given, "--psf", "defocus", "--linear", "-o", sharp]
            subprocess.run(
                [sys.executable, "-m", "deflou", *command], check=True, capture_output=True
            )
            before, after = (error(truth[inside], deflou.read(x).data) for x in (given, sharp))
        return [name, f"{before - after:.1f}"]

    table(["Photograph", "Gain, dB"], (row(name, x) for name, x in floats_in(folder).items()))


def blind(folder):
    """The pairs of `pairs`, restored with their measured kernels and without."""
    found = []

    def rows():
        for pair in sorted(Path(folder).iterdir()):
            files = floats_in(pair)
            image = files["image"]
            results = (deflou.restore(image, psf).image for psf in ("blind", files["psf"]))
            found.append(aligned_gains(files["reference"], image, results))
            yield [pair.name, *(f"{gain:.1f}" for gain in found[-1])]
        yield mean_and_least(found)

    table(["Gain, dB", '`"blind"`', "measured kernel"], rows())


def rankings(folder):
    """Each frame is a folder with the files `image` and `psf`."""

    def row(frame):
        files = floats_in(frame)
        image, psf = files["image"], files["psf"]
        rivals = {
            "the narrower copy": widened(psf, 0.65),
            "the wider copy": widened(psf, 1.5),
            "the Gaussian": "gaussian:fwhm=1",
            "the Moffat profile": "moffat:fwhm=5",
        }
        own, *others = deflou.select_psf(image, [psf, *rivals.values()]).probabilities.ravel()
        best = f"{max(others):.2f}, {list(rivals)[np.argmax(others)]}"
        return [frame.name, f"{own:.2f}", best, f"{width_ratio(image, psf):.2f}"]

    header = ["Frame", "Probability of its PSF", "Best rival", "Fitted width, over its PSF's"]
    table(header, map(row, sorted(Path(folder).iterdir())))
