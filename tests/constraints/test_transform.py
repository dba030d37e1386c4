"""Properties of the transform and the cuts, on random pairs of families and on lattices."""

import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from automodels.constraints.backends import TENSOR
from automodels.constraints.ops import VectorMap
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
)
from automodels.graphs import Graph, Lattice
from automodels.specification.sign_rules import find_admissible_entries

POSITIVE = MixedState(HalfNormal())
CONTINUOUS = [Normal(), TruncatedNormal(), HalfNormal(), Exponential(), Gamma(), Beta()]
FAMILIES = [
    *CONTINUOUS,
    *map(MixedState, CONTINUOUS),
    MixedState(Beta(), [0, 1]),
    TruncatedExponential(2),
    Bernoulli(),
    Binomial(4),
    Poisson(),
]


def make_random_pair(make_set, seed):
    """Draw two families and a template with zero, fixed and tied entries, until one is accepted."""
    rng = np.random.default_rng(seed)
    x, y = rng.choice(FAMILIES, 2)
    sparsity = rng.choice([0, 0.3])

    def draw_entry(name, allowed=True):
        if not allowed or rng.uniform() < sparsity:
            return 0
        return [name, "tied", rng.choice([-0.4, 0.4])][rng.choice(3, p=[0.8, 0.1, 0.1])]

    for _ in range(200):
        beta = [
            [draw_entry(f"b{row}{column}", allowed) for column, allowed in enumerate(flags)]
            for row, flags in enumerate(find_admissible_entries(x, y))
        ]
        alpha = {
            name: [draw_entry(f"{name}{row}") or f"{name}{row}" for row in range(family.size)]
            for name, family in (("x", x), ("y", y))
        }
        try:
            return make_set({"x": x, "y": y}, Graph.isolated(), alpha, {("x", "y"): beta})
        except ValueError as error:
            if "the template can never be" not in str(error):
                raise
    raise AssertionError(f"no template for {x} and {y}")


def assert_bijective(admissible_set, rng):
    inputs = rng.normal(size=(20, admissible_set.size))
    vectors = admissible_set.constrain_values(inputs)
    assert (admissible_set.compute_slacks(vectors) > 0).all()
    np.testing.assert_allclose(
        admissible_set.unconstrain_values(vectors), inputs, rtol=1e-6, atol=1e-6
    )
    # Surjectivity: points that were found without the map have a preimage.
    moved = np.array([admissible_set.move_to_interior(3 * vector) for vector in inputs[:5]])
    assert (admissible_set.compute_slacks(moved) > 0).all()
    restored = admissible_set.constrain_values(admissible_set.unconstrain_values(moved))
    np.testing.assert_allclose(restored, moved, rtol=1e-8, atol=1e-8)


def assert_valid_cuts(admissible_set, rng):
    interior = admissible_set.constrain_values(rng.normal(size=(200, admissible_set.size)))
    others = np.concatenate([interior, rng.normal(size=interior.shape)])
    slacks = admissible_set.compute_slacks(others)
    on_faces = interior[:4] * rng.integers(2, size=(4, admissible_set.size))
    for vector in (*others[:3], *others[-3:], *on_faces, np.zeros(admissible_set.size)):
        normals, offsets = admissible_set.compute_cuts(vector)
        assert np.isfinite(normals).all()
        assert np.isfinite(offsets).all()
        assert (slacks <= others @ normals.T + offsets + 1e-9).all()
        vector_slacks = admissible_set.compute_slacks(vector)
        finite = np.isfinite(vector_slacks)
        np.testing.assert_allclose(
            (normals @ vector + offsets)[finite], vector_slacks[finite], atol=1e-6
        )


def assert_backends_agree(admissible_set, rng):
    inputs, symbol = (
        rng.normal(size=admissible_set.size),
        pt.tensor(dtype="float64", shape=(admissible_set.size,)),
    )
    vector, log_jacobian = admissible_set.transform.base.constrain_vectors(symbol, TENSOR)
    gradient = pt.grad(log_jacobian + vector.sum(), symbol)
    outputs = [vector, log_jacobian, gradient]
    function = pytensor.function([symbol], outputs, mode="FAST_COMPILE")
    with np.errstate(all="ignore"):  # unused branches of a family's infimum
        vector, log_jacobian, gradient = function(inputs)
        assert np.isfinite(function(0 * inputs)[2]).all()
        step = 1e-6 * rng.normal(size=admissible_set.size)
        forward, backward = (function(inputs + sign * step) for sign in (1, -1))
    np.testing.assert_allclose(
        vector, admissible_set.constrain_values(inputs), rtol=1e-9, atol=1e-12
    )
    assert log_jacobian == pytest.approx(admissible_set.transform.constrain_values(inputs)[1])
    jacobian = admissible_set.transform.compute_jacobian(inputs)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-7)
    np.testing.assert_allclose(jacobian @ step, (forward[0] - backward[0]) / 2, atol=1e-10)
    change = (forward[1] + forward[0].sum() - backward[1] - backward[0].sum()) / 2
    assert gradient @ step == pytest.approx(change, abs=1e-10)


@pytest.mark.parametrize("seed", range(100))
def test_random_pairs(make_set, pair_distribution, seed):
    admissible_set, rng = make_random_pair(make_set, seed), np.random.default_rng(seed)
    assert_bijective(admissible_set, rng)
    assert_valid_cuts(admissible_set, rng)
    for vector in admissible_set.constrain_values(0.4 * rng.normal(size=(2, admissible_set.size))):
        assert pair_distribution(admissible_set.structure, vector).is_integrable, (
            admissible_set.inequalities
        )
    if seed < 10:
        assert_backends_agree(admissible_set, rng)


