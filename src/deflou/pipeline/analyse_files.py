"""Rank models of a file, compare two files, and check one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import deflou
from deflou import report
from deflou.checking.residuals import check_image
from deflou.core.arrays import Array, result_type
from deflou.core.choices import Boundary, Measure, Method, Neighbourhood
from deflou.core.errors import InputError
from deflou.evidence.scores import Selection
from deflou.io import ImageFile, read
from deflou.io.image_file import require_size
from deflou.io.units import same_unit
from deflou.measurement.blurs import psf_per_band
from deflou.measurement.inputs import checked_image
from deflou.measurement.pixels import loaded
from deflou.pipeline.opened import Opened, grey
from deflou.pipeline.outcome import Outcome
from deflou.pipeline.outputs import Outputs
from deflou.pipeline.provenance import short_name
from deflou.pipeline.restore_files import Restorer
from deflou.pipeline.sources import Sources
from deflou.restoration.fit_check import check_fit
from deflou.similarity.findings import ResidualCheck


@dataclass(frozen=True, kw_only=True)
class FileSelector:
    """How to rank, as for `select_model`."""

    sources: Sources
    priors: Sequence[str] | None
    noises: Sequence[str] | None
    method: Method
    boundary: Boundary
    mean: float | None
    seed: int

    def run(self, name: str, outputs: Outputs) -> Outcome:
        """Rank models on each channel; or, given several PSFs for one channel, the PSFs."""
        outputs.claim([], [name, *self.sources.names])
        with self.sources.naming(name):
            opened = self.sources.open(name)
            require_size(opened.file.data.shape, 1 << 26)
            bands = opened.image.bands
            rivals = len(self.sources.psfs) > 1 and len(bands) == 1
            selections = [self._rank_psfs(opened)] if rivals else self._rank_models(opened)
        notes = [*opened.notes, *(note for selection in selections for note in selection.notes)]
        outcome = Outcome(notes, [selection.summary() for selection in selections])
        return outputs.finish(
            outcome,
            lambda: report.selection_page(
                short_name(name), bands[0].read().data, outcome.comparisons
            ),
        )

    def _rank_psfs(self, opened: Opened) -> Selection:
        values = opened.image.bands[0].read()
        found = deflou.select_psf(
            values.data,
            opened.psfs(),
            mask=values.bad,
            saturation=values.saturation,
            boundary=self.boundary,
            psf_oversampling=opened.oversampling,
            rng=self.seed,
        )
        short = [short_name(name) for name in self.sources.psfs]
        distinct = short if len(set(short)) == len(short) else self.sources.psfs
        pairs = zip(distinct, found.priors, strict=True)
        names = (given if isinstance(fitted, str) else fitted for given, fitted in pairs)
        return replace(found, priors=tuple(names))

    def _rank_models(self, opened: Opened) -> list[Selection]:
        bands = opened.image.bands
        psfs = psf_per_band(opened.psf(), opened.image)
        selections = []
        for number, (band, psf) in enumerate(zip(bands, psfs, strict=True)):
            assert psf is not None
            values = band.read()
            found = deflou.select_model(
                values.data,
                psf,
                priors=self.priors,
                noises=self.noises,
                boundary=self.boundary,
                mask=values.bad,
                variance=values.variance,
                saturation=values.saturation,
                mean=self.mean,
                method=self.method,
                psf_oversampling=opened.oversampling,
                rng=self.seed,
            )
            title = "model" if len(bands) == 1 else f"model of channel {number}"
            selections.append(replace(found, title=title))
        return selections


@dataclass(frozen=True, kw_only=True)
class FileComparer:
    """How to compare, as for `compare`."""

    sources: Sources
    measure: Measure
    wavelet: str
    decimated: bool
    neighbourhood: Neighbourhood
    k: int
    weights: Sequence[float]
    seed: int

    def run(self, names: tuple[str, str], picture: Path | None, outputs: Outputs) -> Outcome:
        """Compare two files, and draw where they differ in `picture`."""
        outputs.claim([_png(picture)], [*names, self.sources.mask])
        with self.sources.naming(*names):
            return self._compare(names, picture, outputs)

    def _compare(self, names: tuple[str, str], picture: Path | None, outputs: Outputs) -> Outcome:
        files = [read(name, self.sources.hdu) for name in names]
        units = [file.unit for file in files if file.unit]
        if len(units) > 1 and not same_unit(*units):
            raise InputError(f"the images must have one unit, got {' and '.join(units)}")
        a, b = map(self._stacked, files)
        found = deflou.compare(
            a,
            b,
            measure=self.measure,
            wavelet=self.wavelet,
            decimated=self.decimated,
            neighbourhood=self.neighbourhood,
            k=self.k,
            weights=self.weights,
            mask=None if self.sources.mask is None else grey(read(self.sources.mask)),
            channel_axis=0,
            rng=self.seed,
        )
        values = {
            "divergence": found.divergence,
            "error": found.error,
            "threshold": found.threshold,
            "p_value": found.p_value,
            "per_scale": found.per_scale.tolist(),
            "measure": found.measure,
        }
        outputs.save_bytes(picture, lambda: report.map_picture(found.map, "local value, in nats"))
        outcome = Outcome([found.verdict], values=values)
        titles = [short_name(name) for name in names]
        return outputs.finish(outcome, lambda: report.comparison_page(titles, a[0], b[0], found))

    def _stacked(self, file: ImageFile) -> Array:
        """Return all channels on one first axis, with NaN at the file's bad pixels."""
        given = self.sources.channel_axis
        named = file.channel_axes if given is None else given
        axes = checked_image(file.data, channel_axis=named).channel_axes
        values = file.data.astype(result_type(file.data.dtype))
        if file.mask is not None:
            values[loaded(file.mask) != 0] = np.nan
        values = np.moveaxis(values, axes, range(len(axes)))
        return values.reshape(-1, *values.shape[len(axes) :])


def check_file(name: str, restorer: Restorer, picture: Path | None, outputs: Outputs) -> Outcome:
    """Check a residual; or, given a PSF or a model, restore the image and check its own."""
    outputs.claim([_png(picture)], [name, *restorer.inputs])
    with restorer.sources.naming(name):
        is_restored = bool(restorer.sources.psfs or restorer.model)
        opened = restorer.open(name) if is_restored else restorer.sources.open(name)
        found, outcome = _checked(opened, restorer)
    outcome.add_check(found)
    shown = report.first_channel(found.map, opened.image.channel_axes, strongest=True)
    outputs.save_bytes(
        picture, lambda: report.map_picture(shown, "standard deviations", signed=True)
    )
    return outputs.finish(
        outcome, lambda: report.check_page(short_name(name), shown, found, outcome.comparisons)
    )


def _checked(opened: Opened, restorer: Restorer) -> tuple[ResidualCheck, Outcome]:
    require_size(opened.file.data.shape, 1 << 28)
    if restorer.sources.psfs or restorer.model:
        job, outcome = restorer.prepare(opened)
        return check_fit(job), outcome
    if restorer.sources.background or restorer.sources.exposure:
        raise InputError("--background and --exposure are for an image to restore: give --psf")
    noise = restorer.settings.noise
    return check_image(opened.image, "white" if noise == "auto" else noise), Outcome(opened.notes)


def _png(path: Path | None) -> Path | None:
    if path and path.suffix.lower() != ".png":
        raise InputError(f"the picture of the map must be a .png, got {path}")
    return path
