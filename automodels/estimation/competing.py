"""Tests of other points against the highest maximum of a centered model's pseudo-likelihood.

With strong feedback the maxima lie on a curved ridge, which the quadratic approximations at the
maxima do not describe. The profiles of alpha's parameters follow that ridge.
"""

from functools import partial

import numpy as np

from automodels.covariance.sandwich import estimate_score_variance
from automodels.estimation.estimates import DEFAULT_QUANTILE, Estimates
from automodels.estimation.problem import EstimationProblem
from automodels.optimization.newton import maximize_newton
from automodels.optimization.objective import Derivatives, Objective
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.specification.structure import FIXED

_LOG_RATIO_TOLERANCE = 1e-6
# The distances of a profile's points from its maximum, in that maximum's standard errors.
_PROFILE_OFFSETS = np.append(0, 2.7 * 1.4 ** np.arange(7))
# A profile ends at the first point that a two-sided test rejects at 1%.
_MAX_STATISTIC = 2.576


def compute_z_scores(
    pseudolikelihood: PseudoLikelihood, best: np.ndarray, other: np.ndarray, log_ratio: np.ndarray
) -> np.ndarray:
    """Divide each group's ``log_ratio`` of two points by its standard error (Vuong's statistic).

    The sites' contributions are summed over windows, as scores are. The result is NaN where
    ``log_ratio`` is.
    """
    z_scores = np.where(np.isnan(log_ratio), np.nan, 0.0)
    if (is_lower := log_ratio > _LOG_RATIO_TOLERANCE).any():
        with np.errstate(all="ignore"):
            by_cluster = pseudolikelihood.compute_cluster_log_ratios(best, other)
        ratios, site_counts, divergence = (array[is_lower] for array in by_cluster)
        # The divergence is the variance of the ratio for independent sites and a correct model.
        baseline = np.maximum(divergence[:, None, None], _LOG_RATIO_TOLERANCE**2)
        variance, *_ = estimate_score_variance(
            ratios[..., None], site_counts, baseline, pseudolikelihood.clusters
        )
        # The prior's term has no sampling error. It counts as equally strong data would, whose
        # variance is twice the log ratio; otherwise any prior would reject an exact tie.
        prior_term = np.abs(log_ratio[is_lower] - ratios.reshape(len(ratios), -1).sum(axis=1))
        z_scores[is_lower] = log_ratio[is_lower] / np.sqrt(variance[:, 0, 0] + 2 * prior_term)
    return z_scores


def trace_profiles(
    problem: EstimationProblem,
    estimates: Estimates,
    best_value: np.ndarray,
    has_high_feedback: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``profile_vectors`` and ``profile_statistics``.

    They are NaN for groups with one maximum and low feedback, whose Wald intervals are valid.
    """
    alpha_index, (group_count, size) = (
        problem.model_data.structure.alpha.index,
        estimates.vectors.shape,
    )
    paths = [
        (index, sign) for index in np.unique(alpha_index[alpha_index != FIXED]) for sign in (-1, 1)
    ]
    vectors = np.full((group_count, len(paths), len(_PROFILE_OFFSETS), size), np.nan)
    statistics = np.full(vectors.shape[:-1], np.nan)
    is_multimodal = np.isfinite(estimates.competing_z_scores).any(axis=1)
    (traced,) = ((is_multimodal | has_high_feedback) & estimates.is_fitted).nonzero()
    for path, (index, sign) in enumerate(paths if len(traced) else ()):
        groups, objective = traced, partial(_fix_parameter, problem.objective, index)
        vectors[groups, path, 0], tangent, error, statistics[groups, path, 0] = _select_origin(
            estimates, groups, index, sign
        )
        for step, distance in enumerate(np.diff(_PROFILE_OFFSETS), start=1):
            previous, change = vectors[groups, path, step - 1], sign * distance * error[:, None]
            with np.errstate(all="ignore"):
                result = maximize_newton(objective, previous + change * tangent, groups)
            value = result.derivatives.value
            is_valid = np.isfinite(value) & problem.admissible_set.is_interior(result.vectors)
            points, log_ratio = estimates.vectors.copy(), np.full(group_count, np.nan)
            valid = groups[is_valid]
            points[valid] = vectors[valid, path, step] = result.vectors[is_valid]
            log_ratio[valid] = best_value[valid] - value[is_valid]
            # If the point is the truth, its log ratio is expected to favor it by half the
            # variance. So twice the z-score is the square root of a calibrated likelihood ratio.
            statistics[:, path, step] = 2 * compute_z_scores(
                problem.pseudolikelihood, estimates.vectors, points, log_ratio
            )
            is_accepted = statistics[groups, path, step] < _MAX_STATISTIC
            tangent = ((result.vectors - previous) / change)[is_accepted]
            groups, error = groups[is_accepted], error[is_accepted]
            if not len(groups):
                break
    return vectors, statistics


def _select_origin(
    estimates: Estimates, groups: np.ndarray, index: int, sign: int
) -> tuple[np.ndarray, ...]:
    """Find the outermost maximum that the likelihood ratio accepts.

    Return its vector, the regression of all parameters on parameter ``index``, the latter's
    standard error, and the maximum's statistic.
    """
    vectors, covariance, statistics = (
        np.concatenate([best[groups, None], competing[groups]], axis=1)
        for best, competing in (
            (estimates.vectors, estimates.competing_vectors),
            (estimates.covariance, estimates.competing_covariance),
            (np.zeros(len(estimates.vectors)), 2 * estimates.competing_z_scores),
        )
    )
    positions = np.where(statistics < DEFAULT_QUANTILE, sign * vectors[..., index], -np.inf)
    selected = np.arange(len(groups)), positions.argmax(axis=1)
    row = covariance[selected][:, index]
    return vectors[selected], row / row[:, [index]], np.sqrt(row[:, index]), statistics[selected]


def _fix_parameter(
    objective: Objective, index: int, vectors: np.ndarray, groups: np.ndarray
) -> Derivatives:
    """Evaluate ``objective`` so that Newton steps do not change parameter ``index``."""
    value, gradient, information = objective(vectors, groups)
    gradient[:, index] = information[:, index] = information[:, :, index] = 0
    information[:, index, index] = 1
    return Derivatives(value, gradient, information)
