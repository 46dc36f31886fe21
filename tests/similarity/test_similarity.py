import numpy as np
import oracles
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage

import deflou
from deflou import InputError
from deflou.similarity.neighbourhoods import Neighbourhoods
from deflou.similarity.tree import Tree
from deflou.wavelets import Wavelet

SCENE = deflou.simulate((112, 100), "gaussian:fwhm=1", noise_std=2).image


@given(st.integers(8, 700), st.integers(1, 14), st.integers(1, 6), st.booleans())
def test_the_tree_finds_what_brute_force_finds(n, d, k, paired):
    rng = np.random.default_rng(n)
    points, queries = rng.standard_t(2, (n, d)), rng.normal(size=(n if paired else 90, d))
    distances, numbers = Tree.of(points).nearest(Tree.of(queries), k, paired)
    assert_allclose(distances, oracles.kth_distances(queries, points, k, paired), 1e-4, 1e-6)
    assert_allclose(np.linalg.norm(points[numbers] - queries, axis=1), distances, 1e-4, 1e-6)


@pytest.mark.threaded
def test_estimates_approach_the_gaussian_closed_forms():
    rng = np.random.default_rng(0)
    p, q = rng.normal(0, 1, (20_000, 2)), rng.normal(0.5, 2, (9000, 2))
    entropy, kl = np.log(2 * np.pi * np.e), 2 * (np.log(2) + 1.25 / 8 - 0.5)
    found = (
        deflou.entropy(p),
        deflou.kl_divergence(p, q),
        deflou.cross_entropy(p, q),
        deflou.mutual_information(p[:, 0], 1e9 * p.sum(1)),
    )
    assert_allclose(found, [entropy, kl, entropy + kl, np.log(2) / 2], atol=0.04)


@given(st.floats(-200, 200))
def test_estimates_follow_the_unit(exponent):
    p, q = np.random.default_rng(0).normal(size=(2, 300, 3)) + 1e6
    unit = 10**exponent
    assert_allclose(deflou.kl_divergence(p * unit, q * unit), oracles.kl(p, q, 3), atol=1e-4)
    assert_allclose(deflou.entropy(p * unit) - deflou.entropy(p), 3 * np.log(unit), atol=1e-4)


def test_clusters_far_apart_keep_their_precision():
    p, q = np.random.default_rng(0).normal(size=(2, 400, 2)) + 1e9 * (np.arange(400) % 2)[:, None]
    assert_allclose(deflou.kl_divergence(p, q), oracles.kl(p, q, 3), atol=1e-4)


def test_integers_get_their_discrete_values():
    rng = np.random.default_rng(0)
    p, q = rng.integers(4, size=20_000, dtype=np.uint8), rng.integers(8, size=9000, dtype=np.uint8)
    found = (
        deflou.entropy(p),
        deflou.kl_divergence(p, q),
        deflou.mutual_information(p, p // 2),
        deflou.kl_divergence(p, p),
    )
    assert_allclose(found, [np.log(4), np.log(2), np.log(2), 0], atol=0.04)


@pytest.mark.parametrize(
    "p", [np.ones((3, 2)), np.full((9, 2), np.nan), np.ones((9, 3)), np.ones((9, 2, 2))]
)
def test_unusable_samples_are_refused(p):
    with pytest.raises(InputError):
        deflou.kl_divergence(p, np.ones((9, 2)))


def plain_neighbourhoods(image, level, way):
    """Haar coefficients by sums of boxes, at every place that is clear of the edges."""

    def coefficient(j, y, x):
        half = 2 ** (j - 1)
        y_signs, x_signs = (np.repeat([1, -1 if high else 1], half) for high in way)
        return (
            y_signs
            @ image[y - half + 1 : y + half + 1, x - half + 1 : x + half + 1]
            @ x_signs
            / 2**j
        )

    step, margin = 2 ** (level - 1), 2**level
    near = [(0, 0), (0, -step), (0, step), (-step, 0), (step, 0)]
    places = np.add(list(np.ndindex(*(n - 2 * margin for n in image.shape))), margin)
    return np.array(
        [
            [*(coefficient(level, y + a, x + b) for a, b in near), coefficient(level + 1, y, x) / 2]
            for y, x in places
        ]
    )


@pytest.mark.parametrize("shape", [(26, 25), (22, 29)])
def test_the_measure_is_equation_seven(shape):
    rng = np.random.default_rng(0)
    a, b, weights = rng.normal(size=(26, 25)), rng.standard_t(5, shape), (1, 0.3)
    wanted = [
        weight
        * np.mean(
            [
                oracles.kl(
                    *(plain_neighbourhoods(x, level, way) for x in (a, b)), 3, a.shape == shape
                )
                for way in ((0, 1), (1, 0), (1, 1))
            ]
        )
        for level, weight in enumerate(weights, 1)
    ]
    found = deflou.compare(a, b, measure="kl", weights=weights)
    assert_allclose(found.per_scale, wanted, atol=3e-3)
    assert_allclose(found.divergence, sum(wanted), atol=3e-3)


def test_the_filters_are_those_of_pywavelets():
    signal = np.random.default_rng(0).normal(size=64)
    ours = np.fft.irfft(np.fft.rfft(signal) * Wavelet("db3").gain(2, (1,), (64,), float))
    theirs = pywt.wavedec(signal, "db3", "periodization", 2)[1]
    assert min(abs(np.roll(ours, shift)[::4] - theirs).max() for shift in range(64)) < 1e-12


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"decimated": True, "wavelet": "db2"},
        {"neighbourhood": "wide", "k": 1},
        {"neighbourhood": "single"},
    ],
)
def test_the_divergence_is_zero_for_a_copy_and_grows_with_blur(options):
    flat = np.clip(SCENE, 100, 150).astype(np.uint8)
    assert deflou.compare(flat, flat, **options).divergence == 0
    mild, strong = (
        deflou.compare(SCENE, ndimage.gaussian_filter(SCENE, s), **options).divergence
        for s in (0.6, 2)
    )
    assert 0 < mild < strong


