"""Validating the user's values, and putting them in canonical order."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.arrangement import build_dimensions, get_default_dims
from automodels.data.axis_names import TIME
from automodels.data.containers import check_table_indexes, convert_container
from automodels.data.dimensions import Dimensions
from automodels.data.grid import find_nearest_inputs
from automodels.data.labels import find_label_indices
from automodels.exceptions import InputError
from automodels.families import Family
from automodels.graphs import Neighborhood
from automodels.specification.declaration import Declaration


def arrange_observations(
    declaration: Declaration,
    data: Any,
    is_autoregressive: bool,
    by: Sequence[str],
    auxiliary: Iterable[Any],
    fitted: Dimensions | None,
) -> tuple[Dimensions, tuple[xr.Variable, ...], Hashable]:
    """Return the canonical dimensions, with ``by`` first, the layers and the name of ``data``.

    An axis without labels takes those of the ``auxiliary`` arrays (covariates and masks).
    ``fitted`` is the dimensions of the fit for which these are new data.
    """
    graph, layers = declaration.graph, _split_layers(declaration, data, is_autoregressive)
    coords: Mapping[Any, Any] = {}
    if all(isinstance(layer, np.ndarray) for layer in layers):
        dims = get_default_dims(layers[0].ndim, graph, is_autoregressive=is_autoregressive)
        variables: list[Any] = [xr.Variable(dims, layer) for layer in layers]
    elif all(isinstance(layer, xr.DataArray) for layer in layers):
        if is_autoregressive and TIME in layers[0].coords and not layers[0][TIME].ndim:
            layers = [layer.expand_dims(TIME) for layer in layers]
        layers = [layers[0], *(_align_layer(layer, layers[0]) for layer in layers[1:])]
        variables, coords = [layer.variable for layer in layers], layers[0].coords
    else:
        message = "only some layers have labels; pass all layers as one Dataset"
        raise InputError(message, "label_mismatch")
    sizes = dict(variables[0].sizes)
    for layer, variable in zip(declaration.layers, variables, strict=True):
        _check_variable(variable, sizes, layer.name)
    unlabeled = {dim: size for dim, size in sizes.items() if dim not in coords and dim != "site"}
    if labels := _collect_labels(unlabeled, auxiliary):
        coords = xr.Dataset(coords=coords).assign_coords(labels).coords
    dimensions = build_dimensions(
        sizes, coords, graph, is_autoregressive=is_autoregressive, by=by, fitted=fitted
    )
    if fitted:
        _check_unambiguous_order(layers[0], dimensions, fitted, graph)
    arranged = tuple(
        _arrange_variable(_restore_atoms(variable, layer.family), dimensions)
        for variable, layer in zip(variables, declaration.layers, strict=True)
    )
    return dimensions, arranged, getattr(layers[0], "name", None)


def _split_layers(declaration: Declaration, data: Any, is_autoregressive: bool) -> list[Any]:
    if hasattr(data, "choices"):
        raise InputError(
            "the data is the SpatialData object of read_data, not an array; pass its .data as the "
            "data, and its .graph to the model",
            "invalid_type",
            name="data",
        )
    check_table_indexes(declaration.graph, data)
    names = [layer.name for layer in declaration.layers]
    if not declaration.has_named_layers:
        if isinstance(data, xr.Dataset):
            message = f"the data is a Dataset; select one variable of {list(data.data_vars)}"
            raise InputError(message, "ambiguous_variable", candidates=list(data.data_vars))
        data = {names[0]: data}
    elif not isinstance(data, Mapping | pd.DataFrame) or not all(name in data for name in names):
        message = f"the data must be a Dataset with the variables {names}"
        raise InputError(message, "invalid_type", name="data", variables=names)
    dims = declaration.graph.dims
    is_series = is_autoregressive or len(dims) == 3
    return [convert_container(data[name], dims, is_series=is_series) for name in names]


def _align_layer(layer: xr.DataArray, first: xr.DataArray) -> xr.DataArray:
    """Put a layer in the order of the first layer, whose labels it must have."""
    for dim in layer.indexes.keys() & first.indexes.keys() & set(layer.dims):
        indices = find_label_indices(layer[dim], first[dim], f"a layer has {dim}")
        if indices.min() < 0 or len(indices) != layer.sizes[dim]:
            message = f"the layers have different labels along {dim!r}"
            raise InputError(message, "label_mismatch", dim=dim)
        layer = layer.isel({dim: indices}) if (np.diff(indices) != 1).any() else layer
    return layer


def _check_variable(variable: xr.Variable, sizes: Mapping[str, int], name: str) -> None:
    if variable.dtype.kind not in "biuf":
        message = f"the data must be real numbers, but its type is {variable.dtype}"
        raise InputError(message, "invalid_type", name="data", dtype=variable.dtype)
    if variable.size == 0:
        message = f"the data is empty: its shape is {variable.shape}"
        raise InputError(message, "insufficient_data", shape=variable.shape)
    if variable.sizes != sizes:
        message = f"{name!r} has the sizes {dict(variable.sizes)}, the first layer {sizes}"
        raise InputError(
            message, "shape_mismatch", name=name, expected=sizes, actual=dict(variable.sizes)
        )


def _collect_labels(sizes: Mapping[str, int], arrays: Iterable[Any]) -> dict[str, xr.Variable]:
    """Return the labels that covariates or masks provide for the unlabeled dimensions ``sizes``."""
    labels: dict[str, xr.Variable] = {}
    for array in (array for array in arrays if isinstance(array, xr.DataArray)):
        for dim in sizes.keys() & array.indexes.keys():
            if array.sizes.get(dim) != sizes[dim]:
                continue
            index, first = array.indexes[dim], labels.setdefault(dim, array[dim].variable)
            positions = np.arange(sizes[dim])
            matches = find_label_indices(first, index, f"a covariate has {dim}")
            is_permuted = index.dtype.kind in "iu" and not index.is_monotonic_increasing
            if ((matches >= 0) & (matches != positions)).any() or (
                is_permuted and index.sort_values().equals(pd.Index(positions))
            ):
                raise InputError(
                    f"the data has no labels along {dim!r}, and those of the covariates or of "
                    f"outside= suggest two different orders; assign the data a coordinate {dim!r}",
                    "label_mismatch",
                    dim=dim,
                )
    return labels


def _check_unambiguous_order(
    layer: Any, dimensions: Dimensions, fitted: Dimensions, graph: Neighborhood
) -> None:
    """Reject unlabeled new data that may be in the order of the fit's input, not the canonical."""
    order = fitted.input_order
    if not graph.is_grid and dimensions.input_order.is_unlabeled and "site" in order.indices:
        raise InputError(
            "the new data has no site labels, and the fitted data was not in the graph's order; "
            "pass a Series or DataArray with labels",
            "label_mismatch",
            dim="site",
        )
    site_ndim = len(fitted.site_dims)
    if isinstance(layer, np.ndarray) and order.dims[-site_ndim:] not in (fitted.site_dims, ()):
        axes = [order.dims.index(dim) - len(order.dims) for dim in fitted.site_dims]
        if -min(axes) <= layer.ndim and tuple(np.take(layer.shape, axes)) == fitted.site_shape:
            raise InputError(
                f"the new data has no dimension names, so its axes may be {order.dims}, as in the "
                f"fitted data, or {fitted.dims}; pass a DataArray",
                "ambiguous_dimensions",
                candidates=[order.dims, fitted.dims],
            )


