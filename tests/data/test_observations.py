"""Validation of the user's values."""

import numpy as np
import pytest

import automodels as am

from .samples import (
    FIELDS,
    MODEL,
    VALUES,
)


def test_unlabeled_input_of_ambiguous_order_is_rejected():
    with pytest.raises(ValueError, match="new data has no dimension names"):
        MODEL.fit(FIELDS[0].T).predict(VALUES[0].T)
    model, field = am.autologistic(formula="u + v"), FIELDS[0].assign_coords(y=50.0 + FIELDS.y)
    for covariates in ({"u": field, "v": field[::-1]}, {"u": FIELDS[1, ::-1], "v": VALUES[2]}):
        with pytest.raises(ValueError, match="no labels along 'y'"):
            model.fit(VALUES[3], covariates=covariates)


def test_single_precision_keeps_its_atoms():
    model = am.AutoModel(am.MixedState(am.TruncatedExponential(0.3), atoms=[0.1, 0.3]), None)
    values, params = np.array([0.1, 0.3, 0.25]), {"a1": 1, "a2": 2, "a3": 3}
    assert model.log_pseudolikelihood(np.float32(values), params) == pytest.approx(
        model.log_pseudolikelihood(values, params)
    )


def test_masked_float32_array_keeps_its_atoms():
    model = am.AutoModel(am.MixedState(am.TruncatedExponential(0.3), atoms=[0.3]), None)
    masked, params = np.ma.masked_equal(np.float32([0.3, 0.25, -1]), -1), {"a": 1, "b": 2}
    expected = model.log_pseudolikelihood(np.array([0.3, 0.25]), params)
    assert model.log_pseudolikelihood(masked, params) == pytest.approx(expected)
