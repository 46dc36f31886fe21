"""What each prior achieves on generated scenes."""

import time

import numpy as np
from measuring import gain, table
from scipy import ndimage

import deflou

SCENES = ("shapes", "stars", "fibres")


def priors():
    data = [
        deflou.simulate(
            (192, 192), "gaussian:fwhm=4", scene=s, noise_std=3, photon_noise=s != "shapes"
        )
        for s in SCENES
    ]

    def cell(one, prior):
        start = time.perf_counter()
        result = deflou.restore(one.image, one.psf, prior=prior)
        elapsed = time.perf_counter() - start
        covered = abs(result.image - one.truth) < 1.96 * result.std
        return f"{gain(result.image, one):.1f} dB, {covered.mean():.0%}, {elapsed:.1f} s"

    names = ("auto", "sparse", "fluorescence", "gaussian", "tv", "wavelet", "mixture")
    table(
        ["Gain, coverage, time", *SCENES], ([f"`{p}`", *(cell(x, p) for x in data)] for p in names)
    )


def separation():
    """The leak is the error of the cluster map where the point sources are."""
    skies = [deflou.simulate_sky(256, rng=seed) for seed in range(3)]

    def row(priors):
        scores = []
        for sky in skies:
            found = deflou.separate(sky.bands, sky.psfs, sky.mixing, priors=priors)
            truth, error = (
                ndimage.gaussian_filter(x, (0, 1, 1))[:, 16:-16, 16:-16]
                for x in (sky.components, found.components - sky.components)
            )
            leak = (error[1] - error[1].mean())[sky.components[3, 16:-16, 16:-16] > 0]
            scores.append(
                [*(10 * np.log10(truth.var((1, 2)) / error.var((1, 2)))), np.sqrt(np.mean(leak**2))]
            )
        return f"`{priors}`", *(f"{x:.2f}" for x in np.mean(scores, 0))

    header = ["Priors", *(f"{name}, dB" for name in skies[0].names), "leak, µK"]
    table(header, map(row, ("gaussian", "auto")))
