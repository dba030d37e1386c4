"""The chain rule through centering means that differ between sites, because of covariates."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from automodels.conditionals.centering import compute_mean_hessian, compute_moments
from automodels.conditionals.design import Design
from automodels.data.groups import Groups
from automodels.data.model_data import ModelData
from automodels.optimization.objective import Derivatives
from automodels.pseudolikelihood.rows import (
    Linearization,
    Rows,
    accumulate_derivatives,
    compute_derivatives,
)
from automodels.pseudolikelihood.site_rows import RowBatch, SiteRows
from automodels.specification.structure import FIXED


class _MeanSum(NamedTuple):
    """Centering subtracts ``weights @ means[statistic]`` from a feature."""

    feature: int
    statistic: int
    weights: Any


class _Neighbors(NamedTuple):
    """The covariates (C, m) of all neighbors of some rows, and the sums over those neighbors."""

    columns: np.ndarray
    sums: list[_MeanSum]


class CenteredSiteRows(SiteRows):
    """Site rows whose features are centered again at each parameter vector.

    A row's last column is its flat index in the covariates, which identifies its neighbors.
    """

    # Centering needs several times the temporary memory, which must stay in the CPU cache.
    _BATCH_DIVISOR = 4

    def __init__(self, design: Design, data: ModelData, groups: Groups) -> None:
        super().__init__(design, data, groups)
        site_shape, columns = data.dimensions.site_shape, data.covariate_columns
        self._shape = np.broadcast_shapes(site_shape, *(column.shape for column in columns))
        self._field_size, self._mean_sums = math.prod(site_shape), _list_mean_sums(data, design)
        index = design.structure.alpha.index
        self._alpha_indices = np.unique(index[index != FIXED])
        self._alpha_loadings = (index[:, None] == self._alpha_indices[:, None]).astype(float)
        indices = np.arange(math.prod(self._shape), dtype=float).reshape(-1, self._field_size)
        if (is_missing := np.isnan(sum(columns))).any():
            # A site has no conditional if a neighbor has no covariates.
            missing_mask = np.broadcast_to(is_missing, self._shape).reshape(indices.shape)
            for mean_sum in self._mean_sums:
                indices[missing_mask @ abs(mean_sum.weights).T > 0] = np.nan
        self._columns = [*columns, indices.reshape(self._shape)]

    def apply_chain_rule(
        self,
        vectors: np.ndarray,
        groups: np.ndarray,
        subsample: bool,
        fixed_means: np.ndarray | None,
    ) -> tuple[Derivatives, np.ndarray]:
        """Return derivatives with the expected information, and its excess over the observed."""

        @np.errstate(all="ignore")
        def differentiate_batch(batch: RowBatch, index: int) -> tuple[Derivatives, Any]:
            if fixed_means is None:
                return self._differentiate_batch(batch, vectors[index])
            features = batch.rows.features.copy()
            for feature, statistic, weights in batch.neighbors.sums:
                means = np.full(weights.shape[1], fixed_means[index, statistic])
                features[feature] -= weights @ means
            rows = batch.rows._replace(features=features)
            return compute_derivatives(self.design, rows, vectors[[index]]), 0.0

        total = Derivatives.zeros(*vectors.shape)
        excess = np.zeros(total.information.shape)
        for index, result in self._map_batches(differentiate_batch, groups, subsample):
            total.add_rows(result[0], index)
            excess[index] += result[1]
        return total, excess

    def _find_neighbors(self, rows: Rows) -> _Neighbors:
        indices = rows.features[self.design.n_columns].astype(np.int64)
        sites = indices % self._field_size
        blocks = [mean_sum.weights[sites] for mean_sum in self._mean_sums]
        neighbors = [b.indices + np.repeat(indices - sites, np.diff(b.indptr)) for b in blocks]
        codes, distinct = pd.factorize(np.concatenate([sites[:0], *neighbors]))
        positions = np.unravel_index(distinct, self._shape)
        columns = (np.ones(1), *self._columns[:-1])
        ends = np.cumsum(list(map(len, neighbors)), dtype=int)
        shape = (rows.size, len(distinct))
        sums = [
            mean_sum._replace(weights=sparse.csr_array((block.data, part, block.indptr), shape))
            for mean_sum, block, part in zip(
                self._mean_sums, blocks, np.split(codes.astype(np.int32), ends), strict=False
            )
        ]
        return _Neighbors(
            np.array([np.broadcast_to(column, self._shape)[positions] for column in columns]), sums
        )

    def _linearize_batch(self, batch: RowBatch, vector: np.ndarray) -> Linearization:
        structure = self.design.structure
        alpha = structure.alpha.resolve_entries(vector) @ batch.neighbors.columns
        return self._center_features(batch, vector, *compute_moments(structure, alpha))[0]

    def _center_features(
        self, batch: RowBatch, vector: np.ndarray, means: np.ndarray, covariance: np.ndarray
    ) -> tuple[Linearization, list[np.ndarray]]:
        """Return the linearization, and each mean sum's Jacobian (q, rows) by alpha's parameters.

        The dependence of theta on those parameters through the means becomes extra features.
        """
        design, (columns, sums), row_count = self.design, batch.neighbors, batch.rows.size
        matrix = design.compute_matrix(vector[None])[:, 0]
        centered_rows = np.flatnonzero(matrix[:, [item.feature for item in sums]].any(axis=1))
        feature_count, alpha_count = design.n_features, len(self._alpha_indices)
        features = np.zeros((feature_count + len(centered_rows) * alpha_count, row_count))
        features[:feature_count] = batch.rows.features
        extra_features = features[feature_count:].reshape(
            len(centered_rows), alpha_count, row_count
        )
        entry_count = len(covariance) * len(columns)
        loadings = self._alpha_loadings.swapaxes(0, 1).reshape(alpha_count, entry_count)
        mean_jacobians = {
            statistic: loadings
            @ (covariance[statistic][:, None] * columns).reshape(entry_count, -1)
            for statistic in {item.statistic for item in sums}
        }
        sum_jacobians = []
        for feature, statistic, weights in sums:
            features[feature] -= weights @ means[statistic]
            jacobian = np.empty((alpha_count, row_count))
            for index, derivative in enumerate(mean_jacobians[statistic]):
                jacobian[index] = weights @ derivative
            extra_features -= matrix[centered_rows, feature, None, None] * jacobian
            sum_jacobians.append(jacobian)
        extra_terms = np.column_stack(
            [
                np.repeat(centered_rows, alpha_count),
                np.arange(feature_count, len(features)),
                np.tile(self._alpha_indices, len(centered_rows)),
            ]
        )
        theta = (matrix @ features[:feature_count])[:, None]
        rows, terms = batch.rows._replace(features=features), [design.free_terms, extra_terms]
        return Linearization(rows, theta, np.concatenate(terms)), sum_jacobians

    def _differentiate_batch(
        self, batch: RowBatch, vector: np.ndarray
    ) -> tuple[Derivatives, np.ndarray]:
        design, (columns, sums), indices = self.design, batch.neighbors, self._alpha_indices
        matrix = design.compute_matrix(vector[None])[:, 0]
        alpha = design.structure.alpha.resolve_entries(vector) @ columns
        means, covariance = compute_moments(design.structure, alpha)
        linearization, sum_jacobians = self._center_features(batch, vector, means, covariance)
        cumulants = design.layer.family.cumulants(linearization.theta)
        residuals = linearization.rows.compute_residuals(cumulants[1])
        cross, mean_weights = np.zeros((len(vector),) * 2), np.zeros(alpha.shape)
        for (feature, statistic, weights), jacobian in zip(sums, sum_jacobians, strict=True):
            cross[:, indices] += design.loadings[:, feature].T @ (residuals @ jacobian.T)
            mean_weights[statistic] += (matrix[:, feature] @ residuals) @ weights
        hessian = compute_mean_hessian(design.structure, alpha, covariance, mean_weights)
        excess = -cross - cross.T
        for first, second in np.argwhere(hessian.any(axis=-1)):
            products = (columns * hessian[first, second]) @ columns.T
            excess[np.ix_(indices, indices)] -= (
                self._alpha_loadings[first] @ products @ self._alpha_loadings[second].T
            )
        return accumulate_derivatives(linearization, cumulants, len(vector)), excess


def _list_mean_sums(data: ModelData, design: Design) -> list[_MeanSum]:
    """Return the sums over the sites of one field. Lagged terms are not centered."""
    structure, site_shape = data.structure, data.dimensions.site_shape
    pairs_by_sum = defaultdict(list)
    edges = structure.graph.list_edges(site_shape)
    for feature, sources in enumerate(design.sums, start=1 + design.n_columns):
        for source in sources:
            if not source.lag:
                pairs = structure.list_site_pairs(source, edges, math.prod(site_shape))
                pairs_by_sum[feature, source.statistic].append(pairs)
    sums = []
    for (feature, statistic), pairs_list in pairs_by_sum.items():
        sites, neighbors, weights = map(np.concatenate, zip(*pairs_list, strict=True))
        if data.excluded_mask is not None:
            exists = ~data.excluded_mask[structure.layer_indices[statistic]].ravel()[neighbors]
            sites, neighbors, weights = sites[exists], neighbors[exists], weights[exists]
        entries = weights, (sites.astype(np.int32), neighbors.astype(np.int32))
        matrix = sparse.csr_array(entries, (math.prod(site_shape),) * 2)
        sums.append(_MeanSum(feature, statistic, matrix))
    return sums
