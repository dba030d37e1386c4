"""The clusters of sites over which a fit sums its scores, and the kernels on them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np
from scipy import sparse

from automodels.covariance.bandwidth import BandwidthGrid, compute_dof
from automodels.data.groups import Groups
from automodels.graphs import Lattice, Neighborhood

REPLICATE_DIMS = ("draw", "chain")
MAX_CLUSTERS = 16384
MAX_POOLED_CLUSTERS = 64
MAX_AXIS_CLUSTERS = 256
MAX_GRAPH_CLUSTERS = 400
MAX_ISOLATED_CLUSTERS = 4096
# Stays negative when the offsets of all other axes are added, even if each has this value.
_NO_BLOCK = -(1 << 60)

type _Axis = tuple[np.ndarray, BandwidthGrid]


@dataclass(frozen=True, eq=False)
class ScoreClusters:
    """The clusters of one fit: a grid over the pooled dimensions, then the axes of a field.

    Attributes
    ----------
    labels
        For each axis, the cluster of each position.
    grids
        For each axis, the candidate kernels. The first covers the model's neighborhood.
    """

    labels: tuple[np.ndarray, ...]
    grids: tuple[BandwidthGrid, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of clusters along each axis."""
        return tuple(grid.gains.shape[1] for grid in self.grids)

    @property
    def size(self) -> int:
        """The number of clusters."""
        return math.prod(self.shape)

    @cached_property
    def bandwidth_counts(self) -> tuple[int, ...]:
        """The number of bandwidths along each axis."""
        return tuple(len(grid.gains) for grid in self.grids)

    @cached_property
    def l2_ratio(self) -> np.ndarray:
        """The ``l2_ratio`` of each combination of bandwidths, flattened."""
        return _multiply_outer(grid.l2_ratio for grid in self.grids)

    @cached_property
    def truncation_bias(self) -> np.ndarray:
        """The ``truncation_bias`` of each combination of bandwidths, flattened."""
        return 1 - _multiply_outer(1 - grid.truncation_bias for grid in self.grids)


def get_score_clusters(groups: Groups) -> ScoreClusters:
    """Return the clusters of each of the groups."""
    pooled, graph = tuple(groups.pooled_sizes.items()), groups.graph
    if graph.is_ordered and graph.is_grid:
        # The scores are uncorrelated if the model holds, and otherwise correlated most nearby.
        graph = Lattice()
    return build_score_clusters(graph, groups.field_shape, pooled)


def get_cluster_offsets(groups: Groups) -> tuple[np.ndarray, ...]:
    """Return for each dimension of the data an array that broadcasts against it.

    Their sum at a site is ``group * clusters.size + cluster``, or negative outside all blocks.
    """
    return _compute_cluster_offsets(
        get_score_clusters(groups), groups.dimensions.shape, groups.by_ranges, groups.reversed_axes
    )


@lru_cache(maxsize=4)
def _compute_cluster_offsets(
    clusters: ScoreClusters,
    shape: tuple[int, ...],
    by_ranges: tuple[range, ...],
    reversed_axes: tuple[bool, ...],
) -> tuple[np.ndarray, ...]:
    # A pooled dimension is treated as a site axis with one block.
    by_count, pooled_count = len(by_ranges), len(clusters.labels) - len(reversed_axes)
    sizes = shape[by_count:]
    block_counts = [
        size // len(labels) for size, labels in zip(sizes, clusters.labels, strict=True)
    ]
    index_shape = [*map(len, by_ranges), *block_counts, *clusters.shape]
    strides = [math.prod(index_shape[axis + 1 :]) for axis in range(len(index_shape))]
    offsets = [
        (np.arange(shape[axis]) - indices.start) * strides[axis]
        for axis, indices in enumerate(by_ranges)
    ]
    for axis, is_reversed in enumerate((False,) * pooled_count + reversed_axes):
        blocks = np.arange(block_counts[axis])[:: -1 if is_reversed else 1, None]
        within_block = clusters.labels[axis].astype(np.int64) * strides[len(shape) + axis]
        covered = (blocks * strides[by_count + axis] + within_block).ravel()
        offsets.append(np.append(covered, np.full(sizes[axis] - len(covered), _NO_BLOCK)))
    return np.ix_(*offsets)


@lru_cache(maxsize=16)
def build_score_clusters(
    graph: Neighborhood, shape: tuple[int, ...], pooled: tuple[tuple[str, int], ...] = ()
) -> ScoreClusters:
    """Partition fields of this shape, stacked along the (dimension, size) pairs ``pooled``."""
    sizes = [size for _, size in pooled]
    counts = _allocate_clusters(MAX_POOLED_CLUSTERS, sizes, [1] * len(sizes))
    axes = [
        _partition_axis(size, count, None if dim in REPLICATE_DIMS else 0)
        for (dim, size), count in zip(pooled, counts, strict=True)
    ]
    budget = MAX_CLUSTERS // math.prod(counts)
    if len(shape) > 1:
        axes += _partition_grid(graph, shape, budget)
    elif graph_axis := _partition_graph(graph, shape):
        axes.append(graph_axis)
    else:
        # Shuffled, because replicates may be sorted by their values.
        labels = _get_permutation(shape[0]) % min(budget, MAX_ISOLATED_CLUSTERS)
        axes.append((labels, BandwidthGrid.for_independent_clusters(np.bincount(labels))))
    return _drop_small_bandwidths(ScoreClusters(*zip(*axes, strict=True)), len(pooled))


