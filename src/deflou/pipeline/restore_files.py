"""Restore one file, tile by tile."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from deflou import report
from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io import ImageFile, writer_for
from deflou.io.formats import split_hdu
from deflou.io.output import Contents, Layer
from deflou.pipeline.outcome import Outcome, Outputs
from deflou.pipeline.sources import Opened, Sources
from deflou.restoration.job import Job, Task
from deflou.restoration.restoring import Restoration


@dataclass(frozen=True)
class Restorer:
    """How to restore: `options` are those of `Job.prepare`."""

    sources: Sources
    options: dict[str, Any] = field(default_factory=dict)
    uncertainty: bool = True
    scheduler: str | None = None

    def prepare(self, opened: Opened) -> tuple[Job, Outcome]:
        job = Job.prepare(
            opened.image, opened.psf, psf_oversampling=opened.oversampling, **self.options
        )
        return job, Outcome(
            [*opened.notes, *job.notes],
            job.summaries(),
            {"prior": [str(p.prior) for p in job.plans]},
        )

    def run(self, name: str, output: Path, std_output: Path | None, outputs: Outputs) -> Outcome:
        outputs.claim([output, std_output], [name, *self.sources.names])
        kinds, opened = [writer_for(p) for p in (output, std_output) if p], self.sources.open(name)
        for kind in kinds:
            kind.check(opened.file)
        if std_output and std_output.suffix.lower() == ".png":
            raise InputError("a PNG cannot hold the uncertainty; write .tif or .fits")
        job, outcome = self.prepare(opened)
        extras = (["mask", "std"] if self.uncertainty else ["mask"]) if kinds[0].layered else []
        files = {output: ["image", *extras]} | ({std_output: ["std"]} if std_output else {})
        identity = self._identity(name)
        with ExitStack() as stack:
            writers = {
                stack.enter_context(
                    outputs.writing(
                        path,
                        _contents(job, opened.file, layers, outcome, identity, outputs),
                        outcome.notes,
                    )
                ): layers
                for path, layers in files.items()
            }
            done = set.intersection(*(writer.done for writer in writers))
            wanted = list(dict.fromkeys(layer for layers in files.values() for layer in layers))
            for number, task, found in self._results(job, wanted, done):
                for writer, layers in writers.items():
                    for place, layer in enumerate(layers):
                        writer.write(place, task.index, found[layer])
                    writer.record(number)
        flip = opened.file.header is not None
        return outputs.finish(
            outcome, lambda: report.restoration_page(Restoration.of(job.central()), name, flip, job)
        )

    def _results(
        self, job: Job, layers: Sequence[str], done: set[int]
    ) -> Iterator[tuple[int, Task, dict[str, Array]]]:
        if self.scheduler:
            from deflou.restoration.cluster import on_cluster

            yield from on_cluster(job, layers, done, self.scheduler)
        else:
            for number, task, piece in job.pieces(done):
                yield number, task, {layer: task.layer(piece, layer) for layer in layers}

    def _identity(self, name: str) -> str:
        """Changes with the options, the version, and the size or date of any input."""
        paths = [split_hdu(x)[0] for x in (name, *self.sources.names) if x]
        files = (
            f for path in paths for f in (sorted(path.rglob("*")) if path.is_dir() else [path])
        )
        stamps = [
            (f.resolve(), f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()
        ]
        return hashlib.sha256(
            ascii((version("deflou"), name, self.sources, self.options, stamps)).encode()
        ).hexdigest()[:24]


def _contents(
    job: Job, like: ImageFile, names: list[str], outcome: Outcome, identity: str, outputs: Outputs
) -> Contents:
    models = [plan.model for plan in job.plans if plan.model]
    chosen = {
        "DFPRIOR": ", ".join(dict.fromkeys(outcome.values["prior"])),
        "DFNOISE": ", ".join(dict.fromkeys(str(model.noise) for model in models)),
    }
    labels: dict[str, tuple[str, dict[str, Any]]] = {
        "mask": ("MASK", {}),
        "std": ("UNCERT", {"UTYPE": "StdDevUncertainty"}),
    }
    layers = [Layer("", job.shape, job.dtype(names[0]), like, chosen)]
    layers += [Layer(labels[x][0], job.shape, job.dtype(x), like, labels[x][1]) for x in names[1:]]
    sides = iter(job.sides)
    chunks = tuple(
        1 if axis in job.image.channel_axes else next(sides) for axis in range(len(job.shape))
    )
    return Contents(
        layers, tuple(outcome.notes), outcome.comparisons, chunks, identity, outputs.clip
    )
