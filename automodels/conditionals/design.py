"""One layer's natural parameter as a linear function of a few features of each site."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from automodels.graphs import NeighborSumPlan
from automodels.specification.structure import (
    BACKWARD,
    FIXED,
    SAME_SITE,
    Layer,
    ModelStructure,
    Source,
)

MAX_TABLE_ROWS = 256


@dataclass(frozen=True, eq=False)
class Design:
    """``theta[row] += coefficient * features[feature]``, summed over terms.

    The features are the constant 1, the covariate columns, and then sums of statistics over
    neighbors. Neighbors that share a parameter share a feature. A centered model has one more
    column if it `has_site_means`, and otherwise its centering shifts as additional parameters.

    Attributes
    ----------
    sums
        The sources that each neighbor feature adds up.
    free_terms
        The row, feature and parameter index of each term with a free coefficient.
    offsets
        Shape (k, F): the fixed coefficients.
    """

    structure: ModelStructure
    layer: Layer
    n_parameters: int
    n_columns: int
    sums: tuple[tuple[Source, ...], ...]
    free_terms: np.ndarray
    offsets: np.ndarray

    @property
    def n_features(self) -> int:
        """F, the number of features."""
        return self.offsets.shape[1]

    @cached_property
    def sum_plan(self) -> NeighborSumPlan:
        """The plan that computes the neighbor features."""
        summands = ((i, source, 1) for i, sources in enumerate(self.sums) for source in sources)
        return self.structure.build_sum_plan(len(self.sums), summands)

    @cached_property
    def levels(self) -> tuple[int, ...] | None:
        """The number of integer values of each neighbor feature, or None without a table."""
        structure, graph = self.structure, self.structure.graph
        if structure.columns or structure.has_edge_weights or not graph.has_unit_weights:
            return None
        maxima = [level or math.inf for family in structure.families for level in family.levels]

        def get_maximum(source: Source) -> float:
            # The statistics after the first K are presence indicators.
            maximum = maxima[source.statistic] if source.statistic < len(maxima) else 1
            if source.side == SAME_SITE or maximum == math.inf:
                return maximum
            return maximum * graph.max_degrees[source.direction, int(source.side == BACKWARD)]

        levels = [1 + sum(map(get_maximum, sources)) for sources in self.sums]
        is_small = math.prod(map(float, levels)) <= MAX_TABLE_ROWS
        return tuple(map(round, levels)) if is_small else None

    @cached_property
    def table_row_plan(self) -> NeighborSumPlan:
        """The plan that computes each site's row index in the table."""
        assert self.levels is not None
        summands = (
            (0, source, math.prod(self.levels[index + 1 :]))
            for index, sources in enumerate(self.sums)
            for source in sources
        )
        return self.structure.build_sum_plan(1, summands)

    @cached_property
    def table_features(self) -> np.ndarray:
        """The features of each row of the table, with shape (F, rows)."""
        assert self.levels is not None
        counts = np.indices(self.levels).reshape(len(self.levels), math.prod(self.levels))
        return np.vstack([np.ones(counts.shape[1]), counts])

    @cached_property
    def loadings(self) -> np.ndarray:
        """The derivative of `compute_matrix` by the parameters, with shape (k, F, p)."""
        loadings = np.zeros((*self.offsets.shape, self.n_parameters))
        np.add.at(loadings, tuple(self.free_terms.T), 1)
        return loadings

    def compute_matrix(self, vectors: np.ndarray) -> np.ndarray:
        """Return the matrices (k, G, F) that map features to theta, for vectors (G, p)."""
        return vectors @ self.loadings.swapaxes(1, 2) + self.offsets[:, None]


@lru_cache(maxsize=64)
def get_designs(structure: ModelStructure) -> tuple[Design, ...]:
    """Return the design of each layer."""
    return tuple(_build_design(structure, layer) for layer in structure.layers)


def has_site_means(structure: ModelStructure) -> bool:
    """Whether the model is centered on means that depend on covariates."""
    return structure.centered and bool(structure.columns)


@lru_cache(maxsize=64)
def list_centering_shifts(structure: ModelStructure) -> tuple[tuple[int, float, int], ...]:
    """List what centering subtracts from theta per neighbor, if all sites have the same means.

    A shift ``(index, fixed, statistic)`` is a term's coefficient times the mean of its statistic.
    """
    if not structure.centered or structure.columns:
        return ()
    terms = (term for term in structure.terms if not term.source.lag)
    return tuple(dict.fromkeys((term.index, term.fixed, term.source.statistic) for term in terms))


def _build_design(structure: ModelStructure, layer: Layer) -> Design:
    alpha = structure.alpha[layer.rows]
    terms = [
        (row, column, alpha.index[row, column], alpha.fixed[row, column])
        for row, column in np.argwhere(alpha.nonzero_mask).tolist()
    ]
    size, n_columns = structure.parameters.size, len(structure.columns) + has_site_means(structure)
    shift_indices = {shift: i for i, shift in enumerate(list_centering_shifts(structure), size)}
    # In a chunk, each layer's presence indicator follows the statistics of all lags.
    presence_rows = structure.n_statistics * (1 + structure.max_lag) + structure.layer_indices
    sources_by_term = defaultdict(list)
    for row, source, index, fixed in structure.terms:
        if not layer.rows.start <= row < layer.rows.stop:
            continue
        sources_by_term[row - layer.rows.start, index, fixed].append(source)
        if not source.lag and (shift := (index, fixed, source.statistic)) in shift_indices:
            presence = source._replace(statistic=int(presence_rows[source.statistic]))
            sources_by_term[row - layer.rows.start, shift_indices[shift], 0.0].append(presence)
    sums: dict[tuple[Source, ...], int] = {}
    for (row, index, fixed), sources in sources_by_term.items():
        feature = sums.setdefault(tuple(sorted(sources)), len(sums))
        terms.append((row, 1 + n_columns + feature, index, fixed))
    offsets = np.zeros((layer.family.size, 1 + n_columns + len(sums)))
    for row, feature, _, fixed in terms:
        offsets[row, feature] += fixed
    free_terms = np.array([term[:3] for term in terms if term[2] != FIXED], int).reshape(-1, 3)
    n_parameters = size + len(shift_indices)
    return Design(structure, layer, n_parameters, n_columns, tuple(sums), free_terms, offsets)
