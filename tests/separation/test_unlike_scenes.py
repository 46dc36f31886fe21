"""Fluorophores and star fields, in the noise and with the errors that real bands have."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import deflou
from deflou import separate
from deflou.psf import Gaussian
from deflou.separation import power_fit
from deflou.simulation.scenes import cloud, fibres, shapes

DYES = np.array([[0.7, 0.25], [0.3, 0.75]])
COLOURS = np.array([[0.15, 0.04], [0.2, 0.16], [0.3, 0.3], [0.35, 0.5]])


def blurred(scenes, fwhm):
    return ndimage.gaussian_filter(scenes, fwhm / 2.3548, axes=(-2, -1))


def stained(rng, size=96):
    truth = np.array([fibres((size, size), rng), shapes((size, size), rng) / 4])
    return truth, rng.poisson(blurred(np.tensordot(DYES, truth, 1), 3)).astype(float)


def error(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2, (-2, -1)))


def test_fluorophores_come_out_better_than_by_unmixing_and_restoring():
    truth, bands = stained(np.random.default_rng(0))
    found = separate(bands, Gaussian(3), DYES)
    unmixed = np.tensordot(np.linalg.inv(DYES), bands, 1)
    restored = np.array([deflou.restore(x, Gaussian(3)).image for x in unmixed])
    assert found.priors == ("learned", "learned")
    ratios = error(found.components, truth) / error(restored, truth)
    assert ratios.prod() < 1 and ratios.max() < 1.05
    assert (np.mean(abs(found.components - truth) < 1.96 * found.std, (1, 2)) > 0.88).all()
    assert_allclose(found.noise_std, np.sqrt(bands.mean((1, 2))), rtol=0.05)
    assert_allclose(found.components.mean((1, 2)), truth.mean((1, 2)), rtol=0.02)


def test_the_learned_prior_can_be_named_and_finds_the_sign():
    truth, bands = stained(np.random.default_rng(1), 64)
    found = separate(bands, Gaussian(3), DYES * [-1, 1], priors=["learned", "diffuse"])
    field = separate(bands, Gaussian(3), DYES, priors="diffuse")
    assert found.priors == ("learned (negative)", "diffuse")
    assert tuple(str(selection.best.prior) for selection in found.selection) == found.priors
    assert error(-found.components[0], truth[0]) < 0.9 * error(field.components[0], truth[0])


@pytest.mark.parametrize("shape", [(2000,), (96, 96), (20, 32, 32)])
def test_gaussian_fields_stay_diffuse_in_uneven_noise(shape):
    rng = np.random.default_rng(0)
    scenes = np.tensordot(COLOURS, [40 * cloud(shape, rng, slope) for slope in (2.5, 3.5)], 1)
    variance = np.broadcast_to(np.geomspace(1, 30, shape[-1]), scenes.shape)
    bands = ndimage.gaussian_filter(scenes, 3 / 2.3548, axes=range(1, scenes.ndim))
    bands += np.sqrt(variance) * rng.normal(size=bands.shape)
    assert separate(bands, Gaussian(3), COLOURS, variance=variance).priors == ("diffuse",) * 2


def star_and_galaxy(rng):
    """The star lies between pixels, and resampling has smoothed the noise."""
    y, x = np.indices((64, 64))
    star = np.exp(-((y - 40.5) ** 2 + (x - 18.4) ** 2) / (2 * (4 / 2.3548) ** 2))
    galaxy = blurred(np.exp(-np.hypot(y - 42, x - 44) / 2.5), 4)
    noise = ndimage.gaussian_filter(rng.normal(size=(4, 64, 64)), (0, 0.5, 0.5))
    light = np.array([3000 * star, 1500 * galaxy])
    return light.sum((1, 2)), np.tensordot(COLOURS, light, 1) + noise / noise.std()


@pytest.mark.parametrize("priors", ["auto", ["point", "compact"]])
@pytest.mark.parametrize("off", [0, 0.03])
def test_a_bright_star_in_rough_colours_leaves_the_sky_quiet(off, priors):
    rng = np.random.default_rng(0)
    fluxes, bands = star_and_galaxy(rng)
    rough = COLOURS * (1 + off * rng.normal(size=COLOURS.shape))
    found = separate(bands, Gaussian(4), rough, priors=priors)
    sky = found.components[:, :20]
    assert (sky.std((1, 2)) < 2 * bands.sum(0)[:20].std()).all()
    assert_allclose(found.noise_std, 1, rtol=0.1)
    light = found.components - np.median(sky, (1, 2), keepdims=True)
    assert_allclose([light[0, 30:, :31].sum(), light[1, 22:, 29:].sum()], fluxes, rtol=0.1)


def test_an_error_in_the_colours_is_measured_and_allowed_for(monkeypatch):
    sky, rng = deflou.simulate_sky(128), np.random.default_rng(0)
    rough = sky.mixing.matrix * (1 + 0.05 * rng.choice([-1, 1], (6, 4)))
    found = separate(sky.bands, sky.psfs, rough)
    (note,) = (note for note in found.notes if "colours are off" in note)
    assert 2.5 < float(note.split("about ")[1].split("%")[0]) < 10
    assert_allclose(found.noise_std, [40, 25, 15, 15, 30, 90], rtol=0.04)
    monkeypatch.setattr(power_fit, "_LARGEST_MISFIT", 1e-12)
    trusting = separate(sky.bands, sky.psfs, rough)
    errors = [blurred(x.components - sky.components, 2.4).std((1, 2)) for x in (found, trusting)]
    assert np.prod(errors[0] / errors[1]) ** 0.25 < 0.9


@pytest.mark.filterwarnings("ignore::deflou.ConvergenceWarning")
def test_bands_without_noise_are_separated():
    truth, _ = stained(np.random.default_rng(0), 64)
    found = separate(blurred(np.tensordot(COLOURS, truth, 1), 3), Gaussian(3), COLOURS)
    assert (error(found.components, truth) < error(blurred(truth, 3), truth)).all()


@pytest.mark.parametrize("mixing", [DYES, COLOURS])
@pytest.mark.parametrize("together", [False, True])
def test_dyes_that_avoid_or_follow_each_other_are_no_error_of_the_colours(mixing, together):
    rng = np.random.default_rng(0)
    first, own = (shapes((96, 96), rng) for _ in range(2))
    second = 0.3 * own + (first if together else first.max() - first)
    truth = 4 * np.array([first, second])
    bands = rng.poisson(blurred(np.tensordot(mixing, truth, 1), 3)).astype(float)
    found = separate(bands, Gaussian(3), mixing)
    assert not any("are off" in note for note in found.notes)
    assert max(check.over_noise for check in found.check()) < 1.1


def test_bright_light_at_an_edge_biases_no_noise_level():
    rng = np.random.default_rng(0)
    truth = np.array([fibres((96, 96), rng) for _ in range(2)]) * np.geomspace(3, 0.02, 96) + 20
    bands = rng.poisson(blurred(np.tensordot(COLOURS, truth, 1), 3)).astype(float)
    assert_allclose(separate(bands, Gaussian(3), COLOURS).noise_std ** 2, bands.mean((1, 2)), 0.1)
