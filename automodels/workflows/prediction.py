"""Predicting the sites of a data file, new sites, and the times after its last."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from automodels.data.chunks import split_range
from automodels.exceptions import Argument, InputError
from automodels.files.sources import Source
from automodels.files.targets import make_grid_targets, read_targets
from automodels.files.writers import NetCDFWriter, open_netcdf_like
from automodels.prediction.predict import DEFAULT_QUANTILES, iter_predictions
from automodels.utils.arguments import reject_arguments
from automodels.utils.reporter import log_info, track_progress
from automodels.workflows.predictors import Predictor, open_predictor

# A larger component of missing sites depends little on the data, and its chain converges slowly.
_MAX_COMPONENT_SIZE = 400
_CHUNK_SIZE = 1 << 21
_LONG_NAMES = {
    "probability_zero": "probability of exactly 0",
    "mean": "predictive mean",
    "quantiles": "predictive quantiles",
}
_LAG_MESSAGE = "Each site depends on itself and its neighbours one time step earlier."


def predict_file(
    file: str | Path,
    out: str | Path,
    *,
    at: str | Path | None = None,
    grid: tuple[int, int] | None = None,
    quantiles: Sequence[float] = DEFAULT_QUANTILES,
    random_seed: Any = 0,
    **options: Any,
) -> None:
    """Write the probability of zero, mean and quantiles at each site given the rest, or new ones.

    Parameters
    ----------
    file, out, **options
        As for `fill_file`.
    at
        A table of new sites, or a NetCDF file of sites or of a grid, with their positions and any
        covariates. The data must lie at scattered sites.
    grid
        The rows and columns of a grid of new sites that spans the data's sites.
    quantiles, random_seed
        As for ``Fit.predict``.
    """
    if at is not None:
        reject_arguments(t"{Argument('at')} is set too", grid=grid)
    with open_predictor(file, out, options, at) as (predictor, path):
        if at is None and grid is None:
            _write_observed_sites(predictor, path, quantiles, random_seed)
        else:
            _write_new_sites(predictor, path, at, grid, quantiles)
    log_info(f"Wrote {out}: {', '.join(_LONG_NAMES)}, from the observed sites.")


def _write_observed_sites(
    predictor: Predictor, path: Path, quantiles: Sequence[float], random_seed: Any
) -> None:
    source, selected_fit = predictor.source, predictor.find_fit(predictor.options.previous)
    fit = selected_fit or predictor.fit_model(predictor.selected.model)
    if fit.model_data.structure.is_autoregressive and not fit.model.graph.is_ordered:
        source.log_choice(_LAG_MESSAGE)
    chunks = iter_predictions(
        fit,
        predictor.data,
        covariates=predictor.get_covariates(fit),
        quantiles=quantiles,
        random_seed=random_seed,
        max_component_size=_MAX_COMPONENT_SIZE,
    )
    site_count = nan_count = 0
    with (
        open_netcdf_like(path, source, source.data, quantiles) as writer,
        track_progress("Predicting", source.data.size) as set_progress,
    ):
        for index, result in chunks:
            _write_summaries(writer, source, index, result)
            nan_count += int(result["mean"].isnull().sum())
            set_progress(site_count := site_count + result["mean"].size)
    if nan_count:
        log_info(
            f"{nan_count:,} sites have no prediction: they are excluded, only conditioned on, or "
            f"in or beside an empty field, a group of over {_MAX_COMPONENT_SIZE} connected missing "
            "sites, or one whose draws are unlike the data. `automodels fill` interpolates there."
        )


def _write_new_sites(
    predictor: Predictor, path: Path, at: Any, grid: Any, quantiles: Sequence[float]
) -> None:
    source, data = predictor.source, predictor.data
    if source.graph is None:
        reject_arguments("the data lies on a lattice, not at scattered sites", at=at, grid=grid)
    reason = "new sites are predicted by the generator"
    reject_arguments(reason, **predictor.options.get_named_options())
    targets = make_grid_targets(source, grid) if at is None else read_targets(Path(at), source)
    predictor.requires_generator = True
    fit: Any = predictor.find_fit(predictor.options.previous)
    site_sizes, batch_dims = dict(targets.sizes), data.dims[:-1]
    table = (
        targets.to_dataframe(list(site_sizes)).reset_index().drop(columns="site", errors="ignore")
    )
    sizes = {dim: data.sizes[dim] for dim in batch_dims} | site_sizes
    coords = {**data.isel(site=0, drop=True).coords, **targets.coords}
    template = xr.DataArray(np.broadcast_to(0, tuple(sizes.values())), coords, tuple(sizes))
    output = Source(template.assign_attrs(data.attrs), targets, choices=source.choices)
    parts = split_range(range(len(data)), math.prod(template.shape[1:]), _CHUNK_SIZE)
    with (
        open_netcdf_like(path, output, template, quantiles) as writer,
        track_progress("Predicting", len(data) if batch_dims else None) as set_progress,
    ):
        for index in ({batch_dims[0]: part} for part in parts) if batch_dims else [{}]:
            covariates = predictor.get_covariates(fit)
            covariates = covariates and covariates.isel(index, missing_dims="ignore")
            result = fit.predict(
                data.isel(index), covariates=covariates, coordinates=table, quantiles=quantiles
            )
            arrays = {
                name: result[name].variable.unstack(site=site_sizes)
                if len(site_sizes) > 1
                else result[name].variable
                for name in _LONG_NAMES
            }
            _write_summaries(writer, output, index, arrays)
            set_progress(max((part.stop for part in index.values()), default=0))
    log_info(f"The predictions are at {len(table):,} new sites.")


def forecast_file(
    file: str | Path,
    out: str | Path,
    *,
    steps: int = 1,
    quantiles: Sequence[float] = DEFAULT_QUANTILES,
    draws: int = 200,
    random_seed: Any = 0,
    **options: Any,
) -> None:
    """Write the probability of zero, the mean and quantiles at the times after a file's last.

    Parameters
    ----------
    file, out, **options
        As for `fill_file`.
    steps, draws, random_seed
        As for ``Fit.forecast``.
    quantiles
        The probabilities of the quantiles.
    """
    if not all(0 <= level <= 1 for level in quantiles):
        message = f"quantiles={quantiles!r}, but each must lie between 0 and 1"
        raise InputError(message, "invalid_argument", name="quantiles", value=quantiles)
    with open_predictor(file, out, options) as (predictor, path):
        source = predictor.source
        if predictor.time_count < 2:
            message = f"a forecast needs several time steps; {source.name} has one"
            raise InputError(message, "single_time_step")
        if (fit := predictor.find_fit(temporal=True, is_simulated=True)) is None:
            source.log_choice(_LAG_MESSAGE)
            fit = predictor.fit_model(predictor.selected.add_lagged_terms())
        with track_progress("Forecasting"):
            fields = fit.forecast(steps, data=predictor.data, draws=draws, random_seed=random_seed)
            result = xr.Dataset({"mean": (mean := fields.mean("draw"))})
            result["probability_zero"] = (fields == 0).mean("draw").where(mean.notnull())
            result["quantiles"] = fields.quantile(
                list(quantiles), "draw", method="inverted_cdf", skipna=False
            )
        with open_netcdf_like(path, source, result["mean"], quantiles) as writer:
            _write_summaries(writer, source, {}, result)
    log_info(
        f"Wrote {out}: {', '.join(_LONG_NAMES)}, from {draws} draws of the next {steps} time "
        f"step{'s' * (steps > 1)}."
    )


def _write_summaries(
    writer: NetCDFWriter, source: Source, index: Mapping[Any, Any], result: Any
) -> None:
    for name, long_name in _LONG_NAMES.items():
        attrs = {"long_name": long_name}
        if "units" in source.data.attrs and name != "probability_zero":
            attrs["units"] = source.data.attrs["units"]
        chunk = xr.Variable(result[name].dims, result[name].data.astype("f4"), attrs)
        writer.write_chunk(name, chunk, index)
