"""Converting the containers that users pass to NumPy or xarray, keeping labels and masks."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.axis_names import TIME, find_axis
from automodels.data.labels import find_label_indices, has_date_dtype
from automodels.exceptions import InputError
from automodels.graphs import Neighborhood
from automodels.graphs.labels import convert_to_index, is_permuted_range

_NUMERIC_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def convert_container(
    values: Any, site_dims: tuple[str, ...], *, is_series: bool = False
) -> np.ndarray | xr.DataArray:
    """Return a DataArray if ``values`` has labels, or else an array; missing values become NaN.

    With ``is_series``, the rows of a table and the items of a list are times.
    """
    if isinstance(values, pd.Series | pd.DataFrame):
        return _convert_pandas(values, site_dims, is_series)
    if isinstance(values, xr.DataArray):
        if isinstance(values.dtype, np.dtype) and values.dtype != object:
            return values
        return values.copy(data=_convert_objects(np.asarray(values.data, object)))
    if isinstance(values, list | tuple) and len(values):
        if all(isinstance(item, pd.Series | pd.DataFrame) for item in values):
            values = [convert_container(item, site_dims) for item in values]
        if all(isinstance(item, xr.DataArray) and item.ndim for item in values):
            return _concatenate_fields(values, TIME if is_series else "field")
        if _contains_mask(values):
            return np.stack([np.asarray(convert_container(item, site_dims)) for item in values])
    if np.ma.is_masked(values):
        kind = values.dtype.kind
        dtype = values.dtype if kind == "f" else float if kind in "biu" else object
        return np.ma.filled(values.astype(dtype), np.nan)
    array = np.asarray(values)
    return _convert_objects(array) if array.dtype == object else array


def check_table_indexes(graph: Neighborhood, tables: Any) -> None:
    """Reject a pandas index that may be stale; call this before conversion names it ``site``."""
    for table in tables.values() if isinstance(tables, dict) else [tables]:
        if not graph.is_grid and isinstance(table, pd.Series | pd.DataFrame):
            for index in table.axes:
                if len(index) == graph.n_sites and is_permuted_range(convert_to_index(index)):
                    graph.align(index, "the table")


def _contains_mask(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return any(map(_contains_mask, values))
    return isinstance(values, np.ma.MaskedArray)


def _convert_objects(array: np.ndarray) -> np.ndarray:
    """Convert an object array of numbers or booleans to a numeric dtype."""
    is_missing = pd.isna(array)
    if pd.api.types.infer_dtype(array[~is_missing]) not in _NUMERIC_TYPES:
        return array
    if is_missing.any():
        return np.where(is_missing, np.nan, array).astype(float)
    return pd.to_numeric(array.ravel()).reshape(array.shape)


def _convert_pandas(
    values: pd.Series | pd.DataFrame, site_dims: tuple[str, ...], is_series: bool
) -> np.ndarray | xr.DataArray:
    array, index = convert_container(values.to_numpy(), site_dims), values.index
    is_time = has_date_dtype(index) or index.name == TIME
    if values.ndim == 1:
        if len(site_dims) == 1 and not (is_time and is_series):
            return xr.DataArray(array, [index.to_flat_index()], site_dims)
        if index.nlevels == 1:
            dim = TIME if is_time else index.name
            if dim not in (TIME, *site_dims):
                message = f"a Series on a lattice needs an index named like {site_dims}"
                raise InputError(message, "unknown_name", name=dim, available=site_dims)
            return xr.DataArray(array, [index], [dim])
        names = index.names if all(index.names) else site_dims
        unstacked = pd.Series(array, index).rename_axis(names).to_xarray()
        # Sorted by length, so that the column label AA follows Z rather than A.
        texts = {dim: i for dim, i in unstacked.indexes.items() if i.inferred_type == "string"}
        return unstacked.sel({dim: sorted(labels, key=len) for dim, labels in texts.items()})
    if len(site_dims) == 1:
        dims: tuple[Any, ...] = (TIME if is_time or is_series else "field", "site")
        return xr.DataArray(array, [axis.to_flat_index() for axis in values.axes], dims)
    if all(axis.equals(pd.RangeIndex(len(axis))) for axis in values.axes):
        return array
    names = tuple(axis.name for axis in values.axes)
    is_identified = find_axis(names, {}, "Y") and find_axis(names, {}, "X")
    dims = names if is_identified or set(names) == set(site_dims[-2:]) else site_dims[-2:]
    return xr.DataArray(array, [axis.to_flat_index() for axis in values.axes], dims)


def _concatenate_fields(fields: Any, dim: str) -> np.ndarray | xr.DataArray:
    """Stack fields in the order of the first one's dimensions and labels."""
    first = fields[0]
    if dim in first.dims or any(field.sizes != first.sizes for field in fields):
        return np.asarray(fields)
    aligned = []
    for field in fields:
        for name in first.indexes.keys() & field.indexes.keys() & set(first.dims):
            indices = find_label_indices(field[name], first[name], f"a field has {name}")
            # Crops of different regions have no common labels, so only their direction is matched.
            direction = _get_direction(field.indexes[name]) * _get_direction(first.indexes[name])
            step = slice(None, None, direction or 1)
            field = field.isel({name: indices if indices.min() >= 0 else step})
        aligned.append(field.transpose(*first.dims))
    return xr.concat(aligned, dim, coords="different", compat="equals", join="override")


def _get_direction(index: pd.Index) -> int:
    """Return 1 for ascending labels, -1 for descending ones, and otherwise 0."""
    return index.is_monotonic_increasing - index.is_monotonic_decreasing
