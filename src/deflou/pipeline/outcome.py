"""What a piece of work has to say."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from deflou.evidence.scores import Summary
from deflou.similarity.findings import ResidualCheck


@dataclass
class Outcome:
    """Plain values, fit for JSON.

    Attributes
    ----------
    notes
        Sentences on what was found and done.
    comparisons
        The summaries of the models that were compared.
    values
        Named figures.
    written
        The names of the files.
    headline
        One sentence on the work as a whole.
    verdict
        That of the residual check, which is among the notes too.
    row
        The cells of this work's row in the table of a batch, by the title of their column.
    image, members
        The file of the restored image, and those of a set that it was read from.
    """

    notes: list[str] = field(default_factory=list)
    comparisons: list[Summary] = field(default_factory=list)
    values: dict[str, object] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    headline: str = ""
    verdict: str = ""
    row: dict[str, str] = field(default_factory=dict)
    image: Path | None = None
    members: Sequence[Path] = ()

    def add_check(self, check: ResidualCheck) -> None:
        """Add a check's verdict and its figures."""
        self.verdict = check.verdict
        self.notes.append(check.verdict)
        self.values["p_value"], self.values["over_noise"] = check.p_value, check.over_noise
        self.values["findings"] = [asdict(finding) for finding in check.findings]
        self.row["residual / noise"] = f"{check.over_noise:.2f}"
        self.row["verdict"] = "structure left" if check.findings else "only noise left"

    def as_json(self) -> dict[str, object]:
        """Return the named figures, followed by the rest."""
        rest = {"notes": self.notes, "comparisons": self.comparisons, "written": self.written}
        return self.values | rest
