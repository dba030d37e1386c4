"""Seeds, threads, processes, initial states and argument errors of `draw_fields`."""

import multiprocessing
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import automodels as am
from automodels.families import Bernoulli, Beta, HalfNormal, MixedState, Poisson
from automodels.graphs import Graph, Lattice
from automodels.simulation import FieldLaw, coalescence_sweeps, draw_fields

MIXED = MixedState(HalfNormal())
FULL_BETA = [[[0.5, 0.2], [-0.3, -0.1]], [[-0.4, -0.25], [0.15, -0.05]]]


@pytest.mark.parametrize(
    ("graph", "shape", "beta", "draws", "sweeps"),
    [
        (Lattice(), (701, 600), [1.5, 1.7], 1, 150),
        (Lattice(boundary="torus"), (701, 600), [1.5, -1.7], 1, 70),
        (Lattice(8, boundary="torus"), (40, 10_001), [0.9, 0.8, 0.7, 0.6], 1, 10),
        (Lattice(radius=3), (650, 650), np.linspace(-0.3, 0.4, 24), 1, 6),
        (Lattice(), (701, 600), [0.5, -0.5], 1, None),
        ("graph", (640 * 640,), [1.5, 1.5], 1, 4),
        (Lattice(boundary="torus"), (451, 450), FULL_BETA, 1, 3),
        (Lattice(boundary="fixed"), (60, 61), [0.5, 0.5], 100, None),
    ],
)
def test_the_result_is_independent_of_the_thread_count(
    helpers, monkeypatch, graph, shape, beta, draws, sweeps
):
    if graph == "graph":
        graph = Graph.from_lattice(Lattice(), (640, 640))
    law = helpers.make_law(MIXED, graph, shape, [-1.0, 3.0], beta)
    results = []
    for threads in "123":
        monkeypatch.setenv("AUTOMODELS_NUM_THREADS", threads)
        results.append(helpers.draw_seeded(law, draws, sweeps=sweeps)[0])
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])
    assert not np.array_equal(results[0], helpers.draw_seeded(law, draws, seed=1, sweeps=sweeps)[0])


@pytest.mark.parametrize("beta", [[0.5, 0.5], FULL_BETA])
def test_draws_are_independent_within_and_across_batches(helpers, beta):
    law = helpers.make_law(MIXED, Lattice(), (100, 100), [0.0, 3.0], beta)
    fields = helpers.draw_seeded(law, 40, sweeps=5, init="empty")[0][0] > 0
    fields = fields[:, 1:-1:4, 1:-1:4].reshape(40, -1)
    correlations = np.corrcoef(fields)[np.triu_indices(40, 1)]
    bound = stats.norm.isf(helpers.significance_level / 2 / len(correlations))
    assert np.abs(correlations).max() * np.sqrt(fields.shape[1]) < bound


@pytest.mark.parametrize("sweeps", [3, None])
def test_alpha_and_fixed_values_can_differ_between_draws(helpers, sweeps):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], 50)
    law = helpers.make_law(Bernoulli(), Lattice(), (70, 70), 50 * signs[None, :, None], [0.3, 0.3])
    fixed = np.full((1, 50, 70, 70), np.nan)
    fixed[0, :, 3, 4] = signs < 0
    fields = helpers.draw_seeded(law, 50, sweeps=sweeps, fixed=fixed)[0]
    np.testing.assert_array_equal(
        fields, np.where(np.isnan(fixed), signs[:, None, None] > 0, fixed)
    )


@pytest.mark.parametrize(
    ("family", "alpha"), [(MIXED, [-20, 1]), (Beta(), [3, 3]), (Poisson(), -20), (Bernoulli(), 20)]
)
def test_empty_init_is_below_full_init(helpers, family, alpha):
    law = helpers.make_law(family, Lattice(), (3, 4), alpha, [-0.1, -0.1])
    empty, full = (
        helpers.draw_seeded(law, 2, sweeps=0, init=init)[0] for init in ("empty", "full")
    )
    assert (empty < full).all()
    assert family.contains(np.array([empty, full])).all()


