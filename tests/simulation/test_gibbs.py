"""The general sweep against quadrature, enumeration and closed forms."""

import numpy as np
import pytest
from scipy import special

import automodels as am
from automodels.families import Beta, Binomial, Gamma, HalfNormal, MixedState, Normal
from automodels.graphs import Graph, Lattice
from automodels.simulation import FieldLaw, draw_fields


def compute_legendre_grid(low, high):
    nodes, weights = special.roots_legendre(300)
    return low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2


def assert_pair_moments(helpers, pair, grids, energy, functions):
    (x, x_weights), (y, y_weights) = grids
    x, y = np.meshgrid(x, y, indexing="ij")
    density = np.exp(energy(x, y)) * np.outer(x_weights, y_weights)
    expected = np.average(functions(x, y), axis=(1, 2), weights=density)
    helpers.assert_mean(np.transpose(functions(*pair)), expected)


@pytest.mark.parametrize(
    ("graph", "shape", "direction", "sweeps"),
    [
        (Lattice(), (1, 2), 0, 20),
        (Lattice(), (2, 1), 1, None),
        (Graph.from_edges([(0, 1)], oriented=True), (2,), 0, 20),
    ],
)
def test_positive_gaussian_pair_with_unequal_cross_terms(helpers, graph, shape, direction, sweeps):
    a, b, c, d, d_star, e = 0.6, 1.5, 0.5, 1.2, -0.8, -0.4
    beta = np.zeros((len(graph.directions), 2, 2))
    beta[direction] = [[c, d], [d_star, e]]
    law = helpers.make_law(MixedState(HalfNormal()), graph, shape, [a, b], beta)
    pair = helpers.draw_seeded(law, 60_000, sweeps=sweeps)[0].reshape(-1, 2).T

    def energy(x, y):
        z, w = x != 0, y != 0
        edge = c * z * w - d * z * y**2 - d_star * x**2 * w + e * x**2 * y**2
        return a * z + a * w - b * (x**2 + y**2) + edge

    nodes, weights = compute_legendre_grid(0, 9)
    grid = np.append(nodes, 0), np.append(weights, 1)
    assert_pair_moments(
        helpers,
        pair,
        (grid, grid),
        energy,
        lambda x, y: [x > 0, y > 0, x * y > 0, x**2, y**2, x * y],
    )


@pytest.mark.parametrize(("joined_by", "sweeps"), [("site", None), ("cell", 30), ("edge", 30)])
def test_gamma_gaussian_pair(helpers, joined_by, sweeps):
    alpha, between = [2.0, 2.5, 0.4, -1.5], np.array([[0.6, 0.9], [-0.5, 0.4]])
    one_way = np.zeros((4, 4))
    one_way[:2, 2:] = between
    layers, coupling = (Gamma(), Normal()), one_way + one_way.T
    if joined_by == "site":
        law = helpers.make_law(
            layers, Graph.isolated(), (50_000,), alpha, np.zeros((0, 4, 4)), coupling
        )
        pair = helpers.draw_seeded(law, 1, sweeps=sweeps)[0][:, 0]
    elif joined_by == "cell":
        law = helpers.make_law(layers, Lattice(), (200, 250), alpha, np.zeros((2, 4, 4)), coupling)
        pair = helpers.draw_seeded(law, 1, sweeps=sweeps)[0].reshape(2, -1)
    else:
        law = helpers.make_law(layers, Lattice(), (1, 2), alpha, [one_way, 0 * one_way])
        fields = helpers.draw_seeded(law, 50_000, sweeps=sweeps)[0]
        pair = fields[0, :, 0, 0], fields[1, :, 0, 1]

    def energy(x, y):
        first, second = np.array([1 - x, np.log(x)]), np.array([y, y**2])
        single_site = np.tensordot(alpha, np.concatenate([first, second]), 1)
        return single_site + np.einsum("k...,kl,l...->...", first, between, second)

    grids = compute_legendre_grid(0, 25), compute_legendre_grid(-8, 8)
    assert_pair_moments(helpers, pair, grids, energy, lambda x, y: [x, np.log(x), y, y**2, x * y])


def test_cooperative_beta_pair(helpers):
    law = helpers.make_law(
        Beta(), Lattice(), (1, 2), [3, 4], [[[0, -2], [-2, 0]], np.zeros((2, 2))]
    )
    pair = helpers.draw_seeded(law, 40_000)[0].reshape(-1, 2).T

    def energy(x, y):
        (p, q), (r, s) = np.log([[2 * x, 2 - 2 * x], [2 * y, 2 - 2 * y]])
        return 3 * (p + r) + 4 * (q + s) - 2 * (p * s + q * r)

    grid = compute_legendre_grid(0, 1)
    assert_pair_moments(helpers, pair, (grid, grid), energy, lambda x, y: [x, y, x * y, x**2])


