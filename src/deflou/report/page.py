"""One self-contained HTML page."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jinja2

from deflou.evidence.scores import Summary


class Picture(NamedTuple):
    title: str
    caption: str
    png: bytes
    wide: bool = False


class Slider(NamedTuple):
    """Two pictures of one size; `aspect` is their true width over their height."""

    title: str
    caption: str
    before: Picture
    after: Picture
    aspect: float


@dataclass
class Page:
    """`comparisons` holds the summaries of selections."""

    title: str
    verdicts: Sequence[str] = ()
    sliders: list[Slider] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    comparisons: Sequence[Summary] = ()

    def html(self, notes: Sequence[str] = (), command: str = "") -> str:
        loader = jinja2.PackageLoader("deflou.report", ".")
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        environment.filters["source"] = lambda png: (
            "data:image/png;base64," + base64.b64encode(png).decode()
        )
        others = [note for note in notes if note not in self.verdicts]
        return environment.get_template("page.html").render(
            page=self, notes=others, command=command
        )
