"""Reshaping a table whose rows are grid cells, sites of a graph, or times."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.axis_names import COLUMN_NAMES, ROW_NAMES, is_longitude
from automodels.data.grid import count_longitude_turns, fit_grid
from automodels.data.labels import DEGREES_PER_TURN
from automodels.exceptions import Argument, InputError
from automodels.files.base import (
    GRAPH_HINT,
    ID_NAMES,
    ReadRequest,
    SpatialData,
    find_position_names,
    format_names,
    resolve_name,
    select_variable,
)
from automodels.files.delimited import MISSING_HINT, UNNAMED_PREFIX, TextTable
from automodels.files.sites import (
    ROW_ORDER,
    attach_graph,
    convert_labels,
    get_site_labels,
    identify_rows,
    read_graph,
)
from automodels.files.times import find_time_columns, read_times
from automodels.graphs.coordinates import find_lonlat
from automodels.graphs.labels import match_labels

# A table may imply the larger of these two numbers of cells.
MAX_SPARSE_CELLS = 1_000_000
MAX_CELLS_PER_ROW = 20


class _Axis(NamedTuple):
    """One dimension: its source column, its labels, and the index of every row along it."""

    column: str | None
    labels: np.ndarray | pd.Index
    codes: np.ndarray
    attrs: dict[str, str] | None = None


def read_table(request: ReadRequest) -> SpatialData:
    """Read a text table, in the form that its header and the arguments imply."""
    table = TextTable(request.path, request)
    if request.requires_sites:
        return _read_sites(table, request)
    row = resolve_name(table.columns, request, "row", ROW_NAMES)
    column = resolve_name(table.columns, request, "column", COLUMN_NAMES)
    if row is not None and column is not None and row != column:
        return _read_grid(table, row, column, request)
    position, _ = find_position_names(table.columns)
    if position and row is None and column is None:
        if _covers_grid(table, position):
            return _read_grid(table, position[1], position[0], request)
        return _read_sites(table, request)
    hint = t"set {Argument('row')} and {Argument('column')} to two of {format_names(table.columns)}"
    message = f"cannot infer the positions of the values in {table.name}"
    raise InputError(message, "missing_positions", [hint + t", or " + GRAPH_HINT])


def _count_grid_steps(values: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """Return every value's number of steps from the minimum, the step, and an off-grid mask."""
    distinct, codes, row_counts = np.unique(values, return_inverse=True, return_counts=True)
    intervals = np.diff(distinct)
    if len(intervals) == 0:
        return np.zeros(len(values)), 1.0, np.zeros(len(values), bool)
    is_fractional = values % 1 != 0
    if 0 < is_fractional.mean() < 0.05 and np.median(intervals) >= 0.5:
        return np.zeros(len(values)), 1.0, is_fractional
    if is_fractional.any():
        # Unlike the minimum, the median does not turn a mistyped value into a finer grid.
        unit = np.quantile(intervals, 0.5, method="lower")
    else:
        # A single interval does not determine the spacing: one of its ends may be an outlier.
        unit = math.gcd(*map(int, intervals)) if len(intervals) > 1 else 1
    indices, step, interval = fit_grid(distinct, unit)
    if interval is None:
        return indices[codes], step, np.zeros(len(values), bool)
    # Of the two ends of that interval, the one in fewer rows is more likely to be mistyped.
    return indices[codes], step, codes == interval + row_counts[interval : interval + 2].argmin()


