"""Finding the scattered sites of the data: their dimension, labels and positions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse.csgraph import shortest_path

from automodels.data.axis_names import X_NAMES, Y_NAMES, find_name, find_time_dim
from automodels.data.containers import convert_container
from automodels.data.covariates import read_covariates
from automodels.data.dimensions import Dimensions
from automodels.exceptions import InputError
from automodels.generators.selection import Request
from automodels.graphs import Graph, Neighborhood, OrderedGraph
from automodels.graphs.coordinates import find_lonlat
from automodels.graphs.ordered_graph import MAX_SITES
from automodels.utils.validation import validate_size

_SITE_DIMS = ("site",)
_LANDMARK_COUNT = 200
_EMBEDDING_AXES = 8


def has_scattered_sites(request: Request) -> bool:
    """Return whether the data lies on scattered sites, and not on a lattice."""
    if request.graph is not None:
        return not request.graph.is_grid
    data = request.data
    if isinstance(data, pd.Series):
        return data.index.nlevels == 1
    if hasattr(data, "choices") or "site" in getattr(data, "dims", ()):
        return True
    shape = getattr(data, "shape", ())
    is_series = isinstance(data, xr.DataArray) and find_time_dim(data.dims, data.coords)  # type: ignore[arg-type]
    if len(shape) == 1 or (len(shape) == 2 and is_series):
        return True
    # The covariates of a lattice may be a table with one row for each cell.
    return any(
        array.size in shape
        or array.dims[0] in getattr(data, "dims", ())
        or isinstance(data, pd.DataFrame)
        for array in _find_positions(request).values()
    )


def build_base_graph(request: Request) -> OrderedGraph:
    """Return the user's ordered graph, or else a plain one with the sites' positions and labels."""
    graph: Any = request.graph
    if isinstance(graph, OrderedGraph):
        # Without these options, gaps leave few sites to fit, and the first site is biased.
        return graph.replace_arguments(root_class=True, skip_missing=False)
    if graph is not None and graph.is_ordered:
        return graph
    if graph is not None and graph.coordinates is not None:
        return OrderedGraph(graph.coordinates, lonlat=graph.lonlat, labels=graph.labels)
    if graph is not None and graph.directions:
        return OrderedGraph(embed_graph(graph), labels=graph.labels, has_positions=False)
    if not (positions := _find_positions(request)):
        message = (
            "scattered sites need positions: lon and lat, or x and y, with one value for each "
            "site, in the coordinates of the data or in covariates; or pass graph="
        )
        raise InputError(message, "missing_argument", name="covariates")
    dim = next(iter(positions.values())).dims[0]
    positions = {name: array.rename({dim: "site"}) for name, array in positions.items()}
    table = xr.Dataset({name: array.reset_coords(drop=True) for name, array in positions.items()})
    data = convert_container(request.data, _SITE_DIMS, is_series=request.temporal)
    labels = None
    if isinstance(data, xr.DataArray) and data.ndim:
        time_dim = find_time_dim([str(name) for name in data.dims], data.coords)
        dims = [dim, "site", *(name for name in data.dims[::-1] if name != time_dim), time_dim]
        labels = data.indexes.get(next(name for name in dims if name in data.dims))
    if labels is None:
        return OrderedGraph(table)
    if "site" in table.indexes:
        # The table may list further sites, in any order.
        dimensions = Dimensions((), _SITE_DIMS, {"site": len(labels)}, {"site": labels})
        for name in positions:
            values = dimensions.align(positions[name], f"the covariate {name!r}")
            positions[name] = xr.DataArray(values, dims="site", attrs=positions[name].attrs)
        table = xr.Dataset(positions)
    return OrderedGraph(table, labels=labels)


def read_site_covariates(request: Request) -> dict[str, xr.DataArray]:
    """Return the user's covariates that have one dimension."""
    covariates = request.covariates
    if isinstance(covariates, pd.DataFrame):
        # A table in long form has covariates that vary in time, or on a lattice.
        is_long = covariates.index.nlevels > 1 or covariates.index.has_duplicates
        covariates = {} if is_long else covariates
    by_name = read_covariates(covariates, Graph.isolated(), _SITE_DIMS)
    arrays = {
        name: convert_container(values, _SITE_DIMS, is_series=True)
        for name, values in by_name.items()
        if np.ndim(values) == 1
    }
    return {
        str(name): array if isinstance(array, xr.DataArray) else xr.DataArray(array, dims="site")
        for name, array in arrays.items()
    }


def _find_positions(request: Request) -> dict[str, xr.DataArray]:
    """Return the two variables that locate the sites along one dimension, or nothing."""
    coords = getattr(request.data, "coords", {})
    sources: list[Mapping[Any, Any]] = [{k: v for k, v in coords.items() if v.ndim == 1}]
    for variables in (*sources, read_site_covariates(request)):
        names = find_lonlat(variables) or [find_name(variables, n) for n in (X_NAMES, Y_NAMES)]
        if None in names or variables[names[0]].dims != variables[names[1]].dims:
            continue
        # These are the axes of a lattice.
        if isinstance(request.data, xr.DataArray) and set(names) & set(request.data.dims):
            continue
        if variables[names[0]].shape == variables[names[1]].shape:
            return {name: variables[name] for name in names}
    return {}


def embed_graph(graph: Neighborhood) -> np.ndarray:
    """Return points whose distances approximate the numbers of edges between the sites.

    This is classical multidimensional scaling of landmark sites, with the others triangulated.
    """
    site_count = graph.n_sites or 0
    validate_size("graph has", site_count, MAX_SITES, "sites")
    landmarks = np.random.default_rng(0).permutation(site_count)[:_LANDMARK_COUNT]
    distances = shortest_path(graph.to_adjacency((site_count,)), unweighted=True, indices=landmarks)
    distances[np.isinf(distances)] = distances[np.isfinite(distances)].max() + 2
    squares = distances**2 - (distances[:, landmarks] ** 2).mean(axis=1, keepdims=True)
    products = (squares.mean(axis=0) - squares) / 2
    eigenvalues, vectors = np.linalg.eigh(products[:, landmarks])
    axes = np.flatnonzero(eigenvalues > 1e-9 * eigenvalues[-1])[-_EMBEDDING_AXES:]
    return products.T @ vectors[:, axes] / np.sqrt(eigenvalues[axes])
