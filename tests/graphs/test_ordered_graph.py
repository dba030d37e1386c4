import numpy as np
import pytest
from scipy.spatial.distance import cdist

import automodels as am
from automodels.conditionals.numeric import iter_natural_parameters
from automodels.data.model_data import prepare_data
from automodels.exceptions import InputError
from automodels.graphs import Neighborhood
from automodels.graphs.kriging import solve_kriging_weights

POINTS = np.random.default_rng(0).random((7, 2))
DISTANCES = cdist(POINTS, POINTS)
CORRELATION = 0.9 * np.exp(-DISTANCES / 0.5) + 0.1 * np.eye(7)


def test_order_is_maximin():
    order = am.OrderedGraph(POINTS).order
    for rank in range(1, 7):
        gaps = DISTANCES[np.ix_(order[:rank], order[rank:])].min(axis=0)
        assert gaps.argmax() == 0


@pytest.mark.parametrize("correlation", [CORRELATION, (0.9, 0.5)], ids=["matrix", "function"])
def test_conditional_mean_is_kriged_from_the_observed_parents(correlation):
    rng = np.random.default_rng(1)
    values = np.where(rng.random((30, 7)) < 0.3, np.nan, rng.normal(size=(30, 7)))
    graph = am.OrderedGraph(POINTS, 3, order=range(7), correlation=correlation, skip_missing=False)
    model = am.AutoModel(am.Normal(), graph, alpha=[0, -0.5], beta=[["c", 0], [0, 0]])
    ((_, theta),) = iter_natural_parameters(prepare_data(model.declaration, values), np.ones(1))
    for field, site in np.argwhere(~np.isnan(values[:, 1:])) + np.array([0, 1]):
        parents = np.argsort(DISTANCES[site, :site])[:3]
        known = values[field, parents]
        blocks = CORRELATION[np.ix_(parents, parents)], CORRELATION[site, parents]
        expected = solve_kriging_weights(*blocks, ~np.isnan(known)) @ np.nan_to_num(known)
        assert theta[0].reshape(30, 7)[field, site] == pytest.approx(expected)


@pytest.mark.parametrize(
    "correlation", [None, CORRELATION, (0.9, 0.5)], ids=["none", "matrix", "function"]
)
def test_dataset_round_trip(correlation):
    graph = am.OrderedGraph(
        POINTS,
        labels=[("a", index) for index in range(7)],
        correlation=correlation,
        regional_weights=np.arange(1, 8),
        stage_starts=[2],
        regimes=[("region", 0, [0.5])],
    )
    assert (
        Neighborhood.from_dataset(graph.to_dataset())
        == graph
        != graph.replace_arguments(parent_count=2)
    )


def test_coincident_sites_have_finite_weights():
    for correlation in (None, (0.9, 1)):
        graph = am.OrderedGraph(np.zeros((4, 2)), correlation=correlation)
        assert graph.to_sparse(0, (4,)).sum(axis=1)[graph.order] == pytest.approx([0, 1, 1, 1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("order", [0] * 7),
        ("correlation", np.ones((7, 7)) - np.eye(7)),
        ("correlation", (1, 2)),
        ("regional_weights", np.zeros(7)),
        ("stage_starts", [7]),
    ],
)
def test_invalid_argument_is_named(name, value):
    with pytest.raises(InputError, match=name):
        am.OrderedGraph(POINTS, **{name: value})
