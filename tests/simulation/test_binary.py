"""Two-state fields against exact enumeration, by every method."""

import numpy as np
import pytest
from scipy import special, stats

from automodels.families import Bernoulli, HalfNormal, MixedState
from automodels.graphs import Graph, Lattice
from automodels.simulation.binary import BinarySampler

POSITIVE_GAUSSIAN = MixedState(HalfNormal())
COUPLINGS = np.array([0.9, -0.6, 0.4, -0.25])
DRAWS = 30_000


@pytest.fixture(params=["gibbs", "perfect", "verified clusters"])
def draw_by_method(request, helpers, monkeypatch):
    if request.param == "verified clusters":
        monkeypatch.setattr(BinarySampler, "estimate_coalescence_time", lambda self, rng: None)
        # Without Gibbs sweeps to repair it, a wrong cluster move shows.
        monkeypatch.setattr("automodels.simulation.swendsen_wang.SWEEPS_PER_MOVE", 0)

    def draw_checked(law, **options):
        sweeps = 30 if request.param == "gibbs" else None
        draws = 5_000 if request.param == "verified clusters" else DRAWS
        fields, record = helpers.draw_seeded(law, draws, sweeps=sweeps, **options)
        assert record["method"] == request.param
        return fields[0]

    return draw_checked


@pytest.mark.parametrize("neighbors", [4, 8])
@pytest.mark.parametrize(
    ("boundary", "shape"),
    [
        ("free", (3, 3)),
        ("free", (2, 4)),
        ("torus", (3, 3)),
        ("torus", (2, 4)),
        ("torus", (3, 4)),
        ("fixed", (5, 5)),
        ("fixed", (4, 6)),
    ],
)
def test_lattices_match_enumeration(helpers, draw_by_method, neighbors, boundary, shape):
    lattice = Lattice(neighbors, boundary=boundary)
    couplings = COUPLINGS[: neighbors // 2]
    fixed = np.full(shape, np.nan)
    if boundary == "fixed":
        fixed = np.random.default_rng(1).integers(2, size=shape).astype(float)
        fixed[1:-1, 1:-1] = np.nan
    law = helpers.make_law(POSITIVE_GAUSSIAN, lattice, shape, [0.2, 3.0], couplings)
    fields = draw_by_method(law, fixed=0.7 * fixed[None, None])
    logit = 0.2 + np.log(np.pi / 12) / 2
    helpers.assert_enumerated(
        fields != 0, helpers.list_edges(lattice, shape), logit, couplings, fixed
    )


@pytest.mark.parametrize(
    ("lattice", "shape"),
    [
        (Lattice(radius=3), (2, 4)),
        (Lattice(offsets=[(0, 2), (1, -1), (0, 5000)]), (3, 3)),
        (Lattice(offsets=[(0, 0, 1), (0, 1, 0), (1, 0, 0)]), (2, 2, 2)),
        (Lattice(offsets=[(0, 1), (0, 2)], boundary="torus"), (1, 9)),
        (Lattice(), (7, 1)),
    ],
)
def test_other_offsets_with_site_varying_alpha(helpers, draw_by_method, lattice, shape):
    rng = np.random.default_rng(2)
    logits, couplings = rng.normal(size=np.prod(shape)), rng.normal(0, 0.4, len(lattice.offsets))
    fields = draw_by_method(helpers.make_law(Bernoulli(), lattice, shape, logits, couplings))
    helpers.assert_enumerated(fields, helpers.list_edges(lattice, shape), logits, couplings)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("couplings", [[0.7, -0.8], [0.6, 0.6], [-0.7, -0.7]])
@pytest.mark.parametrize("logits", [-0.3, np.linspace(-1, 1, 8)])
def test_graph_with_classes_and_an_isolated_site(
    helpers, draw_by_method, weighted, couplings, logits
):
    pairs = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 0), (1, 3), (5, 6)]
    classes = [0, 0, 0, 1, 1, 1, 0, 1]
    weights = np.linspace(0.3, 1.7, 8) if weighted else np.ones(8)
    graph = Graph.from_edges(pairs, weights, classes=np.array(["a", "b"])[classes], n_sites=8)
    fields = draw_by_method(helpers.make_law(Bernoulli(), graph, (8,), logits, couplings))
    edges = [(*pair, *rest) for pair, *rest in zip(pairs, classes, weights, strict=True)]
    helpers.assert_enumerated(fields, edges, logits, couplings)


