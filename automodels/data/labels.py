"""Coordinate labels of any dtype: their numeric positions, and lookup by value."""

import contextlib
import datetime
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.exceptions import InputError

DEGREES_PER_TURN = 360
# A fraction of the grid spacing, so that float32 and float64 coordinates match.
_LABEL_TOLERANCE = 0.01


def as_index(labels: Any) -> pd.Index:
    """Return the labels of a coordinate as an index, with its time zone, period or calendar."""
    if isinstance(labels, xr.DataArray | xr.Variable):
        return labels.to_index()
    return labels if isinstance(labels, pd.Index) else pd.Index(labels)


def has_date_dtype(labels: Any) -> bool:
    """Return whether the labels are dates of any type other than strings."""
    index = as_index(labels)
    return isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | xr.CFTimeIndex) or (
        index.dtype == object and len(index) > 0 and isinstance(index[0], datetime.date)
    )


def parse_labels(labels: Any) -> pd.Index | None:
    """Convert labels to numbers, durations, datetimes or cftime dates; None for other labels."""
    index = as_index(labels)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index, pd.IntervalIndex):
        return index.left
    if isinstance(index, xr.CFTimeIndex) or index.dtype.kind in "iufmM":
        return index
    index = pd.Index(index.tolist(), tupleize_cols=False)
    if index.dtype.kind in "iufmM":
        return index
    if index.inferred_type == "bytes":
        index = index.str.decode("utf-8", errors="replace")
    if index.inferred_type not in ("string", "date", "datetime"):
        return None
    # Only UTC can represent several offsets, as across a change to daylight saving time.
    for is_utc in (False, True):
        with contextlib.suppress(ValueError):
            return pd.to_datetime(index, format="ISO8601", utc=is_utc)
    with contextlib.suppress(ValueError, TypeError):
        return pd.to_numeric(index)
    return None


def compute_offsets(labels: Any) -> np.ndarray | None:
    """Return each label minus the first: timedelta64 for dates and durations, or else numbers."""
    index = parse_labels(labels)
    if index is None or index.hasnans:
        return None
    if index.dtype.kind in "iuf":
        values = index.to_numpy(np.float64 if index.dtype.kind == "f" else np.int64)
        return values - values[0]
    return (index - index[0]).to_numpy("m8[us]")


def find_label_indices(
    known: Any, requested: Any, description: str, *, is_longitude: bool = False
) -> np.ndarray:
    """Return the index in ``known`` of each requested label, or -1.

    Times match across dtypes, floats across precisions, and longitudes modulo 360 degrees.
    ``description`` names the array and the dimension of ``known``, for the error on duplicates.
    """
    known, requested = as_index(known), as_index(requested)
    if known.dtype == requested.dtype and known.equals(requested):
        return np.arange(len(known))
    if known.has_duplicates:
        label = known[known.duplicated()].tolist()[0]
        raise InputError(f"{description}={label!r} twice", "duplicate_label", label=label)
    if known.dtype.kind in "iuf" and requested.dtype.kind in "iuf":
        period = DEGREES_PER_TURN if is_longitude else 0
        return _find_number_indices(known, requested, period)
    if has_date_dtype(known) or has_date_dtype(requested):
        parsed = parse_labels(known), parse_labels(requested)
        if parsed[0] is not None and parsed[1] is not None and parsed[0].is_unique:
            known, requested = parsed[0], parsed[1]
    if isinstance(known, xr.CFTimeIndex) or isinstance(requested, xr.CFTimeIndex):
        # Dates of different calendars cannot be compared, but their text can.
        known, requested = known.map(str), requested.map(str)
    return known.get_indexer(requested)


def _find_number_indices(known: pd.Index, requested: pd.Index, period: float) -> np.ndarray:
    is_inexact = known.dtype.kind == requested.dtype.kind == "f" and len(known) > 1
    if not is_inexact and not period:
        return known.get_indexer(requested)
    ordered, order = known.astype(float).sort_values(return_indexer=True)
    tolerance = _LABEL_TOLERANCE * np.diff(ordered).min() if is_inexact else 0
    indices = np.full(len(requested), -1)
    for shift in dict.fromkeys((0, period, -period)):
        found = ordered.get_indexer(requested.astype(float) + shift, "nearest", tolerance=tolerance)
        indices = np.where((indices < 0) & (found >= 0), order[found], indices)
    return indices
