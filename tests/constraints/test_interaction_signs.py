"""The labels "cooperative" and "competitive" against the correlation of the joint distribution."""

import numpy as np
import pytest

from automodels.families import (
    Beta,
    Categorical,
    HalfNormal,
    MixedState,
    Normal,
    Poisson,
)
from automodels.graphs import Graph
from automodels.specification.interaction_signs import classify_interactions

POSITIVE = MixedState(HalfNormal())


@pytest.mark.parametrize(
    ("family", "alpha", "beta", "label", "correlation"),
    [
        (Beta(), [3, 3], [[0, -2], [-2, 0]], "cooperative", 0.52),
        (Beta(), [3, 3], [[-2, 0], [0, -2]], "competitive", -0.52),
        (POSITIVE, [0, 1], [[0, -0.5], [-0.5, 0]], "cooperative", None),
        (POSITIVE, [0, 1], [[1, 0], [0, 0]], "cooperative", None),
        (POSITIVE, [0, 1], [[-1, 0], [0, 0]], "competitive", None),
        (POSITIVE, [0, 1], [[0, 0.5], [0.5, 0]], "competitive", None),
        (POSITIVE, [0, 1], [[0, 0], [0, -1]], "competitive", None),
        (POSITIVE, [0, 1], [[3, 0.1], [0.1, -0.1]], "mixed", None),
        (POSITIVE, [0, 1], [[0, 0], [0, 0]], "none", 0),
        (Normal(), [0, -1], [[1, 0], [0, 0]], "cooperative", 0.5),
        (Poisson(), [1], [[-0.3]], "competitive", None),
    ],
)
def test_labels_agree_with_the_correlation(
    make_set, pair_distribution, family, alpha, beta, label, correlation
):
    layers, empty_vector = {"x": family, "y": family}, np.zeros(0)
    pair = make_set(layers, Graph.isolated(), dict.fromkeys("xy", alpha), {("x", "y"): beta})
    assert classify_interactions(pair.structure, empty_vector) == {"x, y": label}
    lattice = make_set(family, beta={"horizontal": beta, "vertical": 0})
    labels = classify_interactions(lattice.structure, lattice.find_interior_point())
    assert labels == {"horizontal": label, "vertical": "none"}
    actual = pair_distribution(pair.structure, empty_vector).compute_correlation()
    if correlation is not None:
        assert actual == pytest.approx(correlation, abs=0.005)
    if label in ("cooperative", "competitive"):
        assert actual * (1 if label == "cooperative" else -1) > 0.01


def test_ferromagnetic_potts_model_is_cooperative(make_set):
    admissible_set = make_set(Categorical(3), beta=[["c", 0], [0, "c"]])
    labels = classify_interactions(admissible_set.structure, np.array([0, 0, 1.0, 0]))
    assert labels == {"horizontal": "cooperative", "vertical": "none"}
