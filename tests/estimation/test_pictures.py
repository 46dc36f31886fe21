import re

import numpy as np
import pytest
from scipy import ndimage, signal

import deflou
from deflou import InputError
from deflou.estimation.shake import _likeliest
from deflou.psf import Defocus, Gaussian, Motion

SHARP = ndimage.gaussian_filter(deflou.simulate((200, 200), "none", noise_std=0).truth, 0.5)
HOOK = np.zeros((13, 13))
HOOK[3, 2:10] = HOOK[3:10, 10] = 1
HOOK = ndimage.gaussian_filter(HOOK, 0.4) / HOOK.sum()


def photographed(psf, scene=SHARP):
    radii = np.array(psf.shape) // 2
    light = signal.fftconvolve(np.pad(scene, np.c_[radii, radii], "reflect"), psf, "valid")
    return np.random.default_rng(0).normal(light, 0.004 * np.ptp(scene))


def likeness(one, other):
    """The correlation at the best shift, to which a blind kernel is only known."""
    one, other = (ndimage.gaussian_filter(np.pad(x, 4), 0.8) for x in (one, other))
    return signal.correlate(one, other).max() / np.linalg.norm(one) / np.linalg.norm(other)


def test_a_shake_is_found_and_not_its_mirror_image():
    found = deflou.restore(photographed(HOOK), "blind").psf
    assert likeness(found, HOOK) > 0.95 > 0.8 > likeness(found, HOOK[::-1, ::-1])
    assert found.min() >= 0
    assert abs(np.array(ndimage.center_of_mass(found)) - len(found) // 2).max() < 0.6


@pytest.mark.parametrize("rival", [np.ones((1, 1)), HOOK.T[::-1], Motion(11, 35).array((50, 50))])
def test_the_spectrum_tells_the_true_shake_from_a_search_gone_astray(rival):
    assert _likeliest([rival, HOOK], photographed(HOOK)) is HOOK


def test_the_lines_of_a_scene_are_not_taken_for_a_long_shake():
    board = 50.0 + 150 * ((np.indices((192, 192)) // 23).sum(0) % 2)
    found = deflou.restore(photographed(HOOK, board), "blind")
    assert likeness(found.psf, HOOK) > 0.8
    assert found.image.std() < 1.2 * board.std()


def test_colours_share_one_shake_despite_a_hole():
    picture = np.stack([photographed(HOOK, x) for x in (SHARP, SHARP**0.5, 0 * SHARP + 1)], -1)
    picture[60:80, 90:130] = np.nan
    found = deflou.restore(picture, "blind", channel_axis=-1).psf
    assert found.ndim == 2 and likeness(found, HOOK) > 0.93


@pytest.mark.parametrize("psf", ["blind", "gaussian", "defocus", "motion"])
def test_a_sharp_picture_is_not_sharpened(psf):
    sharp = deflou.simulate((160, 160), "none", noise_std=1)
    assert deflou.restore(sharp.image, psf).psf.max() > 0.99


@pytest.mark.parametrize("shape", [(48, 48), (50, 300), (128, 128)])
def test_noise_has_no_shake(shape):
    assert deflou.restore(np.random.default_rng(0).normal(size=shape), "blind").psf.max() > 0.5


@pytest.mark.parametrize("shape", [(64,), (12, 12), (2, 300), (50, 50, 50)])
def test_only_a_picture_of_some_size_has_a_shake(shape):
    with pytest.raises(InputError, match="2-D picture of at least 48"):
        deflou.restore(np.random.default_rng(0).normal(size=shape), "blind")


@pytest.mark.parametrize("true", [Gaussian(4.5), Defocus(7), Motion(11, 35), Motion(8, -70)])
def test_a_family_is_fitted_to_edges_within_the_error_that_it_states(true):
    name = type(true).__name__.lower()
    note = deflou.restore(photographed(true.array((50, 50))), name).notes[0]
    size, stated = map(float, re.search(r"=([\d.]+).*about (\d+)%", note).groups())
    assert abs(size / next(iter(true.parameters.values())) - 1) < stated / 100 <= 0.2
    if name == "motion":
        assert abs(float(re.search(r"angle=(-?[\d.]+\d)", note)[1]) - true.angle) < 3


@pytest.mark.parametrize(("excess", "is_thinned"), [(0, False), (0.7, True)])
def test_a_kernel_is_thinned_only_if_it_is_too_thick(excess, is_thinned):
    given = ndimage.gaussian_filter(np.pad(HOOK, 2), excess)
    result = deflou.restore(photographed(HOOK), given)
    assert any("thicker" in note for note in result.notes) == is_thinned
    assert abs(result.psf.max() / HOOK.max() - 1) < 0.25
