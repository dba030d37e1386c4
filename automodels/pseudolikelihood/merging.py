"""Merging rows with equal features, such as those of zero sites with zero neighbors."""

from collections.abc import Sequence

import numpy as np

from automodels.pseudolikelihood.rows import Rows
from automodels.utils.kernel_cache import jit_with_cache

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def merge_rows(rows: Rows, indices: np.ndarray, keys: np.ndarray) -> tuple[Rows, np.ndarray]:
    """Merge one fit's rows at ``indices`` where features and keys are equal; also return keys."""
    features, counts, statistics = rows
    first, inverse = _find_unique(features.view(np.uint64), keys, indices)
    if counts is None and len(first) == len(indices):
        sums = _take_columns(statistics[:, 0], first)
    else:
        weights = None if counts is None else counts[0, indices]
        counts = np.bincount(inverse, weights, len(first)).astype(float)[None]
        sums = _sum_columns(statistics[:, 0], indices, inverse, len(first))
    return Rows(_take_columns(features, first), counts, sums[:, None]), keys[first]


def concatenate_rows(parts: Sequence[Rows]) -> Rows:
    """Concatenate rows of one fit, and merge the equal ones. The result always has ``counts``."""
    counts = [np.ones((1, part.size)) if part.counts is None else part.counts for part in parts]
    rows = Rows(
        np.concatenate([part.features for part in parts], axis=-1),
        np.concatenate(counts, axis=-1),
        np.concatenate([part.statistics for part in parts], axis=-1),
    )
    return merge_rows(rows, np.arange(rows.size), np.zeros(rows.size, np.int64))[0]


@jit_with_cache(nogil=True)
def _find_unique(
    bits: np.ndarray, keys: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each distinct row, and the inverse map, using a hash table."""
    hashes = keys[indices].astype(np.uint64) * _HASH_MULTIPLIER
    for feature in range(1, len(bits)):
        for i in range(len(indices)):
            mixed = (hashes[i] ^ bits[feature, np.uint64(indices[i])]) * _HASH_MULTIPLIER
            hashes[i] = mixed ^ (mixed >> np.uint64(32))
    bit_count = 3 + int(np.log2(len(indices) + 1))
    slots, shift = np.full(1 << bit_count, -1, np.int32), np.uint64(64 - bit_count)
    first, inverse, unique_count = np.empty_like(indices), np.empty_like(indices), 0
    for i, row in enumerate(indices):
        slot = np.int64((hashes[i] * _HASH_MULTIPLIER) >> shift)
        while slots[slot] >= 0:
            other = first[slots[slot]]
            is_same = hashes[slots[slot]] == hashes[i] and keys[other] == keys[row]
            for feature in range(len(bits) if is_same else 0):
                is_same &= bits[feature, other] == bits[feature, row]
            if is_same:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], first[unique_count], hashes[unique_count] = unique_count, row, hashes[i]
            unique_count += 1
        inverse[i] = slots[slot]
    return first[:unique_count], inverse


@jit_with_cache(nogil=True)
def _take_columns(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    taken = np.empty((len(values), len(indices)))
    for row in range(len(values)):
        for i in range(len(indices)):
            taken[row, i] = values[row, np.uint64(indices[i])]
    return taken


@jit_with_cache(nogil=True)
def _sum_columns(
    values: np.ndarray, indices: np.ndarray, inverse: np.ndarray, size: int
) -> np.ndarray:
    sums = np.zeros((len(values), size))
    for i in range(len(indices)):
        for row in range(len(values)):
            sums[row, np.uint64(inverse[i])] += values[row, np.uint64(indices[i])]
    return sums
