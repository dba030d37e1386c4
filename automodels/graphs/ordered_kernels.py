"""The features and the class of a site of an ordered graph, from the values of its parents.

The kernels read a *state* of shape (planes, rows, columns, channels). Channel 0 is 1 where a site
is present and 0 where it is absent. Statistics follow, NaN where missing, and then covariates.
"""

from typing import NamedTuple

import numpy as np
from numba import uintp

from automodels.compiler.codegen import BLOCK_SIZE, ROW_STRIDE
from automodels.graphs.ordered import NO_FALLBACK, ParentTable
from automodels.utils.kernel_cache import jit_with_cache


class FeatureLayout(NamedTuple):
    """The features of a site: 1, its covariates, and the means of the slots.

    Attributes
    ----------
    starts
        Slot s has the features ``starts[s]:starts[s + 1]``, which read the channels from 1 on.
    regime_features, regime_thresholds
        The feature of each split into regimes, and its thresholds, padded with infinity.
    regime_strides
        The change of the index into `regime_indices` per exceeded threshold of each split.
    regime_indices
        The regime of each combination of bins.
    root_class
        The class of the sites without nearest parents, or -1 if they have none of their own.
    """

    starts: np.ndarray
    fallbacks: np.ndarray
    regime_features: np.ndarray
    regime_thresholds: np.ndarray
    regime_strides: np.ndarray
    regime_indices: np.ndarray
    regime_count: int
    root_class: int


class SiteBlock(NamedTuple):
    """Work arrays for up to `BLOCK_SIZE` sites of one stage, which run along the last axis.

    The caller writes `positions`: plane, row and column. `fill_block` writes the others.
    """

    positions: np.ndarray
    features: np.ndarray
    classes: np.ndarray
    indices: np.ndarray
    present_weights: np.ndarray

    @classmethod
    def allocate_arrays(cls, layout: FeatureLayout) -> SiteBlock:
        """Return uninitialized arrays."""
        integers, floats = (
            np.empty((5, ROW_STRIDE), np.int64),
            np.empty((layout.starts[-1] + 1, ROW_STRIDE)),
        )
        return cls(integers[:3], floats[1:], integers[3], integers[4], floats[0])


# Unsigned indices save the test for a negative one, and make a range check one comparison.
@jit_with_cache(nogil=True, _nrt=False, error_model="numpy", forceinline=True)
def fill_block(
    block: SiteBlock,
    count: int,
    interior: tuple[int, int],
    stage: int,
    table: ParentTable,
    layout: FeatureLayout,
    state: np.ndarray,
) -> None:
    """Compute the features and classes of the first `count` sites of `block`.

    The sites in the range `interior`, which may be empty, are known to have all their parents.
    """
    positions, features, classes, indices, present_weights = block
    _, row_count, column_count, channel_count = state.shape
    flat, starts = state.flat, layout.starts
    for i in range(count):
        site = (positions[0, i] * row_count + positions[1, i]) * column_count + positions[2, i]
        indices[i] = site * channel_count
        classes[i] = table.stage_classes[stage] * layout.regime_count
        features[0, i] = 1.0
    for feature in range(1, starts[0]):
        for i in range(count):
            features[feature, i] = flat[uintp(indices[i] + channel_count - starts[0] + feature)]
    for slot in range(len(starts) - 1):
        width, fallback = starts[slot + 1] - starts[slot], layout.fallbacks[slot]
        for channel in range(0, width, 2):
            # An odd last channel is summed twice, into the same row.
            pair = channel, min(channel + 1, width - 1)
            sums = features[starts[slot] + pair[0]], features[starts[slot] + pair[1]]
            entries = table.bounds[stage, slot], table.bounds[stage, slot + 1]
            total = _sum_parents(sums, block, count, interior, entries, pair, table, state)
            # An empty slot has no parents in the interior either.
            skipped = (interior[1] - interior[0]) * (entries[1] > entries[0])
            for index in range(count - skipped):
                i = uintp(index + skipped * (index >= interior[0]))
                if present_weights[i] == 0:
                    if slot == 0 and layout.root_class >= 0:
                        classes[i] = -1
                    if fallback != NO_FALLBACK:
                        sums[0][i] = features[starts[fallback] + pair[0], i]
                        sums[1][i] = features[starts[fallback] + pair[1], i]
                elif present_weights[i] != total:
                    scale = total / present_weights[i]
                    sums[0][i], sums[1][i] = sums[0][i] * scale, sums[1][i] * scale
    for i in range(count):
        if classes[i] < 0:
            classes[i] = layout.root_class
            continue
        bins = 0
        for split in range(len(layout.regime_features)):
            value = features[uintp(layout.regime_features[split]), i]
            for index in range(layout.regime_thresholds.shape[1]):
                is_above = value > layout.regime_thresholds[split, index]
                bins += is_above * layout.regime_strides[split]
        classes[i] += layout.regime_indices[uintp(bins)]


