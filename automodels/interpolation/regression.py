"""The distribution of a value given features: a hurdle, then a location, a scale and residuals.

The coefficients and the residuals' quantiles vary piecewise linearly with a first estimate of the
value, so that light and heavy rain each have their own.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from automodels.optimization.newton import maximize_newton
from automodels.optimization.objective import Derivatives

# The normal scores at which the quantiles of the residuals are stored.
_SCORES = np.linspace(-4, 4, 33)
_SCORE_WEIGHTS = special.softmax(-(_SCORES**2) / 2)
_MAX_KNOTS, _VALUES_PER_KNOT = 7, 400
_MAX_LOGIT = 30
# The prior precisions of standardized coefficients, in rows.
_HURDLE_PRIOR, _LOCATION_PRIOR, _SCALE_PRIOR = 0.5, 10.0, 50.0

# Takes linear predictors; returns the log-likelihoods, their slopes and their negative curvatures.
type _Likelihood = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


class Support(NamedTuple):
    """The range of the values, apart from any atom at 0."""

    lower: float
    upper: float
    is_integer: bool
    has_atom: bool

    @property
    def is_positive(self) -> bool:
        """Whether no value is negative."""
        return self.lower >= 0

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        """Return the square roots of non-negative values, and signed values as they are."""
        return np.sqrt(np.maximum(values, 0)) if self.is_positive else values

    def restore_values(self, transformed: np.ndarray) -> np.ndarray:
        """Invert `transform_values`; the residuals are censored at the bounds."""
        values = np.maximum(transformed, 0) ** 2 if self.is_positive else transformed
        return np.clip(np.rint(values) if self.is_integer else values, self.lower, self.upper)


class Design(NamedTuple):
    """A first estimate of each transformed value, its relative error, and further `features`."""

    estimates: np.ndarray
    errors: np.ndarray
    features: np.ndarray

    def select_rows(self, rows: np.ndarray) -> Design:
        """Return the rows with the given indices or mask."""
        return Design(*(array[..., rows] for array in self))

    @classmethod
    def concatenate_rows(cls, designs: list[Design]) -> Design:
        """Return the rows of all `designs`."""
        return cls(*(np.concatenate(arrays, -1) for arrays in zip(*designs, strict=True)))

    def build_matrix(self) -> np.ndarray:
        """Return the regressors, of shape (columns, rows)."""
        return np.vstack([np.ones(len(self.estimates)), self.estimates, self.features])


class Distribution(NamedTuple):
    """One distribution for each row: 0, or else a location plus a scale times a residual.

    Attributes
    ----------
    knot_indices
        Fractional indices into `residuals`, the quantiles of shape (knots, scores).
    """

    support: Support
    residuals: np.ndarray
    knot_indices: np.ndarray
    nonzero_probabilities: np.ndarray
    locations: np.ndarray
    scales: np.ndarray

    def select_rows(self, rows: np.ndarray) -> Distribution:
        """Return the rows with the given indices or mask."""
        return Distribution(self.support, self.residuals, *(array[rows] for array in self[2:]))

    def compute_logits(self) -> np.ndarray:
        """Return the finite log-odds of a non-zero value."""
        return special.logit(self.nonzero_probabilities).clip(-_MAX_LOGIT, _MAX_LOGIT)

    def correct_bias(
        self, offsets: np.ndarray, factors: np.ndarray, shifts: np.ndarray
    ) -> Distribution:
        """Add `offsets` to the log-odds, and map the transformed values of each row linearly."""
        nonzero = self.nonzero_probabilities
        if self.support.has_atom:
            nonzero = special.expit(self.compute_logits() + offsets)
        return self._replace(
            nonzero_probabilities=nonzero,
            locations=factors * self.locations + shifts,
            scales=factors * self.scales,
        )

    def compute_means(self) -> np.ndarray:
        """Return the mean of each row."""
        values = self.support.restore_values(self._tabulate_transformed())
        return self.nonzero_probabilities * (values @ _SCORE_WEIGHTS)

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the quantiles at `levels`, which broadcast against (rows, 1)."""
        table, nonzero = self._tabulate_transformed(), self.nonzero_probabilities[:, None]
        negative: np.ndarray | float = 0.0
        if self.support.has_atom and not self.support.is_positive:
            # The fraction of each step of the table that lies below 0 gives the score of 0.
            steps = np.maximum(np.diff(table), np.finfo(float).tiny)
            count = (np.clip(-table[:, :-1], 0, steps) / steps).sum(axis=1, keepdims=True)
            negative = nonzero * special.ndtr(np.interp(count, np.arange(len(_SCORES)), _SCORES))
        is_above = levels > negative + 1 - nonzero
        base_levels = np.where(is_above, levels - (1 - nonzero), np.minimum(levels, negative))
        scores = special.ndtri(np.minimum(base_levels / nonzero, 1))
        indices, fractions = _split_indices(
            (scores - _SCORES[0]) / np.diff(_SCORES[:2]), len(_SCORES)
        )
        lower, upper = (np.take_along_axis(table, indices + step, 1) for step in (0, 1))
        values = self.support.restore_values(lower + fractions * (upper - lower))
        return np.where(is_above | (levels < negative), values, 0)

    def _tabulate_transformed(self) -> np.ndarray:
        residuals = _compute_knot_weights(self.knot_indices, len(self.residuals)).T @ self.residuals
        return self.locations[:, None] + self.scales[:, None] * residuals


