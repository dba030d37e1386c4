"""Sufficient statistics of sites whose features take few values, as tables that can be added."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from automodels.conditionals.design import Design
from automodels.covariance.score_clusters import get_cluster_offsets, get_score_clusters
from automodels.data.chunks import Chunk
from automodels.data.groups import Groups
from automodels.data.model_data import ModelData
from automodels.optimization.objective import Derivatives
from automodels.pseudolikelihood.rows import (
    Rows,
    compute_derivatives,
    compute_log_ratios,
    select_cluster_offsets,
    select_statistics,
)
from automodels.utils.kernel_cache import jit_with_cache


@dataclass(frozen=True, eq=False)
class SufficientTable:
    """Per cluster and row of features: the number of sites, then the sums of their statistics.

    ``sums`` has shape (clusters, rows, 1 + k) and covers the cluster indices from ``start``. The
    table is 0 at all other clusters, so its size does not grow with data outside its chunks.
    """

    start: int
    sums: np.ndarray

    @property
    def stop(self) -> int:
        """The end of the range of cluster indices."""
        return self.start + len(self.sums)

    def __add__(self, other: SufficientTable) -> SufficientTable:
        start, stop = min(self.start, other.start), max(self.stop, other.stop)
        sums = np.zeros((stop - start, *self.sums.shape[1:]))
        for table in (self, other):
            sums[table.start - start : table.stop - start] += table.sums
        return SufficientTable(start, sums)


def tabulate_chunk(
    chunk: Chunk,
    design: Design,
    cluster_offsets: tuple[np.ndarray, ...],
    likelihood_mask: np.ndarray | None = None,
    total: SufficientTable | None = None,
) -> SufficientTable:
    """Return the table of one layer's sites in a chunk, for a design with ``levels``.

    With ``total``, which must cover the chunk's clusters, add to that table in place and return
    it. That saves a temporary table, which with blocks can be larger than the chunk.
    """
    line_offsets, site_offsets = select_cluster_offsets(chunk, cluster_offsets)
    statistics = select_statistics(chunk, design, likelihood_mask)
    row_count = design.table_features.shape[1]
    if total is None:
        start = stop = 0
        if len(in_blocks := line_offsets[line_offsets >= 0]):
            start, stop = int(in_blocks.min()), int(in_blocks.max() + site_offsets.max()) + 1
        total = SufficientTable(start, np.zeros((stop - start, row_count, 1 + len(statistics))))
    shape = (len(line_offsets), len(site_offsets))
    _tabulate_sites(
        total.sums.reshape(-1),
        row_count,
        np.ascontiguousarray(chunk.compute_neighbor_sums(design.table_row_plan)).reshape(shape),
        tuple(np.ascontiguousarray(statistic).reshape(shape) for statistic in statistics),
        line_offsets - total.start,
        site_offsets,
    )
    return total


class TableRows:
    """The sites of one layer, as the sum of the tables of all chunks."""

    def __init__(self, design: Design, data: ModelData, groups: Groups) -> None:
        self.design, self.groups, self._likelihood_mask = design, groups, data.likelihood_mask
        self._offsets = get_cluster_offsets(groups)
        shape = (design.table_features.shape[1], 1 + design.layer.family.size)
        self._sums = np.zeros((groups.size, get_score_clusters(groups).size, *shape))
        self._table = SufficientTable(0, self._sums.reshape(-1, *shape))

    def add_chunk(self, chunk: Chunk) -> None:
        """Add the sites of a chunk."""
        tabulate_chunk(chunk, self.design, self._offsets, self._likelihood_mask, self._table)

    def finalize_rows(self) -> None:
        """Sum over the clusters, after the last chunk."""
        group_count, cluster_count, row_count, width = self._sums.shape
        totals = np.ones(cluster_count) @ self._sums.reshape(group_count, cluster_count, -1)
        self._totals = np.moveaxis(totals.reshape(group_count, row_count, width), -1, 0).copy()
        self.site_counts: np.ndarray = self._totals[0].sum(axis=-1)
        self.statistic_totals: np.ndarray = self._totals[1:].sum(axis=-1)

    @cached_property
    def cluster_counts(self) -> np.ndarray:
        """The numbers of sites (G, clusters)."""
        return np.einsum("gcr->gc", self._sums[..., 0])

    def get_rows(self, group: int = 0) -> Rows:
        """Return the non-empty rows of one fit."""
        is_occupied = self._totals[0, group] > 0
        totals = self._totals[:, group : group + 1, is_occupied]
        return Rows(self.design.table_features[:, is_occupied], totals[0], totals[1:])

    def compute_derivatives(
        self, vectors: np.ndarray, groups: np.ndarray, subsample: bool
    ) -> Derivatives:
        """Return the derivatives of the log pseudo-likelihood of the fits ``groups``."""
        totals = self._totals.take(groups, axis=1)
        rows = Rows(self.design.table_features, totals[0], totals[1:])
        return compute_derivatives(self.design, rows, vectors)

    def compute_cluster_scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the scores (G, clusters, p)."""
        group_count, cluster_count, row_count, width = self._sums.shape
        design, features = self.design, self.design.table_features
        _, means = design.layer.family.cumulants(design.compute_matrix(vectors) @ features, 1)
        # A row without sites may be outside the domain.
        means = np.where(self._totals[0] > 0, means, 0.0)
        jacobian = features.T @ design.loadings
        weights = np.empty((group_count, row_count, width, vectors.shape[1]))
        weights[:, :, 0] = -np.einsum("kgr,krp->grp", means, jacobian)
        weights[:, :, 1:] = jacobian.swapaxes(0, 1)
        sums = self._sums.reshape(group_count, cluster_count, -1)
        return sums @ weights.reshape(group_count, row_count * width, -1)

    def compute_cluster_log_ratios(
        self, first: np.ndarray, second: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log ratios (G, clusters) and the symmetric divergence (G,)."""
        design, features = self.design, self.design.table_features
        sums = np.moveaxis(self._sums, -1, 0)
        thetas = ((design.compute_matrix(v) @ features)[:, :, None] for v in (first, second))
        ratios, divergence = compute_log_ratios(design, Rows(features, sums[0], sums[1:]), *thetas)
        return ratios.sum(axis=-1), divergence.sum(axis=(1, 2))


@jit_with_cache(nogil=True)
def _tabulate_sites(
    sums: np.ndarray,
    row_count: int,
    row_indices: np.ndarray,
    statistics: tuple[np.ndarray, ...],
    line_offsets: np.ndarray,
    site_offsets: np.ndarray,
) -> None:
    width = np.uint64(1 + len(statistics))
    for line in range(len(line_offsets)):
        for site in range(len(site_offsets)):
            cluster = line_offsets[line] + site_offsets[site]
            row = row_indices[line, site]
            if cluster >= 0 and not np.isnan(row + statistics[0][line, site]):
                index = np.uint64(cluster * row_count + np.int64(row)) * width
                sums[index] += 1.0
                for statistic in range(len(statistics)):
                    sums[index + np.uint64(1 + statistic)] += statistics[statistic][line, site]
