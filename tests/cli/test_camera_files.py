import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageCms, PngImagePlugin
from scipy import ndimage

import deflou
from deflou.io.encoding import Encoding
from deflou.psf import Defocus

PSF = "defocus:diameter=6"
_SHAPES = deflou.simulate((120, 128), "none", noise_std=0).truth
SHARP = 20 + 215 * (_SHAPES - _SHAPES.min()) / np.ptp(_SHAPES)


def photograph():
    """Blurred in linear light. A power of 2.2 is close to sRGB, and independent of the product."""
    light = ndimage.convolve((SHARP / 255) ** 2.2, Defocus(6).array((9, 9)))
    stored = np.random.default_rng(0).normal(255 * light ** (1 / 2.2), 0.7)
    return Image.fromarray(stored.round().astype(np.uint8))


def chunk(name, content):
    info = PngImagePlugin.PngInfo()
    info.add(name, content)
    return info


PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SAVED = {
    "grey.jpg": {"quality": 92},
    "srgb.png": {"pnginfo": chunk(b"sRGB", b"\0")},
    "gamma.png": {"pnginfo": chunk(b"gAMA", (45455).to_bytes(4))},
    "profile.png": {"icc_profile": PROFILE},
}


def error(name):
    return np.sqrt(np.mean((deflou.read(name).data - SHARP) ** 2))


@pytest.mark.parametrize("name", SAVED)
def test_a_picture_is_restored_in_linear_light_and_keeps_its_curve(command, name):
    photograph().save(name, **SAVED[name])
    assert command("restore", name, "--psf", PSF, "-o", "a.png", "--clip")[0] == 0
    assert command("restore", name, "--psf", PSF, "-o", "b.tif", "--linear")[0] == 0
    assert error("a.png") < 0.7 * error(name) and error("a.png") < 0.9 * error("b.tif")
    assert deflou.read("a.png").encoding.gamma == deflou.read(name).encoding.gamma


def test_a_png_that_declares_nothing_is_taken_as_it_is(command):
    photograph().save("a.png")
    assert command("restore", "a.png", "--psf", PSF, "-o", "b.npy")[0] == 0
    assert_allclose(np.load("b.npy"), deflou.restore(np.array(photograph()), PSF).image, 1e-5)


def test_the_uncertainty_and_the_residual_are_among_the_stored_values(command):
    photograph().save("a.png", **SAVED["gamma.png"])
    more = ["--std-output", "std.npy", "--residual-output", "left.npy"]
    assert command("restore", "a.png", "--psf", PSF, "-o", "b.npy", *more)[0] == 0
    assert 0.85 < np.mean(abs(np.load("b.npy") - SHARP) < 2 * np.load("std.npy")) < 0.995
    dark, bright = (np.nanstd(np.load("left.npy")[x]) for x in (SHARP < 80, SHARP > 150))
    assert 0.5 < dark < 0.9 and 0.5 < bright < 0.9


def test_a_jpeg_is_written_upright_with_its_exif_and_profile(command):
    exif = Image.Exif()
    exif[0x0112], exif[0x0110] = 6, "a camera"
    photograph().convert("RGB").save("a.jpg", quality=92, exif=exif, icc_profile=PROFILE)
    assert command("restore", "a.jpg", "--psf", "defocus", "-o", "b.jpg", "--clip")[0] == 0
    with Image.open("b.jpg") as written:
        assert dict(written.getexif()) == {0x0110: "a camera"}
        assert written.info["icc_profile"] == PROFILE
        assert np.std(np.rot90(written.convert("L")) - SHARP) < 0.7 * np.std(photograph() - SHARP)


@pytest.mark.parametrize("quality", [60, 92])
def test_a_jpegs_rounding_is_of_the_size_of_its_error(quality):
    photograph().save("a.jpg", quality=quality)
    file = deflou.read("a.jpg")
    actual = np.mean((file.data - np.array(photograph(), float)) ** 2)
    assert 0.5 < file.encoding.rounding[0] / actual < 4


@pytest.mark.parametrize("gamma", [None, 0.45, 1.8])
def test_a_curve_is_undone_exactly_even_beyond_its_range(gamma):
    encoding, stored = Encoding(255, gamma), np.linspace(-30, 300, 200)
    assert_allclose(encoding.stored(encoding.light(stored)), stored, atol=1e-3)
    assert_allclose(Encoding(255).light(np.array([0, 10, 188, 255])), [0, 0.774, 128.24, 255], 1e-3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-o", "b.tif", "--background", 3], "--linear"),
        (["-o", "b.tif", "--std-output", "c.jpg"], "cannot hold the uncertainty"),
        (["-o", "b.tif", "--psf-output", "c.png"], "FITS, TIFF or NPY"),
    ],
)
def test_mistakes_are_named(command, options, words):
    photograph().save("a.jpg")
    status, _, errors = command("restore", "a.jpg", "--psf", PSF, *options)
    assert status and words in errors
