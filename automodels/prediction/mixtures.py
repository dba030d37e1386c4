"""Summaries of predictive distributions: single conditionals, or mixtures of them over draws.

A summary is a column: the probability of zero, the mean, and the quantiles. Angles add the
resultant length. For labels the probability of zero is followed by that of every label.
"""

import numpy as np
from scipy import special

from automodels.families import Family, scales
from automodels.utils.kernel_cache import jit_with_cache

# Importance weights are unreliable if their effective sample size is below this fraction of draws.
MIN_EFFECTIVE_FRACTION = 0.25
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def count_summary_rows(family: Family, levels: np.ndarray) -> int:
    """Return the length of a summary with quantiles at `levels`."""
    if family.measurement_scale == "nominal":
        return 1 + len(family.support.grid())
    return 2 + len(levels) + (family.measurement_scale == "circular")


def summarize_conditionals(family: Family, theta: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Summarize the conditionals with natural parameters `theta` (k, sites)."""
    theta, inverse = _deduplicate_columns(theta)
    if family.measurement_scale == "nominal":
        rows = list(family.mass(family.support.grid()[:, None], theta[:, None]))
    elif family.measurement_scale == "circular":
        angular, angular_theta = family.exclude_atoms(theta)
        resultant = scales.compute_resultant(angular, angular_theta)
        start = angular.cdf(scales.find_antipode(angular, resultant), angular_theta)
        quantiles = angular.quantile((start + levels[:, None]) % 1, angular_theta[:, None])
        rows = [scales.to_angles(angular, resultant), *quantiles, abs(resultant)]
    else:
        rows = [family.mean(theta), *(family.quantile(level, theta) for level in levels)]
    return np.vstack([family.mass(0.0, theta), *rows])[:, inverse]


def summarize_mixtures(
    family: Family,
    theta: np.ndarray,
    observed: np.ndarray,
    levels: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Summarize the mixtures of `theta` (k, sites, draws) over draws.

    Also return a mask of the sites whose importance weights are unreliable.
    """
    site_count, draws = shape = theta.shape[1:]
    columns, inverse = _deduplicate_columns(theta.reshape(len(theta), -1))
    inverse, strata = inverse.reshape(shape), (np.arange(draws) + 0.5) / draws
    counts: np.ndarray = np.ones((1, 1))
    # If only indicators interact, the draws of a site repeat a few conditionals.
    if is_repetitive := columns.shape[1] <= site_count and family.measurement_scale != "circular":
        inverse, counts = _count_unique_by_row(inverse, columns.shape[1])
        theta = columns[:, inverse]

    # The draws are conditioned on a site's `observed` value; importance weights remove that.
    statistics = np.nan_to_num(family.evaluate_statistics(observed))
    log_weights = family.cumulants(columns, 0)[0][inverse]
    log_weights -= np.einsum("ks,ksd->sd", statistics, theta)
    log_weights[np.isnan(observed)] = 0
    draw_weights = special.softmax(log_weights, axis=1)
    draw_weights /= (counts * draw_weights).sum(axis=1, keepdims=True)
    weights = counts * draw_weights
    is_unreliable = (weights * draw_weights).sum(axis=1) * draws * MIN_EFFECTIVE_FRACTION > 1
    zero_mass = family.mass(0.0, columns)[inverse]

    def average_columns(by_column: np.ndarray) -> np.ndarray:
        return (weights * by_column[inverse]).sum(axis=1)

    if family.measurement_scale == "nominal":
        rows = [average_columns(family.mass(label, columns)) for label in family.support.grid()]
    elif family.measurement_scale == "circular":
        rows = _summarize_angle_mixtures(family, columns, inverse, weights, levels, rng)
    elif is_repetitive:
        table = family.quantile(strata, columns[:, :, None])
        quantiles = _search_pooled_quantiles(table, np.unique(table), inverse, weights, levels)
        rows = [average_columns(family.mean(columns)), *quantiles]
    else:
        shuffled = np.broadcast_to(rng.permutation(strata), shape)
        values, is_nonzero = np.zeros(shape), (shuffled > zero_mass) | (family.support.lower != 0)
        values[is_nonzero] = family.quantile(shuffled[is_nonzero], theta[:, is_nonzero])
        quantiles = _select_quantiles(values, values.argsort(axis=1), weights, levels)
        rows = [average_columns(family.mean(columns)), *quantiles]
    return np.vstack([(weights * zero_mass).sum(axis=1), *rows]), is_unreliable


def summarize_samples(
    family: Family, values: np.ndarray, weights: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Summarize `values` (sites, nodes) of a quadrature rule with normalized `weights`."""

    def average_nodes(terms: np.ndarray) -> np.ndarray:
        return np.sum(weights * terms, axis=1)

    zero_mass, keys = average_nodes(values == 0), values
    if family.measurement_scale == "nominal":
        return np.vstack([zero_mass, *(average_nodes(values == x) for x in family.support.grid())])
    is_atom, rows = np.isin(values, family.atoms), np.arange(len(values))
    if is_circular := family.measurement_scale == "circular":
        weights = np.where(is_atom, 0, weights + 1e-300)
        weights /= weights.sum(axis=1, keepdims=True)
        resultant = average_nodes(scales.to_unit_vectors(family, values))
        keys = scales.compute_arc(family, scales.find_antipode(family, resultant)[:, None], values)
    order = keys.argsort(axis=1)
    totals = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    ranks = (totals[:, :-1] < levels[:, None, None]).sum(axis=2)
    quantiles = values[rows, nodes := order[rows, ranks]]
    if not (family.is_discrete or family.step):
        # The mass of a node extends halfway to the adjacent nodes.
        shifts = 0.5 - (totals[rows, ranks] - levels[:, None]) / weights[rows, nodes]
        adjacent = order[rows, np.clip(ranks + np.where(shifts > 0, 1, -1), 0, order.shape[1] - 1)]
        steps = abs(shifts) * (keys[rows, adjacent] - keys[rows, nodes]) * ~is_atom[rows, nodes]
        quantiles = np.clip(quantiles + steps, family.support.lower, family.support.upper)
    if is_circular:
        return np.vstack(
            [zero_mass, scales.to_angles(family, resultant), quantiles, abs(resultant)]
        )
    return np.vstack([zero_mass, average_nodes(values), quantiles])


def _summarize_angle_mixtures(
    family: Family,
    columns: np.ndarray,
    inverse: np.ndarray,
    weights: np.ndarray,
    levels: np.ndarray,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Summarize the angles that are not atoms; `inverse` (sites, draws) indexes `columns`."""
    if family.atoms:
        atom_mass = sum(family.mass(atom, columns) for atom in family.atoms)
        weights = weights * np.maximum(1 - atom_mass, 1e-16)[inverse]
        weights /= weights.sum(axis=1, keepdims=True)
    family, columns = family.exclude_atoms(columns)
    resultant = (weights * scales.compute_resultant(family, columns)[inverse]).sum(axis=1)
    draws = inverse.shape[1]
    values = family.quantile((rng.permutation(draws) + 0.5) / draws, columns[:, inverse])
    arcs = scales.compute_arc(family, scales.find_antipode(family, resultant)[:, None], values)
    quantiles = _select_quantiles(values, arcs.argsort(axis=1), weights, levels)
    return [scales.to_angles(family, resultant), *quantiles, abs(resultant)]


def _select_quantiles(
    values: np.ndarray, order: np.ndarray, weights: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Return the quantiles (levels, sites) of weighted `values` (sites, draws) in `order`."""
    totals = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)[:, :-1]
    ranks, rows = (totals < levels[:, None, None]).sum(axis=2), np.arange(len(values))
    return values[rows, order[rows, ranks]]


def _deduplicate_columns(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct columns of `theta` (k, n), and the indices that reconstruct it."""
    first_indices, inverse = _match_columns(np.ascontiguousarray(theta).view(np.uint64))
    return theta[:, first_indices], inverse


@jit_with_cache(nogil=True)
def _match_columns(bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find equal columns through a two-way set-associative cache, which may miss some.

    A miss only repeats a computation. The exact hash table that merges the rows of the
    pseudo-likelihood does not fit in the CPU cache, and takes up to twice as long.
    """
    row_count, column_count = bits.shape
    hashes = np.zeros(column_count, np.uint64)
    for row in bits:
        for i in range(column_count):
            hashes[i] = (hashes[i] ^ row[i] ^ (hashes[i] >> np.uint64(29))) * _HASH_MULTIPLIER
    cache, count = np.full((1 << 13, 2), -1, np.int32), 0
    first_indices, inverse = np.empty(column_count, np.intp), np.empty(column_count, np.intp)
    for i in range(column_count):
        slot, match = hashes[i] >> np.uint64(51), -1
        for way in range(2):
            candidate = cache[slot, way]
            is_equal = candidate >= 0
            for row in range(row_count):
                is_equal = is_equal and bits[row, first_indices[candidate]] == bits[row, i]
            if is_equal:
                match = candidate
                break
        if match < 0:
            match, first_indices[count], count = count, i, count + 1
            cache[slot, 1], cache[slot, 0] = cache[slot, 0], match
        inverse[i] = match
    return first_indices[:count], inverse


@jit_with_cache(nogil=True)
def _count_unique_by_row(indices: np.ndarray, index_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's unique indices and their counts, padded with its first index and 0."""
    unique, counts = np.empty_like(indices), np.empty(indices.shape)
    histogram, lengths = np.zeros(index_count, np.intp), np.zeros(len(indices), np.intp)
    for site, row in enumerate(indices):
        length = 0
        for index in row:
            if not histogram[index]:
                unique[site, length] = index
                length += 1
            histogram[index] += 1
        for position, index in enumerate(unique[site, :length]):
            counts[site, position], histogram[index] = histogram[index], 0
        lengths[site] = length
    width = lengths.max()
    for site, end in enumerate(lengths):
        unique[site, end:width], counts[site, end:width] = unique[site, 0], 0
    return unique[:, :width].copy(), counts[:, :width].copy()


@jit_with_cache(nogil=True)
def _search_pooled_quantiles(
    table: np.ndarray, grid: np.ndarray, rows: np.ndarray, weights: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Return quantiles of weighted mixtures of the sorted rows of `table`, by bisecting `grid`."""
    quantiles = np.empty((len(levels), len(rows)))
    for site in range(len(rows)):
        for index in range(len(levels)):
            low = 0
            high = len(grid) - 1
            while low < high:
                middle = (low + high) // 2
                if _evaluate_cdf(grid[middle], table, rows[site], weights[site]) < levels[index]:
                    low = middle + 1
                else:
                    high = middle
            quantiles[index, site] = grid[low]
    return quantiles


@jit_with_cache(nogil=True)
def _evaluate_cdf(value: float, table: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for index in range(len(rows)):
        if weights[index]:
            total += weights[index] * np.searchsorted(table[rows[index]], value, side="right")
    return total / table.shape[1]
