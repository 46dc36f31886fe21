import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import deflou
from deflou.core.gains import transfer
from deflou.psf import Airy, Confocal, Gaussian, Moffat, Transfer, Widefield, from_stars
from deflou.psf.prepare import prepare


def bell(size, sigma=1.7):
    line = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / sigma) ** 2)
    return np.outer(line, line) / line.sum() ** 2


def change(psf, wanted, oversampling=1):
    notes = []
    used = prepare(psf, (64, 64), oversampling, False, notes)
    return abs(transfer(used, (64, 64)) - transfer(wanted / wanted.sum(), (64, 64))).max(), notes


WIDE = bell(41)
FORMS = {
    "counts": (WIDE * 1e6).round().astype(">u2"),
    "even": np.pad(WIDE * 2, (1, 0)),
    "even, one short": np.pad(WIDE, (0, 1)),
    "even, between": bell(40),
    "wrapped": np.fft.ifftshift(WIDE),
    "off centre": np.roll(WIDE, (9, -11), (0, 1)),
    "pedestal": 1e5 * WIDE + np.random.default_rng(0).normal(100, 4, WIDE.shape),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_write_a_psf_gives_one_blur_and_a_note(form):
    error, notes = change(FORMS[form], WIDE)
    assert error < 0.01 and notes


def test_a_psf_larger_than_the_image_is_cut():
    assert change(bell(301), WIDE)[0] < 1e-9


@pytest.mark.parametrize("factor", [2, 3.7])
def test_an_oversampled_psf_is_binned(factor):
    assert (
        change(bell(121, factor * np.sqrt(1.7**2 - (1 - factor**-2) / 12)), WIDE, factor)[0] < 0.003
    )


def test_a_complex_transfer_function_keeps_its_shift():
    psf = np.roll(np.pad(WIDE, 2), 3, 1)
    gains = np.fft.fft2(np.fft.ifftshift(psf))
    for given in (
        Transfer(gains),
        Transfer(np.fft.fftshift(gains), centred=True),
        Transfer(gains[:, :23], shape=psf.shape),
    ):
        assert change(given, psf)[0] < 1e-9


@pytest.mark.parametrize(
    "psf",
    [
        np.ones((15, 15)),
        Moffat(4, 1.3).array((12, 12)),
        1.3 * WIDE - 0.3 * bell(41, 3),
        np.diag(np.r_[np.zeros(5), np.ones(10)]),
    ],
)
def test_a_good_psf_is_left_alone(psf):
    assert change(psf, psf)[0] < 1e-9


@pytest.mark.parametrize("kind", [Gaussian, Moffat, Airy])
def test_families_have_their_stated_width(kind):
    psf = kind(8).array((99, 99))
    centre = len(psf) // 2
    assert_allclose(psf[centre, centre + 4] / psf[centre, centre], 0.5, rtol=1e-3)


def test_a_low_aperture_widefield_psf_is_the_airy_pattern():
    psf = Widefield(na=0.3, wavelength=500, pixel=100).array((41, 41))
    assert_allclose(psf, Airy(0.5145 * 500 / 0.3 / 100).array((41, 41)), atol=0.015 * psf.max())


def test_only_the_confocal_psf_sections():
    wide, confocal = (
        kind(1.2, 500, 80, 200).array((11, 64, 64)).sum((1, 2)) for kind in (Widefield, Confocal)
    )
    assert wide[4] > 0.8 * wide[10] and confocal[4] < 0.1 * confocal[10]


def test_a_psf_is_built_from_stars():
    rng, scene = np.random.default_rng(0), np.zeros((256, 256))
    for y, x in np.ndindex(5, 5):
        scene[28 + 50 * y + rng.integers(5), 28 + 50 * x + rng.integers(5)] = rng.uniform(2e4, 1e5)
    image = ndimage.convolve(scene, WIDE) + rng.normal(50, 3, scene.shape)
    assert change(from_stars(image), WIDE)[0] < 0.02
    assert deflou.restore(image, "stars").image.max() > 5 * image.max()
    with pytest.raises(deflou.InputError):
        from_stars(rng.normal(size=(64, 64)))
