"""Natural parameters, log conditionals and the energy of data at a numeric parameter vector."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from automodels.conditionals.centering import compute_moments
from automodels.conditionals.ordered import build_ordered_distribution
from automodels.data.chunks import Chunk
from automodels.data.model_data import ModelData
from automodels.exceptions import InputError
from automodels.families import Family
from automodels.graphs.base import NeighborSumPlan
from automodels.specification.structure import ModelStructure

INCOMPLETE_ENERGY_MESSAGE = "the energy needs every site's value and covariates, but some are NaN"


def build_interaction_plan(structure: ModelStructure, vector: np.ndarray) -> NeighborSumPlan:
    """Return the neighbor sums that the interaction terms add to theta."""
    summands = ((term.row, term.source, term.get_coefficient(vector)) for term in structure.terms)
    return structure.build_sum_plan(structure.n_statistics, summands)


def sum_neighbors(
    structure: ModelStructure, statistics: np.ndarray, plan: NeighborSumPlan
) -> np.ndarray:
    """Apply ``plan`` to whole fields of statistics (K, ..., *sites)."""
    site_shape = statistics.shape[-len(structure.graph.dims) :]
    fields = np.ascontiguousarray(statistics).reshape(len(statistics), -1, *site_shape)
    sums = structure.graph.sum_neighbors(fields, plan)
    return sums.reshape(plan.output_count, *statistics.shape[1:])


def compute_neighbor_term(
    structure: ModelStructure, vector: np.ndarray, statistics: np.ndarray, lag: int = 0
) -> np.ndarray:
    """Return the sum of the terms of one lag, for that time step's statistics (K, ..., *sites)."""
    summands = (
        (term.row, term.source._replace(lag=0), term.get_coefficient(vector))
        for term in structure.terms
        if term.source.lag == lag
    )
    plan = structure.build_sum_plan(structure.n_statistics, summands)
    return sum_neighbors(structure, statistics, plan)


def compute_site_alpha(data: ModelData, vector: np.ndarray) -> np.ndarray:
    """Return theta with all neighbor statistics at 0: (K, ...), broadcasting against the data."""
    structure = data.structure
    intercept, *coefficients = structure.alpha.resolve_entries(vector).T
    alpha = intercept.reshape(-1, *(1,) * len(data.dimensions.dims))
    for coefficient, column in zip(coefficients, data.covariate_columns, strict=True):
        alpha = alpha + np.multiply.outer(coefficient, column)
    if not structure.centered:
        return alpha
    (means,) = compute_moments(structure, alpha, 1)
    return alpha - compute_neighbor_term(structure, vector, expand_to_sites(data, means))


def expand_to_sites(data: ModelData, array: np.ndarray) -> np.ndarray:
    """Broadcast an array (K, ...) over the site axes, with 0 at the excluded sites."""
    if data.excluded_mask is not None:
        return np.where(data.excluded_mask[data.structure.layer_indices], 0.0, array)
    site_shape = data.dimensions.site_shape
    return np.broadcast_to(array, array.shape[: -len(site_shape)] + site_shape)


def compute_natural_parameters(data: ModelData, vector: np.ndarray) -> np.ndarray:
    """Return theta (K, *data); NaN outside the likelihood mask or where a neighbor is missing."""
    theta = np.full((data.structure.n_statistics, *data.dimensions.shape), np.nan)
    for chunk, chunk_theta in iter_natural_parameters(data, vector):
        target = theta[:, *chunk.index]
        target[...] = chunk_theta.reshape(target.shape)
    return theta


