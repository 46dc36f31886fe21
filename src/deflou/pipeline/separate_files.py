"""Separate a cube, or one file per band, into one FITS extension per component."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from deflou import report
from deflou.core.arrays import Array
from deflou.core.choices import BandUnit, Boundary, ComponentPrior, DataTerm
from deflou.core.errors import InputError
from deflou.io import ImageFile, writer_for
from deflou.io.fits_beams import with_beam
from deflou.io.fits_header import of_one_band, sky_offset
from deflou.io.image_file import plain_axes, require_size
from deflou.io.mixing_table import read_mixing
from deflou.io.output import Contents, Extension, Provenance
from deflou.io.units import same_unit
from deflou.measurement.blurs import PsfLike, psf_per_band
from deflou.measurement.pixels import Values
from deflou.mixing import Mixing
from deflou.pipeline import band_units
from deflou.pipeline.opened import Opened
from deflou.pipeline.outcome import Outcome
from deflou.pipeline.outputs import Outputs
from deflou.pipeline.sources import Sources
from deflou.separation.separating import separate
from deflou.separation.separation_result import Separation


@dataclass(frozen=True, kw_only=True)
class FileSeparator:
    """How to separate, as for `separate`. `sources` has an entry for each file of bands.

    `components` are laws at the `frequencies`, or else choose among the columns of the `table`.
    Without a `unit`, the files' own decides.
    """

    sources: Sequence[Sources]
    table: Path | None
    components: Sequence[str]
    frequencies: Sequence[float]
    unit: BandUnit | None
    priors: ComponentPrior | Sequence[ComponentPrior]
    boundary: Boundary
    data_term: DataTerm
    seed: int

    def run(self, names: Sequence[str], output: Path, outputs: Outputs) -> Outcome:
        """Separate the bands in these files."""
        companions = [name for each in self.sources for name in each.names]
        outputs.claim([output], [*names, self.table, *companions])
        if not writer_for(output).layered:
            raise InputError(f"the components need a FITS file, got {output}")
        opened = self._opened(names)
        mixing, labels, notes = self._mixing(names[0], opened[0].file.unit)
        count = sum(len(each.image.bands) for each in opened)
        if self.table and len(cast(Array, mixing)) != count:
            raise InputError(
                f"{self.table} has {len(cast(Array, mixing))} rows of numbers, for {count} bands"
            )
        stack = _stacked(opened)
        psfs = []
        for name, given, each in zip(names, self.sources, opened, strict=True):
            with given.naming(name):
                psfs += psf_per_band(each.psf(), each.image)
        result = separate(
            stack.data,
            cast(list[PsfLike], psfs),
            mixing,
            priors=self.priors,
            boundary=self.boundary,
            mask=stack.bad,
            variance=stack.variance,
            saturation=stack.saturation,
            psf_oversampling=[each.oversampling for each in opened for _ in each.image.bands],
            data_term=self.data_term,
            rng=self.seed,
        )
        outcome = _outcome(result, labels, notes + [x for each in opened for x in each.notes])
        layers = _layers(result, labels, _band_like(opened[0]), mixing)
        model = {key: outcome.values[key] for key in ("priors", "mixing", "noise_std")}
        psf_names = (name for each in opened for name in each.psf_names)
        made = Provenance(psf="; ".join(psf_names), model=json.dumps(model))
        contents = Contents(layers, tuple(outcome.notes), outcome.comparisons, provenance=made)
        with outputs.writing(output, contents, outcome.notes) as writer:
            for number, (image, std) in enumerate(zip(result.components, result.std, strict=True)):
                writer.write(2 * number, (), image)
                writer.write(2 * number + 1, (), std)
        return outputs.finish(outcome, lambda: report.separation_page(result, labels, stack.data))

    def _mixing(self, name: str, unit: str | None) -> tuple[Array | Mixing, list[str], list[str]]:
        """Return the mixing, the components' names, and notes."""
        if self.table:
            return read_mixing(self.table, self.components)
        with self.sources[0].naming(name):
            kind = self.unit or band_units.kind_of(unit)
        mixing = Mixing(self.frequencies, self.components, kind)
        notes = [] if self.unit else [f"The bands were taken to be in a multiple of {kind}."]
        return mixing, _labels(mixing), notes

    def _opened(self, names: Sequence[str]) -> list[Opened]:
        opened = []
        for name, each in zip(names, self.sources, strict=True):
            with each.naming(name):
                opened.append(each.open(name))
        first = opened[0]
        is_plain_cube = not first.image.channel_axes and len(first.file.axes) > 2
        if len(opened) == 1 and is_plain_cube:
            opened = [replace(self.sources[0], channel_axis=[0]).open(names[0])]
        _require_one_grid(names, opened)
        return opened


