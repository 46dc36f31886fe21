import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from instrument_files import URN, ome, ome_image, save_described, save_micromanager
from numpy.testing import assert_allclose, assert_array_equal

from deflou import InputError, read
from deflou.io.acquisition import Acquisition, Channel

STACK = np.random.default_rng(0).poisson(200, (4, 20, 24)).astype(np.uint16)
PLANE = STACK[0]
QUICK = ("--psf", "gaussian:fwhm=2", "--prior", "gaussian", "--noise", "white")


def save_imagej(lines, values=STACK):
    text = "\n".join(["ImageJ=1.54f", "images=4", *lines.split(), ""])
    save_described("a.tif", values, text, resolution=(10, 5), resolutionunit=1)


def sizes(file):
    return {letter: round(step.size, 9) for letter, step in file.steps.items()}


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        ("slices=4 unit=micron", {"X": 0.1, "Y": 0.2, "Z": 1}),
        ("slices=4 unit=\\u00B5m yunit=nm zunit=mm spacing=2", {"X": 0.1, "Y": 2e-4, "Z": 2000}),
        ("frames=4 unit=mm finterval=50 tunit=ms", {"X": 100, "Y": 200, "T": 0.05}),
        ("slices=4 unit=inch", {}),
        ("slices=4", {}),
    ],
)
def test_imagej_scales_are_read_and_written(command, lines, wanted):
    save_imagej(lines)
    assert command("restore", "a.tif", *QUICK, "-o", "b.tif")[0] == 0
    assert sizes(read("a.tif")) == wanted
    assert sizes(read("b.tif")) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        ("cf=0 c0=-32768 c1=1", STACK - 32768.0),
        ("cf=1 c0=1 c1=2 c2=0.5", 1 + 2.0 * STACK + 0.5 * STACK**2.0),
        ("cf=5 c0=2 c1=0.5", 2 * STACK**0.5),
        ("cf=0 c0=-200 c1=1 zeroclip=true", np.maximum(STACK - 200.0, 0)),
    ],
)
def test_imagej_values_are_calibrated(lines, wanted):
    save_imagej(f"slices=4 vunit=photons {lines}")
    assert_allclose(read("a.tif").data, wanted, rtol=1e-6)
    assert read("a.tif").unit == "photons"


def test_an_unknown_calibration_is_refused():
    save_imagej("slices=4 cf=99 c0=1")
    with pytest.raises(InputError, match="32-bit"):
        read("a.tif")


def test_imagej_keeps_its_info_labels_and_colours(command):
    tables = [np.outer(colour, range(256)).astype(np.uint8) for colour in ((0, 1, 1), (1, 0, 1))]
    stated = {"LUTs": tables, "Labels": ["DAPI", "GFP"] * 2, "mode": "composite"}
    metadata = stated | {"axes": "ZCYX", "Info": "Stain = Hoechst 5 \N{MICRO SIGN}M"}
    tifffile.imwrite("a.tif", STACK.reshape(2, 2, 20, 24), imagej=True, metadata=metadata)
    for name in ("b.tif", "b.ome.tif", "b.zarr", "b.fits"):
        assert command("restore", "a.tif", *QUICK, "-o", name)[0] == 0
        wanted = (Channel("DAPI", (0, 255, 255)), Channel("GFP", (255, 0, 255)))
        assert read(name).acquisition.channels == wanted
    with tifffile.TiffFile("b.tif") as tiff:
        for key, value in stated.items():
            assert_array_equal(tiff.imagej_metadata[key], value)
    for name in ("b.tif", "b.ome.tif", "b.zarr"):
        assert read(name).description.startswith(metadata["Info"])


