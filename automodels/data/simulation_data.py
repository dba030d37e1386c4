"""Building the ModelData of a simulation: its sites, covariates and conditioning values."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from automodels.data.arrangement import build_dimensions, find_renamed_site_dim, find_site_dims
from automodels.data.axis_names import TIME, find_time_dim
from automodels.data.containers import convert_container
from automodels.data.covariates import Covariates, read_covariates
from automodels.data.dimensions import Dimensions
from automodels.data.masks import read_excluded_mask, transfer_excluded_mask
from automodels.data.model_data import ModelData, get_structure, prepare_data
from automodels.data.seasons import SEASON_NAME, warn_unobserved_seasons
from automodels.data.time_axis import (
    assign_time_step,
    continue_first_time,
    make_future_dimensions,
    read_times,
)
from automodels.exceptions import Argument, InputError
from automodels.specification.declaration import Declaration
from automodels.utils.validation import validate_integer

# A longer interval between two times is simulated at this length, over which dependence vanishes.
_MAX_INTERVAL_STEPS = 16


def prepare_simulation_data(
    declaration: Declaration,
    shape: Any = None,
    *,
    steps: int | None = None,
    times: xr.DataArray | None = None,
    covariates: Any = None,
    given: Any = None,
    outside: Any = None,
    like: Covariates | None = None,
) -> ModelData:
    """Derive the sites from ``given``, or else from the shape, the graph and the covariates.

    Without ``given``, the covariates take the encodings of ``like``.
    """
    if given is not None:
        data = prepare_data(declaration, given, covariates=covariates, outside=outside)
        if shape is not None and tuple(np.atleast_1d(shape)) != data.dimensions.site_shape:
            raise _make_shape_error(shape, f"`given` has {data.dimensions.site_shape}")
        data.check_support()
        return data
    dimensions = _infer_dimensions(declaration, shape, steps, covariates, outside, None, times)
    mask = read_excluded_mask(declaration, dimensions, outside)
    data = ModelData(declaration, dimensions, get_structure(declaration), excluded_mask=mask)
    return _drop_replicate_dims(data.with_covariates(covariates, like), keep_time=times is not None)


def prepare_scenario_data(fitted: ModelData, steps: int | None, covariates: Any) -> ModelData:
    """Return the sites of a fit, with another number of times or other covariates."""
    dimensions, graph = fitted.dimensions, fitted.declaration.graph
    order, explicit = dimensions.input_order, read_covariates(covariates, graph, graph.dims)
    for name, values in explicit.items():
        if isinstance(array := convert_container(values, graph.dims), np.ndarray):
            # This raises if the order of the array is ambiguous.
            dimensions.reorder_unlabeled(array, f"the covariate {name!r}")
    if fitted.covariates:
        covariates = {
            name: values if name in explicit else order.restore_labels(values)
            for name, values in _add_static_covariates(fitted, covariates, dimensions).items()
        }
    shape = [
        len(order.indices[dim]) if dim in order.indices else dimensions.sizes[dim]
        for dim in dimensions.site_dims
    ]
    new = _infer_dimensions(fitted.declaration, shape, steps, covariates, None, dimensions)
    mask = transfer_excluded_mask(fitted, new)
    data = ModelData(fitted.declaration, new, fitted.structure, excluded_mask=mask)
    data = _drop_replicate_dims(data.with_covariates(covariates, fitted.covariates))
    if "site" not in order.indices:
        return data
    indices = {**data.dimensions.input_order.indices, "site": order.indices["site"]}
    order = replace(data.dimensions.input_order, indices=indices)
    return replace(data, dimensions=replace(data.dimensions, input_order=order))


def prepare_series_data(fitted: ModelData, times: Any, shape: Any, covariates: Any) -> ModelData:
    """Return the sites of a fit, or a lattice of another `shape`, at other times."""
    old, coordinate = fitted.dimensions, read_times(times)
    if TIME not in old.batch_dims:
        message = t"{Argument('times')} is for fits to a series of fields along 'time'"
        raise InputError(message, "inapplicable_option", option="times")
    new = replace(
        old,
        sizes={**old.sizes, TIME: len(coordinate)},
        coords={**old.drop_dims({TIME}).coords, TIME: coordinate},
        input_order=old.input_order.drop_indices({TIME}),
    )
    if fitted.structure.is_autoregressive:
        new = assign_time_step(new, old.time_step)
    if shape is not None:
        arguments = {"times": coordinate, "covariates": covariates}
        data = prepare_simulation_data(
            fitted.declaration, shape, like=fitted.covariates, **arguments
        )
        return replace(data, dimensions=replace(data.dimensions, time_step=new.time_step))
    data = ModelData(fitted.declaration, new, fitted.structure, excluded_mask=fitted.excluded_mask)
    data = data.with_covariates(_add_static_covariates(fitted, covariates, new), fitted.covariates)
    return _drop_replicate_dims(data, keep_time=True)


def find_default_times(fitted: ModelData, steps: int | None, covariates: Any) -> Any:
    """Return the dates that a seasonal fit is simulated at, if the user's covariates have none."""
    dimensions, source = fitted.dimensions, fitted.covariates.source if fitted.covariates else None
    is_seasonal = SEASON_NAME in str(fitted.declaration.formulas)
    if source is None or not is_seasonal or TIME not in dimensions.batch_dims:
        return None
    graph = fitted.declaration.graph
    explicit = read_covariates(covariates, graph, graph.dims)
    if any(TIME in getattr(array, "dims", ()) for array in (*source.values(), *explicit.values())):
        return None
    if steps is None:
        return dimensions.coords.get(TIME)
    if dimensions.time_step is None:
        return None
    return continue_first_time(dimensions, validate_integer("steps", steps, 1))


