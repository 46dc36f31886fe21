"""Restore one file, tile by tile."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np

from deflou import report
from deflou.core.errors import InputError
from deflou.io import ImageFile, writer_for
from deflou.io.formats import PICTURES, split_hdu
from deflou.io.output import Contents, Extension
from deflou.pipeline.beams import Restated, fwhm_in_pixels
from deflou.pipeline.gathering import TABLE_FORMATS, gather
from deflou.pipeline.linear_light import LinearLight
from deflou.pipeline.opened import Opened
from deflou.pipeline.outcome import Outcome
from deflou.pipeline.outputs import Outputs
from deflou.pipeline.provenance import of_restoration, short_name
from deflou.pipeline.psf_files import psf_file, require_psf_format
from deflou.pipeline.sixteen_bits import require_tiff
from deflou.pipeline.sources import Sources
from deflou.restoration.job import Job
from deflou.restoration.model import Model
from deflou.restoration.model_file import model_text, read_model
from deflou.restoration.piece import Layer
from deflou.restoration.result import Restoration
from deflou.restoration.settings import Settings
from deflou.restoration.source_table import require_blur


@dataclass(frozen=True)
class Targets:
    """Where the image goes, and whatever else is wanted."""

    image: Path
    std: Path | None = None
    model: Path | None = None
    residual: Path | None = None
    sources: Path | None = None
    psf: Path | None = None

    @property
    def paths(self) -> list[Path]:
        """Those that are given."""
        return [path for path in vars(self).values() if path]


@dataclass(frozen=True)
class Restorer:
    """How to restore. `model` names a saved one, and `scheduler` a cluster."""

    sources: Sources
    settings: Settings
    model: Path | None = None
    uncertainty: bool = True
    scheduler: str | None = None
    resolution: str | None = None

    @property
    def inputs(self) -> list[str | Path | None]:
        """The files that are read besides the image."""
        return [*self.sources.names, self.model]

    def open(self, name: str) -> Opened:
        """Open an image with its companions."""
        opened = self.sources.open(name, self._saved)
        if opened.file.encoding is None or self.sources.is_linear:
            return opened
        light = LinearLight(opened.image, opened.file.encoding)
        return replace(opened, image=light.image, light=light, notes=[*opened.notes, light.note])

    def prepare(self, opened: Opened) -> tuple[Job, Outcome]:
        """Choose the model, and say what was found."""
        psf = None if self._saved is not None and not opened.blurs else opened.psf()
        fwhm = None if self.resolution is None else fwhm_in_pixels(self.resolution, opened)
        is_quantised = opened.light is not None and opened.light.is_quantised
        settings = replace(
            self.settings, model=self._saved, resolution=fwhm, is_floored=is_quantised
        )
        job = Job.prepare(opened.image, psf, opened.oversampling, settings)
        priors = [str(plan.prior) for plan in job.plans]
        return job, Outcome([*opened.notes, *job.notes], job.summaries(), {"prior": priors})

    def run(self, name: str, targets: Targets, outputs: Outputs) -> Outcome:
        """Restore the file `name`."""
        outputs.claim(targets.paths, [name, *self.inputs])
        with self.sources.naming(name):
            opened = self.open(name)
            self.require(targets, outputs, opened)
            return self.deliver(name, opened, *self.prepare(opened), targets, outputs)

    def require(self, targets: Targets, outputs: Outputs, opened: Opened) -> None:
        """Refuse, before any work, the targets that could not hold the result."""
        outputs.claim(targets.paths, [*opened.file.members, opened.file.companion])
        for path in self._layers(targets):
            writer_for(path).check(opened.file)
        if targets.sources and targets.sources.suffix.lower() not in TABLE_FORMATS:
            raise InputError(f"the sources go into a .csv or .ecsv file, got {targets.sources}")
        if targets.psf:
            require_psf_format(targets.psf)
        if outputs.uint16:
            require_tiff(targets.image, opened.file.axes)
        alpha = opened.file.alpha
        if alpha is not None and np.ptp(alpha) and targets.image.suffix.lower() != ".png":
            opened.notes.append("The picture's alpha is left out: only a PNG output keeps it.")

    def deliver(
        self,
        name: str,
        opened: Opened,
        job: Job,
        outcome: Outcome,
        targets: Targets,
        outputs: Outputs,
    ) -> Outcome:
        """Carry out the job on the image `name`, and write all that is wanted."""
        files = self._layers(targets)
        wants_table = bool(targets.sources) or (
            self.uncertainty and writer_for(targets.image).layered
        )
        if targets.sources:
            require_blur([plan.model.psf for plan in job.plans])
        restated = Restated.of(replace(opened.file, unit=opened.scene_unit), job, outcome.notes)
        restated = replace(restated, light=opened.light)
        _sum_up(name, job, outcome)
        outcome.image, outcome.members = targets.image, opened.file.members
        identity = self._identity(name, opened.file.members)
        psfs = [f"that of {self.model}"] if self.model else opened.psf_names
        made = of_restoration(psfs, job.model)
        with ExitStack() as stack:
            writers = {}
            for path, layers in files.items():
                like = opened.file if layers == [Layer.RESIDUAL] else restated.file
                contents = _contents(job, like, layers, outcome)
                contents = replace(contents, identity=identity, clip=outputs.clip, provenance=made)
                writer = stack.enter_context(outputs.writing(path, contents, outcome.notes))
                writers[writer] = layers
            keep = outputs.report is not None and job.central is job
            gathered = gather(job, writers, restated, wants_table, self.scheduler, keep)
            main, *_ = writers
            if gathered.table is not None and main.layered:
                main.add_table("SOURCES", gathered.table)
        if gathered.table is not None:
            outcome.values["sources"] = len(gathered.table)
            outcome.notes.append(f"{len(gathered.table):,} point source(s) were measured.")
            outputs.save_bytes(targets.sources, lambda: gathered.text(targets.sources))
        outputs.save_bytes(targets.model, lambda: model_text(job.model).encode("ascii"))
        if targets.psf:
            psf, note = psf_file(job.model)
            outputs.save_array(targets.psf, psf.data, psf, outcome.notes)
            outcome.notes.append(note)
        flip = opened.file.header is not None
        outcome = outputs.finish(
            outcome,
            lambda: report.restoration_page(
                Restoration.of(job.central), short_name(name), flip, job, opened.voxel
            ),
        )
        if gathered.check is not None:  # the report has a verdict of its own
            outcome.add_check(gathered.check)
        return outcome

    @cached_property
    def _saved(self) -> Model | None:
        return None if self.model is None else read_model(self.model)

    def _layers(self, targets: Targets) -> dict[Path, list[Layer]]:
        """Return what goes into each file."""
        files = {targets.image: [Layer.IMAGE]}
        if writer_for(targets.image).layered:
            files[targets.image] += [Layer.MASK, Layer.STD] if self.uncertainty else [Layer.MASK]
        for path, layer in ((targets.std, Layer.STD), (targets.residual, Layer.RESIDUAL)):
            if path:
                writer_for(path)
                if path.suffix.lower() in PICTURES:
                    what = "uncertainty" if layer is Layer.STD else "residual"
                    raise InputError(f"a PNG or JPEG cannot hold the {what}; write .tif or .fits")
                files[path] = [layer]
        return files

    def _identity(self, name: str, members: Sequence[Path]) -> str:
        """Hash the options, the version, and each input's size and date."""
        stamps = []
        for given in filter(None, (name, *self.inputs, *members)):
            path, _ = split_hdu(given)
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                if file.is_file():
                    stamps.append((file.resolve(), file.stat().st_size, file.stat().st_mtime_ns))
        options = self.sources, self.settings, self.resolution
        described = ascii((version("deflou"), name, options, stamps))
        return hashlib.sha256(described.encode()).hexdigest()[:24]


