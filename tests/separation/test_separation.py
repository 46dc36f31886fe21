import numpy as np
import pytest
from astropy import units as u
from astropy.modeling.models import BlackBody
from numpy.testing import assert_allclose
from scipy import ndimage

import deflou
from deflou import InputError, separate
from deflou.mixing import Mixing

SKY = deflou.simulate_sky(128)
MATRIX = SKY.mixing.matrix


def errors(components):
    return ndimage.gaussian_filter(components - SKY.components, (0, 1, 1))[:, 8:-8, 8:-8].std(
        (1, 2)
    )


@pytest.fixture(scope="module")
def default():
    return separate(SKY.bands, SKY.psfs, SKY.mixing)


def test_compact_priors_beat_gaussian_ones(default):
    gaussian = separate(SKY.bands, SKY.psfs, MATRIX, priors="gaussian")
    assert (errors(default.components) < [0.9, 0.7, 0.95, 0.4] * errors(gaussian.components)).all()
    assert_allclose(default.noise_std, [40, 25, 15, 15, 30, 90], rtol=0.04)


def test_order_sign_and_unit_do_not_matter(default):
    change, units = np.eye(4)[:, [3, 0, 2, 1]] * [-1e-6, 1, 5, -1], np.geomspace(1e-9, 1e9, 6)
    found = separate((SKY.bands.T * units).T, SKY.psfs, units[:, None] * MATRIX @ change)
    assert found.priors == ("point (negative)", "diffuse", "learned", "compact (negative)")
    assert_allclose(
        errors(np.tensordot(change, found.components, 1)), errors(default.components), rtol=0.05
    )


def test_error_bars_cover_and_residuals_pass(default):
    error = default.components - SKY.components
    covered = 1.96 * default.std > abs(error.T - np.median(error, (1, 2))).T
    assert (covered.mean((1, 2)) > 0.89).all()
    assert (covered.mean((1, 2))[[0, 2]] < 0.99).all()
    assert min(check.p_value for check in default.check()) > 0.001


def test_masks_and_variance_maps_per_band(default):
    rng, variance = np.random.default_rng(0), np.ones(SKY.bands.shape)
    mask, bands = rng.random(SKY.bands.shape) < 0.05, SKY.bands.copy()
    variance[3, :, :40] = 17
    bands[3, :, :40] += rng.normal(0, 60, (128, 40))
    found = separate(np.where(mask, 1e9, bands), SKY.psfs, MATRIX, mask=mask, variance=variance)
    assert (errors(found.components) < 1.4 * errors(default.components)).all()


def test_more_components_than_bands():
    rng = np.random.default_rng(0)
    smooth = 300 * ndimage.gaussian_filter(rng.normal(size=(96, 96)), 5)
    points = 600.0 * (rng.random((96, 96)) < 0.003)
    data = deflou.simulate((96, 96), "gaussian:fwhm=2.5", scene=smooth + points)
    found = separate([data.image], data.psf, [[1, 1]], priors=["diffuse", "point"]).components
    assert np.std(found[0] - smooth) < 0.25 * smooth.std()
    assert np.std(found[1] - points) < 0.25 * points.std()


def test_a_spectral_index_is_fitted():
    mixing = Mixing(SKY.mixing.frequencies, ["cmb", "sz", "dust", "powerlaw:index=fit"])
    found = separate(SKY.bands, SKY.psfs, mixing, priors="gaussian")
    assert_allclose(found.mixing, MATRIX, rtol=0.2)
    assert "index of component 3 was fitted" in found.notes[0]


def test_the_laws_agree_with_astropy():
    bands = [30.0, 100.0, 353.0] * u.GHz
    cmb, dust = Mixing(bands.value, ["cmb", "dust:beta=1.5,temperature=20"], "MJy/sr").matrix.T
    kelvin = (1 * u.K).to_value(u.MJy / u.sr, u.thermodynamic_temperature(bands, 2.7255 * u.K))
    grey = BlackBody(20 * u.K)(bands).value * bands.value**1.5
    assert_allclose([cmb, dust], [kelvin, grey / grey[-1]], rtol=1e-5)
    assert_allclose(Mixing([0.1], ["cmb", "sz"], "K_RJ").matrix, [[1, -2]], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"mixing": MATRIX[:5]}, "6 bands"),
        ({"psfs": SKY.psfs[:5]}, "5 PSFs"),
        ({"bands": [*SKY.bands[:5], SKY.bands[5, 1:]]}, "one grid"),
        ({"mixing": MATRIX[:, [0, 1, 1]] * [1, 1, -2]}, "1 and 2 cannot be told apart"),
        ({"mixing": MATRIX * [1, 0, 1, 1]}, "in no band"),
        ({"priors": ["point"]}, "1 priors"),
    ],
)
def test_mistakes_name_their_cause(options, word):
    with pytest.raises(InputError, match=word):
        separate(**{"bands": SKY.bands, "psfs": SKY.psfs, "mixing": MATRIX} | options)
