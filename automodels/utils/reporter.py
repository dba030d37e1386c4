"""The messages and the progress of long-running functions, and the reporter that receives them."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from automodels.exceptions import Argument, Message, format_message

if TYPE_CHECKING:
    import pandas as pd

type ProgressCallback = Callable[[int], None]


class Reporter:
    """Receives the messages and the progress of the workflows.

    This base class is the default, and writes to the logger ``automodels`` at the level INFO. The
    command line activates a subclass that prints.
    """

    def activate(self) -> AbstractContextManager[Any]:
        """Return a context manager within which this reporter is the active one."""
        return _ACTIVE_REPORTER.set(self)

    def format_argument(self, argument: Argument) -> str | None:
        """Return the text of a keyword argument in a message, or None if the user cannot set it."""
        return str(argument)

    def write_line(self, line: str) -> None:
        """Output one line of text."""
        logging.getLogger("automodels").info(line)

    def write_estimates(self, title: str, summary: pd.DataFrame) -> None:
        """Output the table of ``Fit.summary``."""
        self.write_line(f"{title}\n{summary}")

    def start_stage(self, name: str, total: int | None) -> AbstractContextManager[ProgressCallback]:
        """Return the context of one stage; it yields a callback for the count of finished steps."""
        self.write_line(name)
        return nullcontext(lambda completed_count: None)


_ACTIVE_REPORTER: ContextVar[Reporter] = ContextVar("reporter")


def get_reporter() -> Reporter:
    """Return the active reporter."""
    return _ACTIVE_REPORTER.get(Reporter())


def log_info(message: Message) -> str:
    """Format a message for the active reporter, output it and return its text."""
    reporter = get_reporter()
    reporter.write_line(text := format_message(message, reporter.format_argument))
    return text


def track_progress(name: str, total: int | None = None) -> AbstractContextManager[ProgressCallback]:
    """Start a stage of ``total`` steps in the active reporter."""
    return get_reporter().start_stage(name, total)