def _names(job: Job) -> tuple[str, str]:
    """Name the priors and the kinds of noise."""
    priors = dict.fromkeys(str(plan.prior) for plan in job.plans)
    noises = dict.fromkeys(str(plan.noise) for plan in job.plans if plan.noise)
    return ", ".join(priors), ", ".join(noises)


def _sum_up(name: str, job: Job, outcome: Outcome) -> None:
    _, noise = _names(job)
    sides = " x ".join(map(str, job.image.band_shape))
    size = f"{sides} pixels"
    if job.image.channel_axes:
        sides = f"{len(job.plans)} of {sides}"
        size = f"{len(job.plans)} channels or frames of {size}"
    outcome.headline = f"Restored {name}: {size}, with {noise or 'no'} noise."
    outcome.row |= {"pixels": sides, "noise": noise}


def _contents(job: Job, like: ImageFile, layers: list[Layer], outcome: Outcome) -> Contents:
    prior, noise = _names(job)
    main, *others = layers
    shape = job.image.shape
    keywords: dict[str, str | int] = {"DFPRIOR": prior, "DFNOISE": noise}
    extensions = [Extension("", shape, job.dtype(main), like, keywords)]
    for layer in others:
        if layer is Layer.MASK:
            extensions.append(Extension("MASK", shape, job.dtype(layer), like))
        else:
            keywords = {"UTYPE": "StdDevUncertainty"}
            extensions.append(Extension("UNCERT", shape, job.dtype(layer), like, keywords))
    sides = iter(job.sides)
    chunks = tuple(
        1 if axis in job.image.channel_axes else next(sides) for axis in range(len(shape))
    )
    return Contents(extensions, tuple(outcome.notes), outcome.comparisons, chunks)
