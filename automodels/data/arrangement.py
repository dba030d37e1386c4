"""Identifying the site and time dimensions of the user's input, and their canonical order."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from automodels.data.axis_names import TIME, X_NAMES, Y_NAMES, find_axis, find_name, find_time_dim
from automodels.data.dimensions import Dimensions, InputOrder
from automodels.data.grid import (
    find_grid_indices,
    find_nearest_inputs,
    interpolate_labels,
    is_ascending_grid,
)
from automodels.data.labels import has_date_dtype
from automodels.data.time_axis import assign_time_step, find_time_ranks
from automodels.exceptions import InputError
from automodels.graphs import Neighborhood
from automodels.graphs.coordinates import find_lonlat

_SAMPLE_DIMS = ("chain", "draw")


def build_dimensions(
    sizes: Mapping[str, int],
    coords: Mapping[Any, Any],
    graph: Neighborhood,
    *,
    is_autoregressive: bool,
    by: Sequence[str] = (),
    fitted: Dimensions | None = None,
) -> Dimensions:
    """Return the canonical dimensions of an input with the ordered ``sizes`` and ``coords``.

    Lattice axes ascend at an even step, interacting times ascend, and sites follow the graph. With
    ``fitted``, the input is new data and takes the axis directions and the time step of that fit.
    """
    sizes, names = dict(sizes), {}
    if site_dim := find_renamed_site_dim(sizes, coords, graph):
        names["site"] = site_dim
        sizes = {"site" if dim == site_dim else dim: size for dim, size in sizes.items()}
        renamed = xr.Dataset(coords=coords)
        coords = (
            renamed.rename({site_dim: "site"}) if site_dim in renamed.dims else renamed
        ).coords
    site_dims = find_site_dims(list(sizes), graph, coords)
    time_dim = find_time_dim(site_dims[:1], coords) if len(site_dims) == 3 else None
    if is_autoregressive:
        time_dim = find_time_dim([dim for dim in sizes if dim not in (*site_dims, *by)], coords)
    if time_dim and time_dim != TIME:
        names[TIME] = str(time_dim)
        sizes = {TIME if dim == time_dim else dim: size for dim, size in sizes.items()}
        site_dims = tuple(TIME if dim == time_dim else dim for dim in site_dims)

    is_unlabeled, indices = "site" not in coords, {}
    if is_unlabeled and graph.is_ordered and not graph.is_grid:
        _check_site_positions(coords, graph, fitted)
    if fitted or len(coords) and (time_dim or not _are_grid_axes(coords, site_dims, graph)):
        labels = xr.Dataset(coords=coords)
        if time_dim:
            labels = _name_time_coordinate(labels, time_dim)
        for dim in [*site_dims, *[TIME] * is_autoregressive]:
            fitted_dim = _find_fitted_dim(dim, site_dims, fitted)
            if fitted and fitted_dim and dim not in labels.coords and graph.is_grid:
                labels = _inherit_labels(labels, dim, sizes[dim], fitted, fitted_dim)
            if dim not in labels.coords:
                continue
            ranks = _find_canonical_indices(labels[dim], graph, fitted, fitted_dim)
            if ranks is not None and not np.array_equal(ranks, np.arange(len(ranks))):
                indices[dim], sizes[dim] = ranks, int(ranks.max()) + 1
                labels = _reorder_labels(labels, dim, ranks)
        coords = labels.coords
    if not graph.is_grid and graph.labels is not None and site_dims[0] not in coords:
        graph.check_shape((sizes[site_dims[0]],))
        site_labels = xr.Coordinates({site_dims[0]: graph.labels.to_numpy()})
        coords = xr.Dataset(coords=coords).assign_coords(site_labels).coords

    input_order = InputOrder(tuple(sizes), names, indices, is_unlabeled)
    batch_dims = _order_batch_dims([d for d in sizes if d not in site_dims], by, is_autoregressive)
    dimensions = Dimensions(batch_dims, site_dims, sizes, coords, input_order)
    graph.check_shape(dimensions.site_shape)
    return assign_time_step(dimensions, fitted and fitted.time_step) if time_dim else dimensions


def find_site_dims(
    dims: Sequence[str], graph: Neighborhood, coords: Mapping[Any, Any] | None = None
) -> tuple[str, ...]:
    """Return the dimensions of one field: those that are identified, or else the last ones."""
    coords = {} if coords is None else coords
    if len(dims) < len(graph.dims):
        message = (
            f"the data has {len(dims)} dimensions, but a field of this model has "
            f"{len(graph.dims)}: {', '.join(graph.dims)}"
        )
        raise InputError(message, "shape_mismatch", expected=graph.dims, actual=tuple(dims))
    if not graph.is_grid:
        if "site" in dims:
            return graph.dims
        if len(dims) > 1 and graph.directions:
            message = f"data on a graph needs a dimension 'site', but it has {tuple(dims)}"
            raise InputError(message, "missing_dimension", dims=graph.dims, available=tuple(dims))
        return (dims[-1],)
    plane = _find_plane_dims(dims, coords)
    if len(graph.dims) == 2:
        return plane
    others = [dim for dim in dims if dim not in plane]
    return (find_time_dim(others, coords) or others[-1], *plane)


def find_renamed_site_dim(
    sizes: Mapping[str, int], coords: Mapping[Any, Any], graph: Neighborhood
) -> str | None:
    """Return the dimension of an ordered graph's sites, if it is unique and not named ``site``."""
    if graph.is_grid or not graph.is_ordered or "site" in (*sizes, *coords):
        return None
    time_dim = find_time_dim(list(sizes), coords)
    dims = [dim for dim, size in sizes.items() if size == graph.n_sites and dim != time_dim]
    return dims[0] if len(dims) == 1 else None


