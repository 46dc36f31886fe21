"""The errors of a separation: the Gaussian posterior's, raised by those on a simulated sky."""

import numpy as np

from deflou.core.arrays import Array, Region
from deflou.core.grid import stretched, whole
from deflou.priors.light import std_by_light
from deflou.restoration.tiling import Tile
from deflou.separation.assembly import Separated
from deflou.separation.bands import Bands

_EDGE = 2  # halos, beyond which an edge adds nothing to the errors


def std_of(fit: Separated, seed: int) -> Array:
    """Return the standard deviation of each map at each pixel, in the scaled units."""
    mixture = fit.mixture
    if len(fit.textures) == len(fit.maps):
        return fit.learned_std
    std = _of_fields(fit, seed)
    if mixture.has_sources or not mixture.spectra.is_exact:
        _raise(std, fit, seed)
    std[[texture.number for texture in fit.textures]] = fit.learned_std
    return std


def _raise(std: Array, fit: Separated, seed: int) -> None:
    """Bring `std` up to the errors on simulated copies of the sample."""
    mixture = fit.mixture
    rng = np.random.default_rng(seed)
    trials = [_simulated(fit, region, rng) for region in fit.sample]
    found, errors = (np.concatenate(parts, 1) for parts in zip(*trials, strict=True))
    expected = np.concatenate([std[:, *region] for region in fit.sample], 1)
    seen = np.concatenate([~np.isnan(fit.maps[0][region]) for region in fit.sample])
    for m, component in enumerate(mixture.components):
        if component.has_sources:
            sign = component.sign
            by_light = std_by_light(sign * found[m], errors[m], seen, sign * fit.sources[m])
            std[m] = np.maximum(std[m], by_light)
        else:
            unexplained = max(np.mean((errors[m] ** 2 - expected[m] ** 2)[seen]), 0)
            std[m] = np.sqrt(std[m] ** 2 + unexplained)


def _of_fields(fit: Separated, seed: int) -> Array:
    """In even, complete bands the errors depend on the distance from the edges alone."""
    layout, mixture = fit.layout, fit.mixture
    stack = layout.stack

    def sampled(bands: Bands, region: Region) -> Array:
        rng = np.random.default_rng([seed, *(x.stop for x in region)])
        std = bands.system(mixture.spectra, mixture.mixing).std(rng)
        return bands.frame.crop(std[: len(fit.maps)])

    pairs = zip(stack.shape, layout.halos, strict=True)
    corner = whole(tuple(min(n, 2 * _EDGE * halo + 1) for n, halo in pairs))
    small = stack.cut(corner)
    if small.is_even and not stack.periodic and not np.isnan(fit.residual).any():
        return stretched(sampled(small, corner), stack.shape)

    def of_tile(tile: Tile) -> Array:
        return sampled(stack.cut(tile.outer), tile.outer)

    std = np.empty_like(fit.maps)
    for tile, part in layout.map(of_tile, "Error bars"):
        std[:, *tile.inner] = part[:, *tile.kept]
    return std


def _simulated(fit: Separated, region: Region, rng: np.random.Generator) -> tuple[Array, Array]:
    """Observe the sources of a region amid new fields, in colours that are as wrong as the data's.

    Return the sources that are found again, and the errors of the components.
    """
    mixture, bands = fit.mixture, fit.layout.stack.cut(region)
    frame, spectra = bands.frame, mixture.spectra
    system = bands.system(spectra, mixture.mixing)
    truth = bands.extend(fit.sources[:, *region]) + system.draw(system.prior[: len(fit.maps)], rng)
    wrong = 1 + spectra.misfit.colour**0.5 * rng.choice([-1, 1], mixture.mixing.shape)
    data = bands.operator(wrong * mixture.mixing).forward(truth)
    for band, likelihood in zip(data, bands.likelihoods(spectra), strict=True):
        band += likelihood.draw_noise(likelihood.data, rng)
    del system
    estimate = mixture.solve(bands, data)
    errors = frame.crop(estimate.maps[: len(truth)] - truth)
    errors -= errors.mean(tuple(range(1, errors.ndim)), keepdims=True)
    found = np.zeros_like(errors) if estimate.sources is None else frame.crop(estimate.sources)
    return found, errors
