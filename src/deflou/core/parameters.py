"""Families of shapes whose parameters may be left for the data to decide."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self, TypeVar

import numpy as np

from deflou.core.errors import InputError, require_choice


@dataclass(frozen=True)
class Family:
    """A formula and its parameters. One left at ``None`` is free, within its entry in `ranges`."""

    ranges: ClassVar[Mapping[str, tuple[float, float]]] = {}
    typical: ClassVar[Mapping[str, float]] = {}
    #: The parameters that may have any sign, and are searched for as they are, not by their logs.
    linear: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name in self.ranges:
            value = getattr(self, name)
            if value is not None and not (
                np.isfinite(value) and (value > 0 or name in self.linear)
            ):
                rule = "finite" if name in self.linear else "positive"
                raise InputError(f"{name} must be {rule}, got {value}")

    @property
    def free(self) -> tuple[str, ...]:
        """The names of the parameters that were left out."""
        return tuple(name for name in self.ranges if getattr(self, name) is None)

    @property
    def log_bounds(self) -> list[tuple[float, float]]:
        """The support of the uniform prior on the log of each free parameter."""
        return [
            self.ranges[n] if n in self.linear else tuple(np.log(self.ranges[n])) for n in self.free
        ]

    @property
    def log_start(self) -> list[float]:
        """Where a search for the free parameters begins."""
        middles = zip(self.free, np.mean(self.log_bounds, -1) if self.free else (), strict=True)
        return [np.log(self.typical[n]) if n in self.typical else middle for n, middle in middles]

    def at(self, logs: Iterable[float]) -> Self:
        """The member of the family whose free parameters have these logs."""
        values = {name: self.value(name, log) for name, log in zip(self.free, logs, strict=True)}
        return replace(self, **values) if values else self

    def value(self, name: str, log: float) -> float:
        """The parameter `name` at this coordinate of the search."""
        return float(log if name in self.linear else np.exp(log))

    def __str__(self) -> str:
        given = ((field, getattr(self, field.name)) for field in fields(self))
        text = ",".join(f"{f.name}={v:.3g}" for f, v in given if v not in (None, f.default))
        return type(self).__name__.lower() + (f":{text}" if text else "")


F = TypeVar("F", bound=Family)


def parse(text: str, families: Mapping[str, type[F]], what: str) -> F:
    """Read ``"name"`` or ``"name:key=value,key=value"``; the value ``fit`` leaves one free."""
    name, _, arguments = text.lower().replace(" ", "").partition(":")
    require_choice(what, name, families)
    keys, values = [field.name for field in fields(families[name])], {}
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