class Regression(NamedTuple):
    """A fitted regression.

    Attributes
    ----------
    coefficients
        Shape (knots, 3, columns): of the log-odds of a non-zero value, the location, and the
        logarithm of the scale.
    column_range, log_scale_range
        The ranges in the training rows. Only the first estimate is extrapolated beyond them.
    min_error
        The smallest training error. A more accurate estimate is corrected less, in proportion.
    """

    support: Support
    knots: np.ndarray
    coefficients: np.ndarray
    residuals: np.ndarray
    column_range: tuple[np.ndarray, np.ndarray]
    log_scale_range: tuple[float, float]
    min_error: float

    def predict_distribution(self, design: Design) -> Distribution:
        """Return the distribution of each row of `design`."""
        indices = np.interp(design.estimates, self.knots, np.arange(len(self.knots)))
        matrix = np.clip(design.build_matrix(), *self.column_range)
        logits, shifts, log_scales = _blend_predictors(self.coefficients, indices, matrix)
        scales = design.errors * np.exp(np.clip(log_scales, *self.log_scale_range))
        nonzero = (
            special.expit(logits.clip(-_MAX_LOGIT))
            if self.support.has_atom
            else np.ones(len(scales))
        )
        locations = design.estimates + shifts * np.minimum(design.errors / self.min_error, 1)
        return Distribution(self.support, self.residuals, indices, nonzero, locations, scales)


