"""Parsing the time of a table's rows from one column or from several."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from automodels.data.axis_names import TIME_NAMES, find_name
from automodels.exceptions import Argument, InputError
from automodels.files.base import format_names, resolve_name
from automodels.files.delimited import NUMBER, TextTable

_CALENDAR_NAMES = ("year", "month", "day", "hour", "minute")
_CLOCK_PATTERN = r"(\d\d?)(?::([0-5]\d)(?::([0-5]\d))?)?"
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d")
_TIME_HINT = t"write the whole time in one column, and set {Argument('time')} to it"


def find_time_columns(table: TextTable, site_indices: np.ndarray | int = 0) -> list[str]:
    """Return the columns that together give the time, coarsest first."""

    def find_columns(*names: str) -> list[str]:
        return [match for name in names if (match := find_name(table.columns, [name]))]

    column = resolve_name(table.columns, table.request, "time", TIME_NAMES)
    if column is None or table.request.time is not None:
        return [column] if column else []
    # Alone, an hour or a day of the month would put the fields in the wrong order.
    date, clock = find_columns("date"), find_columns("time", "hour")[:1]
    if date and clock and column in find_columns("time", "date"):
        clocks = pd.Series(table.read_text(clock[0]))
        if not clocks.dropna().astype(str).str.fullmatch(_CLOCK_PATTERN).all():
            return [column]
        # Daily gauges that are read at different hours still form one field per day.
        keys = [table.read_text(date[0]), np.broadcast_to(site_indices, len(table))]
        return date + clock if (clocks.groupby(keys).nunique() > 1).any() else date
    if column in find_columns("week"):
        return find_columns("year", "week")
    if column in find_columns(*_CALENDAR_NAMES) and table.is_numeric(column):
        return find_columns(*_CALENDAR_NAMES)
    return [column]


def read_times(table: TextTable, columns: list[str]) -> np.ndarray:
    """Return each row's date, or its numbered step."""
    if len(columns) == 1:
        return _read_time_column(table, columns[0])
    if columns[0].lower() == "date":
        return _read_dates_with_clock(table, *columns)
    parts = {name.lower(): table.read_numbers(name, required=True) for name in columns}
    if "week" in parts:
        return _count_weeks(parts["year"], parts["week"])
    if "year" not in parts:
        varying = [name for name in columns if np.ptp(parts[name.lower()])]
        if len(varying) > 1:
            message = f"{table.name} has {format_names(columns)} but no year"
            raise InputError(message, "incomplete_time", [_TIME_HINT], columns=columns)
        return _read_time_column(table, (varying or columns)[-1])
    # Without a month, the day is that of the year.
    day_of_year = 1 if "month" in parts else parts.pop("day", 1)
    dates = pd.to_datetime(pd.DataFrame({"month": 1, "day": 1} | parts), errors="coerce")
    table.check_cells(columns[-1], dates.isna(), "which gives no date", _TIME_HINT)
    return (dates + pd.to_timedelta(day_of_year - 1, unit="D")).to_numpy()


def _read_time_column(table: TextTable, column: str) -> np.ndarray:
    """Return a column of dates or of numbered steps."""
    codes, texts = pd.factorize(table.read_labels(column))
    if NUMBER.fullmatch(first := texts[0]) and not _COMPACT_DATE.fullmatch(first):
        steps = table.read_numbers(column, required=True)
        return steps.astype(np.int64) if (steps % 1 == 0).all() else steps
    formats = {"ISO8601"}
    for dayfirst in () if re.match(r"\d{4}", first) else (False, True):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            formats.add(guess_datetime_format(first, dayfirst) or "ISO8601")
    candidates = [pd.to_datetime(texts, format=f, utc=True, errors="coerce") for f in formats]
    best, *others = sorted(candidates, key=lambda dates: dates.isna().sum())
    table.check_cells(column, best.isna()[codes], "which is not a date; write YYYY-MM-DD")
    for other in others:
        cause = "whose day and month could be swapped; write dates as YYYY-MM-DD"
        table.check_cells(column, not other.hasnans and (other != best)[codes], cause)
    return best.tz_localize(None).to_numpy()[codes]


def _read_dates_with_clock(table: TextTable, date: str, clock: str) -> np.ndarray:
    dates = _read_time_column(table, date)
    if dates.dtype.kind != "M":
        message = f"{date!r} of {table.name} contains no dates to combine with {clock!r}"
        raise InputError(message, "incomplete_time", [_TIME_HINT], columns=[date, clock])
    codes, texts = pd.factorize(table.read_labels(clock))
    parts = pd.Series(texts).str.extract(_CLOCK_PATTERN).astype(float).fillna({1: 0, 2: 0})
    seconds = (parts.to_numpy() @ [3600, 60, 1])[codes]
    table.check_cells(clock, ~(seconds <= 86_400), "which is not a time of day", _TIME_HINT)
    return dates.astype("M8[D]") + seconds.astype("m8[s]")


def _count_weeks(years: np.ndarray, weeks: np.ndarray) -> np.ndarray:
    """Number the weeks consecutively, since calendars differ in which years have 53 weeks."""
    long_years = np.unique(years[weeks == 53])
    return (52 * (years - years.min()) + np.searchsorted(long_years, years) + weeks).astype(int)
