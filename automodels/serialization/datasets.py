"""Any Dataset as one that NetCDF can hold, and a manifest from which it is restored exactly.

The manifest has the original names, dtypes, attributes and indexes. The stored Dataset follows the
CF conventions where they apply, for other readers; `decode_dataset` takes it undecoded.
"""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.tseries.frequencies import to_offset

from automodels.utils.netcdf import make_valid_name, make_valid_names

_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# With these a reader would decode values that are already decoded, or HDF5 would refuse the name.
_RESERVED_ATTRIBUTES = frozenset(
    {"add_offset", "scale_factor", "missing_value", "coordinates", "dtype", "bounds"}
    | {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"}
)
_COMPRESS_FROM = 1024


def encode_dataset(dataset: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    """Return the Dataset to write, and its manifest, which `values.encode_value` accepts."""
    names = make_valid_names([*dataset.variables, *dataset.dims])
    indexes = {
        name: index
        for name, index in dataset.indexes.items()
        if not isinstance(index, pd.MultiIndex) or name not in index.names
    }
    variables, entries = {}, dict[str, dict[str, Any]]()
    for name, variable in dataset.variables.items():
        entry = entries.setdefault(names[name], {"name": name, "dims": variable.dims})
        entry |= {"attrs": variable.attrs, "is_coordinate": name in dataset.coords}
        if isinstance(index := indexes.get(name), pd.MultiIndex):
            entry["levels"] = list(index.levels)
            continue
        entry |= {"is_indexed": index is not None, "frequency": _get_frequency(index)}
        is_numpy = isinstance(variable.dtype, np.dtype)
        values = variable.values if is_numpy else pd.array(variable.data, variable.dtype)
        stored, attrs = _encode_array(values, entry)
        variables[names[name]] = xr.Variable(
            [names[dim] for dim in variable.dims],
            stored,
            _select_attributes(variable.attrs) | attrs,
            {"zlib": stored.size >= _COMPRESS_FROM and stored.dtype.kind in "iuf"},
        )
    coordinate_names = [name for name in variables if entries[name]["is_coordinate"]]
    stored_dataset = xr.Dataset(variables, attrs=_select_attributes(dataset.attrs))
    manifest = {"variables": entries, "attrs": dataset.attrs}
    return stored_dataset.set_coords(coordinate_names), manifest


def decode_dataset(stored: xr.Dataset, manifest: Mapping[str, Any]) -> xr.Dataset:
    """Invert `encode_dataset`."""
    entries = {entry["name"]: entry for entry in manifest["variables"].values()}
    variables = {
        entry["name"]: xr.Variable(entry["dims"], _decode_array(stored[key].values, entry))
        for key, entry in manifest["variables"].items()
        if "levels" not in entry
    }
    indexes: dict[Hashable, Any] = {}
    for name, entry in entries.items():
        if "levels" in entry:
            levels = entry["levels"]
            codes = [level.get_indexer(variables[level.name].to_index()) for level in levels]
            multi_index = pd.MultiIndex(levels, codes, names=[level.name for level in levels])
            dtypes = {level.name: variables[level.name].dtype for level in levels}
            index: Any = xr.indexes.PandasMultiIndex(multi_index, name, dtypes)
        elif entry["is_indexed"]:
            labels = variables[name].to_index().rename(name)
            if entry["frequency"] is not None:
                labels = type(labels)(labels, freq=entry["frequency"])
            index = xr.indexes.PandasIndex(labels, entry["dims"][0], variables[name].dtype)
        else:
            continue
        variables |= (index_variables := index.create_variables())
        indexes |= dict.fromkeys(index_variables, index)
    for name, entry in entries.items():
        variables[name].attrs = entry["attrs"]
    coords = {name: variables.pop(name) for name in entries if entries[name]["is_coordinate"]}
    return xr.Dataset(variables, xr.Coordinates(coords, indexes), manifest["attrs"])


def _get_frequency(index: pd.Index | None) -> str | None:
    """Return the frequency of a time index, if its name alone defines it."""
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        with suppress(ValueError):
            return index.freqstr if to_offset(index.freqstr) == index.freq else None
    return None


def _encode_array(values: Any, entry: dict[str, Any]) -> tuple[np.ndarray, dict[str, str]]:
    """Return the array to store and its CF attributes; add what restores it to `entry`."""
    dtype = entry["dtype"] = values.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        values = values.tz_convert(None).to_numpy()
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "mM":
            units = _TIME_UNITS[np.datetime_data(values.dtype)[0]]
            if values.dtype.kind == "m":
                return values.astype(np.int64), {"units": units, "dtype": str(values.dtype)}
            attrs = {"units": f"{units} since 1970-01-01", "calendar": "proleptic_gregorian"}
            return values.astype(np.int64), attrs
        if dtype.kind == "b":
            return values.astype(np.int8), {"dtype": "bool"}
        if dtype.kind in "iu":
            return values, {}
        if dtype.kind == "f":
            return values.astype(np.float32 if dtype.itemsize <= 4 else np.float64, copy=False), {}
    if entry["is_indexed"]:
        # Other readers get the labels as text.
        entry["values"] = values
        return np.array([repr(str(label))[1:-1] for label in values], object), {}
    flat_values = values.ravel()
    keys = np.array(flat_values, object)
    codes, _ = pd.factorize(keys, use_na_sentinel=False)
    entry["distinct_values"] = flat_values[np.unique(codes, return_index=True)[1]]
    return codes.astype(np.int32).reshape(values.shape), {}


def _decode_array(stored: np.ndarray, entry: Mapping[str, Any]) -> Any:
    if "values" in entry:
        return entry["values"]
    if "distinct_values" in entry:
        values = entry["distinct_values"][stored.ravel()]
        return values if stored.ndim == 1 else values.reshape(stored.shape)
    if isinstance(dtype := entry["dtype"], pd.DatetimeTZDtype):
        return pd.DatetimeIndex(stored.astype(dtype.base), tz="UTC").tz_convert(dtype.tz)
    return stored.astype(dtype, copy=False)


def _select_attributes(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the attributes that other readers can be given as they are."""
    return {
        name: value
        for name, value in attrs.items()
        if make_valid_name(name) == name and name not in _RESERVED_ATTRIBUTES and name[0] != "_"
        # Readers fail on a reference time that they cannot parse.
        if _is_storable(value) and not (name == "units" and "since" in str(value))
    }


def _is_storable(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(set(map(type, value))) == 1 and all(
            np.isscalar(item) and _is_storable(item) for item in value
        )
    if isinstance(value, str):
        return value.replace("\n", "").isprintable()
    is_numeric = isinstance(value, int | float | np.number | np.ndarray)
    return is_numeric and np.ndim(value) <= 1 and np.asarray(value).dtype.kind in "iuf"
