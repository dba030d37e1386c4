"""Converting a model's data, and the user's new coordinates, to a network and its targets."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.axis_names import TIME
from automodels.data.covariates import evaluate_formulas
from automodels.data.dimensions import Dimensions
from automodels.data.model_data import ModelData
from automodels.data.seasons import find_seasonal_sites, list_season_terms
from automodels.exceptions import Argument, InputError, InputTypeError
from automodels.graphs.coordinates import find_lonlat, read_coordinates
from automodels.graphs.distance import embed_points
from automodels.interpolation.network import Network, Targets
from automodels.interpolation.regression import Support
from automodels.utils.validation import validate_memory, validate_size

MAX_PREDICTED_VALUES = 1 << 28
# Names the covariates that a generator derives from each site's record.
EFFECT_PREFIX = "site_effect_"
# The number of steps between independent fields, after which no autocorrelation remains.
_BREAK_STEPS = 10_000
_DISTANT_STDS = 8
_SITES_PER_COVARIATE = 6


def list_covariates(data: ModelData) -> dict[str, xr.Variable]:
    """Return the user's variables that differ between sites, apart from the positions."""
    (site_dim,), coords = data.dimensions.site_dims, xr.Dataset(coords=data.dimensions.coords)
    numeric = {name: v for name, v in coords.variables.items() if v.dtype.kind in "biuf"}
    variables = numeric | dict(data.covariates.source.variables if data.covariates else {})
    excluded = {site_dim, "x", "y", *find_lonlat(variables)}
    return {
        str(name): variable
        for name, variable in variables.items()
        if site_dim in variable.dims
        and name not in excluded
        and not str(name).startswith(EFFECT_PREFIX)
    }


def has_consecutive_times(data: ModelData) -> bool:
    """Return whether the model is temporal, and most fields directly follow another."""
    return data.structure.is_autoregressive and bool(data.dimensions.consecutive_mask.mean() >= 0.5)


def build_network(
    fitted: ModelData, data: ModelData, names: Collection[str], is_temporal: bool
) -> Network:
    """Return the network of `data` with the covariates `names`, encoded as in the `fitted` data."""
    graph: Any = data.structure.graph
    dimensions = data.dimensions
    values = data.load_values().reshape(-1, graph.n_sites)
    variables = list_covariates(fitted) | list_covariates(data)
    covariates = _encode_covariates(fitted, {name: variables[name] for name in names}, dimensions)
    points = np.ascontiguousarray(embed_points(graph.coordinates, graph.lonlat))
    seasons, is_seasonal = [], np.ones(len(points), bool)
    record = fitted.dimensions, fitted.load_values()
    if data.structure.is_autoregressive and (terms := list_season_terms(*record)):
        formulas, is_seasonal = {"season": " + ".join(terms)}, find_seasonal_sites(*record)
        columns = evaluate_formulas(formulas, {}, dimensions, None, None, validate=False).columns
        seasons = [np.resize(column, len(values)) for column in columns.values()]
    return Network(
        _find_support(fitted),
        Targets(points, np.arange(len(points)), covariates),
        values,
        np.cumsum(
            np.resize(_count_steps(dimensions) if is_temporal else _BREAK_STEPS, len(values))
        ),
        np.reshape(seasons, (-1, len(values))),
        is_seasonal,
    )


def read_targets(
    fitted: ModelData, data: ModelData, coordinates: Any, summary_count: int
) -> tuple[Targets, Dimensions, list[str]]:
    """Return the targets, the dimensions of a result, and the fit's covariates that they have."""
    graph: Any = data.structure.graph
    dataset = _convert_coordinates(coordinates, graph)
    names = find_lonlat(dataset.variables) if graph.lonlat else ["x", "y"]
    if not names or any(name not in dataset.variables for name in names):
        expected = "lon and lat" if graph.lonlat else "x and y"
        raise InputError(
            t"{Argument('coordinates')} needs {expected}, like the sites of the fit, but has "
            t"{list(dataset.variables)}",
            "missing_positions",
        )
    site_dims = tuple(dict.fromkeys(str(dim) for name in names[::-1] for dim in dataset[name].dims))
    sizes = {dim: dataset.sizes[dim] for dim in site_dims}
    if shared := set(site_dims) & {"quantile", *data.dimensions.batch_dims}:
        message = f"the positions of the new sites vary along {min(shared)!r}; rename it"
        raise InputError(message, "duplicate_dimension", dim=min(shared))
    validate_result_size(
        math.prod(sizes.values()) * data.dimensions.size // graph.n_sites * summary_count
    )
    axes = np.column_stack(
        [dataset[name].variable.set_dims(sizes).values.ravel() for name in names]
    )
    if axes.dtype.kind not in "iuf":
        raise InputError(f"the positions {names} must be numbers", "invalid_coordinate", name=names)
    points = embed_points(read_coordinates(axes, graph.lonlat).points, graph.lonlat)
    old = data.dimensions
    coords = xr.Dataset(coords=old.coords).drop_dims(old.site_dims, errors="ignore")
    labels = dataset.set_coords(names).coords
    coords = coords.assign_coords(
        {k: v.variable for k, v in labels.items() if set(v.dims) <= set(site_dims)}
    )
    dimensions = replace(
        old,
        site_dims=site_dims,
        sizes={dim: old.sizes[dim] for dim in old.batch_dims} | sizes,
        coords=coords.coords,
        input_order=old.input_order.drop_dims(old.site_dims),
    )
    variables = {
        name: xr.Variable(
            dimensions.dims, dimensions.align_input(dataset[name], f"the covariate {name!r}")
        )
        for name in list_covariates(fitted)
        if name in dataset.variables
    }
    covariates = _encode_covariates(fitted, variables, dimensions)
    targets = Targets(np.ascontiguousarray(points), np.full(len(points), -1), covariates)
    return targets, dimensions, list(variables)


