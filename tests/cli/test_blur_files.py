from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from numpy.testing import assert_allclose
from oracles import star_image, star_psf

import deflou

PLACES = 16 + 26 * np.indices((6, 6)).reshape(2, -1).T + np.random.default_rng(0).random((36, 2))
SKY = fits.Header(
    {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "CRVAL1": 150.0, "CRVAL2": 2.0}
    | {"CRPIX1": 40.0, "CRPIX2": 70.0, "CD1_1": -1e-4, "CD2_2": 1e-4, "BUNIT": "count"}
    | {"A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-5, "B_1_1": -2e-5}
)


def stars(slope=0.0, shift=(0, 0), seed=0):
    light = star_image((170, 170), [(y, x, 5e4, 2.6 + slope * x) for y, x in PLACES + shift])
    return np.random.default_rng(seed).poisson(light + 100).astype(np.float32)


@pytest.mark.parametrize("suffix", [".fits", ".tif", ".npy"])
def test_a_grid_that_was_written_serves_again(command, suffix):
    np.save("a.npy", stars(slope=0.01))
    first = ["--psf-output", f"psfs{suffix}", "--report", "a.html"]
    status, said, _ = command("restore", "a.npy", "--psf", "stars", "-o", "b.npy", *first)
    assert status == 0 and "36 point sources that gave the PSF" in Path("a.html").read_text()
    again = ["--psf", f"psfs{suffix}", "--psf-grid", said.split("--psf-grid ")[1][:3]]
    assert command("restore", "a.npy", *again, "-o", "c.npy", "--sources", "c.csv")[0] == 0
    assert_allclose(Table.read("c.csv")["flux"], 5e4, 0.05)


@pytest.mark.parametrize(
    "text", ["x,y\n{1},{0}\n", "\ufeffY X flux\r\n{0} {1} 7\r\n", "y\tx\n{0}\t{1}"]
)
def test_listed_stars_give_the_psf(command, text):
    np.save("a.npy", stars(slope=0.01))
    Path("stars.txt").write_bytes(text.format(*PLACES[5]).encode())
    assert (
        command("restore", "a.npy", "--stars", "stars.txt", "-o", "b.npy", "--psf-output", "p.npy")[
            0
        ]
        == 0
    )
    assert_allclose(np.load("p.npy").max(), star_psf(2.6 + 0.01 * PLACES[5, 1]).max(), 0.06)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--psf", "p.npy", "--psf-grid", "2x2"], "needs 4 PSFs"),
        (["--psf", "moffat", "--psf-grid", "2x2"], "a file of PSFs"),
        (["--psf", "moffat", "--stars", "s.csv"], "no other PSF"),
        (["--stars", "s.csv"], "s.csv: it needs the columns"),
    ],
)
def test_mistakes_are_named(command, options, words):
    np.save("a.npy", stars())
    np.save("p.npy", [star_psf(3)] * 3)
    Path("s.csv").write_text("ra,dec\n1,2\n")
    status, _, errors = command("restore", "a.npy", "-o", "b.npy", *options)
    assert status and words in errors


def test_files_are_combined_on_a_finer_grid_with_true_coordinates(command):
    fits.writeto("a.fits", stars(), SKY)
    moved = SKY.copy()
    moved["CRPIX1"] += 4.5
    fits.writeto("b.fits", stars(shift=(0, 4.5), seed=1), moved)
    line = ["combine", "a.fits", "b.fits", "--psf", "stars", "--upsample", 2, "-o", "c.fits"]
    assert command(*line)[0] == 0
    with fits.open("c.fits") as hdus:
        assert [hdu.name for hdu in hdus][:4] == ["PRIMARY", "MASK", "UNCERT", "SOURCES"]
        assert hdus[0].shape == (340, 340) and hdus[0].header["BUNIT"] == "count"
        y, x = PLACES.T
        fine = WCS(hdus[0].header).all_pix2world(2 * x + 0.5, 2 * y + 0.5, 0)
        assert_allclose(fine, WCS(SKY).all_pix2world(x, y, 0), 0, 1e-9)
        flux = hdus["SOURCES"].data["flux"]
        assert_allclose(flux[:36], 5e4, 0.02)
        assert flux[36:].sum() < 500


def test_a_cube_is_combined_as_its_frames_are(command):
    cube = np.array([stars(shift=(2 * n, -n), seed=n) for n in range(3)])
    fits.writeto("a.fits", cube, SKY)
    np.save("p.npy", star_psf(2.6))
    shifts = ["--shift", "0,0", "--shift", "2,-1", "--shift=4,-2"]
    assert command("combine", "a.fits", "--psf", "p.npy", *shifts, "-o", "b.fits")[0] == 0
    expected = deflou.combine(cube, star_psf(2.6), shifts=[[0, 0], [2, -1], [4, -2]]).image
    assert_allclose(fits.getdata("b.fits"), expected, 1e-5)


def test_a_frame_that_does_not_match_is_named(command):
    np.save("a.npy", stars())
    np.save("b.npy", np.random.default_rng(0).poisson(100, (170, 170)))
    status, _, errors = command(
        "combine", "a.npy", "b.npy", "--psf", "moffat:fwhm=3", "-o", "c.npy"
    )
    assert status and "b.npy: no shift matches" in errors and not Path("c.npy").exists()
