"""Simulation from a generator in chunks, so that the result may exceed the memory."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.axis_names import TIME
from automodels.data.dimensions import Dimensions
from automodels.data.labels import parse_labels
from automodels.data.layout import resize_layout
from automodels.data.simulation_data import prepare_series_data
from automodels.data.time_axis import continue_first_time, make_future_dimensions
from automodels.exceptions import Argument, InputError
from automodels.prediction.fitted import FittedModel
from automodels.prediction.ordered_simulation import draw_ordered_values
from automodels.prediction.simulate import label_layers
from automodels.utils.arguments import reject_arguments
from automodels.utils.validation import validate_integer, validate_size

MAX_STEPS = 1 << 23


def make_times(dimensions: Dimensions, start: Any, end: Any, steps: int | None) -> xr.DataArray:
    """Return `steps` times, or those from `start` through `end`, at the step of a fit's data.

    By default they start after the last time of the data, and are as many as the data's.
    """
    if end is not None:
        reject_arguments(t"{Argument('end')} is set too", steps=steps)
    count = dimensions.sizes[TIME] if steps is None else steps
    count = validate_integer("steps", count, 1, MAX_STEPS)
    if TIME not in dimensions.coords or dimensions.time_step is None:
        reject_arguments("the times of the data have no labels", start=start, end=end)
        return xr.DataArray(np.arange(count), dims=TIME)
    following = make_future_dimensions(dimensions, 1).coords[TIME]
    first: Any = parse_labels(following)
    if start is not None:
        first = _parse_time("start", start, first)
    elif isinstance(first, pd.DatetimeIndex):
        first = first.as_unit("us")  # Nanoseconds overflow in 2262.
    if end is not None:
        last = _parse_time("end", end, first)
        if not (span := last[0] - first[0]) >= 0 * span:
            message = t"{Argument('end', end)} is before the first time, {first[0]}"
            raise InputError(message, "invalid_argument", name="end", value=end)
        # Months differ in length, so the count is an upper bound.
        count = int(1.11 * (span / dimensions.time_step)) + 2
        validate_size("the series has", count, MAX_STEPS, "times")
    origin = replace(dimensions, coords={TIME: xr.DataArray(first, dims=TIME)})
    times = continue_first_time(origin, count).assign_attrs(following.attrs)
    return times if end is None else times[np.asarray(times.to_index() <= last[0])]


def _parse_time(name: str, value: Any, like: Any) -> pd.Index:
    """Return a label like those of `like`. A partial date as ``end`` is the end of its period."""
    try:
        if not isinstance(like, pd.DatetimeIndex | xr.CFTimeIndex):
            return pd.to_timedelta([value]) if like.dtype.kind == "m" else pd.to_numeric([value])
        time = pd.Timestamp(str(value))
        if name == "end" and isinstance(value, str | int):
            time = pd.Period(str(value)).end_time.floor("s").tz_localize(time.tz)
        if isinstance(like, xr.CFTimeIndex):
            # The length of the month depends on the calendar.
            month = like.date_type(time.year, time.month, 1, time.hour, time.minute, time.second)
            day = month.daysinmonth if name == "end" and time.is_month_end else time.day
            return xr.CFTimeIndex([month.replace(day=day)])
        time = time.tz_localize(like.tz) if time.tz is None else time.tz_convert(like.tz)
        return pd.DatetimeIndex([time]).as_unit("us")
    except ValueError:
        message = t"{Argument(name, value)} is not a time like those of the data, such as {like[0]}"
        raise InputError(message, "invalid_argument", name=name, value=value) from None


def iter_series(
    fit: FittedModel, shape: Any, times: xr.DataArray, chunk_length: int, rng: np.random.Generator
) -> Iterator[tuple[slice, Any]]:
    """Yield the slice of `times` and the fields of each chunk of one series of an ordered fit."""
    data, shape, covariates = resize_layout(fit.model_data, shape, None)
    structure: Any = data.structure
    history, chunk_length = None, max(chunk_length, structure.history_length)
    for start in range(0, len(times), chunk_length):
        part = slice(start, min(start + chunk_length, len(times)))
        target = prepare_series_data(data, times[part], shape, covariates)
        history = draw_ordered_values(target, fit.vector, 1, rng, history, burn_in=not start)
        yield part, label_layers(target, target.dimensions, history, {})
