import numba
import numpy as np
import pytest
from scipy import stats

from automodels.compiler.rng import (
    fill_bits,
    fill_coarse,
    fill_normals,
    mix_bits,
    random_bits,
    random_coarse,
    random_stream,
    random_uniform,
)
from automodels.simulation.binary_kernels import _draw_bytes


@numba.njit
def draw_normals(key, index, first, size):
    stream, values = random_stream(np.uint64(key), index), np.zeros(size + 64)
    bits = np.zeros(size + 64, np.uint64)
    for i in range(size):
        bits[i] = random_bits(stream, first + i)
    fill_normals(values, bits, size, np.empty(size, np.intp))
    return values[:size]


@numba.njit
def draw_coarse(key, index, first, size):
    stream, values = random_stream(np.uint64(key), index), np.empty((2, size))
    fill_coarse(values[0], stream, first, size, np.empty(size + 4, np.uint64))
    for i in range(size):
        values[1, i] = random_coarse(stream, first + i)
    return values


def draw_half_words(stream, size):
    bits = np.empty(size // 2, np.uint64)
    fill_bits(bits, np.uint64(stream), 0, len(bits))
    return bits.view(np.uint32) / 2**32


@numba.njit
def draw_stream_uniforms(key, index, size):
    stream = random_stream(np.uint64(key), index)
    return np.array([random_uniform(stream, i) for i in range(size)])


def test_random_numbers_are_independent_across_counters_keys_and_seeds():
    gaussian = [draw_normals(row // 2, 2 + row % 2, 0, 2**19) for row in range(3)]
    quantized = [draw_coarse(row // 2, 4 + row % 2, 0, 2**19)[0] - 2.0**-17 for row in range(3)]
    adjacent_streams = [0, 1 << 32, 1, (1 << 32) + 1, mix_bits(0), mix_bits(1)]
    words = [draw_half_words(stream, 2**19) for stream in adjacent_streams]
    uniforms = [draw_stream_uniforms(row // 2, row % 2, 2**19) for row in range(3)]
    cells = (np.vstack([words, uniforms, stats.norm.cdf(gaussian), quantized]) * 32).astype(int)
    pairs = [(cells[a], cells[b]) for a in range(len(cells)) for b in range(a)]
    for lag in (1, 2, 4, 16, 128, 1024, 65536):
        pairs += [tuple(row.reshape(-1, 2, lag).swapaxes(0, 1).reshape(2, -1)) for row in cells]
    pvalues = [stats.chisquare(np.bincount(32 * a + b, minlength=1024)).pvalue for a, b in pairs]
    assert min(pvalues) > 1e-3 / len(pairs)


@numba.njit
def draw_sweep_bytes(stream, first, count):
    return _draw_bytes(np.empty(count // 8 + 2, np.uint64), stream, first, count)[:count]


def test_bytes_of_a_sweep_are_uncorrelated_at_every_power_of_two_lag():
    stream, count, pvalues = np.uint64(1), 2**22, []
    for exponent in range(22, 48):
        lagged = draw_sweep_bytes(stream, 2**exponent, count)
        differences = (draw_sweep_bytes(stream, 0, count) ^ lagged).reshape(-1, 8).T
        pvalues += [stats.chisquare(np.bincount(row, minlength=256)).pvalue for row in differences]
    for exponent in range(22):
        pairs = draw_sweep_bytes(stream, 0, count).reshape(-1, 2, 2**exponent)
        differences = (pairs[:, 0] ^ pairs[:, 1]).reshape(-1, 8).T
        pvalues += [stats.chisquare(np.bincount(row, minlength=256)).pvalue for row in differences]
    assert min(pvalues) > 1e-3 / len(pvalues)


@pytest.mark.parametrize("first", [0, 4, 2**34 - 12])
def test_bytes_of_a_sweep_are_the_words_of_its_stream_from_any_position(first):
    stream = np.uint64(mix_bits(~np.uint64(7)))
    words = [random_bits(stream, first // 8 + index) for index in range(5)]
    expected = np.array(words, np.uint64).view(np.uint8)[first % 8 :][:32]
    for offset in range(9):
        actual = draw_sweep_bytes(np.uint64(7), first + offset, 32 - offset)
        np.testing.assert_array_equal(actual, expected[offset:])


@numba.njit
def count_normals(size, per_unit, limit):
    counts = np.zeros(2 * per_unit * limit)
    for first in range(0, size, 1000):
        for x in draw_normals(0, 0, first, 1000):
            counts[min(max(int((x + limit) * per_unit), 0), len(counts) - 1)] += 1
    return counts


def test_normal_numbers_are_accurate_into_the_tails():
    size, edges = 2 * 10**8, np.r_[-np.inf, np.arange(1 - 5 * 512, 5 * 512) / 512, np.inf]
    counts, expected = count_normals(size, 512, 5), size * np.diff(stats.norm.cdf(edges))
    # Fine bins resolve the edges of the layers, coarse ones a smooth bias, the last the tails.
    coarse = np.arange(0, len(counts), 64)
    tails = coarse[(edges[coarse] <= -4) | (edges[coarse] >= 4)]
    for starts in (np.r_[0, 512 : len(counts) - 512], coarse, tails):
        pooled = [np.add.reduceat(values, starts) for values in (counts, expected)]
        assert stats.chisquare(*pooled).pvalue > 1e-3


def test_coarse_numbers_fill_their_grid_evenly_from_any_position():
    for first in range(4):
        vectorized, scalar = draw_coarse(3, 0, first, 2**20 + 1)
        np.testing.assert_array_equal(vectorized, scalar)
    cells, counts = np.unique(vectorized * 2**16, return_counts=True)
    np.testing.assert_array_equal(cells, np.arange(1, 2**16 + 1))
    assert stats.chisquare(counts).pvalue > 1e-3
