"""Every container of the same edges gives the same graph."""

import libpysal
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

from automodels.graphs import Graph

PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
REPEATED_EDGES = [(0, 1), (1, 0), (0, 1), (1, 2), (2, 1)]
REPEATED_NEIGHBORS = {0: [1, 1], 1: [0, 0, 2], 2: [1]}
SPARSE_TYPES = [
    getattr(sparse, f"{layout}_{kind}")
    for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for kind in ("array", "matrix")
]


def assert_adjacency(graph, expected):
    np.testing.assert_array_equal(graph.adjacency("neighbors").toarray(), expected)
    assert graph.n_edges == np.count_nonzero(expected) // 2


@pytest.mark.parametrize("sparse_type", SPARSE_TYPES)
def test_sparse_formats_drop_explicit_zeros_and_are_copied(sparse_type):
    coords = [0, 1, 1, 2, 0, 1], [1, 0, 2, 1, 2, 1]
    matrix = sparse_type(sparse.coo_array((np.int8([100] * 4 + [0, 0]), coords)))
    stored_count = matrix.nnz
    graph = Graph(matrix)
    assert matrix.nnz == stored_count
    matrix *= 0
    assert_adjacency(graph, 100 * PATH)
    assert graph.max_degrees[0, 0] == 200


@pytest.mark.parametrize("sparse_type", [sparse.csr_array, sparse.csc_matrix])
def test_duplicate_sparse_entries_are_ambiguous_unless_boolean(sparse_type):
    indices, indptr = [1, 1, 0, 0, 2, 1], [0, 2, 5, 6]
    assert_adjacency(Graph(sparse_type((np.ones(6, bool), indices, indptr))), PATH)
    compressed = sparse_type((np.ones(6), indices, indptr))
    for matrix in (compressed.tocoo(), compressed):
        with pytest.raises(ValueError, match=r"\(0, 1\) more than once"):
            Graph(matrix)
        assert_adjacency(Graph.from_edges(np.transpose(sparse.coo_array(matrix).coords)), PATH)
        matrix.sum_duplicates()
        assert_adjacency(Graph(matrix), matrix.toarray())


@pytest.mark.parametrize(
    "build",
    [
        lambda: Graph(nx.MultiGraph(REPEATED_EDGES)),
        lambda: Graph(nx.MultiDiGraph(REPEATED_EDGES)),
        lambda: Graph(libpysal.weights.W(REPEATED_NEIGHBORS)),
        lambda: Graph(libpysal.weights.WSP(sparse.csr_matrix(PATH))),
        lambda: Graph(libpysal.graph.Graph.from_dicts({0: [1], 1: [0, 2], 2: [1]})),
        lambda: Graph(np.ma.masked_greater(np.where(PATH, 1, 9), 1)),
        lambda: Graph(PATH.astype(np.float16)),
        lambda: Graph(pd.DataFrame(PATH).astype("Int8")),
        lambda: Graph(xr.DataArray(PATH[:, [1, 0, 2]], {"i": [*"abc"], "j": [*"bac"]})),
        lambda: Graph.from_edges(np.uint8(REPEATED_EDGES)),
        lambda: Graph.from_edges(np.float64(REPEATED_EDGES[1:])),
    ],
)
def test_containers_give_the_same_edges(build):
    assert_adjacency(build(), PATH)


def test_parallel_edges_with_different_weights_raise():
    multigraph = nx.MultiGraph([(0, 1, {"weight": 1}), (0, 1, {"weight": 3})])
    with pytest.raises(ValueError, match="counts once"):
        Graph(multigraph)


@pytest.mark.parametrize(
    "build",
    [
        lambda mask: Graph.from_edges(mask(np.array([[0, 1], [1, 2]]))),
        lambda mask: Graph.from_edges([(0, 1), (1, 2)], mask([1, 2])),
        lambda mask: Graph(PATH, labels=mask([1, 2, 3])),
        lambda mask: Graph(PATH, held=mask([0, 2, 0])),
        lambda mask: Graph.nearest_neighbors(mask([1, 2, 3]), 1),
    ],
)
def test_masked_entries_are_not_read_as_values(build):
    with pytest.raises(ValueError, match=r"masked entry|must be finite"):
        build(lambda values: np.ma.masked_equal(values, 2))
