"""Filling the missing values of a data file."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy import ndimage

from automodels.data.model_data import prepare_data
from automodels.data.time_axis import find_time_ranks
from automodels.exceptions import Argument, EstimateError, InputError, Message, format_message
from automodels.families import Normal
from automodels.files.sources import Source, iter_chunk_slices
from automodels.files.writers import NetCDFWriter, open_netcdf_like
from automodels.graphs import Graph, Lattice
from automodels.model import AutoModel
from automodels.prediction.imputation import DEFAULT_DEPTH, iter_filled, list_covariate_hints
from automodels.presets.rainfall import add_time_offsets
from automodels.presets.selection import ModelOptions
from automodels.results import Fit
from automodels.utils.arguments import reject_arguments
from automodels.utils.reporter import get_reporter, log_info, track_progress
from automodels.utils.validation import validate_choice
from automodels.workflows.predictors import Predictor, open_predictor

# With scattered missing values, few sites have a wide neighborhood completely observed.
_MIN_SITES_PER_PARAMETER = 50
_STATISTICS = {
    "matched": "The missing values are ranked by their conditional means, and take the "
    "distribution of their conditional draws, which keeps totals, zeros and extremes.",
    "median": "Each missing value is the median of its conditional draws.",
    "mean": "Each missing value is the mean of its conditional draws.",
}

type Index = Mapping[Any, slice | np.ndarray]
type Statistic = Literal["matched", "median", "mean"] | None


class _Filler:
    """The fitted models that fill the missing values of a source, each with its fields."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, source = predictor, predictor.source
        reason = "the models that use other times are selected automatically"
        reject_arguments(reason, previous=predictor.options.previous or None)
        declaration = AutoModel(Normal(), source.graph or Lattice(), beta=0).declaration
        data = prepare_data(declaration, predictor.data, outside=source.outside)
        counts = data.count_missing()
        self._unobserved_counts = xr.Variable(data.dimensions.dims[: counts.ndim], counts)
        # Rows and columns that the input omits are unobserved too, but are not returned.
        self.missing_counts = self._unobserved_counts - data.count_inserted()
        self.plan = self._fit_models() if self.missing_counts.any() else []

    def iter_chunks(
        self, statistic: Statistic, depth: int, random_seed: Any
    ) -> Iterator[tuple[Index, Any]]:
        """Yield the index and the filled values of each chunk that has missing values."""
        rng = np.random.default_rng(random_seed)
        for fit, field_mask in self.plan:
            yield from iter_filled(
                fit,
                self._predictor.data,
                covariates=self._predictor.get_covariates(fit),
                statistic=statistic,
                depth=depth,
                random_seed=rng,
                field_mask=(self.missing_counts > 0) & field_mask,
                missing_counts=self._unobserved_counts,
            )

    def _fit_models(self) -> list[tuple[Fit, np.ndarray]]:
        predictor, counts, plan = self._predictor, self.missing_counts.values, []
        if fit := predictor.find_fit(temporal=predictor.time_count > 2):
            return [(fit, np.ones(counts.shape, bool))]
        outside = predictor.source.outside
        excluded_count = 0 if outside is None else int(outside.sum())
        site_count = predictor.data.size // counts.size - excluded_count
        is_isolated = is_empty = (counts == site_count) & (predictor.time_count > 1)
        # An autoregressive model is exact between two complete fields, and slow elsewhere.
        if is_empty.any():
            axis = self.missing_counts.get_axis_num(predictor.time_dim)
            ranks = find_time_ranks(predictor.data[predictor.time_dim])
            ordered_counts = counts.take(ranks.argsort(), axis)
            adjacent_counts = ndimage.convolve1d(ordered_counts, [1, 0, 1], axis, mode="nearest")
            is_isolated = is_empty & (adjacent_counts.take(ranks, axis) == 0)
        if counts[~is_isolated].any() and (fit := self._fit_space_time_model()):
            plan, is_empty = [(fit, ~is_isolated)], is_isolated
        elif counts[~is_empty].any():
            plan = [(predictor.fit_model(predictor.selected.model), ~is_empty)]
        if is_empty.any():
            predictor.source.log_choice(
                f"Empty fields ({is_empty.sum():,}) are filled from the times before and after."
            )
            model = predictor.selected.add_lagged_terms().replace(beta=0, centered=False)
            plan.append((predictor.fit_model(model), is_empty))
        return plan

    def _fit_space_time_model(self) -> Fit | None:
        predictor, model = self._predictor, self._predictor.selected.model
        graph, log_choice = model.graph, predictor.source.log_choice
        if predictor.time_count < 3 or not isinstance(graph, Lattice) or graph.boundary == "torus":
            return None
        log_choice("The nine nearest cells of the times before and after are neighbours too.")
        with suppress(EstimateError):
            fit = predictor.fit_model(model.replace(graph=add_time_offsets(graph)))
            if fit.n_sites >= _MIN_SITES_PER_PARAMETER * len(fit.vector):
                return fit
        log_choice("Too few sites have all those neighbours, so each time is filled separately.")
        return None


