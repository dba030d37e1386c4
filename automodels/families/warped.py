"""The normal family of piecewise-linear normal scores, which fits any marginal distribution."""

# ruff: noqa: D102 - the methods are documented in Family

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import special

from automodels.compiler.noise import Noise
from automodels.exceptions import InputError
from automodels.families.compiled import move_off_bounds, select_last
from automodels.families.gaussian import Normal, _Gaussian
from automodels.families.support import Interval
from automodels.utils.validation import validate_integer, validate_range, validate_size

_MAX_KNOTS = 64  # A kernel has one comparison for each knot.
_MAX_KNOT_SCORE = 3.5
_MIN_TAIL_POWER = 0.05
_TAIL_NODE_COUNT = 48
_NEGLIGIBLE_Z_SCORE = 8.0


class WarpedNormal(_Gaussian):
    """Values x whose score ``y = T(x)`` is normal, for an increasing piecewise-linear T.

    The statistics are (y, -y^2), and the base measure is the derivative of T. Densities, draws,
    quantiles and means are those of x; the familiar parameters ``mu`` and ``sigma`` are those of y.
    `for_values` chooses T from data.

    Parameters
    ----------
    values, scores
        The knots of T: two increasing sequences of the same length, at least 2.
    positive
        If true, x is positive and T is linear in log x between the knots and below them. If false,
        x is any real number and T is linear in x, also beyond the knots.
    tail_power
        Above the last knot of a positive x, T follows the line in ``x ** tail_power`` through the
        last two knots. A smaller power gives a heavier tail.

    Examples
    --------
    >>> family = WarpedNormal(values=[1, 10, 1000], scores=[0, 1, 2])
    >>> family.quantile(0.5, family.natural(mu=1.5, sigma=1)).round(6).item()
    100.0
    """

    statistic_names = ("T(x)", "-T(x)^2")

    def __init__(
        self, values: ArrayLike, scores: ArrayLike, positive: bool = True, tail_power: float = 1 / 3
    ) -> None:
        self.positive, self.score_family = bool(positive), Normal(square_sign=-1)
        self.support = Interval(0) if positive else Interval()
        self.polyhedron = self.score_family.polyhedron
        self.values = _validate_knots("values", values, self.support.lower)
        self.scores = _validate_knots("scores", scores, -math.inf, len(self.values))
        self.tail_power = float(validate_range("tail_power", tail_power, _MIN_TAIL_POWER))
        # Piece k is y = intercepts[k] + slopes[k] * u, where the coordinate u is log x or x.
        self._coordinates = np.log(self.values) if positive else self.values
        _validate_knots("log(values)", self._coordinates, -math.inf)
        self._slopes = np.diff(self.scores) / np.diff(self._coordinates)
        self._intercepts = self.scores[:-1] - self._slopes * self._coordinates[:-1]
        # The tail is y = scores[-1] + tail_slope * ((x / values[-1]) ** tail_power - 1).
        width = self._coordinates[-1] - self._coordinates[-2]
        self._tail_slope = (self.scores[-2] - self.scores[-1]) / np.expm1(-self.tail_power * width)

    @classmethod
    def for_values(
        cls,
        data: ArrayLike,
        knot_count: int = 12,
        positive: bool | None = None,
        tail_power: float = 1 / 3,
    ) -> Self:
        """Return the family under which the scores of `data` are about normal, with variance 1.

        The knots are quantiles at evenly spaced normal scores; tied values have their mid-rank. The
        scores start near 0, so a neighbour on an atom at 0 acts like the smallest value.

        Parameters
        ----------
        data
            Values of any shape. NaN is ignored, and so is 0 if `positive` is true.
        knot_count
            The largest number of knots. Few values, or few distinct ones, get fewer.
        positive
            As in the constructor; by default, whether no value is negative.
        tail_power
            As in the constructor.
        """
        knot_count = validate_integer("knot_count", knot_count, 2, _MAX_KNOTS)
        data = np.asarray(data)
        data = data[np.isfinite(data)]
        positive = not (data < 0).any() if positive is None else positive
        distinct, counts = np.unique(data[data > 0] if positive else data, return_counts=True)
        if len(distinct) < 2:
            message = (
                f"data has {len(distinct)} distinct {'positive' if positive else 'finite'} "
                "values; WarpedNormal needs at least 2"
            )
            raise InputError(message, "insufficient_data", count=len(distinct), minimum=2)
        size = counts.sum()
        mid_ranks = (np.cumsum(counts) - counts / 2) / size
        lowest, highest = special.ndtri(mid_ranks[[0, -1]])
        # About sqrt(size) / 4 values lie beyond each outer knot, so that outliers do not move it.
        limit = min(-special.ndtri(0.25 / math.sqrt(size)), _MAX_KNOT_SCORE)
        knot_count = min(knot_count, len(distinct), 2 + math.isqrt(size) // 4)
        scores = np.linspace(max(lowest, -limit), min(highest, limit), knot_count)
        # Only the two values around each knot are transformed.
        above = np.searchsorted(mid_ranks, special.ndtr(scores)).clip(1, len(distinct) - 1)
        used = np.union1d(above - 1, above)
        coordinates = np.log(distinct[used], dtype=float) if positive else distinct[used]
        knots = np.interp(scores, special.ndtri(mid_ranks[used]), coordinates)
        knots, indices = np.unique(knots, return_index=True)
        scores = scores[indices] - max(lowest, -_MAX_KNOT_SCORE)
        return cls(np.exp(knots) if positive else knots, scores, bool(positive), tail_power)

    def __repr__(self) -> str:
        return (
            f"WarpedNormal(<{len(self.values)} knots from {self.values[0]:.4g} to "
            f"{self.values[-1]:.4g}>{'' if self.positive else ', positive=False'})"
        )

    def _build_warp(self, x: Any) -> tuple[Any, Any]:
        """Return the symbolic T(x) and the logarithm of its derivative."""
        coordinate = pt.log(x) if self.positive else x
        is_above = [coordinate > knot for knot in self._coordinates[1:-1]]
        intercept, slope, log_slope = (
            select_last(is_above, table)
            for table in (self._intercepts, self._slopes, np.log(self._slopes))
        )
        score = intercept + slope * coordinate
        if not self.positive:
            return score, log_slope + pt.zeros_like(score)
        exponent = np.float64(self.tail_power) * (coordinate - self._coordinates[-1])
        tail_score = self.scores[-1] + self._tail_slope * (pt.exp(exponent) - 1)
        tail_log_slope = np.log(self._tail_slope * self.tail_power) + exponent
        is_tail = exponent > 0
        log_derivative = pt.switch(is_tail, tail_log_slope, log_slope) - coordinate
        return pt.switch(is_tail, tail_score, score), log_derivative

    def statistics(self, x: Any) -> list[Any]:
        return super().statistics(self._build_warp(x)[0])

    def log_base_measure(self, x: Any) -> Any:
        return self._build_warp(x)[1]

    def log_partition(self, theta: Sequence[Any]) -> Any:
        return self.score_family.log_partition(theta)

    def infimum(self, weights: Sequence[Any]) -> Any:
        return self.score_family.infimum(weights)

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        return self._build_inverse(self.score_family.draw(theta, noise))

    def _draw_with_statistics(self, theta: Sequence[Any], noise: Noise) -> tuple[Any, list, Any]:
        score, statistics, accepted = self.score_family._draw_with_statistics(theta, noise)
        return move_off_bounds(self, self._build_inverse(score)), statistics, accepted

    def _build_inverse(self, score: Any) -> Any:
        is_above = [score > knot for knot in self.scores[1:-1]]
        offset = select_last(is_above, -self._intercepts / self._slopes)
        coordinate = offset + select_last(is_above, 1 / self._slopes) * score
        if not self.positive:
            return coordinate
        ratio = 1 + (score - self.scores[-1]) * (1 / self._tail_slope)
        exponent = np.float64(1 / self.tail_power)
        # The compiler expands a small integer power into products.
        power = ratio**exponent if exponent in range(9) else pt.exp(exponent * pt.log(ratio))
        return pt.switch(ratio > 1, self.values[-1] * power, pt.exp(coordinate))

    # The knots are constants of a kernel, so NumPy evaluates T without a compilation for each T.

    def _locate_values(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the coordinate (NaN outside the support), the piece and the tail's exponent."""
        x = np.asarray(x, float)
        x = np.where((x > self.support.lower) & (x < np.inf), x, np.nan)
        coordinate = np.log(x) if self.positive else x
        excess = coordinate - self._coordinates[-1] if self.positive else 0 * x
        pieces = np.searchsorted(self._coordinates[1:-1], coordinate)
        return coordinate, pieces, self.tail_power * np.maximum(excess, 0)

    def to_scores(self, x: ArrayLike) -> np.ndarray:
        """Return T(x), NaN outside the support."""
        coordinate, pieces, exponent = self._locate_values(x)
        tail = self.scores[-1] + self._tail_slope * np.expm1(exponent)
        body = self._intercepts[pieces] + self._slopes[pieces] * coordinate
        return np.where(exponent > 0, tail, body)

    def from_scores(self, scores: ArrayLike) -> np.ndarray:
        """Return the x with ``T(x) = scores``."""
        scores = np.asarray(scores, float)
        pieces = np.searchsorted(self.scores[1:-1], scores)
        coordinate = (scores - self._intercepts[pieces]) / self._slopes[pieces]
        if not self.positive:
            return coordinate
        x = np.asarray(np.exp(np.minimum(coordinate, self._coordinates[-1])))
        is_tail = scores > self.scores[-1]
        x[is_tail] = self._invert_tail(scores[is_tail])
        return x

    def _invert_tail(self, scores: np.ndarray) -> np.ndarray:
        ratio = 1 + (scores - self.scores[-1]) / self._tail_slope
        return self.values[-1] * ratio ** (1 / self.tail_power)

    def evaluate_statistics(self, x: ArrayLike) -> np.ndarray:
        return np.array(super().statistics(self.to_scores(x)))

    def evaluate_base_measure(self, x: ArrayLike) -> np.ndarray:
        coordinate, pieces, exponent = self._locate_values(x)
        log_slope = np.log(self._slopes)[pieces] + exponent
        if not self.positive:
            return log_slope
        tail_log_slope = np.log(self._tail_slope * self.tail_power) + exponent
        return np.where(exponent > 0, tail_log_slope, log_slope) - coordinate

    def cumulants(self, theta: ArrayLike, order: int = 2) -> tuple[np.ndarray, ...]:
        return self.score_family.cumulants(self._to_theta_array(theta), order)

    def logp(self, x: ArrayLike, theta: ArrayLike) -> np.ndarray:
        measure = self.evaluate_base_measure(x)
        value = self.score_family.logp(self.to_scores(x), self.check_theta(theta)) + measure
        return np.where(np.isnan(measure) & ~np.isnan(x), -np.inf, value)

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        scores = np.where(x > self.support.lower, self.to_scores(x), -np.inf)
        return self.score_family._compute_cdf(scores, theta)

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self.from_scores(self.score_family._compute_quantile(q, theta))

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        mu, sigma = self.familiar(theta).values()
        edges = np.r_[-np.inf, self.scores[1:-1], self.scores[-1] if self.positive else np.inf]
        mean = self._integrate_tail(mu, sigma) if self.positive else 0.0
        for index, slope in enumerate(self._slopes):
            lower, upper = (edges[index] - mu) / sigma, (edges[index + 1] - mu) / sigma
            center, scale = (mu - self._intercepts[index]) / slope, sigma / slope
            if self.positive:
                log_mass = _compute_log_mass(lower - scale, upper - scale)
                mean = mean + np.exp(center + scale**2 / 2 + log_mass)
            else:
                moment = _compute_normal_density(lower) - _compute_normal_density(upper)
                mean = mean + center * np.exp(_compute_log_mass(lower, upper)) + scale * moment
        return np.asarray(mean)

    def _integrate_tail(self, mu: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """Return the part of the mean above the last knot, by Gauss-Legendre quadrature."""
        start = np.maximum((self.scores[-1] - mu) / sigma, -_NEGLIGIBLE_Z_SCORE)
        width = np.maximum(-start, 0) + _NEGLIGIBLE_Z_SCORE + self.tail_power**-0.5
        total = np.zeros_like(mu)
        for node, weight in zip(*special.roots_sh_legendre(_TAIL_NODE_COUNT), strict=True):
            z_score = start + width * node
            x = self._invert_tail(mu + sigma * z_score)
            total = total + weight * x * _compute_normal_density(z_score)
        return width * total


def _compute_normal_density(z_score: np.ndarray) -> np.ndarray:
    return np.exp(-(z_score**2) / 2) / math.sqrt(math.tau)


def _compute_log_mass(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return log P(lower < Z < upper) for a standard normal Z, accurately in both tails."""
    lower, upper = np.where(lower > 0, [-upper, -lower], [lower, upper])
    log_upper = special.log_ndtr(upper)
    with np.errstate(divide="ignore"):
        return log_upper + np.log(-np.expm1(special.log_ndtr(lower) - log_upper))


def _validate_knots(name: str, knots: ArrayLike, lower: float, size: int = 0) -> np.ndarray:
    knots = validate_range(name, knots, lower).copy()
    validate_size(f"{name} has", knots.size, _MAX_KNOTS, "knots")
    if knots.shape != (size or max(knots.size, 2),) or (np.diff(knots) <= 0).any():
        message = (
            f"{name} is {knots.tolist()}; it must list {size or 'at least 2'} increasing numbers"
        )
        raise InputError(message, "invalid_argument", name=name, value=knots.tolist())
    return knots