def check_simulated_seasons(fitted: ModelData, target: ModelData) -> None:
    """Warn if the data of a temporal generator lacks seasons that the dates of ``target`` have."""
    dimensions = fitted.dimensions
    is_observed = np.ones(dimensions.sizes[TIME], bool)
    if not fitted.structure.graph.is_grid:
        values = fitted.load_values().reshape(-1, *dimensions.shape[-2:])
        is_observed = ~np.isnan(values).all(axis=(0, 2))
    # The user's covariates may describe the season.
    is_dynamic = fitted.covariates is not None and TIME in fitted.covariates.source.dims
    has_terms = is_dynamic or SEASON_NAME in str(fitted.declaration.formulas)
    warn_unobserved_seasons(dimensions, is_observed, target.dimensions, has_terms)


def prepare_forecast_data(fitted: ModelData, steps: int, covariates: Any) -> ModelData:
    """Return the sites of a fit at the ``steps`` times after its last."""
    future = make_future_dimensions(fitted.dimensions, validate_integer("steps", steps, 1))
    covariates = _add_static_covariates(fitted, covariates, future)
    mask = fitted.excluded_mask
    data = ModelData(fitted.declaration, future, fitted.structure, excluded_mask=mask)
    return data.with_covariates(covariates, fitted.covariates)


def prepare_replicate_data(fitted: ModelData) -> ModelData:
    """Return the sites of one field of a fit, or of all fields that differ in covariates or time.

    A fixed boundary is conditioned on the values of the first field.
    """
    data = _drop_replicate_dims(replace(fitted, variables=(), likelihood_mask=None, name=None))
    if (boundary_mask := data.conditioning_mask) is None:
        return data
    first = {dim: 0 for dim in fitted.dimensions.dims if dim not in data.dimensions.dims}
    values = np.stack([variable.isel(first).values for variable in fitted.variables])
    return data.with_values(np.where(boundary_mask, values, np.nan))


def insert_missing_times(data: ModelData) -> tuple[ModelData, np.ndarray]:
    """Insert unobserved fields at the missing times of a lattice with a time axis.

    An inserted field copies the covariates, mask and fixed boundary of the preceding time. The
    second result is, for every time of the first, the index of its source in ``data``.
    """
    dimensions = data.dimensions
    step_counts = np.rint(dimensions.measure_time_intervals()).clip(2, _MAX_INTERVAL_STEPS)
    repeats = np.append(np.where(dimensions.consecutive_mask[1:], 1, step_counts), 1).astype(int)
    source_indices = np.repeat(np.arange(dimensions.sizes[TIME]), repeats)

    def repeat_times(array: Any) -> Any:
        return array if array is None or array.shape[-3] == 1 else array.take(source_indices, -3)

    sizes = {**dimensions.sizes, TIME: len(source_indices)}
    expanded = ModelData(
        data.declaration,
        replace(dimensions.drop_dims({TIME}), sizes=sizes),
        data.structure,
        covariates=data.covariates and data.covariates.map_columns(repeat_times),
        excluded_mask=repeat_times(data.excluded_mask),
    )
    if data.variables:
        is_drawn = (np.diff(source_indices, prepend=-1) == 0)[:, None, None]
        if (boundary := expanded.conditioning_mask) is not None:
            is_drawn = is_drawn & ~boundary
        values = np.where(is_drawn, np.nan, repeat_times(data.load_values()))
        expanded = expanded.with_values(values)
    return expanded, source_indices


def _add_static_covariates(fitted: ModelData, covariates: Any, dimensions: Dimensions) -> Any:
    """Complete ``covariates`` with those of a fit that do not vary in time."""
    source = fitted.covariates.source if fitted.covariates else {}
    dynamic = [name for name, array in source.items() if TIME in array.dims]
    return fitted.complete_covariates(covariates, dimensions, dynamic)


