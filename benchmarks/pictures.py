"""Redraw the pictures of the README and the manual."""

import numpy as np
from measuring import IMAGES
from scipy import ndimage

import deflou
from deflou.pipeline.outputs import Outputs
from deflou.pipeline.simulate_files import demonstrate
from deflou.psf import Grid, Moffat
from deflou.report import gallery


def blind():
    along = np.linspace(0, 4, 200)
    trace = np.histogram2d(3 * np.sin(1.7 * along), 3 * along - 6, 21, [(-10.5, 10.5)] * 2)[0]
    data = deflou.simulate((192, 192), ndimage.gaussian_filter(trace, 0.5), noise_std=1)
    found = deflou.restore(data.image, "blind")
    return [{"shaken": data.image, "restored": found.image, "kernel found": found.psf}]


def varying():
    grid = Grid([[Moffat(fwhm).array((13, 13)) for fwhm in (2.5, 6.5)]])
    data = deflou.simulate((128, 128), grid, scene="stars", photon_noise=True, noise_std=3)
    even, varied = (deflou.restore(data.image, psf, resolution=2).image for psf in (data.psf, grid))
    return [{"observed": data.image, "one PSF": even, "a grid": varied}]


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
    return [views | {"truth": truth[:140, :140]}]


def main():
    for draw in (blind, varying, exposures):
        (IMAGES / f"{draw.__name__}.png").write_bytes(gallery(draw(), shared=draw is not blind))
    demonstrate(IMAGES / "demo.png", Outputs(overwrite=True))
    sky = deflou.simulate_sky(128)
    found = deflou.separate(sky.bands, sky.psfs, sky.mixing)
    rows = [
        {f"{sky.mixing.frequencies[i]} GHz": sky.bands[i] for i in (0, 3, 4, 5)},
        {f"{name}, found": x for name, x in zip(sky.names, found.components, strict=True)},
        {f"{name}, true": x for name, x in zip(sky.names, sky.components, strict=True)},
    ]
    (IMAGES / "separation.png").write_bytes(gallery(rows, shared=False))
