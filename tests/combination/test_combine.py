import re

import numpy as np
import pytest
from astropy.nddata import CCDData
from astropy.wcs import WCS
from numpy.testing import assert_allclose
from oracles import star_image, star_psf

import deflou
from deflou import InputError, combine

SHAPE = (96, 110)
_RNG = np.random.default_rng(0)
STARS = np.c_[
    -12 + 24 * np.indices((6, 7)).reshape(2, -1).T + _RNG.uniform(-6, 6, (42, 2)),
    10 ** _RNG.uniform(3.5, 5, 42),
]
SHIFTS = np.array([[0, 0], [3.3, -5.6], [-7.5, 2.2], [0.4, 9.9]])
WIDTHS = (2.6, 3.2, 4, 3)
PSFS = [star_psf(fwhm) for fwhm in WIDTHS]


def frame(number, scale=1, sky=100, degrees=0, stars=STARS, shape=SHAPE):
    middle = complex(*SHAPE) / 2
    at = (stars[:, 0] + 1j * stars[:, 1] - middle) * np.exp(1j * np.radians(degrees)) + middle
    places = np.c_[at.real, at.imag] + SHIFTS[number]
    light = star_image(shape, np.c_[places, stars[:, 2], np.full(len(at), WIDTHS[number])])
    return np.random.default_rng(number).poisson(scale * light + sky).astype(float)


FRAMES = [frame(number) for number in range(4)]


def stated(result):
    """The shifts and the scales in the notes."""
    found = (re.search(r"by \((.+), (.+)\) pixels, and has (\S+)", note) for note in result.notes)
    return np.array([match.groups() for match in found if match], float)


def measured(result, upsample=1):
    """Each inner star's error in place and in flux, over the errors that are stated."""
    inner = STARS[((STARS[:, :2] > 8) & (STARS[:, :2] < np.subtract(SHAPE, 8))).all(1)]
    table = result.sources
    places = (np.c_[table["y"], table["x"]] + 0.5) / upsample - 0.5
    rows = np.linalg.norm(places - inner[:, None, :2], axis=2).argmin(1)
    return abs(places[rows] - inner[:, :2]).max(), abs(table["flux"][rows] / inner[:, 2] - 1).max()


@pytest.mark.parametrize("upsample", [1, 2, 3])
def test_stars_keep_their_places_and_fluxes_on_the_first_frames_field(upsample):
    result = combine(FRAMES, PSFS, upsample=upsample)
    assert result.image.shape == tuple(upsample * n for n in SHAPE)
    assert_allclose(stated(result)[:, :2], SHIFTS[1:], atol=0.03)
    place, flux = measured(result, upsample)
    assert place < 0.08 and flux < 0.04
    assert abs(result.image.mean() / FRAMES[0].mean() - 1) < 0.02


def test_frames_may_differ_in_sky_scale_and_shape():
    tilt = np.linspace(0, 60, 120)
    frames = [FRAMES[0], frame(1, 0.4, 900), frame(2, 3, 20, shape=(80, 120)) + tilt, FRAMES[3]]
    result = combine(frames, PSFS)
    assert_allclose(stated(result)[:, 2], [0.4, 3, 1], 0.015)
    assert measured(result)[1] < 0.04 and abs(np.median(result.image) - 100) < 2


def test_the_coadd_has_the_noise_of_all_frames_and_beats_the_best_one():
    truth = deflou.simulate((128, 128), "none", noise_std=0).truth
    psfs = [f"gaussian:fwhm={fwhm}" for fwhm in WIDTHS]
    frames = [
        deflou.simulate(truth.shape, psf, scene=truth, noise_std=6, rng=n).image
        for n, psf in enumerate(psfs)
    ]
    result = combine(frames, psfs, shifts=np.zeros((4, 2)))
    assert_allclose(result.noise_std, 3, 0.06)
    alone = deflou.restore(frames[0], psfs[0]).image
    assert np.std(result.image - truth) < 0.95 * np.std(alone - truth)
    assert np.mean(abs(result.image - truth) < 2 * result.std) > 0.9 and not result.check().findings