def _restore_atoms(variable: xr.Variable, family: Family) -> xr.Variable:
    """Restore the atoms and the endpoints of the support that single precision has rounded."""
    if variable.dtype.kind != "f" or variable.dtype.itemsize >= 8:
        return variable
    stored_type = variable.dtype.type
    for value in (*family.atoms, family.support.lower, family.support.upper):
        if (rounded := float(stored_type(value))) != value:
            variable = variable.astype(float)
            variable = variable.where(variable != rounded, value)
    return variable


def _arrange_variable(variable: xr.Variable, dimensions: Dimensions) -> xr.Variable:
    """Put a variable of the input in canonical order, with NaN at inserted sites."""
    order = dimensions.input_order
    if order.names:
        variable = variable.copy(deep=False)
        renamed = {name: dim for dim, name in order.names.items()}
        variable.dims = tuple(renamed.get(str(dim), dim) for dim in variable.dims)
    for dim, indices in order.indices.items():
        input_indices = find_nearest_inputs(indices)
        # A slice keeps the values lazy and contiguous.
        is_reversed = np.array_equal(input_indices, np.arange(len(indices))[::-1])
        variable = variable.isel({dim: slice(None, None, -1) if is_reversed else input_indices})
        if len(indices) < len(input_indices):
            is_present = xr.Variable(dim, np.isin(np.arange(len(input_indices)), indices))
            variable = variable.astype(np.result_type(variable.dtype, "f4")).where(is_present)
    return variable if variable.dims == dimensions.dims else variable.transpose(*dimensions.dims)