def _drop_small_bandwidths(clusters: ScoreClusters, pooled_count: int) -> ScoreClusters:
    """Start each site axis at the bandwidth that minimizes squared bias plus variance."""
    pooled_grids, site_grids = clusters.grids[:pooled_count], clusters.grids[pooled_count:]
    field = ScoreClusters(clusters.labels[pooled_count:], site_grids)
    # Fields that may be dependent count as one, since the data can still select that bandwidth.
    overlap = _multiply_outer(grid.overlap for grid in site_grids)
    overlap = overlap * math.prod(grid.overlap[-1] for grid in pooled_grids)
    dof, captured = compute_dof(overlap, field.l2_ratio, field.truncation_bias)
    first = np.unravel_index(np.argmin((1 - captured) ** 2 + 1 / dof), field.bandwidth_counts)
    trimmed = (grid.drop_first(int(index)) for grid, index in zip(site_grids, first, strict=True))
    return ScoreClusters(clusters.labels, (*pooled_grids, *trimmed))


def _multiply_outer(per_axis: Iterable[np.ndarray]) -> np.ndarray:
    return reduce(np.multiply.outer, per_axis).ravel()


def _allocate_clusters(budget: float, sizes: list[int], aspect: list[int]) -> list[int]:
    """Return counts per axis whose product is about ``budget``, for sides in ratio ``aspect``."""
    sides = np.outer(np.geomspace(1 / max(aspect, default=1), max(sizes, default=1), 400), aspect)
    counts = np.rint(sizes / sides).clip(1, np.minimum(sizes, MAX_AXIS_CLUSTERS))
    return counts[np.argmax(counts.prod(axis=1) <= budget)].astype(int).tolist()


def _partition_grid(graph: Neighborhood, shape: tuple[int, ...], budget: int) -> list[_Axis]:
    if isinstance(graph, Lattice):
        steps = np.abs(graph.offsets)
    else:
        ends = [np.unravel_index(sites, shape) for sites in graph.to_adjacency(shape).nonzero()]
        steps = np.abs(np.subtract(ends[0], ends[1])).T
        steps = np.minimum(steps, shape - steps)  # An edge may wrap around.
    target = min(3.1 * math.sqrt(math.prod(shape)), 4 ** (3 + len(shape)), budget)
    counts = _allocate_clusters(target, list(shape), steps.max(axis=0, initial=1).tolist())
    mean_steps = steps.sum(axis=0) / max(len(steps), 1)
    return list(map(_partition_axis, shape, counts, mean_steps, strict=True))


def _partition_axis(size: int, count: int, mean_step: float | None) -> _Axis:
    """Split an axis into ranges; ``mean_step`` is the mean edge length, or None for replicates."""
    labels = (2 * np.arange(size) + 1) * count // (2 * size)
    sizes = np.bincount(labels)
    if mean_step is None:
        return labels, BandwidthGrid.for_independent_clusters(sizes)
    path = np.eye(count, k=1) + np.eye(count, k=-1)
    return labels, BandwidthGrid.from_adjacency(path, sizes, min(mean_step * (count - 1) / size, 1))


@lru_cache(maxsize=4)
def _partition_graph(graph: Neighborhood, shape: tuple[int, ...]) -> _Axis | None:
    """Return None for a graph without edges."""
    if not (adjacency := graph.to_adjacency(shape)).nnz:
        return None
    labels = grow_clusters(adjacency, MAX_GRAPH_CLUSTERS)
    sizes = np.bincount(labels)
    pairs = np.repeat(labels * len(sizes), np.diff(adjacency.indptr)) + labels[adjacency.indices]
    edge_counts = np.bincount(pairs, minlength=len(sizes) ** 2).reshape(len(sizes), -1)
    np.fill_diagonal(edge_counts, 0)
    cut_fraction = edge_counts.sum() / adjacency.nnz
    return labels, BandwidthGrid.from_adjacency(edge_counts, sizes, cut_fraction)


def grow_clusters(adjacency: sparse.csr_array, count: int) -> np.ndarray:
    """Label each site with the nearest of ``count`` randomly chosen seed sites."""
    from scipy.sparse import csgraph

    site_count = adjacency.shape[0]
    if site_count <= count:
        return np.arange(site_count)
    seeds = np.random.default_rng(0).choice(site_count, count, replace=False)
    # A multi-source breadth-first search, from an extra site that is adjacent to every seed.
    indices = np.concatenate([adjacency.indices, seeds.astype(adjacency.indices.dtype)])
    indptr = np.append(adjacency.indptr, len(indices)).astype(adjacency.indptr.dtype)
    extended = sparse.csr_array((np.ones(len(indices)), indices, indptr), (site_count + 1,) * 2)
    parents = csgraph.breadth_first_order(extended, site_count)[1][:-1]
    is_visited = parents >= 0
    roots = np.where(is_visited & (parents < site_count), parents, np.arange(site_count))
    while not np.array_equal(ancestors := roots[roots], roots):
        roots = ancestors
    labels = np.zeros(site_count, np.int64)
    labels[seeds] = np.arange(count)
    labels = labels[roots]
    if not is_visited.all():
        component_count, components = csgraph.connected_components(adjacency, directed=False)
        labels[~is_visited] = _get_permutation(component_count)[components[~is_visited]] % count
    return labels


def _get_permutation(size: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(size)
