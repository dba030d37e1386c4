"""The data as weighted rows of features and statistics, and the pseudo-likelihood of such rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from automodels.conditionals.design import Design
from automodels.data.chunks import Chunk
from automodels.optimization.objective import Derivatives
from automodels.utils.kernel_cache import jit_with_cache

_BLOCK_ROWS = 256
_UNIT_COUNTS = np.empty((0, 0))


class Rows(NamedTuple):
    """Rows for G fits at once; sites with equal features may share a row.

    Attributes
    ----------
    features
        Shape (F, R).
    counts
        Shape (G, R): the number of sites in each row, or None for one site in each.
    statistics
        Shape (k, G, R): the statistics of those sites, summed.
    """

    features: np.ndarray
    counts: np.ndarray | None
    statistics: np.ndarray

    @property
    def size(self) -> int:
        """R, the number of rows."""
        return self.features.shape[1]

    def compute_residuals(self, means: np.ndarray) -> np.ndarray:
        """Return the first fit's statistics (k, R) minus their expectation, for means (k, G, R)."""
        return (self.statistics - (means if self.counts is None else self.counts * means))[:, 0]


class Linearization(NamedTuple):
    """Theta (k, G, R) of some rows, with its Jacobian.

    For each ``(row, feature, index)`` in ``terms``, that feature is a summand of the derivative of
    ``theta[row]`` by the parameter ``index``.
    """

    rows: Rows
    theta: np.ndarray
    terms: np.ndarray


def select_statistics(
    chunk: Chunk, design: Design, likelihood_mask: np.ndarray | None
) -> np.ndarray:
    """Return the statistics of the design's layer, with NaN outside the likelihood mask."""
    statistics = chunk.statistics[design.layer.rows]
    if likelihood_mask is None:
        return statistics
    return np.where(chunk.slice_array(likelihood_mask), statistics, np.nan)


def select_cluster_offsets(
    chunk: Chunk, cluster_offsets: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cluster indices of a chunk as two summands: per line, and per site of a line."""
    line_offsets = np.zeros((*chunk.statistics.shape[1:-1], 1), dtype=np.int64)
    for offsets in cluster_offsets[:-1]:
        line_offsets += chunk.slice_array(offsets)
    return line_offsets.ravel(), cluster_offsets[-1].ravel()


def compute_derivatives(design: Design, rows: Rows, vectors: np.ndarray) -> Derivatives:
    """Differentiate the log pseudo-likelihood less the base measure; -inf outside its domain."""
    theta = design.compute_matrix(vectors) @ rows.features
    linearization = Linearization(rows, theta, design.free_terms)
    cumulants = design.layer.family.cumulants(theta)
    return accumulate_derivatives(linearization, cumulants, vectors.shape[1])


def compute_log_ratios(
    design: Design, rows: Rows, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the conditionals under two arrays of theta (k, G, R).

    Return for each row (G, R) their log ratio, and their symmetric Kullback-Leibler divergence.
    """
    cumulants = design.layer.family.cumulants
    (first_psi, first_mean), (second_psi, second_mean) = cumulants(first, 1), cumulants(second, 1)
    counts, change = 1.0 if rows.counts is None else rows.counts, first - second
    ratios = (rows.statistics * change).sum(axis=0) - counts * (first_psi - second_psi)
    divergence = counts * (change * (first_mean - second_mean)).sum(axis=0)
    # A row without sites may be outside the domain.
    return np.where(counts, ratios, 0.0), np.where(counts, divergence, 0.0)


def accumulate_derivatives(
    linearization: Linearization, cumulants: Sequence[np.ndarray], parameter_count: int
) -> Derivatives:
    """Sum the value, score and expected information of rows, from the cumulants at their theta."""
    rows, theta, terms = linearization
    total = Derivatives.zeros(theta.shape[1], parameter_count)
    _accumulate_rows(
        np.ascontiguousarray(rows.features),
        _UNIT_COUNTS if rows.counts is None else np.ascontiguousarray(rows.counts),
        np.ascontiguousarray(rows.statistics),
        theta,
        *cumulants,
        terms[np.argsort(terms[:, 2], kind="stable")],  # The kernel needs them by parameter.
        *total,
    )
    return total


@jit_with_cache(nogil=True, fastmath={"reassoc", "contract"})
def _accumulate_rows(
    features: np.ndarray,
    counts: np.ndarray,
    statistics: np.ndarray,
    theta: np.ndarray,
    psi: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    terms: np.ndarray,
    value: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
) -> None:
    size, group_count, row_count = theta.shape
    weights, weighted = np.ones(_BLOCK_ROWS), np.empty(_BLOCK_ROWS)
    residuals = np.empty((size, _BLOCK_ROWS))
    # The covariances of the statistics with the score of one parameter.
    covariances = np.empty((size, _BLOCK_ROWS))
    for group in range(group_count):
        total = 0.0
        for start in range(0, row_count, _BLOCK_ROWS):
            stop = min(start + _BLOCK_ROWS, row_count)
            for i in range(stop - start if len(counts) else 0):
                weights[i] = counts[group, start + i]
            _multiply_weights(psi[group, start:stop], weights, weighted)
            for i in range(stop - start):
                total -= weighted[i]
            for row in range(size):
                values = statistics[row, group, start:stop]
                total += _compute_dot(values, theta[row, group, start:stop])
                _multiply_weights(mean[row, group, start:stop], weights, weighted)
                for i in range(len(values)):
                    residuals[row, i] = values[i] - weighted[i]
            for term in range(len(terms)):
                row, feature, index = terms[term, 0], terms[term, 1], terms[term, 2]
                values = features[feature, start:stop]
                gradient[group, index] += _compute_dot(values, residuals[row])
                is_first = term == 0 or terms[term - 1, 2] != index
                for other in range(size):
                    target, entries = covariances[other], covariance[row, other, group, start:stop]
                    for i in range(len(values)):
                        increment = entries[i] * weights[i] * values[i] if weights[i] else 0.0
                        target[i] = increment if is_first else target[i] + increment
                if term + 1 < len(terms) and terms[term + 1, 2] == index:
                    continue
                for other in range(term + 1):
                    moment = _compute_dot(
                        features[terms[other, 1], start:stop], covariances[terms[other, 0]]
                    )
                    information[group, index, terms[other, 2]] += moment
                    if terms[other, 2] != index:
                        information[group, terms[other, 2], index] += moment
                    if not np.isfinite(moment):
                        total = np.nan
        value[group] = total if np.isfinite(total) else -np.inf


@jit_with_cache(nogil=True)
def _multiply_weights(values: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    # A row without sites may be outside the domain.
    for i in range(len(values)):
        out[i] = values[i] * weights[i] if weights[i] else 0.0


@jit_with_cache(nogil=True, fastmath={"reassoc", "contract"})
def _compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@jit_with_cache(nogil=True)
def add_scores(
    features: np.ndarray,
    residuals: np.ndarray,
    terms: np.ndarray,
    clusters: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add each row's score to that of its cluster, in an array (clusters, p)."""
    for start in range(0, len(clusters), _BLOCK_ROWS):
        block = clusters[start : start + _BLOCK_ROWS]
        for term in range(len(terms)):
            feature, residual = features[terms[term, 1], start:], residuals[terms[term, 0], start:]
            target, total = scores[:, terms[term, 2]], 0.0
            # Consecutive rows mostly share a cluster, so summing them first saves scattered writes.
            for i in range(len(block)):
                total += feature[i] * residual[i]
                if i + 1 == len(block) or block[i + 1] != block[i]:
                    target[block[i]] += total
                    total = 0.0
