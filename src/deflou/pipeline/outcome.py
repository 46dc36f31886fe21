"""What a piece of work has to say, and where its files go."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io import ImageFile, writer_for
from deflou.io.formats import split_hdu
from deflou.io.output import Contents, Layer, Writer, require_free, staged

if TYPE_CHECKING:
    from deflou.report.page import Page


@dataclass
class Outcome:
    """Plain values, fit for JSON: sentences, the summaries of comparisons, and named figures."""

    notes: list[str] = field(default_factory=list)
    comparisons: list[dict[str, Any]] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)


@dataclass
class Outputs:
    """The policy for one run's files. `command` repeats the run."""

    overwrite: bool = False
    report: Path | None = None
    command: str = ""
    clip: bool = False
    written: list[str] = field(default_factory=list)

    def claim(self, paths: Iterable[Path | None], inputs: Iterable[Any]) -> None:
        """Refuse, before any work, outputs that could not be written or would destroy an input."""
        taken = {split_hdu(name)[0].resolve() for name in inputs if name}
        for path in filter(None, [*paths, self.report]):
            if path.resolve() in taken:
                raise InputError(f"cannot write {path}: this run already reads or writes that file")
            require_free(path, self.overwrite)
            taken.add(path.resolve())

    @contextmanager
    def writing(self, path: Path, contents: Contents, notes: list[str]) -> Iterator[Writer]:
        """The writer's own remarks are added to `notes`."""
        kind = writer_for(path)
        kind.check(contents.layers[0].like)
        with staged(path, self.overwrite, kind.resumable) as working:
            writer = kind(working, path.name, contents)
            yield writer
            writer.finish()
        notes += [note for note in writer.notes if note not in notes]
        self.written.append(str(path))

    def save_array(
        self, path: Path | None, values: Array, like: ImageFile, notes: list[str]
    ) -> None:
        if path:
            contents = Contents([Layer("", values.shape, values.dtype, like)], clip=self.clip)
            with self.writing(path, contents, notes) as writer:
                writer.write(0, ..., values)

    def save_bytes(self, path: Path | None, make: Callable[[], bytes]) -> None:
        if path:
            with staged(path, self.overwrite) as working:
                working.write_bytes(make())
            self.written.append(str(path))

    def finish(self, outcome: Outcome, page: Callable[[], "Page"]) -> Outcome:
        """Write the report, if one was asked for."""
        self.save_bytes(
            self.report, lambda: page().html(outcome.notes, self.command).encode(errors="replace")
        )
        outcome.written = self.written
        return outcome