def fit_regression(support: Support, design: Design, values: np.ndarray) -> Regression:
    """Fit the distribution of the `values` that are not NaN, which must include a non-zero one."""
    rows = np.flatnonzero(~np.isnan(values))
    design, values = design.select_rows(rows), values[rows]
    is_nonzero = (values != 0) | (not support.has_atom)
    knot_count = np.clip(is_nonzero.sum() // _VALUES_PER_KNOT, 1, _MAX_KNOTS)
    # The last knot is high, since the scale is extrapolated exponentially beyond it.
    top_level = np.clip(1 - _VALUES_PER_KNOT / 2 / is_nonzero.sum(), 0, 0.98)
    levels = top_level * np.linspace(0, 1, knot_count) ** 1.5
    knots = np.unique(np.quantile(design.estimates[is_nonzero], levels, method="lower"))
    indices = np.interp(design.estimates, knots, np.arange(len(knots)))
    knot_weights, matrix = _compute_knot_weights(indices, len(knots)), design.build_matrix()
    column_range = matrix.min(axis=1, keepdims=True), matrix.max(axis=1, keepdims=True)
    coefficients = np.zeros((len(knots), 3, len(matrix)))
    for coefficient, weights in zip(coefficients, knot_weights, strict=True):
        if support.has_atom:
            rows = weights > 0
            coefficient[0] = _fit_hurdle(matrix[:, rows], weights[rows], is_nonzero[rows])
    design, indices = design.select_rows(is_nonzero), indices[is_nonzero]
    knot_weights, matrix = knot_weights[:, is_nonzero], matrix[:, is_nonzero]
    targets = support.transform_values(values[is_nonzero]) - design.estimates
    for coefficient, weights in zip(coefficients, knot_weights, strict=True):
        rows = weights > 0
        coefficient[1:] = _fit_location_scale(
            matrix[:, rows], weights[rows], targets[rows], design.errors[rows]
        )
    _, shifts, log_scales = _blend_predictors(coefficients, indices, matrix)
    residuals = (targets - shifts) / (design.errors * np.exp(log_scales))
    table = [_tabulate_residuals(residuals, weights, len(matrix)) for weights in knot_weights]
    log_scale_range = log_scales.min(), log_scales.max()
    ranges = column_range, log_scale_range, design.errors.min()
    return Regression(support, knots, coefficients, np.array(table), *ranges)


def _split_indices(indices: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the integer and fractional parts, for interpolation in a table of `size` entries."""
    indices = indices.clip(0, size - 1)
    integers = np.minimum(indices.astype(int), size - 2)
    return integers, indices - integers


def _compute_knot_weights(indices: np.ndarray, knot_count: int) -> np.ndarray:
    return np.maximum(1 - np.abs(indices - np.arange(knot_count)[:, None]), 0)


def _blend_predictors(
    coefficients: np.ndarray, indices: np.ndarray, matrix: np.ndarray
) -> np.ndarray:
    weights = _compute_knot_weights(indices, len(coefficients))
    return np.einsum("kpr,kr->pr", coefficients @ matrix, weights)


def _fit_hurdle(matrix: np.ndarray, weights: np.ndarray, is_nonzero: np.ndarray) -> np.ndarray:
    def compute_likelihood(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        means = special.expit(logits)
        value = is_nonzero * logits - np.logaddexp(0, logits)
        return value, is_nonzero - means, means * (1 - means)

    start = special.logit((weights @ is_nonzero + 0.5) / (weights.sum() + 1))
    return _fit_linear_predictor(matrix, weights, compute_likelihood, start, _HURDLE_PRIOR)


def _fit_location_scale(
    matrix: np.ndarray, weights: np.ndarray, targets: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Alternate twice between a robust regression and one of the logarithm of its errors."""
    unit = np.average(np.abs(targets), weights=weights) or 1e-12
    scales = errors / errors.mean()
    targets = targets / unit

    def compute_location_likelihood(
        shifts: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # The hyperbolic distribution has a normal center and exponential tails.
        residuals = (targets - shifts) / scales
        root = np.sqrt(1 + residuals**2)
        return -root, residuals / (root * scales), 1 / (root**3 * scales**2)

    def compute_scale_likelihood(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ratios = deviations * np.exp(-logs)
        return -ratios - logs, ratios - 1, ratios

    for _ in range(2):
        location = _fit_linear_predictor(
            matrix, weights, compute_location_likelihood, 0, _LOCATION_PRIOR
        )
        deviations = (np.abs(targets - location @ matrix) + 1e-9) / errors
        start = np.log(np.average(deviations, weights=weights))
        log_scale = _fit_linear_predictor(
            matrix, weights, compute_scale_likelihood, start, _SCALE_PRIOR
        )
        scales = errors * np.exp(log_scale @ matrix)
    log_scale[0] += np.log(unit)
    return unit * location, log_scale


def _fit_linear_predictor(
    matrix: np.ndarray, weights: np.ndarray, likelihood: _Likelihood, intercept: float, prior: float
) -> np.ndarray:
    """Return the coefficients of the rows of `matrix`, under a prior centered on `intercept`."""
    means = matrix @ weights / weights.sum()
    means[0] = 0
    standardized = matrix - means[:, None]
    stds = np.sqrt(standardized**2 @ weights / weights.sum())
    # A feature that is constant up to rounding gets the coefficient 0.
    stds[stds <= 1e-9 * np.abs(means)] = np.inf
    standardized /= stds[:, None]
    precision = np.append(0.01, np.full(len(matrix) - 1, prior))

    def compute_objective(vectors: np.ndarray, groups: np.ndarray) -> Derivatives:
        (vector,) = vectors
        values, slopes, curvatures = likelihood(intercept + vector @ standardized)
        value = weights @ values - precision @ vector**2 / 2
        gradient = standardized @ (weights * slopes) - precision * vector
        information = (standardized * (weights * curvatures)) @ standardized.T + np.diag(precision)
        return Derivatives(np.array([value]), gradient[None], information[None])

    with np.errstate(over="ignore", invalid="ignore"):
        coefficients = (
            maximize_newton(compute_objective, np.zeros((1, len(matrix)))).vectors[0] / stds
        )
    coefficients[0] += intercept - coefficients @ means
    return coefficients


def _tabulate_residuals(
    residuals: np.ndarray, weights: np.ndarray, column_count: int
) -> np.ndarray:
    """Return the quantiles at `_SCORES`, linear in the score beyond the second largest residual."""
    count = weights.sum()
    limit = special.ndtri(1 - 2 / (count + 5))
    scores = _SCORES.clip(-limit, limit)
    table = np.quantile(residuals, special.ndtr(scores), weights=weights, method="inverted_cdf")
    median = table[len(table) // 2]
    # Residuals are smaller than the errors at new rows, by Akaike's final prediction error. The
    # prior and the collinearity of the columns leave about half of their degrees of freedom.
    inflation = 1 + column_count / 2 / (count + _LOCATION_PRIOR)
    return median + (table - median) * inflation * np.maximum(np.abs(_SCORES) / limit, 1)
