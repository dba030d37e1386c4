"""Starting points for the local maxima that a centered model's pseudo-likelihood may have."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from automodels.conditionals.centering import compute_moments
from automodels.constraints import AdmissibleSet
from automodels.data.model_data import ModelData
from automodels.estimation.problem import EstimationProblem
from automodels.optimization.constrained import maximize_within
from automodels.optimization.newton import OptimizeResult, Outcome, maximize_newton
from automodels.optimization.objective import Objective
from automodels.priors.defaults import compute_mean_weights
from automodels.specification.structure import FIXED, SAME_SITE, ModelStructure

MAX_COMPETING_MAXIMA = 3
# The assumed means, as fractions of the distance to their lower (negative) or upper bound.
_START_FRACTIONS, _FEEDBACK_FRACTIONS = (0, -1, 1, -0.5, 0.5), np.linspace(-1, 1, 21).tolist()
# The end of an unbounded range, in standard deviations.
_UNBOUNDED_END = 3.0
_MAX_SAFE_FEEDBACK = 0.9
_VALUE_TOLERANCE = 1e-6
_MAX_COVARIATE_ROWS = 1 << 9

# Starts (n, p) and the result of maximizing from them.
type _Runs = tuple[np.ndarray, OptimizeResult]


def are_distinct(
    first: np.ndarray, second: np.ndarray, information: np.ndarray, tolerance: float = 1e-2
) -> np.ndarray:
    """Return whether the squared distance of two maxima exceeds ``tolerance``; False for NaN."""
    difference = first - second
    return np.vecdot(difference, np.matvec(information, difference)) > tolerance


def has_linear_means(structure: ModelStructure) -> bool:
    """Return whether only Gaussian values interact, so that no sigmoid mean adds maxima."""
    is_linear = [
        family.polyhedron.root is not None and side == "both" and not family.atoms
        for family in structure.families
        for side in family.polyhedron.unbounded
    ]
    return all(is_linear[term.source.statistic] for term in structure.terms)


def find_starts(problem: EstimationProblem) -> tuple[np.ndarray, np.ndarray]:
    """Return starts (n, G, p) that lead to distinct admissible maxima, the highest first.

    They are NaN for a group with fewer maxima. Also return which groups (G,) have a feedback near
    or above 1, where the objective is far from quadratic.
    """
    model_data, pseudolikelihood = problem.model_data, problem.pseudolikelihood
    independent, subsample = problem.independent, pseudolikelihood.has_subsample
    means = np.vstack(
        [part.statistic_totals / np.maximum(part.site_counts, 1) for part in pseudolikelihood.parts]
    ).T

    def fit_with_fixed_means(subsample: bool) -> np.ndarray:
        """With the centering means fixed at those of the data, the objective is concave."""
        objective = partial(pseudolikelihood, subsample=subsample, fixed_means=means)
        result = maximize_newton(objective, independent)
        return np.where(result.is_converged[:, None], result.vectors, independent)

    pilot = fit_with_fixed_means(subsample)
    if has_linear_means(model_data.structure):
        value = pseudolikelihood(pilot, np.arange(len(pilot)), subsample=subsample).value
        start = np.where(np.isfinite(value)[:, None], pilot, independent)
        return start[None], np.zeros(len(pilot), bool)

    with np.errstate(all="ignore"):
        vary_means, slope_starts = partial(_vary_means, problem, means), []
        feedback = _compute_feedback(model_data, vary_means(pilot, _FEEDBACK_FRACTIONS))
        has_high_feedback = feedback > _MAX_SAFE_FEEDBACK
        if has_high_feedback.any():
            # Where theta is not monotonic in alpha, a subsample may lack the highest maximum.
            if subsample:
                pilot, subsample = fit_with_fixed_means(False), False
            slope_starts = _vary_slopes(problem, pilot)
        starts = np.nan_to_num([independent, *vary_means(pilot, _START_FRACTIONS), *slope_starts])
    if subsample:
        starts = _merge_on_subsample(problem, starts[:, 0])[:, None]
    return (_rank_starts(problem, starts) if len(starts) > 1 else starts), has_high_feedback


def _rank_starts(problem: EstimationProblem, starts: np.ndarray) -> np.ndarray:
    """Maximize from ``starts`` (n, G, p); return the best maximum or failed start, then others."""
    objective, admissible_set = problem.objective, problem.admissible_set
    shape, groups = starts.shape[:2], np.arange(starts.shape[1])
    result = maximize_newton(objective, np.concatenate(starts), np.tile(groups, len(starts)))
    vectors, outcomes, values, _, information = (
        array.reshape(*shape, *array.shape[1:])
        for array in (result.vectors, result.outcomes, *result.derivatives)
    )
    best, is_interior = _find_highest(values), admissible_set.is_interior(vectors)
    is_maximum = outcomes == Outcome.CONVERGED
    starts = np.where((is_interior & is_maximum)[..., None], vectors, starts)
    # Values outside the admissible set do not predict the order of the maxima within it.
    is_repeated = ~is_interior[best, groups] & (outcomes[best, groups] != Outcome.UNIDENTIFIED)
    for group in np.flatnonzero(is_repeated & ~problem.failures.astype(bool)).tolist():
        if not (
            runs := _run_constrained(objective, admissible_set, starts[:, group].copy(), group)
        ):
            continue
        values[:, group], is_maximum[:, group] = -np.inf, False
        for index, (start, run) in enumerate(runs):
            slot = index, group
            vectors[slot], is_maximum[slot] = run.vectors[0], run.is_converged[0]
            values[slot], _, information[slot] = (array[0] for array in run.derivatives)
            starts[slot] = vectors[slot] if is_maximum[slot] else start[0]
        best[group] = _find_highest(values[:, group])

    ranked = [starts[best, groups]]
    for _ in range(MAX_COMPETING_MAXIMA):
        is_maximum &= are_distinct(vectors, vectors[best, groups], information[best, groups])
        if not is_maximum.any():
            break
        best = _find_highest(np.where(is_maximum, values, -np.inf))
        ranked.append(np.where(is_maximum[best, groups, None], starts[best, groups], np.nan))
    return np.array(ranked)


def _merge_on_subsample(problem: EstimationProblem, starts: np.ndarray) -> np.ndarray:
    """Merge the ``starts`` (n, p) of one large field that reach one maximum on a subsample."""
    objective = partial(problem.pseudolikelihood, subsample=True, observed=True)
    admissible_set = problem.model_data.admissible_set
    result = maximize_newton(objective, starts, np.zeros(len(starts), int))
    if admissible_set.is_interior(result.vectors[_find_highest(result.derivatives.value)]):
        maxima = _list_distinct_maxima([(starts, result)])
    else:
        maxima = _list_distinct_maxima(_run_constrained(objective, admissible_set, starts, 0))
        # Of several maxima on the boundary, a subsample may lack the highest.
        maxima += list(starts) if len(maxima) > 1 else []
    return np.array(maxima or starts)


def _run_constrained(
    objective: Objective, admissible_set: AdmissibleSet, starts: np.ndarray, group: int
) -> list[_Runs]:
    """Maximize from each start, omitting the runs that end where alpha has no finite means."""
    runs = []
    for start in starts:
        with np.errstate(all="ignore"), suppress(ValueError):
            interior = admissible_set.move_to_interior(start)
            runs.append((start[None], maximize_within(objective, admissible_set, interior, group)))
    return runs


def _find_highest(values: np.ndarray) -> np.ndarray:
    """Return the first index along the first axis that is within the tolerance of the maximum."""
    return np.argmax(values >= values.max(axis=0) - _VALUE_TOLERANCE, axis=0)


def _list_distinct_maxima(runs: Sequence[_Runs]) -> list[np.ndarray]:
    """Return each maximum once, followed by the starts that did not converge."""
    maxima: list[np.ndarray] = []
    unconverged: list[np.ndarray] = []
    for starts, result in runs:
        is_converged, (values, _, information) = result.is_converged, result.derivatives
        unconverged += list(starts[~is_converged & np.isfinite(values)])
        for vector, metric in zip(
            result.vectors[is_converged], information[is_converged], strict=True
        ):
            if all(are_distinct(vector, found, metric, _VALUE_TOLERANCE) for found in maxima):
                maxima.append(vector)
    return maxima + unconverged


def _vary_means(
    problem: EstimationProblem, means: np.ndarray, pilot: np.ndarray, fractions: Sequence[float]
) -> np.ndarray:
    """Return vectors (fractions, G, p) with the theta of ``pilot``, under lower or higher means.

    The maxima differ in how much of the data's level they attribute to alpha, and how much to the
    neighbors' deviations from their means. The first statistic of each layer moves towards an end
    of its range, and the others follow by regression.
    """
    model_data, covariance = problem.model_data, _compute_independent_covariance(problem)
    low, high = distances = np.empty((2, *means.shape))
    for layer in model_data.structure.layers:
        first, polyhedron = layer.rows.start, layer.family.polyhedron
        variance, side = covariance[first, first], polyhedron.unbounded[0]
        vertices, far = polyhedron.vertices[:, 0], _UNBOUNDED_END * np.sqrt(variance)
        down = -far if side in ("down", "both") else vertices.min() - means[:, first]
        up = far if side in ("up", "both") else vertices.max() - means[:, first]
        regression = (covariance[layer.rows, first] / variance).T
        distances[:, :, layer.rows] = np.array([down, up])[..., None] * regression
    changes = np.array([abs(fraction) * (low if fraction < 0 else high) for fraction in fractions])
    alpha_changes = np.matvec(_sum_interactions(model_data, pilot), changes)
    return pilot + alpha_changes @ _solve_unit_increments(model_data)


def _vary_slopes(problem: EstimationProblem, pilot: np.ndarray) -> list[np.ndarray]:
    """Return vectors (G, p) with no effect of the covariates, and a strong one of either sign."""
    model_data, alpha = problem.model_data, problem.model_data.structure.alpha
    is_slope = np.isin(np.arange(pilot.shape[1]), alpha.index[:, 1:])
    if not is_slope.any():
        return []
    effect = (
        alpha.resolve_entries(pilot * is_slope)[..., 1:] @ sample_design_rows(model_data)[:, 1:].T
    )
    # A free intercept keeps the mean of alpha constant.
    level = effect.mean(axis=-1) * (alpha.index[:, 0] != FIXED)
    change = pilot * is_slope - level @ _solve_unit_increments(model_data)
    variances = _compute_independent_covariance(problem).diagonal()
    squares = np.mean((effect - level[..., None]) ** 2, axis=-1) * variances
    unit_change = change / np.sqrt(squares.sum(axis=1, keepdims=True))
    return [pilot - change + sign * unit_change for sign in (0, 1, -1)]


def _compute_independent_covariance(problem: EstimationProblem) -> np.ndarray:
    """Return the covariance (K, K, G) of the statistics under the fit of independent sites."""
    structure = problem.model_data.structure
    return compute_moments(
        structure, structure.alpha.resolve_entries(problem.independent)[..., 0].T
    )[1]


def _sum_interactions(model_data: ModelData, vectors: np.ndarray) -> np.ndarray:
    """Return the derivatives (G, K, K) of theta by the statistics of all neighbors at once."""
    size, weights = model_data.structure.n_statistics, compute_mean_weights(model_data)
    total = np.zeros((len(vectors), size, size))
    for row, source, index, fixed in model_data.structure.terms:
        if not source.lag:
            weight = 1.0 if source.side == SAME_SITE else weights[source.direction][0]
            coefficient = fixed if index == FIXED else vectors[:, index]
            total[:, row, source.statistic] += weight * coefficient
    return total


def _compute_feedback(model_data: ModelData, vectors: np.ndarray) -> np.ndarray:
    """Return the largest fraction (G,) of an increase of alpha that the centering means cancel."""
    structure, size = model_data.structure, model_data.structure.n_statistics
    rows = sample_design_rows(model_data)[::8]
    alpha = np.moveaxis(structure.alpha.resolve_entries(vectors) @ rows.T, -2, 0)
    means, covariance = compute_moments(structure, alpha.reshape(size, -1))
    # The product makes the derivative NaN wherever a mean is not finite.
    jacobians = (covariance + 0 * means.sum(axis=0)).transpose(2, 0, 1)
    jacobians = jacobians.reshape(*alpha.shape[1:], size, size)
    gains = _sum_interactions(model_data, vectors[0])[:, None] @ jacobians
    gains[~np.isfinite(gains).all(axis=(-2, -1))] = 0
    return np.linalg.eigvals(gains).real.max(axis=(0, 2, 3), initial=0)


def _solve_unit_increments(model_data: ModelData) -> np.ndarray:
    """Return the least-squares changes (K, p) of the vector that add 1 to one row of alpha."""
    structure, rows = model_data.structure, sample_design_rows(model_data)
    loadings = structure.alpha.index[..., None] == np.arange(structure.parameters.size)
    targets = np.repeat(np.eye(structure.n_statistics), len(rows), axis=0)
    return np.linalg.lstsq(np.concatenate(rows @ loadings), targets)[0].T


def sample_design_rows(model_data: ModelData, count: int = _MAX_COVARIATE_ROWS) -> np.ndarray:
    """Return about ``count`` rows of alpha's design matrix, which starts with a column of ones."""
    rows = np.empty((1, 0)) if (rows := model_data.covariate_rows) is None else rows
    return np.insert(rows[:: (len(rows) // count) | 1], 0, 1.0, axis=1)