def _stacked(opened: Sequence[Opened]) -> Values:
    """Return the values and the maps of all bands, along a first axis."""
    bands = [band.read() for each in opened for band in each.image.bands]

    def filled(maps: Sequence[Array | None], default: float) -> Array | None:
        if all(x is None for x in maps):
            return None
        return np.array([np.full(bands[0].data.shape, default) if x is None else x for x in maps])

    return Values(
        np.array([band.data for band in bands]),
        filled([band.bad for band in bands], False),
        filled([band.variance for band in bands], 1.0),
        filled([band.saturation for band in bands], np.nan),
    )


def _outcome(result: Separation, labels: list[str], found: list[str]) -> Outcome:
    checks = result.check()
    notes = [*dict.fromkeys(found), *result.notes]
    notes += [f"{x} was taken as {prior}." for x, prior in zip(labels, result.priors, strict=True)]
    for band, (std, check) in enumerate(zip(result.noise_std, checks, strict=True)):
        notes.append(f"Band {band}: noise of {std:.3g}. {check.verdict}")
    named = zip(labels, result.selection, strict=False)
    summaries = [replace(found, title=f"prior of {label}").summary() for label, found in named]
    values: dict[str, object] = {
        "components": labels,
        "priors": result.priors,
        "mixing": result.mixing.tolist(),
        "noise_std": result.noise_std.tolist(),
        "p_values": [check.p_value for check in checks],
    }
    return Outcome(notes, summaries, values)


def _layers(
    result: Separation, labels: list[str], like: ImageFile, mixing: Array | Mixing
) -> list[Extension]:
    shape, dtype = result.components.shape[1:], result.components.dtype
    layers = []
    for number, (label, prior) in enumerate(zip(labels, result.priors, strict=True)):
        own = replace(like, unit=_unit(like.unit, mixing, number))
        keywords: dict[str, str | int] = {"UTYPE": "StdDevUncertainty", "EXTVER": number + 1}
        layers.append(Extension(label.upper(), shape, dtype, own, {"DFPRIOR": prior}))
        layers.append(Extension("UNCERT", shape, dtype, own, keywords))
    return layers


def _labels(mixing: Mixing) -> list[str]:
    """Name the components after their laws, with numbers where a law occurs twice."""
    kinds = [type(law).__name__.lower() for law in mixing.laws]
    labels = []
    for place, kind in enumerate(kinds):
        number = kinds[: place + 1].count(kind)
        labels.append(f"{kind}{number}" if kinds.count(kind) > 1 else kind)
    return labels


def _unit(unit: str | None, mixing: Array | Mixing, component: int) -> str | None:
    """The CMB and the SZ effect are temperatures, whatever the bands are."""
    if not isinstance(mixing, Mixing) or mixing.laws[component].relative:
        return unit
    return unit and band_units.of_temperature(unit, mixing.unit)


def _require_one_grid(names: Sequence[str], opened: Sequence[Opened]) -> None:
    first, shape = opened[0].file, opened[0].image.band_shape
    for name, each in zip(names, opened, strict=True):
        require_size(each.file.data.shape)
        if each.image.band_shape != shape:
            raise InputError(
                f"the bands must share one grid, but {name} has the shape "
                f"{each.image.band_shape} and {names[0]} has {shape}"
            )
        if (apart := sky_offset(first.header, each.file.header, shape)) > 0.1:
            raise InputError(
                "the bands must share one grid, "
                f"but {name} lies up to {apart:.2g} pixels from {names[0]} on the sky"
            )
        if first.unit and each.file.unit and not same_unit(first.unit, each.file.unit):
            raise InputError(
                "the bands must have one unit, "
                f"but {name} is in {each.file.unit} and {names[0]} in {first.unit}"
            )


def _band_like(opened: Opened) -> ImageFile:
    """Return the calibration of one band, without what describes that band alone."""
    file = opened.file
    ndim = len(opened.image.band_shape)
    like = ImageFile(file.data, plain_axes(ndim), file.unit, file.steps, origin=file.origin)
    if file.header is None:
        return like
    return with_beam(
        replace(like, header=of_one_band(file.header, ndim), attached=file.attached), ()
    )
