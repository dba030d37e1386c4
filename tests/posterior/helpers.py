"""A small field and its model, for tests of graphs in the user's PyMC model."""

import numpy as np

import automodels as am

MODEL = am.positive_gaussian()
RNG = np.random.default_rng(0)
FIELD = np.abs(RNG.normal(size=(9, 13))) * (RNG.random((9, 13)) < 0.6)
PARAMS = {"a": 0.6, "b": 3, "c": [0.5, -0.4]}


def evaluate_graph(expression, inputs=None):
    return expression.eval(inputs, mode="FAST_COMPILE")
