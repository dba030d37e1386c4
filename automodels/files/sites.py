"""The graph of a file's sites: from their positions, or from a GAL file."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.axis_names import find_name
from automodels.exceptions import Argument, InputError
from automodels.files.base import (
    GRAPH_HINT,
    ID_NAMES,
    ReadRequest,
    SpatialData,
    find_position_names,
    format_names,
)
from automodels.files.delimited import TextTable
from automodels.graphs import Graph
from automodels.graphs.coordinates import is_in_degree_range
from automodels.graphs.labels import match_labels, validate_labels
from automodels.utils.validation import validate_integer

DEFAULT_NEIGHBOR_COUNT = 4
ROW_ORDER = "row-order"
_NEARBY_COUNT = 12
_MIN_AGREEMENT = 0.8
_ROW_ORDER_HINT = (
    t"set {Argument('id')} to a column of the graph's ids, "
    t"or {Argument('id', repr(ROW_ORDER))} to accept the order"
)


def attach_graph(
    data: xr.DataArray, covariates: xr.Dataset, request: ReadRequest, graph: Graph | None = None
) -> SpatialData:
    """Return labeled sites with their graph. If `graph` is given, they must be in its order."""
    validate_labels(data.indexes["site"], request.path.name)
    if request.coordinates is not None:
        covariates = covariates.drop_vars(find_position_names(covariates.variables)[0])
        covariates = covariates.assign(_read_coordinates(data.indexes["site"], request))
    if graph is None and request.has_graph:
        graph = read_graph(request)
        sites = get_site_labels(graph)
        order = match_labels(sites, convert_labels(data.indexes["site"], sites), request.path.name)
        request.log_info("Sites are matched to the graph by their labels.")
        data = data.isel(site=order).assign_coords(site=sites.to_numpy())
        covariates = covariates.isel(site=order).assign_coords(site=sites.to_numpy())
    by_site = {name: v for name, v in covariates.variables.items() if v.dims == ("site",)}
    position, lonlat = find_position_names(by_site)
    points = pd.DataFrame({name: by_site[name].values for name in position}, data.indexes["site"])
    if graph is None:
        if not position:
            message = f"{request.path.name} does not give each site one lon and lat, or x and y"
            raise InputError(message, "missing_positions", [GRAPH_HINT])
        graph = _build_nearest_graph(points, lonlat, request)
    elif graph is not request.neighbors and position and np.isfinite(points.to_numpy(float)).all():
        graph.coordinates = points.to_numpy(float, copy=True)
        graph.lonlat = lonlat and bool(is_in_degree_range(graph.coordinates).all())
    return SpatialData(data, covariates, graph)


def _build_nearest_graph(positions: pd.DataFrame, lonlat: bool, request: ReadRequest) -> Graph:
    if (k := request.neighbors) is None:
        k = min(DEFAULT_NEIGHBOR_COUNT, len(positions) - 1)
    else:
        k = validate_integer("neighbors", k, 1, len(positions) - 1)
    graph = Graph.nearest_neighbors(positions, k, lonlat=lonlat)  # type: ignore[arg-type]
    request.log_info(
        f"Each of the {graph.n_sites:,} sites is joined to its {k} nearest by "
        f"{format_names(positions.columns)} {'on the sphere' if lonlat else 'in the plane'}, "
        f"which gives {graph.n_edges:,} edges."
    )
    if count := positions.duplicated(keep=False).sum():
        request.log_info(f"{count:,} sites share a position with another; they remain distinct.")
    return graph


def read_graph(request: ReadRequest) -> Graph:
    """Return the graph that `neighbors` specifies."""
    if isinstance(request.neighbors, Graph):
        return request.neighbors
    path = Path(request.neighbors)  # type: ignore[arg-type]
    try:
        from libpysal.graph import read_gal
    except ImportError as error:
        hint = 'run pip install ".[areal]" in a clone of automodels'
        raise ImportError(f"reading {path.name} needs libpysal: {hint}") from error
    try:
        with warnings.catch_warnings(action="ignore"):
            weights = read_gal(path)
    except (ValueError, IndexError, KeyError) as error:
        cause = " ".join(str(error).split())[:120]
        message = f"{path.name} is not a complete GAL file: {cause}"
        raise InputError(message, "invalid_file", path=path) from error
    return Graph(weights, labels=weights.unique_ids)


def get_site_labels(graph: Graph) -> pd.Index:
    """Return the labels by which data is matched to a graph."""
    return pd.RangeIndex(graph.n_sites) if graph.labels is None else graph.labels


def convert_labels(labels: np.ndarray | pd.Index, reference: pd.Index) -> pd.Index:
    """Convert labels to the type of `reference`, since text does not distinguish 7 from "7"."""
    texts = pd.Index(labels).astype(str)
    if reference.dtype.kind not in "iu":
        return texts
    return pd.Index([int(text) if text.removeprefix("-").isdecimal() else text for text in texts])


def _read_coordinates(labels: pd.Index, request: ReadRequest) -> dict[str, tuple[str, np.ndarray]]:
    """Return the columns of the table of coordinates, in the order of the labels."""
    path = Path(request.coordinates)  # type: ignore[arg-type]
    table = TextTable(path, request)
    position, _ = find_position_names(table.columns)
    if not position:
        names = format_names(table.columns)
        message = f"{table.name} needs the columns lon and lat, or x and y, not {names}"
        raise InputError(message, "invalid_file", path=path, available=table.columns)
    others = [name for name in table.columns if name not in position]
    if not others:
        message = f"{table.name} needs a column that names the sites"
        raise InputError(message, "invalid_file", path=path)
    overlaps = _compute_overlaps(table, others, labels)
    column = max(others, key=lambda name: (overlaps[name], name.lower() in ID_NAMES))
    request.log_info(f"Sites are matched to {table.name} by its column {column!r}.")
    table_labels = convert_labels(table.read_labels(column), labels)
    rows = match_labels(labels, table_labels, table.name, request.path.name)
    columns = table.read_covariates([c for c in others if c not in (column, "site", "time")])
    columns |= {name: table.read_values(name, required=True) for name in position}
    return {name: ("site", values[rows]) for name, values in columns.items()}


def _compute_overlaps(table: TextTable, columns: list[str], labels: pd.Index) -> dict[str, float]:
    """Return the fraction of the labels that every column lists."""
    texts = {name: pd.Index(table.read_text(name)).dropna().unique() for name in columns}
    return {name: labels.isin(convert_labels(texts[name], labels)).mean() for name in columns}


def identify_rows(table: TextTable, graph: Graph) -> tuple[str | None, pd.Index]:
    """Find the column that contains the graph's ids, if any, and the id of each row."""
    ids, request = get_site_labels(graph), table.request
    overlaps = _compute_overlaps(table, table.columns, ids)
    columns = [name for name, overlap in overlaps.items() if overlap > _MIN_AGREEMENT]
    if len({tuple(table.read_text(name)) for name in columns}) > 1:
        raise _make_id_error("the graph's ids match several columns", columns)
    is_numbered = ids.dtype.kind in "iu" and ids.min() in (0, 1) and np.ptp(ids) == len(ids) - 1
    if request.id != ROW_ORDER and (columns or not is_numbered):
        column = columns[0] if columns else find_name(table.columns, ID_NAMES)
        if column is None:
            examples = format_names(ids[:3])
            message = f"no column of {table.name} contains the graph's ids ({examples}, ...)"
            raise _make_id_error(message, table.columns)
        request.log_info(f"Rows are matched to the graph by the column {column!r}.")
        labels = convert_labels(table.read_labels(column), ids)
        is_row_counter = is_numbered and labels.equals(ids.sort_values())
        if is_row_counter and find_position_names(table.columns)[0]:
            # A row counter is regenerated when the table is sorted, so it does not prove the order.
            _check_row_order(table, graph, labels)
        return column, labels
    if len(table) != len(ids):
        message = (
            f"{table.name} has {len(table):,} rows and no column of the graph's ids, "
            f"but the graph has {len(ids):,} sites"
        )
        raise InputError(message, "shape_mismatch", expected=len(ids), actual=len(table))
    labels = ids.sort_values() if is_numbered else ids
    request.log_info(
        f"The graph's ids, {labels[0]} to {labels[-1]}, count the rows of {table.name}."
    )
    if request.id != ROW_ORDER:
        _check_row_order(table, graph, labels)
    return None, labels


