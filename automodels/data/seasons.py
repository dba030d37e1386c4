"""The season as a covariate that follows from the dates alone, in any calendar."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.axis_names import find_time_dim
from automodels.data.dimensions import Dimensions
from automodels.data.labels import as_index, compute_offsets, parse_labels
from automodels.exceptions import AutoModelsWarning, InputError

SEASON_NAME = "season_angle"
# One year of the shortest calendar.
_MIN_SPAN = np.timedelta64(360, "D")
_MONTH_ANGLE = 2 * np.pi / 12
# Two harmonics have five coefficients with the intercept, so they need five evenly spread dates.
_MAX_GAP = 2 * np.pi / 5
_MIN_MONTH_COUNT = 3
_SECONDS_PER_DAY = 86_400


def derive_season_angle(dimensions: Dimensions) -> xr.DataArray:
    """Return 2 pi times the elapsed fraction of the year at each time."""
    dim, dates = _find_dates(dimensions)
    if dates is None:
        message = f"the formula uses {SEASON_NAME!r}, which needs dates along the time dimension"
        raise InputError(message, "missing_covariate", name=SEASON_NAME)
    if isinstance(dates, xr.CFTimeIndex):
        days, lengths = dates.dayofyear, xr.DataArray(dates).dt.days_in_year.values
    else:
        days, lengths = dates.day_of_year, 365 + dates.is_leap_year
    seconds = np.asarray(3600 * dates.hour + 60 * dates.minute + dates.second)
    days = np.asarray(days) - 1 + seconds / _SECONDS_PER_DAY
    return xr.DataArray(2 * np.pi * days / lengths, {dim: as_index(dimensions.coords[dim])}, dim)


def list_season_terms(dimensions: Dimensions, values: np.ndarray | None = None) -> list[str]:
    """Return the formula terms of an annual cycle, if the dates span a year and resolve it.

    With `values` (..., time, site), only the dates of the site that best covers the year count.
    """
    _, dates = _find_dates(dimensions)
    if dates is None or len(dates) < 2:
        return []
    offsets = np.sort(np.asarray(compute_offsets(dates)))
    # The last field covers one step.
    if offsets[-1] - offsets[0] + np.diff(offsets).min() < _MIN_SPAN:
        return []
    angles = derive_season_angle(dimensions).values
    mask = min(_list_observed_times(values, len(angles)), key=lambda m: _find_gap(angles[m]))
    if len(np.unique(dates.month[mask])) < _MIN_MONTH_COUNT:
        return []
    gap, start = _find_gap(angles[mask])
    if gap <= _MAX_GAP:
        return [f"{name}({h}{SEASON_NAME})" for h in ("", "2 * ") for name in ("sin", "cos")]
    # Within the gap, these terms lie on the chord between its ends: they are never extrapolated.
    radius = np.pi - gap / 2
    angle = f"{SEASON_NAME} - {(start + gap + radius) % (2 * np.pi):.3f}"
    limit = np.sin(min(radius, np.pi / 2))
    return [
        f"clip(sin({angle}), {-limit:.3f}, {limit:.3f})",
        f"clip(cos({angle}), {np.cos(radius):.3f}, 1)",
    ]


def find_seasonal_sites(dimensions: Dimensions, values: np.ndarray) -> np.ndarray:
    """Return which sites of `values` (..., time, site) determine all of `list_season_terms`."""
    angles = derive_season_angle(dimensions).values
    masks = _list_observed_times(values, len(angles))
    gaps = np.array([_find_gap(angles[mask])[0] for mask in masks])
    return gaps <= max(gaps.min() + _MONTH_ANGLE, _MAX_GAP)


def warn_unobserved_seasons(
    fitted: Dimensions, is_observed: np.ndarray, new: Dimensions, has_terms: bool
) -> None:
    """Warn if a fit to the times where `is_observed` is set cannot give the seasons of `new`."""
    if _find_dates(fitted)[1] is None or _find_dates(new)[1] is None:
        return
    known, angles = np.sort(derive_season_angle(fitted)[is_observed]), derive_season_angle(new)
    padded = np.concatenate([known[-1:] - 2 * np.pi, known, known[:1] + 2 * np.pi])
    indices = np.searchsorted(padded, angles, "right")
    distances = np.minimum(padded[indices] - angles.values, angles.values - padded[indices - 1])
    observed_arc = 2 * np.pi - _find_gap(known)[0]
    if count := int((distances > _MONTH_ANGLE).sum()):
        message = (
            f"{count:,} simulated times are over a month from every time of year in the data; "
            "they get the climate of the observed times of year"
        )
    elif not has_terms and observed_arc > _MIN_MONTH_COUNT * _MONTH_ANGLE:
        message = "the simulation has no annual cycle, since the data spans less than a year"
    else:
        return
    warnings.warn(AutoModelsWarning(message, "unobserved_season", count=count), stacklevel=5)


def _list_observed_times(values: np.ndarray | None, time_count: int) -> np.ndarray:
    """Return the mask (sites, times) of the observed values."""
    if values is None:
        return np.ones((1, time_count), bool)
    return ~np.isnan(values).reshape(-1, time_count, values.shape[-1]).all(axis=0).T


def _find_gap(angles: np.ndarray) -> tuple[float, float]:
    """Return the length and the start of the longest arc without `angles`."""
    if not len(angles := np.sort(angles)):
        return np.inf, 0
    gaps = np.diff(angles, append=angles[0] + 2 * np.pi)
    return gaps.max(), angles[gaps.argmax()]


def _find_dates(dimensions: Dimensions) -> tuple[Any, Any]:
    """Return the time dimension and its dates, or None for labels that are no dates."""
    dim = find_time_dim(dimensions.dims, dimensions.coords)
    dates: Any = parse_labels(dimensions.coords[dim]) if dim in dimensions.coords else None
    are_dates = isinstance(dates, pd.DatetimeIndex | xr.CFTimeIndex) and not dates.hasnans
    return dim, dates if are_dates else None
