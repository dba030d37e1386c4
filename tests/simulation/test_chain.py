"""Resuming a chain, and changing its target distribution."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from automodels.families import Bernoulli, Binomial, HalfNormal, MixedState
from automodels.graphs import Graph, Lattice
from automodels.simulation import create_chain

MIXED = MixedState(HalfNormal())
FULL_BETA = [[[0.5, 0.2], [-0.3, -0.1]], [[-0.4, -0.25], [0.15, -0.05]]]
SHAPE = (2, 3)
DRAWS = 10_000
CHAIN_CASES = pytest.mark.parametrize(
    ("family", "level_count", "method"),
    [(Binomial(2), 3, "gibbs"), (Bernoulli(), 2, "gibbs"), (Bernoulli(), 2, "clusters")],
)


def create_seeded_chain(law, draws, **options):
    return create_chain(law, draws, rng=np.random.default_rng(0), **options)


@pytest.mark.parametrize(
    ("beta", "method"), [(FULL_BETA, "gibbs"), ([0.9, -0.7], "gibbs"), ([0.9, -0.7], "clusters")]
)
@pytest.mark.parametrize(
    ("graph", "shape"),
    [(Lattice(boundary="torus"), (9, 10)), (Graph.from_lattice(Lattice(), (9, 10)), (90,))],
)
def test_advancing_twice_equals_advancing_once(helpers, graph, shape, beta, method):
    law = helpers.make_law(MIXED, graph, shape, [0.5, 3.0], beta)
    resumed, single, shorter = (create_seeded_chain(law, 3, method=method) for _ in range(3))
    # The total exceeds the first tempered transition and several selections of the sampler.
    for steps in (37, 0, 94):
        resumed.advance(steps)
        resumed.compute_statistics()
    single.advance(131)
    shorter.advance(130)
    expected = single.read_values()
    assert expected.shape == (1, 3, *shape)
    assert_array_equal(resumed.read_values(), expected)
    assert not np.array_equal(shorter.read_values(), expected)


@CHAIN_CASES
def test_alpha_offset_matches_enumeration(helpers, family, level_count, method):
    couplings, offset = [0.5, -0.4], np.linspace(-1, 1, 6)
    fixed = np.where(np.arange(6) == 4, 1, np.nan).reshape(SHAPE)
    law = helpers.make_law(family, Lattice(), SHAPE, -0.3, couplings)
    chain = create_seeded_chain(law, DRAWS, method=method, fixed=fixed[None, None])
    for current_offset in (2.0, offset):
        chain.set_alpha_offset(current_offset)
        chain.advance(20)
    edges = helpers.list_edges(Lattice(), SHAPE)
    fields = chain.read_values()[0]
    helpers.assert_enumerated(fields, edges, offset - 0.3, couplings, fixed, level_count)


@CHAIN_CASES
@pytest.mark.parametrize("initial_couplings", [[0, 0], [-0.6, 0.3]])
def test_new_parameters_keep_the_state_and_the_offset(
    helpers, family, level_count, method, initial_couplings
):
    couplings, offset = [0.5, -0.4], np.linspace(-1, 1, 6)
    law = helpers.make_law(family, Lattice(), SHAPE, 1.0, initial_couplings)
    chain = create_seeded_chain(law, DRAWS, method=method)
    chain.set_alpha_offset(offset)
    chain.advance(3)
    expected = chain.read_values()
    chain.set_parameters(helpers.make_law(family, Lattice(), SHAPE, -0.3, couplings))
    assert_array_equal(chain.read_values(), expected)
    chain.advance(20)
    edges = helpers.list_edges(Lattice(), SHAPE)
    helpers.assert_enumerated(
        chain.read_values()[0], edges, offset - 0.3, couplings, None, level_count
    )


def test_a_binary_chain_draws_new_magnitudes_at_every_read(helpers):
    chain = create_seeded_chain(
        helpers.make_law(MIXED, Lattice(), (20, 20), [0.5, 3.0], [0.5, 0.5]), 1
    )
    first, second = chain.read_values(), chain.read_values()
    assert_array_equal(first != second, first > 0)
    assert_array_equal(first > 0, second > 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": (3, 2)}, r"law.shape is \(3, 2\)"),
        ({"graph": Lattice(boundary="torus")}, "law.graph is"),
        ({"beta": FULL_BETA}, "by an indicator alone"),
        ({"alpha": np.full((2, 1, 1), np.nan)}, "alpha is not finite"),
        ({"alpha": np.ones((1, 1, 1))}, r"are \(1, .*; expected \(2, "),
        ({"beta": np.zeros((1, 2, 2))}, r"\(1, 2, 2\).*; expected .*\(2, 2, 2\)"),
        ({"beta": np.zeros((3, 2, 2))}, r"\(3, 2, 2\).*; expected .*\(2, 2, 2\)"),
        ({"coupling": np.zeros((1, 1))}, r"\(1, 1\)\); expected"),
    ],
)
def test_invalid_parameters_leave_the_chain_unchanged(helpers, changes, message):
    law = helpers.make_law(MIXED, Lattice(), SHAPE, [0.5, 3.0], [0.5, 0.5])
    chains = [create_seeded_chain(law, 5) for _ in range(2)]
    with pytest.raises(ValueError, match=message):
        chains[0].set_parameters(replace(law, **changes))
    for chain in chains:
        chain.advance(2)
    assert_array_equal(*(chain.read_values() for chain in chains))


@pytest.mark.parametrize("steps", [-1, 1.5])
def test_invalid_step_count_raises(helpers, steps):
    chain = create_seeded_chain(helpers.make_law(Bernoulli(), Lattice(), SHAPE, 0.0, [0.5, 0.5]), 1)
    with pytest.raises(ValueError, match="must be an integer of at least 0"):
        chain.advance(steps)