def _make_id_error(message: str, columns: list[str]) -> InputError:
    hint = t"set {Argument('id')} to one of {format_names(columns)}"
    return InputError(message, "ambiguous_id_column", [hint], columns=columns)


def _check_row_order(table: TextTable, graph: Graph, labels: pd.Index) -> None:
    """Reject a row order in which the graph's neighbors are not close to each other."""
    position, lonlat = find_position_names(table.columns)
    if not position:
        message = f"{table.name} has neither the graph's ids nor coordinates to verify its order"
        raise InputError(message, "unverified_row_order", [_ROW_ORDER_HINT])
    rows = match_labels(get_site_labels(graph), labels, table.name)
    points = np.column_stack([table.read_numbers(name, required=True)[rows] for name in position])
    adjacency = graph.adjacency()
    is_connected = adjacency.sum(axis=1) > 0

    def has_neighbor_among_nearest(count: int) -> np.ndarray:
        nearest = Graph.nearest_neighbors(points, min(count, len(rows) - 1), lonlat=lonlat)
        return (adjacency * nearest.adjacency()).sum(axis=1) > 0

    is_consistent = has_neighbor_among_nearest(1)
    if (agreement := is_consistent[is_connected].mean()) >= _MIN_AGREEMENT:
        is_consistent = has_neighbor_among_nearest(_NEARBY_COUNT)
    if len(inconsistent_rows := rows[is_connected & ~is_consistent]):
        line = int(table.lines[inconsistent_rows.min()])
        raise InputError(
            f"the rows of {table.name} are not in the graph's order: by {format_names(position)}, "
            f"line {line} lies far from all its listed neighbors",
            "wrong_row_order",
            [_ROW_ORDER_HINT],
            line=line,
        )
    table.request.log_info(
        f"The columns {format_names(position)} confirm this: {agreement:.0%} of the sites are "
        "nearest to a listed neighbor."
    )