def test_a_hole_or_a_satellite_in_one_frame_leaves_no_trace():
    frames = [x.copy() for x in FRAMES]
    frames[0][30:60, 40:70] = np.nan
    frames[1][70:73] += 400
    frames[2] = np.ma.masked_where(np.indices(SHAPE)[1] < 20, frames[2])
    frames[2].data[:, :20] = 1e6
    clean, result = (combine(x, PSFS, resolution=3).image for x in (FRAMES, frames))
    assert np.quantile(abs(result - clean) / np.sqrt(clean), 0.99) < 1.5


@pytest.mark.parametrize(("level", "loss"), [(np.inf, 0.01), (200_000, 0.03), (60_000, 0.03)])
def test_a_very_bright_star_misleads_no_match_and_keeps_its_flux(level, loss):
    stars = np.r_[STARS, [[48, 48, 3e7]]]
    result = combine([np.minimum(frame(n, stars=stars), level) for n in range(4)], PSFS)
    assert_allclose(stated(result), np.c_[SHIFTS[1:], np.ones(3)], atol=0.04)
    assert_allclose(result.sources["flux"][0], 3e7, loss)


def test_tiles_and_a_slight_turn_are_followed():
    rng = np.random.default_rng(1)
    stars = np.c_[rng.uniform(0, (60, 900), (90, 2)), np.full(90, 3e4)]
    frames = [frame(n, degrees=0.1 * n, stars=stars, shape=(60, 900)) for n in (0, 1)]
    assert combine(frames, PSFS[:2]).check().over_noise < 1.05


def on_sky(number, error=0.0, degrees=0):
    wcs, turn = WCS(naxis=2), np.radians(degrees)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [150, 2]
    wcs.wcs.crpix = 50 + SHIFTS[number, ::-1] + error
    wcs.wcs.cd = 1e-4 * np.array([[-np.cos(turn), np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    return CCDData(FRAMES[number], unit="adu", wcs=wcs)


def test_coordinates_are_a_start_and_reach_the_sources():
    result = combine([on_sky(0), on_sky(1, error=0.8)], PSFS[:2], upsample=2)
    assert_allclose(stated(result)[0, :2], SHIFTS[1], atol=0.03)
    assert result.image.unit == "adu"
    brightest = result.sources[0]
    x, y = on_sky(0).wcs.world_to_pixel_values(brightest["ra"], brightest["dec"])
    assert np.linalg.norm(STARS[:, :2] - (y, x), axis=1).min() < 0.05


OTHERS = np.c_[_RNG.uniform(0, 110, (30, 2)), STARS[:30, 2]]


@pytest.mark.parametrize(
    ("frames", "options", "words"),
    [
        ([FRAMES[0], frame(1, stars=OTHERS)], {}, "frame 1: no shift matches"),
        ([FRAMES[0], frame(1, degrees=25)], {}, "frame 1: .*rotated"),
        ([FRAMES[0], frame(1, degrees=1.5)], {}, "frame 1: it is rotated by -?1.[45]"),
        ([on_sky(0), on_sky(1, degrees=5)], {}, "rotated by -?5.00"),
        ([on_sky(0), on_sky(1, error=300)], {}, "does not overlap"),
        (FRAMES[:2], {"shifts": [[0, 0], [0, 200]]}, "does not overlap"),
        (FRAMES[:2], {"shifts": [[0, 0]]}, "shifts must"),
        (FRAMES[:2], {"upsample": 9}, "at most 4"),
        (FRAMES[:1], {}, "at least two"),
        (FRAMES[:3], {}, "2 PSFs for 3 frames"),
        ([FRAMES[0], np.ones(SHAPE)], {}, "frame 1: it is constant"),
        ([FRAMES[0], FRAMES[1][0]], {}, "frame 1: .*2-D"),
    ],
)
def test_frames_that_cannot_be_combined_get_the_reason(frames, options, words):
    with pytest.raises(InputError, match=words):
        combine(frames, PSFS[:2], **options)
