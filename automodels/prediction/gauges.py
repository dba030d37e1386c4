"""Prediction and imputation for a generator on scattered sites."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from automodels.data.axis_names import TIME
from automodels.data.dimensions import Dimensions
from automodels.data.model_data import ModelData, replace_data
from automodels.exceptions import Argument, AutoModelsWarning, InputError
from automodels.graphs import OrderedGraph
from automodels.interpolation import inputs
from automodels.interpolation.interpolator import Interpolator, Prediction
from automodels.interpolation.network import Network, Targets
from automodels.prediction.fitted import FittedModel, replace_fit_data
from automodels.prediction.matching import MIN_GROUP_SIZE, match_distribution
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.utils.validation import validate_memory, validate_size

# A joint draw factorizes the covariance matrix of all sites.
MAX_DRAWN_SITES = 10_000
_MATCHED_QUANTILE_COUNT = 100
_GOLDEN_RATIO = (1 + 5**0.5) / 2

_interpolators: WeakKeyDictionary[FittedModel, dict[Any, Interpolator]] = WeakKeyDictionary()


def is_site_generator(fit: FittedModel) -> bool:
    """Return whether this module implements the conditioning of `fit`."""
    return fit.is_generator and isinstance(fit.model_data.structure.graph, OrderedGraph)


def read_fit_data(fit: FittedModel, data: Any, covariates: Any) -> ModelData:
    """Like `replace_fit_data`, but a site generator's `data` may omit sites and skip times."""
    if not is_site_generator(fit):
        return replace_fit_data(fit, data, covariates)
    fitted, dimensions = fit.model_data, fit.model_data.dimensions
    (dim,), coords = dimensions.site_dims, xr.Dataset(coords=dimensions.coords)
    name = dimensions.input_order.names.get(dim, dim)
    time_name = dimensions.input_order.names.get(TIME, TIME)
    if fitted.structure.is_autoregressive and getattr(data, "dims", ()) == (name,):
        data = data.expand_dims(time_name)
    if isinstance(data, xr.DataArray) and name in data.indexes and dim in coords.indexes:
        labels, known = data.indexes[name], coords.indexes[dim]
        if labels.is_unique and len(labels) < len(known) and labels.isin(known).all():
            sites = coords.drop_dims(dimensions.batch_dims, errors="ignore")
            sites = dimensions.input_order.restore_labels(sites)
            data = data.reindex({name: sites[name].values}).assign_coords(sites.coords)
    try:
        return replace_data(fitted, data, covariates)
    except InputError as error:
        if error.code != "time_step_mismatch" or error.fields["actual"] < error.fields["expected"]:
            raise
    result = replace_data(
        replace(fitted, dimensions=replace(dimensions, time_step=None)), data, covariates
    )
    return replace(result, dimensions=replace(result.dimensions, time_step=dimensions.time_step))


def draw_completions(fit: FittedModel, data: ModelData, options: SamplingOptions) -> np.ndarray:
    """Return copies (draws, *data) with the missing values drawn."""
    interpolator, network = _prepare_interpolation(fit, data)
    mask = _find_existing(data) & ~network.is_observed
    values = _draw_values(interpolator, network, mask, options.draws, options.rng)
    return np.moveaxis(values, -1, 0).reshape(options.draws, *data.dimensions.shape)


def fill_values(
    fit: FittedModel, data: ModelData, statistic: str, options: SamplingOptions
) -> np.ndarray:
    """Return the values (*data) with a point estimate for each missing one."""
    interpolator, network = _prepare_interpolation(fit, data)
    values, mask = network.values.copy(), _find_existing(data) & ~network.is_observed
    if statistic != "matched":
        for prediction in interpolator.iter_predictions(network, network.sites, mask):
            distribution = prediction.distribution
            values[prediction.array_index] = (
                distribution.compute_means()
                if statistic == "mean"
                else distribution.compute_quantiles(np.array([0.5]))[:, 0]
            )
        return values.reshape(data.dimensions.shape)
    # Far from observed times the means hardly differ, so their ranks would give one wet spell.
    is_drawn = mask & ~network.is_observed.any(axis=1, keepdims=True)
    if is_drawn.any():
        is_drawn &= ~interpolator.find_predictable_fields(network)[:, None]
        values = _draw_values(interpolator, network, is_drawn, 1, options.rng)[..., 0]
    mask &= ~is_drawn
    is_long = mask.sum(axis=0) >= MIN_GROUP_SIZE
    for prediction in interpolator.iter_predictions(network, network.sites, mask & is_long):
        _write_matched([prediction], values)
    if short := list(interpolator.iter_predictions(network, network.sites, mask & ~is_long)):
        _write_matched(short, values)
    return values.reshape(data.dimensions.shape)


