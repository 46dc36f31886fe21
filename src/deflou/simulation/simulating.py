"""`simulate` and its result."""

from dataclasses import dataclass
from math import prod

import numpy as np

from deflou.core.arrays import Array, Seed, Shape, real_array
from deflou.core.choices import Boundary
from deflou.core.errors import InputError, require_choice
from deflou.core.grid import Frame, filtered, spectral_mean
from deflou.measurement.blurs import PsfLike, checked_psf
from deflou.measurement.inputs import is_periodic
from deflou.measurement.operators import blur_of
from deflou.psf import Grid
from deflou.simulation.scenes import SCENES
from deflou.spectra import SPECTRA, Spectrum, as_spectrum

LARGEST = 1 << 28  # pixels


@dataclass(frozen=True, eq=False)
class Simulation:
    """A blurred, noisy `image`, the sharp `truth`, and the `psf` as used."""

    image: Array
    truth: Array
    psf: Array


def simulate(
    shape: Shape,
    psf: PsfLike,
    *,
    scene: Array | Spectrum | str = "shapes",
    noise: Spectrum | str = "white",
    noise_std: float = 1.0,
    precisions: tuple[float, float] | None = None,
    photon_noise: bool = False,
    boundary: Boundary = "unknown",
    rng: Seed = 0,
) -> Simulation:
    """Observe a scene through a PSF, in noise.

    Parameters
    ----------
    shape : tuple of int
        Of the image, in 1-D, 2-D or 3-D.
    psf : array, str or family
        With all its parameters.
    scene : str, Spectrum or array
        ``"shapes"``, ``"stars"`` or ``"fibres"``; a spectrum, for a Gaussian field of mean zero;
        or a sharp image of this `shape`, which is mirrored beyond its edges.
    noise : str or Spectrum
        The spectrum of the Gaussian noise.
    noise_std : float
        Its standard deviation per pixel.
    precisions : (float, float), optional
        The paper's levels, which divide the object's and the noise's spectrum. They take the
        place of `noise_std`.
    photon_noise : bool
        Whether the blurred scene is the mean of Poisson counts.
    boundary : {"unknown", "periodic"}
        Whether light from outside the frame is blurred into it, or the blur wraps around.
    rng : int or Generator

    Returns
    -------
    Simulation

    Examples
    --------
    >>> data = simulate((64, 80), "moffat:fwhm=3", scene="stars", photon_noise=True)
    >>> data.image.shape, round(float(data.psf.sum()), 6)
    ((64, 80), 1.0)
    """
    shape = tuple(np.ravel(shape).tolist())
    if not (1 <= len(shape) <= 3 and min(shape) >= 2 and prod(shape) <= LARGEST):
        raise InputError(
            f"shape must have 1 to 3 sides of 2 or more, and at most {LARGEST} pixels; got {shape}"
        )
    if not 0 <= noise_std < np.inf or (precisions is not None and not min(precisions) > 0):
        raise InputError("noise_std must not be negative, and precisions must be positive")
    periodic = is_periodic(boundary)
    blur = checked_psf(psf, shape, 1, periodic, [])
    grid = blur if isinstance(blur, Grid) else None
    blur = blur if grid is None else grid.mean
    if not isinstance(blur, np.ndarray):
        raise InputError(
            f"a simulation needs every parameter of the PSF, such as 'gaussian:fwhm=3'; got {psf!s}"
        )
    generator = np.random.default_rng(rng)
    frame = Frame(shape, shape) if periodic else Frame.around(shape, blur.shape)
    truth = _scene(scene, frame, precisions[0] if precisions else 1.0, generator)
    image = blur_of(blur, grid, frame).forward(truth)
    if photon_noise:
        if truth.min() < 0:
            raise InputError("photon noise needs a scene without negative values")
        image = generator.poisson(np.maximum(image, 0)).astype(float)
    colour = as_spectrum(noise).on(shape)
    level = 1 / precisions[1] if precisions else noise_std**2 / spectral_mean(colour, shape)
    image = image + filtered(generator.normal(size=shape), np.sqrt(level * colour), shape)
    return Simulation(image, frame.crop(truth).copy(), blur)


def _scene(
    scene: Array | Spectrum | str, frame: Frame, precision: float, rng: np.random.Generator
) -> Array:
    if isinstance(scene, np.ndarray):
        if scene.shape != frame.shape or not np.isfinite(scene).all():
            raise InputError(
                f"the scene must be finite and of shape {frame.shape}, got {scene.shape}"
            )
        return np.pad(real_array(scene, "the scene").astype(float), frame.widths, "symmetric")
    if isinstance(scene, str):
        require_choice("scene", scene.partition(":")[0], [*SCENES, *SPECTRA])
        if scene in SCENES:
            return SCENES[scene](frame.grid, rng)
    power = as_spectrum(scene).on(frame.grid) / precision
    return filtered(rng.normal(size=frame.grid), np.sqrt(power), frame.grid)
