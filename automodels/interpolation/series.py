"""Dependence in time: first-order autoregressions on series with gaps."""

import numpy as np

from automodels.utils.kernel_cache import jit_with_cache

_MAX_AUTOCORRELATION = 0.99


def shift_series(series: np.ndarray, times: np.ndarray, lag: int) -> np.ndarray:
    """Return the values `lag` time steps earlier along the last axis, or else NaN."""
    return np.where(times - np.roll(times, lag) == lag, np.roll(series, lag, axis=-1), np.nan)


def estimate_autocorrelation(series: np.ndarray, times: np.ndarray) -> float:
    """Return the non-negative correlation at lag 1, pooled over `series` with mean 0."""
    previous = shift_series(series, times, 1)
    mask = ~np.isnan(series + previous)
    first, second = series[mask], previous[mask]
    variance = (first @ first + second @ second) / 2
    return float(np.clip(first @ second / (variance or 1), 0, _MAX_AUTOCORRELATION))


def interpolate_series(
    series: np.ndarray, times: np.ndarray, autocorrelation: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's mean and relative standard deviation, given the others of its series."""
    size, is_observed = len(times), ~np.isnan(series)
    neighbors = []
    for step in (1, -1):
        indices = np.maximum.accumulate(np.where(is_observed[..., ::step], np.arange(size), -1), -1)
        indices = np.insert(indices[..., :-1], 0, -1, axis=-1)
        lags = np.abs(times[::step] - times[::step][indices])
        values = np.take_along_axis(np.nan_to_num(series[..., ::step]), indices, -1)
        neighbors.append(
            (values[..., ::step], ((indices >= 0) * autocorrelation**lags)[..., ::step])
        )
    (before, a), (after, b) = neighbors
    determinant = 1 - (a * b) ** 2
    means = (a * (1 - b**2) * before + b * (1 - a**2) * after) / determinant
    return means, np.sqrt((1 - a**2) * (1 - b**2) / determinant)


@jit_with_cache(nogil=True)
def correlate_scores(scores: np.ndarray, correlations: np.ndarray) -> None:
    """Give each row of independent standard normal `scores` a correlation with the row before."""
    for row in range(1, len(scores)):
        innovation_std = np.sqrt(1 - correlations[row] ** 2)
        for column in range(scores.shape[1]):
            scores[row, column] *= innovation_std
            scores[row, column] += correlations[row] * scores[row - 1, column]
