"""Correlations between scattered sites, and the weights of ordinary kriging."""

from typing import NamedTuple

import numpy as np

from automodels.graphs.distance import compute_distances

# A correlation matrix is estimated for at most this many sites.
MAX_MATRIX_SITES = 500
# The number of fields at which an empirical correlation and the function have equal weight.
_PRIOR_FIELD_COUNT = 200
# With fewer fields, the mean and variance of a site are those of all sites.
MIN_SITE_FIELDS = 30
_MAX_SILL = 0.999
_LENGTH_COUNT = 40


class DistanceCorrelation(NamedTuple):
    """The correlation ``sill * exp(-distance / length)`` of two different sites."""

    sill: float
    length: float

    def __call__(self, distances: np.ndarray) -> np.ndarray:
        """Return the correlations at `distances`; the caller sets that of a site with itself."""
        return self.sill * np.exp(-distances / self.length)


def compute_distance_matrix(points: np.ndarray, lonlat: bool) -> np.ndarray:
    """Return the distances (sites, sites): great-circle kilometres if `lonlat`."""
    sources, targets = np.indices((len(points),) * 2).reshape(2, -1)
    return compute_distances(points, sources, targets, lonlat).reshape(len(points), -1)


def fit_distance_correlation(
    values: np.ndarray, points: np.ndarray, lonlat: bool
) -> DistanceCorrelation:
    """Fit the function to the semivariances of `values` (fields, sites), which may have NaN."""
    sites = np.flatnonzero(~np.isnan(values).all(axis=0))
    sites = np.random.default_rng(0).permutation(sites)[: 2 * MAX_MATRIX_SITES]
    empirical, counts = _compute_pair_correlations(values[:, sites])
    distances = compute_distance_matrix(points[sites], lonlat)
    mask = np.triu(counts > 0, 1) & (distances > 0)
    if not mask.any():
        return DistanceCorrelation(0.5, 1.0)
    empirical, distances = empirical[mask], distances[mask]
    # Close pairs are few, but determine the kriging weights.
    weights = counts[mask] / (distances + np.quantile(distances, 0.01))
    fits = []
    for length in np.geomspace(0.002, 50, _LENGTH_COUNT) * distances.max():
        decay = np.exp(-distances / length)
        sill = (weights * decay) @ empirical / max(weights @ decay**2, np.finfo(float).tiny)
        sill = float(np.clip(sill, 0, _MAX_SILL))
        fits.append((weights @ (empirical - sill * decay) ** 2, sill, float(length)))
    return DistanceCorrelation(*min(fits)[1:])


def estimate_correlation(values: np.ndarray, points: np.ndarray, lonlat: bool) -> np.ndarray:
    """Return the positive definite correlation matrix of `values` (fields, sites).

    Each empirical correlation is shrunk towards `fit_distance_correlation`, the more so the fewer
    fields have both sites, with a non-zero value at either.
    """
    function = fit_distance_correlation(values, points, lonlat)
    empirical, counts = _compute_pair_correlations(values)
    matrix = function(compute_distance_matrix(points, lonlat))
    matrix += counts / (counts + _PRIOR_FIELD_COUNT) * (empirical - matrix)
    np.fill_diagonal(matrix, 1)
    # Pairs that are observed in different fields can give negative eigenvalues.
    eigenvalues, vectors = np.linalg.eigh(matrix)
    matrix = (vectors * np.maximum(eigenvalues, (1 - function.sill) / 4)) @ vectors.T
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))


def _compute_pair_correlations(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 1 minus the standardized semivariance of each pair, and its informative fields."""
    masked = np.ma.masked_invalid(values)
    axis = 0 if len(values) >= MIN_SITE_FIELDS else None
    # A constant site is masked by the division.
    standardized = (masked - masked.mean(axis)) / masked.std(axis)
    is_present, scores = 1.0 - np.ma.getmaskarray(standardized), standardized.filled(0)
    counts, squares = is_present.T @ is_present, (scores**2).T @ is_present
    semivariances = ((squares + squares.T) / 2 - scores.T @ scores) / np.maximum(counts, 1)
    is_zero = is_present * (values == 0)
    return 1 - semivariances, counts - is_zero.T @ is_zero


def solve_kriging_weights(
    correlations: np.ndarray, targets: np.ndarray, is_present: np.ndarray
) -> np.ndarray:
    """Return the weights (..., k) of ordinary kriging, which add up to 1 or are all 0.

    `correlations` (..., k, k) are those among k predictors, and `targets` (..., k) those with the
    predicted site. A predictor where `is_present` (..., k) is False gets the weight 0.
    """
    pair_mask = is_present[..., None] & is_present[..., None, :]
    systems = np.where(pair_mask, correlations, np.eye(is_present.shape[-1]))
    right_sides = np.stack([targets * is_present, is_present], axis=-1)
    simple, uniform = np.moveaxis(np.linalg.solve(systems, right_sides), -1, 0)
    total = np.where(is_present.any(axis=-1), uniform.sum(axis=-1), 1)
    return simple + uniform * ((1 - simple.sum(axis=-1)) / total)[..., None]


def find_pivot_order(correlation: np.ndarray, tiers: np.ndarray) -> np.ndarray:
    """Order the sites so that each explains the most of the variance that the earlier ones leave.

    Every site precedes those with a higher entry in `tiers`.
    """
    residual, order = correlation, []
    is_remaining = np.ones(len(tiers), bool)
    for tier in np.sort(tiers):
        sites = np.flatnonzero(is_remaining & (tiers == tier))
        site = sites[((residual[sites] ** 2).sum(axis=1) / residual[sites, sites]).argmax()]
        residual = residual - np.outer(residual[site], residual[site] / residual[site, site])
        is_remaining[site] = False
        order.append(site)
    return np.array(order)
