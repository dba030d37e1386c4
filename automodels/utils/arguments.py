"""Handling of keyword arguments that one function distributes to several others."""

from collections.abc import Container
from typing import Any

from automodels.exceptions import Argument, InputError, Message


def pop_arguments(arguments: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    """Remove the entries ``names`` from ``arguments``, and return them."""
    return {name: arguments.pop(name) for name in list(arguments) if name in names}


def reject_arguments(reason: Message, **arguments: Any) -> None:
    """Raise an InputError for the first of ``arguments`` that is not None."""
    for name, value in arguments.items():
        if value is not None:
            argument = Argument(name, value if isinstance(value, bool) else "")
            raise InputError(t"{argument} does not apply: {reason}", "unused_argument", name=name)
