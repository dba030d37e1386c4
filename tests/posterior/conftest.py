"""A simulated field and its posterior."""

import pytest

import automodels as am

MODEL = am.positive_gaussian()
TRUTH = {"a": 0.6, "b": 3, "c": [0.5, 0.5]}
FAST_OPTIONS = {"random_seed": 1, "cores": 1, "quiet": True, "compute_convergence_checks": False}


@pytest.fixture(scope="session")
def field():
    return MODEL.simulate(TRUTH, (64, 64), sweeps=50, random_seed=1)


@pytest.fixture(scope="session")
def idata(field):
    return MODEL.sample(field, draws=1500, **FAST_OPTIONS)
