"""Data that several estimation tests fit."""

import numpy as np
import pytest

import automodels as am


@pytest.fixture(scope="session")
def fields():
    truth = {"a": -0.4, "b": 3.0, "c": [0.8, 0.3]}
    return am.positive_gaussian().simulate(truth, (48, 40), draws=6, sweeps=60, random_seed=0)


@pytest.fixture(scope="session")
def build_design():
    """Return a function from a 0/1 field to the regressors of its logistic regression."""

    def stack_regressors(z):
        padded = np.pad(z, 1)
        sums = padded[1:-1, :-2] + padded[1:-1, 2:], padded[:-2, 1:-1] + padded[2:, 1:-1]
        return np.stack([np.ones_like(z), *sums], axis=-1)

    return stack_regressors
