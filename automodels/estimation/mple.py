"""Maximum pseudo-likelihood and MAP estimates, with their sandwich covariance."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from automodels.covariance.sandwich import estimate_score_variance
from automodels.covariance.score_clusters import ScoreClusters
from automodels.estimation.competing import compute_z_scores, trace_profiles
from automodels.estimation.estimates import Estimates, build_estimates
from automodels.estimation.failures import explain_outcomes
from automodels.estimation.intervals import widen_covariance
from automodels.estimation.multistart import (
    MAX_COMPETING_MAXIMA,
    are_distinct,
    find_starts,
    has_linear_means,
)
from automodels.estimation.problem import EstimationProblem
from automodels.exceptions import EstimateError
from automodels.optimization.constrained import maximize_constrained, maximize_within
from automodels.optimization.newton import OptimizeResult
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.utils.linalg import invert_matrix

_NO_START: Any = EstimateError("the group has no further local maximum", "no_start")


def maximize_pseudolikelihood(
    pseudolikelihood: PseudoLikelihood, priors: Any = None, start: np.ndarray | None = None
) -> Estimates:
    """Return the global maximum of each group, or the local one reached from ``start`` (G, p)."""
    problem = EstimationProblem(pseudolikelihood, priors)
    if start is None:
        return estimate_by_pseudolikelihood(problem)
    return _find_local_maximum(problem, start)[0]


def estimate_by_pseudolikelihood(problem: EstimationProblem) -> Estimates:
    """Return the admissible maximum of each group."""
    if problem.model_data.structure.centered:
        return _estimate_centered(problem)
    start, admissible_set = problem.independent, problem.admissible_set
    if problem.pseudolikelihood.has_subsample and not problem.failures.any():
        # Most iterations run on a subsample of the sites.
        pilot = maximize_constrained(
            partial(problem.pseudolikelihood, subsample=True), admissible_set, start
        )
        if pilot.is_converged[0]:
            start = pilot.vectors
            if pilot.is_active.any():
                interior = admissible_set.move_to_interior(start[0])
                result = maximize_within(problem.objective, admissible_set, interior)
                return _summarize_result(problem, result, start, problem.failures)
    return _find_local_maximum(problem, start)[0]


def compute_sandwich(
    clusters: ScoreClusters,
    scores: np.ndarray,
    site_counts: np.ndarray,
    total_information: np.ndarray,
    failures: np.ndarray,
    prior_information: np.ndarray | float = 0.0,
) -> dict[str, np.ndarray]:
    """Return the fields of `Estimates` that follow from the scores and site counts by cluster."""
    is_fitted, information = ~failures.astype(bool), total_information - prior_information
    variance, bread, dof = *np.zeros((2, *information.shape)), np.zeros(len(information))
    if is_fitted.any():
        variance[is_fitted], dof[is_fitted], _ = estimate_score_variance(
            scores[is_fitted], site_counts[is_fitted], information[is_fitted], clusters
        )
        bread[is_fitted] = invert_matrix(total_information[is_fitted])
    return {
        "covariance": bread @ (variance + prior_information) @ bread,
        "information": information,
        "score_variance": variance,
        "dof": dof,
        "site_counts": site_counts.reshape(len(dof), -1).sum(axis=1).astype(int),
        "failures": failures,
    }


def _find_local_maximum(
    problem: EstimationProblem, start: np.ndarray, is_absent: np.ndarray | bool = False
) -> tuple[Estimates, np.ndarray]:
    """Maximize from ``start``; return the estimates, and the objective's value (G,) at them."""
    known_failures = np.where(is_absent, _NO_START, problem.failures)
    is_skipped = known_failures.astype(bool)
    result = maximize_constrained(problem.objective, problem.admissible_set, start, is_skipped)
    estimates = _summarize_result(problem, result, start, known_failures)
    return estimates, np.where(estimates.is_fitted, result.derivatives.value, np.nan)


def _summarize_result(
    problem: EstimationProblem,
    result: OptimizeResult,
    start: np.ndarray,
    known_failures: np.ndarray,
) -> Estimates:
    pseudolikelihood, prior = problem.pseudolikelihood, problem.prior
    failures = explain_outcomes(result, problem.model_data, known_failures, "pseudo-likelihood")
    vectors = np.where(failures.astype(bool)[:, None], start, result.vectors)
    with np.errstate(all="ignore"):
        scores, site_counts = pseudolikelihood.compute_cluster_scores(vectors)
    fields = compute_sandwich(
        pseudolikelihood.clusters,
        scores,
        site_counts,
        result.derivatives.information,
        failures,
        0.0 if prior is None else prior(vectors, np.arange(len(vectors))).information,
    )
    return build_estimates(problem, result, **fields)


def _estimate_centered(problem: EstimationProblem) -> Estimates:
    """Return the highest maximum, with the other maxima and the profiles that start at them."""
    starts, has_high_feedback = find_starts(problem)
    best, best_value = _find_local_maximum(problem, starts[0])
    if has_linear_means(problem.model_data.structure):
        return best
    shape, size = (len(best_value), MAX_COMPETING_MAXIMA), starts.shape[-1]
    vectors, z_scores = np.full((*shape, size), np.nan), np.full(shape, np.nan)
    covariance = np.full((*shape, size, size), np.nan)
    for slot, start in enumerate(starts[1:]):
        is_absent = np.isnan(start[:, 0] + best_value)
        start = np.where(is_absent[:, None], starts[0], start)
        local, value = _find_local_maximum(problem, start, is_absent)
        # Starts that differ outside the admissible set may reach one maximum on its boundary.
        is_new = are_distinct(local.vectors, best.vectors, best.information)
        for found in vectors.swapaxes(0, 1)[:slot]:
            is_new &= are_distinct(local.vectors, found, local.information) | np.isnan(found[:, 0])
        vectors[is_new, slot] = local.vectors[is_new]
        covariance[is_new, slot] = local.covariance[is_new]
        log_ratio = np.where(is_new, best_value - value, np.nan)
        z_scores[:, slot] = compute_z_scores(
            problem.pseudolikelihood, best.vectors, local.vectors, log_ratio
        )
    estimates = replace(
        best,
        competing_vectors=vectors,
        competing_covariance=covariance,
        competing_z_scores=z_scores,
    )
    points, statistics = trace_profiles(problem, estimates, best_value, has_high_feedback)
    return widen_covariance(
        replace(estimates, profile_vectors=points, profile_statistics=statistics)
    )
