"""The entry point of estimation, for every likelihood."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from automodels.conditionals.design import get_designs
from automodels.conditionals.numeric import compute_log_pseudolikelihood
from automodels.covariance.score_clusters import get_score_clusters
from automodels.data.groups import Groups, make_groups
from automodels.data.model_data import ModelData
from automodels.estimation.estimates import Estimates
from automodels.estimation.failures import diagnose_failures
from automodels.estimation.mple import estimate_by_pseudolikelihood
from automodels.estimation.origin import find_shift
from automodels.estimation.problem import EstimationProblem
from automodels.exceptions import Argument, InputError
from automodels.pseudolikelihood.objective import PseudoLikelihood

type Estimator = Callable[[EstimationProblem], Estimates]

BATCH_BYTES = 1 << 25
_DATA_FAILURE_CODES = ("constant_statistic", "no_complete_neighborhood")
_METHODS = {
    "pseudo": "maximum pseudo-likelihood",
    "exact": "maximum likelihood",
    "coding": "maximum coding likelihood",
}


def estimate_parameters(
    model_data: ModelData,
    groups: Groups,
    likelihood: str = "pseudo",
    priors: Any = None,
    random_seed: Any = None,
) -> Estimates:
    """Fit each group, in batches of bounded memory. The keywords are those of ``AutoModel.fit``.

    The failure of a fit without ``by`` or ``blocks`` is raised; otherwise it is recorded.
    """
    estimator = _select_estimator(model_data, groups, likelihood, priors, random_seed)
    batches = _iter_batches(model_data, groups)
    estimates = Estimates.concatenate(
        [_estimate_batch(estimator, model_data, batch, priors) for batch in batches]
    )
    if not groups.dims:
        estimates.raise_if_failed()
    return estimates


def describe_method(likelihood: str, priors: Any) -> str:
    """Return the value of ``Fit.method``."""
    return _METHODS[likelihood] + ("" if priors is None else " and prior")


def _select_estimator(
    model_data: ModelData, groups: Groups, likelihood: str, priors: Any, random_seed: Any
) -> Estimator:
    """Validate the request before any data is read. Only the selected estimator is imported."""
    model_data.structure.parameters.check_any_free()
    if model_data.structure.graph.is_ordered and likelihood in ("pseudo", "exact"):
        return _estimate_ordered
    if likelihood == "pseudo":
        return estimate_by_pseudolikelihood
    if likelihood == "exact":
        from automodels.estimation.mle import estimate_by_likelihood
        from automodels.likelihood.base import check_exact_request

        check_exact_request(model_data, groups)
        return partial(estimate_by_likelihood, rng=np.random.default_rng(random_seed))
    if likelihood == "coding":
        from automodels.estimation.coding import check_coding_model, estimate_by_coding

        model_data.structure.check_undirected()
        check_coding_model(model_data.structure, priors)
        return estimate_by_coding
    raise InputError(
        t"{Argument('likelihood', repr(likelihood))} is unknown",
        "invalid_argument",
        ["choose 'pseudo', 'exact' or 'coding'"],
        name="likelihood",
        value=likelihood,
    )


def _estimate_ordered(problem: EstimationProblem) -> Estimates:
    """Maximize the product of an ordered model's conditionals, which is its likelihood."""
    estimates, data = estimate_by_pseudolikelihood(problem), problem.model_data
    log_likelihood = np.full(len(estimates.vectors), np.nan)
    for group, starts in enumerate(product(*problem.pseudolikelihood.groups.by_ranges)):
        if estimates.is_fitted[group]:
            part = data.select_slices(tuple(slice(start, start + 1) for start in starts))
            log_likelihood[group] = compute_log_pseudolikelihood(part, estimates.vectors[group])
    return replace(estimates, log_likelihood=log_likelihood)


def _iter_batches(model_data: ModelData, groups: Groups) -> Iterator[Groups]:
    """Split the groups along the first dimension of ``by``."""
    if not groups.by_slices:
        yield groups
        return
    structure, site_count = model_data.structure, model_data.dimensions.size // groups.size
    if structure.graph.is_ordered:
        values_per_group = structure.parameters.size * (structure.parameters.size + site_count // 8)
    else:
        values_per_group = sum(
            math.prod(design.levels)
            * (1 + design.layer.family.size)
            * get_score_clusters(groups).size
            if design.levels is not None
            else design.n_features * site_count
            for design in get_designs(structure)
        )
    length = groups.shape[0]
    step = max(BATCH_BYTES // (8 * values_per_group * groups.size // length), 1)
    for start in range(0, length, step):
        by_slices = (slice(start, start + step),)
        yield (
            groups
            if step >= length
            else make_groups(model_data, len(groups.by_slices), groups.block_shape, by_slices)
        )


# Overflow and invalid values end in a failure of their group, which is reported instead.
@np.errstate(all="ignore")
def _estimate_batch(
    estimator: Estimator, model_data: ModelData, groups: Groups, priors: Any
) -> Estimates:
    """Estimate at a shifted origin if the conditioning requires it, and transform back."""
    pseudolikelihood = PseudoLikelihood(model_data, groups)
    if (shift := find_shift(pseudolikelihood, priors)) is not None:
        pseudolikelihood = PseudoLikelihood(shift.model_data, groups)
    problem = EstimationProblem(pseudolikelihood, priors)
    estimates = estimator(problem)
    if not estimates.is_fitted.all():
        estimates = replace(estimates, failures=_diagnose_groups(model_data, problem, estimates))
    if shift is None:
        return estimates
    return shift.restore_estimates(estimates, model_data, pseudolikelihood)


def _diagnose_groups(
    model_data: ModelData, problem: EstimationProblem, estimates: Estimates
) -> np.ndarray:
    """Return the failures, with the limits of float64 named where a maximization failed."""
    groups = problem.pseudolikelihood.groups
    shape = (*groups.shape[: len(groups.by_slices)], -1)
    failures = estimates.failures.reshape(shape).copy()
    is_numerical = np.reshape(
        [bool(error) and error.code not in _DATA_FAILURE_CODES for error in failures.flat], shape
    )
    for index in map(tuple, np.argwhere(is_numerical.any(axis=-1))):
        starts = np.add(index, [part.start or 0 for part in groups.by_slices]).tolist()
        by_slices = tuple(slice(start, start + 1) for start in starts)
        blocks = (*index, is_numerical[index])
        failures[blocks] = diagnose_failures(
            failures[blocks], model_data, problem.model_data, by_slices
        )
    return failures.ravel()