def iter_natural_parameters(
    data: ModelData, vector: np.ndarray
) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Yield each chunk with its part of `compute_natural_parameters`."""
    likelihood_mask, excluded_mask = data.likelihood_mask, data.excluded_mask
    if data.structure.graph.is_ordered:
        predictors = _iter_ordered_predictors(data, vector)
    else:
        predictors = _iter_predictors(data, vector, build_interaction_plan(data.structure, vector))
    for chunk, theta in predictors:
        for layer_index, layer in enumerate(data.structure.layers):
            is_undefined = np.isnan(theta[layer.rows]).any(axis=0)
            if likelihood_mask is not None:
                is_undefined |= ~chunk.slice_array(likelihood_mask)
            if excluded_mask is not None:
                is_undefined |= chunk.slice_array(excluded_mask[layer_index])
            theta[layer.rows, is_undefined] = np.nan
        yield chunk, theta


def compute_log_density(family: Family, theta: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    """Return ``theta . statistics - psi(theta)``: the log conditional less the base measure."""
    return np.einsum("k...,k...->...", theta, statistics) - family.cumulants(theta, 0)[0]


def compute_log_conditionals(data: ModelData, vector: np.ndarray) -> np.ndarray:
    """Return each site's conditional log density (layers, *data), NaN where it is undefined."""
    densities = np.full((len(data.structure.layers), *data.dimensions.shape), np.nan)
    for chunk, theta in iter_natural_parameters(data, vector):
        target = densities[:, *chunk.index]
        target[...] = _evaluate_logp(data.structure, chunk, theta).reshape(target.shape)
    return densities


def compute_log_pseudolikelihood(data: ModelData, vector: np.ndarray) -> float:
    """Return the sum of the log conditionals."""
    return sum(
        float(np.nansum(_evaluate_logp(data.structure, chunk, theta)))
        for chunk, theta in iter_natural_parameters(data, vector)
    )


def check_complete(data: ModelData) -> None:
    """Raise if the value or a covariate of an existing site is missing."""
    exists = True if data.excluded_mask is None else ~data.excluded_mask[0]
    lacks_covariate = any((np.isnan(column) & exists).any() for column in data.covariate_columns)
    if lacks_covariate or data.count_missing().any():
        raise InputError(INCOMPLETE_ENERGY_MESSAGE, "invalid_values")


def compute_energy(data: ModelData, vector: np.ndarray) -> float:
    """Return Q, the unnormalized log joint density, summed over the fields.

    The data are read in chunks. `JointEnergy` evaluates the same terms on samples in memory.
    """
    structure, excluded_mask = data.structure, data.excluded_mask
    if structure.graph.is_ordered:
        # The conditionals are normalized, so their product is the joint density itself.
        check_complete(data)
        return compute_log_pseudolikelihood(data, vector)
    summands = (
        (term.row, term.source, weight * term.get_coefficient(vector))
        for term, weight in structure.list_energy_terms()
    )
    plan, total = structure.build_sum_plan(structure.n_statistics, summands), 0.0
    for chunk, predictor in _iter_predictors(data, vector, plan):
        products = chunk.statistics * predictor
        for layer_index, layer in enumerate(structure.layers):
            terms = products[layer.rows].sum(axis=0)
            terms += layer.family.evaluate_base_measure(chunk.values[layer_index])
            is_included = excluded_mask is None or ~chunk.slice_array(excluded_mask[layer_index])
            total += float(np.sum(terms, where=is_included))
    if np.isnan(total):
        raise InputError(INCOMPLETE_ENERGY_MESSAGE, "invalid_values")
    return total


def _iter_predictors(
    data: ModelData, vector: np.ndarray, plan: NeighborSumPlan
) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Yield each chunk with the sum of alpha and the neighbor sums of ``plan``."""
    alpha = compute_site_alpha(data, vector)
    for chunk in data.iter_chunks():
        chunk_alpha = np.stack([chunk.slice_array(row) for row in alpha])
        yield chunk, chunk_alpha + chunk.compute_neighbor_sums(plan)


def _iter_ordered_predictors(
    data: ModelData, vector: np.ndarray
) -> Iterator[tuple[Chunk, np.ndarray]]:
    distribution = build_ordered_distribution(data.structure, vector)
    chunk: Any
    for chunk in data.iter_chunks():
        theta = distribution.compute_theta(chunk.features, chunk.classes)
        yield chunk, theta.reshape(chunk.statistics.shape)


def _evaluate_logp(structure: ModelStructure, chunk: Chunk, theta: np.ndarray) -> np.ndarray:
    densities = np.full(chunk.values.shape, np.nan)
    for target, layer, values in zip(densities, structure.layers, chunk.values, strict=True):
        is_defined = ~np.isnan(values + theta[layer.rows.start])
        target[is_defined] = layer.family.logp(values[is_defined], theta[layer.rows, is_defined])
    return densities
