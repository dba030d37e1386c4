"""Compiled sweeps of a 0/1 field, one byte per site.

A site becomes 1 when its uniform number is below its probability. The number's leading 8 bits
nearly always decide that; the one site in 256 where they tie draws 52 more bits. Random numbers
are indexed by phase and cell, so that any partition of the work gives the same field.

The state has one row, or two rows that bound every chain from below and from above. A bound reads
a neighbour with a negative coefficient from the opposite bound.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from automodels.compiler.intrinsics import inlined
from automodels.compiler.rng import fill_bits, mix_bits, random_stream, random_uniform
from automodels.compiler.special import sigmoid
from automodels.simulation.memory_layout import DENSE, FROZEN, SPARSE, DensePhases, SparsePhases
from automodels.utils.kernel_cache import jit_with_cache

# A table this short is read by selects, which vectorise; a look-up does not.
_SHORT_TABLE_SIZE = 9
_CHUNK_SIZE = 4096
# The uniform numbers with leading byte b have log-odds between entries b and b + 1.
_BYTE_LOGITS = np.array([-np.inf, *(math.log(b / (256 - b)) for b in range(1, 256)), np.inf])

kernel = jit_with_cache(nogil=True, error_model="numpy")


class UpdateRule(NamedTuple):
    """The conditional distribution of a site's indicator.

    Attributes
    ----------
    logits
        The log-odds with no neighbour at 1: one number, or one per cell.
    coefficients
        The increase of the log-odds per neighbour at 1, by direction.
    is_uniform
        Whether all edges are equally strong.
    table
        If not empty, the probability of 1 by code. A site's code is the sum of `code_steps` over
        its neighbours at 1.
    """

    logits: np.ndarray
    coefficients: np.ndarray
    is_uniform: bool
    code_steps: np.ndarray
    table: np.ndarray


@kernel
def sweep_indicators(
    state: np.ndarray,
    roles: np.ndarray,
    dense: DensePhases,
    sparse: SparsePhases,
    rule: UpdateRule,
    key: np.uint64,
    first_phase: int,
    phases: int,
    low: int,
    high: int,
    shrink_step: int,
) -> None:
    """Run consecutive phases on the positions from `low` to `high`.

    A negative count of `phases` runs them in reverse order. Both ends move inwards by `shrink_step`
    after each phase. Negative positions count from the far end.
    """
    dense_count = len(dense.starts)
    phase_count = dense_count + len(sparse.bounds) - 1
    active = np.uint8(DENSE if dense_count else SPARSE)
    size = min(_CHUNK_SIZE, dense.length) // 64 * 64 + 128
    words, packed = np.empty(size // 8, np.uint64), np.empty(size // 32, np.uint64)
    codes, ties, logits = np.empty(size, np.uint8), np.empty(size, np.uint8), np.empty(size)
    thresholds = np.zeros(max(len(rule.table), _SHORT_TABLE_SIZE), np.uint8)
    for code, probability in enumerate(rule.table):
        thresholds[code] = min(int(probability * 256.0), 255)

    for step in range(abs(phases)):
        time = first_phase + (step if phases > 0 else -step)
        stream, phase = random_stream(key, time), time % phase_count
        near, far = low + shrink_step * step, high - shrink_step * step
        for begin, end in ((max(near, 0), far), (near + dense.length, dense.length)):
            if phase < dense_count:
                origin = dense.starts[phase]
            else:
                origin = sparse.bounds[phase - dense_count]
                positions = sparse.positions[origin : sparse.bounds[phase - dense_count + 1]]
                begin = int(np.searchsorted(positions, begin))
                end = int(np.searchsorted(positions, end))
            for first in range(origin + begin, origin + end, _CHUNK_SIZE):
                count = min(_CHUNK_SIZE, origin + end - first)
                noise = _draw_bytes(words, stream, first, count)
                for chain in range(len(state)):
                    sites = state[chain, first:]
                    if phase < dense_count and len(rule.table):
                        _encode_dense(codes, state, chain, rule, dense.shifts[phase], first, count)
                    elif phase < dense_count:
                        _sum_dense(logits, state, chain, rule, dense.shifts[phase], first, count)
                        _update_dense(sites, roles[first:], logits, noise, stream, first, count)
                        continue
                    elif dense_count == 0 and len(rule.table):
                        # Without dense phases, row and cell indices are equal.
                        _encode_sparse(codes, state, chain, rule, sparse, first, count)
                    else:
                        _sum_sparse(logits, state, chain, rule, sparse, first, count)
                        _update_sparse(
                            state[chain], roles, sparse, logits, noise, stream, first, count
                        )
                        continue
                    _compare_bytes(
                        sites, ties, roles[first:], active, noise, codes, thresholds, count
                    )
                    _break_ties(sites, ties, packed, noise, codes, rule, stream, first, count)


@inlined
def _draw_bytes(words: np.ndarray, stream: np.uint64, first: int, count: int) -> np.ndarray:
    # Ties draw from `stream` itself, so the bytes come from a stream derived from it.
    fill_bits(words, mix_bits(~stream), first >> 3, ((first & 7) + count + 7) >> 3)
    return words.view(np.uint8)[first & 7 :]


@inlined
def _encode_dense(
    codes: np.ndarray,
    state: np.ndarray,
    chain: int,
    rule: UpdateRule,
    shifts: np.ndarray,
    first: int,
    count: int,
) -> None:
    last, opposite = len(rule.code_steps) - 1, len(state) - 1 - chain
    for one in range(0, last + 1, 2):
        two = min(one + 1, last)
        step_one, step_two = (rule.code_steps[one], np.uint8(rule.code_steps[two] * (two - one)))
        sites_one = state[chain if rule.coefficients[one] > 0 else opposite]
        sites_two = state[chain if rule.coefficients[two] > 0 else opposite]
        a, b = sites_one[first + shifts[2 * one] :], sites_one[first + shifts[2 * one + 1] :]
        c, d = sites_two[first + shifts[2 * two] :], sites_two[first + shifts[2 * two + 1] :]
        keep_mask = np.uint8(255 * (one > 0))
        for i in range(count):
            added = _multiply_bit(a[i], step_one) + _multiply_bit(b[i], step_one)
            codes[i] = (
                (codes[i] & keep_mask)
                + added
                + _multiply_bit(c[i], step_two)
                + _multiply_bit(d[i], step_two)
            )


@inlined
def _encode_sparse(
    codes: np.ndarray,
    state: np.ndarray,
    chain: int,
    rule: UpdateRule,
    sparse: SparsePhases,
    first: int,
    count: int,
) -> None:
    sites = state[chain if rule.coefficients[0] > 0 else len(state) - 1 - chain]
    neighbors, pointers = sparse.neighbors, sparse.pointers[first:].view(np.uint64)
    for i in range(count):
        codes[i] = _count_ones(sites, neighbors, pointers[i], pointers[i + 1])


@inlined
def _count_ones(sites: np.ndarray, neighbors: np.ndarray, edge: np.uint64, stop: np.uint64) -> int:
    one, ones = np.uint64(1), 0
    while edge + one < stop:
        ones += sites[neighbors[edge]] + sites[neighbors[edge + one]]
        edge += one + one
    return ones + sites[neighbors[edge]] if edge < stop else ones


@inlined
def _multiply_bit(bit: np.uint8, byte: np.uint8) -> np.uint8:
    """Multiply by 0 or 1 with a mask, since bytes have no vector multiplication."""
    return np.uint8(np.uint8(0 - bit) & byte)


@inlined
def _compare_bytes(
    sites: np.ndarray,
    ties: np.ndarray,
    roles: np.ndarray,
    active: np.uint8,
    noise: np.ndarray,
    codes: np.ndarray,
    thresholds: np.ndarray,
    count: int,
) -> None:
    """Decide each site by the leading byte of its probability, and mark the ties."""
    is_short = len(thresholds) == _SHORT_TABLE_SIZE
    if not is_short:
        for i in range(count):
            ties[i] = thresholds[codes[i]]
    entries = (
        thresholds[0],
        thresholds[1],
        thresholds[2],
        thresholds[3],
        thresholds[4],
        thresholds[5],
        thresholds[6],
        thresholds[7],
        thresholds[8],
    )
    for i in range(count):
        threshold = entries[0]
        for code in range(1, _SHORT_TABLE_SIZE):
            threshold = entries[code] if codes[i] == np.uint8(code) else threshold
        looked_up, byte, old, is_free = ties[i], noise[i], sites[i], roles[i] == active
        threshold = threshold if is_short else looked_up
        new = np.uint8(byte < threshold)
        sites[i] = new if is_free else old
        ties[i] = is_free & (byte == threshold)


@inlined
def _break_ties(
    sites: np.ndarray,
    ties: np.ndarray,
    packed: np.ndarray,
    noise: np.ndarray,
    codes: np.ndarray,
    rule: UpdateRule,
    stream: np.uint64,
    first: int,
    count: int,
) -> None:
    # Mispredicted branches would cost more than the rest of the sweep. So the eighths of the
    # chunk are packed into the bits of each byte, and the words with a tie listed without a branch.
    size = (count + 63) // 64
    ties[count : 64 * size] = 0
    groups, tied_groups = ties.view(np.uint64), packed[size:]
    for group in range(size):
        bits = np.uint64(0)
        for eighth in range(8):
            bits |= groups[np.uint64(eighth * size + group)] << np.uint64(eighth)
        packed[group] = bits
    tied_count = np.uint64(0)
    for group in range(size):
        tied_groups[tied_count] = group
        tied_count += np.uint64(packed[group] != 0)
    for entry in range(tied_count):
        bits = packed[tied_groups[entry]]
        while bits:
            bit = np.int64(trailing_zeros(bits))
            bits &= bits - np.uint64(1)
            i = np.uint64(8 * ((bit & 7) * size + np.int64(tied_groups[entry])) + (bit >> 3))
            sites[i] = _break_tie(rule.table[codes[i]], noise[i], stream, first + np.int64(i))


@inlined
def _break_tie(probability: float, byte: np.uint8, stream: np.uint64, position: int) -> bool:
    return random_uniform(stream, position) < probability * 256.0 - byte


@inlined
def _draw_indicator(logit: float, byte: np.uint8, stream: np.uint64, position: int) -> bool:
    is_certain, is_possible = logit >= _BYTE_LOGITS[byte + np.uint64(1)], logit > _BYTE_LOGITS[byte]
    if is_certain == is_possible:
        return is_certain
    return _break_tie(sigmoid(logit), byte, stream, position)


@inlined
def _sum_dense(
    logits: np.ndarray,
    state: np.ndarray,
    chain: int,
    rule: UpdateRule,
    shifts: np.ndarray,
    first: int,
    count: int,
) -> None:
    if len(rule.logits) == 1:
        logits[:count] = rule.logits[0]
    else:
        cell_logits = rule.logits[first:]
        for i in range(count):
            logits[i] = cell_logits[i]
    for direction, coefficient in enumerate(rule.coefficients):
        if coefficient:
            source = chain if coefficient > 0 else len(state) - 1 - chain
            forward = state[source, first + shifts[2 * direction] :]
            backward = state[source, first + shifts[2 * direction + 1] :]
            for i in range(count):
                logits[i] += coefficient * np.uint8(forward[i] + backward[i])


@inlined
def _update_dense(
    sites: np.ndarray,
    roles: np.ndarray,
    logits: np.ndarray,
    noise: np.ndarray,
    stream: np.uint64,
    first: int,
    count: int,
) -> None:
    for i in range(count):
        if roles[i] == DENSE:
            sites[i] = _draw_indicator(logits[i], noise[i], stream, first + i)


@inlined
def _sum_sparse(
    logits: np.ndarray,
    state: np.ndarray,
    chain: int,
    rule: UpdateRule,
    sparse: SparsePhases,
    first: int,
    count: int,
) -> None:
    cells, pointers = sparse.cells[first:], sparse.pointers[first:].view(np.uint64)
    neighbors, links, weights = sparse.neighbors, sparse.links, sparse.weights
    coefficients, opposite = rule.coefficients, len(state) - 1 - chain
    if len(rule.logits) == 1:
        logits[:count] = rule.logits[0]
    else:
        for i in range(count):
            logits[i] = rule.logits[cells[i]]
    if rule.is_uniform:
        coefficient = coefficients[0]
        sites = state[chain if coefficient > 0 else opposite]
        for i in range(count):
            logits[i] += coefficient * _count_ones(sites, neighbors, pointers[i], pointers[i + 1])
        return
    for i in range(count):
        added = 0.0
        for edge in range(pointers[i], pointers[i + 1]):
            coefficient = coefficients[links[edge] >> np.uint32(1)]
            source = np.uint64(chain if coefficient > 0 else opposite)
            term = coefficient * state[source, neighbors[edge]]
            added += term * weights[edge] if len(weights) else term
        logits[i] += added


@inlined
def _update_sparse(
    sites: np.ndarray,
    roles: np.ndarray,
    sparse: SparsePhases,
    logits: np.ndarray,
    noise: np.ndarray,
    stream: np.uint64,
    first: int,
    count: int,
) -> None:
    cells = sparse.cells[first:]
    for i in range(count):
        if roles[cells[i]] != FROZEN:
            sites[cells[i]] = _draw_indicator(logits[i], noise[i], stream, first + i)
