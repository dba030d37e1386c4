"""Cluster moves and tempered transitions beyond the critical coupling."""

import numpy as np
import pytest
from scipy import stats

from automodels.families import Bernoulli, HalfNormal, MixedState
from automodels.graphs import Lattice
from automodels.simulation import create_chain

POSITIVE_GAUSSIAN = MixedState(HalfNormal())
DRAWS = 30_000


@pytest.mark.parametrize(
    ("logit", "couplings", "shape", "method"),
    [
        (-4.1, [2.0, 2.0], (3, 3), "perfect"),
        (-7.3, [5.792, 1.4219], (3, 4), "verified clusters"),
        (0.1, [-4.0, 4.0], (3, 4), "verified clusters"),
        (7.0, [-3.5, -3.5], (4, 4), "verified clusters"),
    ],
)
def test_default_beyond_the_critical_coupling(helpers, logit, couplings, shape, method):
    lattice = Lattice(boundary="torus")
    fields, record = helpers.draw_seeded(
        helpers.make_law(Bernoulli(), lattice, shape, logit, couplings), 4000
    )
    assert record["method"] == method
    helpers.assert_enumerated(fields[0], helpers.list_edges(lattice, shape), logit, couplings)


@pytest.mark.parametrize("level_count", [1, 5])
@pytest.mark.parametrize("boundary", ["free", "torus"])
def test_the_tempered_transition_preserves_the_distribution(helpers, boundary, level_count):
    lattice, shape, couplings = Lattice(boundary=boundary), (3, 3), [1.6, -0.8]
    logits, fixed = np.linspace(-1.8, 0.2, 9), np.where(np.arange(9) == 5, 1, np.nan)
    law = helpers.make_law(Bernoulli(), lattice, shape, logits, couplings)
    exact = helpers.draw_seeded(law, DRAWS, fixed=fixed.reshape(1, 1, 3, 3))[0]
    chain = create_chain(
        law,
        DRAWS,
        method="clusters",
        init=exact,
        fixed=fixed.reshape(1, 1, 3, 3),
        rng=np.random.default_rng(1),
    )
    chain.run_tempered_transition(level_count)
    moved = chain.compute_statistics()[0]
    assert (moved != exact.reshape(DRAWS, 9)).any(axis=1).mean() > 0.1
    helpers.assert_enumerated(moved, helpers.list_edges(lattice, shape), logits, couplings, fixed)


def test_sea_wave_parameters_give_one_distribution_from_both_starts(helpers):
    a, b, couplings = -7.9412, 0.3697, np.array([5.7920, 1.4219])
    law = helpers.make_law(
        POSITIVE_GAUSSIAN, Lattice(boundary="torus"), (128, 128), [a, b], couplings
    )
    metastable = helpers.draw_seeded(law, 1, sweeps=1000, init="full")[0]
    assert np.mean(metastable != 0) > 0.99
    fractions = [
        (helpers.draw_seeded(law, 21, seed, init=init)[0][0] != 0).mean(axis=(1, 2))
        for seed, init in enumerate(["empty", "full"])
    ]
    assert stats.ttest_ind(*fractions).pvalue > helpers.significance_level
    # So few sites are non-zero that the rows are almost independent Markov chains.
    odds = np.exp(a) * np.sqrt(np.pi / (4 * b))
    transfer = [[1, np.sqrt(odds)], [np.sqrt(odds), odds * np.exp(couplings[0])]]
    helpers.assert_mean(np.concatenate(fractions), np.linalg.eigh(transfer)[1][1, 1] ** 2)


def test_default_leaves_a_phase_that_only_the_boundary_favors(helpers):
    # The interior gains 0.025 a site, 410 in all. Onsager's tension of 0.41 puts the cost of
    # facing the 512 absent neighbours at about 210, but flipping one cluster would pay 560.
    law = helpers.make_law(Bernoulli(), Lattice(), (128, 128), -4.4 + 0.025, [2.2, 2.2])
    assert helpers.draw_seeded(law, 1, sweeps=2000, init="empty")[0].mean() < 0.1
    assert helpers.draw_seeded(law, 1, init="empty")[0].mean() > 0.7
