"""Besag's coding method: conditional on all other sites, those of one color are independent.

The product of their conditionals is therefore a likelihood, with the usual errors and tests. It is
a regression that needs no joint distribution, and is maximized without constraints.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from automodels.data.groups import Groups, make_groups
from automodels.data.model_data import ModelData
from automodels.estimation.estimates import Estimates, build_estimates
from automodels.estimation.failures import explain_outcomes, find_data_failures
from automodels.estimation.mple import compute_sandwich
from automodels.estimation.problem import EstimationProblem, fit_independent_sites
from automodels.exceptions import Argument, EstimateError, InputError
from automodels.optimization.constrained import project_vectors
from automodels.optimization.newton import maximize_newton
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.specification.structure import ModelStructure
from automodels.utils.linalg import invert_matrix

# Relative to the largest color class. The last colors of an irregular graph have too few sites.
_MIN_CLASS_SIZE = 0.25


class CodingFit(NamedTuple):
    """The fits of one color class to G groups; a failed one has its start and unit information."""

    pseudolikelihood: PseudoLikelihood
    vectors: np.ndarray
    value: np.ndarray
    information: np.ndarray
    failures: np.ndarray


def check_coding_model(structure: ModelStructure, priors: Any = None) -> None:
    """Raise an error unless the coding method applies."""
    structure.parameters.check_any_free()
    if priors is not None:
        message = t"{Argument('likelihood', "'coding'")} takes no {Argument('priors')}"
        hints = ["use 'pseudo' or 'exact' for a MAP"]
        raise InputError(message, "conflicting_arguments", hints, names=["likelihood", "priors"])
    if structure.centered:
        raise InputError(
            "coding does not cover centred models, whose codings may find different maxima; "
            "declare the model with centered=False",
            "unsupported_model",
        )
    if structure.coupling.nonzero_mask.any():
        raise InputError(
            "coding needs independent conditionals, but this model joins the variables of a site",
            "unsupported_model",
            [t"use {Argument('likelihood', "'pseudo'")} or 'exact'"],
        )


def iter_codings(model_data: ModelData) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the color and the site mask of each sufficiently large color class."""
    check_coding_model(model_data.structure)
    colors = model_data.structure.graph.compute_colors(model_data.dimensions.site_shape)
    sizes = np.bincount(colors.ravel())
    for color in np.flatnonzero(sizes >= _MIN_CLASS_SIZE * sizes.max()).tolist():
        yield color, colors == color


def fit_coding(model_data: ModelData, color: int, mask: np.ndarray) -> CodingFit:
    """Fit the sites of ``mask`` as a single group, or raise an EstimateError."""
    fit = _fit_groups(model_data, make_groups(model_data), color, mask)
    if fit.failures[0]:
        raise fit.failures[0]
    return fit


def estimate_by_coding(problem: EstimationProblem) -> Estimates:
    """Average the codings' estimates, weighted by their site counts, and project the average.

    The codings are dependent. Their influence functions are therefore summed within each cluster,
    and the covariance is a sandwich, as for the pseudo-likelihood.
    """
    model_data, groups = problem.model_data, problem.pseudolikelihood.groups
    clusters = problem.pseudolikelihood.clusters
    size, failures = problem.admissible_set.size, np.full(groups.size, None)
    totals, information = np.zeros((groups.size, size)), np.zeros((groups.size, size, size))
    influence = np.zeros((groups.size, clusters.size, size))
    site_counts = np.zeros((groups.size, *clusters.shape))
    for color, mask in iter_codings(model_data):
        fit = _fit_groups(model_data, groups, color, mask)
        failures = np.where(fit.failures.astype(bool), fit.failures, failures)
        with np.errstate(all="ignore"):
            scores, coding_counts = fit.pseudolikelihood.compute_cluster_scores(fit.vectors)
        weights = fit.pseudolikelihood.site_counts[:, None]
        influence += (
            scores.reshape(influence.shape) @ invert_matrix(fit.information) * weights[:, None]
        )
        totals += weights * fit.vectors
        information += fit.information
        site_counts += coding_counts
    total_weights = np.maximum(site_counts.reshape(groups.size, -1).sum(axis=1, keepdims=True), 1)
    scores = (influence / total_weights[:, None] @ information).reshape(*site_counts.shape, size)
    result = project_vectors(
        problem.admissible_set, totals / total_weights, information, failures.astype(bool)
    )
    fields = compute_sandwich(clusters, scores, site_counts, information, failures)
    return build_estimates(problem, result, **fields)


def _fit_groups(model_data: ModelData, groups: Groups, color: int, mask: np.ndarray) -> CodingFit:
    pseudolikelihood = PseudoLikelihood(model_data.with_likelihood_mask(mask), groups)
    start = fit_independent_sites(pseudolikelihood)
    result = maximize_newton(pseudolikelihood, start)
    known = find_data_failures(pseudolikelihood, has_prior=False)
    failures = explain_outcomes(result, model_data, known, "likelihood")
    value, _, information = result.derivatives
    for group in np.flatnonzero(failures):
        result.vectors[group], information[group] = start[group], np.eye(start.shape[1])
        # The hints are dropped: they suggest priors, which coding does not take.
        cause = failures[group]
        message = t"in coding {color}, {cause.message}"
        failures[group] = EstimateError(message, cause.code, coding=color, **cause.fields)
    return CodingFit(pseudolikelihood, result.vectors, value, information, failures)
