"""The kernels of `FactorGraph`: the links to parents, and the natural parameters of all chains."""

from typing import NamedTuple

import numpy as np
from numba import uintp

from automodels.compiler.intrinsics import LANE_COUNT, combine_rows
from automodels.graphs.ordered import NO_FALLBACK, ParentTable
from automodels.graphs.ordered_kernels import FeatureLayout
from automodels.utils.kernel_cache import jit_with_cache

# Rounding in the update of a feature must not move it above a threshold that it equals.
_THRESHOLD_MARGIN = 1e-12


class Pairs(NamedTuple):
    """Some `nodes`, and `factors` that involve them; `owners` has the node of each, as an index."""

    nodes: np.ndarray
    factors: np.ndarray
    owners: np.ndarray


class FactorArrays(NamedTuple):
    """The arrays of a `FactorGraph` that the kernel reads; links are in CSR format."""

    features: np.ndarray
    base_classes: np.ndarray
    statistics: np.ndarray
    site_nodes: np.ndarray
    link_bounds: np.ndarray
    link_nodes: np.ndarray
    link_features: np.ndarray
    link_weights: np.ndarray
    references: np.ndarray
    source_statistics: np.ndarray


@jit_with_cache(nogil=True, _nrt=False, forceinline=True)
def _locate_parent(table: ParentTable, state: np.ndarray, entry: int, site: tuple) -> int:
    """Return the flat index of a parent of `site` (plane, row, column), or -1 if it is absent."""
    _, row_count, column_count, _ = state.shape
    plane, row = site[0] + table.offsets[entry, 0], site[1] + table.offsets[entry, 1]
    column = site[2] + table.offsets[entry, 2]
    if not (0 <= row < row_count and 0 <= column < column_count and state[plane, row, column, 0]):
        return -1
    return (plane * row_count + row) * column_count + column


@jit_with_cache(nogil=True)
def find_children(
    table: ParentTable,
    layout: FeatureLayout,
    state: np.ndarray,
    stages: np.ndarray,
    planes: np.ndarray,
    is_target: np.ndarray,
) -> np.ndarray:
    """Return the present sites of `planes` that are targets or have one as a parent."""
    sites, count = np.empty(len(planes) * len(stages), np.int64), 0
    for plane in planes:
        for position, stage in enumerate(stages):
            row, column = divmod(position, state.shape[2])
            sites[count] = plane * len(stages) + position
            is_found = is_target[sites[count]]
            for slot in range(len(layout.fallbacks)):
                if is_found or layout.starts[slot] == layout.starts[slot + 1]:
                    continue
                for entry in range(table.bounds[stage, slot], table.bounds[stage, slot + 1]):
                    parent = _locate_parent(table, state, entry, (plane, row, column))
                    is_found |= parent >= 0 and is_target[parent]
            count += is_found and state[plane, row, column, 0] != 0
    return sites[:count].copy()


