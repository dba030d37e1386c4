"""Printing. Text from users and their files is never interpreted as markup or control codes."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from automodels.exceptions import Argument
from automodels.utils.reporter import ProgressCallback, Reporter

if TYPE_CHECKING:
    import pandas as pd

_LOG_INTERVAL_SECONDS = 10


class ConsoleReporter(Reporter):
    """Prints the messages and progress of a command that has these Click parameters, by name."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._parameters = parameters

    def format_argument(self, argument: Argument) -> str | None:
        """Return the command's option for a keyword argument, or None if it has none."""
        if (option := self._parameters.get(argument.name)) is None:
            return None
        if getattr(option, "is_flag", False):
            names = [*option.opts, *option.secondary_opts]
            return names[-1 if argument.value is False else 0]
        return f"{option.opts[0]} {argument.value}".rstrip()

    def write_line(self, line: str) -> None:
        """Print one line."""
        print_line(line)

    def write_estimates(self, title: str, summary: pd.DataFrame) -> None:
        """Print the table of ``Fit.summary``, followed by its notes."""
        from automodels.report.formatting import format_estimate, format_note

        print_line(title, "bold")
        table = Table("parameter", box=box.SIMPLE_HEAD)
        for heading in ("estimate", "stderr", "95% interval"):
            table.add_column(heading, justify="right")
        for label, row in summary.iterrows():
            table.add_row(Text(_sanitize_text(str(label))), *format_estimate(row))
        console = Console(highlight=False)
        # A narrow terminal must not truncate digits.
        console.width = max(console.width, 200)
        console.print(table, crop=False)
        for label, row in summary.iterrows():
            if note := format_note(row):
                print_line(f"{label}: {note}.")

    @contextmanager
    def start_stage(self, name: str, total: int | None) -> Iterator[ProgressCallback]:
        """Show a progress bar on a terminal, and otherwise print a line every ten seconds."""
        console = Console(highlight=False)
        start_time = log_time = time.monotonic()
        columns = TextColumn(name), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        task = bar.add_task(name, total=total)

        def set_progress(completed_count: int) -> None:
            nonlocal log_time
            bar.update(task, completed=completed_count)
            if total and bar.disable and time.monotonic() > log_time + _LOG_INTERVAL_SECONDS:
                log_time = time.monotonic()
                print_line(f"{name}: {min(completed_count / total, 1):.0%}")

        with bar:
            yield set_progress
        print_line(f"{name}: done in {time.monotonic() - start_time:.1f} s", "dim")


def print_line(message: str, style: str = "") -> None:
    """Print one line on standard output."""
    Console(highlight=False).print(Text(_sanitize_text(message), style), soft_wrap=True)


def print_error(message: str) -> None:
    """Print an error as one line on standard error."""
    line = Text.assemble(("error: ", "bold red"), _sanitize_text(message))
    Console(stderr=True, highlight=False).print(line, soft_wrap=True)


def _sanitize_text(text: str) -> str:
    line = "".join(c if c.isprintable() else "?" for c in " ".join(text.splitlines()))
    encoding = sys.stdout.encoding or "utf-8"
    return line.encode(encoding, "replace").decode(encoding)
