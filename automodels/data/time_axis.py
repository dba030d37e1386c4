"""The time coordinate: its order, its regular step and its continuation."""

import datetime
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.axis_names import TIME
from automodels.data.dimensions import Dimensions
from automodels.data.labels import as_index, compute_offsets, parse_labels
from automodels.exceptions import Argument, InputError

_RANGE_ATTRS = ("actual_range", "bounds")
_DAYS_PER_MONTH = 30.44


def find_time_ranks(coordinate: xr.DataArray) -> np.ndarray:
    """Return the rank of each time; raise if the labels do not show their order and spacing."""
    labels, offsets = as_index(coordinate), compute_offsets(coordinate)
    if offsets is None:
        if not isinstance(labels, pd.MultiIndex) and labels.hasnans:
            index = labels.isna().argmax()
            message = f"the time at index {index} is missing"
            raise InputError(message, "invalid_coordinate", dim=TIME, index=index)
        raise InputError(
            f"the time labels {labels[:3].tolist()} are not all numbers, dates or ISO 8601 "
            "strings, so missing times cannot be detected; convert them with pandas.to_datetime, "
            "or drop the coordinate if the fields are consecutive",
            "invalid_coordinate",
            dim=TIME,
        )
    if (is_duplicate := pd.Index(offsets).duplicated()).any():
        label = labels[is_duplicate][0]
        message = f"time must increase, but {label} occurs twice"
        raise InputError(message, "duplicate_label", dim=TIME, label=label)
    return np.argsort(np.argsort(offsets))


def assign_time_step(dimensions: Dimensions, fitted_step: Any = None) -> Dimensions:
    """Set the step to that of a fit, or else to the median of the shortest intervals."""
    offsets = compute_offsets(dimensions.coords[TIME]) if TIME in dimensions.coords else None
    if offsets is None:
        return replace(dimensions, time_step=None if TIME in dimensions.coords else fitted_step)
    intervals = np.sort(np.diff(offsets))
    step = None
    if len(intervals):
        # The lower quartile is a single step even if most times are missing.
        intervals = intervals[intervals / intervals[(len(intervals) - 1) // 4] < 1.5]
        step = intervals[(len(intervals) - 1) // 2]
    # A step in unknown units cannot be compared with a duration.
    if fitted_step is None or (fitted_step.dtype.kind == "m") != (offsets.dtype.kind == "m"):
        return replace(dimensions, time_step=step)
    dimensions = replace(dimensions, time_step=fitted_step)
    if step is not None and not dimensions.consecutive_mask.any():
        steps = pd.Series([fitted_step, step])
        message = f"the fit has time steps of {steps[0]}, but these data of {steps[1]}"
        raise InputError(message, "time_step_mismatch", expected=steps[0], actual=steps[1])
    return dimensions


def make_future_dimensions(dimensions: Dimensions, step_count: int) -> Dimensions:
    """Return the dimensions of the ``step_count`` times after the last."""
    coords = dict(dimensions.drop_dims({TIME}).coords)
    if TIME in dimensions.coords and dimensions.time_step is not None:
        coordinate = dimensions.coords[TIME]
        times = _extend_times(as_index(coordinate), dimensions.time_step, step_count)
        # Numeric times need their units and calendar.
        attrs = {k: v for k, v in coordinate.attrs.items() if k not in _RANGE_ATTRS}
        coords[TIME] = xr.DataArray(times, dims=TIME, attrs=attrs)
    sizes = {**dimensions.sizes, TIME: step_count}
    input_order = dimensions.input_order.drop_indices({TIME})
    return replace(dimensions, sizes=sizes, coords=coords, input_order=input_order)


def read_times(times: Any) -> xr.DataArray:
    """Return the argument ``times`` as a coordinate, if it is an increasing sequence of times."""
    offsets = None
    if np.ndim(times) == 1 and len(times):
        # Unlike pandas, xarray recognizes a list of cftime dates.
        index = xr.DataArray(as_index(times), dims=TIME).to_index()
        coordinate = xr.DataArray(index, dims=TIME, attrs=getattr(times, "attrs", {}))
        offsets = compute_offsets(index)
    if offsets is None or not (offsets[1:] > offsets[:-1]).all():
        message = t"{Argument('times')} must be a non-empty sequence of increasing dates or numbers"
        raise InputError(message, "invalid_argument", name="times")
    return coordinate


def continue_first_time(dimensions: Dimensions, step_count: int) -> xr.DataArray:
    """Return `step_count` successive times from the first of `dimensions`, which has a step."""
    labels = as_index(dimensions.coords[TIME])[:1]
    return read_times(labels.append(_extend_times(labels, dimensions.time_step, step_count))[:-1])


def _extend_times(labels: pd.Index, step: Any, count: int) -> pd.Index:
    """Extend the labels in the same type; strings are extended as their parsed values."""
    times: Any = parse_labels(labels)
    if isinstance(times, pd.DatetimeIndex | xr.CFTimeIndex):
        later = _extend_dates(times, pd.Timedelta(step), count)
        if isinstance(labels, pd.PeriodIndex):
            return later.to_period(labels.freq)
        return pd.Index(later.date) if type(labels[0]) is datetime.date else later
    return pd.Index(times.values[-1] + step * np.arange(1, count + 1))


def _extend_dates(times: Any, step: pd.Timedelta, count: int) -> Any:
    last, multiples = times[-1], range(1, count + 1)
    if step.days >= 28:
        is_month_end = np.array_equal(times.day, times.days_in_month)
        if is_month_end or len(set(times.day)) == 1:
            month_count = round(step.days / _DAYS_PER_MONTH)
            frequency = f"{month_count}{'ME' if is_month_end else 'MS'}"
            delay = datetime.timedelta(0 if is_month_end else last.day - 1)
            is_cftime = isinstance(times, xr.CFTimeIndex)
            months = xr.date_range(last - delay, None, count + 1, frequency, use_cftime=is_cftime)
            return months[1:] + delay
    if getattr(times, "tz", None) and step.round("D").days and len(set(times.time)) == 1:
        # Daily times keep their local hour across a change to daylight saving time.
        days = step.round("D").days
        return pd.DatetimeIndex([last + pd.DateOffset(days=days * n) for n in multiples])
    return type(times)([last + step.to_pytimedelta() * n for n in multiples])
