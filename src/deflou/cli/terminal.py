"""Tables, sentences and progress bars. Users' text is never read as markup or control codes."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import Progress, TaskID
from rich.table import Column, Table

from deflou.core.progress import reporting

if TYPE_CHECKING:
    from deflou.evidence.scores import Summary
    from deflou.pipeline.outcome import Outcome

_PATIENCE = 0.5  # seconds before a loop gets a bar


def plain(text: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def complain(message: object) -> None:
    print(f"deflou: {plain(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show(outcome: "Outcome") -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for summary in outcome.comparisons:
        _show_table(console, summary)
    for line in [*outcome.notes, *(f"Wrote {path}" for path in outcome.written)]:
        console.print(plain(line), soft_wrap=True)


def _show_table(console: Console, summary: "Summary") -> None:
    """What all candidates have in common is said once, above the table."""
    rows = summary["candidates"]
    words = {"scene": [row["prior"] for row in rows], "noise": [row["noise"] for row in rows]}
    varied = [title for title, column in words.items() if len(set(column)) > 1] or ["scene"]
    common = [f"{title}: {column[0]}" for title, column in words.items() if title not in varied]
    console.print(plain(f"Choice of {summary['title']}, by {summary['score_kind']}"), style="bold")
    console.print(plain("; ".join([summary["method"], *common])), style="dim")
    names = (Column(title, overflow="fold") for title in varied)
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("score", "probability"))
    table = Table("", *names, *numbers, Column("", overflow="fold"), box=None, pad_edge=False)
    for place, row in enumerate(rows):
        cells = [words[title][place] for title in varied]
        cells += [row["score_text"], f"{row['probability']:.3f}", row["remark"]]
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
