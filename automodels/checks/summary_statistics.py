"""Summary statistics of fields, and their comparison between data and replicates."""

import numpy as np
import pandas as pd

from automodels.families import Family
from automodels.graphs import Neighborhood
from automodels.prediction.degeneracy import ZERO_FRACTION as ZERO_FRACTION
from automodels.prediction.degeneracy import list_moments

MAX_DIRECTIONS = 4
TOLERANCE = 0.06
MAGNITUDE_TOLERANCE = 0.15
MEDIAN_MAGNITUDE, MEAN_DEVIATION = "median magnitude", "mean absolute deviation"


def compute_summary_statistics(
    values: np.ndarray, family: Family, graph: Neighborhood
) -> dict[str, float]:
    """Summarize fields (..., *sites), ignoring NaN.

    The statistics are the fraction of zeros, the median magnitude of the other values, the mean
    absolute deviation if the family has no atoms, and the correlation between neighbors in the
    first `MAX_DIRECTIONS` directions: of the indicator, if the family has atoms. Labels and angles
    have their moments, and the correlation of their indicators or unit vectors.
    """
    shape = values.shape[values.ndim - len(graph.dims) :]
    flat = values.reshape(-1, int(np.prod(shape)))
    if family.measurement_scale == "linear":
        statistics = _summarize_magnitudes(flat[~np.isnan(flat)], family)
        is_off_atoms = ~np.isin(flat, family.atoms)
        features = [np.where(np.isnan(flat), np.nan, is_off_atoms) if family.atoms else flat]
    else:
        by_name = {moment.name: moment.function(flat) for moment in list_moments(family)}
        statistics = {name: float(np.nanmean(feature)) for name, feature in by_name.items()}
        features = list(by_name.values())
    for direction, (source, target, _) in zip(
        graph.directions[:MAX_DIRECTIONS], graph.list_edges(shape), strict=False
    ):
        sums = sum(_sum_products(feature[:, source], feature[:, target]) for feature in features)
        covariance, *variances = np.asarray(sums)
        norm = np.sqrt(np.prod(variances))
        statistics[f"correlation[{direction}]"] = float(covariance / norm) if norm else 0.0
    return statistics


def compare_statistics(
    observed: dict[str, float], simulated: list[dict[str, float]]
) -> pd.DataFrame:
    """Tabulate the statistics of the data and of replicates, with a column ``close``.

    A statistic is close if it differs by at most `TOLERANCE` (`MAGNITUDE_TOLERANCE`, relatively,
    if it has units), or by at most three standard deviations of the replicates.
    """
    replicates = pd.DataFrame(simulated)
    table = pd.DataFrame(
        {"data": pd.Series(observed), "simulated": replicates.mean(), "spread": replicates.std()}
    )
    is_relative = table.index.str.endswith((MEDIAN_MAGNITUDE, MEAN_DEVIATION, "mean"))
    tolerance = np.where(is_relative, MAGNITUDE_TOLERANCE * table["data"].abs(), TOLERANCE)
    difference = (table["simulated"] - table["data"]).abs()
    return table.assign(close=difference <= np.fmax(tolerance, 3 * table["spread"]))


def _summarize_magnitudes(values: np.ndarray, family: Family) -> dict[str, float]:
    statistics = {}
    if family.is_discrete or 0 in family.atoms:
        statistics[ZERO_FRACTION] = float(np.mean(values == 0))
    if family.is_discrete:
        statistics["mean"] = float(values.mean())
    else:
        magnitudes = np.abs(values[~np.isin(values, family.atoms)])
        statistics[MEDIAN_MAGNITUDE] = float(np.median(magnitudes)) if len(magnitudes) else np.nan
    if not family.atoms:
        statistics[MEAN_DEVIATION] = float(np.abs(values - values.mean()).mean())
    return statistics


def _sum_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the centered sum of products, and the two centered sums of squares."""
    is_complete = ~np.isnan(first + second)
    if not is_complete.any():
        return np.zeros(3)
    first, second = (side[is_complete] - side[is_complete].mean() for side in (first, second))
    return np.array([first @ second, first @ first, second @ second])