def fill_data(
    data: xr.DataArray,
    graph: Graph | None = None,
    *,
    covariates: xr.Dataset | None = None,
    outside: xr.DataArray | None = None,
    statistic: Statistic = None,
    depth: int = DEFAULT_DEPTH,
    random_seed: Any = 0,
    **options: Any,
) -> xr.DataArray:
    """Return a copy of the data with its missing values filled by the models of `fill_file`.

    Parameters
    ----------
    data, graph, covariates, outside
        As in the result of ``read_data``. The data must be labelled, so that its time dimension
        can be identified.
    statistic, depth, random_seed
        As for `fill_file`.
    **options
        ``formula``, or other options of ``select_model`` for a named model.
    """
    if not isinstance(data, xr.DataArray):
        message = f"data has type {type(data).__name__}, expected a DataArray"
        raise InputError(message, "invalid_type", name="data")
    source = Source(data, xr.Dataset() if covariates is None else covariates, graph, outside)
    filler = _Filler(Predictor(source, ModelOptions(**options)))
    values = source.data.variable.compute().astype(np.result_type(data.dtype, np.float32))
    for index, filled in filler.iter_chunks(statistic, depth, random_seed):
        values[index] = values[index].fillna(filled.variable)
    return data.copy(data=values.values)


def fill_file(
    file: str | Path,
    out: str | Path,
    *,
    statistic: Statistic = None,
    depth: int = DEFAULT_DEPTH,
    random_seed: Any = 0,
    **options: Any,
) -> None:
    """Fill the missing values of a data file from their neighbours in space and time.

    The model is that of ``fit_generator``, unless an option names an undirected one. Then a series
    on a lattice gets neighbours at the adjacent times, if enough sites have them observed, and
    empty fields are filled by a model with a previous field.

    Parameters
    ----------
    file
        A NetCDF or ``.npy`` file, an image or a table.
    out
        The NetCDF file to write. It has the variable and its flag ``<name>_was_missing``.
    statistic, depth, random_seed
        As for ``Fit.fill``.
    **options
        Those of ``open_source``; ``formula``; ``save``, a file to save the generator in; ``load``,
        a saved fit to use instead; and the other options of ``select_model``.
    """
    validate_choice("statistic", statistic, (*_STATISTICS, None))
    with open_predictor(file, out, options) as (predictor, path):
        source, filler, filled_count = predictor.source, _Filler(predictor), 0
        if filler.plan:
            is_ordered = filler.plan[0][0].model.graph.is_ordered
            source.log_choice(_STATISTICS[statistic or ("matched" if is_ordered else "median")])
        # One complete field rules such sites out, which saves a pass over the file.
        if filler.missing_counts.all() and predictor.time_count > 1:
            _log_unobserved_sites(source)
        with open_netcdf_like(path, source, source.data) as writer, track_progress("Filling"):
            for chunk in iter_chunk_slices(source.data):
                _write_filled(writer, source, {source.data.dims[0]: chunk})
            for index, filled in filler.iter_chunks(statistic, depth, random_seed):
                filled_count += _write_filled(writer, source, index, filled.variable)
    missing_count = int(filler.missing_counts.sum())
    if filled_count < missing_count:
        data = filler.plan[-1][0].model_data
        causes: list[Message] = ["depend on a missing covariate"] * bool(list_covariate_hints(data))
        if not data.structure.graph.is_ordered:
            causes += [t"are more than {Argument('depth', depth)} steps from every observed site"]
            if data.structure.is_autoregressive:
                causes += ["lie in empty fields whose draws did not converge"]
        reasons = ", or ".join(format_message(c, get_reporter().format_argument) for c in causes)
        log_info(
            f"{missing_count - filled_count:,} values stay missing{reasons and ': they '}{reasons}."
        )
    counts = f"{filled_count:,} of {missing_count:,}"
    log_info(f"Wrote {out}, with {counts} missing values filled.")


def _log_unobserved_sites(source: Source) -> None:
    mask = source.find_unobserved_sites()
    if count := int((mask if source.outside is None else mask & ~source.outside).sum()):
        source.log_choice(
            t"Sites that are never observed ({count:,}) are filled too; if they lie outside the "
            t"study area, as a sea does, pass {Argument('empty_outside', True)}."
        )


def _write_filled(
    writer: NetCDFWriter, source: Source, index: Index, filled: xr.Variable | None = None
) -> int:
    """Write the fields at ``index`` and their flags, and return the number of filled values."""
    data, flag_name = source.data, f"{source.data.name}_was_missing"
    observed = data.variable.isel(index).compute()
    values = observed if filled is None else observed.fillna(filled)
    is_filled = observed.isnull() & values.notnull()
    values = values.astype(np.result_type(data.dtype, np.float32))
    writer.write_chunk(str(data.name), xr.Variable(values.dims, values.data, data.attrs), index)
    # Values that an earlier run filled stay flagged.
    input_flags = source.covariates.variables.get(flag_name, xr.Variable((), 0))
    flags = is_filled | (input_flags.isel(index, missing_dims="ignore") == 1)
    attrs = {"long_name": f"1 where {data.name} was missing and has been filled"}
    writer.write_chunk(flag_name, xr.Variable(flags.dims, flags.values.astype("i1"), attrs), index)
    return int(is_filled.sum())
