"""Natural parameters, log conditionals and the energy as PyTensor graphs, site by site.

The parameters are ``entries``: one tensor per entry of the parameter vector, which broadcasts
against the fields. If an undirected interaction varies by site, an edge has the mean of the values
at its two ends, so that a joint distribution exists.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from automodels.conditionals.numeric import INCOMPLETE_ENERGY_MESSAGE, sum_neighbors
from automodels.data.model_data import ModelData
from automodels.exceptions import InputError
from automodels.families import Family
from automodels.families.compiled import compute_dot_product, is_in_support
from automodels.graphs import Lattice, Neighborhood
from automodels.specification.structure import (
    FIXED,
    SAME_SITE,
    UNWEIGHTED,
    ModelStructure,
    ParameterizedArray,
    Source,
)
from automodels.utils.validation import validate_memory

# A NumPy array or a tensor. What depends on numeric data alone is computed once, in NumPy.
type Array = Any

# For tests of equality with 0, because tensors do not overload ==.
_TINY = np.finfo(float).tiny
# Concatenating arrays, passing them to PyTensor and sending them to a chain each make a copy.
_COPY_COUNT = 4


class SymbolicFields:
    """The fields of ``data``, to be combined with symbolic parameters.

    ``values``, a tensor for each layer with NaN where missing, replaces the values of ``data``.
    """

    def __init__(self, data: ModelData, values: Sequence[Any] | None = None) -> None:
        self.structure = structure = data.structure
        graph, dimensions, columns = structure.graph, data.dimensions, data.covariate_columns
        if None not in dimensions.shape:
            check_site_memory(data, 4 * structure.n_statistics)
        self._xp = xp = np if values is None else pt
        if values is None:
            data.check_support()
            values = list(data.load_values())
        self._site_shape = dimensions.site_shape if graph.n_sites is None else (graph.n_sites,)
        self._time_axis = len(dimensions.batch_dims) - 1
        self._columns = [make_graph_input(np.nan_to_num(x, nan=np.nanmean(x))) for x in columns]
        self._has_covariates = reduce(and_, (~np.isnan(column) for column in columns), np.True_)
        self._likelihood_mask = np.True_ if data.likelihood_mask is None else data.likelihood_mask
        self._exists, self._is_observed, self._base_measures = [], [], []
        self._statistics: list[Array] = []
        for index, (family, x) in enumerate(zip(structure.families, values, strict=True)):
            exists = xp.ones_like(x, dtype="bool")
            if data.excluded_mask is not None:
                exists = exists & ~data.excluded_mask[index]
            is_observed = exists & ~xp.isnan(x)
            statistics, base_measure = evaluate_terms(family, x)
            self._exists.append(exists)
            self._is_observed.append(is_observed)
            self._base_measures.append(xp.where(is_observed, base_measure, 0.0))
            self._statistics += [xp.where(is_observed, statistic, 0.0) for statistic in statistics]

    def compute_site_alpha(self, entries: Sequence[Any]) -> list[Any]:
        """Return each row of theta with the statistics of the same time step at 0."""
        structure, alpha = self.structure, self.structure.alpha
        rows = [
            compute_dot_product(select_entries(entries, alpha[row]), [1.0, *self._columns])
            for row in range(structure.n_statistics)
        ]
        result = self._add_terms(rows, entries, self._statistics, lag=1)
        if not structure.centered:
            return result
        pairs = zip(structure.layer_indices, compute_means(structure, rows), strict=True)
        means = [pt.switch(make_graph_input(self._exists[i]), mean, 0.0) for i, mean in pairs]
        return self._add_terms(result, entries, means, weight=-1)

    def compute_log_conditionals(
        self, entries: Sequence[Any], site_alpha: Sequence[Any] | None = None
    ) -> list[Any]:
        """Return each layer's conditional log densities: 0 if undefined, -inf outside the domain.

        ``site_alpha`` replaces the result of `compute_site_alpha`.
        """
        site_alpha = self.compute_site_alpha(entries) if site_alpha is None else site_alpha
        theta, densities = self._add_terms(site_alpha, entries, self._statistics), []
        for index, layer in enumerate(self.structure.layers):
            is_defined = make_graph_input(self._find_complete_sites(index) & self._likelihood_mask)
            # Elsewhere theta may be outside the domain, which would make the gradient NaN.
            pairs = zip(theta[layer.rows], layer.family.polyhedron.interior_point, strict=True)
            rows = [pt.switch(is_defined, row, substitute) for row, substitute in pairs]
            value = self._compute_exponent(index, rows) - compute_log_partition(layer.family, rows)
            densities.append(pt.switch(is_defined, value, 0.0))
        return densities

    def compute_energy(self, entries: Sequence[Any]) -> Any:
        """Return Q, summed over the fields; it is NaN if a value or covariate is missing."""
        structure, xp, total = self.structure, self._xp, 0.0
        structure.check_undirected()
        # An undirected interaction is two terms, so each has weight 1/2.
        rows = self._add_terms(self.compute_site_alpha(entries), entries, self._statistics, 0, 0.5)
        for index, (layer, exists) in enumerate(zip(structure.layers, self._exists, strict=True)):
            ones = xp.ones_like(exists, dtype="float64")
            has_history = _shift_axis(ones, self._time_axis, -structure.max_lag) > 0
            weights = xp.where(self._find_complete_sites(index), 1, np.nan)
            weights = xp.where(exists & has_history, weights, 0)
            if xp is np and np.isnan(weights).any():
                raise InputError(INCOMPLETE_ENERGY_MESSAGE, "invalid_values")
            exponent = self._compute_exponent(index, rows[layer.rows])
            total += (make_graph_input(weights) * exponent).sum()
        return total

    def _add_terms(
        self,
        rows: Sequence[Any],
        entries: Sequence[Any],
        statistics: Sequence[Array],
        lag: int = 0,
        weight: float = 1,
    ) -> list[Any]:
        """Add ``weight`` times the interaction terms of one lag to each row of theta."""
        structure, sources_by_term = self.structure, defaultdict(list)
        for term in structure.terms:
            if term.source.lag == lag:
                key = term.row, term.index, term.fixed, term in structure.directed_terms
                sources_by_term[key].append(term.source)
        sums: dict[int, Any] = {}
        for (row, index, fixed, is_directed), sources in sources_by_term.items():
            coefficient = select_entry(entries, index, fixed)
            total = sum(self._sum_source(statistics[s.statistic], s) for s in sources)
            product = coefficient * make_graph_input(total)
            if not is_directed and varies_by_site(coefficient, structure.graph):
                product += sum(
                    self._sum_source(coefficient * make_graph_input(statistics[s.statistic]), s)
                    for s in sources
                )
                product /= 2
            sums[row] = sums[row] + product if row in sums else product
        return [value + weight * sums[i] if i in sums else value for i, value in enumerate(rows)]

    def _sum_source(self, values: Array, source: Source) -> Array:
        """Return at each site the weighted sum of ``values`` over the neighbors of ``source``."""
        structure, graph, shape = self.structure, self.structure.graph, self._site_shape
        values = _shift_axis(values, self._time_axis, -source.lag)
        if source.side == SAME_SITE:
            return values
        if isinstance(values, np.ndarray):
            plan = structure.build_sum_plan(1, [(0, source._replace(statistic=0, lag=0), 1)])
            return sum_neighbors(structure, values[None], plan)[0]
        if isinstance(graph, Lattice) and source.weight_index == UNWEIGHTED:
            for axis, step in enumerate(graph.offsets[source.direction], self._time_axis + 1):
                if step and graph.boundary == "torus":
                    values = pt.roll(values, -step * source.side, axis)
                else:
                    values = _shift_axis(values, axis, step * source.side)
            return values
        pairs = structure.list_site_pairs(source, graph.list_edges(shape), math.prod(shape))
        sites, neighbors, weights = map(make_graph_input, pairs)
        flat = values.flatten(self._time_axis + 2)
        sums = pt.zeros_like(flat)[..., sites].inc(weights * flat[..., neighbors])
        return sums.reshape(values.shape) if graph.is_grid else sums

    def _compute_exponent(self, layer_index: int, theta: Sequence[Any]) -> Any:
        statistics = self._statistics[self.structure.layers[layer_index].rows]
        product = compute_dot_product(theta, list(map(make_graph_input, statistics)))
        return product + make_graph_input(self._base_measures[layer_index])

    def _find_complete_sites(self, layer_index: int) -> Array:
        """Return the mask of a layer's observed sites whose theta depends on no missing value."""
        structure, layer_indices = self.structure, self.structure.layer_indices
        # A layer's statistics are missing together. Edge weights are omitted, as they can cancel.
        sources = dict.fromkeys(
            source._replace(statistic=layer_indices[source.statistic], weight_index=UNWEIGHTED)
            for row, source, _, _ in structure.terms
            if layer_indices[row] == layer_index
        )
        missing_weight = 0.0
        for source in sources:
            is_known = self._is_observed[source.statistic]
            if structure.centered and not source.lag:
                is_known = is_known & self._has_covariates  # The neighbor's mean needs them.
            is_missing = (self._exists[source.statistic] & ~is_known).astype("float64")
            missing_weight += self._sum_source(is_missing, source)
        return self._is_observed[layer_index] & self._has_covariates & (missing_weight < _TINY)


