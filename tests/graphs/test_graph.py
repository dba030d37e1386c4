"""Construction, queries and serialization of `Graph`."""

import pickle

import libpysal
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

from automodels.graphs import Graph, Lattice, Neighborhood, NeighborSumPlan

LABELS = ["c", "a", "island", "b"]
WEIGHTS = np.array([[0, 2, 0, 0], [2, 0, 0, 0.5], [0, 0, 0, 0], [0, 0.5, 0, 0]])
NEIGHBORS = {"c": ["a"], "a": ["c", "b"], "island": [], "b": ["a"]}
NEIGHBOR_WEIGHTS = {"c": [2], "a": [2, 0.5], "island": [], "b": [0.5]}

PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


def make_pysal_weights():
    return libpysal.weights.W(NEIGHBORS, NEIGHBOR_WEIGHTS, id_order=LABELS, silence_warnings=True)


def make_two_class_graph():
    edges = [("a", "b"), ("b", "c"), ("c", "b"), ("c", "a")]
    classes = ["road", "river", "river", "road"]
    return Graph.from_edges(edges, [1, 2, 3, 4], classes=classes, oriented=["river"])


@pytest.mark.parametrize(
    "build",
    [
        lambda: Graph(WEIGHTS, labels=LABELS),
        lambda: Graph(sparse.coo_matrix(WEIGHTS), labels=LABELS),
        lambda: Graph(pd.DataFrame(WEIGHTS, LABELS, LABELS).sort_index(axis=1)),
        lambda: Graph(pd.DataFrame(WEIGHTS, LABELS, LABELS).sort_index(), labels=LABELS),
        lambda: Graph(nx.from_numpy_array(WEIGHTS, nodelist=LABELS)),
        lambda: Graph(make_pysal_weights()),
        lambda: Graph(libpysal.graph.Graph.from_W(make_pysal_weights())),
        lambda: Graph.from_edges([("a", "c"), ("b", "a"), ("c", "a")], [2, 0.5, 2], labels=LABELS),
    ],
)
def test_every_input_gives_the_same_graph(build):
    graph = build()
    assert graph.labels.tolist() == LABELS
    np.testing.assert_array_equal(graph.adjacency().toarray(), WEIGHTS)
    assert graph == Graph(WEIGHTS, labels=LABELS) != Graph(2 * WEIGHTS, labels=LABELS)
    assert graph.max_degrees.tolist() == [[2.5, 0]]
    assert graph.description == "graph, 4 sites, 2 weighted edges"


def test_the_input_is_copied():
    source = sparse.csr_array(WEIGHTS)
    graph = Graph(source, oriented=True)
    source.data[:] = 7
    np.testing.assert_array_equal(graph.adjacency("neighbors").toarray(), WEIGHTS)


def test_classes_and_sides():
    graph = make_two_class_graph()
    assert (graph.directions, graph.oriented) == (("road", "river"), (False, True))
    assert graph.max_degrees.tolist() == [[5, 0], [3, 3]]
    plan = NeighborSumPlan(3, [0, 0, 1, 2], [0] * 4, [0, 0, 1, 1], [1, -1, 1, -1], [1.0] * 4)
    sums = graph.sum_neighbors(np.array([[[1, 10, 100]]]), plan)
    assert sums[:, 0].tolist() == [[410, 1, 4], [0, 200, 30], [0, 300, 20]]


def test_align_and_subgraph():
    graph = Graph(WEIGHTS, labels=LABELS)
    shuffled = np.array(["a", "b", "c", "island"])
    assert shuffled[graph.align(shuffled)].tolist() == LABELS
    assert Graph(WEIGHTS, labels=range(4)).align([2, 0, 3, 1]).tolist() == [1, 3, 0, 2]
    assert graph.subgraph(["b", "a"]) == Graph.from_edges([("b", "a")], 0.5)
    assert make_two_class_graph().subgraph(["c", "b"]).adjacency("river")[0, 1] == 3


def test_isolated_sites():
    graph = Graph.isolated()
    assert (graph.list_edges((7,)), graph.spectrum(), graph.max_degrees.shape) == ([], [], (0, 2))
    assert graph.compute_colors((7,)).tolist() == [0] * 7
    single_site = graph.sum_neighbors(
        np.ones((1, 1, 2)), NeighborSumPlan(1, [0], [0], [0], [0], [3.0])
    )
    assert single_site.tolist() == [[[3, 3]]]