@pytest.mark.parametrize("seed", range(40))
def test_accepted_faces_are_integrable(make_set, pair_distribution, seed):
    rng = np.random.default_rng(seed)
    layers = dict(zip("xy", rng.choice(FAMILIES[:12], 2), strict=True))
    admissible_set = make_set(layers, Graph.isolated())
    is_alpha = np.arange(admissible_set.size) < admissible_set.structure.n_statistics
    accepted = 0
    for vector in admissible_set.constrain_values(0.4 * rng.normal(size=(12, admissible_set.size))):
        vector *= is_alpha | (rng.uniform(size=admissible_set.size) < rng.uniform())
        # The factor excludes points near the boundary, where quadrature is inconclusive.
        if admissible_set.is_admissible(vector * np.where(is_alpha, 1, 1.3)) and accepted < 3:
            accepted += 1
            assert pair_distribution(admissible_set.structure, vector).is_integrable
    assert accepted


ROWS = np.random.default_rng(0).uniform(0.5, 2, size=(50, 2))
COOPERATIVE = [[0, "d"], ["d", 0]]
LATTICE_MODELS = {
    "ten parameters": lambda make: make(POSITIVE),
    "radius 3": lambda make: make(POSITIVE, Lattice(radius=3)),
    "eigenvalues": lambda make: make(Normal(), Lattice(8), beta=[["c", 0], [0, 0]], shape=(5, 6)),
    "cross term at the indicator": lambda make: make(
        MixedState(Normal()), beta=[["c", "r", "g"], ["r", "h", 0], ["g", 0, 0]]
    ),
    "tied intercept": lambda make: make(Beta(), alpha=["a", "a"]),
    "fixed intercept": lambda make: make(POSITIVE, alpha=["a", 3]),
    "one fixed intercept": lambda make: make(Beta(), alpha=[3, "b"], isotropic=True),
    "covariates": lambda make: make(
        HalfNormal(), alpha="a ~ u + v", terms={"a": ["Intercept", "u", "v"]}, rows=ROWS
    ),
    "no intercept": lambda make: make(
        HalfNormal(), alpha="a ~ 0 + u + v", terms={"a": ["u", "v"]}, rows=ROWS
    ),
    "lower bound on an intercept": lambda make: make(Beta(), beta=COOPERATIVE).with_bounds(
        [2, -1, -3, -np.inf], [np.inf, np.inf, -1, 5]
    ),
    "box": lambda make: make(POSITIVE, isotropic=True).with_bounds(-2, [np.inf, 4, 1, 2, 3, 4]),
}


@pytest.mark.parametrize("name", LATTICE_MODELS)
def test_lattice_models(make_set, name):
    admissible_set, rng = LATTICE_MODELS[name](make_set), np.random.default_rng(0)
    assert admissible_set.is_admissible(admissible_set.find_interior_point())
    assert_bijective(admissible_set, rng)
    assert_valid_cuts(admissible_set, rng)
    assert_backends_agree(admissible_set, rng)
    copied = pickle.loads(pickle.dumps(admissible_set))
    np.testing.assert_array_equal(
        copied.find_interior_point(), admissible_set.find_interior_point()
    )


def test_graph_of_the_inverse_accepts_batches(make_set):
    admissible_set = make_set(Beta(), alpha=[3, "b"], beta=[[0, "d"], ["d", 0]])
    inputs, symbol = np.random.default_rng(0).normal(size=(4, 3)), pt.dmatrix()
    inverse = pytensor.function(
        [symbol], VectorMap(admissible_set.unconstrain_values)(symbol), mode="FAST_COMPILE"
    )
    np.testing.assert_allclose(inverse(admissible_set.constrain_values(inputs)), inputs, atol=1e-8)


def test_the_ten_parameter_map_in_closed_form(make_set):
    inputs = np.random.default_rng(0).normal(size=10)
    admissible_set = make_set(POSITIVE).with_bounds([-np.inf, 0, *[-np.inf] * 8], np.inf)
    tau = np.exp(inputs[1])
    b = tau * (1 + np.logaddexp(0, -inputs[4:8] / tau).sum())
    expected = [inputs[0], b, *inputs[2:8], *-np.exp(inputs[8:])]
    np.testing.assert_allclose(admissible_set.constrain_values(inputs), expected)


def test_jacobian_is_finite_at_extreme_inputs(make_set):
    admissible_set = make_set(POSITIVE)
    for extreme in (-200, 200):
        assert np.isfinite(
            admissible_set.transform.compute_jacobian(np.tile([1, extreme, -1, 0, extreme], 2))
        ).all()


def test_inverse_converges_with_many_neighbors_near_the_boundary(make_set):
    admissible_set, rng = make_set(POSITIVE, Lattice(radius=5)), np.random.default_rng(0)
    sizes = np.exp(rng.uniform(-12, 2, size=(300, admissible_set.size)))
    inputs = rng.normal(size=sizes.shape) * sizes
    inputs[:, 1] = rng.uniform(-12, 5, size=len(inputs))
    restored = admissible_set.unconstrain_values(admissible_set.constrain_values(inputs))
    np.testing.assert_allclose(restored, inputs, atol=1e-7)
