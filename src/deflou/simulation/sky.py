"""A small microwave sky with a known truth, for the tutorial, the tests and the benchmarks."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, Seed
from deflou.core.errors import require_count
from deflou.mixing import Mixing
from deflou.psf import Gaussian
from deflou.simulation.scenes import cloud
from deflou.simulation.simulating import simulate

# The frequency in GHz, the beam's FWHM in pixels, and the noise per pixel in microkelvin.
_INSTRUMENT = (
    (40, 9.0, 40),
    (70, 6.0, 25),
    (100, 4.5, 15),
    (150, 3.2, 15),
    (220, 2.4, 30),
    (350, 2.0, 90),
)
_MARGIN = 24


@dataclass(frozen=True, eq=False)
class Sky:
    """Six `bands` in microkelvin, their `psfs` and `mixing`, and the true `components`."""

    bands: Array
    psfs: list[Gaussian]
    mixing: Mixing
    components: Array
    names: tuple[str, ...] = ("cmb", "clusters", "dust", "sources")


def simulate_sky(size: int = 256, *, rng: Seed = 0) -> Sky:
    """Observe the CMB, galaxy clusters, dust and radio sources from 40 to 350 GHz.

    Parameters
    ----------
    size : int
        The side of the square maps, in pixels.
    rng : int or Generator

    Returns
    -------
    Sky

    Examples
    --------
    >>> sky = simulate_sky(32)
    >>> sky.bands.shape, sky.components.shape
    ((6, 32, 32), (4, 32, 32))
    """
    require_count("size", size, 16)
    generator = np.random.default_rng(rng)
    shape = (size + 2 * _MARGIN,) * 2

    def scattered(density: float, faintest: float) -> Array:
        fluxes = faintest * generator.uniform(0.02, 1, shape) ** -0.7
        return fluxes * (generator.random(shape) < density)

    cmb = 90 * ndimage.gaussian_filter(cloud(shape, generator, 3.5), 3, mode="wrap")
    clusters = sum(ndimage.gaussian_filter(scattered(5e-4, 200 * w**2), w) for w in (1.3, 2.0, 3.0))
    dust = 150 * np.exp(0.5 * cloud(shape, generator, 3.0))
    components = np.array([cmb, clusters, dust, scattered(3e-3, 3000)])
    frequencies, widths, noises = zip(*_INSTRUMENT, strict=True)
    mixing = Mixing(frequencies, ["cmb", "sz", "dust", "powerlaw:index=0"])
    psfs = [*map(Gaussian, widths)]
    scenes = np.tensordot(mixing.matrix, components, 1)
    bands = [
        simulate(shape, psf, scene=scene, noise_std=noise, boundary="periodic", rng=generator).image
        for psf, scene, noise in zip(psfs, scenes, noises, strict=True)
    ]
    inside = np.s_[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    return Sky(np.array(bands)[inside].copy(), psfs, mixing, components[inside].copy())
