"""The peers of `scenes`. Each is told the sky, the noise and the PSF, and is tuned on the truth.

A peer is a function of an exposure and one setting. It yields its estimate after each of the stages
at which it could be stopped.
"""

from collections.abc import Callable
from importlib.util import find_spec
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

_MOST_STEPS = 400


class Rival(NamedTuple):
    """`module` must be installed, and `ndims` are the dimensions that it takes."""

    estimates: Callable
    settings: tuple
    module: str = "scipy"
    ndims: tuple[int, ...] = (2, 3)


class Camera(NamedTuple):
    """A linear map from a scene to the data, and its adjoint."""

    forward: Callable
    adjoint: Callable


def richardson_lucy(seen, setting):
    """With a known background, read noise as a pedestal, and a scene beyond the frame's edges.

    It starts from the smoothed data. It cannot go below its background, which is the sky's level or
    the truth's darkest, as some scenes dip below their sky.
    """
    smoothing, darkest = setting
    sky = float(seen.truth.min()) if darkest else seen.sky
    shape = np.add(seen.image.shape, seen.psf.shape) - 1
    grid = [fft.next_fast_len(n, real=True) for n in shape]
    gain = fft.rfftn(np.float32(seen.psf), grid)
    frame = tuple(slice(n - 1, m) for n, m in zip(seen.psf.shape, shape, strict=True))

    def filtered(values, gain):
        return fft.irfftn(fft.rfftn(values, workers=-1) * gain, grid, workers=-1)

    def sent_back(values):
        padded = np.zeros(grid, np.float32)
        padded[frame] = values
        return filtered(padded, gain.conj())

    pedestal = seen.read**2
    light = ndimage.gaussian_filter(_mirrored(seen) - sky, smoothing).clip(0.1)
    start = np.pad(np.float32(light), [(0, n) for n in grid - shape], "edge")
    camera = Camera(lambda scene: filtered(scene, gain)[frame], sent_back)
    for scene in lucy_steps(camera, seen.image + pedestal, sky + pedestal, start):
        yield _unmirrored(scene[tuple(map(slice, shape))], seen) + sky


def lucy_steps(camera, counts, background, scene):
    """Yield the scene at some of Richardson-Lucy's steps."""
    counts = np.float32(counts).clip(0)
    coverage = camera.adjoint(np.ones_like(counts)).clip(1e-3)
    stops = np.rint(np.geomspace(1, _MOST_STEPS, 30))
    for step in range(1, _MOST_STEPS + 1):
        expected = camera.forward(scene) + background
        scene = scene * camera.adjoint(counts / expected).clip(0) / coverage
        if step in stops:
            yield scene


def total_variation(seen, weight):
    """deepinv's FISTA, on data in units of their typical noise."""
    import deepinv
    import torch

    noise = float(np.sqrt(seen.image.mean() + seen.read**2))
    data, psf = (torch.tensor(np.float32(x))[None, None] for x in (seen.image / noise, seen.psf))
    physics = deepinv.physics.Blur(psf, padding="valid", use_fft=True)
    prior = deepinv.optim.TVPrior(n_it_max=10)
    solver = deepinv.optim.FISTA(deepinv.optim.L2(), prior, weight, stepsize=1.0, max_iter=100)
    start = torch.tensor(np.float32(_mirrored(seen) / noise))[None, None]
    with torch.no_grad():
        yield noise * _unmirrored(solver(data, physics, init=(start, start))[0, 0].numpy(), seen)


def spitfire(seen, regularity):
    import torch
    from sdeconv.deconv import Spitfire

    image, psf = (torch.tensor(np.float32(x)) for x in (_mirrored(seen), seen.psf))
    torch.set_flush_denormal(True)  # which would slow it several times
    solver = Spitfire(psf, reg=1 - regularity)
    yield _unmirrored(solver(image).detach().numpy(), seen)


def starred(seen, strength):
    """Its channel of extended light, under starlets that are weighted by the noise."""
    from starred.deconvolution.deconvolution import setup_model
    from starred.deconvolution.loss import Loss
    from starred.deconvolution.parameters import ParametersDeconv
    from starred.optim.optimization import Optimizer
    from starred.utils.noise_utils import propagate_noise

    light = _mirrored(seen) - seen.sky
    side, scale = max(light.shape) | 1, light.max()
    psf = np.pad(seen.psf, (side - len(seen.psf)) // 2)
    square = np.pad(light, [(0, side - n) for n in light.shape], "reflect")
    variance = ndimage.gaussian_filter(square, 1).clip(0) + seen.sky + seen.read**2
    data, variance = square[None] / scale, variance[None] / scale**2
    model, start, upper, lower, fixed = setup_model(data, variance, psf[None], [], [], 1)
    fixed["kwargs_analytic"] = dict(start["kwargs_analytic"])
    parameters = ParametersDeconv(start, fixed, upper, lower)
    weights = propagate_noise(model, variance**0.5, start, method="SLIT", seed=0)[0]
    loss = Loss(data, model, parameters, variance, "l1_starlet", strength, strength, W=weights)
    found = Optimizer(loss, parameters, "adabelief").minimize(
        max_iterations=500, init_learning_rate=1e-2, progress_bar=False
    )[0]
    scene = np.asarray(model.getDeconvolved(parameters.args2kwargs(found), 0)[1])
    yield seen.sky + scale * _unmirrored(scene[tuple(map(slice, light.shape))], seen)


def _mirrored(seen):
    return np.pad(seen.image, [(n // 2, n // 2) for n in seen.psf.shape], "reflect")


def _unmirrored(values, seen):
    return values[tuple(slice(n // 2, -(n // 2)) for n in seen.psf.shape)]


_ALL = {
    "Richardson-Lucy": Rival(richardson_lucy, tuple(product((2, 30), (False, True)))),
    "deepinv, TV": Rival(total_variation, (0.03, 0.1, 0.3, 1), "deepinv", (2,)),
    "sdeconv, Spitfire": Rival(spitfire, (0.002, 0.01), "sdeconv"),
    "STARRED": Rival(starred, (0.3, 1), "starred", (2,)),
}
RIVALS = {name: rival for name, rival in _ALL.items() if find_spec(rival.module)}
