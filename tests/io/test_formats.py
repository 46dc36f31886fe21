import imagecodecs
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.nddata import CCDData, VarianceUncertainty
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from deflou import InputError, read
from deflou.io import image_file, open_image
from deflou.io.units import step

VALUES = np.random.default_rng(0).integers(60_000, size=(20, 30), dtype=np.uint16)
BYTES = (VALUES >> 8).astype(np.uint8)


def scaled(path):
    hdu = fits.PrimaryHDU(VALUES.astype(float))
    hdu.scale("int32", bscale=0.5, bzero=100)
    hdu.writeto(path)


SAVERS = {
    "unsigned.fits": lambda p: fits.writeto(p, VALUES),
    "scaled.FIT": scaled,
    "zipped.fits.gz": lambda p: fits.writeto(p, VALUES),
    "degenerate.fits": lambda p: fits.writeto(p, VALUES[None, None]),
    "rice.fits.fz": lambda p: fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(VALUES)]).writeto(
        p
    ),
    "big-endian.tif": lambda p: tifffile.imwrite(p, VALUES, byteorder=">"),
    "tiled.tiff": lambda p: tifffile.imwrite(p, VALUES, compression="lzw", tile=(16, 16)),
    "white.tif": lambda p: tifffile.imwrite(p, ~VALUES, photometric="miniswhite"),
    "turned.tif": lambda p: tifffile.imwrite(p, np.rot90(VALUES), extratags=[(274, "H", 1, 6)]),
    "alpha.png": lambda p: p.write_bytes(imagecodecs.png_encode(np.dstack([VALUES, ~VALUES]))),
    "plain [1].npy": lambda p: np.save(p, VALUES),
    "one.npz": lambda p: np.savez(p, VALUES),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("small", [1 << 24, 0])
def test_every_way_to_save_gives_the_values_whole_or_in_parts(name, small, tmp_path, monkeypatch):
    monkeypatch.setattr(image_file, "_SMALL", small)
    SAVERS[name](tmp_path / name)
    assert_array_equal(read(tmp_path / name).data, VALUES)
    assert_array_equal(open_image(tmp_path / name).data[3:9, 5:30], VALUES[3:9, 5:])


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_cut_short_is_refused_by_name(name, tmp_path):
    SAVERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(InputError, match=f"cannot read .*{path.suffix}"):
        read(path)


def test_an_absurd_size_is_refused_from_the_header(tmp_path):
    header = fits.PrimaryHDU(VALUES).header
    header["NAXIS1"] = header["NAXIS2"] = 10**6
    header.tofile(tmp_path / "huge.fits")
    with pytest.raises(InputError, match="past the limit"):
        read(tmp_path / "huge.fits")


def test_several_images_are_listed_and_chosen(tmp_path):
    hdus = [fits.PrimaryHDU(), fits.ImageHDU(VALUES, name="G"), fits.ImageHDU(BYTES, name="R")]
    fits.HDUList(hdus).writeto(path := tmp_path / "two.fits")
    with pytest.raises(InputError, match=r"--hdu.*1 G.*2 R"):
        read(path)
    for found in (read(path, 2), read(path, "r"), read(f"{path}[2]")):
        assert_array_equal(found.data, BYTES)


def test_a_ccd_frame_brings_its_mask_and_uncertainty(tmp_path):
    CCDData(
        VALUES * 1.0, unit="adu", mask=BYTES < 9, uncertainty=VarianceUncertainty(BYTES * 1.0)
    ).write(tmp_path / "a.fits")
    found = read(tmp_path / "a.fits")
    assert found.unit == "adu"
    assert_array_equal([found.mask, found.uncertainty["variance"]], [BYTES < 9, BYTES])


def test_blank_unsigned_pixels_are_nan(tmp_path):
    hdu = fits.PrimaryHDU(VALUES)
    hdu.header["BLANK"] = int(VALUES[2, 3]) - 32768
    hdu.writeto(tmp_path / "a.fits")
    assert_array_equal(np.isnan(read(tmp_path / "a.fits").data), VALUES[2, 3] == VALUES)


@pytest.mark.parametrize("turn", [0, 25])
def test_the_beam_lies_along_its_position_angle(turn, tmp_path):
    cards = {
        "CTYPE1": "RA---SIN",
        "CTYPE2": "DEC--SIN",
        "CDELT1": -1e-3,
        "CDELT2": 1e-3,
        "CROTA2": turn,
    }
    header = fits.Header(cards | {"BMAJ": 6e-3, "BMIN": 3e-3, "BPA": 30.0})
    fits.writeto(tmp_path / "a.fits", VALUES, header)
    wcs, found = WCS(header), read(tmp_path / "a.fits")
    tip = wcs.pixel_to_world(0, 0).directional_offset_by(np.radians(30), np.radians(3e-3))
    x, y = wcs.world_to_pixel(tip)
    assert_allclose(
        [found.beam.profile((y, x)).item(), found.beam.ratio, found.steps["X"][0]],
        [0.5, 0.5, 3.6],
        1e-4,
    )


def test_colours_come_whole_and_upright(tmp_path):
    colour = np.dstack([VALUES, VALUES // 2, ~VALUES])
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(colour))
    assert_array_equal(read(tmp_path / "deep.png").data, colour)
    palette = Image.fromarray((colour >> 8).astype(np.uint8)).quantize(32)
    for name in ("palette.png", "palette.tif"):
        palette.save(tmp_path / name)
        assert_array_equal(read(tmp_path / name).data, palette.convert("RGB"))
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(BYTES)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    assert_allclose(read(tmp_path / "a.jpg").data.astype(int), BYTES, atol=3)


def test_a_stack_saved_plane_by_plane_is_one_volume(tmp_path):
    for plane in range(3):
        tifffile.imwrite(tmp_path / "a.tif", VALUES + plane, append=True)
    assert_array_equal(read(tmp_path / "a.tif").data, [VALUES, VALUES + 1, VALUES + 2])


@pytest.mark.parametrize(
    ("unit", "wanted"),
    [
        ("nm", (2e-3, "um")),
        ("\N{MICRO SIGN}m", (2, "um")),
        ("\\u00B5m", (2, "um")),
        ("Microns", (2, "um")),
        ("millisecond", (2e-3, "s")),
        ("min", (120, "s")),
        ("inch", (50_800, "um")),
        ("pixel", None),
        ("", None),
    ],
)
def test_units_are_read_as_formats_spell_them(unit, wanted):
    assert step(2, unit) == (wanted and pytest.approx(wanted))
