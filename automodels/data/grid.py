"""Mapping the labels of a lattice axis to an ascending, evenly spaced grid."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.axis_names import is_longitude
from automodels.data.labels import DEGREES_PER_TURN, as_index, compute_offsets
from automodels.exceptions import InputError

MAX_GRID_EXPANSION = 20
# Successive steps of a stretched grid, such as Mercator or Gaussian latitudes, differ by less.
_MAX_STEP_CHANGE = 0.15
# A fraction of one step. It allows rounded coordinates, such as thirds written to one decimal.
_STEP_TOLERANCE = 0.25
# Positions that differ by less than this fraction of a step are two roundings of one position.
_DUPLICATE_TOLERANCE = 0.05
# A prefix, a number and a suffix. A hyphen after a prefix is not a sign.
_NUMBERED_LABEL = r"^(\D*?)((?:^-)?\d+(?:\.\d+)?)(\D*)$"


class GridFit(NamedTuple):
    """The result of `fit_grid`.

    Attributes
    ----------
    indices
        The number of steps from the first position to each, as floats, which cannot overflow.
    step
        The mean length of one step.
    uneven_interval
        The index of the interval that is furthest from a multiple of the step, or None if all
        are within the tolerance.
    """

    indices: np.ndarray
    step: float
    uneven_interval: int | None


def fit_grid(positions: np.ndarray, approximate_step: float) -> GridFit:
    """Fit a grid to at least two ascending ``positions``, which may be rounded or omit indices.

    If the intervals change slowly, as on a stretched grid, successive positions are adjacent.
    """
    intervals = np.diff(positions)
    if len(intervals) > 1 and _is_smooth(intervals):
        return GridFit(np.arange(len(positions), dtype=float), intervals.mean(), None)
    is_single = (1.5 * intervals > approximate_step) & (intervals < 1.5 * approximate_step)
    step = intervals[is_single].mean() if is_single.any() else approximate_step
    # Rounding every interval prevents the errors of rounded coordinates from accumulating.
    counts = np.rint(intervals / step)
    tolerances = np.where(counts > 0, _STEP_TOLERANCE, _DUPLICATE_TOLERANCE)
    errors = np.abs(intervals / step - counts) / tolerances
    uneven_interval = int(errors.argmax()) if errors.max() > 1 else None
    return GridFit(np.append(0, counts.cumsum()), step, uneven_interval)


def find_grid_indices(coordinate: xr.DataArray, fitted: Any = None) -> np.ndarray | None:
    """Return the grid index of each label, or None if the labels define no positions.

    The grid ascends, unless ``fitted``, the coordinate of a fit's grid, descends. Indices without
    a label are unobserved rows or columns.
    """
    positions = _compute_positions(coordinate)
    if positions is None:
        return None if fitted is None else _match_names(coordinate, as_index(fitted))
    indices = np.empty(len(positions), int)
    order = np.argsort(positions)
    indices[order] = _count_steps(positions[order], coordinate[order])
    fitted_positions = None if fitted is None else _compute_positions(fitted)
    if fitted_positions is not None and fitted_positions[0] > fitted_positions[-1]:
        return indices.max() - indices
    return indices


def is_ascending_grid(labels: np.ndarray) -> bool:
    """Return whether numeric labels ascend in steps that make successive ones adjacent."""
    if labels.dtype.kind not in "iuf":
        return False
    steps = np.diff(labels.astype(float))
    return bool((steps > 0).all()) and _is_smooth(steps)


def find_nearest_inputs(grid_indices: np.ndarray) -> np.ndarray:
    """Invert the result of ``find_grid_indices``; an inserted index takes the nearest input."""
    order = np.argsort(grid_indices)
    all_indices = np.arange(grid_indices.max() + 1)
    return order[pd.Index(grid_indices[order]).get_indexer(all_indices, "nearest")]


def interpolate_labels(coordinate: xr.DataArray, grid_indices: np.ndarray) -> np.ndarray:
    """Return a label for every grid index, keeping those of the input."""
    values, order = coordinate.values, np.argsort(grid_indices)
    ordered = np.asarray(_parse_numbers(coordinate), float)[order]
    if is_longitude(coordinate.name, coordinate):
        ordered = np.unwrap(ordered, period=DEGREES_PER_TURN)
    labels = np.interp(np.arange(grid_indices.max() + 1), grid_indices[order], ordered)
    if values.dtype.kind not in "iuf":
        labels = np.array([f"{label:g}" for label in labels], object)
        labels[grid_indices] = values
        return labels
    labels[grid_indices] = values
    return labels.astype(values.dtype) if (labels.astype(values.dtype) == labels).all() else labels


def count_longitude_turns(longitudes: np.ndarray) -> np.ndarray:
    """Return the multiples of 360 to add, so that the widest interval is outside the domain."""
    unwrapped = np.unwrap(longitudes, period=DEGREES_PER_TURN)
    if not _is_smooth(np.diff(unwrapped)):
        reduced = longitudes % DEGREES_PER_TURN
        ordered = np.sort(reduced)
        start = ordered[np.diff(ordered, prepend=ordered[-1] - DEGREES_PER_TURN).argmax()]
        unwrapped = reduced + DEGREES_PER_TURN * (reduced < start)
    turns = np.rint((unwrapped - longitudes) / DEGREES_PER_TURN)
    return turns - turns.min()


def _parse_numbers(coordinate: xr.DataArray) -> np.ndarray | None:
    """Return numeric labels, or the numbers in text such as "12" or "R12", or else None."""
    index = as_index(coordinate)
    if index.dtype.kind in "iuf":
        return index.to_numpy()
    if index.inferred_type != "string":
        return None
    parts = index.str.extract(_NUMBERED_LABEL)
    is_numbered = parts[1].notna().all() and parts[[0, 2]].nunique().max() == 1
    return parts[1].to_numpy(float) if is_numbered else None


def _compute_positions(coordinate: xr.DataArray) -> np.ndarray | None:
    dim = str(coordinate.name)
    if coordinate.size < 2 or (numbers := _parse_numbers(coordinate)) is None:
        return None
    if (positions := compute_offsets(numbers)) is None or not np.isfinite(positions).all():
        message = f"the coordinate {dim!r} has a label that is not finite"
        raise InputError(message, "invalid_coordinate", dim=dim)
    is_circular = is_longitude(dim, coordinate)
    if is_circular:
        positions = positions + DEGREES_PER_TURN * count_longitude_turns(positions)
    elif not _is_monotonic(positions):
        # A longitude that was renamed is still identified by its jump of 360 degrees.
        unwrapped = np.unwrap(positions, period=DEGREES_PER_TURN)
        positions = unwrapped if _is_smooth(np.diff(unwrapped)) else positions
    if not _is_monotonic(np.sort(positions)):
        raise InputError(f"the coordinate {dim!r} has duplicate labels", "duplicate_label", dim=dim)
    # Text is often sorted alphabetically, as in R1, R10, R2.
    may_be_unsorted = coordinate.dtype.kind not in "iuf" or is_circular and _is_rotated(positions)
    if not _is_monotonic(positions) and not may_be_unsorted:
        message = f"the coordinate {dim!r} is not in order; use sortby({dim!r})"
        raise InputError(message, "invalid_coordinate", dim=dim)
    return positions


def _is_monotonic(positions: np.ndarray) -> bool:
    steps = np.diff(positions)
    return bool((steps > 0).all() or (steps < 0).all())


def _is_rotated(positions: np.ndarray) -> bool:
    steps = np.diff(positions)
    return min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) == 1


def _is_smooth(steps: np.ndarray) -> bool:
    return bool((np.abs(np.diff(steps)) < _MAX_STEP_CHANGE * np.abs(steps[1:])).all())


def _count_steps(positions: np.ndarray, coordinate: xr.DataArray) -> np.ndarray:
    """Return the number of grid steps from the first of the ascending ``positions`` to each."""
    intervals, dim = np.diff(positions), str(coordinate.name)
    indices, unit, uneven_interval = fit_grid(positions, intervals.min())
    if uneven_interval is None and indices[-1] < MAX_GRID_EXPANSION * len(positions):
        return indices.astype(int)
    index = int(intervals.argmax()) if uneven_interval is None else uneven_interval
    start, stop = coordinate.values[index : index + 2]
    cause = (
        f"is not a multiple of its step of {unit:g}"
        if uneven_interval is not None
        else f"would leave fewer than 1 in {MAX_GRID_EXPANSION} of its steps of {unit:g} observed"
    )
    message = (
        f"the coordinate {dim!r} is unevenly spaced: the interval from {start} to {stop} {cause}; "
        f"resample it to an even grid, or use drop_vars({dim!r}) if successive labels are adjacent"
    )
    raise InputError(message, "invalid_coordinate", dim=dim, interval=(start, stop), step=unit)


def _match_names(coordinate: xr.DataArray, fitted: pd.Index) -> np.ndarray | None:
    """Order non-numeric labels as in a fit, if they are a contiguous part of the fit's."""
    if not fitted.is_unique or (indices := fitted.get_indexer(as_index(coordinate))).min() < 0:
        return None
    indices -= indices.min()
    return indices if np.array_equal(np.sort(indices), np.arange(len(indices))) else None
