import os
import subprocess
import sys

import dask.array
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import deflou

PSF = "gaussian:fwhm=3"
IMAGE = deflou.simulate((32, 36), PSF, noise_std=2).image
COLOURS = np.dstack([IMAGE, IMAGE[::-1], 2 * IMAGE])


def restored(image, **options):
    return np.asarray(deflou.restore(image, PSF, prior="gaussian", **options).image)


class InAGraph:
    """As a tensor with gradients does, it refuses to become an array until it is detached."""

    requires_grad = True

    def __array__(self, *_, **__):
        raise RuntimeError("it requires a gradient")

    def detach(self):
        return IMAGE


def test_a_dask_masked_array_and_a_list_of_masked_arrays_keep_their_masks():
    masked = np.ma.masked_less(np.where(np.eye(32, 36), -999, IMAGE), -900)
    wanted = restored(masked)
    assert_allclose(restored(dask.array.from_array(masked, asarray=False)), wanted)
    assert_allclose(restored([masked], channel_axis=0)[0], wanted)


def test_a_tensor_is_taken_out_of_its_graph():
    assert_array_equal(restored(InAGraph()), restored(IMAGE))


@pytest.mark.parametrize("label", ["channel", "time", "C"])
def test_xarrays_labels_name_the_channels(label):
    labelled = xarray.DataArray(COLOURS, dims=("y", "x", label))
    assert_array_equal(restored(labelled), restored(COLOURS, channel_axis=2))


def test_the_other_verbs_take_xarray_too():
    labelled = xarray.DataArray(IMAGE, dims=("y", "x"))
    assert deflou.compare(labelled, IMAGE).divergence == deflou.compare(IMAGE, IMAGE).divergence
    assert deflou.check_residual(labelled).p_value == deflou.check_residual(IMAGE).p_value


@pytest.mark.parametrize(("image", "axis"), [(COLOURS, 2), (COLOURS.T, 0)])
def test_colours_are_not_taken_for_depth_unasked(image, axis):
    with pytest.raises(deflou.InputError, match=f"channel_axis as {axis}"):
        restored(image)
    assert restored(image, channel_axis=()).shape == image.shape


def test_compiled_code_runs_where_no_cache_can_be_written():
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    code = (
        "import deflou.evidence.circulant, deflou.similarity.gradient, deflou.similarity.reference;"
        "print(round(deflou.entropy([[0.0], [1.0], [3.0], [6.0]], k=1), 6))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | nowhere)
    assert float(printed) == pytest.approx(deflou.entropy([[0.0], [1], [3], [6]], k=1), abs=1e-6)
