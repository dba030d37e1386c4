"""The nearest observed sites of a target in each field, and their ordinary kriging weights."""

from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist

from automodels.utils.kernel_cache import jit_with_cache
from automodels.utils.linalg import solve_batched

NEIGHBOR_COUNT = 24
# The variance of an unknown mean, relative to the sill; it gives ordinary kriging in the limit.
_MEAN_VARIANCE = 1e4
_MAX_FIT_TARGETS, _MAX_FIT_ROWS, _MAX_FIT_SYSTEMS = 400, 50_000, 4_000


class Covariance(NamedTuple):
    """``exp(-distance / length)``, plus `nugget` between a site and itself."""

    length: float
    nugget: float

    def build_matrix(self, points: np.ndarray) -> np.ndarray:
        """Return the covariance matrix of `points` (sites, axes)."""
        return np.exp(-cdist(points, points) / self.length) + self.nugget * np.eye(len(points))


class Neighbors(NamedTuple):
    """One row for each pair of a target and a field.

    Attributes
    ----------
    indices, weights
        Shape (rows, neighbors). An index is -1 where too few sites are observed.
    variances
        The kriging variances; infinite without neighbors.
    """

    fields: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    variances: np.ndarray

    @property
    def has_neighbors(self) -> np.ndarray:
        """Which rows have a neighbor."""
        return np.isfinite(self.variances)

    def select_rows(self, rows: np.ndarray) -> Neighbors:
        """Return the rows with the given indices or mask."""
        return Neighbors(*(array[rows] for array in self))

    def krige_values(self, values: np.ndarray) -> np.ndarray:
        """Return the means (arrays, rows) of `values` (fields, sites, arrays), or else NaN."""
        means = _sum_weighted(values, self.fields, self.indices, self.weights)
        means[~self.has_neighbors] = np.nan
        return means.T

    def compute_tercile_means(self, values: np.ndarray) -> np.ndarray:
        """Return the means (3, rows) of the thirds of the neighbors' weighted distribution."""
        return _average_terciles(values, self.fields, self.indices, self.weights).T


def find_neighbors(
    points: np.ndarray,
    is_observed: np.ndarray,
    target_points: np.ndarray,
    target_sites: np.ndarray,
    covariance: Covariance,
) -> Neighbors:
    """Return the rows of the first target in all fields, then those of the second, and so on.

    `is_observed` has shape (fields, sites). `target_sites` has the index of each target among the
    sites, which is never its neighbor, or -1.
    """
    indices = _select_nearest(cdist(target_points, points).argsort(), is_observed, target_sites)
    fields = np.tile(np.arange(len(is_observed)), len(target_points))
    return Neighbors(fields, indices, *_solve_weights(points, target_points, indices, *covariance))


