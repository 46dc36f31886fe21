"""Families of shapes whose parameters may be left for the data to decide."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from math import exp, isfinite, log
from typing import ClassVar, Self

from deflou.core.errors import InputError, require_choice

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Family:
    """A formula and its parameters. One left at ``None`` is free, within its entry in `ranges`.

    A search moves a free parameter's *coordinate*, which is its log unless it is `linear`.
    """

    ranges: ClassVar[Mapping[str, Bounds]] = {}
    typical: ClassVar[Mapping[str, float]] = {}
    #: The parameters that may have any sign, and are searched for as they are, not by their logs.
    linear: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name in self.ranges:
            value = vars(self)[name]
            if value is None:
                continue
            if not isfinite(value) or (value <= 0 and name not in self.linear):
                rule = "finite" if name in self.linear else "positive"
                raise InputError(f"{name} must be {rule}, got {value}")

    @property
    def parameters(self) -> dict[str, float | None]:
        """The value of each parameter, by name."""
        return {field.name: vars(self)[field.name] for field in fields(self)}

    @property
    def free(self) -> tuple[str, ...]:
        """The names of the parameters that were left out."""
        return tuple(name for name in self.ranges if vars(self)[name] is None)

    @property
    def log_bounds(self) -> list[Bounds]:
        """The support of the uniform prior on the coordinate of each free parameter."""
        bounds = []
        for name in self.free:
            low, high = self.ranges[name]
            bounds.append((low, high) if name in self.linear else (log(low), log(high)))
        return bounds

    @property
    def log_start(self) -> list[float]:
        """Where a search for the free parameters begins."""
        return [
            log(self.typical[name]) if name in self.typical else (low + high) / 2
            for name, (low, high) in zip(self.free, self.log_bounds, strict=True)
        ]

    def at(self, logs: Iterable[float]) -> Self:
        """Return the member of the family whose free parameters have these coordinates."""
        values = {name: self.value(name, x) for name, x in zip(self.free, logs, strict=True)}
        return replace(self, **values) if values else self

    def value(self, name: str, coordinate: float) -> float:
        """Return the parameter `name` at this coordinate of the search."""
        return float(coordinate) if name in self.linear else exp(coordinate)

    def __str__(self) -> str:
        defaults = {field.name: field.default for field in fields(self)}
        given = {k: v for k, v in self.parameters.items() if v not in (None, defaults[k])}
        name = type(self).__name__.lower()
        text = ",".join(f"{key}={value:.3g}" for key, value in given.items())
        return f"{name}:{text}" if given else name


def parse[F: Family](text: str, families: Mapping[str, type[F]], what: str) -> F:
    """Read ``"name"`` or ``"name:key=value,key=value"``; the value ``fit`` leaves one free."""
    name, _, arguments = text.lower().replace(" ", "").partition(":")
    require_choice(what, name, families)
    keys = [field.name for field in fields(families[name])]
    values = {}
    for argument in filter(None, arguments.split(",")):
        key, _, value = argument.partition("=")
        require_choice(f"a parameter of {name}", key, keys)
        try:
            values[key] = None if value == "fit" else float(value)
        except ValueError:
            raise InputError(f"{key} in {text!r} must be a number, got {value!r}") from None
    try:
        return families[name](**values)
    except TypeError:
        raise InputError(f"{name} takes {', '.join(keys)}; got {text!r}") from None
