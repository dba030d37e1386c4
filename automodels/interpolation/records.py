"""The model of a site with a record: its own regression, or a correction of the pooled one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from automodels.interpolation.neighbors import Covariance, Neighbors
from automodels.interpolation.network import TRANSFORMED, VALUE, Network
from automodels.interpolation.regression import Design, Distribution, fit_regression
from automodels.interpolation.series import (
    estimate_autocorrelation,
    interpolate_series,
    shift_series,
)

# All four count non-zero values.
MIN_RECORD_VALUES = 50
_RIDGE_PRIOR_VALUES = 300
_WINDOW_VALUES, _WINDOW_PRIOR_VALUES = 150, 5
_DONOR_COUNT = 24
# A Cauchy prior leaves an ordinary site nearly unchanged, but lets a long dry record prevail.
_LOGIT_OFFSETS = np.sinh(np.linspace(-4.5, 4.5, 91)) / 2
_LOGIT_LOG_PRIOR = -np.log1p((2 * _LOGIT_OFFSETS) ** 2) / 2
_FACTOR_PRIOR_VALUES = 3


class Bias(NamedTuple):
    """How the record of a site differs from a regression that was fitted to all sites."""

    logit_offset: float = 0.0
    factor: float = 1.0
    shift: float = 0.0

    @classmethod
    def estimate(cls, distribution: Distribution, values: np.ndarray) -> Bias:
        """Compare the observed `values` with their `distribution`."""
        support, logit_offset = distribution.support, 0.0
        is_nonzero = (values != 0) | (not support.has_atom)
        if support.has_atom:
            logits = distribution.compute_logits() + _LOGIT_OFFSETS[:, None]
            likelihoods = (is_nonzero * logits - np.logaddexp(0, logits)).sum(axis=1)
            logit_offset = special.softmax(likelihoods + _LOGIT_LOG_PRIOR) @ _LOGIT_OFFSETS
        if not (count := is_nonzero.sum()):
            return cls(logit_offset)
        nonzero = distribution.select_rows(is_nonzero)
        expected = np.mean(nonzero.compute_means() / nonzero.nonzero_probabilities)
        error = values[is_nonzero].mean() - expected
        if not support.is_positive:
            return cls(logit_offset, shift=error * count / (count + 1))
        ratio = 1 + error / expected * count / (count + _FACTOR_PRIOR_VALUES)
        return cls(logit_offset, np.sqrt(ratio))


class RecordModel:
    """A ridge regression of each statistic's kriging error, then one of the distribution on those.

    `training`, like every other network here, has normalized levels.
    """

    def __init__(self, training: Network, site: int, covariance: Covariance) -> None:
        self._site, self._target = site, training.sites.select_targets(np.array([site]))
        neighbors = training.find_neighbors(self._target, covariance)
        rows = training.is_observed[:, site] & neighbors.has_neighbors
        values, times = training.values[rows, site], training.times
        candidates = np.setdiff1d(np.flatnonzero(training.is_observed[rows].any(axis=0)), site)
        distances = np.linalg.norm(training.sites.points[candidates] - self._target.points, axis=1)
        self._donors = candidates[distances.argsort()[:_DONOR_COUNT]]
        self._nonzero_fraction = np.count_nonzero(values) / len(values)
        self._mean = values.mean()
        self._coefficients, self._autocorrelations, predictions = [], [], []
        for statistic, (matrix, kriged, observed) in enumerate(
            self._iter_problems(training, neighbors)
        ):
            variances = np.ones(len(values))
            if statistic == VALUE and training.support.is_positive:
                variances += np.maximum(kriged[rows], 0) / np.mean(observed[rows])
            residuals, penalty = observed - kriged, _RIDGE_PRIOR_VALUES / np.count_nonzero(values)
            coefficients, held_out = _fit_ridge(
                matrix[:, rows], residuals[rows], variances, penalty
            )
            residuals[rows], prediction = held_out, kriged + coefficients @ matrix
            prediction[rows] = observed[rows] - held_out
            self._coefficients.append(coefficients)
            self._autocorrelations.append(estimate_autocorrelation(residuals, times))
            predictions.append(prediction)
        design, _ = self._build_design(training, neighbors, np.array(predictions))
        self._regression = fit_regression(training.support, design.select_rows(rows), values)
        self.autocorrelation = self._autocorrelations[TRANSFORMED]

    def predict_distribution(self, network: Network, neighbors: Neighbors) -> Distribution:
        """Return the distributions in the fields in which the site has neighbors."""
        problems = zip(self._coefficients, self._iter_problems(network, neighbors), strict=True)
        predictions = [kriged + weights @ matrix for weights, (matrix, kriged, _) in problems]
        design, amounts = self._build_design(network, neighbors, np.array(predictions))
        rows = neighbors.has_neighbors
        distribution = self._regression.predict_distribution(design.select_rows(rows))
        if not network.support.is_positive:
            return distribution
        # The mean of a model of roots drifts where the donors disagree more or less than in the
        # record. The linear prediction does not, so its running total is the benchmark.
        width = round(_WINDOW_VALUES / self._nonzero_fraction)
        means = [amounts[rows], distribution.compute_means()]
        totals = ndimage.uniform_filter1d(means, width, mode="constant", cval=self._mean).clip(0)
        benchmark, total = totals + self._mean * _WINDOW_PRIOR_VALUES / _WINDOW_VALUES
        factors = np.sqrt(benchmark / total)
        return distribution._replace(
            locations=factors * distribution.locations, scales=factors * distribution.scales
        )

    def _iter_problems(
        self, network: Network, neighbors: Neighbors
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield for each statistic the regressors, the kriged series and the site's own."""
        times, seasons = network.times, network.seasons * network.is_seasonal[self._site]
        for statistics, kriged in zip(
            network.statistics.T, neighbors.krige_values(network.statistics), strict=True
        ):
            # With a difference of 0, the kriged value replaces a missing donor.
            differences = statistics[self._donors] - kriged
            columns = [np.ones(len(times)), kriged, seasons, seasons * kriged, differences]
            for lag in (1, -1):
                columns.append(shift_series(kriged, times, lag) - kriged)
                columns.append(shift_series(differences, times, lag))
            matrix = np.vstack(columns)
            matrix[np.isnan(matrix)] = 0
            yield matrix, kriged, statistics[self._site]

    def _build_design(
        self, network: Network, neighbors: Neighbors, predictions: np.ndarray
    ) -> tuple[Design, np.ndarray]:
        """Correct `predictions` by the errors at other times; also return the predicted value."""
        errors = network.get_target_statistics(self._target) - predictions
        autocorrelations = np.array(self._autocorrelations)[:, None]
        corrections, stds = interpolate_series(errors, network.times, autocorrelations)
        value, transformed, indicator = predictions + corrections
        assert network.levels is not None
        level, transform = network.levels[self._site], network.support.transform_values
        amounts = value * level if network.support.is_positive else value + level
        design = network.build_design(neighbors)
        columns = [design.features, *[indicator] * network.support.has_atom]
        if network.support.is_positive:
            columns.append(transformed - transform(value))
        features = np.vstack(columns)
        return Design(transform(amounts), design.errors * stds[TRANSFORMED], features), amounts


def _fit_ridge(
    matrix: np.ndarray, targets: np.ndarray, variances: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of the rows of `matrix`, and the leave-one-out residuals."""
    # Centering makes the penalty independent of the origin of signed values.
    means = np.average(matrix, axis=1, weights=1 / variances)
    means[0] = 0
    scaled = (matrix - means[:, None]) / np.sqrt(variances)
    norms = np.linalg.norm(scaled, axis=1)
    norms[norms <= 1e-9 * np.abs(means) * len(targets) ** 0.5] = np.inf
    scaled /= norms[:, None]
    # The first two columns determine the totals, and are hardly shrunk.
    penalties = np.where(np.arange(len(matrix)) < 2, 1e-3, penalty)
    influences = np.linalg.inv(scaled @ scaled.T + np.diag(penalties)) @ scaled
    coefficients = influences @ (targets / np.sqrt(variances)) / norms
    coefficients[0] -= coefficients @ means
    leverages = np.einsum("cf,cf->f", influences, scaled)
    return coefficients, (targets - coefficients @ matrix) / (1 - leverages)
