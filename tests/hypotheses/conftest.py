import pytest

import automodels as am


@pytest.fixture(scope="module")
def fields():
    truth = {"a": -1, "b": 3, "c": [1.2, 0.4]}
    return (
        am.positive_gaussian().simulate(truth, (64, 64), draws=60, sweeps=100, random_seed=0).values
    )


@pytest.fixture(scope="module")
def gaussian_field():
    return am.autonormal().simulate({"a": 0, "b": 0.5, "c": 0.2}, (32, 32), random_seed=1).values


@pytest.fixture(scope="session")
def draw_field():
    """A function that simulates the positive Gaussian model, with some parameters replaced."""

    def draw_field(shape=(130, 130), draws=None, seed=0, **changes):
        params = {"a": 0.6, "b": 3.0, "c": 0.5} | changes
        return am.positive_gaussian().simulate(
            params, shape, draws=draws, sweeps=40, random_seed=seed
        )

    return draw_field


@pytest.fixture(scope="module")
def fit(draw_field):
    return am.positive_gaussian().fit(draw_field())
