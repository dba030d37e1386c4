"""The missing sites of a batch of fields, and their effect on the natural parameters."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from automodels.conditionals.numeric import (
    build_interaction_plan,
    compute_site_alpha,
    sum_neighbors,
)
from automodels.data.model_data import ModelData
from automodels.exceptions import UnsupportedError
from automodels.specification.structure import BACKWARD, FORWARD, SAME_SITE, ModelStructure


class MissingSites:
    """The missing sites of `data`. Site indices run through all fields.

    Parameters
    ----------
    ignored_mask
        Shape (all sites,): missing sites to treat as excluded.

    Attributes
    ----------
    values, excluded_mask
        Shape (layers, all sites); the values are NaN at missing and excluded sites.
    sites, field_indices
        The sites at which some layer is missing, and the index of the field of each.
    is_missing
        Shape (layers, missing sites).
    has_previous
        Whether each field depends on the preceding one.
    """

    def __init__(self, data: ModelData, ignored_mask: np.ndarray | bool = False) -> None:
        data.check_support()
        self.data, self.structure, dimensions = data, data.structure, data.dimensions
        values = data.load_values()
        excluded = False if data.excluded_mask is None else data.excluded_mask
        self.values = values.reshape(len(values), -1)
        self.excluded_mask = np.broadcast_to(excluded, values.shape).reshape(self.values.shape)
        self.excluded_mask = self.excluded_mask | ignored_mask
        is_missing = np.isnan(self.values) & ~self.excluded_mask
        self.sites = np.flatnonzero(is_missing.any(axis=0))
        self.is_missing = is_missing[:, self.sites]
        self.field_size = math.prod(dimensions.site_shape)
        self.field_indices, self._offsets = np.divmod(self.sites, self.field_size)
        is_lagged = self.structure.is_autoregressive and dimensions.consecutive_mask
        self.has_previous = np.resize(is_lagged, dimensions.size // self.field_size)
        # On a lattice with a time axis, the times that follow a break in the series.
        self._breaks = np.zeros(0, int)
        if dimensions.has_time_axis:
            self._breaks = np.flatnonzero(~dimensions.consecutive_mask)[1:]
        self._adjacencies: dict[tuple[int, int, int], sparse.csr_array] = {}

    def get_adjacency(self, direction: int, side: int, lag: int = 0) -> sparse.csr_array:
        """Return the weights (all sites, missing sites) with which sites read missing neighbors."""
        if (key := (direction, side, lag)) not in self._adjacencies:
            matrix = self._field_edges[direction] if side else sparse.eye_array(self.field_size)
            edges = (matrix.T if side == BACKWARD else matrix).tocsc()[:, self._offsets].tocoo()
            fields = self.field_indices[edges.col] + lag
            kept = np.append(self.has_previous, False)[fields] if lag else slice(None)
            indices = (fields * self.field_size + edges.row)[kept], edges.col[kept]
            shape = (self.values.shape[1], len(self.sites))
            self._adjacencies[key] = sparse.csr_array((edges.data[kept], indices), shape=shape)
        return self._adjacencies[key]

    def sum_adjacencies(self, lag: int = 0) -> sparse.csr_array:
        """Return the sum of `get_adjacency` over all directions and sides, and the same site."""
        sides = product(range(len(self._field_edges)), (FORWARD, BACKWARD))
        neighbors = (self.get_adjacency(*side, lag) for side in sides)
        return sum(neighbors, self.get_adjacency(0, SAME_SITE, lag))

    @cached_property
    def lagged_dependents(self) -> sparse.csr_array:
        """The sites that may depend on a missing site one step later: (all sites, missing)."""
        if self.structure.previous_neighbors.nonzero_mask.any():
            return self.sum_adjacencies(lag=1)
        return self.get_adjacency(0, SAME_SITE, lag=1)

    @cached_property
    def edges(self) -> list[sparse.csr_array]:
        """The forward edges between missing sites, by direction."""
        directions = range(len(self._field_edges))
        return [self.get_adjacency(direction, FORWARD)[self.sites] for direction in directions]

    @cached_property
    def all_edges(self) -> sparse.csr_array:
        """The forward edges between missing sites, in all directions."""
        return sum(self.edges, sparse.csr_array((len(self.sites),) * 2))

    @cached_property
    def components(self) -> np.ndarray:
        """The index of the connected component of every missing site."""
        return connected_components(self.all_edges, directed=False)[1]

    def compute_known_theta(self, vector: np.ndarray) -> np.ndarray:
        """Return theta (K, all sites) with the statistics of the missing sites at 0."""
        structure, dimensions = self.structure, self.data.dimensions
        statistics = self.compute_known_statistics()
        statistics = statistics.reshape(len(statistics), -1, *dimensions.site_shape)
        if structure.is_autoregressive:
            lagged = np.roll(statistics, 1, axis=1)
            lagged[:, ~self.has_previous] = 0
            statistics = np.concatenate([statistics, lagged])
        plan = build_interaction_plan(structure, vector)
        segments = np.split(statistics, self._breaks, 2)
        sums = np.concatenate([sum_neighbors(structure, part, plan) for part in segments], axis=2)
        theta = compute_site_alpha(self.data, vector) + sums.reshape(-1, *dimensions.shape)
        return theta.reshape(len(theta), -1)

    def compute_known_statistics(self) -> np.ndarray:
        """Return the statistics (K, all sites), with 0 at missing and excluded sites."""
        statistics = np.nan_to_num(self.structure.evaluate_statistics(self.values), copy=False)
        statistics[:, self.sites] = 0
        return statistics

    def build_effect_matrix(
        self, vector: np.ndarray, sites: np.ndarray, lag: int | None = None
    ) -> sparse.csr_array:
        """Return the map from the missing sites' statistics to theta at `sites`, both flattened."""
        shape = (len(sites), len(self.sites))
        return build_interaction_matrix(
            self.structure, vector, lambda *key: self.get_adjacency(*key)[sites], shape, lag
        )

    def compute_effect(
        self, vector: np.ndarray, sites: np.ndarray, statistics: np.ndarray, lag: int | None = None
    ) -> np.ndarray:
        """Return what `statistics` (K, missing sites, draws) add to theta (K, sites, draws)."""
        size, _, draws = statistics.shape
        effect = self.build_effect_matrix(vector, sites, lag) @ statistics.reshape(-1, draws)
        return effect.reshape(size, -1, draws)

    def find_undefined(self, vector: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        """Return a mask (layers, missing sites) of the missing values that have no distribution.

        These are the values at which `alpha` (K, missing sites) is NaN because of a missing
        covariate, and all missing values that depend on them through other missing values.
        """
        is_undefined = self.is_missing & np.isnan(alpha).any(axis=0)
        if not is_undefined.any():
            return is_undefined
        nodes = np.arange(is_undefined.size).reshape(is_undefined.shape)
        nodes = nodes[self.structure.layer_indices].ravel()
        target, source = nodes[np.array(self.build_effect_matrix(vector, self.sites).nonzero())]
        graph = sparse.csr_array(
            (self.is_missing.flat[target], (source, target)), shape=(is_undefined.size,) * 2
        )
        graph.eliminate_zeros()
        distances = dijkstra(graph, indices=np.flatnonzero(is_undefined), min_only=True)
        return np.isfinite(distances).reshape(is_undefined.shape)

    @cached_property
    def _field_edges(self) -> list[sparse.csc_array]:
        """By direction, the forward edges of one field at a site that is missing in any field."""
        shape, matrices = self.data.dimensions.site_shape, []
        is_missing = np.bincount(self._offsets, minlength=self.field_size) > 0
        starts = self._breaks * math.prod(shape[1:])
        for source, target, weight in self.structure.graph.list_edges(shape):
            kept = np.flatnonzero(is_missing[source] | is_missing[target])
            kept = kept[np.digitize(source[kept], starts) == np.digitize(target[kept], starts)]
            entries = weight[kept], (source[kept], target[kept])
            matrices.append(sparse.csc_array(entries, shape=(self.field_size,) * 2))
        return matrices


def build_interaction_matrix(
    structure: ModelStructure,
    vector: np.ndarray,
    build_adjacency: Callable[[int, int, int], sparse.csr_array],
    shape: tuple[int, int],
    lag: int | None = None,
) -> sparse.csr_array:
    """Return the interaction terms, or those of one `lag`, as a matrix of K by K blocks.

    `build_adjacency` maps a direction, a side and a lag to a matrix with the `shape` of a block.
    """
    if structure.has_edge_weights:
        message = "missing sites cannot be drawn in a model with edge weights"
        raise UnsupportedError(message, "unsupported_model")
    get_block = cache(lambda *key: build_adjacency(*key).tocoo())
    entries = [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))]
    for term in structure.terms:
        source = term.source
        if lag in (None, source.lag) and (coefficient := term.get_coefficient(vector)):
            block = get_block(source.direction, source.side, source.lag)
            rows, columns = term.row * shape[0] + block.row, source.statistic * shape[1] + block.col
            entries.append((coefficient * block.data, rows, columns))
    weights, *indices = map(np.concatenate, zip(*entries, strict=True))
    size = structure.n_statistics
    return sparse.csr_array((weights, tuple(indices)), shape=(size * shape[0], size * shape[1]))


def group_indices(keys: np.ndarray) -> list[np.ndarray]:
    """Return the indices of every distinct value of `keys`, in ascending order of the values."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
