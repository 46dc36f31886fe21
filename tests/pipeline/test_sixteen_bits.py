from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

import deflou
from deflou import read

PSF = "gaussian:fwhm=3"
QUICK = ("--psf", PSF, "--prior", "gaussian")
IMAGE = np.float32(deflou.simulate((48, 56), PSF, noise_std=2).image)


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif"])
def test_a_batch_has_one_recorded_scale_that_clips_nothing(command, suffix):
    holed = IMAGE - 300
    holed[10:40, 10:40] = np.nan
    names = [f"dim{suffix}", f"bright{suffix}"]
    for name, values in zip(names, (holed, 1000 * IMAGE), strict=True):
        tifffile.imwrite(name, values, resolution=(1e5, 1e5), resolutionunit="centimeter")
    Path("bad.tif").write_text("text")
    assert command("restore", *names, *QUICK, "-o", "exact")[0] == 0
    assert command("restore", "bad.tif", *names, *QUICK, "-o", "short", "--uint16")[0] == 2
    exact = np.array([read(f"exact/{name}").data for name in names], float)
    stored = np.array([tifffile.imread(f"short/{name}") for name in names])
    low, slope = np.nanmin(exact), (np.nanmax(exact) - np.nanmin(exact)) / 65534
    assert stored.dtype == np.uint16 and np.isnan(exact).any()
    assert_allclose(stored, np.nan_to_num(1 + (exact - low) / slope), atol=0.501)
    for name, wanted in zip(names, exact, strict=True):
        found = read(f"short/{name}")
        assert_allclose(found.data, wanted, atol=0.51 * slope)
        assert found.steps["X"] == pytest.approx((0.1, "um")) and PSF in found.description


def test_only_a_tiff_can_be_asked_for(command):
    np.save("a.npy", IMAGE)
    status, _, errors = command("restore", "a.npy", *QUICK, "-o", "b.fits", "--uint16")
    assert status == 2 and "--uint16 is for a TIFF" in errors and not Path("b.fits").exists()
