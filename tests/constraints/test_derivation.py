"""The known conditions of each family, tested on both sides of the boundary.

The auto-normal's admissible set is the set of positive definite precision matrices.
"""

import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import sparse, stats

import automodels as am
from automodels.constraints.backends import TENSOR
from automodels.families import (
    Bernoulli,
    Beta,
    Binomial,
    Exponential,
    Gamma,
    HalfNormal,
    MixedState,
    Normal,
    Poisson,
    TruncatedExponential,
    TruncatedNormal,
    TruncatedPoisson,
)
from automodels.graphs import Graph, Lattice, Neighborhood, eigenvalues

POSITIVE = MixedState(HalfNormal())
ONLY_C = [["c", 0], [0, 0]]
PAIR = Graph.isolated()
CHAIN = Lattice(offsets=[(0, 1)])
STAR = Graph(np.array([[0, 1, 2, 1], [1, 0, 1, 0], [2, 1, 0, 0], [1, 0, 0, 0]]))
TRUTH = {"a": 0, "b": 0.5, "c": [0.35, 0.35, -0.15, -0.15]}


def compute_gamma_infimum(u, v):
    return v - v * np.log(v / u) if v else 0.0


def compute_beta_infimum(c, d):
    return sum(w * np.log(2 * w / (c + d)) for w in (c, d) if w)


def make_vector(admissible_set, **values):
    return admissible_set.structure.parameters.to_vector(values)


def assert_boundary(admissible_set, values, name, limit, side=1):
    """Check that one parameter is admissible just on one side of a limit."""
    for step in (1e-7, -1e-7):
        vector = make_vector(admissible_set, **values | {name: limit + side * step})
        assert admissible_set.is_admissible(vector) == (step > 0), (name, step)


def name_entries(matrix):
    return {f"b{row + 1}{column + 1}": value for (row, column), value in np.ndenumerate(matrix)}


@pytest.fixture(scope="module")
def gamma_gaussian(make_set):
    alpha = {"x": ["A1", "A2"], "y": ["A3", "A4"]}
    beta = {("x", "y"): [["b11", "b12"], ["b21", "b22"]]}
    return make_set({"x": Gamma(), "y": Normal()}, PAIR, alpha, beta)


@pytest.mark.parametrize(
    "beta", [[[0.7, 0.5], [-0.9, 1.3]], [[0.7, 0.5], [0, 0]], [[0, 0.5], [0, 0]], [[0, 0], [0, 0]]]
)
def test_gamma_gaussian_and_its_faces(gamma_gaussian, pair_distribution, beta):
    (b11, b12), (b21, b22) = beta
    limits = {
        "A1": (b11**2 / (4 * b12) if b12 else 0, 1),
        "A2": (b21**2 / (4 * b22) - 1 if b22 else -1, 1),
        "A4": (compute_gamma_infimum(b12, b22) - b12, -1),
    }
    interior = {name: limit + side for name, (limit, side) in limits.items()}
    interior |= {"A3": 0.4, **name_entries(beta)}
    for name, (limit, side) in limits.items():
        assert_boundary(gamma_gaussian, interior, name, limit, side)
        for step in (0.1, -0.1):
            vector = make_vector(gamma_gaussian, **interior | {name: limit + side * step})
            assert pair_distribution(gamma_gaussian.structure, vector).is_integrable == (step > 0)


@pytest.mark.parametrize(
    "beta", [[[0, 1], [0.1, 0]], [[0.1, 0], [0, 0]], [[0, 0], [0, 1]], [[0, -0.1], [0, 0]]]
)
def test_gamma_gaussian_entries_require_their_dominators(gamma_gaussian, beta):
    vector = make_vector(gamma_gaussian, A1=9, A2=9, A3=0, A4=-9, **name_entries(beta))
    assert not gamma_gaussian.is_admissible(vector)


