"""Rows for sites whose features take too many values for a table, merged where they are equal."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import batched, pairwise
from typing import Any, NamedTuple

import numpy as np

from automodels.conditionals.design import Design, list_centering_shifts
from automodels.covariance.score_clusters import get_cluster_offsets, get_score_clusters
from automodels.data.chunks import Chunk
from automodels.data.groups import Groups
from automodels.data.model_data import ModelData
from automodels.optimization.objective import Derivatives
from automodels.pseudolikelihood.merging import concatenate_rows, merge_rows
from automodels.pseudolikelihood.rows import (
    Linearization,
    Rows,
    accumulate_derivatives,
    add_scores,
    compute_log_ratios,
    select_cluster_offsets,
    select_statistics,
)
from automodels.pseudolikelihood.spill_cache import SpillCache
from automodels.utils.threads import run_threaded

BATCH_ROWS = 1 << 15
_MAX_BATCH_COVARIANCES = 1 << 20
MAX_CONCURRENT_BATCHES = 16
MAX_COLLAPSED_ROWS = 1 << 12
# A centered fit maximizes on its subsample from many starts, so it uses a smaller one.
CENTERED_SAMPLE_ROWS = 1 << 12


class RowBatch(NamedTuple):
    """Some rows of one fit, the cluster of each, and the result of ``_find_neighbors``."""

    group: int
    rows: Rows
    clusters: np.ndarray | None
    neighbors: Any


class SiteRows:
    """The sites of one layer, in batches that are cached, or else recomputed in each pass."""

    _BATCH_DIVISOR = 1

    def __init__(self, design: Design, data: ModelData, groups: Groups) -> None:
        self.design, self.groups, self._data = design, groups, data
        self._columns, self._offsets = data.covariate_columns, get_cluster_offsets(groups)
        self._cache = SpillCache()
        self._loaders: dict[int, list[Callable[[], RowBatch]]] | None = defaultdict(list)
        self._read_count = 0
        self._total_count = np.broadcast_to(0, data.dimensions.shape)[groups.by_slices].size
        # Merged across clusters, the rows may be few enough to replace the batches in a fit.
        self._collapsed: dict[int, RowBatch] | None = {}
        size = design.layer.family.size
        self._batch_rows = min(BATCH_ROWS // self._BATCH_DIVISOR, _MAX_BATCH_COVARIANCES // size**2)
        sample_size = BATCH_ROWS
        if data.structure.centered:
            sample_size = min(max(self._total_count // 64, CENTERED_SAMPLE_ROWS), sample_size)
        # An odd stride avoids aliasing with the columns of a lattice of even width.
        self._stride = (self._total_count // sample_size) | 1 if groups.size == 1 else 0
        self._chunk_samples: list[Rows] = []
        self._subsample: RowBatch | None = None
        self.cluster_counts = np.zeros((groups.size, get_score_clusters(groups).size))
        self.statistic_totals = np.zeros((size, groups.size))

    @property
    def has_subsample(self) -> bool:
        """Whether there is a much smaller subsample of the rows, for finding a starting point."""
        return self._subsample is not None

    def add_chunk(self, chunk: Chunk) -> None:
        """Add the sites of a chunk."""
        sites, clusters, indices = self._build_rows(chunk)
        self._read_count += chunk.values[0].size
        if self._stride > 3:
            first = len(self._chunk_samples) % min(self._stride, 64)
            sample_indices = indices[first :: self._stride].copy()
            self._chunk_samples.append(merge_rows(sites, sample_indices, clusters)[0])
        for batch in self._split_rows(sites, clusters, indices):
            counts = batch.rows.counts
            self._add_by_cluster(self.cluster_counts, batch, None if counts is None else counts[0])
            self.statistic_totals[:, batch.group] += batch.rows.statistics.sum(axis=(1, 2))
            self._collapse_batch(batch)
            if self._loaders is None:
                continue
            if load := self._cache.store_item(batch, self._read_count / self._total_count):
                self._loaders[batch.group].append(load)
            else:
                self._loaders, self._cache = None, SpillCache()

    def finalize_rows(self) -> None:
        """Complete the collapsed rows or the subsample, after the last chunk."""
        self.site_counts: np.ndarray = self.cluster_counts.sum(axis=1)
        if self._collapsed is not None:
            for group, batch in self._collapsed.items():
                self._collapsed[group] = self._make_batch(group, batch.rows)
        elif self._chunk_samples:
            self._subsample = self._make_batch(0, concatenate_rows(self._chunk_samples))
        self._chunk_samples = []

    def get_rows(self, group: int = 0) -> Rows:
        """Return the distinct rows of one fit."""
        return concatenate_rows([batch.rows for batch in self._iter_smallest({group}, False)])

    def compute_derivatives(
        self, vectors: np.ndarray, groups: np.ndarray, subsample: bool
    ) -> Derivatives:
        """Return the derivatives, with the expected information, for the fits ``groups``."""

        def differentiate_batch(batch: RowBatch, index: int) -> Derivatives:
            linearization = self._linearize_batch(batch, vectors[index])
            cumulants = self.design.layer.family.cumulants(linearization.theta)
            return accumulate_derivatives(linearization, cumulants, vectors.shape[1])

        total = Derivatives.zeros(*vectors.shape)
        for index, derivatives in self._map_batches(differentiate_batch, groups, subsample):
            with np.errstate(invalid="ignore"):
                total.add_rows(derivatives, index)
        return total

    def compute_cluster_scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the scores (G, clusters, p)."""
        scores = np.zeros((*self.cluster_counts.shape, vectors.shape[1]))
        for batch in self._iter_batches(range(self.groups.size)):
            rows, theta, terms = self._linearize_batch(batch, vectors[batch.group])
            residuals = rows.compute_residuals(self.design.layer.family.cumulants(theta, 1)[1])
            add_scores(rows.features, residuals, terms, batch.clusters, scores[batch.group])
        return scores

    def compute_cluster_log_ratios(
        self, first: np.ndarray, second: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log ratios (G, clusters) and the symmetric divergence (G,)."""
        ratios, divergence = np.zeros(self.cluster_counts.shape), np.zeros(self.groups.size)
        for batch in self._iter_batches(range(self.groups.size)):
            thetas = (self._linearize_batch(batch, v[batch.group]).theta for v in (first, second))
            row_ratios, row_divergence = compute_log_ratios(self.design, batch.rows, *thetas)
            self._add_by_cluster(ratios, batch, row_ratios[0])
            divergence[batch.group] += row_divergence.sum()
        return ratios, divergence

    @staticmethod
    def _add_by_cluster(totals: np.ndarray, batch: RowBatch, values: np.ndarray | None) -> None:
        assert batch.clusters is not None
        totals[batch.group] += np.bincount(batch.clusters, values, totals.shape[1])

    def _find_neighbors(self, rows: Rows) -> Any:
        """Return the neighbor data of ``rows`` that a subclass reads in each pass."""
        return None

    def _linearize_batch(self, batch: RowBatch, vector: np.ndarray) -> Linearization:
        theta = self.design.compute_matrix(vector[None]) @ batch.rows.features
        return Linearization(batch.rows, theta, self.design.free_terms)

    def _map_batches[Result](
        self, function: Callable[[RowBatch, int], Result], groups: np.ndarray, subsample: bool
    ) -> Iterator[tuple[int, Result]]:
        """Yield ``index, function(batch, index)`` for every batch of each ``groups[index]``."""
        indices = defaultdict(list)
        for index, group in enumerate(groups.tolist()):
            indices[group].append(index)
        all_batches = self._iter_smallest(indices, subsample)
        for batches in batched(all_batches, MAX_CONCURRENT_BATCHES, strict=False):
            tasks = [(batch, index) for batch in batches for index in indices[batch.group]]
            yield from zip((i for _, i in tasks), run_threaded(function, tasks), strict=True)

    def _collapse_batch(self, batch: RowBatch) -> None:
        if self._collapsed is None:
            return
        previous = self._collapsed.get(batch.group)
        rows = concatenate_rows([previous.rows, batch.rows] if previous else [batch.rows])
        self._collapsed[batch.group] = RowBatch(batch.group, rows, None, None)
        if rows.size > min(MAX_COLLAPSED_ROWS, 64 + rows.counts.sum() / 2):  # type: ignore[union-attr]
            self._collapsed = None

    def _iter_smallest(self, groups: Collection[int], subsample: bool) -> Iterator[RowBatch]:
        """Yield the subsample if it is requested, or the collapsed rows, or else all batches."""
        if subsample and self._subsample:
            return iter([self._subsample])
        if self._collapsed is not None:
            return (self._collapsed[group] for group in groups if group in self._collapsed)
        return self._iter_batches(groups)

    def _iter_batches(self, groups: Collection[int]) -> Iterator[RowBatch]:
        if self._loaders is not None:
            return (load() for group in groups for load in self._loaders[group])
        has_shifts = bool(list_centering_shifts(self._data.structure))
        chunks = self._data.iter_chunks(self.groups.by_slices, with_presence=has_shifts)
        batches = (batch for c in chunks for batch in self._split_rows(*self._build_rows(c)))
        return (batch for batch in batches if batch.group in groups)

    def _build_rows(self, chunk: Chunk) -> tuple[Rows, np.ndarray, np.ndarray]:
        """Return each site's row and cluster index, and the indices of the included sites."""
        design = self.design
        statistics = select_statistics(chunk, design, self._data.likelihood_mask)
        features = np.empty((design.n_features, *statistics.shape[1:]))
        features[0] = 1
        for feature, column in enumerate(self._columns, start=1):
            features[feature] = chunk.slice_array(column)
        features[1 + design.n_columns :] = chunk.compute_neighbor_sums(design.sum_plan)
        features = features.reshape(len(features), -1)
        statistics = np.ascontiguousarray(statistics).reshape(len(statistics), 1, -1)
        clusters = np.add.outer(*select_cluster_offsets(chunk, self._offsets)).ravel()
        is_included = (clusters >= 0) & ~np.isnan(features[1:].sum(axis=0) + statistics[0, 0])
        return Rows(features, None, statistics), clusters, np.flatnonzero(is_included)

    def _split_rows(
        self, sites: Rows, clusters: np.ndarray, indices: np.ndarray
    ) -> Iterator[RowBatch]:
        """Split the sites at ``indices`` into merged batches of one group each."""
        cluster_count = self.cluster_counts.shape[1]
        bounds = {*range(0, len(indices), self._batch_rows), len(indices)}
        if self.groups.size > 1:
            indices = indices[np.argsort(clusters[indices] // cluster_count, kind="stable")]
            group_starts = np.flatnonzero(np.diff(clusters[indices] // cluster_count)) + 1
            bounds.update(group_starts.tolist())
        for start, stop in pairwise(sorted(bounds)):
            rows, keys = merge_rows(sites, indices[start:stop], clusters)
            group = int(keys[0]) // cluster_count
            yield self._make_batch(group, rows, (keys - group * cluster_count).astype(np.int32))

    def _make_batch(self, group: int, rows: Rows, clusters: np.ndarray | None = None) -> RowBatch:
        return RowBatch(group, rows, clusters, self._find_neighbors(rows))
