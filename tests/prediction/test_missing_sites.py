import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import automodels as am
from automodels.conditionals.numeric import compute_natural_parameters
from automodels.data.model_data import prepare_data
from automodels.prediction.missing_sites import MissingSites


def test_time_axis_has_no_edges_across_a_break(time_axis_fit):
    a, _, c = time_axis_fit.vector
    values = np.reshape([1, 1, np.nan, np.nan, 0, 1, np.nan, 1], (-1, 1, 1))
    data, draws = (
        xr.DataArray(values, {"time": [0, 1, 2, 9, 10, 11, 12, 13]}, ("time", "y", "x")),
        4000,
    )
    drawn = time_axis_fit.impute(data, draws=draws, random_seed=0).mean("draw").values.ravel()
    assert_allclose(drawn[[2, 3, 6]], expit([a + c, a, a + 2 * c]), atol=2 / np.sqrt(draws))


@pytest.mark.parametrize("neighbors", [4, 8])
def test_missing_values_do_not_bias_the_estimates(neighbors):
    model = am.positive_gaussian(neighbors=neighbors, isotropic=True)
    truth, field_count = np.array([-0.5, 3, 2.4 / neighbors]), 100
    fields = model.simulate(
        dict(zip("abc", truth, strict=True)),
        (128, 128),
        draws=field_count,
        sweeps=60,
        random_seed=0,
    )
    incomplete = fields.where(np.random.default_rng(0).random(fields.shape) > 0.25)
    estimates = model.fit(incomplete, by="draw").estimates.vectors
    assert (
        abs(estimates.mean(axis=0) - truth) < 3.5 * estimates.std(axis=0) / np.sqrt(field_count)
    ).all()


@pytest.fixture(scope="module")
def covariate_fit():
    model = am.autologistic(formula="1 + u", isotropic=True)
    covariates = {"u": np.random.default_rng(0).normal(size=(30, 30))}
    field = model.simulate({"a": [-1, 1], "c": 0.6}, (30, 30), covariates=covariates, random_seed=0)
    return model.fit(field, covariates=covariates)


def test_site_without_value_and_covariate_is_nan_with_its_dependents(covariate_fit):
    values, u = np.array([[1, np.nan, np.nan, 0, 1, np.nan, 1, 0]]), np.full((1, 8), 0.5)
    u[0, 1] = np.nan
    (a, slope, c), draws = covariate_fit.vector, 4000
    arguments = {"covariates": {"u": u}, "draws": draws, "random_seed": 0}
    with pytest.warns(UserWarning, match="NaN at 3 sites.*neither a value nor a covariate"):
        predicted = covariate_fit.predict(values, **arguments)["mean"].values[0]
    with pytest.warns(UserWarning, match="2 missing values remain NaN.*nor a covariate"):
        imputed = covariate_fit.impute(values, **arguments).values[:, 0].mean(axis=0)
    with pytest.warns(UserWarning, match="2 missing values remain NaN.*nor a covariate"):
        filled = covariate_fit.fill(values, statistic="mean", **arguments).values[0]

    alpha, tolerance = a + slope / 2, 2 / np.sqrt(draws)
    # Site 5 has two neighbors at 1. Sites 4 and 6 are enumerated jointly with it.
    pair = softmax([0, alpha + c, alpha, 2 * alpha + 2 * c]) @ [0, 0, 1, 1]
    expected = [*[np.nan] * 4, pair, expit(alpha + 2 * c), pair, expit(alpha + c)]
    assert_allclose(predicted, expected, atol=tolerance)
    values[0, 5] = expected[5]
    assert_allclose([imputed, filled], [values[0]] * 2, atol=tolerance)


