"""Simulating whole fields: new ones, replicates of data, and the continuation of a series."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from automodels.conditionals.field_distribution import (
    build_field_distribution,
    fill_undefined_sites,
    flatten_fields,
)
from automodels.conditionals.numeric import compute_neighbor_term, compute_site_alpha
from automodels.data.axis_names import TIME
from automodels.data.dimensions import Dimensions
from automodels.data.masks import check_drawable
from automodels.data.model_data import ModelData, read_observations
from automodels.data.simulation_data import insert_missing_times
from automodels.exceptions import Argument, InputError
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.prediction.missing_sites import MissingSites
from automodels.prediction.ordered_imputation import draw_ordered_completions
from automodels.prediction.ordered_simulation import draw_ordered_values
from automodels.prediction.temporal_smoothing import draw_missing_values
from automodels.simulation import draw_fields

type Fields = xr.DataArray | xr.Dataset
type Record = dict[str, Any]

# The number of times before a forecast whose missing values are drawn to initialize it.
_HISTORY_LENGTH = 5


def simulate_fields(data: ModelData, params: Mapping[Any, Any], **arguments: Any) -> Fields:
    """Draw labeled fields; a Dataset with batch dimensions gives fields for every parameter set."""
    parameters = data.structure.parameters
    if not (isinstance(params, xr.Dataset) and set(params.dims) - parameters.coords.keys()):
        simulation = Simulation(data, **arguments)
        return simulation.label_values(*simulation.draw_values(data, parameters.to_vector(params)))
    parameters.check_names(params)
    vectors = parameters.to_vectors(params)
    sets = vectors.isel({vectors.dims[-1]: 0}, drop=True)
    simulation = Simulation(data, sets, **arguments)
    values = simulation.allocate_values()
    record: Record = {}
    for index in np.ndindex(sets.shape):
        if not np.isnan(vector := vectors.values[index]).all():
            drawn, record = simulation.draw_values(data, vector)
            values[:, *index] = drawn.reshape(values[:, *index].shape)
    return simulation.label_values(values, record)


class Simulation:
    """The validated arguments of ``simulate``, for fields like `data`.

    `sets` has the dimensions and coordinates of the parameter sets.
    """

    def __init__(
        self,
        data: ModelData,
        sets: xr.DataArray | None = None,
        *,
        draws: Any,
        sweeps: Any,
        init: Any,
        random_seed: Any,
    ) -> None:
        self.options = SamplingOptions.from_arguments(
            1 if draws is None else draws, sweeps, random_seed
        )
        self._data, self._dimensions = data, prepend_dims(data.dimensions, draws, sets)
        self._init = init if isinstance(init, str) else _read_init(data, init)

    def allocate_values(self) -> np.ndarray:
        """Return NaN of shape (layers, *sets, draws, *data), without draws if they are None."""
        return np.full((len(self._data.structure.layers), *self._dimensions.shape), np.nan)

    def draw_values(
        self, data: ModelData, vector: np.ndarray, burn_in: bool = False
    ) -> tuple[np.ndarray, Record]:
        """Check that `vector` is admissible, and call the function `draw_values`."""
        data.admissible_set.check_admissible(vector)
        draws, sweeps, rng, *_ = self.options
        return draw_values(
            data, vector, draws, sweeps=sweeps, init=self._init, burn_in=burn_in, rng=rng
        )

    def label_values(self, values: np.ndarray, record: Record) -> Fields:
        """Label values (layers, *sets, draws, *data), with `record` as attributes."""
        values = values.reshape(-1, *self._dimensions.shape)
        return label_layers(self._data, self._dimensions, values, record)


def prepend_dims(
    dimensions: Dimensions, draws: int | None, sets: xr.DataArray | None = None
) -> Dimensions:
    """Prepend the dimensions of `sets`, then ``draw`` unless `draws` is None."""
    sizes: dict[Any, int] = {} if sets is None else dict(sets.sizes)
    if draws is not None:
        if "draw" in (*sizes, *dimensions.dims):
            message = t"{Argument('draws')} would add a dimension 'draw', but there already is one"
            raise InputError(message, "duplicate_dimension", ["rename it"], dim="draw")
        sizes["draw"] = draws
    if shared_dims := sizes.keys() & set(dimensions.dims):
        dim = shared_dims.pop()
        text = f"the parameters and the sites both vary along {dim!r}"
        raise InputError(text, "duplicate_dimension", dim=dim)
    return replace(
        dimensions,
        batch_dims=(*sizes, *dimensions.batch_dims),
        sizes={**dimensions.sizes, **sizes},
        coords=dimensions.coords if sets is None else {**sets.coords, **dimensions.coords},
    )


def label_layers(
    data: ModelData, dimensions: Dimensions, values: np.ndarray, attrs: Record
) -> Fields:
    """Wrap values (layers, *dimensions) as a DataArray, or a Dataset if the layers have names.

    The labels are those of the user's input, in its order.
    """
    arrays = {
        layer.name: dimensions.input_order.restore_labels(dimensions.to_dataarray(layer_values))
        for layer, layer_values in zip(data.structure.layers, values, strict=True)
    }
    if not data.declaration.has_named_layers:
        return next(iter(arrays.values())).assign_attrs(attrs)
    if arrays.keys() & {"y", "x"} & set(dimensions.dims):
        # A variable with the name of a dimension would become its coordinate.
        arrays = {name: array.rename(y="row", x="col") for name, array in arrays.items()}
    return xr.Dataset(arrays, attrs=attrs)


def draw_values(
    data: ModelData,
    vector: np.ndarray,
    draws: int,
    *,
    sweeps: int | None,
    init: Any = "random",
    previous: np.ndarray | None = None,
    burn_in: bool = False,
    cluster_steps: int | None = None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Record]:
    """Draw values (layers, draws, *data) at an admissible `vector`, with the sampler's record.

    The values of `data` are conditioned on. `previous` has the fields that precede the first time;
    by default their statistics are 0. If only an indicator interacts, `cluster_steps` cluster moves
    replace the `sweeps`. `burn_in` is that of `draw_ordered_values`.
    """
    structure, dimensions, site_shape = data.structure, data.dimensions, data.dimensions.site_shape
    if structure.graph.is_ordered:
        if data.variables:
            is_undefined = np.isnan(data.load_values()) & np.isnan(sum(data.covariate_columns))
            check_drawable(data, is_undefined, "a covariate is missing")
            options = SamplingOptions(draws, sweeps, rng, starts_from_zero=True)
            values, count = draw_ordered_completions(data, vector[None], options)
            if count or sweeps == 0:
                return values[None], {"method": "metropolis", "sweeps": count}
            return values[None], {"method": "exact"}
        return draw_ordered_values(data, vector, draws, rng, burn_in=burn_in)[None], {
            "method": "exact"
        }
    if TIME in dimensions.site_dims and not dimensions.consecutive_mask[1:].all():
        expanded, source_indices = insert_missing_times(data)
        init = init if isinstance(init, str) else init.take(source_indices, axis=-3)
        values, record = draw_values(
            expanded, vector, draws, sweeps=sweeps, init=init, cluster_steps=cluster_steps, rng=rng
        )
        return values.take(np.unique(source_indices, return_index=True)[1], axis=-3), record

    def draw_batch(alpha: np.ndarray, fixed: Any, shape: tuple[int, ...]) -> tuple:
        """Draw fields along `shape`, against which the batch axes of the arrays broadcast."""
        distribution = build_field_distribution(data, vector, flatten_fields(data, alpha, shape))
        uses_clusters = cluster_steps is not None and distribution.is_indicator_only
        if fixed is not None:
            fixed = flatten_fields(data, fixed, shape).reshape(len(fixed), -1, *site_shape)
        values, record = draw_fields(
            distribution,
            math.prod(shape),
            sweeps=cluster_steps if uses_clusters else sweeps,
            method="clusters" if uses_clusters else "gibbs",
            init=init,
            fixed=fixed,
            outside=None if (mask := data.excluded_mask) is None else mask.reshape(-1, *site_shape),
            rng=rng,
        )
        return values.reshape(len(values), *shape, *site_shape), record

    alpha = compute_site_alpha(data, vector)
    if data.covariate_columns and (is_undefined := np.isnan(alpha).any(axis=0)).any():
        check_drawable(data, np.isnan(data.load_values()) & is_undefined, "a covariate is missing")
        alpha = fill_undefined_sites(alpha)
    shape = (draws, *dimensions.shape[: -len(site_shape)])
    alpha, fixed = alpha[:, None], data.load_values()[:, None] if data.variables else None
    if not structure.is_autoregressive:
        return draw_batch(alpha, fixed, shape)

    axis, series = len(shape), []
    for time, is_consecutive in enumerate(dimensions.consecutive_mask):
        step_alpha = alpha.take(time, axis, mode="clip")
        if previous is not None and (is_consecutive or time == 0):
            lagged = np.nan_to_num(structure.evaluate_statistics(previous))
            step_alpha = step_alpha + compute_neighbor_term(structure, vector, lagged, lag=1)
        step_fixed = None if fixed is None else fixed.take(time, axis)
        previous, record = draw_batch(step_alpha, step_fixed, shape[:-1])
        series.append(previous)
    return np.stack(series, axis), record


def draw_replicates(
    data: ModelData,
    vector: np.ndarray,
    draws: int,
    sweeps: int | None,
    rng: np.random.Generator,
    cluster_steps: int | None = None,
) -> np.ndarray:
    """Return fields (draws, layers, *data) with the covariates and missing sites of `data`."""
    values, dimensions = data.load_values(), data.dimensions
    # Sites that the fit only conditioned on keep their values.
    is_fixed = np.zeros(values.shape, bool)
    if data.likelihood_mask is not None:
        is_fixed |= ~data.likelihood_mask
    if (mask := data.conditioning_mask) is not None:
        is_fixed |= mask
    if data.structure.is_autoregressive:
        np.moveaxis(is_fixed, len(dimensions.batch_dims), 0)[0] = True
    fixed = np.where(is_fixed, values, np.nan)
    # A site where alpha is NaN cannot be drawn, so it keeps its value or takes the median.
    if is_ordered := data.structure.graph.is_ordered:
        is_undefined = np.isnan(sum(data.covariate_columns))
    else:
        is_undefined = np.isnan(compute_site_alpha(data, vector)).any(axis=0)
    if is_undefined.any():
        for layer_values, layer_fixed in zip(values, fixed, strict=True):
            median = np.nanquantile(layer_values, 0.5, method="lower")
            np.copyto(layer_fixed, np.nan_to_num(layer_values, nan=median), where=is_undefined)
    data = data.with_values(None if np.isnan(fixed).all() else fixed)
    if is_ordered:
        fields = draw_ordered_values(data, vector, draws, rng)[None]
    else:
        fields, _ = draw_values(
            data, vector, draws, sweeps=sweeps, cluster_steps=cluster_steps, rng=rng
        )
    return np.where(np.isnan(values), np.nan, fields.swapaxes(0, 1))


def draw_completions(data: ModelData, vectors: np.ndarray, options: SamplingOptions) -> np.ndarray:
    """Return copies (layers, draws, *data) with the missing values drawn, split among `vectors`."""
    if data.structure.graph.is_ordered:
        return draw_ordered_completions(data, vectors, options)[0][None]
    missing = MissingSites(data)
    copies = np.repeat(missing.values[:, None], options.draws, axis=1)
    for vector, part in zip(vectors, np.split(copies, len(vectors), axis=1), strict=True):
        drawn = draw_missing_values(missing, vector, options._replace(draws=part.shape[1]))
        part[..., missing.sites] = drawn.swapaxes(1, 2)
    return copies.reshape(len(copies), options.draws, *data.dimensions.shape)


def draw_future(
    history: ModelData, future: ModelData, vectors: np.ndarray, options: SamplingOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return fields (layers, draws, *future) after `history`, and its completed last field."""
    axis = len(future.dimensions.batch_dims)
    recent = history.select_slices({TIME: slice(-_HISTORY_LENGTH, None)})
    last = draw_completions(recent, vectors, options).take(-1, axis + 1)
    first_draw, boundary = np.expand_dims(last[:, 0], axis), None
    if not options.is_averaged:
        cause = "the last field has a missing value that depends on a missing covariate"
        check_drawable(history.select_slices({TIME: slice(-1, None)}), np.isnan(first_draw), cause)
    if (mask := future.conditioning_mask) is not None:
        boundary = np.where(mask, first_draw, np.nan)
    future, sweeps, rng = future.with_values(boundary), options.sweeps, options.rng
    forecasts = [
        draw_values(future, vector, part.shape[1], sweeps=sweeps, previous=part, rng=rng)[0]
        for vector, part in zip(vectors, np.split(last, len(vectors), axis=1), strict=True)
    ]
    return np.concatenate(forecasts, axis=1), last


def _read_init(data: ModelData, init: Any) -> np.ndarray:
    dimensions, site_shape = data.dimensions, data.dimensions.site_shape
    start = read_observations(data.declaration, init, is_autoregressive=False, fitted=dimensions)
    coords = start.dimensions.coords
    for dim in set(dimensions.site_dims) & dimensions.coords.keys() & coords.keys():
        if not np.array_equal(dimensions.coords[dim], coords[dim]):
            message = f"init has other labels along {dim!r} than the field to simulate"
            raise InputError(message, "label_mismatch", dim=dim)
    values = start.load_values()
    if values.shape[-len(site_shape) :] != site_shape:
        message = f"init has shape {values.shape[1:]}, but a field has {site_shape}"
        raise InputError(message, "shape_mismatch", expected=site_shape, actual=values.shape[1:])
    return values.reshape(len(values), -1, *site_shape)
