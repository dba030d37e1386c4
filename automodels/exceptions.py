"""Errors with a code and fields, so that callers never have to parse a message."""

from collections.abc import Callable, Sequence
from string.templatelib import Template, convert
from typing import Any, NamedTuple


class Argument(NamedTuple):
    """A keyword argument that a message names. The command line prints its option instead."""

    name: str
    value: object = ""

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


type Message = str | Template
type ArgumentFormatter = Callable[[Argument], str | None]


def format_message(message: Message, format_argument: ArgumentFormatter = str) -> str:
    """Render a template string like an f-string, with ``format_argument`` for each ``Argument``."""
    if isinstance(message, str):
        return message
    parts = []
    for part in message:
        if isinstance(part, str):
            parts.append(part)
        elif isinstance(part.value, Argument):
            parts.append(format_argument(part.value) or str(part.value))
        elif isinstance(part.value, Template):
            parts.append(format_message(part.value, format_argument))
        else:
            parts.append(format(convert(part.value, part.conversion), part.format_spec))
    return "".join(parts)


class AutoModelsError(Exception):
    """The base class of the errors that a program may need to tell apart.

    Parameters
    ----------
    message
        The cause, as a string or a template string.
    code
        Identifies the cause. Unlike the message, it does not change between releases.
    hints
        Suggested actions, which follow the message.
    **fields
        The values that describe the cause; available as the dictionary ``fields``.
    """

    def __init__(
        self, message: Message, code: str = "", hints: Sequence[Message] = (), **fields: Any
    ) -> None:
        self.message, self.code, self.hints, self.fields = message, code, tuple(hints), fields
        super().__init__(self.format_message())

    def format_message(self, format_argument: ArgumentFormatter = str) -> str:
        """Return the message and hints, without those that name an argument formatted as None."""
        hints = [
            hint
            for hint in self.hints
            if isinstance(hint, str)
            or all(format_argument(value) for value in hint.values if isinstance(value, Argument))
        ]
        return "; ".join(format_message(part, format_argument) for part in (self.message, *hints))


class InputError(AutoModelsError, ValueError):
    """An argument or a file is invalid or ambiguous."""


class InputTypeError(AutoModelsError, TypeError):
    """An argument has the wrong type, or is not accepted by the call."""


class UnsupportedError(AutoModelsError, NotImplementedError):
    """The operation is not implemented for this model."""


class EstimateError(AutoModelsError, ValueError):
    """The data determine no finite, unique estimate; the message names the cause."""


class ConvergenceError(AutoModelsError, RuntimeError):
    """A sampler failed its test of convergence to the model's distribution."""


class DegeneracyError(AutoModelsError, ValueError):
    """The joint distribution of a fit is grossly unlike the data that it was fitted to."""


class AutoModelsWarning(AutoModelsError, UserWarning):
    """A warning with a code, fields and hints."""
