"""Exceptions."""

from collections.abc import Iterable
from numbers import Integral


class InputError(ValueError):
    """The input cannot be used; the message names the cause."""


class ConvergenceWarning(UserWarning):
    """An iteration stopped at its limit, so the result is less exact than usual."""


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a `value` that is not among the `choices` for the argument `name`."""
    allowed = list(choices)
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(allowed)}; got {value!r}")


def require_count(name: str, value: object, least: int = 1) -> None:
    """Refuse a `value` that is not a whole number of at least `least`."""
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value}")
