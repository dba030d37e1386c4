"""The checks that every graph type must pass. A new type adds one entry to `ROWS`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import automodels as am
from automodels.graphs import Graph, Lattice, Neighborhood, NeighborSumPlan
from automodels.simulation import FieldLaw, draw_fields
from automodels.utils.registry import list_built_in_classes


class Honeycomb(Neighborhood):
    """A custom grid whose size comes from the data. Every other site has an edge downwards."""

    directions = ("horizontal", "vertical")
    dims = ("y", "x")
    max_degrees = np.array([[2, 0], [1, 0]])

    def list_edges(self, shape):
        sites = np.arange(math.prod(shape)).reshape(shape)
        left = sites[:, :-1].ravel()
        upper = sites[:-1][np.indices(shape).sum(axis=0)[:-1] % 2 == 0]
        return [
            (left, left + 1, np.ones(len(left))),
            (upper, upper + shape[1], np.ones(len(upper))),
        ]


class WeightedCycle(Neighborhood):
    """A custom type of fixed size, with constructor arguments."""

    directions = ("next",)
    oriented = (True,)

    def __init__(self, n_sites, weights):
        self.n_sites, self.weights = n_sites, weights

    def list_edges(self, shape):
        sites = np.arange(self.n_sites)
        return [(sites, np.roll(sites, -1), np.resize(self.weights, self.n_sites))]


class Row(NamedTuple):
    """`get_weights(source, target)` maps index arrays (axes, ...) to weights per direction."""

    graph: Neighborhood
    shape: tuple[int, ...]
    get_weights: Callable


def is_offset(source, target, *offset):
    return np.all([step == size for step, size in zip(target - source, offset, strict=True)], 0)


def get_lattice_weights(source, target):
    return [is_offset(source, target, 0, 1), is_offset(source, target, 1, 0)]


GRAPH_WEIGHTS = np.diag(np.linspace(0.5, 1, 59), 1) + np.eye(60, k=3)
ROWS = {
    "free lattice": Row(Lattice(), (7, 8), get_lattice_weights),
    "fixed lattice": Row(Lattice(boundary="fixed"), (9, 8), get_lattice_weights),
    "torus": Row(
        Lattice(boundary="torus"),
        (7, 7),
        lambda source, target: get_lattice_weights(0, (target - source) % 7),
    ),
    "graph": Row(
        Graph(GRAPH_WEIGHTS + GRAPH_WEIGHTS.T),
        (60,),
        lambda source, target: GRAPH_WEIGHTS[source, target],
    ),
    "honeycomb": Row(
        Honeycomb(),
        (7, 8),
        lambda source, target: [
            is_offset(source, target, 0, 1),
            is_offset(source, target, 1, 0) & (source.sum(axis=0) % 2 == 0),
        ],
    ),
    "weighted cycle": Row(
        WeightedCycle(61, (1.0, 0.5)),
        (61,),
        lambda source, target: ((target - source) % 61 == 1) / (1 + source % 2),
    ),
}
SIGNIFICANCE_LEVEL = 1e-4


@pytest.fixture(params=ROWS)
def row(request):
    return ROWS[request.param]


@pytest.fixture
def forward(row):
    """The dense matrices of forward edges, shape (directions, sites, sites)."""
    indices = np.indices(row.shape).reshape(len(row.shape), -1)
    return np.array(
        row.get_weights(*np.broadcast_arrays(indices[..., None], indices[:, None])), float
    )


@pytest.fixture
def is_free(row):
    mask = row.graph.get_conditioning_mask(row.shape)
    return np.ones(math.prod(row.shape), bool) if mask is None else ~mask.ravel()


def test_every_built_in_type_has_a_row():
    # Ordered graphs have no undirected sampler; test_ancestral.py enumerates their distributions.
    built_in = {t for t in list_built_in_classes(Neighborhood).values() if not t.is_ordered}
    assert built_in <= {type(row.graph) for row in ROWS.values()}


def test_matrices_degrees_and_colors(row, forward):
    graph, shape, _ = row
    for direction, expected in enumerate(forward):
        assert_array_equal(graph.to_sparse(direction, shape).toarray(), expected)
        degrees = [expected.sum(axis=1), expected.sum(axis=0)]
        degrees = degrees if graph.oriented[direction] else [sum(degrees), 0]
        assert_allclose(graph.max_degrees[direction], list(map(np.max, degrees)))
    adjacency = forward.sum(axis=0) + forward.sum(axis=0).T
    assert_array_equal(graph.to_adjacency(shape).toarray(), adjacency)
    assert graph.count_edges(shape) == np.count_nonzero(forward)
    assert not graph.has_unit_weights or set(forward.flat) == {0, 1}
    colors = graph.compute_colors(shape)
    assert colors.shape == shape
    assert not adjacency[colors.reshape(-1, 1) == colors.ravel()].any()
    mask = np.arange(len(adjacency)) % 11 == 0
    assert_array_equal(graph.dilate_mask(mask.reshape(shape)).flat, mask | (adjacency @ mask > 0))


@pytest.mark.parametrize("has_edge_weights", [False, True])
def test_neighbor_sums(row, forward, has_edge_weights):
    rng, term_count = np.random.default_rng(0), 20
    statistics = rng.normal(size=(2, 3, forward.shape[1]))
    indices = [rng.integers(size, size=term_count) for size in (4, 2, len(forward))]
    arrays = [*indices, rng.integers(-1, 2, term_count), rng.normal(size=term_count)]
    expected, edge_weights = np.zeros((4, *statistics.shape[1:])), []
    for output, statistic, direction, side, coefficient in zip(*arrays, strict=True):
        matrix, factors = forward[direction].copy(), None
        if has_edge_weights and side and output:
            source, target, _ = row.graph.list_edges(row.shape)[direction]
            matrix[source, target] *= (factors := rng.normal(size=len(source)))
        edge_weights.append(factors)
        matrix = {1: matrix, -1: matrix.T, 0: np.eye(len(matrix))}[side]
        expected[output] += coefficient * statistics[statistic] @ matrix.T
    plan = NeighborSumPlan(4, *arrays, edge_weights)
    sums = row.graph.sum_neighbors(statistics.reshape(2, 3, *row.shape), plan)
    assert_allclose(sums, expected.reshape(4, 3, *row.shape), atol=1e-12)


def test_eigenvalue_bounds(row, forward, is_free):
    graph, shape, _ = row
    loadings = np.ones((len(forward), 1))
    for couplings in np.random.default_rng(0).normal(size=(5, len(forward))):
        for bound, argument, weights in [
            (graph.spectrum(shape), couplings, couplings),
            (graph.spectrum(), couplings, couplings),
            (graph.bound_largest_eigenvalue(loadings, None), couplings[:1], couplings[:1]),
        ]:
            matrix = (weights[:, None, None] * forward).sum(axis=0)[is_free][:, is_free]
            largest = np.linalg.eigvalsh(matrix + matrix.T)[-1]
            assert sum((rows @ argument).max() for rows in bound) >= largest - 1e-10
    adjacency = forward.sum(axis=0)[is_free][:, is_free]
    bound = sum(rows.max() for rows in graph.bound_largest_eigenvalue(loadings, shape))
    assert bound == pytest.approx(np.linalg.eigvalsh(adjacency + adjacency.T)[-1])


def test_simulation_has_the_closed_form_covariance(row, forward, is_free):
    draws, couplings = 4000, np.linspace(0.25, -0.15, len(forward))
    matrix = np.tensordot(couplings, forward, 1)[is_free][:, is_free]
    precision = np.eye(len(matrix)) - matrix - matrix.T
    law = FieldLaw(
        (am.Normal(),),
        row.graph,
        row.shape,
        np.reshape([0, -0.5], (2, 1, 1)),
        couplings[:, None, None] * np.diag([1, 0]),
        np.zeros((2, 2)),
    )
    init = np.zeros((1, 1, *row.shape))
    fields, _ = draw_fields(law, draws, sweeps=200, init=init, rng=np.random.default_rng(0))
    whitened = fields.reshape(draws, -1)[:, is_free] @ np.linalg.cholesky(precision)
    errors = whitened.T @ whitened / draws - np.eye(len(matrix))
    z_scores = errors * np.sqrt(draws / (1 + np.eye(len(matrix))))
    assert np.abs(z_scores).max() < stats.norm.isf(SIGNIFICANCE_LEVEL / z_scores.size)


def test_a_model_is_simulated_fitted_and_saved(row, tmp_path):
    model = am.autologistic(graph=row.graph)
    couplings = np.linspace(0.8, -0.5, len(row.graph.directions)).squeeze()
    fields = model.simulate({"a": -0.4, "c": couplings}, row.shape, draws=200, random_seed=0)
    assert fields.dims == ("draw", *row.graph.dims)
    fit = model.fit(fields)
    assert (fit.stderr.c < 0.1).all()
    assert abs(fit.params.a + 0.4) < 4 * fit.stderr.a
    assert (abs(fit.params.c - couplings) < 4 * fit.stderr.c).all()
    am.save(tmp_path / "fit.nc", model, fit)
    loaded = am.load(tmp_path / "fit.nc").fit
    assert loaded.model.graph == row.graph
    xr.testing.assert_identical(loaded.simulate(random_seed=1), fit.simulate(random_seed=1))


def test_missing_values_are_filled_and_fits_compared(row):
    model = am.autonormal(graph=row.graph)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(20, *row.shape))
    fit = model.fit(values)
    assert len(am.compare({"pooled": model, "other": am.autonormal(graph=row.graph)}, values)) == 2
    values[(0, *(size // 2 for size in row.shape))] = np.nan
    assert np.isfinite(fit.fill(values)).all()
    assert np.isfinite(fit.impute(values, random_seed=0)).all()


def test_equality_and_hash(row):
    copy = Neighborhood.from_dataset(row.graph.to_dataset())
    assert copy == row.graph
    assert hash(copy) == hash(row.graph)
    assert sum(copy == other.graph for other in ROWS.values()) == 1


def test_custom_types_differ_by_their_arguments():
    assert WeightedCycle(5, (1,)) != WeightedCycle(5, (2,))
    assert WeightedCycle(5, (1,)).description == "WeightedCycle(n_sites=5, weights=(1,))"


def test_an_unknown_saved_type_raises():
    with pytest.raises(ValueError, match="import its class before loading"):
        Neighborhood.from_dataset(xr.Dataset(attrs={"kind": "Triangular", "arguments": "{}"}))


@pytest.mark.parametrize(
    ("graph", "message"),
    [(WeightedCycle(1, (1,)), "own neighbour"), (WeightedCycle(3, (-1,)), "cannot be negative")],
)
def test_invalid_edges_of_a_custom_type_raise(graph, message):
    with pytest.raises(ValueError, match=message):
        graph.compute_colors((graph.n_sites,))


@pytest.mark.parametrize(
    ("side", "edge_count", "open_first_axis", "message"),
    [(1, 5, False, "one value per edge"), (0, 6, False, "side of 1"), (1, 6, True, "whole field")],
)
def test_invalid_edge_weights_raise(side, edge_count, open_first_axis, message):
    plan = NeighborSumPlan(1, [0], [0], [0], [side], [1.0], [np.ones(edge_count)])
    with pytest.raises(ValueError, match=message):
        Lattice().sum_neighbors(np.ones((1, 1, 3, 3)), plan, open_first_axis)
