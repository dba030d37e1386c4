"""Maximum likelihood and MAP estimates from the joint distribution."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from automodels.data.groups import make_groups
from automodels.data.model_data import ModelData
from automodels.estimation.estimates import Estimates, build_estimates
from automodels.estimation.failures import explain_outcomes
from automodels.estimation.intervals import widen_covariance
from automodels.estimation.monte_carlo import maximize_by_simulation
from automodels.estimation.mple import estimate_by_pseudolikelihood
from automodels.estimation.problem import EstimationProblem
from automodels.exceptions import ConvergenceError, EstimateError
from automodels.likelihood.base import check_exact_request, iter_group_data
from automodels.likelihood.gaussian import GaussianLikelihood, is_gaussian
from automodels.likelihood.objective import LikelihoodObjective
from automodels.likelihood.quadrature import QuadratureLikelihood, has_independent_pairs
from automodels.likelihood.simulated import SimulatedLikelihood
from automodels.optimization.newton import OptimizeResult
from automodels.optimization.objective import Derivatives
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.utils.linalg import invert_matrix

type _AnyLikelihood = GaussianLikelihood | QuadratureLikelihood | SimulatedLikelihood

# On the boundary a joint distribution may not exist, so a start there shrinks to independence.
_BOUNDARY_SHRINKAGE = 0.1


@dataclass(frozen=True, eq=False)
class ExactFit:
    """The exact likelihood of one group of ``problem``, ready to be maximized.

    Attributes
    ----------
    start
        The pseudo-likelihood estimate, or the fit of independent sites if there is none.
    pseudo_estimates
        Those of all groups. The exact estimate may exist where they do not.
    """

    problem: EstimationProblem
    group: int
    likelihood: _AnyLikelihood
    start: np.ndarray
    pseudo_estimates: Estimates

    def find_maximum(
        self, rng: np.random.Generator, *, is_approximate: bool = False
    ) -> tuple[OptimizeResult, np.ndarray]:
        """Return the maximum (one row) and its Monte Carlo covariance, or raise the failure."""
        problem, group, likelihood = self.problem, self.group, self.likelihood
        pseudo_failure = self.pseudo_estimates.failures[group]
        # A failure that the data causes carries over if both likelihoods have the same sites.
        has_same_sites = (
            likelihood.likelihood_mask.sum() == problem.pseudolikelihood.site_counts[group]
        )
        if problem.failures[group] and has_same_sites:
            raise copy.copy(pseudo_failure)
        if isinstance(likelihood, SimulatedLikelihood):
            try:
                result, error = maximize_by_simulation(
                    likelihood, problem, group, self.start, rng, is_approximate=is_approximate
                )
            except ConvergenceError as failure:
                if not pseudo_failure:
                    raise
                raise EstimateError(
                    t"Monte Carlo found no maximum of the likelihood, and the pseudo-likelihood "
                    t"has none either ({pseudo_failure.message})",
                    "no_maximum",
                    pseudo_failure.hints,
                    pseudolikelihood_code=pseudo_failure.code,
                ) from failure
        else:
            objective = LikelihoodObjective(likelihood, problem.prior)
            result = objective.find_maximum(problem.admissible_set, self.start, group)
            error = np.zeros_like(result.derivatives.information[0])
        if not result.is_converged[0]:
            raise explain_outcomes(result, problem.model_data, None, "likelihood")[0]
        likelihood.verify_accuracy(result.vectors)
        return result, error


def prepare_exact_fit(model_data: ModelData, priors: Any) -> ExactFit:
    """Validate the request, and return the fit of all fields as one group."""
    check_exact_request(model_data, groups := make_groups(model_data))
    return next(_iter_fits(EstimationProblem(PseudoLikelihood(model_data, groups), priors)))


def _iter_fits(problem: EstimationProblem) -> Iterator[ExactFit]:
    pseudo, groups = estimate_by_pseudolikelihood(problem), problem.pseudolikelihood.groups
    move_to_interior = problem.admissible_set.move_to_interior
    for group, group_data in enumerate(iter_group_data(problem.model_data, groups)):
        start = move_to_interior(problem.independent[group])
        if not pseudo.failures[group]:
            shrinkage = _BOUNDARY_SHRINKAGE * pseudo.is_active[group].any()
            start = move_to_interior((1 - shrinkage) * pseudo.vectors[group] + shrinkage * start)
        yield ExactFit(problem, group, _select_likelihood(group_data, start), start, pseudo)


def _select_likelihood(model_data: ModelData, start: np.ndarray) -> _AnyLikelihood:
    """Return the most accurate method that applies."""
    if is_gaussian(model_data.structure):
        return GaussianLikelihood(model_data)
    if has_independent_pairs(model_data.structure):
        likelihood = QuadratureLikelihood(model_data, start)
        if likelihood.is_accurate:
            return likelihood
    return SimulatedLikelihood(model_data)


def estimate_by_likelihood(problem: EstimationProblem, rng: np.random.Generator) -> Estimates:
    """Maximize the likelihood of each group; the covariance is the inverse information."""
    count, size = problem.independent.shape
    is_active = np.zeros((count, len(problem.admissible_set.incidence_matrix)), bool)
    vectors, derivatives = problem.independent.copy(), Derivatives.zeros(count, size)
    results = OptimizeResult(
        vectors, derivatives, np.zeros(count), np.zeros((count, size)), is_active
    )
    covariance, monte_carlo_covariance = np.zeros((2, count, size, size))
    site_counts, log_likelihood = np.zeros(count, int), np.full(count, np.nan)
    failures = np.full(count, None)
    for group, fit in enumerate(_iter_fits(problem)):
        site_counts[group] = fit.likelihood.likelihood_mask.sum()
        try:
            result, monte_carlo_covariance[group] = fit.find_maximum(rng)
        except (ConvergenceError, EstimateError) as failure:
            if isinstance(failure, ConvergenceError) and not problem.pseudolikelihood.groups.dims:
                raise
            # The copy has no traceback, which would keep the group's data in memory.
            failures[group] = copy.copy(failure)
            continue
        results.assign_row(group, result)
        covariance[group] = invert_matrix(derivatives.information[group])
        log_likelihood[group] = fit.likelihood.compute_log_likelihood(vectors[group])
    information = derivatives.information
    if problem.prior is not None:
        information = information - problem.prior(vectors, np.arange(count)).information
    estimates = build_estimates(
        problem,
        results,
        covariance + monte_carlo_covariance,
        information=information,
        score_variance=information,
        dof=np.full(count, np.inf),
        site_counts=site_counts,
        failures=failures,
        log_likelihood=log_likelihood,
        monte_carlo_error=np.sqrt(monte_carlo_covariance.diagonal(0, 1, 2)),
    )
    return _inherit_competing_maxima(estimates, fit.pseudo_estimates)


def _inherit_competing_maxima(exact: Estimates, pseudo: Estimates) -> Estimates:
    """Keep the pseudo-likelihood's other maxima, since one maximization cannot rule them out."""
    if not pseudo.competing_z_scores.size:
        return exact
    vectors, covariance = pseudo.competing_vectors.copy(), pseudo.competing_covariance.copy()
    z_scores = pseudo.competing_z_scores.copy()
    for group in np.flatnonzero(np.isfinite(z_scores).any(axis=1) & exact.is_fitted):
        steps = np.vstack([pseudo.vectors[group], vectors[group]]) - exact.vectors[group]
        if nearest := np.nanargmin(np.vecdot(steps @ exact.information[group], steps)):
            # The maximization moved to another maximum, so its start becomes a competitor.
            slot = group, nearest - 1
            vectors[slot], z_scores[slot] = pseudo.vectors[group], 0
            covariance[slot] = pseudo.local_covariance[group]
    estimates = replace(
        exact,
        competing_vectors=vectors,
        competing_covariance=covariance,
        competing_z_scores=z_scores,
        profile_vectors=pseudo.profile_vectors,
        profile_statistics=pseudo.profile_statistics,
    )
    return widen_covariance(estimates)
