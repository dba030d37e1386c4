"""Requests that the exact likelihood does not cover."""

import numpy as np
import pytest

import automodels as am
from automodels.estimation import fitting


@pytest.mark.parametrize(
    ("model", "shape", "options", "message"),
    [
        (am.autologistic(), (8, 8), {"blocks": 4}, "takes no blocks="),
        (am.autologistic(previous=[["p"]]), (3, 8, 8), {}, "depend on the previous field"),
        (am.autologistic(boundary="fixed"), (8, 8), {}, "a value is missing at y=0, x=1"),
        (am.autopoisson(), (400, 400), {}, "160,000 sites"),
        (
            am.autologistic(formula="1 + u"),
            (8, 8),
            {"covariates": {"u": np.where(np.eye(8), np.nan, np.arange(8))}},
            "a covariate is missing at y=0, x=0",
        ),
    ],
)
def test_unsupported_requests_are_rejected(model, shape, options, message):
    data = np.random.default_rng(0).integers(2, size=shape).astype(float)
    data[..., 0, 1] = np.nan
    with pytest.raises(ValueError, match=message):
        model.fit(data, likelihood="exact", **options)


def test_a_missing_value_is_located_among_all_groups(monkeypatch):
    data = np.random.default_rng(0).normal(size=(3, 6, 6))
    data[2, 0, 4] = np.nan
    monkeypatch.setattr(fitting, "BATCH_BYTES", 1)
    with pytest.raises(ValueError, match="a value is missing at field=2, y=0, x=4"):
        am.autonormal(boundary="fixed").fit(data, by="field", likelihood="exact")
