"""What `restore` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
from array_api_compat import is_dask_array

from deflou.core.arrays import Array, beside
from deflou.core.errors import require_count
from deflou.core.notebook import Shown
from deflou.evidence.scores import Selection
from deflou.psf import Grid
from deflou.psf.prepare import stacked
from deflou.restoration.cluster import LazyJob
from deflou.restoration.fit_check import check_fit
from deflou.restoration.job import Job
from deflou.restoration.model import Model
from deflou.restoration.piece import Layer
from deflou.restoration.source_table import require_blur, table_of
from deflou.similarity.findings import ResidualCheck

if TYPE_CHECKING:
    from astropy.table import Table


@dataclass(frozen=True, eq=False)
class Restoration(Shown):
    """A restored image. Arrays have the input's shape, unit and library; all but `image` are lazy.

    Attributes
    ----------
    image : ndarray
        The estimate. It is NaN in holes that are wider than the PSF.
    """

    image: Array
    job: Job = field(repr=False)
    _source: Job | LazyJob = field(repr=False)

    @classmethod
    def of(cls, job: Job) -> Restoration:
        """Carry out a job; one on a Dask array is only laid out."""
        source = LazyJob(job) if is_dask_array(job.image.pixels.data) else job
        return cls(_as_scene(source.assemble(Layer.IMAGE), job), job, source)

    @cached_property
    def std(self) -> Array:
        """The standard deviation of the estimate's error at each pixel."""
        return _as_scene(self._source.assemble(Layer.STD), self.job)

    @cached_property
    def residual(self) -> Array:
        """The data less the estimate blurred again; NaN where `mask` is set."""
        return _as_given(self._source.assemble(Layer.RESIDUAL), self.job)

    @cached_property
    def noise_std(self) -> Array:
        """The standard deviation of the noise at each pixel, as fitted."""
        return _as_given(self._source.assemble(Layer.NOISE_STD), self.job)

    @cached_property
    def mask(self) -> Array:
        """The pixels not taken at their value: masked, NaN, outlying, saturated or filled."""
        return _as_given(self._source.assemble(Layer.MASK), self.job)

    @cached_property
    def sources(self) -> Table:
        """The point sources, from the brightest down, as an astropy ``Table``.

        They are fitted to the data, whatever the prior, so their fluxes are not shrunk. The columns
        are ``y`` and ``x`` (and ``z``), as indices with whole numbers at the pixels' centres;
        ``flux``; the ``_std`` of each; ``width``, over the PSF's; ``masked``, if the core has a
        pixel in `mask`; and, where they apply, ``channel``, ``ra`` and ``dec``.
        """
        require_blur([plan.model.psf for plan in self.job.plans])
        unit = getattr(self.image, "unit", None)
        return table_of(self._source.rows(), self.job.image, unit)

    @property
    def model(self) -> Model:
        """The PSF, the noise and the prior as used, to save or to restore other images with."""
        return self.job.model

    @property
    def psf(self) -> Array:
        """The PSF as used, of unit sum with its origin at ``n // 2``.

        Channels with different PSFs have theirs stacked on a first axis.
        """
        psfs = [plan.model.psf for plan in self.job.plans]
        if all(psf is psfs[0] or np.array_equal(psf, psfs[0]) for psf in psfs):
            return psfs[0]
        return stacked(psfs)

    @property
    def psf_grid(self) -> Grid | None:
        """The PSFs over the field, if the first channel's varies; `psf` is then their mean."""
        return self.model.bands[0].grid

    @property
    def comparisons(self) -> tuple[tuple[Selection, ...], ...]:
        """For each channel, the comparison of noise models, then that of spectra, if any."""
        return tuple(plan.comparisons for plan in self.job.plans)

    @property
    def selection(self) -> Selection | None:
        """The first channel's last comparison; ``None`` for a constant image or a given model."""
        return self.comparisons[0][-1] if self.comparisons[0] else None

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the input, and what was found in it."""
        return self.job.notes

    def sample(self, count: int = 1) -> Array:
        """Draw images that the data allow as well as they do `image`.

        Measure anything on each draw, such as a flux in an aperture, to get its error bar.

        Parameters
        ----------
        count : int
            How many draws to make. The `rng` of `restore` decides them; calls repeat.

        Returns
        -------
        ndarray, shape (count, ...)

        Examples
        --------
        >>> import deflou
        >>> data = deflou.simulate((48, 48), "airy:fwhm=3")
        >>> deflou.restore(data.image, data.psf).sample(5).shape
        (5, 48, 48)
        """
        require_count("count", count)
        return _as_scene(self._source.samples(count), self.job)

    def check(self) -> ResidualCheck:
        """Look for structure left in the residual, with a p-value calibrated for this fit.

        Returns
        -------
        ResidualCheck

        Examples
        --------
        >>> import deflou
        >>> data = deflou.simulate((64, 64), "airy:fwhm=3", noise_std=3)
        >>> deflou.restore(data.image, data.psf).check().verdict
        'The residual is consistent with noise ...'
        """
        return check_fit(self.job)


def _as_scene(values: Array, job: Job) -> Array:
    """Do as `_as_given`, and divide by the exposure's unit."""
    given, unit = _as_given(values, job), job.image.exposure_unit
    return given if unit is None or job.image.unit is None else given / cast(Array, unit)


def _as_given(values: Array, job: Job) -> Array:
    """Put the values on the input's device, or give them its unit."""
    if job.image.device is not None:
        return beside(values, job.image.device)
    if job.image.unit is None or values.dtype == bool:
        return values
    return cast(Array, values << cast(Array, job.image.unit))
