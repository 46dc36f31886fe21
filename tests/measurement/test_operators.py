import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

from deflou.core.grid import Frame, forward
from deflou.measurement.operators import Blur, MixedBlur, Operator

SHAPES = [(11,), (6, 5), (4, 3, 6)]


def blur(shape, rng, margin=5):
    frame = Frame(shape, tuple(n + margin for n in shape))
    return Blur(rng.normal(size=(3, 4, 2)[: len(shape)]), frame)


def mixed(shape, rng):
    blurs = [blur(shape, rng) for _ in range(3)]
    return MixedBlur(blurs, rng.normal(size=(3, 2)), blurs[0].frame)


MAKERS = {Blur: blur, MixedBlur: mixed, "periodic": lambda shape, rng: blur(shape, rng, 0)}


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
