"""The rows of the sites of one class of an ordered model."""

from typing import Any

import numpy as np

from automodels.conditionals.ordered import ClassDesign
from automodels.data.groups import Groups
from automodels.data.model_data import ModelData
from automodels.optimization.objective import Derivatives
from automodels.pseudolikelihood.rows import Rows, select_cluster_offsets
from automodels.pseudolikelihood.site_rows import SiteRows
from automodels.pseudolikelihood.spill_cache import SpillCache


def select_factor_rows(
    class_design: ClassDesign, features: np.ndarray, statistics: np.ndarray, sites: np.ndarray
) -> tuple[Rows, np.ndarray]:
    """Return the rows of those `sites` of the class at which the factor applies, and the sites."""
    rows = class_design.design.layer.rows
    if rows.start:
        sites = sites[statistics[0, sites] == 1]
    selected = statistics[rows].take(sites, axis=1)[:, None]
    return Rows(features.take(sites, axis=1), None, selected), sites


class ClassRows(SiteRows):
    """The sites of one class, for one factor of the family.

    Its `design` has only the parameters of that factor and class, while the methods take and
    return those of the whole model. All classes share one `cache`, and so its limits.
    """

    def __init__(
        self, class_design: ClassDesign, data: ModelData, groups: Groups, cache: SpillCache
    ) -> None:
        super().__init__(class_design.design, data, groups)
        self.class_design, self.parameter_indices = class_design, class_design.parameter_indices
        # A subsample of all sites could lack a small class.
        self._stride, self._cache = 0, cache

    def compute_derivatives(
        self, vectors: np.ndarray, groups: np.ndarray, subsample: bool
    ) -> Derivatives:
        """Return the derivatives by the parameters `parameter_indices` only."""
        return super().compute_derivatives(vectors[:, self.parameter_indices], groups, subsample)

    def compute_cluster_scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the scores (G, clusters, n) of the parameters `parameter_indices` only."""
        return super().compute_cluster_scores(vectors[:, self.parameter_indices])

    def compute_cluster_log_ratios(
        self, first: np.ndarray, second: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log ratios (G, clusters) and the symmetric divergence (G,)."""
        indices = self.parameter_indices
        return super().compute_cluster_log_ratios(first[:, indices], second[:, indices])

    def _build_rows(self, chunk: Any) -> tuple[Rows, np.ndarray, np.ndarray]:
        statistics = chunk.statistics.reshape(len(chunk.statistics), -1)
        sites = chunk.sites_by_class[self.class_design.site_class]
        rows, sites = select_factor_rows(self.class_design, chunk.features, statistics, sites)
        line_offsets, site_offsets = select_cluster_offsets(chunk, self._offsets)
        lines, positions = np.divmod(sites, len(site_offsets))
        return rows, line_offsets[lines] + site_offsets[positions], np.arange(len(sites))
