"""Fits of data and covariates that are far from the origin."""

import numpy as np
import pytest
import statsmodels.api as sm
import xarray as xr

import automodels as am
from automodels.estimation import fitting

# At an offset of 1e8 the values are rounded to 1e-8 of their standard deviation.
TOLERANCE = 1e-5


@pytest.fixture(scope="module")
def field():
    truth = {"a": 0.3, "b": 0.5, "c": [0.2, 0.15]}
    return am.autonormal().simulate(truth, (24, 24), random_seed=1).values


def assert_transformed(fit, reference, matrix):
    errors = np.sqrt(np.diag(matrix @ reference.covariance.values @ matrix.T))
    table = fit.summary()
    np.testing.assert_allclose(table.stderr, errors, rtol=TOLERANCE)
    assert (abs(table.estimate - matrix @ reference.vector) < TOLERANCE * errors).all()


@pytest.mark.parametrize("offset", [1e4, -1e8])
@pytest.mark.parametrize(
    ("centered", "options"),
    [
        (True, {}),
        (True, {"likelihood": "exact"}),
        (True, {"priors": {}}),
        (False, {}),
        (False, {"likelihood": "exact"}),
        (False, {"likelihood": "coding"}),
    ],
)
def test_shifted_data_gives_the_transformed_fit(field, offset, centered, options):
    model = am.autonormal(centered=centered, boundary="free" if centered else "fixed")
    matrix = np.eye(4)
    matrix[0, 1:] = 2 * offset * np.array([1, 0, 0] if centered else [1, -1, -1])
    assert_transformed(model.fit(field + offset, **options), model.fit(field, **options), matrix)


def test_an_uncentered_model_with_unequal_degrees_agrees_with_ols(field):
    offset, padded, exists = 1e8, np.pad(field, 1), np.pad(np.ones(field.shape), 1)

    def sum_neighbors(values):
        return (values[:-2, 1:-1] + values[2:, 1:-1] + values[1:-1, :-2] + values[1:-1, 2:]).ravel()

    regressor = sum_neighbors(padded) / offset + sum_neighbors(exists) - 4
    regression = sm.OLS(field.ravel(), sm.add_constant(regressor)).fit()
    _, b, c = am.autonormal(centered=False, isotropic=True).fit(field + offset).vector
    expected = [regression.ssr / field.size, regression.params[1] / offset]
    np.testing.assert_allclose([1 / (2 * b), c / (2 * b)], expected, rtol=TOLERANCE)


@pytest.mark.parametrize("batch_bytes", [1, fitting.BATCH_BYTES])
def test_offsets_differ_between_fields(field, batch_bytes, monkeypatch):
    monkeypatch.setattr(fitting, "BATCH_BYTES", batch_bytes)
    offsets = xr.DataArray([0, 1e8, -3e6], dims="station")
    data = offsets + xr.DataArray(field, dims=("y", "x"))
    params = am.autonormal().fit(data, by="station", blocks=12).params
    expected = am.autonormal().fit(field, blocks=12).params
    expected["a"] = expected.a + 2 * expected.b * offsets
    xr.testing.assert_allclose(*xr.broadcast(params, expected), rtol=TOLERANCE)


@pytest.mark.parametrize("centered", [False, True])
def test_a_shifted_covariate_changes_only_the_intercept(field, centered):
    model = am.autologistic(formula="1 + t", isotropic=True, centered=centered)
    seconds, matrix = np.indices(field.shape)[0] * 60.0, np.eye(3)
    matrix[0, 1] = -1.7e12
    fits = (model.fit(field > 1, covariates={"t": seconds + offset}) for offset in (1.7e12, 0))
    assert_transformed(*fits, matrix)


def test_a_quadratic_trend_in_northings(field):
    model = am.autologistic(formula="1 + n + I(n**2)", isotropic=True)
    meters, offset, matrix = np.indices(field.shape)[0] * 10.0, 5e6, np.eye(4)
    matrix[0, 1:3], matrix[1, 2] = (-offset, offset**2), -2 * offset
    fits = (model.fit(field > 1, covariates={"n": meters + shift}) for shift in (offset, 0))
    assert_transformed(*fits, matrix)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_extreme_scales(field, scale):
    model, matrix = am.autonormal(), np.diag(scale ** -np.array([1.0, 2, 2, 2]))
    assert_transformed(model.fit(field * scale), model.fit(field), matrix)


@pytest.mark.parametrize("offset", [0, 1e6, 1e12])
def test_collinear_covariates_are_rejected_at_any_offset(field, offset):
    noise = np.random.default_rng(0).normal(size=field.shape)
    covariates = {"t": noise + offset, "u": 3 * noise + 5 * offset}
    with pytest.raises(am.EstimateError, match=r"a\[t\], a\[u\].*collinear"):
        am.autologistic(formula="1 + t + u").fit(field > 1, covariates=covariates)


def test_the_limits_of_float64_are_named(field):
    with pytest.raises(am.EstimateError, match=r"float64 resolves only steps of 0\.125"):
        am.autonormal().fit(field + 1e15)
    with pytest.raises(am.EstimateError, match="beyond the range of float64"):
        am.autonormal().fit(field * 1e100)
    with pytest.raises(am.EstimateError, match=r"varies by only .* around 1e\+08"):
        am.mixed_gamma().fit(np.where(field > 0, field + 1e8, 0))
