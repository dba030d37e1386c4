"""Calibration of the long-run mean of a generator of map series, by simulation.

The likelihood matches the mean one step ahead. In a persistent series, a small bias of each step
accumulates, and an equally small offset of the intercepts removes it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from automodels.data.axis_names import TIME
from automodels.data.model_data import ModelData
from automodels.generators.families import has_indicator
from automodels.prediction.ordered_simulation import draw_ordered_values

_SIMULATED_SITES = 1 << 21
_STEP_RANGE = (72, 1080)
_MAX_FIELD_SITES = 1 << 15
# Fewer fields show the weather of one time, not a climate.
_MIN_FIELD_COUNT = 20
_BATCH_COUNT = 8
_MAX_RUN_COUNT = 3
# Offsets of the log-odds. A larger one than the maximum would bias the forecasts.
_FIRST_OFFSET, _MAX_OFFSET = 0.25, 0.75


def calibrate_intercepts(series: ModelData, vector: np.ndarray) -> np.ndarray:
    """Return the offset of `vector` at which a long run has the non-zero fraction of `series`.

    It acts on the log-odds of the first stage, which the finer stages follow. It is 0 if the
    fractions differ by less than the Monte Carlo error.
    """
    structure: Any = series.structure
    direction, site_count = np.zeros(len(vector)), math.prod(series.dimensions.site_shape)
    has_covariates = not any(np.isnan(column).any() for column in series.covariate_columns)
    if not (has_indicator(structure.family) and has_covariates and site_count <= _MAX_FIELD_SITES):
        return direction
    direction[structure.coefficients.index[: structure.layout.regime_count, 0, 0]] = 1
    values = series.load_values()[0]
    times = np.flatnonzero(~np.isnan(values).all(axis=(1, 2)))
    if len(times) < _MIN_FIELD_COUNT:
        return 0 * direction
    observed, _ = _estimate_log_odds(values[times])
    step_count = np.clip(_SIMULATED_SITES // site_count, *_STEP_RANGE)
    times = times[np.arange(step_count) * len(times) // step_count]
    target = _select_consecutive_times(series, times)

    def measure_error(offset: float) -> tuple[float, float]:
        rng, history = np.random.default_rng(0), values[None, times[:1]]
        drawn = draw_ordered_values(target, vector + offset * direction, 1, rng, history)[0]
        drawn[np.isnan(values[times])] = np.nan
        simulated, standard_error = _estimate_log_odds(drawn[step_count // (_BATCH_COUNT + 1) :])
        return simulated - observed, standard_error

    return _find_root(measure_error) * direction


def _find_root(measure_error: Callable[[float], tuple[float, float]]) -> float:
    """Return the offset at which an increasing, noisy error is 0, by the false position method."""
    # The last (offset, error) with a negative error, and with a positive one.
    bracket: dict[bool, tuple[float, float]] = {}
    offset = 0.0
    for _ in range(_MAX_RUN_COUNT):
        error, standard_error = measure_error(offset)
        if abs(error) <= standard_error:
            break
        bracket[error > 0] = offset, error
        if len(bracket) == 2:
            (lower, lower_error), (upper, upper_error) = bracket[False], bracket[True]
            offset = lower + (upper - lower) * lower_error / (lower_error - upper_error)
        elif abs(offset) < _MAX_OFFSET:
            offset = -math.copysign(_MAX_OFFSET if offset else _FIRST_OFFSET, error)
    return offset


def _estimate_log_odds(values: np.ndarray) -> tuple[float, float]:
    """Return the log-odds of a non-zero among the observed `values`, and its standard error."""
    is_nonzero = values[~np.isnan(values)] != 0
    fraction = (is_nonzero.sum() + 0.5) / (is_nonzero.size + 1)
    means = [batch.mean() for batch in np.array_split(is_nonzero, _BATCH_COUNT)]
    standard_error = np.std(means, ddof=1) / math.sqrt(_BATCH_COUNT)
    return special.logit(fraction), standard_error / (fraction * (1 - fraction))


def _select_consecutive_times(series: ModelData, times: np.ndarray) -> ModelData:
    """Return a series without values or time gaps that has the covariates of `times`."""
    dimensions = replace(
        series.dimensions,
        sizes={**series.dimensions.sizes, TIME: len(times)},
        coords={**series.dimensions.coords, TIME: np.arange(len(times))},
    )
    covariates = series.covariates and series.covariates.map_columns(lambda column: column[times])
    return ModelData(series.declaration, dimensions, series.structure, covariates=covariates)