def test_undefined_value_affects_only_its_dependents_in_a_series():
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), ["a ~ u"], 0, previous="p")
    u = xr.DataArray(np.random.default_rng(0).normal(size=(9, 20, 20)), dims=("time", "y", "x"))
    fit = model.fit(
        model.simulate({"a": [-1, 1], "p": 2}, covariates={"u": u}, random_seed=0),
        covariates={"u": u},
    )
    (a, _, p), draws = fit.vector, 4000
    series, u = xr.ones_like(u[:5, :1, :2]), xr.zeros_like(u[:5, :1, :2])
    series[1:3, 0, 0] = series[1, 0, 1] = u[1, 0, 0] = np.nan
    arguments = {"covariates": {"u": u}, "draws": draws, "random_seed": 0}
    with pytest.warns(UserWarning, match="nor a covariate"):
        predicted = fit.predict(series, **arguments)["mean"].values[1:, 0]
    with pytest.warns(UserWarning, match="nor a covariate"):
        imputed = fit.impute(series, **arguments).values[:, :, 0].mean(axis=0)
    with pytest.warns(UserWarning, match="nor a covariate"):
        filled = fit.fill(series, statistic="mean", **arguments).values[:, 0]
    p_from_zero, p_from_one = expit([a, a + p])
    assert_allclose(predicted[:, 0], [np.nan, np.nan, np.nan, p_from_one])
    assert_allclose(predicted[[0, 2, 3], 1], p_from_one)
    expected = series.values[:, 0].copy()
    expected[1, 1] = p_from_one**2 / (p_from_one**2 + (1 - p_from_one) * p_from_zero)
    assert_allclose([imputed, filled], [expected] * 2, atol=2 / np.sqrt(draws / 10))
    future_u = xr.concat([u[:3], xr.zeros_like(u[:1])], "time").assign_coords(time=range(4))
    with pytest.raises(ValueError, match="depends on a missing covariate"):
        fit.forecast(data=series[:3].assign_coords(time=range(3)), covariates={"u": future_u})


def test_observed_layer_of_an_undefined_site_still_acts_on_its_neighbors():
    families = {"v": am.Bernoulli(), "w": am.Bernoulli()}
    alpha, beta = {"v": ["a ~ u"], "w": ["b"]}, {"w": [["c"]]}
    model = am.AutoModel(families, am.Lattice(), alpha, beta, isotropic=True)
    covariates = {"u": np.random.default_rng(0).normal(size=(30, 30))}
    truth = {"a": [0, 1], "b": -1.5, "c": 0.8}
    fields = model.simulate(truth, (30, 30), covariates=covariates, sweeps=20, random_seed=0)
    fit, draws = model.fit(fields, covariates=covariates), 4000
    data = xr.Dataset({"v": (("y", "x"), [[np.nan, 0]]), "w": (("y", "x"), [[1, np.nan]])})
    with pytest.warns(UserWarning, match="1 missing values remain NaN"):
        imputed = fit.impute(
            data, covariates={"u": np.array([[np.nan, 0]])}, draws=draws, random_seed=0
        )
    means = imputed.mean("draw", skipna=False)
    assert_allclose(means.v, data.v)
    expected = [[1, expit(fit.params.b + fit.params.c)]]
    assert_allclose(means.w, expected, atol=2 / np.sqrt(draws))


def test_known_theta_and_effect_add_up_to_theta_of_the_complete_data():
    model = am.positive_gaussian(neighbors=8, full=True, previous=[["p", 0], [0, "q"]])
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, 4, 5)).clip(0)
    complete = prepare_data(model.declaration, values)
    vector = rng.normal(size=complete.structure.parameters.size)
    incomplete = np.where(rng.random(values.shape) < 0.4, np.nan, values)
    missing = MissingSites(prepare_data(model.declaration, incomplete))
    statistics = complete.structure.evaluate_statistics(values.ravel()[None, missing.sites, None])
    effect = missing.compute_effect(vector, np.arange(values.size), statistics)[..., 0]
    theta = (missing.compute_known_theta(vector) + effect).reshape(-1, *values.shape)
    assert_allclose(theta[:, 1:], compute_natural_parameters(complete, vector)[:, 1:])
