import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from deflou.calibration import defects
from deflou.calibration.patches import Patch
from deflou.measurement.pixels import Pixels


def marked(image):
    bad = Patch.whole(Pixels(image)).bad
    return np.zeros(image.shape, bool) if bad is None else bad


def glow(shape, rng):
    field = ndimage.gaussian_filter(rng.normal(size=shape), 6)
    return np.maximum(field / field.std() - 0.5, 0)


Y, X = np.indices((120, 130))
REGIONS = {
    "one row": Y == 0,
    "two columns": X > 127,
    "a turned border": X + 0.6 * Y < 50,
    "a gap inside": (abs(Y - 60) < 8) & (abs(X - 50) < 30),
}


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("level", [0, 300])
def test_a_filled_region_is_found_exactly(region, level):
    image = np.random.default_rng(0).normal(level, 3, Y.shape)
    image[REGIONS[region]] = 0
    assert_array_equal(marked(image), REGIONS[region])


@pytest.mark.parametrize("shape", [(4000,), (150, 160), (20, 90, 80)])
@pytest.mark.parametrize(("dark", "bright"), [(0, 0.3), (0, 300), (0.02, 5), (0.5, 5), (10, 100)])
def test_zeros_and_ties_among_counts_are_data(shape, dark, bright):
    rng = np.random.default_rng(0)
    counts = rng.poisson(dark + bright * glow(shape, rng) ** 3)
    assert not marked(counts.astype(np.uint16)).any()


def test_a_quiet_integer_background_is_data():
    rng = np.random.default_rng(0)
    image = np.round(200 * glow((100, 100), rng) ** 3 + rng.normal(10, 0.3, (100, 100)))
    assert not marked(image).any()


def test_blocks_find_what_the_whole_does(monkeypatch):
    rng = np.random.default_rng(0)
    image = np.minimum(100 * glow((120, 130), rng) + rng.normal(20, 2, (120, 130)), 150)
    image[REGIONS["a turned border"]] = 0
    wanted = defects.Defects(saturation=150, fill=0)
    assert defects.Defects.of(Pixels(image)) == wanted
    monkeypatch.setitem(defects._BLOCKS, 2, (32, 32))
    assert defects.Defects.of(Pixels(image)) == wanted
