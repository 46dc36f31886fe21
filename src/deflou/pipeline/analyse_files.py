"""Rank models of a file, compare two files, and check one."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

import deflou
from deflou import report
from deflou.core.errors import InputError
from deflou.core.grid import whole
from deflou.io.image_file import require_size
from deflou.measurement.blurs import psf_per_band
from deflou.measurement.inputs import checked_image
from deflou.pipeline.outcome import Outcome, Outputs
from deflou.pipeline.restore_files import Restorer
from deflou.pipeline.sources import Sources, grey
from deflou.psf.prepare import binned
from deflou.restoration.restoring import Restoration


def select_file(name: str, sources: Sources, options: dict[str, Any], outputs: Outputs) -> Outcome:
    """Rank models on each channel; or, given several PSFs for one channel, the PSFs."""
    outputs.claim([], [name, *sources.names])
    opened = sources.open(name)
    require_size(opened.file.data.shape, 1 << 26)
    bands, selections = opened.image.bands, list[deflou.Selection]()
    rivals = len(sources.psfs) > 1 and len(bands) == 1
    for band, psf in zip(
        bands, [None] if rivals else psf_per_band(opened.psf, opened.image), strict=True
    ):
        data, bad, variance = band.read(whole(band.shape))
        if rivals:
            psfs = [
                binned(x, opened.oversampling, []) if isinstance(x, np.ndarray) else x
                for x in opened.psfs
            ]
            found = deflou.select_psf(
                data, psfs, mask=bad, boundary=options["boundary"], rng=options["rng"]
            )
            labels = zip(sources.psfs, found.priors, strict=True)
            found = replace(found, priors=tuple(a if isinstance(b, str) else b for a, b in labels))
        else:
            oversampling = opened.oversampling
            found = deflou.select_model(
                data, psf, mask=bad, variance=variance, psf_oversampling=oversampling, **options
            )
        selections.append(
            found
            if len(bands) == 1
            else replace(found, title=f"model of channel {len(selections)}")
        )
    outcome = Outcome(opened.notes, [selection.summary() for selection in selections])
    return outputs.finish(outcome, lambda: report.selection_page(name, data, outcome.comparisons))


def compare_files(
    names: tuple[str, str],
    sources: Sources,
    options: dict[str, Any],
    picture: Path | None,
    outputs: Outputs,
) -> Outcome:
    outputs.claim([_png(picture)], [*names, sources.mask])
    files = [deflou.read(name, sources.hdu) for name in names]
    if len(units := {file.unit.lower() for file in files if file.unit}) > 1:
        raise InputError(f"the images must have one unit, got {' and '.join(sorted(units))}")
    a, b = (_stacked(file, sources) for file in files)
    mask = None if sources.mask is None else grey(deflou.read(sources.mask))
    found = deflou.compare(a, b, mask=mask, channel_axis=0, **options)
    values = {
        "divergence": found.divergence,
        "error": found.error,
        "per_scale": found.per_scale.tolist(),
    }
    outputs.save_bytes(picture, lambda: report.map_picture(found.map, "local value, in nats"))
    outcome = Outcome([found.verdict], values=values | {"measure": found.measure})
    return outputs.finish(
        outcome,
        lambda: report.comparison_page(names, a[0].filled(np.nan), b[0].filled(np.nan), found),
    )


def _stacked(file: Any, sources: Sources) -> Any:
    """A masked array with all channels on one first axis."""
    axes = file.channel_axes if sources.channel_axis is None else tuple(sources.channel_axis)
    axes = checked_image(file.data, channel_axis=axes).channel_axes
    values = np.ma.array(
        file.data.astype(np.promote_types(file.data.dtype, np.float32)), mask=file.mask
    )
    values = np.moveaxis(values, axes, range(len(axes)))
    return values.reshape(-1, *values.shape[len(axes) :])


def check_file(
    name: str, restorer: Restorer, noise: str, picture: Path | None, outputs: Outputs
) -> Outcome:
    """Check a residual; or, given a PSF, restore the image and check what that leaves."""
    outputs.claim([_png(picture)], [name, *restorer.sources.names])
    opened = restorer.sources.open(name)
    require_size(opened.file.data.shape, 1 << 28)
    if restorer.sources.psfs:
        job, outcome = restorer.prepare(opened)
        found = Restoration.of(job).check()
    else:
        from deflou.checking.residuals import check_image

        found = check_image(opened.image, "white" if noise == "auto" else noise)
        outcome = Outcome(opened.notes)
    outcome.notes.append(found.verdict)
    outcome.values |= {"p_value": found.p_value, "findings": [asdict(x) for x in found.findings]}
    shown = report.first_channel(found.map, opened.image.channel_axes, strongest=True)
    outputs.save_bytes(
        picture, lambda: report.map_picture(shown, "standard deviations", signed=True)
    )
    return outputs.finish(
        outcome, lambda: report.check_page(name, shown, found, outcome.comparisons)
    )


def _png(path: Path | None) -> Path | None:
    if path and path.suffix.lower() != ".png":
        raise InputError(f"the picture of the map must be a .png, got {path}")
    return path
