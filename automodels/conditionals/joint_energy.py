"""The energy of samples of whole fields as a function of the parameters, and its gradient."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from automodels.conditionals.centering import compute_moments
from automodels.conditionals.field_distribution import (
    build_field_distribution,
    compute_field_alpha,
    fill_undefined_sites,
    flatten_fields,
)
from automodels.conditionals.numeric import compute_neighbor_term, expand_to_sites, sum_neighbors
from automodels.data.model_data import ModelData
from automodels.families import Bernoulli, Family
from automodels.graphs.base import NeighborSumPlan
from automodels.simulation import FieldLaw
from automodels.specification.structure import FIXED

_INDICATOR_FAMILIES = (Bernoulli(),)


@dataclass(frozen=True, eq=False)
class JointEnergy:
    """The log joint density of the fields of ``data``, less its constant and base measure.

    Its gradient by the parameters is the sufficient statistic, which depends on the parameters
    only in a centered model. A sample has a value for every site of every field, and the
    ``statistics`` of several have shape (K, samples, fields, sites).
    """

    data: ModelData

    @property
    def families(self) -> tuple[Family, ...]:
        """The family of each layer."""
        return self.data.structure.families

    @cached_property
    def columns(self) -> np.ndarray:
        """The constant 1 and the covariates, with shape (C, 1 or fields, 1 or sites)."""
        return flatten_fields(self.data, self._broadcast_columns)

    def compute_alpha(self, vector: np.ndarray) -> np.ndarray:
        """Return theta with all neighbor statistics at 0: (K, 1 or fields, 1 or sites)."""
        return compute_field_alpha(self.data, vector)

    def compute_alpha_jacobian(self, vector: np.ndarray) -> np.ndarray:
        """Return the derivative of `compute_alpha`: (p, K, 1 or fields, 1 or sites)."""
        data, structure, columns = self.data, self.data.structure, self._broadcast_columns
        forms = structure.alpha.to_linear_forms(len(vector))[..., :-1]
        jacobian = np.einsum("kcp,c...->pk...", forms, columns)
        if not structure.centered:
            return np.array([flatten_fields(data, derivative) for derivative in jacobian])
        alpha = np.tensordot(structure.alpha.resolve_entries(vector), columns, 1)
        means, covariance = compute_moments(structure, alpha)
        means, derivatives = expand_to_sites(data, means), []
        for index, derivative in enumerate(jacobian):
            summands = ((t.row, t.source, 1) for t in structure.terms if t.index == index)
            direct = sum_neighbors(structure, means, structure.build_sum_plan(len(means), summands))
            change = np.einsum("kl...,l...->k...", covariance, derivative)
            indirect = compute_neighbor_term(structure, vector, expand_to_sites(data, change))
            derivatives.append(flatten_fields(data, derivative - direct - indirect))
        return np.array(derivatives)

    def build_distribution(self, vector: np.ndarray) -> FieldLaw:
        """Return the distribution of one sample, with a draw for each field."""
        alpha = self.compute_alpha(vector)
        return build_field_distribution(self.data, vector, alpha, families=self.families)

    def evaluate_statistics(self, values: np.ndarray) -> np.ndarray:
        """Map values (layers, samples, fields, sites) to statistics, 0 at excluded sites."""
        excluded_mask, parts = self.data.excluded_mask, []
        for layer_index, family in enumerate(self.families):
            parts.append(family.evaluate_statistics(values[layer_index]))
            if excluded_mask is not None:
                parts[-1][..., excluded_mask[layer_index].ravel()] = 0
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def compute_value(self, statistics: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """Return the energy of each sample."""
        site_energy = _contract_statistics(statistics, self.compute_alpha(vector)[None])[:, 0]
        return site_energy + self._sum_pair_products(statistics) @ np.append(vector, 1)

    def compute_difference(
        self, statistics: np.ndarray, start: np.ndarray, end: np.ndarray
    ) -> np.ndarray:
        """Return the energy of each sample at the vector ``end`` minus that at ``start``."""
        alpha_change = self.compute_alpha(end) - self.compute_alpha(start)
        site_change = _contract_statistics(statistics, alpha_change[None])[:, 0]
        return site_change + self._sum_pair_products(statistics)[:, :-1] @ (end - start)

    def compute_gradient(self, statistics: np.ndarray, alpha_jacobian: np.ndarray) -> np.ndarray:
        """Return the sufficient statistics (samples, p), at the vector of ``alpha_jacobian``."""
        site_gradient = _contract_statistics(statistics, alpha_jacobian)
        return site_gradient + self._sum_pair_products(statistics)[:, :-1]

    @cached_property
    def _broadcast_columns(self) -> np.ndarray:
        intercept = np.ones((1,) * len(self.data.dimensions.dims))
        columns = np.broadcast_arrays(intercept, *self.data.covariate_columns)
        return fill_undefined_sites(np.stack(columns))

    def _sum_pair_products(self, statistics: np.ndarray) -> np.ndarray:
        """Return the factor (samples, p + 1) of each parameter, then of 1, in the interactions."""
        structure, (plan, factors) = self.data.structure, self._pair_plan
        size, sample_count = statistics.shape[:2]
        totals = np.zeros((sample_count, structure.parameters.size + 1))
        if factors:
            fields = statistics.reshape(size, -1, *self.data.dimensions.site_shape)
            sums = sum_neighbors(structure, fields, plan).reshape(len(factors), sample_count, -1)
            for (row, index), neighbor_sum in zip(factors, sums, strict=True):
                values = statistics[row].reshape(sample_count, -1)
                totals[:, index] += np.vecdot(values, neighbor_sum)
        return totals

    @cached_property
    def _pair_plan(self) -> tuple[NeighborSumPlan, list[tuple[int, int]]]:
        """The neighbor sums, and the row and parameter index that multiply each."""
        structure, factors, summands = self.data.structure, dict[tuple[int, int], int](), []
        for (row, source, index, fixed), weight in structure.list_energy_terms():
            output = factors.setdefault((row, index), len(factors))
            summands.append((output, source, weight * (fixed if index == FIXED else 1)))
        return structure.build_sum_plan(len(factors), summands), list(factors)


class IndicatorJointEnergy(JointEnergy):
    """The energy of a mixed state's indicators, with non-interacting magnitudes integrated out."""

    @property
    def families(self) -> tuple[Family, ...]:
        """The family of the indicator."""
        return _INDICATOR_FAMILIES

    def compute_alpha(self, vector: np.ndarray) -> np.ndarray:
        """Return the log-odds of a site whose neighbors are all at the atom."""
        return super().families[0].indicator_logit(super().compute_alpha(vector))[None]

    def compute_alpha_jacobian(self, vector: np.ndarray) -> np.ndarray:
        """Return the derivative of those log-odds."""
        jacobian = super().compute_alpha_jacobian(vector)
        base = super().families[0].off_atom_family  # type: ignore[attr-defined]
        means = base.cumulants(super().compute_alpha(vector)[1:], 1)[1]
        return jacobian[:, :1] + (jacobian[:, 1:] * means).sum(axis=1, keepdims=True)


def sum_broadcast_axes(array: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Sum over those of the last two axes, fields and sites, along which ``other`` has length 1."""
    return array.sum(axis=tuple(axis for axis in (-2, -1) if other.shape[axis] == 1), keepdims=True)


def _contract_statistics(statistics: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Contract statistics (K, samples, fields, sites) with weights (q, K, ...) to (samples, q)."""
    by_sample = sum_broadcast_axes(statistics, weights).swapaxes(0, 1)
    return by_sample.reshape(len(by_sample), -1) @ weights.reshape(len(weights), -1).T
