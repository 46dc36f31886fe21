"""The manual's pictures of measuring, comparing, ranking and separating, for `pictures`."""

from dataclasses import dataclass

import numpy as np
import skimage.data
from scipy import ndimage
from skimage.restoration import richardson_lucy

import deflou
from deflou.report import gallery
from deflou.spectra import Gauss, Lorentz, White


def measuring():
    y, x = np.indices((96, 96))
    galaxy = np.exp(-np.hypot(y - 40, 1.5 * (x - 40)) / 4)
    scene = 200 + 200_000 * galaxy / galaxy.sum()
    scene[70, 65] += 6000
    data = deflou.simulate(
        scene.shape, "moffat:fwhm=3", scene=scene, photon_noise=True, boundary="periodic"
    )
    result = deflou.restore(data.image, data.psf)
    smooth = deflou.restore(data.image, data.psf, resolution=2).image
    views = {"observed": data.image, "restored": result.image, "resolution=2": smooth}
    return gallery([views | {"one draw": result.sample(1)[0]}])


def comparing():
    sharp = deflou.simulate((128, 128), "none", scene="fibres", noise_std=0).truth
    rng = np.random.default_rng(0)
    first = rng.normal(sharp, 2)
    others = {"shifted": np.roll(sharp, 30, axis=1), "blurred": ndimage.gaussian_filter(sharp, 2)}
    views = {"an image": first}
    for name, scene in others.items():
        other = rng.normal(scene, 2)
        views[f"{name}: divergence {deflou.compare(first, other).divergence:.1f}"] = other
    return gallery([views])


def residual():
    values = np.random.default_rng(1).normal(size=(128, 128))
    values[60:68, 20:28] += 0.9
    found = deflou.check_residual(values, noise_std=1)
    return gallery([{"a residual": values, "the check's map": found.map}], shared=False)


def models():
    views = {}
    for spectrum in (Gauss(0.06), Lorentz(0.06)):
        data = deflou.simulate((96, 96), "gaussian:fwhm=1.5", scene=spectrum, boundary="periodic")
        found = deflou.select_model(
            data.image, data.psf, priors=[Gauss(), Lorentz()], noises=[White()], boundary="periodic"
        )
        gauss, lorentz = found.probabilities.ravel()
        name = type(spectrum).__name__
        views[f"a {name} scene\nP(Gauss) = {gauss:.2f}\nP(Lorentz) = {lorentz:.2f}"] = data.image
    return gallery([views], shared=False)


def separation():
    sky = deflou.simulate_sky(128)
    found = deflou.separate(sky.bands, sky.psfs, sky.mixing)
    rows = [
        {f"{sky.mixing.frequencies[i]} GHz": sky.bands[i] for i in (0, 3, 4, 5)},
        {f"{name}, found": x for name, x in zip(sky.names, found.components, strict=True)},
        {f"{name}, true": x for name, x in zip(sky.names, sky.components, strict=True)},
    ]
    return gallery(rows, shared=False)


def scikit_image():
    """The scene is scikit-image's `camera` (Lav Varshney, CC0)."""
    scene, psf = skimage.data.camera()[60:284, 150:374].astype(float), np.ones((5, 5)) / 25
    data = deflou.simulate(scene.shape, psf, scene=scene, noise_std=2)
    lucy = richardson_lucy(data.image, psf, num_iter=30, clip=False)
    views = {"observed": data.image, "richardson_lucy, 30 steps": lucy}
    return gallery(
        [views | {"restore": deflou.restore(data.image, psf).image, "truth": data.truth}]
    )


@dataclass(frozen=True)
class Smooth(deflou.Prior):
    """The example of docs/how-to/own-prior.md."""

    weight: float = 10.0

    def posterior(self, operator, likelihood, rng):
        scene = operator.frame.extend(likelihood.data)
        step = 1 / (1 / likelihood.least_variance + 4 * scene.ndim * self.weight)
        for _ in range(100):
            pull = operator.adjoint(likelihood.gradient(operator.forward(scene)))
            scene = scene + step * (pull + self.weight * ndimage.laplace(scene, mode="wrap"))
        return deflou.Posterior(scene)


def own_prior():
    data = deflou.simulate((96, 96), "gaussian:fwhm=4", noise_std=2)
    own, usual = (deflou.restore(data.image, data.psf, prior=x).image for x in (Smooth(), "auto"))
    views = {"observed": data.image, "Smooth()": own, "the default prior": usual}
    return gallery([views | {"truth": data.truth}])


ANALYSIS_PICTURES = (measuring, comparing, residual, models, separation, scikit_image, own_prior)
