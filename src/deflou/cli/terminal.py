"""Tables, sentences and progress bars. Users' text is never read as markup or control codes."""

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import Progress, TaskID
from rich.table import Column, Table

from deflou.core.progress import reporting

if TYPE_CHECKING:
    from deflou.evidence.scores import Summary
    from deflou.pipeline.outcome import Outcome

_PATIENCE = 0.5  # seconds before a loop gets a bar
_UNFOLDED = 2  # so many notes of one kind are all printed
_FIGURE = re.compile(r"[-+]?\d[\d.,]*(e[-+]\d+)?")


def plain(text: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def complain(message: object) -> None:
    print(f"deflou: {plain(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show(outcome: Outcome, verbose: bool) -> None:
    """Print what was done, what was found and the verdict; if `verbose`, the comparisons too."""
    console = _console()
    notes = _notes(outcome)
    _print(console, [outcome.headline])
    for summary in outcome.comparisons if verbose else ():
        _show_table(console, summary)
    _print(console, notes if verbose else _folded(("", note) for note in notes))
    _print(console, [outcome.verdict, *(f"Wrote {path}" for path in outcome.written)])


def show_batch(done: Mapping[str, Outcome | str], folders: Sequence[Path], verbose: bool) -> None:
    """Print a row for each file, whose outcome may be an error, and each kind of note once."""
    console = _console()
    good = {name: each for name, each in done.items() if not isinstance(each, str)}
    for outcome in good.values() if verbose else ():
        show(outcome, verbose)
        console.print()
    rows = {name: good[name].row if name in good else {"verdict": "failed"} for name in done}
    titles = list(dict.fromkeys(x for each in good.values() for x in each.row)) or ["verdict"]
    table = Table(
        *(Column(x, overflow="fold") for x in ("file", *titles)), box=None, pad_edge=False
    )
    for name, row in rows.items():
        table.add_row(plain(Path(name).name), *(plain(row.get(title, "")) for title in titles))
    console.print(table, "")
    if not verbose:
        notes = ((Path(name).name, x) for name, each in good.items() for x in _notes(each))
        _print(console, _folded(notes, len(good)))
    count = sum(len(outcome.written) for outcome in good.values())
    _print(console, [f"Wrote {count} file(s) into {', '.join(dict.fromkeys(map(str, folders)))}"])


def _console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def _print(console: Console, lines: Iterable[str]) -> None:
    for line in filter(None, lines):
        console.print(plain(line), soft_wrap=True)


def _notes(outcome: Outcome) -> list[str]:
    return [note for note in outcome.notes if note != outcome.verdict]


def _folded(notes: Iterable[tuple[str, str]], files: int = 1) -> list[str]:
    """Of notes that differ only in their figures, keep the first. Each comes with its file."""
    kinds: dict[str, list[tuple[str, str]]] = {}
    for name, note in notes:
        kinds.setdefault(_FIGURE.sub("", note), []).append((name, note))
    lines = []
    for alike in kinds.values():
        name, note = alike[0]
        holds_for_all = len(alike) == files and all(other == note for _, other in alike)
        if holds_for_all:
            lines.append(note)
        elif len(alike) <= _UNFOLDED:
            lines += [": ".join(filter(None, each)) for each in alike]
        else:
            first = ": ".join(filter(None, (name, note)))
            lines.append(f"{first} (--verbose has {len(alike) - 1} more like this.)")
    return lines


def _show_table(console: Console, summary: Summary) -> None:
    """What all candidates have in common is said once, above the table."""
    rows = summary["candidates"]
    subject = "PSF" if summary["title"] == "PSF" else "scene"
    words = {subject: [row["prior"] for row in rows], "noise": [row["noise"] for row in rows]}
    varied = [title for title, column in words.items() if len(set(column)) > 1] or [subject]
    common = [f"{title}: {column[0]}" for title, column in words.items() if title not in varied]
    console.print(plain(f"Choice of {summary['title']}, by {summary['score_kind']}"), style="bold")
    console.print(plain("; ".join([summary["method"], *common])), style="dim")
    names = (Column(title, overflow="fold") for title in varied)
    figures = ["score", "probability"] if "probability" in rows[0] else ["score"]
    numbers = (Column(name, justify="right", no_wrap=True) for name in figures)
    table = Table("", *names, *numbers, Column("", overflow="fold"), box=None, pad_edge=False)
    for place, row in enumerate(rows):
        cells = [words[title][place] for title in varied]
        cells.append(row["score_text"])
        if "probability" in row:
            cells.append(f"{row['probability']:.3f}")
        cells.append(row["remark"])
        table.add_row("*" if row["chosen"] else "", *map(plain, cells))
    console.print(table, "")


@contextmanager
def progress_bars() -> Iterator[None]:
    """On a terminal, show a bar for each loop that takes a while."""
    console = Console(stderr=True)
    running: dict[str, tuple[TaskID, float]] = {}
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def listen(label: str, done: int, total: int) -> None:
            if label not in running:
                running[label] = bars.add_task(label, total=total, visible=False), time.monotonic()
            task, started = running[label]
            bars.update(task, completed=done, visible=time.monotonic() - started > _PATIENCE)
            if done == total:
                bars.remove_task(running.pop(label)[0])

        with reporting(listen):
            yield
