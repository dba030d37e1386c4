"""The ``automodels`` command."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import typer

import automodels as am
from automodels.cli.commands import app
from automodels.cli.console import ConsoleReporter, print_error, print_line
from automodels.exceptions import AutoModelsError, Message

__all__ = ["main", "run"]


def main() -> None:
    """Run the command in ``sys.argv``, and exit with its status."""
    # Exiting through an exception removes the staged outputs.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Most objects come from imports and are never freed; scanning them costs a second or two.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status; a failure is one line on standard error."""
    arguments, root = list(arguments) or ["--help"], _build_root_command()
    parameters = root.commands.get(arguments[0], root).params
    reporter = ConsoleReporter({parameter.name: parameter for parameter in parameters})
    print_once = cache(print_line)

    def print_warning(message: Any, *_: Any, **__: Any) -> None:
        if isinstance(message, AutoModelsError):
            message = message.format_message(reporter.format_argument)
        print_once(f"Warning: {message}")

    try:
        with warnings.catch_warnings(), reporter.activate():
            warnings.showwarning = print_warning
            return root(arguments, "automodels", standalone_mode=False) or 0
    except typer.TyperException as error:
        print_error(error.format_message())
        return error.exit_code
    except Exception as error:
        if os.environ.get("AUTOMODELS_TRACEBACK"):
            raise
        print_error(_format_error(error, reporter))
        return 1


def _build_root_command() -> Any:
    root: Any = typer.main.get_command(app)
    for command in (root, *root.commands.values()):
        for parameter in command.get_params(typer.Context(command)):
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""  # The help would show <bool>, as if it took a value.
    return root


def _format_error(error: Exception, reporter: ConsoleReporter) -> str:
    match error:
        case AutoModelsError():
            error.hints = _list_hints(error)
            return error.format_message(reporter.format_argument)
        case OSError(filename=filename, strerror=reason) if filename and reason:
            return f"{filename}: {reason}"
        case ValueError() | OSError() | ImportError():
            return str(error)
        case MemoryError():
            return f"out of memory. {error}"
    return f"unexpected {type(error).__name__}: {error} (AUTOMODELS_TRACEBACK=1 shows where)"


def _list_hints(error: AutoModelsError) -> tuple[Message, ...]:
    """Return the error's hints, with options instead of those that construct a Python family."""
    match error.code, error.fields:
        case "rounded_values", {"is_binned": True}:
            return ("use --family binned-rainfall",)
        case "rounded_values", {"family": family, "step": step} if family.atoms:
            return (f"use --family mixed-gamma --step {step:g}",)
        case "outside_support", {"family": am.Beta(), "value": 0 | 1}:
            return ("for values of exactly 0 or 1 use --family mixed-beta",)
        case "outside_support", {"family": family} if family.step:
            return (*error.hints, "--step 0 accepts any positive value")
        case "degenerate_fields" | "degenerate_series" | "degenerate_component", _:
            return (
                *error.hints,
                "the commands use that generator unless a model is named or loaded",
            )
    return error.hints
