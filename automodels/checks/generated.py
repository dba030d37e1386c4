"""The errors of a generator: summaries of its data beside those of replicates of that data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from automodels.checks.summary_statistics import (
    MAGNITUDE_TOLERANCE,
    MEDIAN_MAGNITUDE,
    TOLERANCE,
    ZERO_FRACTION,
)
from automodels.data.model_data import ModelData
from automodels.graphs.distance import embed_points
from automodels.prediction.degeneracy import MAX_CHECKED_SITES, subsample_fields
from automodels.prediction.fitted import FittedModel
from automodels.prediction.simulate import draw_replicates

_FRACTION_TOLERANCE, _CORRELATION_TOLERANCE = 0.05, 0.1
# Relative to the standard deviation, for values without an atom, whose origin is arbitrary.
_LOCATION_TOLERANCE = 0.25
_LATTICE_LAGS, _NEIGHBOR_RANKS, _TIME_LAGS = (1, 4, 10), (1, 4, 16), (1, 2, 5)
_SIMULATED_SITES, _MIN_REPLICATES, _MAX_REPLICATES = 1 << 22, 4, 30
# A tolerance is at least this many standard deviations of the replicates.
_SPREAD_FACTOR = 3


class Comparison(NamedTuple):
    """The result of `compare_generated`.

    Attributes
    ----------
    table
        The columns ``data``, ``simulated`` (the mean of the replicates) and ``tolerance``.
    observed, generated
        The fields that were compared, and the first replicate of them.
    """

    table: pd.DataFrame
    observed: ModelData
    generated: ModelData

    @property
    def misfits(self) -> pd.Series:
        """The error of each summary in units of its tolerance, the largest first."""
        errors = (self.table["simulated"] - self.table["data"]).abs() / self.table["tolerance"]
        return errors.fillna(np.inf).sort_values(ascending=False, kind="stable")

    @property
    def is_close(self) -> bool:
        """Whether every summary is within its tolerance."""
        return bool(self.misfits.iloc[0] <= 1)

    def describe_errors(self) -> str:
        """Return a sentence with the largest errors."""
        misfits, failure_count = self.misfits, int((self.misfits > 1).sum())
        rows = self.table.loc[misfits.index[: min(max(failure_count, 1), 3)]].itertuples()
        details = "; ".join(
            f"{name} {simulated:.3g} against {data:.3g} (tolerance {tolerance:.2g})"
            for name, data, simulated, tolerance in rows
        )
        return (
            f"{len(misfits) - failure_count} of {len(misfits)} summaries are within their "
            f"tolerance. The worst, generated against real: {details}."
        )


def compare_generated(fit: FittedModel, rng: np.random.Generator) -> Comparison:
    """Compare the data of an ordered fit, or a sample of its fields, with replicates of it."""
    sample = subsample_fields(fit.model_data, MAX_CHECKED_SITES)
    sample = sample.with_values(values := sample.load_values())
    summarizer = _Summarizer(sample, values[0])
    count = int(np.clip(_SIMULATED_SITES // values.size, _MIN_REPLICATES, _MAX_REPLICATES))
    fields = draw_replicates(sample, fit.vector, count, None, rng)
    observed = summarizer.summarize_fields(values[0]).dropna()
    replicates = pd.DataFrame([summarizer.summarize_fields(replicate[0]) for replicate in fields])
    tolerances = pd.Series(
        {name: summarizer.get_tolerance(name, x) for name, x in observed.items()}
    )
    columns = {
        "data": observed,
        "simulated": replicates.mean(),
        "tolerance": np.fmax(tolerances, _SPREAD_FACTOR * replicates.std()[observed.index]),
    }
    table = pd.DataFrame(columns, observed.index)
    return Comparison(table, sample, sample.with_values(fields[0].copy()))


class _Summarizer:
    """The summaries that suit the graph and the support of some observed values."""

    def __init__(self, data: ModelData, values: np.ndarray) -> None:
        self._pairs = dict(_iter_pair_indices(data))
        self._site_axes = tuple(range(-len(data.dimensions.site_dims), 0))
        family, values = data.structure.families[0], values[~np.isnan(values)]
        self._has_zeros = bool((family.atoms or family.is_discrete) and (values == 0).any())
        self._is_binary, self._std = np.isin(values, (0, 1)).all(), values.std()
        self._levels = {"1% quantile": 0.01, "median": 0.5, "99% quantile": 0.99}
        if self._has_zeros:
            self._levels = {MEDIAN_MAGNITUDE: 0.5, "90% magnitude": 0.9, "99% magnitude": 0.99}

    def get_tolerance(self, name: Any, observed: float) -> float:
        if name.endswith(("horizontal]", "vertical]", "diagonal]")):
            return TOLERANCE
        if name not in self._levels:
            return _FRACTION_TOLERANCE if name.startswith("share") else _CORRELATION_TOLERANCE
        if self._has_zeros:
            return MAGNITUDE_TOLERANCE * observed
        return _LOCATION_TOLERANCE * self._std

    def summarize_fields(self, values: np.ndarray) -> pd.Series:
        is_observed, summaries, features = ~np.isnan(values), {}, {}
        selected = values[is_observed]
        if self._has_zeros:
            features["correlation"] = is_nonzero = abs(values) > 0
            summaries = self._summarize_zeros(is_nonzero, is_observed)
            selected = abs(selected[selected != 0])
        if not self._is_binary:
            # The cube root keeps a few extreme values from determining a correlation.
            features["root correlation"] = np.cbrt(values)
            if len(selected):
                quantiles = np.quantile(selected, list(self._levels.values()))
                summaries |= dict(zip(self._levels, quantiles, strict=True))
        for prefix, feature in features.items():
            centered = np.where(is_observed, feature - feature[is_observed].mean(), 0)
            for name, pair in self._pairs.items():
                summaries[f"{prefix}[{name}]"] = _correlate_pairs(centered, is_observed, *pair)
        return pd.Series(summaries, dtype=float)

    def _summarize_zeros(self, is_nonzero: np.ndarray, is_observed: np.ndarray) -> dict[str, float]:
        totals, counts = (np.ravel(mask.sum(self._site_axes)) for mask in (is_nonzero, is_observed))
        totals, counts, mean = totals[counts > 0], counts[counts > 0], totals.sum() / counts.sum()
        summaries = {ZERO_FRACTION: 1 - mean}
        if len(counts) > 1 and 0 < mean < 1:
            variance = np.average((totals / counts - mean) ** 2, weights=counts)
            summaries["variance between maps"] = variance / (mean * (1 - mean))
            if len(self._site_axes) == 1:
                summaries["share of fields without a non-zero value"] = np.mean(totals == 0)
        return summaries


def _iter_pair_indices(data: ModelData) -> Iterator[tuple[str, tuple[tuple, tuple]]]:
    """Yield the name of each lag, and the indices of the first and second values of its pairs."""
    graph: Any = data.structure.graph
    site_ndim = len(data.dimensions.site_dims)

    def shift_axis(trailing_count: int, lag: int) -> tuple[tuple, tuple]:
        trailing = (slice(None),) * trailing_count
        return (..., slice(lag, None), *trailing), (..., slice(-lag), *trailing)

    if graph.is_grid:
        for lag in _LATTICE_LAGS:
            yield "horizontal" if lag == 1 else f"{lag} across", shift_axis(0, lag)
            yield "vertical" if lag == 1 else f"{lag} down", shift_axis(1, lag)
        yield "diagonal", (np.s_[..., 1:, 1:], np.s_[..., :-1, :-1])
        yield "antidiagonal", (np.s_[..., 1:, :-1], np.s_[..., :-1, 1:])
    else:
        points = embed_points(graph.coordinates, graph.lonlat)
        for rank in (rank for rank in _NEIGHBOR_RANKS if rank < len(points)):
            neighbors = KDTree(points).query(points, [rank + 1])[1][:, 0]
            yield "nearest site" if rank == 1 else f"{rank}th nearest", ((...,), (..., neighbors))
    if data.structure.is_autoregressive:
        for lag in _TIME_LAGS:
            yield f"{lag} step{'s' * (lag > 1)} later", shift_axis(site_ndim, lag)


def _correlate_pairs(
    centered: np.ndarray, is_observed: np.ndarray, first: tuple, second: tuple
) -> float:
    """Return the correlation of the observed pairs; `centered` is 0 at missing sites."""
    is_complete = is_observed[first] & is_observed[second]
    if (count := np.count_nonzero(is_complete)) < 2:
        return np.nan
    x, y = centered[first] * is_complete, centered[second] * is_complete
    sums = np.array([x.sum(), y.sum()])
    products = np.array([[np.vdot(x, x), np.vdot(x, y)], [0, np.vdot(y, y)]])
    covariance = products - np.outer(sums, sums) / count
    norm = np.sqrt(max(covariance[0, 0] * covariance[1, 1], 0))
    return covariance[0, 1] / norm if norm else np.nan
