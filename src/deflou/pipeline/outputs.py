"""Where a run's files go, and what they must not replace."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.core.staging import require_free, staged
from deflou.io import ImageFile, writer_for
from deflou.io.formats import split_hdu
from deflou.io.output import Contents, Extension, Provenance, Writer
from deflou.pipeline.outcome import Outcome
from deflou.pipeline.provenance import without_folders

if TYPE_CHECKING:
    from deflou.report.page import Page


@dataclass
class Outputs:
    """The policy for one run's files. `command` repeats the run; `inputs` are a whole batch's."""

    overwrite: bool = False
    report: Path | None = None
    command: Sequence[str] = ()
    clip: bool = False
    uint16: bool = False
    inputs: Sequence[str] = ()
    written: list[str] = field(default_factory=list)

    def claim(self, paths: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
        """Refuse, before any work, outputs that could not be written or would destroy an input."""
        taken = [split_hdu(name)[0] for name in (*inputs, *self.inputs) if name]
        for path in filter(None, [*paths, self.report]):
            for other in taken:
                _require_apart(path, other)
            require_free(path, self.overwrite)
            taken.append(path)

    @contextmanager
    def writing(self, path: Path, contents: Contents, notes: list[str]) -> Iterator[Writer]:
        """Give a writer for the block; its own remarks are added to `notes`."""
        kind = writer_for(path)
        kind.check(contents.layers[0].like)
        made = contents.provenance._replace(
            version=version("deflou"), command=shlex.join(self.command)
        )
        contents = replace(contents, provenance=made)
        with staged(path, self.overwrite, kind.resumable) as working:
            writer = kind(working, path.name, contents)
            yield writer
            writer.finish()
        notes += [note for note in writer.notes if note not in notes]
        self.written.append(str(path))

    def save_array(
        self, path: Path | None, values: Array, like: ImageFile, notes: list[str], psf: str = ""
    ) -> None:
        """Write a whole array, if there is a `path`, with the name of its `psf`."""
        if path:
            layers = [Extension("", values.shape, values.dtype, like)]
            contents = Contents(layers, clip=self.clip, provenance=Provenance(psf=psf))
            with self.writing(path, contents, notes) as writer:
                writer.write(0, (), values)

    def save_bytes(self, path: Path | None, make: Callable[[], bytes]) -> None:
        """Write what `make` gives, if there is a `path`."""
        if path:
            with staged(path, self.overwrite) as working:
                working.write_bytes(make())
            self.written.append(str(path))

    def finish(self, outcome: Outcome, page: Callable[[], Page]) -> Outcome:
        """Write the report, if one was asked for."""

        def html() -> bytes:
            command = without_folders(self.command)
            return page().html(outcome.notes, command).encode(errors="replace")

        self.save_bytes(self.report, html)
        outcome.written = self.written
        return outcome


def _require_apart(output: Path, other: Path) -> None:
    """A Zarr store is a folder: replacing it removes what it holds, and so may resuming it."""
    unfinished = output.with_name(f"{output.name}.partial")
    if _is_same(output, other):
        raise InputError(f"cannot write {output}: this run already reads or writes that file")
    if _holds(output, other) or _holds(unfinished, other):
        raise InputError(f"cannot write {output}: it holds {other}, which this run needs")
    if _holds(other, output):
        raise InputError(f"cannot write {output}: it lies inside {other}, which this run needs")


def _is_same(first: Path, second: Path) -> bool:
    """Names may differ by links, or by their case where the disk ignores that."""
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _holds(folder: Path, path: Path) -> bool:
    """`path` may be a link in the folder, or a link to something in it."""
    if not folder.is_dir():
        return False
    places = (path.parent.resolve(), path.resolve().parent)
    return any(_is_same(folder, above) for place in places for above in (place, *place.parents))
