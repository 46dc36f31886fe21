"""Exceptions."""

from collections.abc import Iterable


class InputError(ValueError):
    """The input cannot be used; the message names the cause."""


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a `value` that is not among the `choices` for the argument `name`."""
    allowed = list(choices)
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(allowed)}; got {value!r}")