def test_the_map_shows_where_images_differ():
    other = SCENE.copy()
    other[20:50, 55:85] = ndimage.gaussian_filter(SCENE, 3)[20:50, 55:85] + np.random.default_rng(
        0
    ).normal(0, 25, (30, 30))
    y, x = np.unravel_index(deflou.compare(SCENE, other).map.argmax(), SCENE.shape)
    assert 20 <= y < 50 and 55 <= x < 85


def test_masked_pixels_and_channels():
    mask = np.zeros(SCENE.shape, bool)
    mask[30:60, 30:60] = True
    assert deflou.compare(SCENE, np.where(mask, 1e9, SCENE), mask=mask).divergence == 0
    blurred = ndimage.gaussian_filter(SCENE, 1)
    both = deflou.compare(np.dstack([SCENE, SCENE]), np.dstack([SCENE, blurred]), channel_axis=-1)
    assert_allclose(both.divergence, deflou.compare(SCENE, blurred).divergence / 2)


def test_subsampling_repeats_and_its_error_is_honest():
    blurred = ndimage.gaussian_filter(SCENE, 1)
    found = [deflou.compare(SCENE, blurred, points=400, rng=seed) for seed in (0, *range(20))]
    assert found[0].divergence == found[1].divergence
    assert 0.5 < np.std([x.divergence for x in found]) / found[0].error < 2


def test_the_two_alternative_measures():
    noise = np.random.default_rng(0).normal(size=SCENE.shape)
    entropy, information = (
        [
            deflou.compare(SCENE, SCENE + s * noise, measure=m, weights=[1]).divergence
            for s in (3, 6)
        ]
        for m in ("entropy", "information")
    )
    assert_allclose(entropy[1] - entropy[0], 6 * np.log(2), atol=0.02)
    assert information[0] > information[1] > 0


def test_retrieval_pairs_textures_with_their_like():
    rng, widths = np.random.default_rng(0), [(0.6, 0.6), (0.6, 2), (2, 0.6)] * 2
    images = [
        ndimage.gaussian_filter(rng.normal(size=(60 + i, 64)), w) for i, w in enumerate(widths)
    ]
    table = deflou.compare_all([*images, images[0]])
    assert_allclose(table, table.T)
    assert table[0, 6] == table[2, 2] == 0
    assert (table[:6, :6] + 99 * np.eye(6)).argmin(1).tolist() == [3, 4, 5, 0, 1, 2]


@pytest.mark.parametrize("kind", [Neighbourhoods(), Neighbourhoods(Wavelet("db2"), True, "square")])
def test_neighbourhoods_have_their_adjoint(kind):
    rng = np.random.default_rng(0)
    image = rng.normal(size=(48, 50))
    for level, way, band, parent in kind.sub_bands(image, 2):
        places = kind.places(level, image.shape, None, 50, rng)
        vectors = kind.vectors(level, band, parent, places)
        other = rng.normal(size=vectors.shape)
        assert_allclose(
            np.vdot(vectors, other),
            np.vdot(image, kind.adjoint(level, way, other, places, image.shape)),
        )
