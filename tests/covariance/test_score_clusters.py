import numpy as np
import pytest

import automodels as am
from automodels.covariance.score_clusters import MAX_CLUSTERS, build_score_clusters
from automodels.graphs import Neighborhood


def test_graph_clusters_are_compact_in_any_site_order():
    points = np.random.default_rng(8).random((40_000, 2))
    graph = am.Graph.nearest_neighbors(points, 4)
    (labels,) = build_score_clusters(graph, (len(points),)).labels
    source, target, _ = graph.list_edges()[0]
    assert np.mean(labels[source] == labels[target]) > 0.85


@pytest.mark.parametrize("shape", [(8192, 8192), (1, 10**6), (3, 3)])
@pytest.mark.parametrize("pooled", [{}, {"time": 5000}, {"a": 7, "b": 2, "draw": 90}])
def test_clusters_are_non_empty_and_bounded_in_number(shape, pooled):
    clusters = build_score_clusters(am.Lattice(), shape, tuple(pooled.items()))
    assert np.prod(clusters.shape) <= MAX_CLUSTERS
    assert [len(labels) for labels in clusters.labels] == [*pooled.values(), *shape]
    assert [len(set(labels)) for labels in clusters.labels] == list(clusters.shape)


class ListedGrid(Neighborhood):
    """A torus that is known only through its list of edges."""

    directions, dims = ("horizontal", "vertical"), ("y", "x")

    def list_edges(self, shape):
        return am.Lattice(boundary="torus").list_edges(shape)


def test_custom_grid_has_the_clusters_of_the_equal_lattice():
    actual = build_score_clusters(ListedGrid(), (30, 50))
    expected = build_score_clusters(am.Lattice(boundary="torus"), (30, 50))
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.truncation_bias, expected.truncation_bias)