def check_site_memory(data: ModelData, values_per_site: int) -> None:
    """Raise InputError if a graph with that many values for each site would not fit in memory."""
    validate_memory(
        "this model keeps a row for every site, which",
        8 * _COPY_COUNT * data.dimensions.size * values_per_site,
        "use fewer fields, or fit, which streams the data",
    )


def compute_means(structure: ModelStructure, alpha: Sequence[Any]) -> list[Any]:
    """Return the mean of each statistic under the rows ``alpha``, NaN outside the domain."""
    means = []
    for layer in structure.layers:
        # Tied rows must be separate variables, to get partial derivatives.
        rows = [row.copy() for row in pt.broadcast_arrays(*alpha[layer.rows])]
        gradient = pytensor.grad(layer.family.log_partition(rows).sum(), rows)
        is_valid = layer.family.polyhedron.in_domain(rows)
        means += [pt.switch(is_valid, mean, np.nan) for mean in gradient]
    return means


def compute_log_partition(family: Family, theta: Sequence[Any]) -> Any:
    """Return psi, which is +inf outside the domain."""
    return pt.switch(family.polyhedron.in_domain(theta), family.log_partition(theta), np.inf)


def select_entry(entries: Sequence[Any], index: int, fixed: float) -> Any:
    """Return the entry at ``index``, or the constant ``fixed`` if the index is ``FIXED``."""
    return pt.as_tensor(np.float64(fixed)) if index == FIXED else entries[index]


