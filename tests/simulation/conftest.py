"""Exact distributions of small fields, written without the package's graphs or samplers."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from automodels.simulation import FieldLaw, draw_fields

# With about 200 seeded comparisons, a correct sampler fails one with probability 0.002.
SIGNIFICANCE_LEVEL = 1e-5


def make_law(families, graph, shape, alpha, beta, coupling=None):
    families = families if isinstance(families, tuple) else (families,)
    size = sum(family.size for family in families)
    alpha, beta = np.asarray(alpha, float), np.asarray(beta, float)
    if beta.ndim == 1:
        beta = beta[:, None, None] * np.eye(size)[0] * np.eye(size)[:, :1]
    alpha = alpha if alpha.ndim == 3 else alpha.reshape(size, 1, -1)
    coupling = np.zeros((size, size)) if coupling is None else coupling
    return FieldLaw(families, graph, shape, alpha, beta, coupling)


def draw_seeded(law, draws, seed=0, **options):
    return draw_fields(law, draws, rng=np.random.default_rng(seed), **options)


def list_lattice_edges(lattice, shape):
    """List (source, target, direction, weight) by iterating over the sites."""
    edges = []
    for site in np.ndindex(shape):
        for direction, offset in enumerate(lattice.offsets):
            target = np.add(site, offset)
            if lattice.boundary == "torus" or ((target >= 0) & (target < shape)).all():
                ends = (np.ravel_multi_index(end, shape, mode="wrap") for end in (site, target))
                edges.append((*ends, direction, 1.0))
    return edges


def assert_counts_match(counts, probabilities):
    """Pearson's test, with the rarest outcomes pooled."""
    order = np.argsort(probabilities)
    counts, expected = counts[order], probabilities[order] * counts.sum()
    pools = np.where(expected < 20, np.cumsum(expected) // 20, -1 - np.arange(len(order)))
    pools[pools == pools.max()] = max(pools.max() - 1, 0) if pools.max() >= 0 else -1
    pools = np.unique(pools, return_inverse=True)[1]
    counts, expected = np.bincount(pools, counts), np.bincount(pools, expected)
    is_testable = expected >= 5
    assert is_testable.sum() > 1
    assert (
        stats.poisson.sf(counts[~is_testable].sum() - 1, expected[~is_testable].sum())
        > SIGNIFICANCE_LEVEL
    )
    statistic = ((counts - expected)[is_testable] ** 2 / expected[is_testable]).sum()
    assert stats.chi2.sf(statistic, is_testable.sum() - 1) > SIGNIFICANCE_LEVEL


def assert_enumerated(fields, edges, logits, couplings, fixed=None, levels=2):
    """Compare integer fields with exp(sum logits z + sum coupling z z'), fixed where not NaN."""
    fields = fields.reshape(len(fields), -1).astype(int)
    fixed = np.full(fields.shape[1], np.nan) if fixed is None else np.ravel(fixed)
    free = np.isnan(fixed)
    assert (fields[:, ~free] == fixed[~free]).all()
    states = np.tile(fixed, (levels ** free.sum(), 1))
    states[:, free] = list(itertools.product(range(levels), repeat=free.sum()))
    energy = (states * np.ravel(logits)).sum(axis=1)
    energy += np.log(special.comb(levels - 1, states)).sum(axis=1)
    for source, target, direction, weight in edges:
        energy += weight * couplings[direction] * states[:, source] * states[:, target]
    codes = fields[:, free] @ levels ** np.arange(free.sum())[::-1]
    assert_counts_match(np.bincount(codes, minlength=len(states)), special.softmax(energy))


def assert_mean(samples, expected):
    """Compare the means of independent samples, along axis 0, within their standard errors."""
    errors = np.std(samples, axis=0, ddof=1) / np.sqrt(len(samples))
    bound = stats.t.isf(SIGNIFICANCE_LEVEL / 2 / np.size(errors), len(samples) - 1)
    assert (np.abs(np.mean(samples, axis=0) - expected) <= bound * errors).all()


@pytest.fixture(scope="session")
def helpers():
    return SimpleNamespace(
        make_law=make_law,
        draw_seeded=draw_seeded,
        list_edges=list_lattice_edges,
        assert_enumerated=assert_enumerated,
        assert_mean=assert_mean,
        significance_level=SIGNIFICANCE_LEVEL,
    )
