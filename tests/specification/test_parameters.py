import numpy as np
import pytest
import xarray as xr

import automodels as am


def test_labeled_parameters_are_read_by_label():
    model, field = am.autologistic(), [[1, 1], [0, 0]]
    reversed_labels = xr.DataArray([5.0, 2.0], {"direction": ["vertical", "horizontal"]})
    assert model.energy(field, {"a": 0, "c": reversed_labels}) == 2
    assert model.energy(field, {"a": 0, "c": {"vertical": 5, "horizontal": 2}}) == 2


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"a": 0, "b": 1, "c": 0, "gamma": 1}, "unknown parameter 'gamma'.* a, b, c"),
        ({"a": 0, "b": 1}, "no value for 'c'"),
        ({"a": 0, "b": 1, "c": [1, 2, 3]}, "horizontal, vertical"),
        ({"a": np.nan, "b": 1, "c": 0}, "a is nan"),
        ({"a": 0, "b": -1, "c": 0}, "b > 0"),
    ],
)
def test_invalid_parameters_are_rejected(params, message):
    with pytest.raises(ValueError, match=message):
        am.positive_gaussian().simulate(params, (4, 4))