@jit_with_cache(nogil=True, error_model="numpy")
def list_weights(
    table: ParentTable,
    layout: FeatureLayout,
    state: np.ndarray,
    stages: np.ndarray,
    sites: np.ndarray,
    is_variable: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return in CSR format the weight that ``fill_block`` gives each variable parent in a slot."""
    slot_count, weights, parents = len(layout.fallbacks), [0.0][:0], [0][:0]
    bounds = np.zeros(len(sites) * slot_count + 1, np.int64)
    for index in range(len(sites)):
        plane, position = divmod(sites[index], len(stages))
        site, stage = (plane, *divmod(position, state.shape[2])), stages[position]
        for slot in range(slot_count):
            source = slot if layout.starts[slot] < layout.starts[slot + 1] else NO_FALLBACK
            while source != NO_FALLBACK:
                first, total, present_total = len(weights), 0.0, 0.0
                for entry in range(table.bounds[stage, source], table.bounds[stage, source + 1]):
                    parent, weight = _locate_parent(table, state, entry, site), table.weights[entry]
                    total += weight
                    present_total += weight * (parent >= 0)
                    if parent >= 0 and is_variable[parent]:
                        weights.append(weight)
                        parents.append(parent)
                if present_total != 0:
                    for link in range(first, len(weights)):
                        weights[link] *= total / present_total
                    break
                source = layout.fallbacks[source]
            bounds[index * slot_count + slot + 1] = len(weights)
    return np.array(weights), np.array(parents), bounds


@jit_with_cache(nogil=True)
def sum_rows(terms: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """Sum the rows of `terms` by their `owners`, which are below `count`."""
    sums = np.zeros((count, terms.shape[1]))
    for row, owner in enumerate(owners):
        for chain in range(terms.shape[1]):
            sums[uintp(owner), chain] += terms[row, chain]
    return sums


class TermWorkspace(NamedTuple):
    """The terms of one factor's sums, each a statistic of a parent; and arrays along the chains."""

    features: np.ndarray
    weights: np.ndarray
    references: np.ndarray
    addresses: np.ndarray
    coefficients: np.ndarray
    used_addresses: np.ndarray
    classes: np.ndarray
    zeros: np.ndarray
    last_blocks: np.ndarray

    @classmethod
    def allocate_arrays(cls, term_count: int, chain_count: int, class_count: int) -> TermWorkspace:
        """Return arrays for up to `term_count` terms."""
        weights, references, coefficients = np.empty((3, term_count))
        features, addresses, used = np.empty((3, term_count), np.int64)
        classes, zeros = np.zeros((2, chain_count), np.int64)
        blocks = np.empty(class_count, np.int64)
        return cls(
            features, weights, references, addresses, coefficients, used, classes, zeros, blocks
        )


@jit_with_cache(nogil=True, _nrt=False, error_model="numpy", fastmath={"contract", "reassoc"})
def fill_rows(
    rows: np.ndarray,
    work: TermWorkspace,
    factors: FactorArrays,
    layout: FeatureLayout,
    pairs: Pairs,
    matrices: np.ndarray,
    class_offsets: np.ndarray,
    latent: np.ndarray,
    candidates: np.ndarray,
) -> None:
    """Implement `FactorGraph._evaluate_pairs`."""
    size, chain_count, classes = matrices.shape[1], rows.shape[2], work.classes
    for pair, factor in enumerate(pairs.factors):
        owner, features = pairs.owners[pair], factors.features[factor]
        replaced, count = pairs.nodes[owner], 0
        for link in range(factors.link_bounds[factor], factors.link_bounds[factor + 1]):
            node = factors.link_nodes[uintp(link)]
            if node != replaced and node >= latent.shape[1]:
                continue
            for channel, row in enumerate(factors.source_statistics):
                index = uintp(count)
                work.features[index] = factors.link_features[uintp(link)] + channel
                work.weights[index] = factors.link_weights[uintp(link)]
                work.references[index] = factors.references[uintp(node), channel]
                values = candidates[row, owner] if node == replaced else latent[row, node]
                work.addresses[index] = values.ctypes.data
                count += 1
        base_class = factors.base_classes[factor]
        _classify_chains(work, count, layout, features, base_class, rows[-1, pair])
        for chain in range(chain_count):
            classes[chain] += class_offsets[chain]
            work.last_blocks[uintp(classes[chain])] = chain // LANE_COUNT
        for first in range(chain_count):
            site_class = classes[first]
            last_block = work.last_blocks[uintp(site_class)]
            if last_block < 0:
                continue
            work.last_blocks[uintp(site_class)] = -1
            for row in range(size):
                constant, terms = _list_terms(work, count, matrices[site_class, row], features)
                for block in range(first // LANE_COUNT, last_block + 1):
                    start = block * LANE_COUNT
                    combine_rows(rows[row, pair], start, constant, terms, classes, site_class)
        node = factors.site_nodes[factor]
        if node == replaced:
            _multiply_statistics(rows, pair, candidates, owner)
        elif 0 <= node < latent.shape[1]:
            _multiply_statistics(rows, pair, latent, node)
        else:
            _multiply_observed(rows, pair, factors.statistics[factor], work)


@jit_with_cache(nogil=True, _nrt=False, fastmath={"contract", "reassoc"}, forceinline=True)
def _list_terms(
    work: TermWorkspace, count: int, coefficients: np.ndarray, features: np.ndarray
) -> tuple:
    """Return the arguments of `combine_rows` for the product of `coefficients` and the features."""
    constant, used = 0.0, 0
    for feature in range(len(features)):
        constant += coefficients[feature] * features[feature]
    for index in range(count):
        coefficient = coefficients[uintp(work.features[index])] * work.weights[index]
        constant -= coefficient * work.references[index]
        work.coefficients[uintp(used)] = coefficient
        work.used_addresses[uintp(used)] = work.addresses[index]
        used += coefficient != 0
    return constant, (work.coefficients, work.used_addresses, used)


@jit_with_cache(nogil=True, _nrt=False, forceinline=True)
def _classify_chains(
    work: TermWorkspace,
    count: int,
    layout: FeatureLayout,
    features: np.ndarray,
    base_class: int,
    buffer: np.ndarray,
) -> None:
    """Write the class of a site in each chain; `base_class` is -1 for a root."""
    classes = work.classes
    if base_class < 0:
        classes[:] = layout.root_class
        return
    classes[:] = 0
    for split, feature in enumerate(layout.regime_features):
        constant, used, stride = (
            features[feature] - _THRESHOLD_MARGIN,
            0,
            layout.regime_strides[split],
        )
        for index in range(count):
            if work.features[index] == feature:
                constant -= work.weights[index] * work.references[index]
                work.coefficients[uintp(used)] = work.weights[index]
                work.used_addresses[uintp(used)] = work.addresses[index]
                used += 1
        terms = work.coefficients, work.used_addresses, used
        for start in range(0, len(classes), LANE_COUNT):
            combine_rows(buffer, start, constant, terms, work.zeros, 0)
        for threshold in layout.regime_thresholds[split]:
            for chain in range(len(classes)):
                classes[chain] += stride * (buffer[chain] > threshold)
    for chain in range(len(classes)):
        classes[chain] = base_class + layout.regime_indices[uintp(classes[chain])]


@jit_with_cache(nogil=True, _nrt=False, fastmath={"contract"}, forceinline=True)
def _multiply_statistics(rows: np.ndarray, pair: int, statistics: np.ndarray, index: int) -> None:
    first, products, theta, values = (
        rows[-2, pair],
        rows[-1, pair],
        rows[0, pair],
        statistics[0, index],
    )
    for chain in range(len(products)):
        first[chain], products[chain] = values[chain], theta[chain] * values[chain]
    for row in range(1, len(statistics)):
        theta, values = rows[row, pair], statistics[row, index]
        for chain in range(len(products)):
            products[chain] += theta[chain] * values[chain]


@jit_with_cache(nogil=True, _nrt=False, forceinline=True)
def _multiply_observed(
    rows: np.ndarray, pair: int, statistics: np.ndarray, work: TermWorkspace
) -> None:
    first, terms = rows[-2, pair], (statistics, work.addresses, len(statistics))
    for row in range(len(statistics)):
        work.addresses[row] = rows[row, pair].ctypes.data
    for start in range(0, len(first), LANE_COUNT):
        combine_rows(rows[-1, pair], start, 0.0, terms, work.zeros, 0)
    for chain in range(len(first)):
        first[chain] = statistics[0]
