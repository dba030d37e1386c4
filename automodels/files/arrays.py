"""NetCDF and .npy files, whose values stay on disk until they are used."""

import warnings
from collections.abc import Hashable
from numbers import Real

import numpy as np
import xarray as xr

from automodels.data.axis_names import Axis, find_axis, is_longitude
from automodels.exceptions import Argument, InputError
from automodels.files.base import (
    ReadRequest,
    SpatialData,
    find_position_names,
    format_names,
    resolve_name,
    select_variable,
)
from automodels.files.fill_values import find_fill_value, make_fill_value_error
from automodels.files.packing import (
    find_invalid_value,
    find_zero_code,
    iter_stored_blocks,
    restore_zero,
)
from automodels.files.sites import attach_graph

MAX_FIELD_CELLS = 100_000_000
MAX_VALUES = 20_000_000_000
_MAX_LOADED_VALUES = 10_000_000
_NETCDF3_SIGNATURES = (b"CDF\x01", b"CDF\x02")


def read_netcdf(request: ReadRequest) -> SpatialData:
    """Read one variable of a NetCDF 3 or 4 file."""
    with request.path.open("rb") as file:
        # The netCDF4 library reads the missing part of a truncated NetCDF 3 file as zeros.
        engine = "scipy" if file.read(4) in _NETCDF3_SIGNATURES else None
    try:
        stored = xr.open_dataset(request.path, engine=engine, decode_cf=False)
    except (OSError, ValueError, TypeError, IndexError) as error:
        message = f"{request.path.name} is not a complete NetCDF 3 or 4 file"
        raise InputError(message, "invalid_file", path=request.path) from error
    # xarray opens the file again when values are accessed.
    with stored:
        return read_dataset(stored, request)


def read_npy(request: ReadRequest) -> SpatialData:
    """Read an array whose last two axes are a lattice, or whose last axis indexes sites."""
    try:
        array = np.lib.format.open_memmap(request.path, mode="r")
    except ValueError as error:
        message = f"{request.path.name} is not a complete .npy file of numbers"
        raise InputError(message, "invalid_file", path=request.path) from error
    site_dims = ["site"] if request.requires_sites else ["y", "x"]
    if array.ndim < len(site_dims) or array.dtype.kind not in "biuf":
        raise InputError(
            f"{request.path.name} contains {array.dtype} of shape {array.shape}, "
            f"but real numbers with the axes (..., {', '.join(site_dims)}) are needed",
            "invalid_file",
            path=request.path,
            dtype=array.dtype,
            shape=array.shape,
        )
    batch_dims = [f"axis_{axis}" if axis else "time" for axis in range(array.ndim - len(site_dims))]
    dims = (*batch_dims, *site_dims)
    request.log_info(f"The axes {array.shape} are read as ({', '.join(dims)}), indexed from 0.")
    return read_dataset(xr.Dataset({request.variable or "value": (dims, array)}), request)


def read_dataset(stored: xr.Dataset, request: ReadRequest) -> SpatialData:
    """Decode a dataset, select its variable, and name and order the dimensions."""
    dataset = _decode_dataset(stored, request)
    position, _ = find_position_names(dataset.variables)
    numeric = {
        str(name): variable.ndim
        for name, variable in dataset.data_vars.items()
        if variable.dtype.kind in "biuf" and variable.ndim and name not in position
    }
    candidates = [name for name in numeric if numeric[name] == max(numeric.values())]
    name = select_variable(numeric, candidates, request)
    renames = _map_dims(dataset, dataset[name], request)
    site_dims = ["site"] if "site" in renames.values() else ["y", "x"]
    _check_size(dataset[name], [dim for dim in renames if renames[dim] in site_dims], request)

    dims = set(dataset[name].dims)
    dataset = dataset.drop_dims(set(dataset.dims) - dims).reset_coords()
    dataset = dataset.drop_vars([key for key in dataset if not dataset[key].ndim])
    if request.check_fill:
        dataset = _check_fill_values(dataset, name, request)
    if (code := find_zero_code(dataset[name].variable)) is not None:
        request.log_info(
            f"{name!r} is packed with an offset; its code {code} is read as exactly 0."
        )
        dataset = dataset.assign({name: restore_zero(dataset[name].variable, code)})
    unit_dims = [dim for dim in dims - set(renames) if dataset.sizes[dim] == 1]
    dataset = _rename_dims(dataset.squeeze(unit_dims, drop=True), renames, request)
    name = name if name in dataset.data_vars else f"{name}_value"
    dataset = _sort_by_time(dataset, request)
    batch_dims = [dim for dim in dataset[name].dims if dim not in ("time", *site_dims)]
    if batch_dims:
        request.log_info(f"Each value of {format_names(batch_dims)} is a separate field.")
    order = [dim for dim in ("time", *batch_dims, *site_dims) if dim in dataset.dims]
    if list(dataset[name].dims) != order and dataset[name].size <= _MAX_LOADED_VALUES:
        # Reading through a lazy transpose is several times slower.
        dataset[name].load()
    dataset = dataset.transpose(*order)
    data, covariates = dataset[name], dataset.drop_vars(name)
    if site_dims == ["site"]:
        return attach_graph(data, covariates, request)
    return SpatialData(data, covariates)


def _decode_dataset(stored: xr.Dataset, request: ReadRequest) -> xr.Dataset:
    """Unpack lazily, with the user's fill values added to the file's."""
    stored = stored.copy()
    added = [value for value in request.missing if isinstance(value, Real)]
    for name, variable in stored.variables.items():
        if added and name not in stored.dims and variable.dtype.kind in "iuf":
            fills = np.array(added, variable.dtype if variable.dtype.kind == "f" else float)
            declared = variable.attrs.get("missing_value", [])
            variable.attrs["missing_value"] = np.append(declared, fills)
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        try:
            return xr.decode_cf(stored, decode_coords="all", decode_timedelta=False)
        except ValueError, OverflowError:
            request.log_info("The file's calendar could not be decoded, so times stay numbers.")
            return xr.decode_cf(stored, decode_coords="all", decode_times=False)


