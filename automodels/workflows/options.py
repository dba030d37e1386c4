"""The options that the workflows share: those of the input and those of the model."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import automodels as am
from automodels.exceptions import Argument, InputError
from automodels.files.sources import Source
from automodels.presets.selection import ModelOptions, SelectedModel, select_model
from automodels.report.data import FieldIndices, subsample_fields
from automodels.utils.arguments import pop_arguments


def pop_model_options(options: dict[str, Any]) -> ModelOptions:
    """Remove the options of the model; ``neighbors`` remains, since the reader needs it too."""
    names = {field.name for field in fields(ModelOptions)} - {"neighbors"}
    return ModelOptions(neighbors=options.get("neighbors"), **pop_arguments(options, names))


def list_input_paths(file: Any, options: Mapping[str, Any], *others: Any) -> list[Path]:
    """Return the files that a workflow reads, and must not overwrite."""
    values = file, options.get("coordinates"), options.get("neighbors"), *others
    return [Path(value) for value in values if isinstance(value, str | PathLike)]


def select_source_model(
    source: Source,
    options: ModelOptions,
    *,
    for_prediction: bool = False,
    max_size: int | None = None,
) -> tuple[SelectedModel, FieldIndices]:
    """Load a small source, and select its model from a subsample; also return its indices."""
    if options.previous and source.data.sizes.get(source.time_dim, 0) < 2:
        message = t"{Argument('previous', True)} needs several time steps; {source.name} has one"
        raise InputError(message, "single_time_step")
    options.make_graph(source.graph)  # Fail before a video is decoded.
    source.load_if_small()
    consecutive = for_prediction or options.previous
    indices = subsample_fields(
        source.data, source.site_ndim, max_size, consecutive=consecutive, time_dim=source.time_dim
    )
    selected = select_model(
        source.data.isel(indices),
        source.graph,
        outside=source.outside,
        for_prediction=for_prediction,
        log=source.log_choice,
        **vars(options),
    )
    return selected, indices


def apply_step_option(options: ModelOptions) -> AbstractContextManager[None]:
    """Return the context in which to fit: ``step=0`` treats rounded values as continuous."""
    return am.allow_rounded_amounts() if options.step == 0 else nullcontext()
