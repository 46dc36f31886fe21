"""Restore one file, tile by tile."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from deflou import report
from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io import ImageFile, writer_for
from deflou.io.formats import split_hdu
from deflou.io.output import Contents, Extension, Writer
from deflou.pipeline.outcome import Outcome, Outputs
from deflou.pipeline.sources import Opened, Sources
from deflou.restoration.cluster import on_cluster
from deflou.restoration.job import Job
from deflou.restoration.model import Model
from deflou.restoration.model_file import model_text, read_model
from deflou.restoration.piece import Layer
from deflou.restoration.result import Restoration
from deflou.restoration.settings import Settings


@dataclass(frozen=True)
class Targets:
    """Where the image goes, and its uncertainty and its model if they are wanted too."""

    image: Path
    std: Path | None = None
    model: Path | None = None


@dataclass(frozen=True)
class Restorer:
    """How to restore. `model` names a saved one, and `scheduler` a cluster."""

    sources: Sources
    settings: Settings
    model: Path | None = None
    uncertainty: bool = True
    scheduler: str | None = None

    @property
    def inputs(self) -> list[str | Path | None]:
        """The files that are read besides the image."""
        return [*self.sources.names, self.model]

    def open(self, name: str) -> Opened:
        """Open an image with its companions."""
        flat = self._saved is not None and self._saved.bands[0].psf.ndim == 2
        return self.sources.open(name, flat_model=flat)

    def prepare(self, opened: Opened) -> tuple[Job, Outcome]:
        """Choose the model, and say what was found."""
        psf = None if self._saved is not None and not opened.blurs else opened.psf()
        settings = replace(self.settings, model=self._saved)
        job = Job.prepare(opened.image, psf, opened.oversampling, settings)
        priors = [str(plan.prior) for plan in job.plans]
        return job, Outcome([*opened.notes, *job.notes], job.summaries(), {"prior": priors})

    def run(self, name: str, targets: Targets, outputs: Outputs) -> Outcome:
        """Restore the file `name`."""
        outputs.claim([targets.image, targets.std, targets.model], [name, *self.inputs])
        files = self._layers(targets)
        opened = self.open(name)
        for path in files:
            writer_for(path).check(opened.file)
        job, outcome = self.prepare(opened)
        identity = self._identity(name)
        with ExitStack() as stack:
            writers = {}
            for path, layers in files.items():
                contents = _contents(job, opened.file, layers, outcome)
                contents = replace(contents, identity=identity, clip=outputs.clip)
                writer = stack.enter_context(outputs.writing(path, contents, outcome.notes))
                writers[writer] = layers
            self._write(job, writers, keep=outputs.report is not None and job.central is job)
        outputs.save_bytes(targets.model, lambda: model_text(job.model).encode("ascii"))
        flip = opened.file.header is not None
        return outputs.finish(
            outcome, lambda: report.restoration_page(Restoration.of(job.central), name, flip, job)
        )

    @cached_property
    def _saved(self) -> Model | None:
        return None if self.model is None else read_model(self.model)

    def _layers(self, targets: Targets) -> dict[Path, list[Layer]]:
        """Return what goes into each file."""
        files = {targets.image: [Layer.IMAGE]}
        if writer_for(targets.image).layered:
            files[targets.image] += [Layer.MASK, Layer.STD] if self.uncertainty else [Layer.MASK]
        if targets.std:
            writer_for(targets.std)
            if targets.std.suffix.lower() == ".png":
                raise InputError("a PNG cannot hold the uncertainty; write .tif or .fits")
            files[targets.std] = [Layer.STD]
        return files

    def _write(self, job: Job, writers: dict[Writer, list[Layer]], keep: bool) -> None:
        done = set.intersection(*(writer.done for writer in writers))
        wanted = list(dict.fromkeys(layer for layers in writers.values() for layer in layers))
        for number, found in self._results(job, wanted, done, keep):
            task, _ = job.tasks[number]
            for writer, layers in writers.items():
                for place, layer in enumerate(layers):
                    writer.write(place, task.index, found[layer])
                writer.record(number)

    def _results(
        self, job: Job, layers: Sequence[Layer], done: set[int], keep: bool
    ) -> Iterator[tuple[int, dict[Layer, Array]]]:
        if self.scheduler:
            yield from on_cluster(job, layers, done, self.scheduler)
        else:
            for number, piece in job.pieces(done, keep):
                yield number, {layer: piece.layer(layer) for layer in layers}

    def _identity(self, name: str) -> str:
        """Hash the options, the version, and each input's size and date."""
        stamps = []
        for given in filter(None, (name, *self.inputs)):
            path, _ = split_hdu(given)
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                if file.is_file():
                    stamps.append((file.resolve(), file.stat().st_size, file.stat().st_mtime_ns))
        described = ascii((version("deflou"), name, self.sources, self.settings, stamps))
        return hashlib.sha256(described.encode()).hexdigest()[:24]


def _contents(job: Job, like: ImageFile, layers: list[Layer], outcome: Outcome) -> Contents:
    priors = dict.fromkeys(str(plan.prior) for plan in job.plans)
    noises = dict.fromkeys(str(plan.noise) for plan in job.plans if plan.noise)
    main, *others = layers
    shape = job.image.shape
    keywords: dict[str, str | int] = {"DFPRIOR": ", ".join(priors), "DFNOISE": ", ".join(noises)}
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