def _map_dims(dataset: xr.Dataset, data: xr.DataArray, request: ReadRequest) -> dict:
    """Map the file's dimensions to time and either site, or y and x."""

    def find_dim(option: str, axis: Axis) -> Hashable | None:
        return resolve_name(data.dims, request, option) or find_axis(data.dims, data.coords, axis)

    time = find_dim("time", "T")
    renames = {} if time is None else {time: "time"}
    other_dims = [dim for dim in data.dims if dim != time]
    site: Hashable | None = resolve_name(other_dims, request, "id")
    if site is None and request.row is None and request.column is None:
        # Both coordinates of scattered sites vary along one dimension.
        position_dims = {dataset[name].dims for name in find_position_names(dataset.variables)[0]}
        site = next((dim for dim in other_dims if position_dims == {(dim,)}), None)
    if site is None and other_dims and (request.requires_sites or len(other_dims) == 1):
        site = other_dims[-1]
    if site is not None:
        request.reject_options(["row", "column"], f"{data.name!r}, which has one spatial dimension")
        if site != "site":
            request.log_info(f"The dimension {site!r} indexes the sites.")
        return renames | {site: "site"}
    if len(other_dims) < 2:
        message = f"{data.name!r} in {request.path.name} has no dimension but time"
        raise InputError(message, "invalid_file", path=request.path, name=data.name)
    y, x = find_dim("row", "Y"), find_dim("column", "X")
    unidentified = [dim for dim in other_dims if dim not in (y, x)]
    x = unidentified.pop() if x is None else x
    y = unidentified.pop() if y is None else y
    if len({time, y, x}) < 3:
        raise InputError(
            t"{Argument('row')}, {Argument('column')} and {Argument('time')} must be different "
            t"dimensions among {format_names(data.dims)}",
            "conflicting_dimensions",
            dims=data.dims,
        )
    if (y, x) != ("y", "x"):
        request.log_info(f"The lattice has {y!r} as y and {x!r} as x.")
    return renames | {y: "y", x: "x"}


def _check_size(data: xr.DataArray, site_dims: list, request: ReadRequest) -> None:
    cell_count = np.prod([data.sizes[dim] for dim in site_dims], dtype=float)
    if data.size == 0 or cell_count > MAX_FIELD_CELLS or data.size > MAX_VALUES:
        message = (
            f"{data.name!r} in {request.path.name} has shape {data.shape}; the limits are 1 to "
            f"{MAX_FIELD_CELLS:,} cells per field and {MAX_VALUES:,} values in total"
        )
        raise InputError(message, "size_limit", path=request.path, name=data.name, shape=data.shape)


def _check_fill_values(dataset: xr.Dataset, name: str, request: ReadRequest) -> xr.Dataset:
    """Reject an undeclared fill value in the variable `name`; drop a covariate that has one."""
    for key, array in dataset.data_vars.items():
        if array.dtype.kind not in "iuf" or (key != name and array.size > _MAX_LOADED_VALUES):
            continue
        subject = f"{key!r} in {request.path.name}"
        try:
            fill = find_invalid_value(array.variable)
            fill = find_fill_value(iter_stored_blocks(array.variable)) if fill is None else fill
        except OSError as error:
            message = f"{subject} is corrupt: {error}"
            raise InputError(message, "invalid_file", path=request.path) from error
        if fill is not None:
            if key == name:
                raise make_fill_value_error(subject, fill)
            request.log_omitted_covariate(key, make_fill_value_error(subject, fill))
            dataset = dataset.drop_vars([key])
    return dataset


def _rename_dims(dataset: xr.Dataset, renames: dict, request: ReadRequest) -> xr.Dataset:
    """Rename dimensions, keeping their labels as covariates under the file's names."""
    changed = {old: new for old, new in renames.items() if old != new}
    for name in set(changed.values()) & set(dataset.data_vars):
        dataset = dataset.rename_vars({name: request.avoid_dim_name(name, changed.values())})
    dataset = dataset.rename(changed)
    if "site" in dataset.dims and "site" not in dataset.coords:
        if roles := dataset.filter_by_attrs(cf_role="timeseries_id"):
            dataset = dataset.assign_coords(site=next(iter(roles.values())).values)
        else:
            request.log_info("The sites have no labels, so they are numbered from 0 in file order.")
    for old, new in renames.items():
        labels = dataset[new].values
        if labels.dtype.kind == "S":
            labels = np.strings.strip(np.strings.decode(labels))
        if new != "time" or new in dataset.coords:
            attrs = dataset[new].attrs
            if is_longitude(old, None) and not is_longitude(new, dataset[new]):
                # The new name does not indicate that the axis wraps at 360 degrees.
                attrs = attrs | {"standard_name": "longitude"}
            dataset = dataset.assign_coords({new: (new, labels, attrs)})
        if old not in dataset.dims:
            dataset[old] = new, labels
    return dataset


def _sort_by_time(dataset: xr.Dataset, request: ReadRequest) -> xr.Dataset:
    times = dataset.indexes.get("time")
    if times is None:
        return dataset
    if times.has_duplicates:
        duplicate = times[times.duplicated()][0]
        message = f"{request.path.name} has duplicates of the time {duplicate}"
        raise InputError(message, "duplicate_label", path=request.path, label=duplicate)
    if times.is_monotonic_increasing:
        return dataset
    request.log_info("The times were out of order and have been sorted.")
    return dataset.sortby("time")
