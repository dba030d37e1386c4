"""The values that were not observed: ``impute``, ``fill`` and ``forecast``."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from automodels.data.axis_names import TIME
from automodels.data.dimensions import Dimensions, Index
from automodels.data.model_data import ModelData
from automodels.data.simulation_data import prepare_forecast_data
from automodels.exceptions import Argument, AutoModelsWarning, InputError, Message
from automodels.prediction import gauges
from automodels.prediction.fitted import FittedModel, explain_failure, replace_fit_data
from automodels.prediction.interpolation import copy_nearest_values, interpolate_values
from automodels.prediction.matching import reduce_draws
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.prediction.missing_sites import MissingSites
from automodels.prediction.ordered_forecast import draw_ordered_future
from automodels.prediction.ordered_imputation import iter_ordered_fills
from automodels.prediction.simulate import (
    Fields,
    draw_completions,
    draw_future,
    label_layers,
    prepend_dims,
)
from automodels.prediction.temporal_smoothing import draw_missing_values
from automodels.utils.validation import validate_choice, validate_integer, validate_size

DEFAULT_DEPTH = 6
DEFAULT_DRAWS = 100
MAX_DRAWN_VALUES = 1 << 28
EMPTY_FIELD_HINT = (
    "a field without observations can only be filled from other times: call fill() on a fit with "
    "interactions in time, such as rainfall(time='both') on a lattice, or elsewhere "
    "rainfall(time='past') or another model with previous="
)
_COVARIATE_HINT = (
    "a site with neither a value nor a covariate cannot be drawn, nor can the sites that depend on "
    "it: supply the covariate, or fit with outside= set at such sites"
)


def impute_missing(
    fit: FittedModel, data: Any, covariates: Any, posterior: Any, options: SamplingOptions
) -> Fields:
    """Implement ``Fit.impute``."""
    options = options._replace(check_components=fit.degeneracy_test.check_components)
    model_data = gauges.read_fit_data(fit, data, covariates)
    vectors = _draw_vectors(fit, posterior, options)
    dimensions = _validate_request(model_data, vectors, options)
    if posterior is None and gauges.is_site_generator(fit):
        values = gauges.draw_completions(fit, model_data, options)[None]
    else:
        _warn_if_field_is_empty(model_data)
        with explain_failure(fit, options.sweeps):
            values = draw_completions(model_data, vectors, options)
    if hints := list_covariate_hints(model_data):
        _warn_if_missing(model_data.with_values(values[:, 0]), hints)
    return _label_like(model_data, dimensions, values)


def forecast_fields(
    fit: FittedModel,
    steps: int,
    data: Any,
    covariates: Any,
    posterior: Any,
    options: SamplingOptions,
) -> Fields:
    """Implement ``Fit.forecast``."""
    history = fit.model_data if data is None else replace_fit_data(fit, data, covariates)
    vectors, degeneracy_test = _draw_vectors(fit, posterior, options), fit.degeneracy_test
    if not history.structure.is_autoregressive:
        raise InputError(
            "a forecast needs a model with previous= or previous_neighbors=, such as "
            "rainfall(time='past')",
            "unsupported_model",
        )
    future = prepare_forecast_data(history, steps, covariates)
    dimensions = _validate_request(future, vectors, options)
    if history.structure.graph.is_ordered:
        values = draw_ordered_future(history, future, vectors, options)
        return _label_like(history, dimensions, values[None])
    with explain_failure(fit, options.sweeps, history if posterior is None else None):
        values, last_field = draw_future(history, future, vectors, options)
        degeneracy_test.check_series(values, last_field)
    return _label_like(history, dimensions, values)


def fill_missing(
    fit: FittedModel,
    data: Any,
    covariates: Any,
    statistic: str | None,
    depth: int,
    options: SamplingOptions,
) -> Fields:
    """Implement ``Fit.fill``."""
    model_data = gauges.read_fit_data(fit, data, covariates)
    values, counts = model_data.load_values(), model_data.count_missing()
    for index, filled in _fill_chunks(fit, model_data, statistic, depth, options, counts):
        values[:, *index] = filled
    hints: list[Message] = [f"raise depth={depth} to fill sites farther from every observed site"]
    if model_data.structure.graph.is_ordered:
        hints = []
    elif model_data.structure.is_autoregressive:
        hints.append(t"pass {Argument('sweeps')} to accept draws that did not converge")
    elif TIME in model_data.dimensions.dims and not model_data.time_halo_width:
        hints.append(EMPTY_FIELD_HINT)
    _warn_if_missing(model_data.with_values(values), hints + list_covariate_hints(model_data))
    return _label_like(model_data, model_data.dimensions, values)


def iter_filled(
    fit: FittedModel,
    data: Any = None,
    *,
    covariates: Any = None,
    statistic: str | None = None,
    depth: int = DEFAULT_DEPTH,
    random_seed: Any = None,
    field_mask: xr.Variable,
    missing_counts: xr.Variable,
) -> Iterator[tuple[dict[str, slice | np.ndarray], Fields]]:
    """Yield the index and the result of ``Fit.fill`` for chunks of the fields with missing values.

    `field_mask` selects the fields to fill, and `missing_counts` is ``ModelData.count_missing()``.
    Both, like the index, have the dimension names and the order of the input.
    Values that remain NaN cause no warning.
    """
    model_data = gauges.read_fit_data(fit, data, covariates)
    options = SamplingOptions.from_arguments(DEFAULT_DRAWS, None, random_seed)
    dimensions, shape = model_data.dimensions, model_data.leading_shape
    mask, counts = (
        dimensions.align_input(xr.DataArray(variable), "the mask of fields").reshape(shape)
        for variable in (field_mask, missing_counts)
    )
    for slices, values in _fill_chunks(fit, model_data, statistic, depth, options, counts, mask):
        index = dict(zip(dimensions.dims, slices, strict=False))
        fields = label_layers(model_data, dimensions.select_slices(index), values, {})
        yield dimensions.input_order.restore_index(index), fields


def list_covariate_hints(data: ModelData) -> list[Message]:
    """Return a hint for results that are NaN, if a covariate of `data` is missing anywhere."""
    return [_COVARIATE_HINT] * any(np.isnan(column).any() for column in data.covariate_columns)


def _fill_chunks(
    fit: FittedModel,
    data: ModelData,
    statistic: str | None,
    depth: int,
    options: SamplingOptions,
    missing_counts: np.ndarray,
    field_mask: np.ndarray | np.bool_ = np.True_,
) -> Iterator[tuple[Index, np.ndarray]]:
    """Yield the index and the filled values (layers, ...) of chunks with missing values.

    Sites more than `depth` steps from every observed site stay NaN, since the data say little
    about them. Sites at more than twice that distance are not simulated.
    """
    vector, is_ordered = fit.vector, data.structure.graph.is_ordered
    statistic = ("matched" if is_ordered else "median") if statistic is None else statistic
    validate_choice("statistic", statistic, ("median", "mean", "matched")[: 2 + is_ordered])
    depth, options = validate_integer("depth", depth, 1), options._replace(is_averaged=True)
    data.admissible_set.check_admissible(vector)
    if gauges.is_site_generator(fit):
        values = gauges.fill_values(fit, data, statistic, options)[None]
        is_selected = np.broadcast_to(field_mask, data.leading_shape)[..., None]
        index = tuple(slice(0, size) for size in data.leading_shape)
        yield index, np.where(is_selected, values, data.load_values())
        return
    if is_ordered:
        yield from iter_ordered_fills(data, vector, statistic, options, missing_counts, field_mask)
        return
    for index, chunk, inner_index in data.iter_time_chunks(
        (missing_counts > 0) & field_mask,
        missing_counts,
        draws=options.draws,
        halo=(2 * depth, 2 * depth),
        skipped_mask=(missing_counts > 0) & ~field_mask,
    ):
        distances = _compute_distances(chunk, 2 * depth).ravel()
        missing = MissingSites(chunk, ignored_mask=distances > 2 * depth)
        values, sites = missing.values, missing.sites
        if len(sites):
            drawn = _draw_fills(missing, vector, options)
            layers = zip(data.structure.families, drawn, strict=True)
            estimates = [reduce_draws(family, draws, statistic) for family, draws in layers]
            is_filled = missing.is_missing & (distances[sites] <= depth)
            values[:, sites] = np.where(is_filled, estimates, values[:, sites])
        yield index, values.reshape(-1, *chunk.dimensions.shape)[:, *inner_index]


def _draw_fills(missing: MissingSites, vector: np.ndarray, options: SamplingOptions) -> np.ndarray:
    if not missing.structure.is_autoregressive:
        return interpolate_values(missing, vector, options)
    values = draw_missing_values(missing, vector, options)
    # The model only conditions on a first field, and defines no distribution for it.
    if (is_first := ~missing.has_previous[missing.field_indices]).any():
        values[:, is_first] = copy_nearest_values(missing, options)[:, is_first]
    return values


def _compute_distances(data: ModelData, max_distance: int) -> np.ndarray:
    """Count the steps from every site to the nearest observed one, up to ``max_distance + 1``."""
    structure, dimensions = data.structure, data.dimensions
    distances = np.zeros(dimensions.shape, int)
    if not structure.terms:
        return distances  # Without interactions, the distance does not affect a distribution.
    is_reached = ~np.isnan(data.load_values()).all(axis=0)
    exists = np.True_ if data.excluded_mask is None else ~data.excluded_mask.all(axis=0)
    for _ in range(max_distance + 1):
        if (is_reached | ~exists).all():
            break
        distances += ~is_reached
        dilated = structure.graph.dilate_mask(is_reached)
        if structure.is_autoregressive:
            axis, is_consecutive = dimensions.dims.index(TIME), dimensions.consecutive_mask[1:]
            old, new = np.moveaxis(is_reached, axis, -1), np.moveaxis(dilated, axis, -1)
            new[..., 1:] |= old[..., :-1] & is_consecutive
            new[..., :-1] |= old[..., 1:] & is_consecutive
        is_reached = dilated & exists
    return distances


def _draw_vectors(fit: FittedModel, posterior: Any, options: SamplingOptions) -> np.ndarray:
    """Return the estimate as one row, or one row per draw from `posterior`."""
    if posterior is None:
        return fit.vector[None]
    if isinstance(posterior, xr.DataTree):
        posterior = posterior.children.get("posterior", posterior).to_dataset()
    vectors = fit.model_data.structure.parameters.to_vectors(posterior).values
    vectors = vectors.reshape(-1, vectors.shape[-1])
    return options.rng.choice(vectors, options.draws, replace=options.draws > len(vectors))


def _validate_request(data: ModelData, vectors: np.ndarray, options: SamplingOptions) -> Dimensions:
    """Check the size of the result and the `vectors`, and return the result's dimensions."""
    dimensions = prepend_dims(data.dimensions, options.draws)
    subject, hint = f"{options.draws} draws of these fields have", "request fewer draws or times"
    size = len(data.structure.layers) * dimensions.size
    validate_size(subject, size, MAX_DRAWN_VALUES, "values", hint)
    for vector in vectors:
        data.admissible_set.check_admissible(vector)
    return dimensions


