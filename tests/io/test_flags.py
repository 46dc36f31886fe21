import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

import deflou
from deflou import read

PSF = "gaussian:fwhm=3"
IMAGE = deflou.simulate((40, 44), PSF, noise_std=2).image.astype(np.float32)
QUICK = ("restore", "a.fits", "-o", "b.fits", "--psf", PSF, "--prior", "gaussian")
RUBIN = {"MP_BAD": 0, "MP_SAT": 1, "HIERARCH MP_DETECTED": 5, "MP_CR": 3}


def flagged(bits):
    """Bit number n is set at the pixel (2 n, 2 n)."""
    mask = np.zeros(IMAGE.shape, bool)
    mask[2 * np.array(bits, int), 2 * np.array(bits, int)] = True
    return mask


def write(primary, name="DQ", cards=None):
    flags = sum(flagged([bit]).astype(np.int32) << bit for bit in range(14))
    hdus = [
        fits.PrimaryHDU(header=fits.Header(primary)),
        fits.ImageHDU(IMAGE, name="SCI"),
        fits.ImageHDU(flags, fits.Header(cards or {}), name),
    ]
    fits.HDUList(hdus).writeto("a.fits")


@pytest.mark.parametrize(
    ("primary", "name", "cards", "bits"),
    [
        ({"TELESCOP": "JWST"}, "DQ", {}, [0, 9]),
        ({"TELESCOP": "HST"}, "DQ", {}, [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13]),
        ({"TELESCOP": "HST", "DETECTOR": "IR"}, "DQ", {}, [0, 1, 2, 3, 4, 5, 7, 8, 10, 12]),
        ({}, "MASK", RUBIN, [0, 1, 3]),
        ({}, "DQ", {}, []),
    ],
)
def test_each_convention_masks_its_own_bits(command, primary, name, cards, bits):
    write(primary, name, cards)
    status, printed, errors = command(*QUICK)
    assert status == 0 and "quality flags" in printed + errors
    assert_array_equal(fits.getdata("b.fits", "MASK") != 0, flagged(bits))


@pytest.mark.parametrize(("text", "bits"), [("4,16", [2, 4]), ("detected+SAT", [1, 5]), ("0", [])])
def test_the_bits_can_be_chosen(command, text, bits):
    write({}, "MASK", RUBIN)
    assert command(*QUICK, "--bad-bits", text)[0] == 0
    assert_array_equal(fits.getdata("b.fits", "MASK") != 0, flagged(bits))


def test_a_mask_adds_to_the_flags(command):
    write({"TELESCOP": "JWST"})
    np.save("m.npy", flagged([15]))
    assert command(*QUICK, "--mask", "m.npy")[0] == 0
    assert_array_equal(fits.getdata("b.fits", "MASK") != 0, flagged([0, 9, 15]))


@pytest.mark.parametrize(("primary", "bits"), [({}, [15]), ({"TELESCOP": "JWST"}, [0, 9, 15])])
def test_flags_do_not_displace_the_files_own_mask(command, primary, bits):
    write(primary)
    with fits.open("a.fits", "update") as hdus:
        hdus.insert(2, fits.ImageHDU(flagged([15]).astype(np.uint8), name="MASK"))
    assert_array_equal(read("a.fits").mask != 0, flagged(bits))
    assert command(*QUICK, "--bad-bits", "4")[0] == 0
    assert_array_equal(fits.getdata("b.fits", "MASK") != 0, flagged([2, 15]))


def test_an_unknown_flag_gets_the_known_ones(command):
    write({}, "MASK", RUBIN)
    status, _, errors = command(*QUICK, "--bad-bits", "HOT")
    assert status and "DETECTED" in errors


@pytest.mark.parametrize("options", [(), ("--saturation", "inf")])
def test_the_header_states_the_saturation(command, options):
    level = float(np.quantile(IMAGE, 0.99))
    fits.writeto("a.fits", IMAGE, fits.Header({"SATURATE": level}))
    assert command(*QUICK, *options)[0] == 0
    assert_array_equal(fits.getdata("b.fits", "MASK") != 0, (level <= IMAGE) & (not options))
    assert "SATURATE" not in fits.getheader("b.fits")


def test_an_exposure_map_lends_its_unit(command):
    exposure = np.full(IMAGE.shape, 50.0)
    fits.writeto("a.fits", IMAGE, fits.Header({"BUNIT": "count"}))
    fits.writeto("e.fits", exposure, fits.Header({"BUNIT": "s"}))
    residual = ("--residual-output", "r.fits")
    assert command(*QUICK, "--exposure", "e.fits", "--background", "10", *residual)[0] == 0
    assert read("r.fits").unit == "count"
    assert_allclose(read("b.fits").data.mean(), (IMAGE.mean() - 10) / 50, rtol=0.01)
    assert read("b.fits").unit == "count / (s)"
