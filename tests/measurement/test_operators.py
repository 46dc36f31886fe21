import weakref
from dataclasses import replace

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

from deflou.core.grid import Frame, forward
from deflou.measurement.operators import (
    Blur,
    MixedBlur,
    Operator,
    SampledBlurs,
    VaryingBlur,
    blur_of,
)
from deflou.psf import Grid

SHAPES = [(11,), (6, 5), (4, 3, 6)]


def blur(shape, rng, margin=5):
    frame = Frame(shape, tuple(n + margin for n in shape))
    return Blur(rng.normal(size=(3, 4, 2)[: len(shape)]), frame)


def mixed(shape, rng):
    blurs = [blur(shape, rng) for _ in range(3)]
    return MixedBlur(blurs, rng.normal(size=(3, 2)), blurs[0].frame)


def varying(shape, rng):
    one, counts = blur(shape, rng), (3, 2, 1)[: len(shape)]
    psfs = one.psf * rng.uniform(0.2, 2, (*counts, *one.psf.shape))
    grid = Grid(psfs, [np.sort(rng.uniform(-1, n, k)) for n, k in zip(shape, counts, strict=True)])
    return blur_of(grid.mean, grid, one.frame)


def sampled(shape, rng):
    frame = Frame((4, shape[-1]), (8, 2 * shape[-1]))
    return SampledBlurs(rng.normal(size=(3, 3, 5)), np.full(3, 1 / 3), frame)


MAKERS = {
    Blur: blur,
    MixedBlur: mixed,
    VaryingBlur: varying,
    SampledBlurs: sampled,
    "periodic": lambda shape, rng: blur(shape, rng, 0),
}


def scene_for(operator, rng, dtype=float):
    components = (2,) if isinstance(operator, MixedBlur) else ()
    return rng.normal(size=(*components, *operator.frame.grid)).astype(dtype)


def test_every_operator_is_tested_here():
    own = {kind for kind in Operator.__subclasses__() if kind.__module__.startswith("deflou")}
    assert own <= set(MAKERS)


@pytest.mark.parametrize("make", MAKERS.values())
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-4), (np.float64, 1e-11)])
def test_the_adjoint_passes_the_dot_test(make, shape, dtype, rtol):
    rng = np.random.default_rng(0)
    operator = make(shape, rng)
    x = scene_for(operator, rng, dtype)
    image = operator.forward(x)
    y = rng.normal(size=image.shape).astype(dtype)
    assert image.dtype == operator.adjoint(y).dtype == dtype
    assert_allclose(np.vdot(image, y), np.vdot(x, operator.adjoint(y)), rtol)


@pytest.mark.parametrize("make", MAKERS.values())
def test_the_shortcuts_and_the_magnitude_agree_with_the_matrix(make):
    rng = np.random.default_rng(0)
    operator = make((6, 5), rng)
    x = scene_for(operator, rng)
    y = operator.forward(x)
    assert_allclose(operator.from_modes(forward(x, 2)), y, atol=1e-12)
    assert_allclose(operator.to_modes(y), forward(operator.adjoint(y), 2), atol=1e-10)
    basis = np.eye(x.size).reshape(-1, *x.shape)
    matrix, absolute = ([o.forward(e) for e in basis] for o in (operator, operator.magnitude()))
    assert_allclose(absolute, np.abs(matrix), atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("side", [1, 2, 3, 14])
@pytest.mark.parametrize("margin", [0, 3])
def test_a_blur_is_the_dense_convolution_cropped(shape, side, margin):
    rng = np.random.default_rng(0)
    frame = Frame(shape, tuple(n + margin for n in shape))
    psf, x = rng.random((side,) * len(shape)), rng.normal(size=frame.grid)
    dense = (oracles.blur_matrix(psf, frame.grid) @ x.ravel()).reshape(frame.grid)
    start = margin // 2
    inside = tuple(slice(start, start + n) for n in shape)
    assert_allclose(Blur(psf, frame).forward(x), dense[inside], atol=1e-9)


def test_a_point_spreads_by_the_blend_of_the_psfs_at_its_own_place():
    rng = np.random.default_rng(0)
    psfs = rng.random((2, 3, 3, 3))
    grid, frame = Grid(psfs, [[1, 9], [0, 4, 12]]), Frame((11, 13), (17, 19))
    blends = {
        (3, 6): 0.75 * (0.75 * psfs[0, 1] + 0.25 * psfs[0, 2])
        + 0.25 * (0.75 * psfs[1, 1] + 0.25 * psfs[1, 2]),
        (9, 1): 0.75 * psfs[1, 0] + 0.25 * psfs[1, 1],
    }
    for (y, x), blend in blends.items():
        scene = np.zeros(frame.shape)
        scene[y, x] = 1
        image = blur_of(grid.mean, grid, frame).forward(frame.pad(scene))
        assert_allclose(image[y - 1 : y + 2, x - 1 : x + 2], blend, atol=1e-12)
        assert_allclose(grid.at(np.array([[y, x]]))[0], blend)
        part = grid.cut((slice(2, 10), slice(1, 7)))
        assert_allclose(part.at(np.array([[y - 2, x - 1]]))[0], blend)


@pytest.mark.parametrize("make", MAKERS.values())
@pytest.mark.parametrize("is_positive", [False, True])
def test_an_operator_is_freed_without_the_garbage_collector(make, is_positive):
    operator = make((6, 5), np.random.default_rng(0))
    operator = replace(operator.magnitude()) if is_positive else operator
    operator.magnitude()
    watcher = weakref.ref(operator)
    del operator
    assert watcher() is None


def test_sampled_blurs_are_dense_convolutions_thinned():
    rng = np.random.default_rng(0)
    operator = sampled((5,), rng)
    scene = rng.normal(size=operator.frame.grid)
    for kernel, frame in zip(operator.kernels, operator.forward(scene), strict=True):
        dense = (oracles.blur_matrix(kernel, scene.shape) @ scene.ravel()).reshape(scene.shape)
        assert_allclose(frame, dense[::2, ::2], atol=1e-12)
