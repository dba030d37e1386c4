"""Formatting of estimates, with a precision that follows their standard errors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from automodels.hypotheses.result import SIGNIFICANCE_LEVEL
from automodels.utils.number_formatting import format_against

_MAX_EXTRA_DIGITS = 4


def format_number(value: float, stderr: float) -> str:
    """Round to the second digit of ``stderr``, or to four digits if that is NaN or extreme."""
    if not math.isfinite(value):
        return "n/a"
    if not 1e-8 < stderr < 1e6:
        return f"{value:.4g}"
    return f"{value:z.{max(1 - math.floor(math.log10(stderr)), 0)}f}"


def format_interval(lower: float, upper: float, stderr: float) -> str:
    """Format both bounds with the same precision, which is high enough to keep their signs."""
    if not math.isfinite(upper - lower):
        return "n/a"
    for extra_digits in range(_MAX_EXTRA_DIGITS):
        texts = [format_number(bound, stderr / 10**extra_digits) for bound in (lower, upper)]
        if np.array_equal(np.sign([float(text) for text in texts]), np.sign([lower, upper])):
            break
    return " to ".join(texts)


def format_estimate(row: Mapping[str, float]) -> tuple[str, str, str]:
    """Format the estimate, standard error and interval of a row of ``Fit.summary``."""
    stderr, lower, upper = row["stderr"], row["lower"], row["upper"]
    # An estimate on the boundary has an interval, but no standard error.
    resolution = stderr if stderr > 0 else (upper - lower) / 4
    estimate = format_number(row["estimate"], resolution / 10)
    # A bound that a constraint has moved next to the estimate gets the estimate's precision.
    is_near_bound = min(row["estimate"] - lower, upper - row["estimate"]) < resolution / 5
    interval = format_interval(lower, upper, resolution / 10 if is_near_bound else resolution)
    return estimate, format_number(stderr, stderr), interval


def format_note(row: Mapping[str, Any]) -> str:
    """Format the note of a row of ``Fit.summary``; "" if it has none."""
    note = row.get("note", "")
    return note + "; no standard error" * bool(note and math.isnan(row["stderr"]))


def format_pvalue(pvalue: float) -> str:
    """Format a p-value; a tiny one as a bound, and none rounded across the significance level."""
    return "p < 0.0001" if pvalue < 1e-4 else f"p = {format_against(pvalue, SIGNIFICANCE_LEVEL)}"
