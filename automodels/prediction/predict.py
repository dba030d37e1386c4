"""The leave-one-out predictive distribution of every site, conditional on the observed sites."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from automodels.conditionals.numeric import compute_natural_parameters
from automodels.data.dimensions import Index
from automodels.data.model_data import ModelData
from automodels.exceptions import AutoModelsWarning, InputError, UnsupportedError
from automodels.families import Family
from automodels.prediction import gauges
from automodels.prediction.degeneracy import DegeneracyTest
from automodels.prediction.fitted import FittedModel
from automodels.prediction.imputation import EMPTY_FIELD_HINT, list_covariate_hints
from automodels.prediction.missing_sampler import MissingSiteSampler, SamplingOptions
from automodels.prediction.missing_sites import MissingSites, group_indices
from automodels.prediction.mixtures import (
    count_summary_rows,
    summarize_conditionals,
    summarize_mixtures,
)
from automodels.prediction.ordered_predict import iter_ordered_summaries

DEFAULT_DRAWS = 200
DEFAULT_QUANTILES = (0.05, 0.5, 0.95)
_MAX_BATCH_CONDITIONALS = 1 << 18
# The number of times on either side of a chunk whose missing values are simulated with it.
_HALO_STEPS = 4


def predict_sites(
    fit: FittedModel,
    data: Any,
    covariates: Any,
    coordinates: Any,
    quantiles: Any,
    options: SamplingOptions,
) -> xr.Dataset:
    """Implement ``Fit.predict``."""
    groups, estimates = fit.groups, fit.estimates
    if groups.block_shape:
        message = "a fit by blocks cannot predict; fit the whole field or one block"
        raise InputError(message, "grouped_fit", dims=groups.dims)
    model_data = gauges.read_fit_data(fit, data, covariates)
    levels = _validate_quantiles(model_data, quantiles)
    if gauges.is_site_generator(fit):
        return _predict_gauges(fit, model_data, coordinates, levels)
    if coordinates is not None:
        message = "coordinates= needs a fit of fit_generator to measurements at scattered sites"
        raise UnsupportedError(message, "unsupported_model")
    summaries, failure_count = _allocate_summaries(model_data, levels), 0
    for group, position in enumerate(np.ndindex(groups.shape)):
        if np.isnan(vector := estimates.vectors[group]).any():
            continue
        index = tuple(slice(start, start + 1) for start in position)
        part, covariance = model_data.select_slices(index), estimates.covariance[group]
        test = DegeneracyTest(part, vector, covariance) if index else fit.degeneracy_test
        options = options._replace(is_averaged=True, check_components=test.check_components)
        failure_count += _write_summaries(part, vector, levels, options, summaries[:, :, *index])
    if failure_count:
        message = (
            f"the prediction is NaN at {failure_count:,} sites, in or next to missing sites that "
            "cannot be simulated, such as a field without observations, or a large region whose "
            "simulation does not converge or is grossly unlike the data"
        )
        hints = [*list_covariate_hints(model_data), "fill() interpolates large regions"]
        hints += [EMPTY_FIELD_HINT] * (not model_data.time_halo_width)
        warning = AutoModelsWarning(message, "prediction_undefined", hints, count=failure_count)
        warnings.warn(warning, stacklevel=3)
    return _label_summaries(model_data, summaries, levels)


def iter_predictions(
    fit: FittedModel,
    data: Any = None,
    *,
    covariates: Any = None,
    quantiles: Sequence[float] | None = None,
    random_seed: Any = None,
    max_component_size: float = math.inf,
) -> Iterator[tuple[dict[str, slice | np.ndarray], xr.Dataset]]:
    """Yield the index and the result of ``Fit.predict`` for chunks that cover all fields.

    The result is NaN, without a warning, in and next to a connected region of more than
    `max_component_size` missing sites.
    """
    model_data = gauges.read_fit_data(fit, data, covariates)
    options = SamplingOptions.from_arguments(DEFAULT_DRAWS, None, random_seed)._replace(
        is_averaged=True,
        max_component_size=max_component_size,
        check_components=fit.degeneracy_test.check_components,
    )
    levels = _validate_quantiles(model_data, quantiles)
    if gauges.is_site_generator(fit):
        index = {
            dim: slice(0, model_data.dimensions.sizes[dim])
            for dim in model_data.dimensions.batch_dims
        }
        result = _predict_gauges(fit, model_data, None, levels)
        yield model_data.dimensions.input_order.restore_index(index), result
        return
    is_ordered = model_data.structure.graph.is_ordered
    iter_summaries = iter_ordered_summaries if is_ordered else _iter_summaries
    for slices, summaries, _ in iter_summaries(model_data, fit.vector, levels, options):
        index = dict(zip(model_data.dimensions.dims, slices, strict=False))
        result = _label_summaries(model_data.select_slices(index), summaries, levels)
        yield model_data.dimensions.input_order.restore_index(index), result


def _iter_summaries(
    data: ModelData, vector: np.ndarray, levels: np.ndarray, options: SamplingOptions
) -> Iterator[tuple[Index, np.ndarray, int]]:
    """Implement `iter_ordered_summaries` for an undirected model."""
    for index, chunk, inner_index in data.iter_time_chunks(
        missing_counts=data.count_missing(), halo=_get_halo(data)
    ):
        summaries = _allocate_summaries(chunk, levels)
        failure_count = _write_summaries(chunk, vector, levels, options, summaries)
        yield index, summaries[:, :, *inner_index], failure_count


def _predict_gauges(
    fit: FittedModel, data: ModelData, coordinates: Any, levels: np.ndarray
) -> xr.Dataset:
    if coordinates is None:
        return _label_summaries(data, gauges.summarize_sites(fit, data, levels)[:, None], levels)
    dimensions, summaries = gauges.summarize_new_sites(fit, data, coordinates, levels)
    return _label_summaries(replace(data, dimensions=dimensions), summaries[:, None], levels)


def _get_halo(data: ModelData) -> tuple[int, int]:
    # With lagged terms, a prediction does not use later times.
    return _HALO_STEPS, 0 if data.structure.is_autoregressive else _HALO_STEPS


def _validate_quantiles(data: ModelData, quantiles: Sequence[float] | None) -> np.ndarray:
    if quantiles is None:
        return np.array(DEFAULT_QUANTILES)
    levels = np.atleast_1d(np.asarray(quantiles, float))
    if levels.ndim != 1 or not ((levels > 0) & (levels < 1)).all():
        message = f"quantiles={quantiles!r}, but each must lie between 0 and 1"
        raise InputError(message, "invalid_argument", name="quantiles", value=quantiles)
    if all(family.measurement_scale == "nominal" for family in data.structure.families):
        message = f"quantiles={quantiles!r}, but labels have no order; omit it"
        raise InputError(message, "unused_argument", name="quantiles")
    return levels


def _allocate_summaries(data: ModelData, levels: np.ndarray) -> np.ndarray:
    row_counts = [count_summary_rows(family, levels) for family in data.structure.families]
    return np.full((max(row_counts), len(row_counts), *data.dimensions.shape), np.nan)


def _write_summaries(
    data: ModelData,
    vector: np.ndarray,
    levels: np.ndarray,
    options: SamplingOptions,
    out: np.ndarray,
) -> int:
    """Write into `out` (rows, layers, *data); return the number of sites left undefined."""
    data.admissible_set.check_admissible(vector)
    if data.structure.graph.is_ordered:
        failure_count = 0
        for index, summaries, count in iter_ordered_summaries(data, vector, levels, options):
            out[:, :, *index], failure_count = summaries, failure_count + count
        return failure_count
    layers = data.structure.layers
    outputs = [out[: count_summary_rows(layer.family, levels), i] for i, layer in enumerate(layers)]
    # The result is exact where all neighbors are observed.
    for index, chunk, inner_index in data.iter_time_chunks(halo=(1, 1)):
        theta = compute_natural_parameters(chunk, vector)[:, *inner_index]
        for layer, output in zip(layers, outputs, strict=True):
            mask = ~np.isnan(theta[layer.rows.start])
            summaries = summarize_conditionals(layer.family, theta[layer.rows, mask], levels)
            output[:, *index][:, mask] = summaries

    is_pending, counts = np.isnan(out[0]), data.count_missing()
    if data.likelihood_mask is not None:
        is_pending &= data.likelihood_mask
    if data.excluded_mask is not None:
        is_pending &= ~data.excluded_mask
    for column in data.covariate_columns:
        is_pending &= ~np.isnan(column)
    field_mask = is_pending.any(axis=(0, *range(1 + counts.ndim, is_pending.ndim)))
    for index, chunk, inner_index in data.iter_time_chunks(
        field_mask, counts, draws=options.draws, halo=_get_halo(data)
    ):
        sampler = MissingSiteSampler(MissingSites(chunk), vector, options)
        _, statistics = sampler.draw_sites()
        all_sites = np.arange(chunk.dimensions.size).reshape(chunk.dimensions.shape)[inner_index]
        for layer_index, mask in enumerate(is_pending[:, *index]):
            sites = all_sites[mask]
            summaries = _average_over_draws(sampler, statistics, layer_index, sites, levels)
            outputs[layer_index][:, *index][:, mask] = summaries
    return int(np.count_nonzero(is_pending & np.isnan(out[0])))


def _average_over_draws(
    sampler: MissingSiteSampler,
    statistics: np.ndarray,
    layer_index: int,
    sites: np.ndarray,
    levels: np.ndarray,
) -> np.ndarray:
    """Summarize the distributions at `sites` of one layer, mixed over the missing `statistics`."""
    missing, options = sampler.missing, sampler.options
    layer = missing.structure.layers[layer_index]
    summaries = np.full((count_summary_rows(layer.family, levels), len(sites)), np.nan)
    is_unreliable = np.zeros(len(sites), bool)

    def store_summaries(indices: np.ndarray, theta: np.ndarray, observed: np.ndarray) -> None:
        summaries[:, indices], theta = np.nan, theta[layer.rows]
        if not (is_drawn := ~np.isnan(theta[..., 0]).any(axis=0)).all():
            indices, theta, observed = indices[is_drawn], theta[:, is_drawn], observed[is_drawn]
        if len(indices):
            summaries[:, indices], is_unreliable[indices] = summarize_mixtures(
                layer.family, theta, observed, levels, options.rng
            )

    batch_size = max(_MAX_BATCH_CONDITIONALS // options.draws, 1)
    for start in range(0, len(sites), batch_size):
        batch = sites[start : start + batch_size]
        theta = missing.compute_effect(sampler.vector, batch, statistics)
        theta += sampler.known_theta[:, batch, None]
        store_summaries(start + np.arange(len(batch)), theta, missing.values[layer_index, batch])
    # Sites with unreliable importance weights are held out instead, one color class at a time.
    unreliable = np.flatnonzero(is_unreliable)
    colors = missing.structure.graph.compute_colors(missing.data.dimensions.site_shape).ravel()
    for color_class in group_indices(colors[sites[unreliable] % len(colors)]):
        indices = unreliable[color_class]
        theta = sampler.draw_held_out_theta(layer_index, sites[indices], statistics)
        store_summaries(indices, theta, np.full(len(indices), np.nan))
    return summaries


def _label_summaries(data: ModelData, summaries: np.ndarray, levels: np.ndarray) -> xr.Dataset:
    """Name the rows of (rows, layers, *data); a variable is NaN in a layer that lacks it."""
    dimensions, layers = data.dimensions, data.structure.layers
    attrs = data.variables[0].attrs if len(layers) == 1 else {}
    units = {key: attrs[key] for key in attrs.keys() & {"units"}}
    result, *others = (
        _label_layer(layer.family, summaries[:, index], levels, dimensions.dims, units)
        for index, layer in enumerate(layers)
    )
    if data.declaration.has_named_layers:
        names = xr.Variable("layer", [layer.name for layer in layers])
        result = xr.concat([result, *others], names, data_vars="all", join="outer")
        result = result.transpose(..., "layer", *dimensions.dims)
    return dimensions.input_order.restore_labels(result.assign_coords(dimensions.coords))


def _label_layer(
    family: Family, rows: np.ndarray, levels: np.ndarray, dims: tuple[str, ...], units: dict
) -> xr.Dataset:
    variables: dict[str, tuple] = {"probability_zero": (dims, rows[0])}
    rows = rows[1 : count_summary_rows(family, levels)]
    if family.measurement_scale == "nominal":
        labels = family.support.grid()
        variables["probability"] = (("category", *dims), rows)
        variables["mode"] = (dims, np.where(np.isnan(rows[0]), np.nan, labels[rows.argmax(axis=0)]))
        return xr.Dataset(variables, {"category": labels.astype(int)})
    variables["mean"] = (dims, rows[0], units)
    variables["quantiles"] = (("quantile", *dims), rows[1 : 1 + len(levels)], units)
    if family.measurement_scale == "circular":
        variables["resultant_length"] = (dims, rows[-1])
    return xr.Dataset(variables, {"quantile": levels})
