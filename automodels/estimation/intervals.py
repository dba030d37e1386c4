"""Standard errors and intervals that allow for the boundary and for competing maxima."""

from dataclasses import replace

import numpy as np

from automodels.constraints import AdmissibleSet
from automodels.estimation.estimates import DEFAULT_QUANTILE, Estimates
from automodels.optimization.constrained import ConstrainedStep

# The weight of one parameter against the others in a projection that must change it least.
_PROJECTION_WEIGHT = 1e8
# In standard errors.
_PROJECTION_TOLERANCE = 1e-6
_MIN_STATISTIC_INCREASE = 1e-6


def extract_standard_errors(covariance: np.ndarray) -> np.ndarray:
    """Return the square roots of the diagonals; a variance of 0 may have been rounded below 0."""
    return np.sqrt(np.maximum(covariance.diagonal(0, -2, -1), 0))


def compute_margins(estimates: Estimates, quantile: float) -> np.ndarray:
    """Return the distances (2, G, p) from the estimates to the two ends of their intervals.

    They invert the likelihood ratio of a normal mean that is restricted to the supporting
    half-space. In the interior both are the Wald margin.
    """
    tangential = extract_standard_errors(estimates.local_covariance)
    distance, signs = estimates.boundary_distance[:, None], np.sign(estimates.inward_step)
    # The two parts are correlated unless the sandwich is proportional to the inverse information.
    remainder = extract_standard_errors(estimates.covariance) ** 2 - tangential**2
    normal = np.maximum(np.abs(estimates.inward_step), np.sqrt(np.maximum(remainder, 0)))
    total, radius = np.hypot(tangential, normal), np.hypot(quantile, distance)
    leaves_hyperplane = radius * normal > distance * total
    inward = np.where(leaves_hyperplane, radius * total - distance * normal, quantile * tangential)
    return np.where([signs < 0, signs > 0], inward, quantile * tangential)


def compute_hull(estimates: Estimates, quantile: float) -> np.ndarray:
    """Return the range (2, G, p) of the competing maxima's intervals and the accepted profiles."""
    margins = quantile * extract_standard_errors(estimates.competing_covariance)
    is_plausible = estimates.find_plausible_maxima(quantile)[..., None]
    maxima = np.where(is_plausible, estimates.competing_vectors, np.nan)
    vectors, statistics = estimates.profile_vectors, estimates.profile_statistics[..., None]
    # Each accepted point moves towards its successor, as far as the statistic stays accepted.
    is_accepted, increase = statistics[:, :, :-1] < quantile, np.diff(statistics, axis=2)
    fraction = (quantile - statistics[:, :, :-1]) / np.maximum(increase, _MIN_STATISTIC_INCREASE)
    steps = np.nan_to_num(np.minimum(fraction, 1) * np.diff(vectors, axis=2))
    points = np.where(is_accepted, vectors[:, :, :-1] + steps, np.nan)
    best = estimates.vectors[:, None]
    points = points.reshape(len(best), -1, best.shape[-1])
    points = np.concatenate([best, maxima - margins, maxima + margins, points], axis=1)
    return np.array([np.fmin.reduce(points, axis=1), np.fmax.reduce(points, axis=1)])


def widen_covariance(estimates: Estimates) -> Estimates:
    """Replace the covariance by one whose 95% Wald intervals contain `compute_hull`.

    Its correlations are those of the error if each plausible maximum is equally likely to be true.
    """
    is_plausible = estimates.find_plausible_maxima()[..., None, None]
    bias = estimates.competing_vectors - estimates.vectors[:, None]
    squared_errors = estimates.competing_covariance + bias[..., None] * bias[..., None, :]
    mixture = estimates.covariance + np.sum(squared_errors, axis=1, where=is_plausible)
    margins = np.abs(compute_hull(estimates, DEFAULT_QUANTILE) - estimates.vectors).max(axis=0)
    errors = np.maximum(margins / DEFAULT_QUANTILE, extract_standard_errors(estimates.covariance))
    factors = errors / extract_standard_errors(mixture)
    return replace(estimates, covariance=mixture * factors[..., None] * factors[:, None])


def compute_intervals(
    admissible_set: AdmissibleSet, estimates: Estimates, quantile: float
) -> np.ndarray:
    """Return the lower and upper ends (2, G, p), within the range of each parameter."""
    ends = estimates.vectors + compute_margins(estimates, quantile) * [[[-1.0]], [[1.0]]]
    hull = compute_hull(estimates, quantile)
    ends = np.array([np.minimum(ends[0], hull[0]), np.maximum(ends[1], hull[1])])
    if not admissible_set.is_convex:
        # A convex superset: the centering means exist only where independent sites are admissible.
        admissible_set = admissible_set.without_interactions().with_bounds(*admissible_set.bounds)
    if np.isfinite(estimates.prior_bounds[0]).any():
        admissible_set = admissible_set.with_bounds(*estimates.prior_bounds[0])
    lower, upper = _find_bounds(admissible_set, estimates, ends)
    return ends.clip(np.minimum(lower, estimates.vectors), np.maximum(upper, estimates.vectors))


def _find_bounds(convex_set: AdmissibleSet, estimates: Estimates, ends: np.ndarray) -> np.ndarray:
    """Return each parameter's range (2, p) over ``convex_set``, wherever ``ends`` exceed it."""
    bounds = np.array(convex_set.bounds)
    is_finite = np.isfinite(ends).all(axis=(0, 2))
    if not is_finite.any():
        return bounds
    for index in np.flatnonzero(convex_set.incidence_matrix.any(axis=0)).tolist():
        for side, sign in enumerate((-1, 1)):
            # A range that contains the most extreme end of all groups contains the others too.
            group = np.argmax(np.where(is_finite, sign * ends[side, :, index], -np.inf))
            end = np.clip(ends[side, group, index], *bounds[:, index])
            vector, covariance = estimates.vectors[group], estimates.covariance[group]
            if (nearest := _find_nearest_value(convex_set, vector, covariance, index, end)) != end:
                bounds[side, index] = nearest
    return bounds


def _find_nearest_value(
    convex_set: AdmissibleSet, vector: np.ndarray, covariance: np.ndarray, index: int, value: float
) -> float:
    """Return the value of parameter ``index`` that is nearest to ``value`` in ``convex_set``."""
    change = value - vector[index]
    regressed = vector + covariance[index] / covariance[index, index] * change
    if (convex_set.compute_slacks(regressed) >= 0).all():
        return value
    errors, is_target = extract_standard_errors(covariance), np.arange(len(vector)) == index
    weights = np.where(is_target, _PROJECTION_WEIGHT, 1) / errors**2
    step_rule = ConstrainedStep(convex_set, vector)
    step = step_rule(vector[None], (weights * is_target * change)[None], np.diag(weights)[None])
    nearest, tolerance = vector[index] + step[0, index], _PROJECTION_TOLERANCE * errors[index]
    if abs(nearest) < tolerance:
        return 0.0
    return value if abs(nearest - value) < tolerance else nearest