def test_ome_output_keeps_the_channels_in_the_schemas_own_fields(command):
    channels = {"Name": ["<DAPI> & é", "GFP"], "Color": [65535, 16711935]}
    channels |= {"EmissionWavelength": [0.461, 0.509], "EmissionWavelengthUnit": ["µm"] * 2}
    stated = {"axes": "TCYX", "Channel": channels, "TimeIncrement": 50, "TimeIncrementUnit": "ms"}
    stated |= {"PhysicalSizeX": 80, "PhysicalSizeXUnit": "nm"}
    tifffile.imwrite("a.ome.tif", STACK.reshape(2, 2, 20, 24), metadata=stated)
    assert command("restore", "a.ome.tif", *QUICK, "-o", "b.ome.tif")[0] == 0
    pixels = tifffile.xml2dict(tifffile.tiffcomment("b.ome.tif"))["OME"]["Image"]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["TimeIncrement"]) == pytest.approx((0.08, 0.05))
    found = [(x["Name"], x["EmissionWavelength"], x["Color"]) for x in pixels["Channel"]]
    assert found == [("<DAPI> & é", 461, 65535), ("GFP", 509, 16711935)]


def test_the_objective_is_the_one_that_was_used():
    lenses = '<Objective ID="a" LensNA="0.3"/><Objective ID="b" LensNA="1.3" Immersion="Glycerol"/>'
    image = ome_image(PLANE, [0]).replace("<Pixels", '<ObjectiveSettings ID="b"/><Pixels')
    save_described("0.ome.tif", PLANE, ome(f"<Instrument>{lenses}</Instrument>{image}"))
    assert read("0.ome.tif").acquisition == Acquisition(1.3, 1.46)


def test_a_companion_layout_opens_by_any_of_its_files_and_is_restored_once(command):
    pointer = f'<BinaryOnly MetadataFile="set.companion.ome" UUID="{URN}9"/>'
    Path("set.companion.ome").write_text(ome(ome_image(PLANE, [0, 1]), 9))
    for number in (0, 1):
        save_described(f"{number}.ome.tif", STACK[number], ome(pointer, number))
    for name in ("set.companion.ome", "0.ome.tif", "1.ome.tif"):
        assert_array_equal(read(name).data, STACK[:2])
        assert (read(name).axes, sizes(read(name))) == ("CYX", {"X": 0.1})
    printed = command("restore", ".", *QUICK, "-o", "out", "--json")[1]
    assert [entry["written"] for entry in json.loads(printed)] == [["out/0.ome.tif"]]
    assert command("restore", "0.ome.tif", *QUICK, "-o", "1.ome.tif", "--overwrite")[0] == 2
    Path("set.companion.ome").unlink()
    with pytest.raises(InputError, match=r"set\.companion\.ome, which belongs to it, is missing"):
        read("0.ome.tif")


def test_each_position_of_micromanager_opens_by_its_own_file():
    images = ome_image(PLANE, [0]) + ome_image(PLANE, [1])
    for number in (0, 1):
        save_micromanager(f"{number}.ome.tif", STACK[number], ome(images, number))
    with tifffile.TiffFile("1.ome.tif") as tiff:
        assert tiff.is_mmstack
    assert_array_equal(read("0.ome.tif").data, STACK[0])
    for _ in ("beside the other", "alone"):
        assert_array_equal(read("1.ome.tif").data, STACK[1])
        assert sizes(read("1.ome.tif")) == {"X": 0.2}
        Path("0.ome.tif").unlink(missing_ok=True)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"metadata": None}])
def test_a_white_stack_becomes_brightness(options):
    tifffile.imwrite("a.tif", ~STACK, photometric="miniswhite", **options)
    assert_array_equal(read("a.tif").data, STACK)


def test_a_fourth_plane_is_data_unless_it_is_plainly_opacity():
    tifffile.imwrite("a.tif", STACK, photometric="rgb", planarconfig="separate")
    assert_array_equal(read("a.tif").data, STACK)
    opaque = np.dstack([*STACK[:3], np.full_like(PLANE, 65535)])
    tifffile.imwrite("b.tif", opaque, photometric="rgb")
    assert_array_equal(read("b.tif").data, opaque[..., :3])


@pytest.mark.parametrize(
    ("count", "unit", "wanted"), [(1e5, "centimeter", {"X": 0.1, "Y": 0.1}), (300, "inch", {})]
)
def test_a_plain_resolution_is_a_pixel_size_unless_it_is_a_printers(count, unit, wanted):
    tifffile.imwrite("a.tif", PLANE, resolution=(count, count), resolutionunit=unit)
    assert sizes(read("a.tif")) == wanted