def test_fixed_and_excluded_sites(helpers, draw_by_method):
    lattice, shape = Lattice(boundary="torus"), (3, 4)
    fixed, outside = np.full(shape, np.nan), np.zeros(shape, bool)
    fixed[1, 1], fixed[0, 3], outside[1, 2], outside[2, 0] = 1, 0, True, True
    logits = np.where(outside, np.nan, -0.5)
    law = helpers.make_law(Bernoulli(), lattice, shape, logits, [1.0, 0.5])
    fields = draw_by_method(law, fixed=fixed[None, None], outside=outside[None], init="full")
    assert (np.isnan(fields) == outside).all()
    fixed[outside] = 0
    helpers.assert_enumerated(
        np.nan_to_num(fields), helpers.list_edges(lattice, shape), -0.5, [1.0, 0.5], fixed
    )


def test_single_perfect_draws_are_not_biased_towards_quick_coalescence(helpers):
    lattice, shape = Lattice(), (1, 3)
    law = helpers.make_law(Bernoulli(), lattice, shape, [-2.0, -4.5, -3.0], [5.0, 0.0])
    fields = np.concatenate([helpers.draw_seeded(law, 1, seed)[0][0] for seed in range(3000)])
    helpers.assert_enumerated(fields, helpers.list_edges(lattice, shape), law.alpha, [5.0, 0.0])


@pytest.mark.parametrize(("coupling", "sweeps"), [(1.2, 100), (1.2, None), (2.0, None)])
def test_neighbor_correlation_matches_onsager(helpers, coupling, sweeps):
    law = helpers.make_law(
        Bernoulli(), Lattice(boundary="torus"), (64, 65), -2 * coupling, [coupling] * 2
    )
    fields = helpers.draw_seeded(law, 60, sweeps=sweeps)[0][0]
    modulus = 2 * np.sinh(coupling / 2) / np.cosh(coupling / 2) ** 2
    integral = 2 / np.pi * (2 * np.tanh(coupling / 2) ** 2 - 1) * special.ellipk(modulus**2)
    correlation = (1 + integral) / np.tanh(coupling / 2) / 2
    helpers.assert_mean((fields == np.roll(fields, 1, 2)).mean(axis=(1, 2)), (1 + correlation) / 2)


@pytest.mark.parametrize("probability", [1e-4, 0.5 / 256, 0.3, 1 - 1e-4])
@pytest.mark.parametrize("varying", [False, True])
def test_probabilities_finer_than_a_byte(helpers, probability, varying):
    logits = np.full(1 << 21 if varying else 1, special.logit(probability))
    fields, record = helpers.draw_seeded(
        helpers.make_law(Bernoulli(), Lattice(), (2048, 1024), logits, [0, 0]), 1
    )
    assert record == {"method": "independent", "sweeps": 1}
    assert (
        stats.binomtest(int(fields.sum()), fields.size, probability).pvalue
        > helpers.significance_level
    )


def test_magnitudes_are_half_normal_with_site_varying_scale(helpers):
    b = np.linspace(0.5, 8, 300 * 300)
    law = helpers.make_law(
        POSITIVE_GAUSSIAN, Lattice(), (300, 300), [np.zeros_like(b), b], [0.5, 0.5]
    )
    scaled = helpers.draw_seeded(law, 2, sweeps=5)[0].reshape(2, -1) * np.sqrt(2 * b)
    positive = scaled[scaled > 0]
    assert stats.kstest(positive, "halfnorm").pvalue > helpers.significance_level
    assert len(np.unique(positive)) == len(positive)
