"""Time neighbour sums on lattices, and the building of large graphs, beside their peers."""

from functools import partial

import networkx as nx
import numpy as np
from scipy import sparse, spatial
from timing import measure_elapsed_time, print_comparison, print_peer_heading

from automodels.graphs import Graph, Lattice
from automodels.graphs.base import NeighborSumPlan

# Sum 0 is over the horizontal neighbours, and sum 1 over the vertical ones.
FOUR_LINKS = NeighborSumPlan(
    2, *np.array([[0, 0, 1, 1], [0] * 4, [0, 0, 1, 1], [1, -1, 1, -1]]), np.ones(4)
)
SHAPES = [(1, 128, 128), (1, 32, 1024), (1, 1024, 1024), (1, 20_000, 3), (5_000, 4, 4)]
rng = np.random.default_rng(0)


def compare(work, peer, ours, theirs, agree, repeats):
    (our_time, our_result), (their_time, their_result) = (
        measure_elapsed_time(call, repeats) for call in (ours, theirs)
    )
    print_comparison(work, peer, our_time, their_time, 1, agree(our_result, their_result))


def numpy_sums(fields):
    padded = np.pad(fields, [(0, 0), (1, 1), (1, 1)])
    return padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1]


def scipy_nearest(points, k):
    found = spatial.KDTree(points).query(points, k + 1)[1][:, 1:]
    ends = np.arange(len(points)).repeat(k), found.ravel()
    chosen = sparse.csr_array((np.ones(found.size), ends), shape=(len(points),) * 2)
    return chosen.maximum(chosen.T)


def our_coloring(edges):
    graph = Graph.from_edges(edges)
    return graph.compute_colors((graph.n_sites,))


def networkx_coloring(edges):
    graph = nx.empty_graph(edges.max() + 1)
    graph.add_edges_from(edges.tolist())
    colors = nx.greedy_color(graph, strategy=lambda graph, _: iter(graph))
    return list(colors.values())


def main():
    print_peer_heading()
    for shape in SHAPES:
        fields = rng.random(shape)
        ours = partial(Lattice().sum_neighbors, fields[None], FOUR_LINKS)
        work = f"neighbour sums, {shape[0]:,} of {shape[1]}x{shape[2]}"
        compare(work, "NumPy", ours, partial(numpy_sums, fields), np.allclose, 50)

    points = rng.random((10**6, 2))
    compare(
        "4 nearest neighbours of a million points",
        "SciPy",
        partial(Graph.nearest_neighbors, points, 4),
        partial(scipy_nearest, points, 4),
        lambda graph, matrix: (graph.adjacency() != matrix).nnz == 0,
        repeats=1,
    )
    edges = np.column_stack(Graph.nearest_neighbors(points[: 10**5], 4).list_edges()[0][:2])
    ours, theirs = partial(our_coloring, edges), partial(networkx_coloring, edges)
    compare("100,000 sites from edges, coloured", "NetworkX", ours, theirs, np.array_equal, 2)


if __name__ == "__main__":
    main()
