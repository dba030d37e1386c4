"""Frame times: their intervals, their rounding by a container, and the sampled pairs."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import minimize_scalar

from automodels.data.labels import as_index, parse_labels
from automodels.exceptions import InputError

# The key of `encoding` under which `read_video` stores all times of the source, and the stride.
SOURCE_TIMES = "source_times"
_SAMPLED_PAIR_COUNT = 8
# GIF has the coarsest timestamps that result from rounding. Coarser ticks are frame periods.
_MAX_RESOLUTION_SECONDS = 0.01
# A run of fewer intervals can match a constant rate by chance.
_MIN_RUN_LENGTH = 8


def sample_pair_indices(pair_count: int) -> np.ndarray:
    """Return the ascending indices of up to eight pairs, one from each eighth of a clip."""
    if pair_count <= _SAMPLED_PAIR_COUNT:
        return np.arange(pair_count)
    strata = np.arange(_SAMPLED_PAIR_COUNT)
    # Golden-ratio offsets do not alias with periodic key frames or repeats.
    fractions = (strata + strata * 0.618 % 1) / _SAMPLED_PAIR_COUNT
    return np.unique((fractions * pair_count).astype(int))


def compute_elapsed_times(labels: Any) -> np.ndarray:
    """Return each time minus the first: in seconds for dates and durations, else in its units."""
    times = parse_labels(labels)
    if times is None or times.hasnans:
        raise InputError(
            "the time labels are not all numbers, dates or ISO 8601 strings, so dropped frames "
            "cannot be detected; convert them with pandas.to_datetime, or drop the coordinate if "
            "the frames are consecutive",
            "invalid_coordinate",
            dim="time",
        )
    if times.has_duplicates:
        message = f"the time {times[times.duplicated()][0]} occurs twice in the video"
        raise InputError(message, "invalid_coordinate", dim="time")
    if times.dtype.kind in "iuf":
        return times.to_numpy(float) - float(times[0])
    return ((times - times[0]) / pd.Timedelta(seconds=1)).to_numpy()


def compute_intervals(video: xr.DataArray) -> tuple[np.ndarray, float]:
    """Return the intervals between ascending frames in units of the frame interval, and that unit.

    The unit is the median interval. For consecutive frames of a result of `read_video` it is the
    median of the whole source, so that all its parts have the same unit.
    """
    times, is_file = video.indexes["time"], "source" in video.attrs
    source_times, stride = video.encoding.get(SOURCE_TIMES, (times, 1))
    source_times = as_index(source_times).drop_duplicates()
    indices = source_times.get_indexer(times)
    if indices.min() < 0 or (np.abs(np.diff(indices)) != stride).any():
        source_times, stride, indices = times, 1, np.arange(len(times))
    elapsed = compute_elapsed_times(source_times)
    ranks, elapsed = np.argsort(np.argsort(elapsed)), np.sort(elapsed) - elapsed.min()
    # Times that were copied from a container are rounded to milliseconds. A file's are exact.
    milliseconds = 1000 * elapsed
    if not is_file and np.abs(milliseconds - milliseconds.round()).max() < 1e-3:
        elapsed = remove_rounding(milliseconds.round().astype(np.int64), 1e-3) / 1000
    median = float(np.quantile(elapsed[stride:] - elapsed[:-stride], 0.5, method="lower"))
    intervals = np.diff(elapsed[ranks[indices]]) / median
    # The tolerance covers the rounding of float32 times.
    return np.where(np.abs(intervals - 1) < 1e-3, 1.0, intervals), float(f"{median:.6g}")


def remove_rounding(ticks: np.ndarray, tick_seconds: float) -> np.ndarray:
    """Return increasing integer timestamps as float ticks from the first, without rounding error.

    Timestamps are replaced only where a constant frame rate, with or without dropped frames,
    rounds to them: in the whole clip, or else in each long run of nearly equal intervals.
    """
    ticks = ticks - ticks[:1]
    # A remuxed file keeps the resolution of its source under a finer time base.
    resolution = int(np.gcd.reduce(ticks))
    if not 0 < resolution * tick_seconds <= _MAX_RESOLUTION_SECONDS * (1 + 1e-9):
        return ticks.astype(float)
    rounded, unit_seconds = ticks // resolution, resolution * tick_seconds
    if (exact := _fit_constant_rate(rounded, unit_seconds)) is None:
        exact = rounded.astype(float)
        rate_changes = np.flatnonzero(np.abs(np.diff(rounded, 2)) > 1) + 1
        for start, stop in pairwise([0, *rate_changes, len(rounded) - 1]):
            run = rounded[start : stop + 1]
            if stop - start < _MIN_RUN_LENGTH:
                continue
            if (fitted := _fit_constant_rate(run - run[0], unit_seconds)) is not None:
                exact[start : stop + 1] = run[0] + fitted * (run[-1] - run[0]) / fitted[-1]
    return exact * resolution


def _fit_constant_rate(rounded: np.ndarray, unit_seconds: float) -> np.ndarray | None:
    """Return multiples of one period that round to `rounded`, or None if there are none."""
    intervals = np.diff(rounded)
    if intervals.min() == intervals.max():
        return None
    is_single_period = intervals <= intervals.min() + 1
    if is_single_period.mean() <= 0.5:
        return None
    frame_numbers = np.cumulative_sum(
        np.maximum(np.round(intervals / intervals[is_single_period].mean()), 1),
        include_initial=True,
    )

    def compute_error_range(end: float) -> float:
        return float(np.ptp(rounded - frame_numbers * (end / frame_numbers[-1])))

    last = rounded[-1]
    optimum = minimize_scalar(
        lambda shift: compute_error_range(last + shift), bounds=(-1, 1), options={"xatol": 1e-7}
    )
    # A standard rate is preferred to the fitted one, so that frame times are round numbers.
    standard_duration = frame_numbers[-1] / unit_seconds
    rate = max(round(standard_duration / last), 1)
    for end in (standard_duration / rate, 1.001 * standard_duration / rate, last + optimum.x):
        if compute_error_range(end) <= 1 + 1e-6:
            return frame_numbers * (end / frame_numbers[-1])
    return None
