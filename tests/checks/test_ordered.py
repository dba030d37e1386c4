"""Checks, interactions and the printed form of ordered fits."""

import numpy as np
import pytest

import automodels as am

MODEL = am.AutoModel(
    am.Hurdle(am.Exponential()),
    am.MultiscaleLattice(2, tied=True),
    alpha=["a", "b"],
    beta=[["c", 0], [0, 0]],
)
TRUTH = {"a": -2.0, "b": 2.0, "c": 1.2}


@pytest.fixture(scope="module")
def fields():
    return MODEL.simulate(TRUTH, (48, 48), draws=3, random_seed=0)


def test_true_model_passes(fields):
    check = MODEL.fit(fields).check(random_seed=0)
    assert check.pvalue > 0.01
    assert check.resembles


def test_independent_model_does_not_resemble_the_data(fields):
    check = MODEL.replace(beta=0).fit(fields).check(random_seed=0)
    assert not check.resembles
    assert not check.simulation.loc["correlation[horizontal]", "close"]


def test_wrong_family_is_rejected(fields):
    assert MODEL.fit(np.sqrt(fields)).check(simulate=False, random_seed=0).pvalue < 1e-3


def test_interactions_are_labeled_by_class_and_direction():
    labels = MODEL.interactions(TRUTH | {"c": -1})
    assert set(labels.values()) == {"competitive"}
    assert "centers: diagonal" in labels
    assert "centers: horizontal" not in labels


def test_large_fit_prints_a_row_per_name():
    graph = am.MultiscaleLattice(3, radius=4)
    model = am.AutoModel(am.Normal(), graph, alpha=["a", "b"], beta=[["c", 0], [0, 0]])
    fit = model.fit(np.random.default_rng(0).normal(size=(4, 32, 32)))
    name, count, minimum, *_ = repr(fit).splitlines()[-1].split()
    assert (name, int(count)) == ("c", fit.params.c.size)
    assert float(minimum) == pytest.approx(fit.params.c.min().item(), rel=1e-3)
