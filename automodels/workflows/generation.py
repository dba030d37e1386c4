"""Writing new fields or series like those of a file."""

import math
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from automodels.checks.generated import compare_generated
from automodels.data.axis_names import TIME
from automodels.data.chunks import split_range
from automodels.exceptions import AutoModelsWarning
from automodels.files.sources import open_source
from automodels.prediction.degeneracy import MAX_CHECKED_SITES, subsample_fields
from automodels.prediction.streaming import iter_series, make_times
from automodels.report.data import fit_source_generator
from automodels.report.generated import label_fields, render_generated
from automodels.results import Fit
from automodels.utils.arguments import reject_arguments
from automodels.utils.reporter import log_info, track_progress
from automodels.utils.validation import validate_integer
from automodels.workflows.arrays import stage_array
from automodels.workflows.options import list_input_paths
from automodels.workflows.saved_fits import is_saved_fit, load_fit, stage_fit

_CHUNK_SIZE = 1 << 22

type Chunks = Iterator[tuple[dict[str, Any], Any]]


def generate_file(
    file: str | Path,
    out: str | Path,
    *,
    shape: tuple[int, int] | None = None,
    draws: int = 1,
    start: Any = None,
    end: Any = None,
    steps: int | None = None,
    temporal: bool | None = None,
    formula: str | None = None,
    save: str | Path | None = None,
    random_seed: Any = 0,
    **options: Any,
) -> Fit:
    """Write new fields or series like those of a file, a few at a time, and return the generator.

    Parameters
    ----------
    file
        A video or a data file, as for ``open_source``, or a fit that was saved.
    out
        A ``.nc``, ``.npy`` or ``.png`` file, or a directory for ``generated.nc`` and an image.
    shape
        The rows and columns of the new maps; by default those of the data.
    draws
        The number of independent fields or series, along a dimension ``draw``.
    start, end, steps
        The first time of a series, and either its last time or its length. By default it follows
        the data and is as long. An ``end`` such as ``"2059"`` includes that whole year.
    temporal
        Whether each field depends on the ones before it. By default it does if one of ``start``,
        ``end`` and ``steps`` is set, and in a series at scattered sites.
    formula
        As for ``fit_generator``.
    save
        A file to save the generator in, which later calls take as ``file`` or as ``load``.
    random_seed
        An integer or a Generator.
    **options
        Those of ``open_source``.
    """
    draws, rng = validate_integer("draws", draws, 1), np.random.default_rng(random_seed)
    period, input_paths = (
        {"start": start, "end": end, "steps": steps},
        list_input_paths(file, options),
    )
    if temporal is False:
        reject_arguments("the fields are independent", **period)
    with (
        stage_array(out, "generated", input_paths) as output,
        stage_fit(save, input_paths, output.destinations) as save_fit,
    ):
        if is_saved_fit(file):
            reject_arguments("the fit was saved", temporal=temporal, formula=formula, **options)
            fit = load_fit(file)
        else:
            if not isinstance(options.get("neighbors"), str | Path):
                reject_arguments("the generator selects them", neighbors=options.get("neighbors"))
            source = open_source(file, **options)
            if source.graph is not None:
                reject_arguments("the sites lie on a graph", shape=shape)
            if temporal is None and any(value is not None for value in period.values()):
                temporal = True
            source.load_if_small()
            fit = fit_source_generator(source, temporal, formula)
            _report_errors(fit)
        save_fit(fit)
        data = fit.model_data
        shape = None if shape is None or tuple(shape) == data.dimensions.site_shape else shape
        if data.structure.is_autoregressive:
            times = make_times(data.dimensions, start, end, steps)
            chunks = _iter_series_chunks(fit, shape, draws, times, rng)
        else:
            reject_arguments("the fields of the fit are independent", **period)
            times, chunks = None, _iter_field_chunks(fit, shape, draws, rng)
        with track_progress("Generating"):
            first = next(chunks)
            template = _make_template(fit, first[1], draws, times)
            output.write_values(template, "generated values", chunks=chain([first], chunks))

        def render_image() -> bytes:
            real = label_fields(subsample_fields(data, MAX_CHECKED_SITES))
            return render_generated(real.assign_attrs(template.attrs), first[1], fit.model.graph)[0]

        output.write_image(render_image)
    return fit


def _report_errors(fit: Fit) -> None:
    # With its own seed, the comparison leaves the draws equal to those of the saved generator.
    with track_progress("Comparing replicates with the data"):
        comparison = compare_generated(fit, np.random.default_rng(0))
    if comparison.is_close:
        log_info(comparison.describe_errors())
    else:
        message = f"the generator does not reproduce the data: {comparison.describe_errors()}"
        warnings.warn(AutoModelsWarning(message, "no_matching_model"), stacklevel=3)


def _iter_field_chunks(fit: Fit, shape: Any, draws: int, rng: np.random.Generator) -> Chunks:
    fields = fit.simulate(shape, draws=1, random_seed=rng)
    yield {"draw": slice(0, 1)}, fields
    for part in split_range(range(1, draws), fields.size, _CHUNK_SIZE):
        count = part.stop - part.start
        yield {"draw": part}, fit.simulate(shape, draws=count, random_seed=rng)


def _iter_series_chunks(
    fit: Fit, shape: Any, draws: int, times: xr.DataArray, rng: np.random.Generator
) -> Chunks:
    dimensions = fit.model_data.dimensions
    time_dim = dimensions.input_order.names.get(TIME, TIME)
    chunk_length = _CHUNK_SIZE // math.prod(shape or dimensions.site_shape)
    for draw in range(draws):
        index = {"draw": slice(draw, draw + 1)}
        if not fit.model.graph.is_ordered:
            # The test of degeneracy needs the whole series.
            yield index, fit.simulate(shape, draws=1, times=times, random_seed=rng)
            continue
        for part, fields in iter_series(fit, shape, times, chunk_length, rng):
            yield index | {time_dim: part}, fields.expand_dims("draw")


def _make_template(
    fit: Fit, first: xr.DataArray, draws: int, times: xr.DataArray | None
) -> xr.DataArray:
    """Return an array with the shape and labels of the whole result, which takes no memory."""
    data, sizes, coords = fit.model_data, {**first.sizes, "draw": draws}, dict(first.coords)
    if times is not None:
        time_dim = data.dimensions.input_order.names.get(TIME, TIME)
        sizes[time_dim], coords[time_dim] = len(times), (time_dim, times.data, times.attrs)
    values = np.broadcast_to(first.dtype.type(0), tuple(sizes.values()))
    attrs = data.variables[0].attrs | {"model": fit.method, "synthetic": 1}
    return xr.DataArray(values, coords, tuple(sizes), data.name or "value", attrs)