def test_gamma_gaussian_layers_on_a_lattice(make_set):
    gammas = np.array([[-0.6, -0.2], [-0.3, -0.4]])
    beta = {("x", "y"): [[0.7, 0.5], [-0.9, 1.3]], "x": gammas.tolist(), "y": [["h", 0], [0, 0]]}
    alpha = {"x": ["A1", "A2"], "y": [0, "A4"]}
    admissible_set = make_set({"x": Gamma(), "y": Normal()}, CHAIN, alpha, beta)
    added = sum(
        np.array([-u - compute_gamma_infimum(-u, -v) for u, v in b]) for b in (gammas, gammas.T)
    )
    interior = {"A1": 9, "A2": 9, "A4": -9, "h": -0.8}
    assert_boundary(admissible_set, interior, "A1", 0.7**2 / 2 + added[0])
    assert_boundary(admissible_set, interior, "A2", 0.9**2 / 5.2 - 1 + added[1])
    assert_boundary(admissible_set, interior, "A4", compute_gamma_infimum(0.5, 1.3) - 0.5 - 0.8, -1)


@pytest.mark.parametrize("family", [POSITIVE, MixedState(Exponential())])
@pytest.mark.parametrize("e", [[-0.1, -0.05], [0, -0.05], 0])
def test_ten_parameter_conditions(make_set, family, e):
    admissible_set = make_set(family)
    values = {"a": 0.6, "b": 3, "c": [9, -9], "d": [0.2, -0.25], "d_star": [-0.3, 0.15], "e": e}
    assert_boundary(admissible_set, values, "b", 0.55)
    assert not admissible_set.is_admissible(
        make_vector(admissible_set, **values | {"e": [1e-9, -1]})
    )


@pytest.mark.parametrize(
    "beta", [[[-1, -2], [-0.5, -3]], [[-1, -2], [-0.5, 0]], [[0, -2], [-2, 0]]]
)
def test_beta_conditions(make_set, beta):
    admissible_set = make_set(Beta(), CHAIN)
    (c, d), (d_star, e) = beta
    values = {"a": 20, "b": 20, "c": c, "d": d, "d_star": d_star, "e": e}
    assert_boundary(
        admissible_set,
        values,
        "a",
        -1 - compute_beta_infimum(c, d) - compute_beta_infimum(c, d_star),
    )
    assert_boundary(
        admissible_set,
        values,
        "b",
        -1 - compute_beta_infimum(d_star, e) - compute_beta_infimum(d, e),
    )
    assert not admissible_set.is_admissible(make_vector(admissible_set, **values | {"c": 1e-9}))


@pytest.mark.parametrize("block", [[[-0.6, -0.2], [-0.3, -0.4]], [[-0.6, 0], [0, 0]]])
def test_mixed_gamma_conditions(make_set, block):
    admissible_set = make_set(MixedState(Gamma()), CHAIN)
    beta = np.array([[2, -0.7, 0.1], [-0.5, *block[0]], [-0.8, *block[1]]])
    values = {"a1": 0, "a2": 9, "a3": 9, **name_entries(beta)}
    for row, limit in ((1, 0), (2, -1)):
        worst = sum(
            min(0, z + compute_gamma_infimum(-u, -v)) for z, u, v in (beta[row], beta.T[row])
        )
        assert_boundary(admissible_set, values, f"a{row + 1}", limit - worst)
    assert not admissible_set.is_admissible(
        make_vector(admissible_set, **values | {"b22": 0, "b23": -0.1})
    )


def test_inflated_beta_conditions(make_set):
    admissible_set = make_set(MixedState(Beta(), atoms=[0, 1]), CHAIN)
    beta = np.array([[1, 2, 0.9, -0.1], [3, 4, -0.4, 1], [-1, 0.3, -1, -2], [2, -0.2, -0.5, -3]])
    values = {"a1": 0, "a2": 0, "a3": 9, "a4": 9, **name_entries(beta)}
    for row in (2, 3):
        sides = (beta[row], beta.T[row])
        worst = sum(min(0, one, w + compute_beta_infimum(c, d)) for w, one, c, d in sides)
        assert_boundary(admissible_set, values, f"a{row + 1}", -1 - worst)


def test_mixed_gaussian_conditions(make_set):
    template = [["c", "f", 0], ["g", "h", 0], ["d_star", 0, 0]]
    values = {"a1": 0, "a2": 5, "c": 4, "f": 3, "g": -3, "h": [0.5, -0.8], "d_star": [-0.2, 0.4]}
    on_line = make_set(MixedState(Normal()), beta=template)
    # On one side of a vertical edge, half of the bound on h is added to d_star.
    assert_boundary(on_line, values, "a3", 0.2 + 0.5 + 0.4)
    on_half_line = make_set(MixedState(TruncatedNormal()), beta=template)
    assert_boundary(on_half_line, values, "a3", 0.2 + 0.5)
    template[2][0] = 0
    del values["d_star"]
    small = make_set(MixedState(Normal()), beta=template, shape=(3, 6))
    exact = 0.5 * np.cos(np.pi / 7) + 0.8 * np.cos(np.pi / 4)
    assert_boundary(small, values, "a3", exact)


