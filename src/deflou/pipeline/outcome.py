"""What a piece of work has to say, and where its files go."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.core.staging import require_free, staged
from deflou.evidence.scores import Summary
from deflou.io import ImageFile, writer_for
from deflou.io.formats import split_hdu
from deflou.io.output import Contents, Extension, Writer
from deflou.similarity.findings import ResidualCheck

if TYPE_CHECKING:
    from deflou.report.page import Page


@dataclass
class Outcome:
    """Plain values, fit for JSON: sentences, the summaries of comparisons, and named figures."""

    notes: list[str] = field(default_factory=list)
    comparisons: list[Summary] = field(default_factory=list)
    values: dict[str, object] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)

    def add_check(self, check: ResidualCheck) -> None:
        """Add a check's verdict and its figures."""
        self.notes.append(check.verdict)
        self.values["p_value"], self.values["over_noise"] = check.p_value, check.over_noise
        self.values["findings"] = [asdict(finding) for finding in check.findings]

    def as_json(self) -> dict[str, object]:
        """Return the named figures, followed by the rest."""
        rest = {"notes": self.notes, "comparisons": self.comparisons, "written": self.written}
        return self.values | rest


@dataclass
class Outputs:
    """The policy for one run's files. `command` repeats the run."""

    overwrite: bool = False
    report: Path | None = None
    command: str = ""
    clip: bool = False
    written: list[str] = field(default_factory=list)

    def claim(self, paths: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
        """Refuse, before any work, outputs that could not be written or would destroy an input."""
        taken = {split_hdu(name)[0].resolve() for name in inputs if name}
        for path in filter(None, [*paths, self.report]):
            if path.resolve() in taken:
                raise InputError(f"cannot write {path}: this run already reads or writes that file")
            require_free(path, self.overwrite)
            taken.add(path.resolve())

    @contextmanager
    def writing(self, path: Path, contents: Contents, notes: list[str]) -> Iterator[Writer]:
        """Give a writer for the block; its own remarks are added to `notes`."""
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
        """Write a whole array, if there is a `path`."""
        if path:
            contents = Contents([Extension("", values.shape, values.dtype, like)], clip=self.clip)
            with self.writing(path, contents, notes) as writer:
                writer.write(0, (), values)

    def save_bytes(self, path: Path | None, make: Callable[[], bytes]) -> None:
        """Write what `make` gives, if there is a `path`."""
        if path:
            with staged(path, self.overwrite) as working:
                working.write_bytes(make())
            self.written.append(str(path))

    def finish(self, outcome: Outcome, page: Callable[[], "Page"]) -> Outcome:
        """Write the report, if one was asked for."""

        def html() -> bytes:
            return page().html(outcome.notes, self.command).encode(errors="replace")

        self.save_bytes(self.report, html)
        outcome.written = self.written
        return outcome
