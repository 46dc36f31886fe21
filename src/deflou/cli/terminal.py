"""Tables, sentences and progress bars. Users' text is never read as markup or control codes."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.progress import Progress, TaskID
from rich.table import Column, Table

from deflou.core.progress import reporting

_PATIENCE = 0.5  # seconds before a loop gets a bar


def plain(text: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def complain(message: object) -> None:
    print(f"deflou: {plain(message)}", file=sys.stderr)


def as_json(outcome: Any) -> dict[str, Any]:
    fields = asdict(outcome)
    return fields.pop("values") | fields


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show(outcome: Any) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for summary in outcome.comparisons:
        _show_table(console, summary)
    for line in [*outcome.notes, *(f"Wrote {path}" for path in outcome.written)]:
        console.print(plain(line), soft_wrap=True)


def _show_table(console: Console, summary: dict[str, Any]) -> None:
    """What all candidates have in common is said once, above the table."""
    rows, titles = summary["candidates"], {"prior": "scene", "noise": "noise"}
    varied = [key for key in titles if len({row[key] for row in rows}) > 1] or ["prior"]
    common = [f"{titles[key]}: {rows[0][key]}" for key in titles if key not in varied]
    console.print(plain(f"Choice of {summary['title']}, by {summary['score_kind']}"), style="bold")
    console.print(plain("; ".join([summary["method"], *common])), style="dim")
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("score", "probability"))
    names = (Column(titles[key], overflow="fold") for key in varied)
    table = Table("", *names, *numbers, Column("", overflow="fold"), box=None, pad_edge=False)
    for row in rows:
        cells = (
            *(row[key] for key in varied),
            row["score_text"],
            f"{row['probability']:.3f}",
            row["remark"],
        )
        table.add_row("*" * row["chosen"], *map(plain, cells))
    console.print(table, "")


@contextmanager
def progress_bars() -> Iterator[None]:
    """On a terminal, a bar for each loop that takes a while."""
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