@pytest.mark.parametrize(
    ("neighbors", "boundary", "shape"),
    [(4, "free", (2, 3)), (8, "torus", (2, 3)), (8, "fixed", (4, 5))],
)
def test_auto_binomial_matches_enumeration(helpers, neighbors, boundary, shape):
    lattice = Lattice(neighbors, boundary=boundary)
    couplings = [0.4, -0.3, 0.1, -0.2][: neighbors // 2]
    start = np.random.default_rng(0).integers(3, size=shape).astype(float)
    fixed = (
        np.where(lattice.get_conditioning_mask(shape), start, np.nan)
        if boundary == "fixed"
        else None
    )
    law = helpers.make_law(Binomial(2), lattice, shape, -0.2, couplings)
    fields = helpers.draw_seeded(law, 15_000, sweeps=20, init=start[None, None])[0][0]
    helpers.assert_enumerated(
        fields, helpers.list_edges(lattice, shape), -0.2, couplings, fixed, levels=3
    )


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize("shape", [(4, 4), (5, 3)])
def test_conditional_auto_normal_matches_the_closed_form(helpers, as_graph, shape):
    lattice, couplings, n_sites = Lattice(boundary="torus"), [0.3, -0.15], np.prod(shape)
    edges = helpers.list_edges(lattice, shape)
    sources, targets, directions, weights = map(np.array, zip(*edges, strict=True))
    graph = lattice
    if as_graph:
        weights = np.linspace(0.5, 1, len(edges))
        names = np.array(lattice.directions)[directions]
        graph = Graph.from_edges(np.c_[sources, targets], weights, classes=names)
        shape = (n_sites,)
    precision = np.eye(n_sites)
    precision[sources, targets] = -weights * np.take(couplings, directions)
    precision += precision.T - np.eye(n_sites)
    linear = np.linspace(-1, 2, n_sites)
    fixed, outside = np.full(n_sites, np.nan), np.arange(n_sites) == 7
    fixed[[0, 5]] = 3, -2
    free = np.isnan(fixed) & ~outside

    law = helpers.make_law(Normal(), graph, shape, [linear, np.full(n_sites, -0.5)], couplings)
    options = {"fixed": fixed.reshape(1, 1, *shape), "outside": outside.reshape(1, *shape)}
    fields = helpers.draw_seeded(law, 8000, **options)[0].reshape(-1, n_sites)
    np.testing.assert_array_equal(fields[:, ~free], np.tile(fixed[~free], (8000, 1)))
    covariance = np.linalg.inv(precision[free][:, free])
    centered = fields[:, free] - covariance @ (linear - precision @ np.nan_to_num(fixed))[free]
    helpers.assert_mean(centered, 0)
    helpers.assert_mean(centered[:, :, None] * centered[:, None], covariance)


def test_beta_pair_with_shapes_below_one(helpers):
    law = helpers.make_law(
        Beta(), Lattice(), (1, 2), [-0.5, 0], [[[0, -0.1], [-0.1, 0]], np.zeros((2, 2))]
    )
    pair = helpers.draw_seeded(law, 100_000, sweeps=10)[0].reshape(-1, 2).T

    def energy(x, y):
        (p, q), (r, s) = np.log([[2 * x, 2 - 2 * x], [2 * y, 2 - 2 * y]])
        return -0.5 * (p + r) - 0.1 * (p * s + q * r)

    # Crowding the nodes at both ends tames the density's poles neighbors.
    nodes, weights = compute_legendre_grid(-30, 30)
    grid = special.expit(nodes), weights * special.expit(nodes) * special.expit(-nodes)
    assert_pair_moments(helpers, pair, (grid, grid), energy, lambda x, y: [x, y, x * y, x**2])


def make_normal_law(strength, side):
    alpha, beta = np.reshape([0, -0.5], (2, 1, 1)), np.array([[[strength, 0], [0, 0]]] * 2)
    return FieldLaw((am.Normal(),), am.Lattice(), (side, side), alpha, beta, np.zeros((2, 2)))


def test_a_sweep_that_diverges_raises():
    with pytest.raises(ValueError, match=r"natural parameter of x is -?inf"):
        draw_fields(make_normal_law(1e100, 4), 1, sweeps=5, rng=np.random.default_rng(0))
