import numpy as np
import pytest
from numpy.testing import assert_allclose

from deflou import InputError
from deflou.psf import Confocal, Grid, Widefield

SHAPE = (21, 40, 40)


def test_every_plane_of_a_widefield_psf_keeps_its_light():
    light = Widefield(1.4, 460, 65, 250).array((41, 600, 600)).sum((1, 2))
    assert len(light) > 40 and light.min() > 0.95 * light.max()


@pytest.mark.parametrize("kind", [Widefield, Confocal])
def test_a_sample_of_the_immersions_index_changes_nothing(kind):
    plain = kind(1.3, 500, 80, 200).over(SHAPE)
    deep = kind(1.3, 500, 80, 200, sample_index=1.515, depth=20_000).over(SHAPE)
    assert_allclose(deep, plain, atol=1e-4 * plain.max())


@pytest.mark.parametrize("kind", [Widefield, Confocal])
def test_a_watery_sample_dims_and_skews_the_psf_with_depth(kind):
    grid = kind(1.3, 500, 80, 400, sample_index=1.33).over(SHAPE)
    assert isinstance(grid, Grid) and grid.positions[0][[0, -1]].tolist() == [0, 20]
    peaks = [np.unravel_index(psf.argmax(), psf.shape) for psf in grid.nodes]
    assert all(peak == tuple(n // 2 for n in grid.mean.shape) for peak in peaks)
    assert (np.diff(grid.nodes.max((1, 2, 3))) < 0).all()
    # The outer rays come to their focus only when the lens has moved further in.
    plane, y, x = peaks[-1]
    axis = grid.nodes[-1][:, y, x]
    assert axis[plane + 4 :].sum() > 2 * axis[: plane - 3].sum()


def test_a_depth_needs_the_samples_index():
    with pytest.raises(InputError, match="sample_index"):
        Widefield(1.3, 500, 80, 200, depth=5000)
