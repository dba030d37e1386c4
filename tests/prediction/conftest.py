import pytest

import automodels as am


@pytest.fixture(scope="module")
def mixed_fit():
    model = am.positive_gaussian()
    return model.fit(
        model.simulate({"a": -1.5, "b": 2, "c": [1.6, 0.8]}, (60, 60), sweeps=100, random_seed=0)
    )


@pytest.fixture(scope="module")
def time_axis_fit():
    model = am.autologistic(offsets=[(0, 0, 1), (1, 0, 0)])
    return model.fit(
        model.simulate({"a": -1.5, "c": [0.3, 1.5]}, (12, 12, 12), sweeps=20, random_seed=0)
    )