def test_cross_term_is_bounded_through_the_indicator(make_set, pair_distribution):
    template = [["c", 0, "g"], [0, "h", 0], ["g", 0, 0]]
    values = {"a1": 0, "a2": 1, "c": 0, "g": [0.3, 1.0], "h": [1.0, 1.5]}
    assert_boundary(make_set(MixedState(Normal()), beta=template), values, "a3", 2 * (0.5 - 0.3))
    # In a pair the bound is exact: two values off the atom have the precision matrix
    # [[2 (b + g), -h], [-h, 2 (b + g)]].
    layers = dict.fromkeys("xy", MixedState(TruncatedNormal()))
    alpha = dict.fromkeys("xy", ["a1", "a2", "a3"])
    pair = make_set(layers, PAIR, alpha, {("x", "y"): template})
    values = {"a1": 0, "a2": 0, "c": 0, "g": 1.0, "h": 3.0}
    assert_boundary(pair, values, "a3", 0.5)
    assert pair_distribution(pair.structure, make_vector(pair, **values, a3=0.7)).is_integrable
    assert not pair_distribution(pair.structure, make_vector(pair, **values, a3=0.3)).is_integrable


def test_a_quartic_term_allows_any_coupling_of_magnitudes(make_set):
    admissible_set = make_set(MixedState(Normal()), CHAIN)
    values = {"a1": 0, "a2": 0, **name_entries([[1, 2, 0.9], [3, 50, 0.4], [-0.2, 0.6, -0.5]])}
    assert_boundary(admissible_set, values, "a3", 0.2 + 0.6**2 / 2)
    assert not admissible_set.is_admissible(
        make_vector(admissible_set, **values | {"a3": 99, "b33": 0})
    )


def test_cross_term_between_layers_constrains_both_squares(make_set):
    beta = {("x", "y"): [["h", 0], [0, 0]], ("x", "y", "neighbors"): [[0.4, 0], [0, 0]]}
    admissible_set = make_set({"x": Normal(), "y": TruncatedNormal()}, CHAIN, beta=beta)
    values = {"x_a": 0, "x_b": -9, "y_a": 0, "y_b": 9, "h": -1}
    assert_boundary(admissible_set, values, "x_b", -0.7, -1)
    assert_boundary(admissible_set, values, "y_b", 0.7)


def test_poisson_interaction_must_be_non_positive(make_set):
    admissible_set = make_set(Poisson())
    assert_boundary(admissible_set, {"a": 3}, "c", 0, -1)
    assert admissible_set.is_admissible([3, 0, 0])


@pytest.mark.parametrize(
    "family",
    [Bernoulli(), Binomial(5), TruncatedPoisson(6), MixedState(TruncatedExponential(2), [0, 2])],
)
def test_bounded_statistics_are_always_admissible(make_set, family):
    admissible_set = make_set(family)
    assert admissible_set.inequalities == ()
    assert admissible_set.compute_slacks(np.ones((3, admissible_set.size))).shape == (3, 0)
    assert admissible_set.is_admissible(np.full(admissible_set.size, -50))


def test_edge_weights_add_to_the_degree(make_set):
    admissible_set = make_set(POSITIVE, STAR, beta=[[0, "d"], ["d", 0]])
    assert_boundary(admissible_set, {"a": 0, "d": -0.5}, "b", 0.5 * 4)


def test_lagged_terms_keep_conditionals_proper(make_set):
    past = [["p", "q"], ["r", "s"]]
    admissible_set = make_set(
        POSITIVE, CHAIN, beta=ONLY_C, previous=past, previous_neighbors=[[0, 0], ["n", 0]]
    )
    values = {"a": 0, "b": 9, "c": 1, "p": 5, "q": 5, "r": -0.3, "s": -1, "n": [-0.2, 0.6]}
    assert_boundary(admissible_set, values, "b", 0.5)
    assert_boundary(admissible_set, values, "s", 0, -1)
    assert make_set(Poisson(), beta=0, previous="p").inequalities == ()
    variance = make_set(Normal(), beta=0, previous=past)
    assert_boundary(variance, {"a": 0, "p": 5, "q": 5, "r": 0.6, "s": -0.5}, "b", -0.18, -1)