def summarize_sites(fit: FittedModel, data: ModelData, levels: np.ndarray) -> np.ndarray:
    """Return the leave-one-out summaries (rows, *data), as in ``prediction.mixtures``."""
    inputs.validate_result_size((2 + len(levels)) * data.dimensions.size)
    interpolator, network = _prepare_interpolation(fit, data)
    summaries = _summarize_targets(
        interpolator, network, network.sites, _find_existing(data), levels
    )
    return summaries.reshape(-1, *data.dimensions.shape)


def summarize_new_sites(
    fit: FittedModel, data: ModelData, coordinates: Any, levels: np.ndarray
) -> tuple[Dimensions, np.ndarray]:
    """Return the dimensions and the summaries (rows, *dimensions) at new `coordinates`."""
    targets, dimensions, names = inputs.read_targets(
        fit.model_data, data, coordinates, 2 + len(levels)
    )
    source = data.covariates.source if data.covariates else ()
    if absent := [
        name for name in inputs.list_covariates(data) if name in source and name not in names
    ]:
        message = t"{Argument('coordinates')} lacks the covariates {absent}, which are ignored"
        warnings.warn(AutoModelsWarning(message, "missing_covariate", name=absent[0]), stacklevel=5)
    interpolator, network = _prepare_interpolation(fit, data, names)
    mask = np.broadcast_to(True, (len(network.values), len(targets.sites)))
    summaries = _summarize_targets(interpolator, network, targets, mask, levels)
    return dimensions, summaries.reshape(-1, *dimensions.shape)


def _prepare_interpolation(
    fit: FittedModel, data: ModelData, names: Sequence[str] | None = None
) -> tuple[Interpolator, Network]:
    """Return the interpolator for the covariates `names` and the times of `data`, and its input."""
    data.check_support()
    fitted, cache = fit.model_data, _interpolators.setdefault(fit, {})
    key = (
        tuple(inputs.list_covariates(fitted) if names is None else names),
        inputs.has_consecutive_times(data),
    )
    if key not in cache:
        cache[key] = Interpolator(inputs.build_network(fitted, fitted, *key))
    return cache[key], inputs.build_network(fitted, data, *key)


def _find_existing(data: ModelData) -> np.ndarray:
    """Return the mask (fields, sites) of the sites that are not outside."""
    exists = np.True_ if data.excluded_mask is None else ~data.excluded_mask[0]
    return np.broadcast_to(exists, data.dimensions.shape).reshape(-1, data.dimensions.shape[-1])


def _draw_values(
    interpolator: Interpolator,
    network: Network,
    mask: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    validate_size("a joint draw has", mask.shape[1], MAX_DRAWN_SITES, "sites")
    validate_memory(
        f"{draws} draws", 24 * (draws * mask.size + mask.shape[1] ** 2), "request fewer draws"
    )
    return interpolator.draw_values(network, mask, draws, rng)


def _write_matched(predictions: list[Prediction], values: np.ndarray) -> None:
    parts = []
    for prediction in predictions:
        # Offsets that differ between rows include the far tail in the pooled quantiles.
        offsets = np.arange(1, len(prediction.targets) + 1)[:, None] * _GOLDEN_RATIO % 1
        levels = (np.arange(_MATCHED_QUANTILE_COUNT) + offsets) / _MATCHED_QUANTILE_COUNT
        distribution = prediction.distribution
        parts.append(
            (
                *prediction.array_index,
                distribution.compute_quantiles(levels),
                distribution.compute_means(),
            )
        )
    fields, sites, quantiles, means = map(np.concatenate, zip(*parts, strict=True))
    values[fields, sites] = match_distribution(quantiles, sites, means)


def _summarize_targets(
    interpolator: Interpolator,
    network: Network,
    targets: Targets,
    mask: np.ndarray,
    levels: np.ndarray,
) -> np.ndarray:
    summaries = np.full((2 + len(levels), *mask.shape), np.nan)
    for prediction in interpolator.iter_predictions(network, targets, mask):
        distribution = prediction.distribution
        summaries[:, *prediction.array_index] = np.vstack(
            [
                1 - distribution.nonzero_probabilities,
                distribution.compute_means(),
                distribution.compute_quantiles(levels).T,
            ]
        )
    return summaries
