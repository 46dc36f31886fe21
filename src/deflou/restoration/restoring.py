"""`restore` and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from array_api_compat import is_dask_array

from deflou.core.arrays import Array, Seed, beside
from deflou.core.errors import require_count
from deflou.core.notebook import Shown
from deflou.evidence.scores import Selection
from deflou.measurement.inputs import checked_image
from deflou.restoration.job import Job

if TYPE_CHECKING:
    from deflou.similarity.residual import ResidualCheck


@dataclass(frozen=True, eq=False)
class Restoration(Shown):
    """A restored image. Arrays have the input's shape and unit; all but `image` are lazy.

    Attributes
    ----------
    image : ndarray
        The estimate. It is NaN at bad pixels further from good ones than the PSF's radius.
    """

    image: Any
    job: Job = field(repr=False)

    @classmethod
    def of(cls, job: Job) -> "Restoration":
        return cls(_layer(job, "image"), job)

    @cached_property
    def std(self) -> Any:
        """The standard deviation of the estimate's error at each pixel."""
        return _layer(self.job, "std")

    @cached_property
    def residual(self) -> Any:
        """The data less the estimate blurred again; NaN where `mask` is set."""
        return _layer(self.job, "residual")

    @cached_property
    def noise_std(self) -> Any:
        """The standard deviation of the noise at each pixel, as fitted."""
        return _layer(self.job, "noise_std")

    @cached_property
    def mask(self) -> Any:
        """The pixels that were left out: masked, not finite, saturated, or in a constant border."""
        return _layer(self.job, "mask")

    @property
    def psf(self) -> Array:
        """The PSF as used, of unit sum with its origin at ``n // 2``.

        Channels with different PSFs have theirs stacked on a first axis.
        """
        psfs = [plan.psf for plan in self.job.plans]
        if all(psf is psfs[0] for psf in psfs):
            return psfs[0]
        size = np.max([psf.shape for psf in psfs], 0) | 1
        before = [size // 2 - np.array(psf.shape) // 2 for psf in psfs]
        return np.array(
            [np.pad(p, np.c_[b, size - b - p.shape]) for p, b in zip(psfs, before, strict=True)]
        )

    @property
    def comparisons(self) -> tuple[tuple[Selection, ...], ...]:
        """For each channel, the comparisons of noise models, spectra and priors, in that order."""
        return tuple(plan.comparisons for plan in self.job.plans)

    @property
    def selection(self) -> Selection | None:
        """The comparison that decided the first channel's prior; ``None`` for a constant image."""
        return self.comparisons[0][-1] if self.comparisons[0] else None

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the input, and what was found in it."""
        return self.job.notes

    def sample(self, count: int = 1) -> Any:
        """Draws from the posterior, on a new first axis; for Gaussian and sampled priors.

        Measure anything on each draw, such as a flux in an aperture, to get its error bar.
        """
        require_count("count", count)
        return np.stack([_layer(self.job, "sample", draw + 1) for draw in range(count)])

    def check(self) -> "ResidualCheck":
        """Look for structure left in the residual, with a p-value calibrated for this fit."""
        from deflou.restoration.fit_check import check_fit

        return check_fit(self.job)


def _layer(job: Job, name: str, draw: int = 0) -> Any:
    if is_dask_array(job.image.pixels.data):
        from deflou.restoration.cluster import lazy_layer

        return lazy_layer(job, name, draw)
    values = job.assemble(name, draw)
    if job.image.device is not None:
        return beside(values, job.image.device)
    return values if job.image.unit is None or name == "mask" else values << job.image.unit


def restore(
    image: Any,
    psf: Any,
    *,
    prior: Any = "auto",
    noise: Any = "auto",
    boundary: str = "unknown",
    mask: Any = None,
    variance: Any = None,
    std: Any = None,
    inverse_variance: Any = None,
    channel_axis: int | Sequence[int] | None = None,
    psf_oversampling: float | Sequence[float] = 1,
    data_term: str = "quadratic",
    max_memory: int | None = None,
    rng: Seed = 0,
) -> Restoration:
    """Undo blur and noise, with the models of scene and noise chosen from the data.

    Flux, position and unit are kept, and nothing is clipped.

    Parameters
    ----------
    image : array
        In 1-D, 2-D or 3-D; also a masked array, a ``Quantity``, a ``CCDData``, a Dask array (the
        result is then lazy) or an array on a GPU. NaN and infinite pixels are left out.
    psf : array, str, family or Transfer
        An array of any sum, size and centring; a family with its parameters
        (``"moffat:fwhm=3"``), or without, to have them fitted (``"gaussian"``); or ``"stars"``,
        to build it from the image. Channels may have one each, in a list or a stack.
    prior : str or Spectrum
        ``"auto"``, ``"learned"`` (edges and texture), ``"sparse"`` (stars, galaxies, spots),
        ``"fluorescence"``, ``"gaussian"`` (the best stationary model), ``"tv"``, ``"wavelet"``,
        ``"mixture"``, or a spectrum.
    noise : str or Spectrum
        ``"auto"``, ``"white"``, ``"coloured"``, ``"photon"``, or a spectrum.
    boundary : {"unknown", "periodic"}
        Whether light from outside the frame is blurred into it, or the blur wraps around.
    mask : array of bool, optional
        True at bad pixels, whose values have no effect.
    variance, std, inverse_variance : array, optional
        One of them gives the noise at each pixel; its scale is checked against the data. Pixels
        where it is zero or not finite are left out.
    channel_axis : int or tuple of int, optional
        Axes of colours, bands or times, along which nothing is blurred.
    psf_oversampling : float or tuple of float
        How many of the PSF's pixels span one of the image's.
    data_term : {"quadratic", "divergence"}
        Whether to add the wavelet divergence between observed and predicted data to the misfit.
    max_memory : int, optional
        Bytes of working memory, 768 MiB by default. A larger job is cut into overlapping tiles.
    rng : int or Generator

    Returns
    -------
    Restoration

    Examples
    --------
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
        channel_axis=channel_axis,
    )
    job = Job.prepare(
        checked,
        psf,
        prior=prior,
        noise=noise,
        data_term=data_term,
        boundary=boundary,
        psf_oversampling=psf_oversampling,
        max_memory=max_memory,
        rng=rng,
    )
    return Restoration.of(job)