@jit_with_cache(nogil=True, _nrt=False, forceinline=True)
def _sum_parents(
    sums: tuple[np.ndarray, np.ndarray],
    block: SiteBlock,
    count: int,
    interior: tuple[int, int],
    entries: tuple[int, int],
    channels: tuple[int, int],
    table: ParentTable,
    state: np.ndarray,
) -> float:
    """Write the weighted sums of two channels and of the presence; return the total weight."""
    positions, _, _, indices, present_weights = block
    _, row_count, column_count, channel_count = state.shape
    skipped = interior[1] - interior[0]
    (first, second), flat, total = sums, state.flat, 0.0
    if count == 1 and row_count == 1:
        # Scattered sites are drawn one at a time, which is faster with the sums in registers.
        first_sum = second_sum = present_sum = 0.0
        for entry in range(uintp(entries[0]), uintp(entries[1])):
            planes, columns, weight = (
                table.offsets[entry, 0],
                table.offsets[entry, 2],
                table.weights[entry],
            )
            total += weight
            parent = indices[0] + (planes * column_count + columns) * channel_count
            is_inside = uintp(positions[2, 0] + columns) < uintp(column_count)
            if is_inside and table.offsets[entry, 1] == 0 and flat[uintp(parent)] != 0:
                present_sum += weight
                first_sum += weight * flat[uintp(parent + 1 + channels[0])]
                second_sum += weight * flat[uintp(parent + 1 + channels[1])]
        first[0], second[0], present_weights[0] = first_sum, second_sum, present_sum
        return total
    for i in range(count):
        first[i] = second[i] = present_weights[i] = 0.0
    for entry in range(uintp(entries[0]), uintp(entries[1])):
        planes, rows, columns = (
            table.offsets[entry, 0],
            table.offsets[entry, 1],
            table.offsets[entry, 2],
        )
        offset = ((planes * row_count + rows) * column_count + columns) * channel_count
        weight = table.weights[entry]
        total += weight
        for i in range(uintp(interior[0]), uintp(interior[1])):
            parent = indices[i] + offset + 1
            first[i], second[i] = (
                first[i] + weight * flat[uintp(parent + channels[0])],
                second[i] + weight * flat[uintp(parent + channels[1])],
            )
        for index in range(count - skipped):
            i = uintp(index + skipped * (index >= interior[0]))
            if uintp(positions[1, i] + rows) >= uintp(row_count):
                continue
            if uintp(positions[2, i] + columns) >= uintp(column_count):
                continue
            parent = indices[i] + offset
            if flat[uintp(parent)] != 0:
                present_weights[i] += weight
                first[i], second[i] = (
                    first[i] + weight * flat[uintp(parent + 1 + channels[0])],
                    second[i] + weight * flat[uintp(parent + 1 + channels[1])],
                )
    return total


def compute_features(
    table: ParentTable, layout: FeatureLayout, state: np.ndarray, sites: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features (F, n) and classes (n,) of `sites` (4, n): stage, plane, row, column."""
    features, classes = (
        np.empty((layout.starts[-1], sites.shape[1])),
        np.empty(sites.shape[1], np.int64),
    )
    # NumPy sorts 16-bit integers in linear time. An overflow only makes the blocks shorter.
    order = np.argsort(sites[0].astype(np.uint16), kind="stable")
    _fill_sites(
        features, classes, SiteBlock.allocate_arrays(layout), sites, order, table, layout, state
    )
    return features, classes


@jit_with_cache(nogil=True, _nrt=False, error_model="numpy")
def _fill_sites(
    features: np.ndarray,
    classes: np.ndarray,
    block: SiteBlock,
    sites: np.ndarray,
    order: np.ndarray,
    table: ParentTable,
    layout: FeatureLayout,
    state: np.ndarray,
) -> None:
    start = 0
    while start < len(order):
        stage, count, remaining = sites[0, order[start]], 0, order[start : start + BLOCK_SIZE]
        while count < len(remaining) and sites[0, remaining[count]] == stage:
            for axis in range(3):
                block.positions[axis, count] = sites[1 + axis, uintp(remaining[count])]
            count += 1
        fill_block(block, count, (0, 0), stage, table, layout, state)
        for feature in range(len(features)):
            for i in range(count):
                features[feature, uintp(remaining[i])] = block.features[feature, i]
        for i in range(count):
            classes[remaining[i]] = block.classes[i]
        start += count