def test_facet_applies_to_every_covariate_row(make_set):
    rng = np.random.default_rng(2)
    rows = np.column_stack([rng.normal(size=(5000, 2)), rng.integers(2, size=5000)])
    rows[0, 1] = np.nan
    terms = {"b": ["Intercept", "u", "v", "dummy"]}
    declaration = (POSITIVE, CHAIN, ["a", "b ~ u + v + dummy"], [[0, 0], [-0.25, 0]])
    admissible_set = make_set(*declaration, terms=terms, rows=rows)
    for vector in rng.normal(size=(20, 5)):
        minimum = vector[1] + np.nanmin(rows @ vector[2:]) - 0.25
        assert admissible_set.compute_slacks(vector) == pytest.approx([minimum])
    with pytest.raises(ValueError, match="depends on the covariate 'u'"):
        make_set(*declaration, terms=terms)


def test_covariates_are_not_read_without_a_facet(make_set):
    terms = {"a": ["Intercept", "u"]}
    admissible_set = make_set(POSITIVE, None, ["a ~ u", "b"], ONLY_C, terms=terms, rows=object())
    assert admissible_set.inequalities == ("b > 0",)


@pytest.mark.parametrize(
    ("family", "beta"), [(POSITIVE, ONLY_C), (Normal(), ONLY_C), (Poisson(), "c")]
)
def test_centering_without_a_facet_term_preserves_the_set(make_set, family, beta):
    centered = make_set(family, beta=beta, centered=True)
    assert centered.inequalities == make_set(family, beta=beta).inequalities


def test_centering_on_a_bounded_mean_has_a_convex_subset(make_set):
    admissible_set = make_set(POSITIVE, CHAIN, beta=[[0, 0], ["d", 0]], centered=True)
    assert admissible_set.is_convex
    assert admissible_set.compute_slacks([0.3, 1, 0.75]) == pytest.approx([0.25])
    odds = np.exp(0.3) * np.sqrt(np.pi / 4)
    assert_boundary(admissible_set, {"a": 0.3, "b": 1}, "d", (1 + odds) / odds, -1)


def test_centering_on_an_unbounded_mean_is_checked_exactly(make_set):
    admissible_set = make_set(Exponential(), centered=True)
    # The rate is a + 4 c / a when all four neighbors are zero.
    assert_boundary(admissible_set, {"c": -0.25}, "a", 1)
    assert admissible_set.compute_slacks([2, -0.25, -0.25])[-1] == pytest.approx(1.5)
    assert admissible_set.compute_cuts([2, -0.25, -0.25])[0][-1] == pytest.approx([1.25, 1, 1])
    assert (admissible_set.compute_slacks(admissible_set.find_interior_point()) > 0).all()
    assert (admissible_set.compute_slacks(admissible_set.move_to_interior([-1, -5, 2])) > 0).all()
    assert not admissible_set.is_convex
    assert admissible_set.is_interior(admissible_set.constrain_values([-1, 5, 2]))


def make_random_graph(class_count, site_count=60):
    rng = np.random.default_rng(class_count)
    shape = (site_count, site_count)
    classes = [sparse.triu(sparse.random_array(shape, density=0.1, rng=rng), 1) for _ in range(5)]
    matrices = {f"k{k}": 10.0**k * (classes[k] + classes[k].T) for k in range(class_count)}
    return Graph(matrices, held=np.arange(site_count) % 9 == 0)


def copy_edges(lattice, shape):
    """Return the lattice's edges as a graph without a reference to the lattice."""
    source = Graph.from_lattice(lattice, shape)
    return Graph({name: source.adjacency(name) for name in source.directions}, oriented=True)


def compute_largest_eigenvalue(graph, shape, couplings):
    matrix = np.zeros((np.prod(shape),) * 2)
    for coupling, (source, target, weight) in zip(couplings, graph.list_edges(shape), strict=True):
        np.add.at(matrix, (source, target), coupling * weight)
    is_free = slice(None) if (mask := graph.get_conditioning_mask(shape)) is None else ~mask.ravel()
    return np.linalg.eigvalsh((matrix + matrix.T)[is_free][:, is_free])[-1]