def _read_positions(table: TextTable, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a column of coordinates, as written and with longitudes unwrapped."""
    values = table.read_values(column, required=True)
    is_circular = is_longitude(column, None) or column in find_lonlat(table.columns)[:1]
    distinct, codes = np.unique(values, return_inverse=True)
    # A global grid keeps its ends, even if rounding has made another interval slightly wider.
    outer_interval = DEGREES_PER_TURN - np.ptp(distinct)
    if not is_circular or not 0 < 1.5 * outer_interval < np.diff(distinct).max(initial=0):
        return values, values
    return values, values + DEGREES_PER_TURN * count_longitude_turns(distinct)[codes]


def _covers_grid(table: TextTable, position: list[str]) -> bool:
    """Return whether the positions fill a quarter of a regular grid, unlike scattered sites."""
    x, y = (_count_grid_steps(_read_positions(table, name)[1]) for name in position)
    cell_count = len(np.unique(x[0] + 1j * y[0]))
    return not (x[2] | y[2]).any() and 4 * cell_count >= (x[0].max() + 1) * (y[0].max() + 1)


def _check_size(sides: Iterable[float], table: TextTable, cause: str) -> None:
    sides = [int(side) for side in sides]
    limit = max(MAX_SPARSE_CELLS, MAX_CELLS_PER_ROW * len(table))
    if math.prod(sides) > limit:
        message = (
            f"in {table.name}, {cause} imply {' x '.join(f'{side:,}' for side in sides)} cells, "
            f"above the limit of {limit:,} for a table of {len(table):,} rows"
        )
        raise InputError(message, "size_limit", size=math.prod(sides), limit=limit, unit="cells")


def _read_grid(table: TextTable, row: str, column: str, request: ReadRequest) -> SpatialData:
    positions = {name: _read_positions(table, name) for name in (row, column)}
    spacings = {name: _count_grid_steps(unwrapped) for name, (_, unwrapped) in positions.items()}
    spans = [
        f"{name!r} from {values[unwrapped.argmin()]:.12g} to {values[unwrapped.argmax()]:.12g}"
        for name, (values, unwrapped) in positions.items()
    ]
    _check_size((steps.max() + 1 for steps, *_ in spacings.values()), table, " and ".join(spans))
    axes = {}
    for dim, (name, (steps, step, is_uneven)) in zip("yx", spacings.items(), strict=True):
        table.check_cells(name, is_uneven, "which is off the even spacing of a lattice")
        (values, unwrapped), codes, attrs = positions[name], steps.astype(np.int64), None
        order = unwrapped.argsort()
        labels = np.interp(np.arange(codes.max() + 1), codes[order], unwrapped[order])
        if (unwrapped != values).any():
            origin = 0 if values.min() >= 0 else -DEGREES_PER_TURN / 2
            labels = (labels - origin) % DEGREES_PER_TURN + origin
            attrs = {"standard_name": "longitude"}
        labels[codes] = values
        axes[dim] = _Axis(name, _cast_to_integers(labels), codes, attrs)
        if step != 1:
            request.log_info(f"Adjacent cells are {step:g} apart in {name!r}.")
    outside = np.ones([len(axis.labels) for axis in axes.values()], bool)
    outside[axes["y"].codes, axes["x"].codes] = False
    height, width = outside.shape
    request.log_info(f"The lattice is {height} x {width}: y is {spans[0]}, x is {spans[1]}.")
    data, covariates = _scatter_rows(table, axes)
    if not outside.any():
        return SpatialData(data, covariates)
    request.log_info(f"Cells that are not listed ({outside.sum():,}) are outside the study area.")
    mask = xr.DataArray(outside, {dim: data[dim] for dim in axes})
    return SpatialData(data, covariates, outside=mask)


def _cast_to_integers(labels: np.ndarray) -> np.ndarray:
    is_integral = (labels % 1 == 0).all() and np.abs(labels).max() < 2**53
    return labels.astype(np.int64) if is_integral else labels


def _read_sites(table: TextTable, request: ReadRequest) -> SpatialData:
    """Read a table with one row for each site, or for each site and time."""
    is_by_order = request.id == ROW_ORDER and request.has_graph
    column = None if is_by_order else resolve_name(table.columns, request, "id", ID_NAMES)
    position, _ = find_position_names(table.columns)
    if column is None and request.coordinates is not None:
        return _read_wide(table, request)
    graph = read_graph(request) if request.has_graph else None
    if graph is not None:
        sites = get_site_labels(graph)
        if request.id is None or column is None:
            column, labels = identify_rows(table, graph)
        else:
            labels = convert_labels(table.read_labels(column), sites)
        match_labels(sites, labels.unique(), table.name)
        axis = _Axis(column, sites, sites.get_indexer(labels))
    else:
        points = [table.read_values(name, required=True) for name in position]
        if column is None:
            sites, codes = np.unique(points[0] + 1j * points[1], return_inverse=True)
            axis = _Axis(None, np.arange(len(sites)), codes)
            request.log_info(
                f"With no id column, each distinct {format_names(position)} is a site."
            )
        else:
            codes, sites = pd.factorize(table.read_labels(column), sort=True)
            axis = _Axis(column, sites, codes)
            request.log_info(f"The sites are named by {column!r}.")
    return attach_graph(*_scatter_rows(table, {"site": axis}, position), request, graph)


def _read_wide(table: TextTable, request: ReadRequest) -> SpatialData:
    """Read a table with one row for each time and one column for each site."""
    time = find_time_columns(table) or table.columns[:1]
    sites = [name for name in table.columns if name not in time]
    request.log_info(f"Each row is a time, given by {format_names(time)}; other columns are sites.")
    times, codes = np.unique(read_times(table, time), return_inverse=True)
    _check_unique_cells(table, codes, time)
    _check_same_type(table, sites)
    values = np.column_stack([table.read_numbers(name) for name in sites])
    table.check_fill_values(sites, values)
    coords = {"time": times, "site": sites}
    data = xr.DataArray(values[codes.argsort()], coords, name=request.variable or "value")
    return attach_graph(data, xr.Dataset(coords=coords), request)


def _check_same_type(table: TextTable, columns: list[str]) -> None:
    """Reject a boolean column among numeric ones: its T is a trace of rain, and not "true"."""
    boolean = [name for name in columns if table.is_boolean(name)]
    if boolean and any(table.is_numeric(name) for name in columns if name not in boolean):
        is_invalid = pd.notna(table.read_text(boolean[0]))
        table.check_cells(boolean[0], is_invalid, "but other sites have numbers", MISSING_HINT)


def _check_unique_cells(table: TextTable, cells: np.ndarray, columns: list[str]) -> None:
    if (is_duplicate := pd.Index(cells).duplicated()).any():
        rows = np.flatnonzero(cells == cells[is_duplicate][0])
        lines = table.lines[rows[:2]].tolist()
        cell = ", ".join(f"{name} {table.read_labels(name)[rows[0]]}" for name in columns)
        raise InputError(
            f"lines {lines[0]} and {lines[1]} of {table.name} are duplicates of one cell ({cell})",
            "duplicate_rows",
            [t"if rows repeat over time, set {Argument('time')} to that column"],
            lines=lines,
        )


def _scatter_rows(
    table: TextTable, site_axes: dict[str, _Axis], position: Iterable[str] = ()
) -> tuple[xr.DataArray, xr.Dataset]:
    """Scatter the rows to their sites and, if sites repeat, to their times."""
    axes, request = dict(site_axes), table.request
    sides = [len(axis.labels) for axis in site_axes.values()]
    site_indices = np.ravel_multi_index([axis.codes for axis in site_axes.values()], sides)
    time = find_time_columns(table, site_indices)
    keys = [axis.column for axis in site_axes.values() if axis.column is not None]
    # If sites rarely repeat, a date is a property of the site, such as a sowing date.
    if time and (request.time or pd.Index(site_indices).duplicated().mean() > 0.25):
        times, codes = np.unique(read_times(table, time), return_inverse=True)
        axes = {"time": _Axis(time[0] if len(time) == 1 else None, times, codes), **site_axes}
        request.log_info(f"Time is {format_names(time)}, with {len(times):,} steps.")
        keys = time + keys
    else:
        time = []
    shape = [len(axis.labels) for axis in axes.values()]
    _check_size(shape, table, "the times and sites")
    cells = np.ravel_multi_index([axis.codes for axis in axes.values()], shape)
    _check_unique_cells(table, cells, keys or list(position))

    def scatter_column(values: np.ndarray, dims: Iterable[str]) -> xr.Variable:
        array = np.full([len(axes[dim].labels) for dim in dims], np.nan, values.dtype)
        array[tuple(axes[dim].codes for dim in dims)] = values
        return xr.Variable(tuple(dims), array)

    def find_varying_dims(values: np.ndarray) -> Iterable[str]:
        if "time" in axes:
            for dims, groups in ((site_axes, site_indices), (["time"], axes["time"].codes)):
                if (pd.Series(values).groupby(groups).nunique(dropna=False) == 1).all():
                    return dims
        return axes

    others = [name for name in table.columns if name not in keys]
    candidates = [name for name in others if name not in position and table.is_numeric(name)]
    candidates = [name for name in candidates if not name.startswith(UNNAMED_PREFIX)]
    variable = select_variable(others, candidates, request)
    coords = {dim: xr.Variable(dim, np.asarray(a.labels), a.attrs) for dim, a in axes.items()}
    values = scatter_column(table.read_values(variable), axes)
    data = xr.DataArray(values, coords, name=request.avoid_dim_name(variable, axes))
    covariates = xr.Dataset(coords=coords)
    others.remove(variable)
    if len(time) > 1:
        others += [name for name in time if name.lower() not in ("date", "time")]
    for name, column in table.read_covariates(others).items():
        dims = find_varying_dims(column)
        covariates[request.avoid_dim_name(name, axes)] = scatter_column(column, dims)
    for dim, axis in axes.items():
        if axis.column not in (None, dim):
            covariates[request.avoid_dim_name(str(axis.column), axes)] = dim, coords[dim].values
    return data, covariates
