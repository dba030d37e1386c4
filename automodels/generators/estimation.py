"""Penalized maximum likelihood of a generator, class by class, with its sandwich covariance.

The classes of a generator share no parameter. Each gets a conjugate prior: a few pseudo-sites whose
features are those of random sites, and whose statistics are the means of all sites. The prior has
no units, and gives a class with few or no sites the marginal distribution.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from automodels.conditionals.design import Design
from automodels.conditionals.ordered import (
    ClassDesign,
    build_ordered_distribution,
    get_class_designs,
)
from automodels.data.model_data import ModelData
from automodels.data.ordered_state import group_indices
from automodels.estimation.estimates import Estimates
from automodels.estimation.problem import fit_marginal_theta
from automodels.generators.sites import SiteSample
from automodels.optimization.newton import maximize_newton
from automodels.optimization.objective import Derivatives
from automodels.pseudolikelihood.class_rows import select_factor_rows
from automodels.pseudolikelihood.rows import Rows, add_scores, compute_derivatives
from automodels.utils.linalg import invert_matrix

PRIOR_SITES = 2.0
_PRIOR_ROWS = 128
# Relative to the prior's information; it resolves features that are collinear at all sites.
DEFAULT_RIDGE = 1e-4


class _ClassFit(NamedTuple):
    class_design: ClassDesign
    rows: Rows
    sites: np.ndarray
    vector: np.ndarray
    information: np.ndarray
    prior_information: np.ndarray


def estimate_vector(
    structure: Any, sample: SiteSample, mask: np.ndarray, ridge: float = DEFAULT_RIDGE
) -> np.ndarray:
    """Return the parameter vector that is fitted to the sites in `mask`."""
    vector = np.empty(structure.parameters.size)
    for fit in _iter_class_fits(structure, sample, mask, ridge):
        vector[fit.class_design.parameter_indices] = fit.vector
    return vector


def compute_log_densities(
    structure: Any, sample: SiteSample, vector: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return the log conditional of each of the sites in `mask`."""
    distribution = build_ordered_distribution(structure, vector)
    theta = distribution.compute_theta(sample.features.compress(mask, axis=1), sample.classes[mask])
    return structure.family.logp(sample.values[mask], theta)


def estimate_generator(
    data: ModelData, sample: SiteSample, ridge: float = DEFAULT_RIDGE
) -> Estimates:
    """Fit all sites of `sample`. The covariance treats its clusters as independent."""
    structure = data.structure
    size, cluster_count = structure.parameters.size, sample.clusters.max() + 1
    vector, (information, covariance) = np.empty(size), np.zeros((2, size, size))
    scores, influences = np.zeros((2, cluster_count, size))
    for fit in _iter_class_fits(structure, sample, np.ones(len(sample.values), bool), ridge):
        _, design, indices = fit.class_design
        theta = design.compute_matrix(fit.vector[None]) @ fit.rows.features
        residuals = fit.rows.compute_residuals(design.layer.family.cumulants(theta, 1)[1])
        class_scores = np.zeros((cluster_count, len(indices)))
        clusters = sample.clusters[fit.sites]
        add_scores(fit.rows.features, residuals, design.free_terms, clusters, class_scores)
        bread, block = invert_matrix(fit.information), np.ix_(indices, indices)
        vector[indices], information[block] = fit.vector, fit.information - fit.prior_information
        scores[:, indices], influences[:, indices] = class_scores, class_scores @ bread
        covariance[block] = bread @ fit.prior_information @ bread
    dof = max(len(np.unique(sample.clusters)) - 1, 1)
    correction = (dof + 1) / dof
    return Estimates(
        vector[None],
        (covariance + correction * influences.T @ influences)[None],
        information[None],
        correction * (scores.T @ scores)[None],
        np.array([float(dof)]),
        np.array([len(sample.values)]),
        np.zeros((1, len(data.admissible_set.incidence_matrix)), bool),
        np.array([None]),
    )


def _iter_class_fits(
    structure: Any, sample: SiteSample, mask: np.ndarray, ridge: float
) -> Iterator[_ClassFit]:
    class_count = len(structure.graph.class_labels)
    sites_by_class = group_indices(np.where(mask, sample.classes, -1), class_count)
    sites = np.flatnonzero(mask)
    prior_features = sample.features[:, np.random.default_rng(0).choice(sites, _PRIOR_ROWS)]
    weights = np.full((1, _PRIOR_ROWS), PRIOR_SITES / _PRIOR_ROWS)
    marginals = {}
    for class_design in get_class_designs(structure):
        site_class, design, _ = class_design
        layer = design.layer
        if layer.rows.start not in marginals:
            rows, _ = select_factor_rows(
                class_design, sample.features[:1], sample.statistics, sites
            )
            theta = fit_marginal_theta(
                layer.family, rows.statistics.sum(axis=2), np.array([rows.size])
            )
            means = layer.family.cumulants(theta, 1)[1]
            marginals[layer.rows.start] = (
                theta[:, 0],
                Rows(prior_features, weights, means[..., None] * weights),
            )
        rows, class_sites = select_factor_rows(
            class_design, sample.features, sample.statistics, sites_by_class[site_class]
        )
        results = _maximize_posterior(design, rows, *marginals[layer.rows.start], ridge)
        yield _ClassFit(class_design, rows, class_sites, *results)


def _maximize_posterior(
    design: Design, rows: Rows, marginal_theta: np.ndarray, prior_rows: Rows, relative_ridge: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the estimate, the information at it, and the prior's part of that information."""
    start = np.zeros((1, design.n_parameters))
    intercept_rows, _, intercepts = design.free_terms[design.free_terms[:, 1] == 0].T
    start[0, intercepts] = marginal_theta[intercept_rows]
    diagonal = compute_derivatives(design, prior_rows, start).information[0].diagonal()
    ridge = relative_ridge * np.where(diagonal > 0, diagonal, 1)
    counts = np.append(np.ones(rows.size), prior_rows.counts)[None]  # type: ignore[arg-type]
    features = np.concatenate([rows.features, prior_rows.features], axis=1)
    extended = Rows(
        features, counts, np.concatenate([rows.statistics, prior_rows.statistics], axis=2)
    )

    def compute_objective(
        vectors: np.ndarray, groups: np.ndarray, rows: Rows = extended
    ) -> Derivatives:
        value, gradient, information = compute_derivatives(design, rows, vectors)
        pull = ridge * (vectors - start)
        return Derivatives(
            value - np.vecdot(pull, vectors - start) / 2,
            gradient - pull,
            information + np.diag(ridge),
        )

    with np.errstate(all="ignore"):
        result = maximize_newton(compute_objective, start)
    prior = compute_objective(result.vectors, np.zeros(1, int), prior_rows)
    return result.vectors[0], result.derivatives.information[0], prior.information[0]
