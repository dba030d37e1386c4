"""Positive values of any distribution, modeled by the bin that contains them."""

# ruff: noqa: D102 - the methods are documented in Family

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import special

from automodels.compiler.noise import Noise
from automodels.exceptions import Argument, InputError
from automodels.families.base import Family
from automodels.families.compiled import draw_categorical, log_sum_exp, select_last
from automodels.families.steps import Steps, are_multiples, infer_step, validate_step
from automodels.families.support import REAL_LINE, Interval, Polyhedron
from automodels.utils.validation import validate_integer, validate_probabilities, validate_range

_MAX_BINS = 32
_TAIL_FRACTION = 0.002
_MIN_VALUES_PER_BIN = 50
# Edges that are evenly spaced in this root have similar interaction strengths in rainfall.
_ROOT = 4
# A value this many times the next smaller one, or the median excess, does not determine a scale.
_OUTLIER_RATIO, _MAX_EXCESS_RATIO = 5, 10


class Binned(Family):
    """Positive values with a free probability for each bin.

    A value is uniform within its bin, and exponential above the last edge. Rounding that moves no
    value across an edge changes no estimate. The statistics are ``1{x > edge}`` for each edge, and
    minus half their sum, with which a template can penalize the difference of neighbours' bins.
    So fix the last entry of alpha. The familiar parameter ``p`` has a first axis over the bins.

    Parameters
    ----------
    edges
        From 1 to 31 increasing positive numbers. Each belongs to the bin below it.
    tail
        The scale of the excess over the last edge; by default that edge.
    step
        The resolution, if the values are recorded in steps. The edges, the data, draws and
        quantiles are then multiples of it.

    Examples
    --------
    >>> family = Binned([0.2, 1.0], step=0.1)
    >>> family.mass([0.1, 0.2, 0.3], family.natural(p=[0.5, 0.4, 0.1])).round(6).tolist()
    [0.25, 0.25, 0.05]
    """

    def __init__(
        self, edges: Sequence[float], tail: float | None = None, step: float | None = None
    ) -> None:
        self.step = None if step is None else validate_step(step)
        self.support = Interval(0) if self.step is None else Steps(0, step=self.step)
        self.edges = _validate_edges(edges, self.support)
        self.tail = float(self.edges[-1] if tail is None else validate_range("tail", tail, 0))
        self._starts = np.append(0, self.edges)
        self._scales = np.append(np.diff(self._starts), self.tail)
        self.pieces = tuple((self._starts + (self.step or self._scales / 2)).tolist())
        self.statistic_names = (*(f"1{{x > {edge:g}}}" for edge in self.edges), "-bin(x)/2")
        above = np.tri(len(self._starts), len(self.edges), -1)
        vertices = np.c_[above, -above.sum(axis=1) / 2]
        self.polyhedron = Polyhedron(vertices, [None] * self.size, [REAL_LINE] * self.size)

    @classmethod
    def for_amounts(cls, amounts: ArrayLike, n_bins: int = 16, step: float | None = None) -> Binned:
        """Choose the edges, the tail and the step for some data.

        The edges are evenly spaced in the fourth root, from the smallest positive value to the
        99.8% quantile. A bin with fewer than 50 values is merged with the next. The edges and the
        tail are robust to outliers and fill values.

        Parameters
        ----------
        amounts
            Of any shape; all are read into memory. Zeros, NaN and masked values are ignored.
        n_bins
            The maximum number of bins, from 2 to 32.
        step
            By default it is inferred from `amounts`; 0 treats them as continuous.
        """
        n_bins = validate_integer("n_bins", n_bins, 2, _MAX_BINS, allow_float=True)
        positive = sort_positive_values(amounts)
        step = (infer_step(positive) if step is None else step) or None
        if step:
            if not are_multiples(positive, validate_step(step)):
                message = t"the amounts are not all multiples of {Argument('step', step)}"
                raise InputError(message, "step_mismatch", step=step)
            positive = np.rint(positive / step) * step
        counts = _count_below_edges(positive, n_bins)
        if not counts:
            raise InputError(
                f"the {len(positive):,} positive amounts cannot be split into two bins of "
                f"{_MIN_VALUES_PER_BIN} or more",
                "insufficient_data",
                value_count=len(positive),
            )
        # An edge midway between two recorded values is robust to their rounding errors.
        edges = (positive[np.subtract(counts, 1)] + positive[counts]) / 2
        edges = Steps(0, step=step).floor_to_count(edges) * step if step else edges
        excesses = positive[counts[-1] :] - edges[-1]
        excess = np.minimum(excesses, _MAX_EXCESS_RATIO * np.median(excesses)).mean()
        tail = max(excess - step / 2, step / 2) if step else excess
        return cls([float(f"{edge:.12g}") for edge in edges], float(f"{tail:.3g}"), step)

    def _compare_to_edges(self, x: Any) -> list[Any]:
        return [x > edge + (self.step or 0) / 2 for edge in self.edges]

    def _get_log_weights(self, theta: Sequence[Any]) -> list[Any]:
        increments = (value - theta[-1] / 2 for value in theta[:-1])
        return list(accumulate(increments, initial=pt.zeros_like(theta[-1])))

    def statistics(self, x: Any) -> list[Any]:
        above = [is_above.astype("float64") for is_above in self._compare_to_edges(x)]
        return [*above, -0.5 * sum(above)]

    def log_base_measure(self, x: Any) -> Any:
        densities, start = 1 / self._scales, self.edges[-1]
        if isinstance(self.support, Steps):
            step = np.float64(self.support.step)
            densities = np.append(step * densities[:-1], -np.expm1(-step / self.tail))
            x, start = self.support.round_to_count(x) * step, start + step
        *inner, last = np.log(densities)
        last = last - (x - start) / np.float64(self.tail)
        return pt.switch(x > 0, select_last(self._compare_to_edges(x), [*inner, last]), -np.inf)

    def log_partition(self, theta: Sequence[Any]) -> Any:
        return log_sum_exp(self._get_log_weights(theta))

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        log_weights = self._get_log_weights(theta)
        bin_value = draw_categorical(log_weights, np.array(self.pieces), noise.uniform())
        are_above, uniform = self._compare_to_edges(bin_value), noise.uniform()
        fraction = pt.switch(are_above[-1], -pt.log(uniform), uniform)
        excess = select_last(are_above, self._scales) * fraction
        if self.step:
            excess = pt.ceil(excess / np.float64(self.step)) * np.float64(self.step)
        return select_last(are_above, self._starts) + excess

    def natural(self, p: ArrayLike) -> np.ndarray:
        log_p = np.log(validate_probabilities("p", p, self.size))
        return self._stack_theta(*np.diff(log_p, axis=0), 0.0)

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        log_weights = np.tensordot(self.polyhedron.vertices, self.check_theta(theta), 1)
        return {"p": special.softmax(log_weights, axis=0)}

    def _compute_probabilities(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability of each bin and that of the bins below it."""
        p = self.familiar(theta)["p"]
        return p, np.insert(p[:-1].cumsum(axis=0), 0, 0, axis=0)

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        if isinstance(self.support, Steps):
            x = self.support.floor_to_count(x) * self.support.step
        bins, probabilities = np.searchsorted(self.edges, x), self._compute_probabilities(theta)
        p, below = (np.take_along_axis(rows, bins[None], 0)[0] for rows in probabilities)
        fraction = (x - self._starts[bins]) / self._scales[bins]
        return below + p * np.where(bins == len(self.edges), -np.expm1(-fraction), fraction)

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        probabilities = self._compute_probabilities(theta)
        bins = (probabilities[1][1:] < q).sum(axis=0)
        p, below = (np.take_along_axis(rows, bins[None], 0)[0] for rows in probabilities)
        fraction = np.clip((q - below) / p, 0, np.nextafter(1, 0))
        is_tail = bins == len(self.edges)
        excess = self._scales[bins] * np.where(is_tail, -np.log1p(-fraction), fraction)
        if self.step:
            excess = np.maximum(np.ceil(excess / self.step - 1e-9), 1) * self.step
        return self._starts[bins] + excess

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        excess = np.append((self._scales[:-1] + (self.step or 0)) / 2, self.tail)
        if self.step:
            excess[-1] = self.step / -np.expm1(-self.step / self.tail)
        return np.tensordot(self._starts + excess, self.familiar(theta)["p"], 1)

    def _estimate_theta(self, means: np.ndarray) -> Any:
        p = -np.diff(means[:-1], axis=0, prepend=1, append=0)
        return [*np.diff(np.log(np.maximum(p, 1e-9)), axis=0), 0.0]


def _validate_edges(argument: Any, support: Interval) -> np.ndarray:
    edges = validate_range("an edge", argument, 0)
    if edges.ndim != 1 or not 0 < len(edges) < _MAX_BINS or (np.diff(edges) <= 0).any():
        message = f"edges is {argument!r}; expected 1 to {_MAX_BINS - 1} increasing values"
        raise InputError(message, "invalid_argument", name="edges", value=argument)
    if isinstance(support, Steps):
        snapped = support.floor_to_count(edges) * support.step
        if (invalid := edges[~np.isclose(edges, snapped, rtol=1e-6, atol=0)]).size:
            message = f"the edge {invalid[0]:g} is not a multiple of {support.step:g}"
            raise InputError(message, "invalid_argument", name="edges", value=invalid[0])
        return snapped
    return edges


def sort_positive_values(data: Any) -> np.ndarray:
    """Return the positive values of `data` in increasing order, without large outliers."""
    try:
        values = np.ma.asarray(data, float).filled(np.nan)
    except TypeError, ValueError:
        message = "the amounts must be plain numbers and NaN, as in read_data(...).data"
        raise InputError(message, "invalid_type", name="amounts") from None
    ordered = np.sort(values[(values > 0) & (values < np.inf)])
    while len(ordered):
        smaller = ordered[: np.searchsorted(ordered, ordered[-1])]
        if not len(smaller) or ordered[-1] < _OUTLIER_RATIO * smaller[-1]:
            break
        ordered = smaller
    return ordered


def _count_below_edges(ordered: np.ndarray, n_bins: int) -> list[int]:
    """Return for each edge how many of the sorted values lie below it."""
    if len(ordered) < 2 * _MIN_VALUES_PER_BIN:
        return []
    tail_count = max(int(_TAIL_FRACTION * len(ordered)), _MIN_VALUES_PER_BIN)
    first, last = ordered[[0, -tail_count - 1]] ** (1 / _ROOT)
    roots = np.linspace(first, last, n_bins)[1:]
    counts = [0]
    for count in np.searchsorted(ordered, roots**_ROOT * (1 + 1e-6), side="right").tolist():
        if min(count - counts[-1], len(ordered) - count) >= _MIN_VALUES_PER_BIN:
            counts.append(count)
    return counts[1:]
