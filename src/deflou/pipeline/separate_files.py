"""Separate a cube, or one file per band, into one FITS extension per component."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deflou import report
from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.core.grid import whole
from deflou.io import ImageFile, writer_for
from deflou.io.fits_header import sky_offset
from deflou.io.image_file import plain_axes, require_size
from deflou.io.mixing_table import read_mixing
from deflou.io.output import Contents, Layer
from deflou.measurement.blurs import psf_per_band
from deflou.mixing import Mixing
from deflou.pipeline.outcome import Outcome, Outputs
from deflou.pipeline.sources import Opened, Sources
from deflou.psf.prepare import binned
from deflou.separation.separating import Separation, separate


def separate_files(
    names: Sequence[str],
    sources: Sequence[Sources],
    mixing: Path | Mixing,
    options: dict[str, Any],
    output: Path,
    outputs: Outputs,
) -> Outcome:
    """`sources` has an entry for each name."""
    table = mixing if isinstance(mixing, Path) else None
    outputs.claim([output], [*names, table, *(x for each in sources for x in each.names)])
    if not writer_for(output).layered:
        raise InputError(f"the components need a FITS file, got {output}")
    matrix, labels = read_mixing(mixing) if isinstance(mixing, Path) else (mixing, _labels(mixing))
    opened = [each.open(name) for name, each in zip(names, sources, strict=True)]
    if len(opened) == 1 and not opened[0].image.channel_axes and len(opened[0].file.axes) > 2:
        opened = [replace(sources[0], channel_axis=[0]).open(names[0])]
    _require_one_grid(names, opened)
    data, bad, variance = _stacked(opened)
    psfs = [psf for each in opened for psf in _psfs(each)]
    result = separate(data, psfs, matrix, mask=bad, variance=variance, **options)
    outcome = _outcome(result, labels, [note for each in opened for note in each.notes])
    layers = _layers(result, labels, _band_like(opened[0]), matrix)
    contents = Contents(layers, tuple(outcome.notes), outcome.comparisons)
    with outputs.writing(output, contents, outcome.notes) as writer:
        for number, (image, std) in enumerate(zip(result.components, result.std, strict=True)):
            writer.write(2 * number, ..., image)
            writer.write(2 * number + 1, ..., std)
    return outputs.finish(outcome, lambda: report.separation_page(result, labels, data))


def _stacked(opened: Sequence[Opened]) -> tuple[Array, Array, Array | None]:
    """The values, the bad pixels and the variances of all bands."""
    bands = (band.read(whole(band.shape)) for each in opened for band in each.image.bands)
    values, masks, variances = zip(*bands, strict=True)

    def filled(arrays: Sequence[Array | None], default: float) -> Array:
        return np.array([np.full(values[0].shape, default) if x is None else x for x in arrays])

    mapped = any(x is not None for x in variances)
    return np.array(values), filled(masks, False), filled(variances, 1.0) if mapped else None


def _outcome(result: Separation, labels: list[str], found: list[str]) -> Outcome:
    checks, notes = result.check(), [*dict.fromkeys(found), *result.notes]
    notes += [f"{x} was taken as {prior}." for x, prior in zip(labels, result.priors, strict=True)]
    for band, (std, check) in enumerate(zip(result.noise_std, checks, strict=True)):
        notes.append(f"Band {band}: noise of {std:.3g}. {check.verdict}")
    named = zip(labels, result.selection, strict=False)
    values = {
        "components": labels,
        "priors": result.priors,
        "mixing": result.mixing.tolist(),
        "noise_std": result.noise_std.tolist(),
        "p_values": [check.p_value for check in checks],
    }
    return Outcome(notes, [s.summary() | {"title": f"prior of {x}"} for x, s in named], values)


def _layers(result: Separation, labels: list[str], like: ImageFile, mixing: Any) -> list[Layer]:
    shape, dtype, layers = result.components.shape[1:], result.components.dtype, []
    for number, (label, prior) in enumerate(zip(labels, result.priors, strict=True)):
        own = replace(like, unit=_unit(like.unit, mixing, number))
        keywords = {"UTYPE": "StdDevUncertainty", "EXTVER": number + 1}
        layers.append(Layer(label.upper(), shape, dtype, own, {"DFPRIOR": prior}))
        layers.append(Layer("UNCERT", shape, dtype, own, keywords))
    return layers


def _labels(mixing: Mixing) -> list[str]:
    kinds = [type(law).__name__.lower() for law in mixing.laws]
    return [
        kind + str(kinds[:i].count(kind) + 1) * (kinds.count(kind) > 1)
        for i, kind in enumerate(kinds)
    ]


def _unit(unit: str | None, mixing: Any, component: int) -> str | None:
    """The CMB and the SZ effect are temperatures, whatever the bands are."""
    if (
        isinstance(mixing, Mixing)
        and mixing.unit != "K_CMB"
        and not mixing.laws[component].relative
    ):
        return unit and f"{unit} K_CMB / ({mixing.unit})"
    return unit


def _psfs(opened: Opened) -> list[Any]:
    each = psf_per_band(opened.psf, opened.image)
    return [
        binned(x, opened.oversampling, opened.notes) if isinstance(x, np.ndarray) else x
        for x in each
    ]


def _require_one_grid(names: Sequence[str], opened: Sequence[Opened]) -> None:
    first, shape = opened[0].file, opened[0].image.bands[0].shape
    for name, each in zip(names, opened, strict=True):
        require_size(each.file.data.shape)
        if each.image.bands[0].shape != shape:
            raise InputError(
                f"the bands must share one grid, but {name} has the shape "
                f"{each.image.bands[0].shape} and {names[0]} has {shape}"
            )
        if (apart := sky_offset(first.header, each.file.header, shape)) > 0.1:
            raise InputError(
                "the bands must share one grid, "
                f"but {name} lies up to {apart:.2g} pixels from {names[0]} on the sky"
            )
        if first.unit and each.file.unit and first.unit.lower() != each.file.unit.lower():
            raise InputError(
                "the bands must have one unit, "
                f"but {name} is in {each.file.unit} and {names[0]} in {first.unit}"
            )


def _band_like(opened: Opened) -> ImageFile:
    """The calibration of one band, without what describes that band alone."""
    file, ndim = opened.file, len(opened.image.bands[0].shape)
    header = None if file.header is None else file.header.copy()
    for key in list(header or ()):
        axes = re.fullmatch(
            r"(?:C(?:TYPE|RVAL|RPIX|DELT|UNIT|ROTA)|PC|CD|PV)0*(\d)(?:_?0*(\d))?", key
        )
        extra = axes and max(int(x or 0) for x in axes.groups()[: 1 if key[1] == "V" else 2]) > ndim
        if header and (
            extra or key in ("WCSAXES", "BMAJ", "BMIN", "BPA", "BAND", "FILTER", "DFAXES")
        ):
            header.remove(key, ignore_missing=True, remove_all=True)
    return ImageFile(file.data, plain_axes(ndim), file.unit, file.steps, header=header)
