import numpy as np
import pytest
from scipy import ndimage, stats

import deflou
from deflou import check_residual

SHAPE = (64, 64)
COLOUR = "coloured:width=0.15,floor=0.02"


def alarms(p_values):
    return int(np.sum(np.less(p_values, 0.05)))


@pytest.mark.parametrize("case", ["white", "coloured", "map", "large", "volume", "signal"])
def test_false_alarms_hold_their_rate(case):
    shape = {"large": (260, 250), "volume": (12, 30, 31), "signal": (3000,)}.get(case, SHAPE)
    noise = COLOUR if case == "coloured" else "white"
    std = np.linspace(1, 9, shape[-1]) * np.ones(shape) if case == "map" else 2.0
    draws = (
        deflou.simulate(shape, "gaussian:fwhm=1", scene=np.zeros(shape), noise=noise, rng=n).image
        for n in range(240)
    )
    count = alarms([check_residual(std * x, noise_std=std, noise=noise).p_value for x in draws])
    assert stats.binom.ppf(0.001, 240, 0.04) <= count <= stats.binom.isf(0.001, 240, 0.06)


def test_holes_and_an_unknown_level_raise_no_more_alarms():
    rng = np.random.default_rng(0)
    found = [
        check_residual(7 * rng.normal(size=SHAPE), mask=rng.random(SHAPE) < 0.2).p_value
        for _ in range(150)
    ]
    assert alarms(found) <= stats.binom.isf(0.001, 150, 0.05)


@pytest.mark.parametrize(
    ("prior", "scene"),
    [("gaussian", "powerlaw:slope=3,knee=0.02"), ("learned", "shapes"), ("sparse", "stars")],
)
def test_the_residual_of_a_right_fit_passes(prior, scene):
    draws = (
        deflou.simulate(
            SHAPE, "gaussian:fwhm=3", scene=scene, noise_std=5, photon_noise=scene == "stars", rng=n
        )
        for n in range(16)
    )
    found = [deflou.restore(x.image, x.psf, prior=prior).check().p_value for x in draws]
    assert alarms(found) <= stats.binom.isf(0.001, 16, 0.05)


@pytest.mark.parametrize("prior", ["gaussian", "learned"])
def test_a_hot_pixel_is_found_in_a_fit(prior):
    data = deflou.simulate(SHAPE, "gaussian:fwhm=4", noise_std=2)
    data.image[21, 40] += 24
    found = deflou.restore(
        np.stack([data.image[::-1, ::-1] * 0, data.image]), data.psf, prior=prior, channel_axis=0
    ).check()
    assert found.p_value < 1e-3
    assert abs(np.subtract(found.findings[0].position, (1, 21, 40))).max() <= 1


def test_a_finding_has_its_size_its_named_place_and_its_cause():
    data = deflou.simulate(SHAPE, "gaussian:fwhm=4", noise_std=2)
    data.image[21, 40] += 30
    frames = np.stack([data.image * 0, data.image])
    check = deflou.restore(frames, data.psf, channel_axis=0, prior="gaussian").check()
    assert "at channel=1, y=21, x=40" in check.verdict
    assert 7 < check.findings[0].over_noise < 17 and 0.8 < check.over_noise < 1.1


def test_the_verdict_tells_a_slight_misfit_from_a_ruinous_one():
    y, x = np.indices((64, 64)) - 31.7
    image = 1e4 * np.exp(-(y**2 / 3 + x**2 / 5)) + np.random.default_rng(0).normal(size=y.shape)
    slight, ruinous = (
        deflou.restore(image, psf, prior="sparse").check()
        for psf in ("gaussian:fwhm=3.1", "gaussian:fwhm=7")
    )
    assert slight.findings[0].over_light < 0.2
    assert 3 * slight.over_noise < ruinous.over_noise
    assert "PSF" in slight.verdict and "PSF" in ruinous.verdict


def test_a_faint_blob_is_found_with_its_place_and_scale():
    blob = np.zeros((128, 128))
    blob[90, 30] = -1
    blob = ndimage.gaussian_filter(blob, 3)
    residual = np.random.default_rng(0).normal(size=blob.shape) + 8 * blob / np.linalg.norm(blob)
    found = check_residual(residual, noise_std=1)
    assert stats.chi2.sf(np.sum(residual**2), residual.size) > 0.05 > 1e3 * found.p_value
    assert (found.findings[0].kind, found.findings[0].scale) == ("a dark spot", 3)
    assert abs(np.subtract(found.findings[0].position, (90, 30))).max() <= 2
    assert found.map[90, 30] < -5


def test_a_fine_pattern_is_found_by_its_neighbourhoods():
    residual = np.random.default_rng(0).normal(size=SHAPE)
    residual[30:34, 10:14] += 3 * (-1.0) ** np.indices((4, 4)).sum(0)
    assert check_residual(residual, noise_std=1).findings[0].kind == "a pattern unlike noise"
