"""Restore a job's tiles into its files, and gather its sources and its verdict on the way."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from deflou.checking.residuals import Part, combined
from deflou.core.arrays import Array
from deflou.io.output import Writer
from deflou.pipeline.beams import Restated
from deflou.restoration.cluster import on_cluster
from deflou.restoration.fit_check import part_of
from deflou.restoration.job import Job
from deflou.restoration.piece import Layer, Piece
from deflou.restoration.source_table import Rows, rows_of, table_of
from deflou.similarity.findings import ResidualCheck

if TYPE_CHECKING:
    from astropy.table import Table

TABLE_FORMATS = {".csv": "ascii.csv", ".ecsv": "ascii.ecsv"}


@dataclass(frozen=True, eq=False)
class Gathered:
    """The sources, if they were wanted; and a check without a map, unless the run was resumed."""

    table: Table | None
    check: ResidualCheck | None

    def text(self, path: Path | None) -> bytes:
        """Return the table in the format that a file's name calls for."""
        assert self.table is not None and path is not None
        written = io.StringIO()
        self.table.write(written, format=TABLE_FORMATS[path.suffix.lower()])
        return written.getvalue().encode()


class _Harvest(NamedTuple):
    layers: dict[Layer, Array]
    rows: Rows | None
    part: Part | None


def gather(
    job: Job,
    writers: dict[Writer, list[Layer]],
    restated: Restated,
    wants_table: bool,
    scheduler: str | None,
    keep: bool,
) -> Gathered:
    """Write each writer's layers, for the tiles that not all of them have yet."""
    done = set.intersection(*(writer.done for writer in writers))
    wanted = list(dict.fromkeys(layer for layers in writers.values() for layer in layers))
    wants_table &= any(plan.model.psf.size > 1 for plan in job.plans)
    get = partial(_harvest, layers=wanted, with_rows=wants_table)
    harvests = ((number, get(piece)) for number, piece in job.pieces(done, keep))
    rows, parts = [], []
    for number, found in on_cluster(job, get, done, scheduler) if scheduler else harvests:
        task, _ = job.tasks[number]
        arrays = restated.outward(found.layers, task)
        for writer, layers in writers.items():
            for place, layer in enumerate(layers):
                writer.write(place, task.index, arrays[layer])
            writer.record(number)
        rows.append(found.rows)
        parts.append(found.part)
    check = None if done or not any(parts) else combined(filter(None, parts), (), job.image)
    if not wants_table:
        return Gathered(None, check)
    rows += [rows_of(piece) for _, piece in job.pieces(set(range(len(job.tasks))) - done, keep)]
    return Gathered(_table(list(filter(None, rows)), job, restated), check)


def _harvest(piece: Piece, layers: Sequence[Layer], with_rows: bool) -> _Harvest:
    arrays = {layer: piece.layer(layer) for layer in layers}
    return _Harvest(arrays, rows_of(piece) if with_rows else None, part_of(piece, quick=True))


def _table(parts: Sequence[Rows], job: Job, restated: Restated) -> Table:
    for rows in parts:
        factors = [restated.per_flux[band] for band in rows["channel"]]
        rows["flux"], rows["flux_std"] = rows["flux"] * factors, rows["flux_std"] * factors
    return table_of(parts, job.image, restated.flux_unit)
