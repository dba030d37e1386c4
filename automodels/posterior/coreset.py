"""A weighted subsample of the rows that approximates all rows where the posterior has its mass.

The statistics enter linearly and stay exact. Only the sum of the log-partition is subsampled, with
weights that reproduce its value, gradient and Hessian at the posterior mode.
"""

import numpy as np

from automodels.conditionals.design import Design
from automodels.optimization.objective import Derivatives
from automodels.pseudolikelihood.rows import Rows, compute_derivatives
from automodels.symbolic.row_likelihood import CHUNK_ROWS, RowArrays, SummedLogPartition
from automodels.utils.linalg import compute_whitening

_MIN_ROW_COUNT = 3000
_ROWS_PER_MOMENT = 16
_MIN_REDUCTION_FACTOR = 3
_TILTING_STEP_COUNT = 6
# The error of the log density at a probe, relative to 1 plus its decrease from the mode.
TOLERANCE = 1e-3


def is_reducible(design: Design, rows: RowArrays) -> bool:
    """Return whether there are enough ``rows`` for a coreset to save time."""
    return len(rows.counts) >= _MIN_REDUCTION_FACTOR * _get_initial_size(design)


def build_coreset(
    design: Design, rows: RowArrays, mode: np.ndarray, probes: np.ndarray
) -> RowArrays:
    """Return a coreset that is accurate at all ``probes`` (n, p), or else ``rows``."""
    chunks = [slice(start, start + CHUNK_ROWS) for start in range(0, len(rows.counts), CHUNK_ROWS)]
    target = Derivatives.sum_terms(
        _differentiate_chunk(design, rows, index, mode) for index in chunks
    )
    if not np.isfinite(target.value[0]):
        return rows
    information, steps = target.information[0], probes - mode
    tolerances = TOLERANCE * (1 + np.vecdot(steps @ information, steps) / 2)
    expected = _sum_log_partition(design, rows, probes)
    # Steps (p, q) of unit information; a layer may not depend on every parameter.
    whiten, _, eigenvalues = compute_whitening(information, 1e-300)
    basis = whiten[eigenvalues > 1e-12 * eigenvalues[-1]].T
    leverages = np.concatenate(
        [_compute_leverages(design, rows.features[:, index], mode, basis) for index in chunks]
    )
    # Half of the probability is proportional to the site count, and half to the information.
    rates = rows.counts * (1 / rows.counts.sum() + leverages / (rows.counts @ leverages)) / 2
    uniform_draws, size = np.random.default_rng(0).random(len(rates)), _get_initial_size(design)
    while _MIN_REDUCTION_FACTOR * size <= len(rates):
        indices = np.flatnonzero(uniform_draws < size * rates)
        features = rows.features[:, indices].copy()
        weights = rows.counts[indices] / np.minimum(size * rates[indices], 1)
        with np.errstate(all="ignore"):
            weights = _tilt_weights(design, features, weights, mode, basis, target)
            coreset = rows._replace(features=features, counts=weights)
            if (abs(_sum_log_partition(design, coreset, probes) - expected) < tolerances).all():
                return coreset
        size *= 4
    return rows


def _get_initial_size(design: Design) -> int:
    return max(_MIN_ROW_COUNT, _ROWS_PER_MOMENT * (design.n_parameters + 2) ** 2 // 2)


def _differentiate_chunk(
    design: Design, rows: RowArrays, index: slice, vector: np.ndarray
) -> Derivatives:
    """Return the derivatives of minus the sum of the log-partition."""
    counts = rows.counts[None, index]
    statistics = np.zeros((design.layer.family.size, *counts.shape))
    chunk = Rows(rows.features[:, index], counts, statistics)
    return compute_derivatives(design, chunk, vector[None])


def _sum_log_partition(design: Design, rows: RowArrays, vectors: np.ndarray) -> np.ndarray:
    op, matrices = SummedLogPartition(design.layer.family), design.compute_matrix(vectors)
    return np.array(
        [op.compute_outputs(m, rows.features, rows.counts)[0] for m in matrices.swapaxes(0, 1)]
    )


def _compute_cumulants(
    design: Design, features: np.ndarray, mode: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return each row's three cumulants, and the Jacobian (k, rows, q) of theta along ``basis``."""
    theta = design.compute_matrix(mode[None])[:, 0] @ features
    return *design.layer.family.cumulants(theta), features.T @ (design.loadings @ basis)


def _compute_leverages(
    design: Design, features: np.ndarray, mode: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    *_, covariance, jacobian = _compute_cumulants(design, features, mode, basis)
    return np.sum(covariance * np.vecdot(jacobian[:, None], jacobian), axis=(0, 1))


def _tilt_weights(
    design: Design,
    features: np.ndarray,
    weights: np.ndarray,
    mode: np.ndarray,
    basis: np.ndarray,
    target: Derivatives,
) -> np.ndarray:
    """Rescale ``weights`` by minimum-norm log factors to match the ``target`` derivatives."""
    psi, mean, covariance, jacobian = _compute_cumulants(design, features, mode, basis)
    hessians = jacobian.transpose(1, 2, 0) @ covariance.T @ jacobian.swapaxes(0, 1)
    upper = np.triu_indices(basis.shape[1])
    moments = np.vstack([psi, np.einsum("kr,krq->qr", mean, jacobian), hessians[:, *upper].T])
    totals = np.hstack([-target.value, -target.gradient[0] @ basis, np.equal(*upper)])
    scale = np.linalg.norm(moments * weights, axis=1) + 1e-300
    moments, totals = moments / scale[:, None], totals / scale
    for _ in range(_TILTING_STEP_COUNT):
        terms = moments * weights
        if not np.isfinite(terms).all():
            break
        multipliers = np.linalg.lstsq(terms @ terms.T, totals - terms.sum(axis=1), rcond=1e-13)[0]
        weights = weights * np.exp(np.clip(multipliers @ terms, -2, 2))
    return weights
