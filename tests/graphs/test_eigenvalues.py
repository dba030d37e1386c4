"""Eigenvalue bounds against dense solvers and closed forms."""

import numpy as np
import pytest

from automodels.graphs import Graph


def test_spectrum_by_lanczos_is_tight():
    graph = Graph.nearest_neighbors(np.random.default_rng(1).random((600, 2)), 5)
    values = np.linalg.eigvalsh(graph.adjacency().toarray())
    largest, smallest = graph.spectrum()[0].ravel()
    assert -1e-12 <= largest - values[-1] < 1e-5
    assert -1e-12 <= values[0] - smallest < 1e-5


@pytest.mark.parametrize("n_sites", [5_000, 40_000])
def test_spectrum_of_a_long_path_is_still_a_bound(n_sites):
    path = Graph.from_edges(np.arange(n_sites - 1)[:, None] + (0, 1))
    largest, smallest = path.spectrum()[0].ravel()
    assert 2 * np.cos(np.pi / (n_sites + 1)) - 1e-12 <= min(largest, -smallest)
    assert max(largest, -smallest) <= 2 + 1e-12
