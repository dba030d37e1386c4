"""The slacks of a list of inequalities, their tangents, and their smoothed versions."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from automodels.constraints.backends import NUMPY, Array, Backend, compute_infimum, find_minimizers
from automodels.constraints.inequalities import (
    Centering,
    Eigenvalue,
    Inequality,
    Infimum,
    Minimum,
    Term,
)


class ConstraintSystem:
    """Evaluates m inequalities together.

    Their terms are grouped into batches. A batch of T terms has ``evaluate_terms``, which returns
    their unweighted values (..., T), and ``compute_tangents``, which returns forms (T, p + 1).
    """

    def __init__(self, inequalities: Sequence[Inequality], size: int) -> None:
        count = len(inequalities)
        self.forms = np.reshape([inequality.form for inequality in inequalities], (count, size + 1))
        groups: dict[Any, list[Any]] = defaultdict(list)
        for row, inequality in enumerate(inequalities):
            for term in inequality.terms:
                groups[_get_batch_key(term)].append((term, np.eye(1, count, row)[0] * term.weight))
        # Each batch is paired with the weights (m, T) of its terms in the inequalities.
        self._batches = []
        for key in sorted(groups, key=lambda key: list(_BATCH_TYPES).index(key[0])):
            terms, weights = zip(*groups[key], strict=True)
            self._batches.append((_BATCH_TYPES[key[0]](*terms), np.column_stack(weights)))

    def compute_slacks(self, vectors: Array, backend: Backend = NUMPY, scale: Array = 1.0) -> Array:
        """Return ``scale`` times the left sides (..., m) at ``vectors / scale``.

        Where a term is unbounded, NumPy gives -inf and the value of a tensor is undefined.
        """
        slacks = backend.evaluate_forms(self.forms, vectors, scale)
        for batch, weights in self._batches:
            values = batch.evaluate_terms(backend, vectors, scale)
            slacks = slacks + backend.sum_terms(weights, values)
        return slacks

    def is_interior(self, vectors: np.ndarray) -> np.ndarray:
        """Return whether all slacks of each of ``vectors`` (..., p) are positive."""
        return (self.compute_slacks(vectors) > 0).all(axis=-1)

    def compute_soft_slacks(
        self, backend: Backend, vectors: Array, temperatures: Array
    ) -> tuple[Array, Array]:
        """Return the slacks with soft minima, and minus their derivatives by ``temperatures``."""
        slacks, rates = backend.evaluate_forms(self.forms, vectors), np.zeros(len(self.forms))
        for batch, weights in reversed(self._batches):
            if isinstance(batch, _MinimumBatch):
                values, entropies = batch.segments.compute_soft_minimum(
                    backend,
                    backend.evaluate_forms(batch.forms, vectors),
                    backend.apply_matrix(weights.T != 0, temperatures),
                )
                rates = backend.apply_matrix(weights, entropies)
            else:
                values = batch.evaluate_terms(backend, vectors, 1.0)
            slacks = slacks + backend.sum_terms(weights, values)
        return slacks, rates

    def compute_tangents(self, vector: np.ndarray) -> np.ndarray:
        """Return forms (m, p + 1) that equal the slacks at ``vector`` and bound concave ones."""
        point = np.append(vector, 1.0)
        parts = (weights @ batch.compute_tangents(point) for batch, weights in self._batches)
        return sum(parts, self.forms.copy())


class Segments:
    """Consecutive ranges of the last axis. Sums are matrix products, which keeps graphs small."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.matrix = np.repeat(np.eye(len(lengths)), lengths, axis=1)
        # A short segment is padded by repeating its indices, which preserves its minimum.
        self.indices = np.array(
            [np.resize(np.flatnonzero(row), max(lengths)) for row in self.matrix]
        )

    def compute_minimum(self, values: Array) -> Array:
        """Return the minimum of each segment."""
        return values[..., self.indices].min(axis=-1)

    def compute_soft_minimum(
        self, backend: Backend, values: Array, temperatures: Array, rates: Array = 0.0
    ) -> tuple[Array, Array]:
        """Return ``-t * logsumexp(-values / t)`` for temperatures t, and minus its derivative by t.

        That is the entropy of the softmax plus the mean of ``rates``, which is ``-d values / dt``.
        """
        xp, apply_matrix = backend.xp, backend.apply_matrix
        minimum = self.compute_minimum(backend.stop_gradient(values))
        excess = values - apply_matrix(self.matrix.T, minimum)
        excess = excess / apply_matrix(self.matrix.T, temperatures)
        total = apply_matrix(self.matrix, xp.exp(-excess))
        mean = apply_matrix(self.matrix, xp.exp(-excess) * (excess + rates)) / total
        return minimum - temperatures * xp.log(total), xp.log(total) + mean


