"""Sites with no neighbors: one variable is integrated in closed form, the other by quadrature."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from automodels.data.model_data import ModelData
from automodels.exceptions import ConvergenceError
from automodels.families import Family
from automodels.likelihood.base import ExactLikelihood
from automodels.likelihood.objective import Moments
from automodels.specification.structure import ModelStructure

_NODE_COUNTS = (256, 1024, 4096, 16384)
_CHUNK_VALUES = 1 << 16
# Errors of the total log-likelihood: to select a rule at the start, and to accept the result.
_TARGET_ERROR, _MAX_ERROR = 1e-6, 1e-2
# On the real line onto which the support is mapped; beyond it a square overflows.
_MAX_COORDINATE = 300.0


def has_independent_pairs(structure: ModelStructure) -> bool:
    """Return whether sites are independent, with one or two variables each."""
    return len(structure.layers) <= 2 and not structure.beta.nonzero_mask.any()


class _Rule(NamedTuple):
    """A quadrature rule; ``error_weights`` (nodes, 2) map its terms to error estimates."""

    statistics: np.ndarray
    log_weights: np.ndarray
    error_weights: np.ndarray


class QuadratureLikelihood(ExactLikelihood):
    """The likelihood of independent sites; quadrature is over the outer of two variables.

    Attributes
    ----------
    is_accurate
        Whether no value is missing, and a rule reaches the target error at ``vector``.
    """

    method = "quadrature"

    def __init__(self, model_data: ModelData, vector: np.ndarray) -> None:
        super().__init__(model_data)
        *self._outer, self._inner = self.structure.layers
        self.is_accurate = False
        if not self.likelihood_mask.all():
            return
        # Sites with equal covariates share their integral.
        columns = self.energy.columns
        _, self._unique_indices, counts = np.unique(
            columns.reshape(len(columns), -1), axis=1, return_index=True, return_counts=True
        )
        self._counts = counts * (self.values[0].size / columns[0].size)
        self._statistics = self.energy.evaluate_statistics(self.values[:, None])
        self._base_measure = sum(
            family.evaluate_base_measure(values).sum()
            for family, values in zip(self.structure.families, self.values, strict=True)
        )
        self._rule = _Rule(np.zeros((0, 1)), np.zeros(1), np.zeros((1, 1)))
        for node_count in _NODE_COUNTS:
            if self._outer:
                self._rule = _build_rule(self._outer[0].family, self.values[0].ravel(), node_count)
            if self._estimate_error(vector) < _TARGET_ERROR:
                self.is_accurate = True
                break

    def __call__(self, vector: np.ndarray) -> tuple[Moments, Moments]:
        """Return the energy of the data, and the integral over all sites."""
        energy, size, rows = self.energy, len(vector), self._inner.rows
        alpha_jacobian, model = energy.compute_alpha_jacobian(vector), Moments.zeros(size)
        value = energy.compute_value(self._statistics, vector)[0]
        gradient = energy.compute_gradient(self._statistics, alpha_jacobian)[0]
        outer, jacobian = self._rule.statistics, self._select_unique(alpha_jacobian)
        coupling = self.structure.coupling[rows, : rows.start].to_linear_forms(size)[..., :-1]
        coupling_jacobian = np.einsum("klp,lm->pkm", coupling, outer)[:, :, None]
        for sites, theta, log_partitions, masses in self._iter_chunks(vector):
            # The total variance, conditional on the outer variable.
            weights = self._counts[sites, None] * masses
            inner_mean, inner_covariance = (
                np.where(masses > 0, array, 0.0)
                for array in self._inner.family.cumulants(theta)[1:]
            )
            theta_jacobian = jacobian[:, rows, sites, None] + coupling_jacobian
            means = np.einsum("pks,km->psm", jacobian[:, : rows.start, sites], outer)
            means = means + (theta_jacobian * inner_mean).sum(axis=1)
            residuals = np.where(masses > 0, means - (means * masses).sum(-1, keepdims=True), 0.0)
            weighted = np.einsum("klsm,plsm->pksm", inner_covariance * weights, theta_jacobian)
            covariance = (residuals * weights).reshape(size, -1) @ residuals.reshape(size, -1).T
            covariance += weighted.reshape(size, -1) @ theta_jacobian.reshape(size, -1).T
            mean = (means * weights).sum(axis=(1, 2))
            model = model.add_independent(
                Moments(self._counts[sites] @ log_partitions, mean, covariance)
            )
        return Moments(value, gradient, np.zeros((size, size))), model

    def compute_log_likelihood(self, vector: np.ndarray) -> float:
        """Return the log density of the data."""
        log_partition = sum(
            self._counts[sites] @ logs for sites, _, logs, _ in self._iter_chunks(vector)
        )
        energy = self.energy.compute_value(self._statistics, vector)[0]
        return energy + self._base_measure - log_partition

    def verify_accuracy(self, vectors: np.ndarray) -> None:
        """Raise ConvergenceError unless the quadrature is accurate at all ``vectors``."""
        for vector in vectors:
            if not (error := self._estimate_error(vector)) < _MAX_ERROR:
                raise ConvergenceError(
                    f"quadrature over {self._outer[0].name!r} leaves an error of {error:.2g} in "
                    f"the log-likelihood at {vector.round(4).tolist()}; its distribution there is "
                    "too narrow or its tails too heavy",
                    "quadrature_error",
                    error=error,
                    vector=vector,
                )

    @np.errstate(all="ignore")
    def _estimate_error(self, vector: np.ndarray) -> float:
        return sum(
            self._counts[sites] @ np.abs(masses @ self._rule.error_weights).sum(axis=1)
            for sites, _, _, masses in self._iter_chunks(vector)
        )

    def _iter_chunks(
        self, vector: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield sites, their inner theta by node, log integrals, and probabilities by node."""
        (outer, log_weights, _), rows = self._rule, self._inner.rows
        alpha = self._select_unique(self.energy.compute_alpha(vector))
        coupling_term = self.structure.coupling.resolve_entries(vector)[rows, : rows.start] @ outer
        chunk_size = max(_CHUNK_VALUES // len(log_weights), 1)
        for start in range(0, len(self._counts), chunk_size):
            sites = slice(start, start + chunk_size)
            theta = alpha[rows, sites, None] + coupling_term[:, None]
            log_terms = self._inner.family.cumulants(theta, 0)[0] + log_weights
            log_terms += alpha[: rows.start, sites].T @ outer
            maxima = log_terms.max(axis=1, keepdims=True)
            terms = np.exp(log_terms - maxima)
            totals = terms.sum(axis=1, keepdims=True)
            yield sites, theta, (maxima + np.log(totals))[:, 0], terms / totals

    def _select_unique(self, array: np.ndarray) -> np.ndarray:
        """Keep one site for each row of covariates; centering does not distinguish the others."""
        by_site = array[..., : self.energy.columns.shape[-1]]
        return by_site.reshape(*array.shape[:-2], -1)[..., self._unique_indices]


def _build_rule(family: Family, values: np.ndarray, count: int) -> _Rule:
    """Return about ``count`` nodes: the first integers, or a double-exponential rule, and atoms.

    The error estimates are the change from omitting every other node, and the mass at open ends.
    """
    support, atoms = family.support, np.array(family.atoms, float)
    if family.is_discrete or family.step:
        first, unit = family.step or support.lower, family.step or 1
        last = min(support.upper, first + count * unit + 2 * (values.max() - first))
        x = np.setdiff1d(np.arange(first, last + unit / 2, unit), atoms)
        log_weights, error_weights = np.zeros(len(x)), np.zeros((len(x), 2))
        error_weights[-1, 1] = len(x) * (last < support.upper)
    else:
        with np.errstate(divide="ignore"):
            on_line = support.to_line(values[~np.isin(values, atoms)])  # type: ignore[union-attr]
        on_line = on_line[np.isfinite(on_line)]
        center, width = (on_line.mean(), on_line.std()) if len(set(on_line[:99])) > 1 else (0, 1)
        low, high = np.arcsinh((_MAX_COORDINATE * np.r_[-1, 1] - center) / width)
        u, step = np.linspace(low, high, count, retstep=True)
        mapped = support.from_line(pt.as_tensor(center + width * np.sinh(u)))  # type: ignore[union-attr]
        x, log_jacobian = pt.stack(mapped).eval(mode="FAST_COMPILE")
        is_usable = np.isfinite(family.evaluate_statistics(x)).all(axis=0) & ~np.isin(x, atoms)
        x, log_weights = x[is_usable], (log_jacobian + np.log(step * width * np.cosh(u)))[is_usable]
        error_weights = np.zeros((len(x), 2))
        error_weights[:, 0], error_weights[[0, -1], 1] = (-1) ** np.arange(len(x)), 1 / step
    x, padding = np.append(x, atoms), (0, len(atoms))
    log_weights = np.pad(log_weights, padding) + family.evaluate_base_measure(x)
    return _Rule(
        family.evaluate_statistics(x), log_weights, np.pad(error_weights, (padding, (0, 0)))
    )