def validate_result_size(size: int) -> None:
    """Raise if a prediction of `size` numbers exceeds the limit or the available memory."""
    hint = "request fewer sites, times or quantiles"
    validate_size("the prediction has", size, MAX_PREDICTED_VALUES, "values", hint)
    validate_memory("the prediction", 16 * size, hint)


def _convert_coordinates(coordinates: Any, graph: Any) -> xr.Dataset:
    if not graph.has_positions or graph.coordinates.shape[1] != 2:
        message = t"{Argument('coordinates')} needs a fit whose sites have lon and lat, or x and y"
        raise InputError(message, "missing_positions")
    if isinstance(coordinates, xr.DataArray):
        coordinates = coordinates.coords.to_dataset()
    if isinstance(coordinates, xr.Dataset):
        return coordinates
    if not isinstance(coordinates, pd.DataFrame):
        kind = type(coordinates).__name__
        message = t"{Argument('coordinates')} must be a DataFrame or a Dataset, but is a {kind}"
        raise InputTypeError(message, "invalid_type", name="coordinates")
    table = coordinates.set_index("site") if "site" in coordinates else coordinates
    columns = {name: ("site", column.to_numpy()) for name, column in table.items()}
    return xr.Dataset(columns, {"site": table.index.to_flat_index().to_numpy()})


def _encode_covariates(
    fitted: ModelData, variables: Mapping[str, xr.Variable], dimensions: Dimensions
) -> np.ndarray:
    """Return the numbers and the indicators of categories, as ``Targets.covariates``."""
    known, columns = list_covariates(fitted), []
    for name, variable in variables.items():
        values = variable.set_dims(dimensions.dims).values
        if known[name].dtype.kind not in "biuf":
            categories = pd.Series(known[name].values.ravel()).dropna().unique()
            columns += [np.where(pd.isna(values), np.nan, values == label) for label in categories]
        elif values.dtype.kind in "biuf" and not np.isinf(values).any():
            columns.append(values)
        else:
            message = f"the covariate {name!r} must be finite numbers or NaN, as in the fit"
            raise InputError(message, "invalid_values", name=name)
    # With few sites, a covariate would only identify them.
    site_count = (
        (~np.isnan(fitted.load_values())).reshape(-1, fitted.dimensions.shape[-1]).any(0).sum()
    )
    columns = columns[: site_count // _SITES_PER_COVARIATE]
    site_shape, batch_shape = dimensions.site_shape, (1,) * len(dimensions.batch_dims)
    if any(column.shape[: len(batch_shape)] != batch_shape for column in columns):
        batch_shape = dimensions.shape[: len(batch_shape)]
    result = np.empty((*batch_shape, *site_shape, len(columns)))
    for index, column in enumerate(columns):
        result[..., index] = column
    return result.reshape(
        np.prod(batch_shape, dtype=int), np.prod(site_shape, dtype=int), len(columns)
    )


def _count_steps(dimensions: Dimensions) -> np.ndarray:
    """Return the number of steps from the preceding time to each time of one series."""
    steps = np.ones(dimensions.sizes[TIME])
    if dimensions.time_step is not None and TIME in dimensions.coords:
        steps[1:] = np.rint(dimensions.measure_time_intervals()).clip(1, _BREAK_STEPS)
    steps[0] = _BREAK_STEPS
    return steps.astype(int)


def _find_support(fitted: ModelData) -> Support:
    family, values = fitted.structure.families[0], fitted.load_values()
    is_integer = family.is_discrete or family.step == 1
    lower, upper = family.support.lower, family.support.upper
    has_atom = is_integer or 0 in family.atoms
    if lower >= 0 and has_atom:
        # A gauge records nothing between 0 and its resolution.
        lower = values[values > 0].min()
    elif lower >= 0:
        # Values that are far from 0, such as temperatures in kelvins, are treated as signed.
        is_distant = np.nanmean(values) > _DISTANT_STDS * np.nanstd(values)
        lower = -np.inf if is_distant else np.finfo(float).tiny
    return Support(lower, upper, is_integer, has_atom)
