"""The log conditionals of an ordered model as a PyTensor graph, site by site.

The parameters are ``blocks``: for each name a tensor that broadcasts against the fields, with the
name's values on an additional last axis. The size of the graph is independent of the classes.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from automodels.data.model_data import ModelData
from automodels.data.ordered_state import OrderedState
from automodels.exceptions import UnsupportedError
from automodels.families.compiled import compute_dot_product
from automodels.graphs.ordered import NO_FALLBACK
from automodels.symbolic.conditionals import (
    Array,
    check_site_memory,
    compute_log_partition,
    evaluate_terms,
    make_graph_input,
)


def build_site_conditionals(data: ModelData, blocks: Sequence[Any], values: Any = None) -> Any:
    """Return the log density of each site given its parents, or 0 where it is undefined.

    ``values``, a tensor with NaN where missing, replaces the values of ``data``.
    """
    structure: Any = data.structure
    family, shape = structure.family, data.dimensions.shape
    check_site_memory(data, (1 + family.size) * structure.layout.starts[-1])
    if values is None:
        features, classes, is_included = _read_features(data)
        terms = evaluate_terms(family, data.load_values().ravel())
        statistics, base_measure = (np.nan_to_num(np.array(part)) for part in terms)
    else:
        statistics, base_measure = evaluate_terms(family, values.ravel())
        features, classes, is_included = _build_features(data, pt.isnan(values), statistics)
    statistics, is_included = list(map(make_graph_input, statistics)), make_graph_input(is_included)
    theta = _build_theta(data, blocks, make_graph_input(features), make_graph_input(classes))
    total = pt.switch(is_included, make_graph_input(base_measure), 0.0)
    for factor, rows in family.factors:
        applies = is_included & (statistics[0] > 0) if rows.start else is_included
        # Elsewhere theta may be outside the domain, which would make the gradient NaN.
        pairs = zip(theta[rows], factor.polyhedron.interior_point, strict=True)
        factor_theta = [pt.switch(applies, row, substitute) for row, substitute in pairs]
        exponent = compute_dot_product(factor_theta, statistics[rows])
        total += pt.switch(applies, exponent - compute_log_partition(factor, factor_theta), 0.0)
    return total.reshape(shape)


def _build_theta(data: ModelData, blocks: Sequence[Any], features: Any, classes: Any) -> list[Any]:
    """Return each row of theta (n,), for features (n, F) and classes (n,)."""
    structure: Any = data.structure
    index, fixed = structure.coefficients.index, structure.coefficients.fixed
    theta = [
        (pt.as_tensor(row)[classes] * features).sum(axis=1) if row.any() else np.float64(0)
        for row in fixed.swapaxes(0, 1)
    ]
    for parameter, block in zip(structure.parameters, blocks, strict=True):
        shape = np.where(block.broadcastable[:-1], 1, data.dimensions.shape).tolist()
        starts = parameter.size * np.arange(math.prod(shape)).reshape(shape)
        starts = make_graph_input(np.broadcast_to(starts, data.dimensions.shape).reshape(-1, 1))
        flat = pt.specify_shape(block, (*shape, parameter.size)).ravel()
        for row, positions in enumerate(index.swapaxes(0, 1) - parameter.start):
            is_used = (positions >= 0) & (positions < parameter.size)
            if not len(columns := np.flatnonzero(is_used.any(axis=0))):
                continue
            indices = starts + pt.as_tensor((positions * is_used)[:, columns])[classes]
            products = flat[indices.ravel()].reshape(indices.shape) * features[:, columns]
            theta[row] += (products * pt.as_tensor(1.0 * is_used[:, columns])[classes]).sum(axis=1)
    return theta


def _read_features(data: ModelData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the features (n, F) and classes of all sites, and which are in the likelihood."""
    structure: Any = data.structure
    indices = np.arange(data.dimensions.size).reshape(data.dimensions.shape)
    features = np.zeros((indices.size, structure.layout.starts[-1]))
    classes, is_included = np.zeros(indices.size, int), np.zeros(indices.size, bool)
    chunk: Any
    for chunk in data.iter_chunks():
        sites = np.concatenate(chunk.sites_by_class)
        targets = indices[chunk.index].ravel()[sites]
        features[targets], classes[targets] = chunk.features[:, sites].T, chunk.classes[sites]
        is_included[targets] = True
    return features, classes, is_included