def make_gaussian_set(make_set, graph, shape, **options):
    return make_set(am.Normal(), graph, beta=[["c", 0], [0, 0]], shape=shape, **options)


@pytest.mark.parametrize(
    ("graph", "shape", "c"),
    [
        (Lattice(), (4, 7), [0.5, -0.8]),
        (Lattice(boundary="torus"), (5, 4), [0.5, -0.8]),
        (Lattice(8, boundary="torus"), (6, 5), [0.5, -0.8, 0.3, 0.4]),
        (STAR, (4,), [0.7]),
        (STAR, (4,), [-0.7]),
    ],
)
def test_autonormal_requires_exactly_a_positive_definite_precision(make_set, graph, shape, c):
    admissible_set = make_set(Normal(), graph, beta=ONLY_C, shape=shape)
    assert_boundary(
        admissible_set, {"a": 1, "c": c}, "b", -compute_largest_eigenvalue(graph, shape, c) / 2, -1
    )


def test_bound_for_any_size_is_valid_and_as_tight_as_diagonal_dominance(make_set):
    admissible_set, rng = make_set(Normal(), Lattice(8), beta=ONLY_C), np.random.default_rng(1)
    assert_boundary(admissible_set, {"a": 0, "c": 0.25}, "b", -1, -1)
    for c in rng.normal(size=(5, 4)):
        singular = -compute_largest_eigenvalue(Lattice(8), (20, 20), c) / 2
        assert not admissible_set.is_admissible(make_vector(admissible_set, a=0, b=singular, c=c))
        assert admissible_set.is_admissible(
            make_vector(admissible_set, a=0, b=singular * 1.05, c=c)
        )


@pytest.mark.parametrize("isotropic", [False, True])
@pytest.mark.parametrize(
    ("graph", "shape"),
    [
        *((make_random_graph(class_count), (60,)) for class_count in (1, 2, 3, 5)),
        (Graph.from_edges([(0, 1), (1, 2), (0, 2)], classes=[*"uvw"]), (3,)),
        (copy_edges(Lattice(8), (9, 14)), (126,)),
        (Graph.from_lattice(Lattice(8, boundary="fixed"), (7, 8)), (56,)),
        (Lattice(8), (5, 6)),
        (Lattice(radius=3), (3, 12)),
        (Lattice(offsets=[(0, 1), (0, 2)]), (4, 9)),
    ],
    ids=str,
)
def test_the_bound_is_the_dense_eigenvalue(make_set, graph, shape, isotropic):
    admissible_set = make_gaussian_set(make_set, graph, shape, isotropic=isotropic)
    vectors = np.random.default_rng(1).normal(size=(12, admissible_set.size))
    vectors[:, 1] = 0
    couplings = np.broadcast_to(vectors[:, 2:], (12, len(graph.directions)))
    expected = np.array([compute_largest_eigenvalue(graph, shape, row) for row in couplings])
    excess = -2 * admissible_set.compute_slacks(vectors)[:, 0] / expected - 1
    # A polygon is within its tolerance at the midpoints of its edges, so within twice that.
    assert excess.max() < (2e-4 if admissible_set.size == 4 else 1e-9)
    assert excess.min() > -1e-12
    normals, offsets = admissible_set.compute_cuts(vectors[0])
    excess = vectors @ normals.T + offsets - admissible_set.compute_slacks(vectors)
    assert excess.min() > -1e-9 * expected.max()
    assert excess[0, 0] < 1e-9 * expected.max()


def test_equal_classes_cancel(make_set):
    graph = Graph(dict.fromkeys("uv", make_random_graph(1).adjacency()))
    admissible_set = make_gaussian_set(make_set, graph, (60,))
    limit = compute_largest_eigenvalue(graph, (60,), [1, 0]) / 2
    assert admissible_set.is_admissible([0, -1.01 * limit, 11, -10])
    assert not admissible_set.is_admissible([0, -0.9999 * limit, 11, -10])


def test_an_unconverged_solve_is_still_a_bound(monkeypatch):
    monkeypatch.setattr(eigenvalues, "_SOLVE_COST", 1)
    graph = copy_edges(Lattice(8), (60, 60))
    largest, smallest = eigenvalues.compute_extreme_eigenvalues(graph.adjacency())
    chain = 2 * np.cos(np.pi / 61)
    # The king's graph is the strong product of two paths.
    assert (1 + chain) ** 2 - 1 <= largest <= 8
    assert -5 < smallest <= (1 + chain) * (1 - chain) - 1


