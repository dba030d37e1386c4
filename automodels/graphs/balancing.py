"""Symmetric edge weights that sum to about 1 at every site."""

import numpy as np
from scipy import sparse

from automodels.graphs.distance import compute_distances
from automodels.graphs.graph import Graph

_ITERATION_COUNT = 20
# Edge lengths are at least this fraction of the median. Otherwise two coincident sites depend only
# on each other, and are unconstrained when both are missing.
_MIN_RELATIVE_LENGTH = 0.3
# Below this standard deviation of their log ratios, two classes of weights are not identifiable.
_MIN_LOG_RATIO_STD = 0.3


def balance_weights(graph: Graph) -> Graph:
    """Return two edge classes: ``near``, by inverse squared distance, and ``even``, uniform.

    Each site's weights in a class add up to about 1. If the edges are about equally long, or there
    are no coordinates, one class is enough. A graph that has weights, orientations or several
    classes of edges is returned unchanged.
    """
    if graph.oriented != (False,) or not graph.has_unit_weights or not graph.n_edges:
        return graph
    edges, points = sparse.coo_array(graph.adjacency(), dtype=float), graph.coordinates
    even = near = _normalize_weights(edges, edges.data)
    if points is not None:
        lengths = compute_distances(points, edges.row, edges.col, graph.lonlat)
        lengths = np.maximum(lengths / (np.median(lengths) or 1), _MIN_RELATIVE_LENGTH)
        near = _normalize_weights(edges, lengths**-2)
    classes = {graph.directions[0]: near}
    if np.log(near.data / even.data).std() >= _MIN_LOG_RATIO_STD:
        classes = {"near": near, "even": even}
    return graph.replace_edges(classes)


def _normalize_weights(edges: sparse.coo_array, weights: np.ndarray) -> sparse.coo_array:
    for _ in range(_ITERATION_COUNT):
        totals = np.bincount(edges.row, weights)
        weights = weights / np.sqrt(totals[edges.row] * totals[edges.col])
    return sparse.coo_array((weights, edges.coords), edges.shape)