def select_entries(entries: Sequence[Any], array: ParameterizedArray) -> list[Any]:
    """Return the tensor of each entry of a one-dimensional array."""
    return [select_entry(entries, *pair) for pair in zip(array.index, array.fixed, strict=True)]


def varies_by_site(entry: Any, graph: Neighborhood) -> bool:
    """Whether a parameter may differ between the sites of one field."""
    return not all(pt.as_tensor(entry).broadcastable[-len(graph.dims) :])


def make_graph_input(values: Array) -> Any:
    """Wrap an array in a shared variable, so that the compiled code serves data of any size."""
    if not isinstance(values, np.ndarray) or not values.ndim:
        return pt.as_tensor(values)
    return pytensor.shared(values, shape=[1 if size == 1 else None for size in values.shape])


def evaluate_terms(family: Family, x: Array) -> tuple[Sequence[Array], Array]:
    """Return the statistics and the log base measure, which is -inf outside the support."""
    if isinstance(x, np.ndarray):
        return list(family.evaluate_statistics(x)), family.evaluate_base_measure(x)
    grid, is_inside = family.support.grid(), is_in_support(family, x)
    inside = pt.switch(is_inside, x, grid[len(grid) // 2])
    return family.statistics(inside), pt.switch(is_inside, family.log_base_measure(inside), -np.inf)


def _shift_axis(values: Array, axis: int, step: int) -> Array:
    """Return ``values[i + step]`` along an axis, and 0 beyond its ends."""
    if not step:
        return values
    leading = (slice(None),) * axis
    head, tail = (*leading, slice(None, -abs(step))), (*leading, slice(abs(step), None))
    target, source = (head, tail) if step > 0 else (tail, head)
    if not isinstance(values, np.ndarray):
        return pt.zeros_like(values)[target].set(values[source])
    shifted = np.zeros_like(values)
    shifted[target] = values[source]
    return shifted