@pytest.mark.parametrize("alpha", [["a", "b"], ["a", -1]], ids=["pivot", "radial"])
def test_tensor_gradient_matches_finite_differences(make_set, alpha):
    admissible_set = make_gaussian_set(make_set, make_random_graph(3), (60,), alpha=alpha)
    admissible_set = pickle.loads(pickle.dumps(admissible_set))
    inputs, step = np.random.default_rng(2).normal(size=(2, admissible_set.size))
    symbol = pt.dvector()
    vector = admissible_set.transform.base.constrain_vectors(symbol, TENSOR)[0]
    outputs = [vector, pt.grad(vector.sum(), symbol)]
    values, gradient = pytensor.function([symbol], outputs, mode="FAST_COMPILE")(inputs)
    np.testing.assert_allclose(values, admissible_set.constrain_values(inputs), rtol=1e-8)
    np.testing.assert_allclose(admissible_set.unconstrain_values(values), inputs, atol=1e-6)
    forward, backward = admissible_set.constrain_values(
        [inputs + 1e-5 * step, inputs - 1e-5 * step]
    ).sum(axis=1)
    assert gradient @ step == pytest.approx((forward - backward) / 2e-5, rel=1e-5)


@pytest.mark.parametrize("likelihood", ["pseudo", "exact"])
def test_a_lattice_and_its_graph_give_the_same_estimate(likelihood):
    model, shape = am.autonormal(neighbors=8), (14, 16)
    field = model.simulate(TRUTH, shape, sweeps=100, random_seed=1)
    expected = model.fit(field, likelihood=likelihood).vector
    # The sum of the per-class bounds would exclude this estimate.
    assert np.abs(expected[2:]).sum() > expected[1] * 1.1
    for graph in (Graph.from_lattice(model.graph, shape), copy_edges(model.graph, shape)):
        actual = model.replace(graph=graph).fit(field.values.ravel(), likelihood=likelihood).vector
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_an_estimate_on_the_boundary_has_a_singular_precision():
    graph = copy_edges(Lattice(8), (12, 12))
    field = np.random.default_rng(0).normal(size=(12, 12)).cumsum(axis=0).cumsum(axis=1)
    fit = am.autonormal(graph=graph).fit(field.ravel())
    ratio = compute_largest_eigenvalue(graph, (144,), fit.params.c.values) / (
        2 * fit.params.b.item()
    )
    assert fit.edge.item()
    assert 1 - 1e-4 < ratio <= 1 + 1e-12


def test_a_saved_graph_keeps_the_bound_of_its_lattice():
    lattice, shape = Lattice(8), (200, 200)
    graph = Neighborhood.from_dataset(Graph.from_lattice(lattice, shape).to_dataset())
    assert am.autonormal(graph=graph).is_admissible(TRUTH)


@pytest.mark.parametrize(
    ("lattice", "error"), [(Lattice(8), 0.04), (Lattice(8), 0.001), (Lattice(radius=2), 0.0002)]
)
def test_localized_set_is_a_subset_with_nearly_all_the_mass(make_set, lattice, error):
    shape, rng = (6, 7), np.random.default_rng(3)
    admissible_set = make_gaussian_set(make_set, lattice, shape)
    couplings = np.resize(TRUTH["c"], len(lattice.directions))
    vector = np.array(
        [0, -compute_largest_eigenvalue(lattice, shape, couplings) / 2 - error, *couplings]
    )
    local = admissible_set.localize_eigenvalues(vector, error**2 * np.eye(admissible_set.size))
    assert admissible_set.has_eigenvalue_terms
    assert not local.has_eigenvalue_terms
    near, distant = (
        vector + error * rng.normal(size=(400, admissible_set.size)),
        rng.normal(size=(100, admissible_set.size)),
    )
    vectors = np.vstack([near, distant])
    exact = np.array(
        [-v[1] - compute_largest_eigenvalue(lattice, shape, v[2:]) / 2 for v in vectors]
    )
    slacks = local.compute_slacks(vectors).min(axis=1)
    assert (slacks <= exact + 1e-10).all()
    excluded_count = np.count_nonzero((exact[:400] > 0) & (slacks[:400] <= 0))
    assert excluded_count <= stats.binom.ppf(0.999, 400, 0.005)
