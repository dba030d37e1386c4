"""Rows of data are matched to the correct sites."""

import libpysal
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import automodels as am
from automodels.graphs import Graph, Neighborhood
from automodels.graphs.balancing import balance_weights

PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


CONVERTERS = {
    "sparse": lambda matrix: matrix,
    "table": lambda matrix: pd.DataFrame(matrix.toarray()),
    "networkx": nx.from_scipy_sparse_array,
    "libpysal W": lambda matrix: libpysal.weights.W.from_sparse(matrix.tocoo()),
    "libpysal Graph": libpysal.graph.Graph.from_sparse,
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((80, 2)), columns=["x", "y"])
    return table.assign(value=table.x + rng.normal(0, 0.5, 80))


def fit_values(graph, values):
    return am.autonormal(graph=graph).fit(values).vector


def build_from_rows(rows):
    return Graph.nearest_neighbors(rows[["x", "y"]].to_numpy(), 3)


@pytest.mark.filterwarnings("ignore:The weights matrix is not fully connected")
@pytest.mark.parametrize("name", CONVERTERS)
def test_a_stale_index_raises_and_every_hint_works(frame, name):
    rows, expected = frame.sort_values("value"), fit_values(build_from_rows(frame), frame.value)
    adjacency = CONVERTERS[name](build_from_rows(rows).adjacency())
    graph = Graph(adjacency)
    for derived in (graph, balance_weights(graph), Neighborhood.from_dataset(graph.to_dataset())):
        with pytest.raises(ValueError, match=r"ambiguous.*reset_index.*sort_index"):
            derived.align(rows.index)
    with pytest.raises(ValueError, match="ambiguous"):
        fit_values(graph, rows.value)
    for values in (rows.value.reset_index(drop=True), rows.value.to_numpy()):
        np.testing.assert_allclose(fit_values(graph, values), expected, rtol=1e-6)
    if name != "sparse":
        with pytest.raises(ValueError, match="rename its rows or reorder them"):
            Graph(adjacency, labels=rows.index)
    renamed = Graph(adjacency, labels=rows.index + 100)
    np.testing.assert_allclose(fit_values(renamed, frame.value.rename(lambda n: n + 100)), expected)


@pytest.mark.parametrize("query", ["x >= 0", "x > 0.2"])
def test_builders_keep_the_index_of_a_sorted_or_filtered_table(frame, query):
    subset = frame.query(query)
    rows, expected = (
        subset.sort_values("y"),
        fit_values(build_from_rows(subset), subset.value.values),
    )
    for table in (subset, rows):
        graph = Graph.nearest_neighbors(table[["x", "y"]], 3)
        for derived in (graph, Neighborhood.from_dataset(graph.to_dataset())):
            for values in (subset.value, rows.value):
                np.testing.assert_allclose(fit_values(derived, values), expected, rtol=1e-6)


def test_labeled_coordinates_and_masks_are_aligned():
    table = pd.DataFrame({"x": [2.0, 0.0, 1.0], "held": [True, False, False]}, [*"cab"])
    graph = Graph(PATH, labels="abc", coordinates=table[["x"]], held=table.held)
    assert graph.coordinates.ravel().tolist() == [0, 1, 2]
    assert graph.get_conditioning_mask().tolist() == [False, False, True]
    with pytest.raises(ValueError, match=r"coordinates has the labels 2, 0, 1.*ambiguous"):
        Graph(PATH, coordinates=table[["x"]].set_axis([2, 0, 1]))