def _label_like(data: ModelData, dimensions: Dimensions, values: np.ndarray) -> Fields:
    """Label values (layers, *dimensions); a single layer takes the name and attributes of `data`.

    Values with exactly the dimensions of the input are also transposed to its order.
    """
    is_single, order = not data.declaration.has_named_layers, dimensions.input_order
    fields = label_layers(data, dimensions, values, data.variables[0].attrs if is_single else {})
    if is_single:
        fields.name = data.name
    input_dims = [order.names.get(dim, dim) for dim in order.dims]
    return fields.transpose(*input_dims) if set(input_dims) == set(fields.dims) else fields


def _warn_if_missing(result: ModelData, hints: list[Message]) -> None:
    if count := int(result.count_missing().sum()):
        message = f"{count:,} missing values remain NaN"
        warnings.warn(
            AutoModelsWarning(message, "values_remain_missing", hints, count=count), stacklevel=4
        )


def _warn_if_field_is_empty(data: ModelData) -> None:
    dimensions = data.dimensions
    if TIME not in dimensions.batch_dims or data.structure.is_autoregressive:
        return
    is_empty = np.isnan(data.load_values()).all(axis=(0, *range(-len(dimensions.site_dims), 0)))
    if is_empty.any() and not is_empty.all():
        position = replace(dimensions, site_dims=()).format_position(np.argwhere(is_empty)[0])
        warnings.warn(f"the draws at {position} use no data; {EMPTY_FIELD_HINT}", stacklevel=4)