@pytest.mark.parametrize(
    "graph",
    [
        make_two_class_graph(),
        Graph(nx.grid_2d_graph(2, 3)),
        Graph(WEIGHTS, labels=[7, 3, 5, 1]),
        Graph.from_edges([], n_sites=3),
        Graph.from_lattice(Lattice(boundary="fixed"), (3, 4)),
        Graph.isolated(),
        Graph.isolated(5),
    ],
    ids=str,
)
def test_round_trips(graph, tmp_path):
    graph.to_dataset().to_netcdf(tmp_path / "saved.nc")
    loaded = Neighborhood.from_dataset(xr.load_dataset(tmp_path / "saved.nc"))
    assert loaded == graph == pickle.loads(pickle.dumps(graph))
    np.testing.assert_array_equal(loaded.coordinates, graph.coordinates)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: Graph([[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]]),
            "no joint distribution.*row-standardised",
        ),
        (lambda: Graph([[0, 0], [1, 0]]), "0 one way and 1 the other"),
        (lambda: Graph(-WEIGHTS, labels=LABELS), r"\('c', 'a'\) has weight -2"),
        (lambda: Graph([[0, np.nan], [np.nan, 0]]), "finite"),
        (lambda: Graph(np.eye(2)), "own neighbour"),
        (lambda: Graph([(0, 1), (1, 2), (2, 3)]), "from_edges"),
        (lambda: Graph({"a": WEIGHTS, "b": np.zeros((2, 2))}), "'b' has 2 sites"),
        (lambda: Graph(WEIGHTS, labels="aabc"), "duplicated labels: 'a'"),
        (lambda: Graph(WEIGHTS, oriented=["river"]), "'river'"),
        (lambda: Graph.from_edges([(0, 0)]), "own neighbour"),
        (lambda: Graph.from_edges([(0, 1), (1, 0)], [1, 2]), "weights [12] and [12]"),
        (lambda: Graph.from_edges([(0, 1, 2.0)]), "must be a pair"),
        (lambda: Graph.from_edges([(0, -1)]), "names -1"),
        (lambda: Graph.from_edges([(0, 36007000100)]), "labels="),
        (lambda: Graph.from_edges([("a", "z")], labels="ab"), "names 'z'"),
        (lambda: Graph(WEIGHTS, labels=LABELS).align("abcd"), "data: 'island'.*graph: 'd'"),
        (lambda: Graph(WEIGHTS).align([1, 2, 3, 4]), "counts from 0"),
        (lambda: Graph(WEIGHTS).align([0, 1, 1, 2, 3]), "duplicated labels: 1"),
        (lambda: Graph(WEIGHTS).check_shape((5,)), "5 sites"),
        (lambda: Graph(WEIGHTS).subgraph([9]), "not in the graph: 9"),
        (lambda: Graph.nearest_neighbors([[0, 0], [1, np.nan]], 1), "site 1.*finite"),
        (lambda: Graph.nearest_neighbors([[0, 0], [1, 100]], 1, lonlat=True), "latitude"),
        (lambda: Graph.nearest_neighbors([[0, 0], [1, 1]], 2), "from 1 to 1"),
        (lambda: Graph.nearest_neighbors(np.zeros((20_000, 2)), 2), "limit"),
        (lambda: Graph.distance_band(np.arange(20_000), 1e6), "limit"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_small_integer_arguments_do_not_overflow():
    points = np.random.default_rng(0).random((300, 2))
    assert Graph.nearest_neighbors(points, np.int8(127)) == Graph.nearest_neighbors(points, 127)
    assert Lattice(radius=np.uint8(2)) == Lattice(radius=2)
    assert Graph.from_lattice(Lattice(), np.int8([20, 20])).n_edges == 2 * 20 * 19


def test_the_graph_copies_its_arrays():
    labels, points, mask = np.array([5, 6, 7]), np.eye(3), np.array([True, False, False])
    graph = Graph(PATH, labels=labels, coordinates=points, held=mask)
    labels[:], points[:], mask[:] = 0, 0, False
    assert (
        graph.labels.tolist(),
        graph.coordinates.sum(),
        graph.get_conditioning_mask().sum(),
    ) == ([5, 6, 7], 3, 1)