class _MinimumBatch:
    def __init__(self, *terms: Minimum) -> None:
        self.forms = np.concatenate([term.forms for term in terms])
        self.segments = Segments([len(term.forms) for term in terms])

    def evaluate_terms(self, backend: Backend, vectors: Array, scale: Array) -> Array:
        return self.segments.compute_minimum(backend.evaluate_forms(self.forms, vectors, scale))

    def compute_tangents(self, point: np.ndarray) -> np.ndarray:
        indices = self.segments.indices
        columns = (self.forms @ point)[indices].argmin(axis=1)
        return self.forms[indices[np.arange(len(indices)), columns]]


class _InfimumBatch:
    def __init__(self, *terms: Infimum) -> None:
        self.family, self.forms = terms[0].family, np.stack([term.forms for term in terms], axis=1)

    def evaluate_terms(self, backend: Backend, vectors: Array, scale: Array) -> Array:
        # Absent weights are literal zeros, because the infimum may have no derivative there.
        weights = [
            backend.evaluate_forms(row, vectors, scale) if row.any() else 0.0 for row in self.forms
        ]
        values = backend.compute_infimum(self.family, weights)
        return backend.xp.where(values > 0, 0.0, values)

    def compute_tangents(self, point: np.ndarray) -> np.ndarray:
        weights = (self.forms @ point).T
        statistics = find_minimizers(self.family, weights)
        statistics[compute_infimum(self.family, weights) > 0] = 0
        return np.einsum("tk,ktp->tp", statistics, self.forms)


class _EigenvalueBatch:
    def __init__(self, term: Eigenvalue) -> None:
        self.forms, self.compute_gradients = term.forms, term.function.compute_gradients

    def evaluate_terms(self, backend: Backend, vectors: Array, scale: Array) -> Array:
        couplings = backend.evaluate_forms(self.forms, vectors, scale)
        products = backend.apply_function(self.compute_gradients, couplings) * couplings
        return -products.sum(axis=-1, keepdims=True)

    def compute_tangents(self, point: np.ndarray) -> np.ndarray:
        return -(self.compute_gradients(self.forms @ point) @ self.forms)[None]


class _CenteringBatch:
    """Supports only NumPy and ``scale=1``, because no bijection contains a centering term."""

    def __init__(self, term: Centering) -> None:
        self.term = term

    def evaluate_terms(self, backend: Backend, vectors: Array, scale: Array) -> Array:
        points = np.insert(vectors, vectors.shape[-1], 1.0, axis=-1)
        return self._evaluate_rows(points).min(axis=-1, keepdims=True)

    def compute_tangents(self, point: np.ndarray) -> np.ndarray:
        term, values = self.term, self._evaluate_rows(point)
        if np.isneginf(values.min()):
            return np.zeros((1, len(point)))
        theta_forms = np.einsum("kcp,c->kp", term.alpha, term.design[values.argmin()])
        _, means, covariance = term.family.cumulants(theta_forms @ point)
        tangent = -means @ term.forms - term.forms @ point @ covariance @ theta_forms
        tangent[-1] += values.min() - tangent @ point
        return tangent[None]

    @np.errstate(all="ignore")
    def _evaluate_rows(self, points: np.ndarray) -> np.ndarray:
        """Return ``-forms . E[B]`` at each row of the design, or -inf where there is no mean."""
        term = self.term
        theta = np.moveaxis(np.inner(points, term.alpha) @ term.design.T, -2, 0)
        log_partition, means = term.family.cumulants(theta, order=1)
        values = -np.einsum("...k,k...n->...n", points @ term.forms.T, means)
        return np.where(np.isfinite(log_partition) & np.isfinite(values), values, -np.inf)


_BATCH_TYPES: dict[type, Any] = {
    Minimum: _MinimumBatch,
    Eigenvalue: _EigenvalueBatch,
    Infimum: _InfimumBatch,
    Centering: _CenteringBatch,
}


def _get_batch_key(term: Term) -> tuple:
    """Batch all minima, and the infima of one family that have the same non-zero weights."""
    if isinstance(term, Infimum):
        return Infimum, term.family, term.forms.any(axis=1).tobytes()
    return type(term), None if isinstance(term, Minimum) else object()
