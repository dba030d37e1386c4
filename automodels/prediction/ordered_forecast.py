"""Ensemble forecasts of an ordered model."""

from typing import Any

import numpy as np

from automodels.data.axis_names import TIME
from automodels.data.chunks import check_chunk_support
from automodels.data.model_data import ModelData
from automodels.data.ordered_state import stack_history
from automodels.graphs import AdvectedLattice
from automodels.prediction.advection_limit import raise_limit
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.prediction.ordered_simulation import draw_ordered_values
from automodels.prediction.simulate import draw_completions

# The number of times, besides those that the model reads, that help to draw their missing values.
_EXTRA_TIMES = 8


def draw_ordered_future(
    history: ModelData, future: ModelData, vectors: np.ndarray, options: SamplingOptions
) -> np.ndarray:
    """Return fields (draws, *future) after `history`, split among `vectors`."""
    structure: Any = history.structure
    axis, is_consecutive = len(history.dimensions.batch_dims), history.dimensions.consecutive_mask
    start = max(
        np.flatnonzero(~is_consecutive)[-1],
        len(is_consecutive) - structure.history_length - _EXTRA_TIMES,
    )
    recent = history.select_slices({TIME: slice(int(start), None)})
    values = recent.load_values()
    recent = recent.with_values(values)
    _check_history(recent, values)
    is_observed = ~np.isnan(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).all(1)
    observed_count = len(np.trim_zeros(is_observed, "b"))
    velocities = _draw_velocities(structure, _slice_times(values, axis, observed_count), options)
    if structure.graph.skip_missing and observed_count and recent.count_missing().any():
        # Such a model has no conditional for a site with a missing parent.
        values, observed_count = draw_completions(recent, vectors, options)[0], len(is_observed)
    values = _slice_times(values, axis, observed_count)
    values = np.broadcast_to(values, (options.draws, *values.shape[1:]))
    # Empty fields at the end of the history are forecast like the future ones.
    targets = [future]
    if observed_count < len(is_observed):
        targets.insert(0, recent.select_slices({TIME: slice(observed_count, None)}))
    targets = [raise_limit(target, recent) for target in targets]
    count, forecasts = options.draws // len(vectors), []
    for index, vector in enumerate(vectors):
        part = slice(index * count, (index + 1) * count)
        earlier, velocity = values[part], None if velocities is None else velocities[part]
        for target in targets:
            drawn = draw_ordered_values(
                target, vector, count, options.rng, earlier, velocities=velocity
            )
            earlier = earlier if target is targets[-1] else np.concatenate([earlier, drawn], axis)
        forecasts.append(drawn)
    return forecasts[0] if len(forecasts) == 1 else np.concatenate(forecasts)


def _check_history(history: ModelData, values: np.ndarray) -> None:
    """Validate all fields, including the first, which ``ModelData.check_support`` skips."""
    for series in np.ndindex(values.shape[1 : len(history.dimensions.batch_dims)]):
        fields, index = values[:, *series], tuple(slice(i, None) for i in (*series, 0, 0))
        statistics = history.structure.evaluate_statistics(fields)
        check_chunk_support(history, index, fields, statistics, 0)


def _slice_times(values: np.ndarray, axis: int, stop: int) -> np.ndarray:
    return values[(slice(None),) * axis + (slice(stop),)]


def _draw_velocities(
    structure: Any, values: np.ndarray, options: SamplingOptions
) -> np.ndarray | None:
    """Return velocities (draws, *series, 2, rows, columns) after values (1, *data), if advected.

    A member keeps its velocity. To estimate it again from the member's own fields would add the
    error of the estimator at every step.
    """
    if not isinstance(graph := structure.graph, AdvectedLattice):
        return None
    series_shape = values.shape[1:-3]
    estimates = np.empty((*series_shape, 2, *values.shape[-2:]))
    for index in np.ndindex(series_shape):
        fields = values[0][index][-graph.history_length :]
        statistics = structure.family.evaluate_statistics(fields)[structure.source_statistics]
        estimates[index] = graph.estimate_velocity(stack_history(statistics))
    errors = options.rng.normal(size=(options.draws, *series_shape, 2, 1, 1))
    return estimates + graph.velocity_error * errors
