"""Redraw the pictures of the README and the manual. Each function draws the file of its name."""

from io import BytesIO

import numpy as np
import skimage.data
from analysis_pictures import ANALYSIS_PICTURES
from measuring import IMAGES
from PIL import Image
from scipy import ndimage

import deflou
from deflou.pipeline.outputs import Outputs
from deflou.pipeline.simulate_files import demonstrate
from deflou.psf import Grid, Moffat
from deflou.report import gallery

_MOST_PIXELS, _SMALLER_SIDE = 1_000_000, 800  # a larger picture is shrunk, to stay near 200 kB


def star_field():
    return deflou.simulate(
        (128, 128), "moffat:fwhm=4", scene="stars", photon_noise=True, noise_std=3
    )


def tutorial():
    data = star_field()
    result = deflou.restore(data.image, data.psf)
    return gallery([{"observed": data.image, "restored": result.image, "truth": data.truth}])


def wrong_psf():
    data = deflou.simulate((96, 96), "gaussian:fwhm=4", noise_std=2)
    widths = {"too narrow": 2.5, "right": 4, "too wide": 6}
    views = {
        f"{name}: FWHM {fwhm}": deflou.restore(data.image, f"gaussian:fwhm={fwhm}").image
        for name, fwhm in widths.items()
    }
    return gallery([{"observed": data.image} | views])


def astronomy():
    """The scene is a part of the Hubble Deep Field (NASA, public domain)."""
    scene = 100 + 10 * skimage.data.hubble_deep_field()[380:540, 380:540].mean(axis=2)
    data = deflou.simulate(scene.shape, "moffat:fwhm=4", scene=scene, photon_noise=True)
    result = deflou.restore(data.image, data.psf)
    return gallery([{"observed": data.image, "restored": result.image, "truth": data.truth}])


def microscopy():
    psf = "confocal:na=1.4,wavelength=520,pixel=50,step=100"
    data = deflou.simulate((32, 96, 96), psf, scene="fibres", photon_noise=True)
    restored = deflou.restore(data.image, psf).image
    stacks = {"observed": data.image, "restored": restored, "truth": data.truth}
    plane = {f"{name}, x-y": stack[16] for name, stack in stacks.items()}
    section = {f"{name}, x-z": stack[:, 48].repeat(2, axis=0) for name, stack in stacks.items()}
    return gallery([plane, section])


def photographs():
    """The scene is scikit-image's `camera` (Lav Varshney, CC0)."""
    scene = skimage.data.camera()[60:284, 150:374].astype(float)
    data = deflou.simulate(scene.shape, "defocus:diameter=7", scene=scene, noise_std=1)
    result = deflou.restore(data.image, "defocus")
    return gallery([{"out of focus": data.image, "restored": result.image, "truth": data.truth}])


def blind():
    along = np.linspace(0, 4, 200)
    trace = np.histogram2d(3 * np.sin(1.7 * along), 3 * along - 6, 21, [(-10.5, 10.5)] * 2)[0]
    data = deflou.simulate((192, 192), ndimage.gaussian_filter(trace, 0.5), noise_std=1)
    found = deflou.restore(data.image, "blind")
    views = {"shaken": data.image, "restored": found.image, "kernel found": found.psf}
    return gallery([views], shared=False)


def varying():
    grid = Grid([[Moffat(fwhm).array((13, 13)) for fwhm in (2.5, 6.5)]])
    scene = np.full((96, 96), 100.0)
    scene[12::24, 12::24] += 10_000
    data = deflou.simulate(scene.shape, grid, scene=scene, photon_noise=True, noise_std=3)
    even, varied = (deflou.restore(data.image, psf, resolution=2).image for psf in (data.psf, grid))
    return gallery([{"observed": data.image, "one PSF": even, "a grid": varied}])


def exposures():
    truth = deflou.simulate((144, 144), "none", noise_std=0).truth
    rng, psf = np.random.default_rng(0), Moffat(3).array((15, 15))
    fine = ndimage.convolve(truth, psf)
    corners = [(0, 0), (1, 2), (2, 1), (3, 3), (4, 1), (1, 4)]
    crops = [fine[y : y + 140, x : x + 140].reshape(70, 2, 70, 2).mean((1, 3)) for y, x in corners]
    frames = list(rng.normal(crops, 3))
    alone = deflou.restore(frames[0], psf, psf_oversampling=2).image
    together = deflou.combine(frames, psf, psf_oversampling=2, upsample=2).image
    views = {"one frame": frames[0], "restored": alone, "six combined": together}
    return gallery([views | {"truth": truth[:140, :140]}])


def detectors():
    data = star_field()
    frame = np.minimum(data.image, 500)
    frame[:, 100] = 0
    frame[np.arange(20, 34), np.arange(30, 44)] = 450
    frame[[10, 75, 110], [70, 15, 60]] = 480
    result = deflou.restore(frame, data.psf)
    marked = {"result.mask": np.where(result.mask, frame.max(), frame.min())}
    return gallery([{"observed": frame, **marked, "restored": result.image, "truth": data.truth}])


def series():
    psf = "gaussian:fwhm=3"
    scene = deflou.simulate((96, 96), psf, scene="fibres").truth
    moved = [np.roll(scene, 6 * t, axis=1) for t in range(3)]
    frames = [
        deflou.simulate(scene.shape, psf, scene=each, photon_noise=True, rng=t).image
        for t, each in enumerate(moved)
    ]
    restored = deflou.restore(frames, psf, channel_axis=0).image
    before = {f"frame {t}": frame for t, frame in enumerate(frames)}
    after = {f"frame {t}, restored": frame for t, frame in enumerate(restored)}
    return gallery([before, after])


def tiles():
    """The smaller limit cuts the image into four tiles, which meet in the middle of the view."""
    data = deflou.simulate((512, 512), "gaussian:fwhm=3")
    whole, tiled = (
        deflou.restore(data.image, data.psf, max_memory=limit).image
        for limit in (4_000_000_000, 60_000_000)
    )
    views = {"observed": data.image, "in one piece": whole, "in four tiles": tiled}
    return gallery([{name: image[192:320, 192:320] for name, image in views.items()}])


IMAGE_PICTURES = (tutorial, wrong_psf, astronomy, microscopy, photographs, detectors, series, tiles)
BLUR_PICTURES = (blind, varying, exposures)


def save(draw):
    picture = Image.open(BytesIO(draw())).convert("L")  # grey takes under half the bytes of RGBA
    if picture.width * picture.height > _MOST_PIXELS:
        picture.thumbnail((_SMALLER_SIDE, _SMALLER_SIDE), Image.Resampling.BOX)
    picture.save(IMAGES / f"{draw.__name__.replace('_', '-')}.png", optimize=True)


def main():
    for draw in (*IMAGE_PICTURES, *BLUR_PICTURES, *ANALYSIS_PICTURES):
        save(draw)
    demonstrate(IMAGES / "demo.png", Outputs(overwrite=True))