def _check_site_positions(coords: Mapping[Any, Any], graph: Any, fitted: Dimensions | None) -> None:
    """Raise if the positions of sites without labels contradict the order of the graph."""

    def read_points(coords: Mapping[Any, Any]) -> dict[tuple[Any, ...], np.ndarray]:
        variables = {
            k: v for k, v in xr.Dataset(coords=coords).coords.items() if v.dims == ("site",)
        }
        pairs = find_lonlat(variables), [find_name(variables, n) for n in (X_NAMES, Y_NAMES)]
        pairs_found = [pair for pair in pairs if pair and None not in pair]
        return {tuple(p): np.column_stack([variables[n] for n in p]) for p in pairs_found}

    known = read_points(fitted.coords) if fitted else {}
    for names, points in read_points(coords).items():
        expected = known.get(names, graph.coordinates)
        if points.dtype.kind not in "iuf" or points.shape != np.shape(expected):
            continue
        is_close = partial(np.allclose, rtol=1e-6, atol=0, equal_nan=True)
        # The graph may have other units, so only a permutation of its positions is a conflict.
        is_comparable = names in known or is_close(np.sort(points, 0), np.sort(expected, 0))
        if is_comparable and not is_close(points, expected):
            message = (
                f"the sites have no labels, and their {' and '.join(names)} differ from those of "
                "the model's sites; give them in the same order, or label the sites"
            )
            raise InputError(message, "label_mismatch", dim="site")


def _find_plane_dims(dims: Sequence[str], coords: Mapping[Any, Any]) -> tuple[str, str]:
    if {"y", "x"} <= set(dims):
        return "y", "x"
    y, x = find_axis(dims, coords, "Y"), find_axis(dims, coords, "X")
    unidentified = [dim for dim in dims if dim not in (y, x)]
    # Popped from the end, so that time and sample dimensions have the lowest priority.
    unidentified.sort(key=lambda dim: not (dim in _SAMPLE_DIMS or find_axis([dim], coords, "T")))
    x = unidentified.pop() if x is None else x
    y = unidentified.pop() if y is None else y
    if "site" in (y, x):
        message = "the data has a dimension 'site', so the model needs its graph="
        raise InputError(message, "missing_argument", name="graph")
    for dim in (y, x):
        if str(dim).lower() in (TIME, *_SAMPLE_DIMS):
            message = f"the lattice would lie along {dim!r}; name its axes 'y' and 'x'"
            raise InputError(message, "ambiguous_dimensions", name=dim)
    return y, x


def get_default_dims(ndim: int, graph: Neighborhood, *, is_autoregressive: bool) -> tuple[str, ...]:
    """Return the dimension names of an unlabeled array."""
    named = ((TIME,) if is_autoregressive else ()) + graph.dims
    if ndim < len(named):
        message = (
            f"the data has {ndim} dimensions, but this model needs {len(named)}: {', '.join(named)}"
        )
        raise InputError(message, "shape_mismatch", expected=len(named), actual=ndim)
    batch_count = ndim - len(named)
    batch_dims = ["field"] if batch_count == 1 else [f"field_{axis}" for axis in range(batch_count)]
    return (*batch_dims, *named)


