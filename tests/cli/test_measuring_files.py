import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal

import deflou

ARCSEC = 1 / 3600
SKY = {
    "CTYPE1": "RA---SIN",
    "CTYPE2": "DEC--SIN",
    "CDELT1": -ARCSEC,
    "CDELT2": ARCSEC,
    "CRVAL1": 30.0,
    "CRVAL2": -20.0,
}
BEAM = {"BMAJ": 5 * ARCSEC, "BMIN": 4 * ARCSEC, "BPA": 0.0, "BUNIT": "JY/BEAM"}
Y, X = np.indices((64, 72))
# A source of 3 Jy, whose peak is 3 Jy/beam.
MAP = 3 * 0.5 ** (4 * (((Y - 30) / 5) ** 2 + ((X - 41) / 4) ** 2))
MAP += np.random.default_rng(0).normal(0, 0.002, MAP.shape)
SOURCE = np.s_[22:39, 33:50]


@pytest.fixture(autouse=True)
def radio_map():
    fits.writeto("a.fits", MAP, fits.Header(SKY | BEAM))


@pytest.mark.parametrize("name", ["s.csv", "s.ecsv"])
def test_the_sources_go_to_a_table_and_into_the_output(command, name):
    assert command("restore", "a.fits", "-o", "b.fits", "--sources", name)[0] == 0
    table, inside = Table.read(name), Table.read("b.fits", "SOURCES")
    wanted = WCS(SKY).pixel_to_world_values(41, 30)
    assert len(table) == 1 and inside["flux"].unit == "Jy"
    assert_allclose([table["flux"][0], inside["flux"][0]], 3, rtol=0.02)
    assert_allclose([table["ra"][0], table["dec"][0]], wanted, rtol=0, atol=0.02 * ARCSEC)


def test_a_map_per_beam_comes_back_per_pixel(command):
    assert command("restore", "a.fits", "-o", "b.fits")[0] == 0
    image, header = fits.getdata("b.fits", header=True)
    assert header["BUNIT"] == fits.getval("b.fits", "BUNIT", "UNCERT") == "Jy/pixel"
    assert "BMAJ" not in header
    assert_allclose(image[SOURCE].sum(), 3, rtol=0.02)


@pytest.mark.parametrize(
    ("text", "beam"), [("2", (2, 2, 0)), ("2.5arcsec", (2.5, 2.5, 0)), ("2,3000mas", (3, 2, 90))]
)
def test_a_resolution_is_the_new_beam(command, text, beam):
    assert command("restore", "a.fits", "-o", "b.fits", "--resolution", text)[0] == 0
    image, header = fits.getdata("b.fits", header=True)
    assert header["BUNIT"] == "JY/BEAM"
    assert_allclose(
        [header["BMAJ"] / ARCSEC, header["BMIN"] / ARCSEC, header["BPA"]], beam, atol=1e-6
    )
    assert_allclose(image.max(), 3, rtol=0.03)


def test_a_resolution_in_nanometres_follows_each_axis(command):
    data = deflou.simulate((12, 32, 32), "gaussian:fwhm=3", scene="fibres")
    image = data.image.astype(np.float32)
    metadata = {"axes": "ZYX", "spacing": 0.2, "unit": "um"}
    tifffile.imwrite("a.tif", image, imagej=True, resolution=(10, 10), metadata=metadata)
    options = ("--psf", "gaussian:fwhm=3", "--prior", "gaussian", "--resolution", "300nm")
    assert command("restore", "a.tif", "-o", "b.tif", *options)[0] == 0
    wanted = deflou.restore(image, "gaussian:fwhm=3", prior="gaussian", resolution=(1.5, 3, 3))
    assert_allclose(tifffile.imread("b.tif"), wanted.image, atol=1e-3)


def test_the_residual_is_written_and_its_verdict_printed(command):
    wrong = ("--psf", "gaussian:fwhm=8", "--prior", "sparse", "--residual-output", "r.fits")
    status, printed, _ = command("restore", "a.fits", "-o", "b.fits", "--json", *wrong)
    answer = json.loads(printed)
    assert status == 0 and "Structure is left" in answer["notes"][-1]
    assert answer["findings"][0]["axes"] == ["y", "x"]
    assert_allclose(
        answer["findings"][0]["sky"], WCS(SKY).pixel_to_world_values(41, 30), atol=3 * ARCSEC
    )
    residual, header = fits.getdata("r.fits", header=True)
    assert header["BUNIT"] == "JY/BEAM" and header["BMAJ"] == BEAM["BMAJ"]
    assert_array_equal(residual, deflou.restore(MAP, wrong[1], prior="sparse").residual)


def test_a_good_fit_is_said_to_be_one(command):
    assert "consistent with noise" in command("restore", "a.fits", "-o", "b.npy")[1]


def test_a_batch_writes_a_table_for_each_image(command):
    fits.writeto("b.fits", 2 * MAP, fits.Header(SKY | BEAM))
    assert command("restore", "a.fits", "b.fits", "-o", "out", "--sources", "tables")[0] == 0
    assert_allclose(Table.read("tables/b.fits.ecsv")["flux"][0], 6, rtol=0.02)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ("--resolution 120nm", "no pixel size"),
        ("--resolution sharp", "such as"),
        ("--resolution 1,2,3", "one for each"),
        ("--resolution 2 --psf none", "beam"),
        ("--sources s.txt", ".ecsv"),
        ("--sources s.csv --psf none", "need a PSF"),
        ("--residual-output r.png", "residual"),
        ("--residual-output a.fits", "already reads"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(command, options, word):
    status, _, errors = command("restore", "a.fits", "-o", "b.fits", *options.split())
    assert status == 2 and word in errors
    assert [path.name for path in Path().iterdir()] == ["a.fits"]
