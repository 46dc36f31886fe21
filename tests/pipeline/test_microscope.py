import numpy as np
import pytest
import tifffile
from instrument_files import ome, save_described
from numpy.testing import assert_allclose, assert_array_equal

import deflou
from deflou.pipeline.sources import Sources

STACK = np.random.default_rng(0).poisson(200, (2, 4, 20, 24)).astype(np.uint16)
QUICK = ("--prior", "gaussian", "--noise", "white")
VOXEL = 'PhysicalSizeX="0.1" PhysicalSizeY="0.1" PhysicalSizeZ="0.3"'


def save(lens='LensNA="1.2" Immersion="Water"', voxel=VOXEL, second='EmissionWavelength="600"'):
    pixels = (
        f'<Pixels DimensionOrder="XYZCT" Type="uint16" {voxel}'
        ' SizeX="24" SizeY="20" SizeZ="4" SizeC="2" SizeT="1">'
        '<Channel EmissionWavelength="460" ExcitationWavelength="405"/>'
        f'<Channel Name="red" {second}/><TiffData/></Pixels>'
    )
    body = f"<Instrument><Objective {lens}/></Instrument><Image>{pixels}</Image>"
    save_described("a.ome.tif", STACK, ome(body))


def test_each_channel_gets_the_psf_of_its_wavelength(command):
    save()
    assert command("restore", "a.ome.tif", "--psf", "confocal", *QUICK, "-o", "b.npy")[0] == 0
    optics = {"na": 1.2, "pixel": 100, "step": 300, "index": 1.333}
    psfs = [
        deflou.psf.Confocal(wavelength=460, excitation=405, **optics),
        deflou.psf.Confocal(wavelength=600, **optics),
    ]
    wanted = deflou.restore(STACK, psfs, prior="gaussian", noise="white", channel_axis=0)
    assert_array_equal(np.load("b.npy"), wanted.image)


def test_what_is_given_comes_before_the_file():
    save(second="")
    names = Sources(["widefield:na=1.1,sample_index=1.4", "none"]).open("a.ome.tif").psf_names
    formula = "widefield:na=1.1,wavelength=460,pixel=100,step=300,index=1.333,sample_index=1.4"
    assert names == [formula, "none"]


@pytest.mark.parametrize(
    ("stated", "psf", "words"),
    [
        ({"second": ""}, "widefield", "no emission wavelength for channel 1 (red)"),
        ({"lens": ""}, "widefield", "no numerical aperture"),
        ({"lens": 'LensNA="0.8"'}, "confocal", "give --psf confocal:index=..."),
        ({"voxel": ""}, "widefield", "widefield:pixel=...,step=..."),
        ({}, "widefield:wavelength=0.52", "in nanometres"),
    ],
)
def test_what_is_missing_is_named(command, stated, psf, words):
    save(**stated)
    status, _, errors = command("restore", "a.ome.tif", "--psf", psf, "-o", "b.tif")
    assert status == 2 and words in errors and "a.ome.tif" in errors


def test_oblong_pixels_get_a_psf_that_is_round_in_the_sample():
    save(voxel=VOXEL.replace('X="0.1"', 'X="0.04"').replace('Y="0.1"', 'Y="0.08"'))
    opened = Sources(["widefield"]).open("a.ome.tif")
    found = deflou.restore(
        STACK[0], opened.psfs()[0], psf_oversampling=opened.oversampling, prior="gaussian"
    ).psf
    plane = found[len(found) // 2] / found.max()
    y, x = np.array(plane.shape) // 2
    assert_allclose(plane[y + 1, x], plane[y, x + 2], atol=0.05)


def test_three_planes_without_named_axes_are_asked_about(command):
    tifffile.imwrite("a.tif", STACK[0, :3], photometric="minisblack")
    line = ("restore", "a.tif", "--psf", "gaussian:fwhm=2", *QUICK, "-o", "b.tif")
    assert "--channel-axis as 0, or as none" in command(*line)[2]
    assert command(*line, "--channel-axis", "none")[0] == 0