def _are_grid_axes(coords: Any, site_dims: tuple[str, ...], graph: Neighborhood) -> bool:
    """Return whether a lattice needs no reordering, in a tenth of the time of the general path."""
    if not graph.is_grid or not isinstance(coords, xr.Coordinates):
        return False
    return all(is_ascending_grid(coords.variables[d].values) for d in site_dims if d in coords)


def _name_time_coordinate(labels: xr.Dataset, time_dim: str) -> xr.Dataset:
    """Rename the dimension to ``time``; its former name remains as a coordinate, for formulas."""
    along_time = [name for name, coord in labels.coords.items() if coord.dims == (time_dim,)]
    dates = [name for name in along_time if name == TIME or has_date_dtype(labels[name].variable)]
    source = time_dim if time_dim in along_time else dates[0] if len(dates) == 1 else None
    if source == TIME == time_dim:
        return labels
    times = None if source is None else labels[source].variable.to_base_variable()
    labels = labels.drop_vars(TIME, errors="ignore")
    if time_dim != TIME and time_dim in labels.dims:
        labels = labels.drop_indexes(time_dim, errors="ignore").rename_dims({time_dim: TIME})
    return labels if times is None else labels.assign_coords(time=(TIME, times.data, times.attrs))


def _find_fitted_dim(dim: str, site_dims: tuple[str, ...], fitted: Dimensions | None) -> str | None:
    if fitted is None or dim == TIME:
        return None
    return dim if dim in fitted.site_dims else fitted.site_dims[site_dims.index(dim)]


def _inherit_labels(
    labels: xr.Dataset, dim: str, size: int, fitted: Dimensions, fitted_dim: str
) -> xr.Dataset:
    """Label an axis of new data as the fit's input was, if that input had to be reordered."""
    if (indices := fitted.input_order.indices.get(fitted_dim)) is None:
        return labels
    if size == len(indices):
        coordinate = fitted.coords[fitted_dim][indices]
        return labels.assign_coords({dim: (dim, coordinate.values, coordinate.attrs)})
    step = -1 if fitted.input_order.is_reversed(fitted_dim) else 1
    return labels.assign_coords({dim: np.arange(size)[::step]})


def _find_canonical_indices(
    coordinate: xr.DataArray, graph: Neighborhood, fitted: Dimensions | None, fitted_dim: str | None
) -> np.ndarray | None:
    if coordinate.name == TIME:
        return find_time_ranks(coordinate)
    if not graph.is_grid:
        return None if graph.n_sites is None else np.argsort(graph.align(coordinate.to_index()))
    if fitted is None or fitted_dim is None:
        return find_grid_indices(coordinate)
    if fitted_dim in fitted.coords:
        return find_grid_indices(coordinate, fitted.coords[fitted_dim])
    # A fit without labels defines its directions by position.
    return find_grid_indices(coordinate, coordinate)


def _reorder_labels(labels: xr.Dataset, dim: str, indices: np.ndarray) -> xr.Dataset:
    reordered = labels.isel({dim: find_nearest_inputs(indices)})
    if reordered.sizes[dim] == len(indices):
        return reordered
    expanded = interpolate_labels(labels[dim], indices)
    return reordered.assign_coords({dim: (dim, expanded, labels[dim].attrs)})


def _order_batch_dims(
    batch_dims: list[str], by: Sequence[str], is_autoregressive: bool
) -> tuple[str, ...]:
    for dim in by:
        if dim not in batch_dims:
            message = f"by={dim!r} is not among the data's batch dimensions, {batch_dims}"
            raise InputError(message, "unknown_name", name=dim, available=batch_dims)
    if is_autoregressive and (TIME not in batch_dims or TIME in by):
        message = "a model with a previous field needs a dimension 'time' to pool over"
        raise InputError(message, "missing_dimension", dims=(TIME,))
    pooled = sorted((dim for dim in batch_dims if dim not in by), key=lambda dim: dim == TIME)
    return (*dict.fromkeys(by), *pooled)