@pytest.mark.parametrize("beta", [[0.5, 0.5], FULL_BETA])
@pytest.mark.parametrize("sweeps", [0, 4, None])
def test_a_fixed_boundary_keeps_init_unless_values_are_fixed(helpers, beta, sweeps):
    law = helpers.make_law(MIXED, Lattice(boundary="fixed"), (5, 6), [0.6, 3], beta)
    start, fixed = np.random.default_rng(0).random((1, 2, 5, 6)), np.full((1, 1, 5, 6), np.nan)
    fixed[..., 0, 2] = 7
    fields = helpers.draw_seeded(law, 2, sweeps=sweeps, init=start, fixed=fixed)[0]
    kept = np.pad(np.full((3, 4), sweeps == 0), 1, constant_values=True)
    assert ((fields == np.where(np.isnan(fixed), start, fixed)) == kept).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws=0 is invalid; it must be an integer of at least 1"),
        ({"sweeps": -1}, "sweeps=-1"),
        ({"sweeps": 2.5}, "sweeps=2.5"),
        ({"method": "slice"}, "method='slice' is invalid; it must be"),
        ({"method": "clusters"}, "it needs a number of sweeps"),
        ({"method": "perfect", "sweeps": 0}, "sweeps=0"),
        ({"method": "perfect", "sweeps": 4, "beta": FULL_BETA}, "by an indicator alone"),
        ({"init": "hot"}, "init is 'hot'"),
        ({"init": np.zeros((2, 3))}, "init has shape"),
        ({"init": np.full((1, 1, 2, 3), np.nan)}, r"init is nan at site \(0, 0\)"),
        ({"fixed": [[[[0, 1, np.nan], [0, -2, 0]]]]}, r"fixed value is -2 at site \(1, 1\)"),
        ({"outside": np.zeros((1, 3, 2), bool)}, "outside has shape"),
        ({"alpha": [np.nan, 3]}, "alpha is not finite"),
        ({"alpha": np.ones((2, 5))}, "alpha has shape"),
        ({"beta": [np.nan, 0]}, "interaction is not finite"),
    ],
)
def test_invalid_arguments_raise(helpers, options, message):
    options = {"draws": 1, "alpha": [0.6, 3], "beta": [0.5, 0.5]} | options
    law = helpers.make_law(MIXED, Lattice(), (2, 3), options.pop("alpha"), options.pop("beta"))
    with pytest.raises(ValueError, match=message):
        helpers.draw_seeded(law, **options)


@pytest.mark.parametrize(("method", "sweeps"), [("perfect", 1), ("clusters", 5)])
def test_an_explicit_method_matches_enumeration(helpers, method, sweeps):
    law = helpers.make_law(Bernoulli(), Lattice(), (2, 3), -1.5, [1.6, 0.9])
    fields, record = helpers.draw_seeded(law, 20_000, sweeps=sweeps, method=method, init="empty")
    assert record["method"] == method
    helpers.assert_enumerated(fields[0], helpers.list_edges(Lattice(), (2, 3)), -1.5, [1.6, 0.9])


def test_coalescence_is_quick_below_the_critical_coupling_and_stalls_beyond(helpers):
    torus = Lattice(boundary="torus")
    weak, strong = (
        helpers.make_law(Bernoulli(), torus, (64, 64), -2 * c, [c, c]) for c in (0.5, 4)
    )
    assert coalescence_sweeps(weak, 1, rng=np.random.default_rng(0)) <= 32
    assert coalescence_sweeps(strong, 1, rng=np.random.default_rng(0)) is None


@pytest.mark.parametrize(("shape", "draws"), [((10**7, 10**7), 1), ((64, 64), 10**11)])
def test_insufficient_memory_raises_before_allocating(helpers, shape, draws):
    law = helpers.make_law(MIXED, Lattice(boundary="fixed"), shape, [0.6, 3], [0.5, 0.5])
    tracemalloc.start()
    with pytest.raises(ValueError, match="GB of memory"):
        helpers.draw_seeded(law, draws, sweeps=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7


def make_normal_law(strength, side):
    alpha, beta = np.reshape([0, -0.5], (2, 1, 1)), np.array([[[strength, 0], [0, 0]]] * 2)
    return FieldLaw((am.Normal(),), am.Lattice(), (side, side), alpha, beta, np.zeros((2, 2)))


def draw_large_field():
    """Return a field whose sweeps are shared between threads, and whether a pool is running."""
    values, _ = draw_fields(make_normal_law(0.2, 400), 1, sweeps=2, rng=np.random.default_rng(0))
    return values, any(thread.name.startswith("automodels") for thread in threading.enumerate())


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_a_forked_child_samples_after_the_parent_used_its_threads(monkeypatch):
    monkeypatch.setenv("AUTOMODELS_NUM_THREADS", "1")
    expected, _ = draw_large_field()
    monkeypatch.setenv("AUTOMODELS_NUM_THREADS", "2")
    before = draw_large_field()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        in_child = pool.apply_async(draw_large_field).get(timeout=120)
    for values, has_pool in (before, in_child, draw_large_field()):
        assert has_pool
        assert_array_equal(values, expected)
