import sys

import numpy as np
import pytest
from instrument_files import save_czi, save_lif, save_nd2
from numpy.testing import assert_allclose, assert_array_equal

from deflou import InputError, read
from deflou.io import image_file, open_image

STACK = np.random.default_rng(0).poisson(200, (4, 2, 18, 24)).astype(np.uint16)
SAVERS = {"a.nd2": save_nd2, "a.czi": save_czi, "a.lif": save_lif}


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_gives_its_pixels_voxel_and_optics(name):
    SAVERS[name](name, STACK)
    found = read(name)
    assert found.axes == "CZYX"
    assert_array_equal(found.data, STACK.swapaxes(0, 1))
    assert_allclose([found.steps[letter].size for letter in "ZYX"], [0.3, 0.1, 0.1])
    assert (found.acquisition.na, found.acquisition.index) == (1.2, 1.333)
    channels = [(x.name, x.emission, x.colour) for x in found.acquisition.channels]
    assert channels == [("DAPI", 460, (0, 255, 0)), ("GFP", 510, (0, 255, 0))]


@pytest.mark.parametrize("name", SAVERS)
def test_a_large_file_is_read_in_parts(name, monkeypatch):
    monkeypatch.setattr(image_file, "_SMALL", 0)
    SAVERS[name](name, STACK)
    for index in (np.s_[1, 1:3, 2:15:3, 9:20], np.s_[:, 3, 5, 13:]):
        assert_array_equal(open_image(name).data[index], STACK.swapaxes(0, 1)[index])


@pytest.mark.parametrize("name", SAVERS)
def test_the_output_is_an_ome_tiff_with_a_psf_for_each_channel(command, name, tmp_path):
    SAVERS[name](name, STACK)
    (tmp_path / "out").mkdir()
    status, printed, _ = command("restore", name, "--psf", "widefield", "-o", "out", "--json")
    assert status == 0
    for emission in (460, 510):
        assert f"widefield:na=1.2,wavelength={emission},pixel=100,step=300,index=1.333" in printed
    found, given = read("out/a.ome.tif"), read(name)
    assert (found.axes, found.acquisition) == (given.axes, given.acquisition)
    assert_allclose([found.steps[letter].size for letter in "ZYX"], [0.3, 0.1, 0.1])


def test_nikons_excitation_is_the_line_that_was_on():
    save_nd2("a.nd2", STACK)
    assert [channel.excitation for channel in read("a.nd2").acquisition.channels] == [405, 488]


def test_an_acquisition_that_was_broken_off_is_refused():
    save_nd2("a.nd2", STACK, frames=3)
    save_czi("a.czi", STACK, without=(3, 1))
    for name in ("a.nd2", "a.czi"):
        with pytest.raises(InputError, match=f"cannot read {name}: some of its .* are missing"):
            read(name)


def test_a_scene_is_chosen_by_its_number():
    save_czi("a.czi", STACK, scenes=2)
    with pytest.raises(InputError, match=r"--hdu.*0, 1"):
        read("a.czi")
    assert_array_equal(read("a.czi[1]").data, STACK.swapaxes(0, 1) + 1)


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    save_lif("a.lif", STACK)
    monkeypatch.delitem(sys.modules, "deflou.io.leica", raising=False)
    monkeypatch.setitem(sys.modules, "liffile", None)
    with pytest.raises(InputError, match="needs liffile: install deflou's extra 'all'"):
        read("a.lif")
