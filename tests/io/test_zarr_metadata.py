import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from deflou import read

STACK = np.random.default_rng(0).poisson(200, (2, 20, 24)).astype(np.uint16)
QUICK = ("--psf", "gaussian:fwhm=2", "--prior", "gaussian", "--noise", "white")
KEY = "coordinateTransformations"
YX = [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
AXES = [{"name": "stain", "type": "channel"}, *YX]
SCALE = {"type": "scale", "scale": [1, 200, 100]}
SHIFT = {"type": "translation", "translation": [0, 5000, 8000]}


def save(image, path="a.zarr", **others):
    group = zarr.open_group(path, mode="w")
    group.create_array("0", data=STACK)
    group.attrs["ome"] = {"multiscales": [image], **others}


def level(*transformations):
    return {"datasets": [{"path": "0", KEY: list(transformations)}]}


def placement(file):
    return [*(file.steps[a].size for a in "YX"), *(file.origin[a] for a in "YX")]


@pytest.mark.parametrize(
    ("axis", "letter"),
    [
        ({"name": "stain", "type": "channel"}, "C"),
        ({"name": "z", "type": "time"}, "T"),
        ({"name": "depth", "type": "space"}, "Z"),
        ({"name": "angle", "type": "view"}, "P"),
        ("c", "C"),
    ],
)
def test_an_axis_is_known_by_its_type(axis, letter):
    save({"axes": [axis, *YX], **level(SCALE)})
    assert read("a.zarr").axes == f"{letter}YX"


@pytest.mark.parametrize("output", ["b.zarr", "b.tif", "b.ome.tif", "b.fits"])
def test_the_outer_scale_and_the_translation_reach_the_output(command, output):
    outer = {KEY: [{"type": "scale", "scale": [1, 2, 3]}]}
    omero = {"channels": [{"label": name, "color": "00FF00"} for name in ("DAPI", "GFP")]}
    save({"axes": AXES, **level(SCALE, SHIFT), **outer}, omero=omero)
    assert command("restore", "a.zarr", *QUICK, "-o", output)[0] == 0
    for found in map(read, ("a.zarr", output)):
        assert_allclose(placement(found), [0.4, 0.3, 10, 24])
        assert [channel.name for channel in found.acquisition.channels] == ["DAPI", "GFP"]


def test_version_0_6_names_its_coordinate_system():
    systems = [{"name": "atlas", "axes": YX}, {"name": "sample", "axes": AXES}]
    both = {"type": "sequence", "transformations": [SCALE, SHIFT], "output": {"name": "sample"}}
    save({"coordinateSystems": systems, **level(both)})
    assert read("a.zarr").axes == "CYX"
    assert_allclose(placement(read("a.zarr")), [0.2, 0.1, 5, 8])


def test_the_only_image_of_a_converted_file_needs_no_name():
    zarr.open_group("a.zarr", mode="w").attrs["ome"] = {"bioformats2raw.layout": 3}
    save({"axes": AXES, **level(SCALE)}, "a.zarr/0")
    assert_array_equal(read("a.zarr").data, STACK)


def test_a_hyperstack_is_written_in_the_order_of_ome_zarr_with_its_voxel(command):
    stated = {"axes": "ZCYX", "unit": "um", "spacing": 0.3}
    stack = np.stack([STACK, STACK[::-1], STACK + 9])
    tifffile.imwrite("a.tif", stack, imagej=True, resolution=(5, 10), metadata=stated)
    for name in ("b.zarr", "b.npy"):
        assert command("restore", "a.tif", *QUICK, "-o", name)[0] == 0
    group = zarr.open_group("b.zarr", mode="r")
    image = group.attrs["ome"]["multiscales"][0]
    assert [axis["name"] for axis in image["axes"]] == list("czyx")
    assert_allclose(image["datasets"][0][KEY][0]["scale"], [1, 0.3, 0.1, 0.2])
    assert_array_equal(group["0"], np.load("b.npy").swapaxes(0, 1))
