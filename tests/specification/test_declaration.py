import pickle

import numpy as np
import pytest

import automodels as am

MIXED = am.MixedState(am.HalfNormal())


def get_labels(model):
    return list(model.admissibility.structure.parameters.labels)


def test_preset_equals_its_declaration():
    declared = am.AutoModel(MIXED, am.Lattice(4), alpha=["a", "b"], beta=[["c", 0], [0, 0]])
    assert declared == am.positive_gaussian()
    assert declared != am.positive_gaussian(isotropic=True)


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (am.positive_gaussian(isotropic=True), 3),
        (am.positive_gaussian(), 4),
        (am.positive_gaussian(full=True), 10),
        (am.positive_gaussian(radius=3), 26),
        (am.cooperative_beta(neighbors=8), 6),
        (am.gamma_gaussian(), 8),
        (am.gamma_gaussian(neighbors=4), 12),
        (am.autologistic(previous=[["p"]], previous_neighbors=[["q"]]), 8),
    ],
)
def test_parameter_counts_and_round_trips(model, count):
    assert len(get_labels(model)) == count
    assert model.replace() == model
    assert pickle.loads(pickle.dumps(model)) == model


def test_templates_by_direction_tie_and_fix():
    model = am.AutoModel(
        am.Bernoulli(),
        am.Lattice(8),
        alpha=[-1],
        beta={"horizontal": "c", "vertical": "c", "diagonal": 0.25, "antidiagonal": 0},
    )
    assert get_labels(model) == ["c"]
    assert model.energy(np.ones((2, 2)), {"c": 0.5}) == pytest.approx(-4 + 4 * 0.5 + 0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": ["a"]}, "has 1 entries"),
        ({"beta": [["c"]]}, "must be 2 by 2"),
        ({"beta": [["a", 0], [0, 0]]}, "cannot be tied"),
        ({"beta": [["c ~ x", 0], [0, 0]]}, "only alpha takes formulas"),
        ({"beta": {"horizontal": 0}}, "directions are"),
        ({"alpha": ["a ~ __import__('os')", "b"]}, "may only use"),
        ({"alpha": ["a ~ np.load(x)", "b"]}, "may only use"),
        ({"alpha": ["a", -1]}, "admissible"),
    ],
)
def test_invalid_templates_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        am.AutoModel(MIXED, am.Lattice(), **{"beta": 0} | options)


def test_unoriented_edges_need_a_symmetric_beta():
    graph = am.Graph.from_edges([(0, 1), (1, 2)])
    with pytest.raises(ValueError, match="must be symmetric"):
        am.AutoModel(MIXED, graph, beta=[["c", "d"], [0, 0]])
    assert get_labels(am.positive_gaussian(full=True, graph=graph)) == ["a", "b", "c", "d", "e"]


@pytest.mark.parametrize("suffix", [(), ("neighbors",)])
def test_symmetric_interaction_of_two_layers_takes_one_order(suffix):
    families = {"u": am.Bernoulli(), "v": am.Bernoulli()}
    beta = {("u", "v", *suffix): "c", ("v", "u", *suffix): "d"}
    with pytest.raises(ValueError, match="joins 'v' and 'u' twice"):
        am.AutoModel(families, am.Graph.from_edges([(0, 1)]), beta=beta)