def _build_features(
    data: ModelData, is_missing: Any, statistics: Sequence[Any]
) -> tuple[Array, Array, Array]:
    """Return the results of `_read_features` for symbolic statistics (K, n)."""
    structure: Any = data.structure
    layout, sources = structure.layout, structure.source_statistics
    site_count = math.prod(data.dimensions.site_shape)
    slots = np.flatnonzero(np.diff(layout.starts))
    operator = sparse.vstack(_list_slot_operators(data), format="coo")
    # A constant field has the same covariate features, stages and roots as any complete one.
    grid = structure.family.support.grid()
    grid = grid[structure.family.contains(grid)]
    features, classes, is_included = _read_features(data.with_values(grid[[len(grid) // 2]]))

    def average_parents(channels: Any, weights: np.ndarray) -> Any:
        """Map channels (S, n) to their means (n, slots * S)."""
        fields = channels.reshape((channels.shape[0], -1, site_count))
        # The field that is rolled into the first time is outside the likelihood mask.
        pairs = pt.concatenate([fields, pt.roll(fields, 1, axis=1)], axis=2)
        pairs = pairs.dimshuffle(2, 1, 0)
        terms = make_graph_input(weights)[:, None, None] * pairs[make_graph_input(operator.col)]
        sums = pt.zeros((operator.shape[0], *pairs.shape[1:]))
        sums = sums[make_graph_input(operator.row)].inc(terms)
        sums = sums.reshape((len(slots), site_count, *pairs.shape[1:]))
        return sums.dimshuffle(2, 1, 0, 3).reshape((len(classes), -1))

    means = average_parents(pt.stack([statistics[row] for row in sources]), operator.data)
    columns = np.add.outer(layout.starts[slots], np.arange(len(sources))).ravel()
    features = make_graph_input(features).T[columns].set(means.T).T
    is_missing = is_missing.ravel()
    lacks_parent = average_parents(1.0 * is_missing[None], np.ones(operator.nnz)).sum(axis=1) > 0
    if not structure.graph.skip_missing:
        # The weights of the other parents would depend on the values of the tensor.
        features, lacks_parent = pt.switch(lacks_parent[:, None], np.nan, features), np.False_
    splits = zip(
        layout.regime_features, layout.regime_thresholds, layout.regime_strides, strict=True
    )
    bins = sum(
        stride * (features[:, feature, None] > thresholds).sum(axis=1)
        for feature, thresholds, stride in splits
    )
    regimes = pt.as_tensor(layout.regime_indices)[bins]
    first_classes = make_graph_input(classes - classes % layout.regime_count)
    classes = first_classes + make_graph_input(classes != layout.root_class) * regimes
    return features, classes, make_graph_input(is_included) & ~is_missing & ~lacks_parent


def _list_slot_operators(data: ModelData) -> list[sparse.csr_array]:
    """Return for each slot in use the matrix (n, 2 n) from a field and the one before to its means.

    It implements ``ordered_kernels.fill_block`` for fields without missing values.
    """
    structure: Any = data.structure
    if structure.plane_count > 1:
        message = (
            f"the parents of this graph ({structure.graph.description}) depend on the values of "
            "earlier fields, so the data must be numbers, not tensors"
        )
        raise UnsupportedError(message, "unsupported_model")
    site_shape, history_length = data.dimensions.site_shape, structure.history_length
    size, excluded = math.prod(site_shape), data.excluded_mask
    exists = np.ones(size, bool) if excluded is None else ~excluded.ravel()
    state = OrderedState(structure, site_shape, 1)
    state.store_statistics(-history_length, None, np.tile(exists, (1 + history_length, 1)))
    ((table, _),) = state.iter_tables(np.arange(1))
    operators = {}
    for slot in np.flatnonzero(np.diff(structure.layout.starts)).tolist():
        children, parents, entries = table.list_parents(slot, site_shape)
        weights, is_present = table.weights[entries], (parents >= 0) & exists[parents]
        total, present_total = (
            np.bincount(children, part, size) for part in (weights, weights * is_present)
        )
        children, parents, entries = np.stack([children, parents, entries])[:, is_present]
        weights = table.weights[entries] * total[children] / present_total[children]
        columns = parents + size * (table.offsets[entries, 0] < 0)
        operators[slot] = sparse.csr_array((weights, (children, columns)), (size, 2 * size))
        if (fallback := structure.layout.fallbacks[slot]) != NO_FALLBACK:
            is_absent = np.bincount(children, minlength=size) == 0
            operators[slot] += sparse.diags_array(1.0 * is_absent) @ operators[fallback]
    return list(operators.values())
