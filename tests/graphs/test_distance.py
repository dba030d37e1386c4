"""Edges from coordinates, against all pairwise distances."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from automodels.graphs import Graph


def get_edge_set(graph):
    return {
        frozenset(graph.labels[[i, j]]) for i, j in zip(*graph.list_edges()[0][:2], strict=True)
    }


def compute_haversine_distances(points):
    lon, lat = np.radians(points.T)[:, :, None]
    chord = (
        np.sin((lat - lat.T) / 2) ** 2
        + np.cos(lat) * np.cos(lat.T) * np.sin((lon - lon.T) / 2) ** 2
    )
    return 2 * 6371.0088 * np.arcsin(np.sqrt(chord))


@pytest.mark.parametrize("lonlat", [False, True])
def test_proximity_graphs_match_all_pairwise_distances(lonlat):
    points = np.random.default_rng(0).uniform((-180, 60), (180, 89), (80, 2))
    points[:7] = points[7]
    distances = compute_haversine_distances(points) if lonlat else cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    near = distances <= np.sort(distances)[:, [2]]
    graph = Graph.nearest_neighbors(points, 3, lonlat=lonlat)
    np.testing.assert_array_equal(graph.adjacency().toarray(), near | near.T)
    colors = graph.compute_colors((80,))
    assert (colors[:, None] != colors)[near].all()
    limit = 700 if lonlat else 20
    within = Graph.distance_band(points, limit, lonlat=lonlat)
    np.testing.assert_array_equal(within.adjacency().toarray(), distances <= limit)


def test_ties_and_column_order_do_not_change_the_graph():
    table = pd.DataFrame(
        np.indices((5, 5)).reshape(2, -1).T * 0.1 + (10, 60), columns=["lon", "lat"]
    )
    shuffled = table.sample(frac=1, random_state=0)[["lat", "lon"]]
    graphs = [Graph.nearest_neighbors(source, 1, lonlat=True) for source in (table, shuffled)]
    assert get_edge_set(graphs[0]) == get_edge_set(graphs[1])
    assert Graph.distance_band(table, 0.1, lonlat=False).n_edges == 40
    assert Graph.nearest_neighbors(table, 1, lonlat=False).n_edges == 40
    assert Graph.nearest_neighbors(np.zeros((4, 2)), 3).n_edges == 6
