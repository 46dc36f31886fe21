from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage

from deflou.points.records import Points
from deflou.points.stamps import Stamps


def gaussian(offsets, variance):
    return np.exp(-np.sum(offsets**2 / (2 * variance), -1)) / np.sqrt(2 * np.pi * variance).prod()


def lattice(ndim, radius=15):
    return np.moveaxis(np.indices((2 * radius + 1,) * ndim), 0, -1) - radius


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_a_moved_and_widened_image_and_its_derivatives_are_the_formulas(ndim):
    own, extra = np.array([4.0, 3, 3.5])[:ndim], np.array([0.3, 0, 0.6])[:ndim]
    place = np.array([0.4, -0.3, 0.1])[:ndim]
    stamps = Stamps(gaussian(lattice(ndim), own))
    points = replace(Points.at(place[None]), spread=np.diag(extra)[None])
    offsets, variance = stamps.offsets - place, own + extra
    image, slopes = gaussian(offsets, variance), (offsets / variance).T
    seconds = [slopes[a] * slopes[b] - (a == b) / variance[a] for a, b in stamps.pairs]
    wanted = image * np.array([np.ones(len(image)), *slopes, *seconds])
    assert_allclose(stamps.images(points, 2)[0], wanted, atol=0.005 * image.max())


def test_an_undersampled_psf_is_moved_without_aliasing():
    def moffat(offsets):
        return (1 + np.sum(offsets**2, -1) / 3.8) ** -3

    stamps, place = Stamps(moffat(lattice(2))), np.array([0.45, -0.3])
    image = stamps.images(Points.at(place[None]), 0)[0, 0]
    assert_allclose(image, moffat(stamps.offsets - place), atol=0.005)


@given(st.floats(5, 9), st.floats(5, 9), st.floats(-0.3, 0.5))
def test_pixels_keep_a_points_flux_and_centroid(y, x, variance):
    points = replace(Points.at(np.array([[y, x]]), 7.0), spread=variance * np.eye(2)[None])
    for image in (
        points.in_pixels((16, 17), False),
        points.as_gaussians(np.array([1.0, 0.9]), (16, 17), False),
    ):
        assert image.min() >= 0
        assert_allclose([image.sum(), *ndimage.center_of_mass(image)], [7, y, x], atol=1e-3)


def test_light_past_an_edge_wraps_only_in_a_periodic_image():
    points = Points.at(np.array([[-0.25]]), 8.0)
    assert_allclose(points.in_pixels((4,), True), [6, 0, 0, 2])
    assert_allclose(points.in_pixels((4,), False), [6, 0, 0, 0])
