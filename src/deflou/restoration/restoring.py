"""`restore`."""

from deflou.core.arrays import Seed
from deflou.core.choices import Boundary, DataTerm, NoiseName
from deflou.measurement.blurs import PsfsLike
from deflou.measurement.inputs import (
    ChannelAxis,
    ImageLike,
    checked_image,
    own_psf,
    require_no_colours,
)
from deflou.psf.prepare import Oversampling
from deflou.restoration.job import Job
from deflou.restoration.resolution import ResolutionLike
from deflou.restoration.result import Restoration
from deflou.restoration.settings import ModelLike, PriorLike, Settings
from deflou.spectra import Spectrum


def restore(
    image: ImageLike,
    psf: PsfsLike | None = None,
    *,
    prior: PriorLike = "auto",
    noise: NoiseName | Spectrum | str = "auto",
    model: ModelLike | None = None,
    resolution: ResolutionLike | None = None,
    boundary: Boundary = "unknown",
    mask: ImageLike | None = None,
    variance: ImageLike | None = None,
    std: ImageLike | None = None,
    inverse_variance: ImageLike | None = None,
    saturation: ImageLike | None = None,
    background: ImageLike | None = None,
    exposure: ImageLike | None = None,
    channel_axis: ChannelAxis = None,
    psf_oversampling: Oversampling = 1,
    data_term: DataTerm = "quadratic",
    max_memory: int | None = None,
    rng: Seed = 0,
) -> Restoration:
    """Undo blur and noise, with nothing to tune.

    Flux, position and unit are kept, and nothing is clipped.

    Parameters
    ----------
    image : array
        In 1-D, 2-D or 3-D; also a masked array, a ``Quantity``, a ``CCDData``, a Dask array (the
        result is then lazy) or an array on a GPU. NaN and infinite pixels are left out.
    psf : array, str, family, Grid, Stars or Transfer
        An array of any sum, size and centring; a family with its parameters
        (``"moffat:fwhm=3"``), or without, to have them fitted (``"gaussian"``); ``"stars"``,
        to build it from the image; ``"blind"``, for camera shake; ``"none"``, to denoise; or a
        `psf.Grid`, if it varies. Channels may have one each, in a list or a stack.
    prior : str, Spectrum or Prior
        ``"auto"``, which is ``"learned"``; ``"sparse"`` (stars, galaxies, spots),
        ``"fluorescence"``, ``"gaussian"`` (the best stationary model), ``"tv"``, ``"wavelet"``,
        ``"mixture"``; a spectrum; or a `Prior` of your own.
    noise : str or Spectrum
        ``"auto"``, ``"white"``, ``"coloured"``, ``"photon"``, or a spectrum.
    model : Model, str or Path, optional
        An earlier result's `model`, or the file that it was saved to, in place of `psf`, `prior`
        and `noise`. Nothing is fitted again.
    resolution : float or tuple of float, optional
        A FWHM in pixels, or one for each axis. Each point of the scene becomes a Gaussian of that
        width, and `std` follows. By default the result is as sharp as the data allow at each place.
    boundary : {"unknown", "periodic"}
        Whether light from outside the frame is blurred into it, or the blur wraps around.
    mask : array of bool, optional
        True at bad pixels, whose values have no effect. One plane serves a whole stack. Hot and
        dead pixels, cosmic rays and bad lines are found without it.
    variance, std, inverse_variance : array, optional
        One of them gives the noise at each pixel; its scale is checked against the data. Pixels
        where it is zero or not finite are left out.
    saturation : float or array, optional
        The level from which a pixel only says "at least this much". It is also found from the data,
        the integer type and a ``CCDData``'s ``SATURATE``; ``inf`` says that there is none.
    background, exposure : float or array, optional
        Known maps: the data are ``exposure * blur(scene) + background``, with noise. The result is
        the scene. Pixels without exposure are left out.
    channel_axis : int or tuple of int, optional
        Axes of colours, bands or times, along which nothing is blurred.
    psf_oversampling : float or tuple of float
        How many of the PSF's pixels span one of the image's.
    data_term : {"quadratic", "divergence", "entropy", "information"}
        A measure on wavelet neighbourhoods that takes a share of the misfit: the divergence between
        observed and predicted data, the residual's entropy, or their mutual information. Slow.
    max_memory : int, optional
        Bytes of working memory; a larger job is cut into overlapping tiles. By default 768 MiB,
        or 4 GiB where the PSF is too wide for such tiles.
    rng : int or Generator
        Decides every random draw.

    Returns
    -------
    Restoration

    Examples
    --------
    >>> import numpy as np
    >>> import deflou
    >>> scene = deflou.simulate((96, 96), "gaussian:fwhm=4", scene="shapes", noise_std=2)
    >>> result = deflou.restore(scene.image, scene.psf)
    >>> str(result.selection.best.prior)
    'learned'
    >>> bool(np.std(result.image - scene.truth) < 0.7 * np.std(scene.image - scene.truth))
    True
    """
    checked = checked_image(
        image,
        mask=mask,
        variance=variance,
        std=std,
        inverse_variance=inverse_variance,
        saturation=saturation,
        background=background,
        exposure=exposure,
        channel_axis=channel_axis,
    )
    if psf is None and model is None:
        psf = own_psf(image)
    if channel_axis is None:
        require_no_colours(checked, psf, "channel_axis", "()")
    settings = Settings(
        prior=prior,
        noise=noise,
        model=model,
        resolution=resolution,
        boundary=boundary,
        data_term=data_term,
        max_memory=max_memory,
        rng=rng,
    )
    return Restoration.of(Job.prepare(checked, psf, psf_oversampling, settings))