def fit_covariance(points: np.ndarray, values: np.ndarray) -> Covariance:
    """Maximize the Laplace likelihood of the leave-one-out errors of `values` (fields, sites)."""
    rng, is_observed = np.random.default_rng(0), ~np.isnan(values)
    extent = float(np.linalg.norm(np.ptp(points, axis=0))) or 1.0
    # A constant field says nothing about the covariance.
    fields = np.flatnonzero(np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1))
    if not len(fields):
        return Covariance(extent, 1.0)
    # Nearly dry fields would dominate by their number, and are rougher than those that matter.
    fractions = (np.abs(values[fields]) > 0).sum(axis=1) / is_observed[fields].sum(axis=1)
    quartile = np.quantile(fractions, 0.25, weights=fractions, method="inverted_cdf")
    fields = fields[fractions >= quartile]
    sites = rng.permutation(np.flatnonzero(is_observed[fields].any(axis=0)))[:_MAX_FIT_TARGETS]
    # A kriging system is solved again only where the pattern of gaps changes.
    change_count = np.diff(is_observed[fields], axis=0).any(axis=1).sum()
    row_count = _MAX_FIT_ROWS if change_count * len(sites) < _MAX_FIT_SYSTEMS else _MAX_FIT_SYSTEMS
    values = values[np.sort(rng.permutation(fields)[: row_count // len(sites)])]
    neighbors = find_neighbors(points, ~np.isnan(values), points[sites], sites, Covariance(1, 1))
    observed = values.T[sites].ravel()
    mask = ~np.isnan(observed)

    def build_covariance(logs: np.ndarray) -> Covariance:
        # The weights depend mostly on the product of the two parameters.
        return Covariance(extent * np.exp(logs[0]), np.exp(logs[1] - logs[0]))

    def compute_loss(logs: np.ndarray) -> float:
        covariance = build_covariance(logs)
        weights, variances = _solve_weights(points, points[sites], neighbors.indices, *covariance)
        errors = observed - neighbors._replace(weights=weights).krige_values(values[..., None])[0]
        stds = np.sqrt(variances[mask])
        return np.log(np.mean(np.abs(errors[mask]) / stds) + 1e-300) + np.log(stds).mean()

    result = optimize.minimize(
        compute_loss,
        [0, -2],
        method="Nelder-Mead",
        bounds=[(-6, 1), (-9, 3)],
        options={"initial_simplex": [[0, -2], [-2, -2], [0, -4]], "xatol": 0.2, "maxfev": 40},
    )
    return build_covariance(result.x)


@jit_with_cache(nogil=True)
def _select_nearest(order: np.ndarray, is_observed: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    indices = np.full((len(order) * len(is_observed), NEIGHBOR_COUNT), -1, np.int32)
    for row in range(len(indices)):
        target, field = divmod(row, len(is_observed))
        count = 0
        for site in order[target]:
            if is_observed[field, site] and site != excluded[target]:
                indices[row, count] = site
                count += 1
                if count == NEIGHBOR_COUNT:
                    break
    return indices


@jit_with_cache(nogil=True)
def _compute_correlation(first: np.ndarray, second: np.ndarray, length: float) -> float:
    square = 0.0
    for axis in range(len(first)):
        square += (first[axis] - second[axis]) ** 2
    return np.exp(-np.sqrt(square) / length)


@jit_with_cache(nogil=True)
def _solve_weights(
    points: np.ndarray, targets: np.ndarray, indices: np.ndarray, length: float, nugget: float
) -> tuple[np.ndarray, np.ndarray]:
    weights, variances = np.zeros(indices.shape), np.full(len(indices), np.inf)
    for row in range(len(indices)):
        target, field = divmod(row, len(indices) // len(targets))
        count, is_repeated = 0, field > 0
        for column in range(NEIGHBOR_COUNT):
            count += indices[row, column] >= 0
            is_repeated &= indices[row, column] == indices[row - 1, column]
        if is_repeated:
            variances[row] = variances[row - 1]
            for column in range(count):
                weights[row, column] = weights[row - 1, column]
        elif count:
            matrix, right_side = np.empty((1, count, count)), np.empty((1, count))
            for i in range(count):
                point = points[indices[row, i]]
                right_side[0, i] = (
                    _compute_correlation(point, targets[target], length) + _MEAN_VARIANCE
                )
                matrix[0, i, i] = 1 + nugget + _MEAN_VARIANCE
                for j in range(i):
                    correlation = _compute_correlation(point, points[indices[row, j]], length)
                    matrix[0, i, j] = matrix[0, j, i] = correlation + _MEAN_VARIANCE
            solution, variances[row] = (
                solve_batched(matrix, right_side),
                1 + nugget + _MEAN_VARIANCE,
            )
            total = solution.sum()
            for i in range(count):
                weights[row, i] = solution[0, i] / total
                variances[row] -= solution[0, i] * right_side[0, i]
    return weights, variances


@jit_with_cache(nogil=True)
def _sum_weighted(
    values: np.ndarray, fields: np.ndarray, indices: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    sums = np.zeros((len(fields), values.shape[2]))
    for row, field in enumerate(fields):
        for column in range(NEIGHBOR_COUNT):
            site = indices[row, column]
            if site >= 0:
                for index in range(values.shape[2]):
                    sums[row, index] += weights[row, column] * values[field, site, index]
    return sums


@jit_with_cache(nogil=True)
def _average_terciles(
    values: np.ndarray, fields: np.ndarray, indices: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    means, sorted_values = np.zeros((len(fields), 3)), np.empty(NEIGHBOR_COUNT)
    sorted_weights = np.empty(NEIGHBOR_COUNT)
    for row, field in enumerate(fields):
        count, total = 0, 0.0
        for column in range(NEIGHBOR_COUNT):
            weight = weights[row, column]
            if weight > 0:
                value, rank = values[field, indices[row, column]], count
                while rank and sorted_values[rank - 1] > value:
                    sorted_values[rank] = sorted_values[rank - 1]
                    sorted_weights[rank] = sorted_weights[rank - 1]
                    rank -= 1
                sorted_values[rank], sorted_weights[rank] = value, weight
                count, total = count + 1, total + weight
        stop = 0.0
        for rank in range(count):
            start, stop = stop, stop + 3 * sorted_weights[rank] / total
            for third in range(3):
                overlap = min(stop, third + 1) - max(start, third)
                means[row, third] += max(overlap, 0.0) * sorted_values[rank]
    return means
