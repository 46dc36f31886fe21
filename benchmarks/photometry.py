"""The table of point sources beside photutils' PSF photometry, on generated fields of stars."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from astropy.table import Table
from measuring import duration, seconds, table
from scipy.spatial import KDTree

import deflou

SKY, FWHM, RADIUS, FINE = 200, 3.0, 15, 4
FIELDS = {
    "512², 300 stars": (512, 300),
    "512², 1,500 stars": (512, 1500),
    "1024², 6,000 stars": (1024, 6000),
}


def moffat(y, x):
    """The light of a unit flux in pixels whose centres lie at these offsets from it."""
    within = (np.arange(FINE) + 0.5) / FINE - 0.5
    scale = (FWHM / 2) ** 2 / (2 ** (1 / 3) - 1)
    rows, columns = (np.add.outer(line, within).ravel() ** 2 for line in (y, x))
    profile = 2 / (np.pi * scale) * (1 + np.add.outer(rows, columns) / scale) ** -3
    return profile.reshape(len(y), FINE, len(x), FINE).mean((1, 3))


def star_field(side, count, rng):
    """Return the counts, and the stars' rows, columns and fluxes; most stars are faint."""
    stars = np.c_[rng.uniform(3, side - 4, (count, 2)), 1000 * 100 ** rng.random(count) ** 2]
    light = np.full((side + 2 * RADIUS,) * 2, float(SKY))
    offsets = np.arange(-RADIUS, RADIUS + 1)
    for y, x, flux in stars:
        row, column = round(y), round(x)
        box = np.s_[row : row + len(offsets), column : column + len(offsets)]
        light[box] += flux * moffat(offsets + row - y, offsets + column - x)
    return rng.poisson(light[RADIUS:-RADIUS, RADIUS:-RADIUS]).astype(np.float32), stars


def by_photutils(image, stars):
    """It is told each star's pixel, the sky, the noise and a finer PSF, and groups blends."""
    from photutils.psf import ImagePSF, PSFPhotometry, SourceGrouper

    offsets = np.arange(-RADIUS * FINE, RADIUS * FINE + 1) / FINE
    photometry = PSFPhotometry(
        ImagePSF(moffat(offsets, offsets), oversampling=FINE),
        fit_shape=7,
        grouper=SourceGrouper(2 * FWHM),
        aperture_radius=FWHM,
    )
    start = Table(stars[:, :2].round(), names=("y", "x"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = photometry(image - SKY, error=np.sqrt(np.maximum(image, SKY)), init_params=start)
    return np.transpose([found[name] for name in ("y_fit", "x_fit", "flux_fit", "flux_err")])


def restored(image):
    offsets = np.arange(-RADIUS, RADIUS + 1)
    return deflou.restore(image, moffat(offsets, offsets))


def by_deflou(result):
    found = replace(result).sources  # of a copy, which has not kept them
    return np.transpose([found[name] for name in ("y", "x", "flux", "flux_std")])


def scores(found, stars):
    """The share found, the false ones, and the fluxes' median error and share within 1.96 std."""
    found = found[np.isfinite(found).all(1)]
    distance, nearest = KDTree(stars[:, :2]).query(found[:, :2])
    true = distance < 1
    error = abs(found[:, 2] - stars[nearest, 2])[true]
    return [
        f"{len(set(nearest[true])) / len(stars):.1%}",
        str(np.sum(distance > FWHM)),
        f"{np.median(error / stars[nearest[true], 2]):.1%}",
        f"{np.mean(error < 1.96 * found[true, 3]):.0%}",
    ]


def rows():
    for name, (side, count) in FIELDS.items():
        image, stars = star_field(side, count, np.random.default_rng(0))
        restoring = duration(seconds(partial(restored, image)))
        ours, theirs = partial(by_deflou, restored(image)), partial(by_photutils, image, stars)
        time = f"{duration(seconds(ours))}, after {restoring}"
        yield f"{name}: deflou", time, *scores(ours(), stars)
        yield "photutils", duration(seconds(theirs)), *scores(theirs(), stars)


def main():
    table(["Field", "Time", "Found", "False", "Median error of a flux", "Within 1.96 std"], rows())
