"""A damaged file gives the right values or an error that names it, and never other values."""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.nddata import CCDData, StdDevUncertainty
from instrument_files import ome, ome_image, save_czi, save_described, save_lif, save_nd2
from numpy.testing import assert_array_equal
from PIL import Image

from deflou import InputError, read
from deflou.io import image_file

STACK = np.random.default_rng(0).poisson(200, (5, 2, 18, 24)).astype(np.uint16)
VOLUME = STACK[:, 0]
save_tiff = partial(tifffile.imwrite, photometric="minisblack")


def plane_by_plane(name):
    for plane in VOLUME:
        tifffile.imwrite(name, plane, append=True)


def by_libtiff(name):
    """It puts each page's tags after its pixels."""
    first, *others = map(Image.fromarray, VOLUME)
    first.save(name, save_all=True, append_images=others, compression="tiff_lzw")


def ccd_frame(name):
    plane = np.float32(VOLUME[0])
    CCDData(plane, unit="adu", uncertainty=StdDevUncertainty(plane**0.5)).write(name)


SCALED = {"axes": "ZCYX", "unit": "um", "spacing": 2}
SAVERS = {
    "plain.tif": lambda name: save_tiff(name, VOLUME, metadata=None),
    "shaped.tif": lambda name: save_tiff(name, STACK),
    "big.tif": lambda name: save_tiff(name, VOLUME, bigtiff=True, byteorder=">"),
    "strips.tif": lambda name: save_tiff(name, VOLUME, compression="zlib", rowsperstrip=4),
    "tiles.tif": lambda name: save_tiff(name, VOLUME, compression="lzw", tile=(16, 16)),
    "imagej.tif": lambda name: save_tiff(name, STACK, imagej=True, metadata=SCALED),
    "one-page.tif": lambda name: save_tiff(name, STACK, imagej=True, truncate=True),
    "a.ome.tif": lambda name: save_tiff(name, STACK, metadata={"axes": "ZCYX", "PhysicalSizeX": 2}),
    "appended.tif": plane_by_plane,
    "libtiff.tif": by_libtiff,
    "a.fits": ccd_frame,
    "a.fits.gz": ccd_frame,
    "a.fits.fz": lambda name: fits.CompImageHDU(VOLUME).writeto(name),
    "a.npy": lambda name: np.save(name, VOLUME),
    "a.npz": lambda name: np.savez_compressed(name, VOLUME),
    "a.png": lambda name: Image.fromarray(VOLUME[0]).save(name),
    "a.nd2": lambda name: save_nd2(name, STACK),
    "a.czi": lambda name: save_czi(name, STACK),
    "a.lif": lambda name: save_lif(name, STACK),
}


def contents(name):
    found = read(name)
    return found.axes, found.steps, found.data.tolist(), list(found.uncertainty)


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("small", [1 << 24, 0])
def test_a_file_cut_anywhere_is_refused_or_whole(name, small, monkeypatch):
    monkeypatch.setattr(image_file, "_SMALL", small)
    SAVERS[name](name)
    data, whole = Path(name).read_bytes(), contents(name)
    for size in (*range(1, len(data), len(data) // 41), len(data) - 20, len(data) - 1):
        Path(name).write_bytes(data[:size])
        try:
            assert contents(name) == whole, f"cut at {size} of {len(data)}"
        except InputError as error:
            assert str(error).startswith(f"cannot read {name}: ")


@pytest.mark.parametrize("small", [1 << 24, 0])
@pytest.mark.parametrize("kind", ["Tile", "Strip"])
@pytest.mark.parametrize("kept", [0, 50])
def test_a_short_tile_within_a_file_is_not_padded(kind, kept, small, monkeypatch):
    monkeypatch.setattr(image_file, "_SMALL", small)
    layout = {"tile": (16, 16)} if kind == "Tile" else {"rowsperstrip": 6}
    save_tiff("a.tif", VOLUME[0], compression="lzw", **layout)
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        counts = tiff.pages[0].tags[f"{kind}ByteCounts"]
        counts.overwrite((kept, *counts.value[1:]))
    with pytest.raises(InputError, match=r"cannot read a\.tif"):
        read("a.tif")


def test_a_fits_file_without_its_padding_opens():
    fits.writeto("a.fits", VOLUME)
    Path("a.fits").write_bytes(Path("a.fits").read_bytes()[: 2880 + VOLUME.nbytes])
    assert_array_equal(read("a.fits").data, VOLUME)


def test_a_wrong_gzip_checksum_is_refused():
    fits.writeto("a.fits", VOLUME)
    packed = bytearray(gzip.compress(Path("a.fits").read_bytes(), compresslevel=0))
    packed[4000] ^= 1
    Path("a.fits.gz").write_bytes(packed)
    with pytest.raises(InputError, match=r"a\.fits\.gz: CRC"):
        read("a.fits.gz")


def test_pixels_that_do_not_match_their_datasum_get_a_note():
    fits.writeto("a.fits", VOLUME, checksum=True)
    assert not read("a.fits").notes
    data = bytearray(Path("a.fits").read_bytes())
    data[4000] ^= 1
    Path("a.fits").write_bytes(data)
    assert "DATASUM" in read("a.fits").notes[0]


@pytest.mark.parametrize("small", [1 << 24, 0])
def test_a_missing_file_of_a_set_is_named(small, monkeypatch):
    monkeypatch.setattr(image_file, "_SMALL", small)
    for number, plane in enumerate(STACK[0]):
        save_described(f"{number}.ome.tif", plane, ome(ome_image(plane, [0, 1]), number))
    assert_array_equal(read("1.ome.tif").data, STACK[0])
    Path("0.ome.tif").unlink()
    with pytest.raises(InputError, match=r"1\.ome\.tif: .*missing, with the file 0\.ome\.tif"):
        read("1.ome.tif")