def _drop_replicate_dims(data: ModelData, keep_time: bool = False) -> ModelData:
    """Drop the batch dimensions along which fields without values are i.i.d."""
    covariates, old = data.covariates, data.dimensions
    dims = set(old.batch_dims) - set(covariates.source.dims if covariates else ())
    if not (dims := dims - {TIME} if keep_time or data.structure.is_autoregressive else dims):
        return data
    new, axes = old.drop_dims(dims), tuple(map(old.dims.index, dims))
    return replace(
        data,
        dimensions=new,
        covariates=covariates and covariates.map_columns(lambda column: column.squeeze(axes)),
        excluded_mask=new.reshape_site_mask(data.excluded_mask),
    )


def _infer_dimensions(
    declaration: Declaration,
    shape: Any,
    steps: int | None,
    covariates: Any,
    outside: Any,
    fitted: Dimensions | None,
    times: xr.DataArray | None = None,
) -> Dimensions:
    graph = declaration.graph
    labeled = [
        array
        for values in (*read_covariates(covariates, graph, graph.dims).values(), outside)
        if isinstance(array := convert_container(values, graph.dims), xr.DataArray)
    ]
    # The input's name of the site dimension is restored below.
    names = dict(fitted.input_order.names) if fitted else {}
    found = (find_renamed_site_dim(array.sizes, array.coords, graph) for array in labeled)  # type: ignore[arg-type]
    if site_name := names.get("site") if fitted else next(filter(None, found), None):
        labeled = [a.rename({site_name: "site"}) if site_name in a.dims else a for a in labeled]
    by_ndim = sorted(labeled, key=lambda array: -array.ndim)
    sizes = {str(dim): size for array in by_ndim for dim, size in array.sizes.items()}
    coords = {str(name): coord for array in labeled for name, coord in array.coords.items()}
    if times is not None:
        sizes[TIME] = len(times)
        coords = {name: coord for name, coord in coords.items() if TIME not in coord.dims}
        coords[TIME] = times
    site_dims = graph.dims
    if not graph.is_grid:
        if graph.n_sites is not None:
            sizes["site"] = graph.n_sites
        if graph.labels is not None:
            coords = {name: coord for name, coord in coords.items() if "site" not in coord.dims}
            coords["site"] = xr.DataArray(graph.labels.to_numpy(), dims="site")
    else:
        time_dim = find_time_dim(list(sizes), coords) if len(site_dims) == 2 else None
        if len(spatial := [dim for dim in sizes if dim != time_dim]) >= len(site_dims):
            site_dims = find_site_dims(spatial, graph, coords)

    if shape is not None:
        site_shape = tuple(np.atleast_1d(shape).tolist())
        if len(site_shape) != len(site_dims):
            raise _make_shape_error(shape, f"it needs one size for each of {site_dims}")
        for dim, size in zip(site_dims, site_shape, strict=True):
            if sizes.setdefault(dim, validate_integer("shape", size, 1)) != size:
                raise _make_shape_error(shape, f"there are {sizes[dim]} sites along {dim}")
    elif not graph.is_grid:
        sizes.setdefault("site", 1)
    elif not all(dim in sizes for dim in site_dims):
        message = t"a lattice has no fixed size: pass {Argument('shape')}, one size per axis"
        raise InputError(message, "missing_shape")

    if is_autoregressive := get_structure(declaration).is_autoregressive:
        time_dim = find_time_dim([dim for dim in sizes if dim not in site_dims], coords) or TIME
        if steps is not None:
            sizes.setdefault(time_dim, validate_integer("steps", steps, 1))
        if time_dim not in sizes:
            message = t"the model is autoregressive: pass {Argument('steps')}, the number of times"
            raise InputError(message, "missing_steps")
        if steps not in (None, sizes[time_dim]):
            message = t"{Argument('steps', steps)}, but the covariates have {sizes[time_dim]} times"
            raise InputError(message, "conflicting_steps", steps=steps, time_count=sizes[time_dim])
    elif steps is not None:
        message = t"{Argument('steps')} is for models with a previous field"
        hint = t"{Argument('draws')} gives independent fields"
        raise InputError(message, "inapplicable_option", [hint], option="steps")
    dims = [*sorted((d for d in sizes if d not in site_dims), key=lambda d: d == TIME), *site_dims]
    if by_ndim and by_ndim[0].ndim == len(dims):
        dims = list(map(str, by_ndim[0].dims))
    sizes = {dim: sizes[dim] for dim in dims}
    variables = {name: coord.variable for name, coord in coords.items()}
    dimensions = build_dimensions(
        sizes, variables, graph, is_autoregressive=is_autoregressive, fitted=fitted
    )
    if not site_name:
        return dimensions
    order = dimensions.input_order
    return replace(dimensions, input_order=replace(order, names={**order.names, "site": site_name}))


def _make_shape_error(shape: Any, conflict: str) -> InputError:
    return InputError(t"{Argument('shape', shape)}, but {conflict}", "invalid_shape", shape=shape)
