import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import automodels as am
from automodels.data import chunks
from automodels.prediction.predict import iter_predictions


def test_conditional_distribution_matches_the_closed_form(mixed_fit):
    fit = mixed_fit
    a, b, horizontal, vertical = fit.vector
    site = fit.predict([[0, 1, 0], [2, 9, 0.5], [0, 0, 0]], quantiles=[0.01, 0.9]).isel(y=1, x=1)
    positive = expit(a + np.log(np.pi / (4 * b)) / 2 + 2 * horizontal + vertical)
    magnitude = stats.halfnorm(scale=1 / np.sqrt(2 * b))
    assert site.probability_zero == pytest.approx(1 - positive)
    assert site["mean"] == pytest.approx(positive * magnitude.mean())
    np.testing.assert_allclose(site.quantiles, [0, magnitude.ppf(1 - 0.1 / positive)])


def test_fit_by_field_uses_the_estimate_of_that_field():
    model = am.autologistic()
    z = np.random.default_rng(0).random((3, 20, 20)) < np.reshape([0.2, 0.7, 0], (3, 1, 1))
    predicted = model.fit(z, by="field").predict()
    xr.testing.assert_allclose(predicted.isel(field=1), model.fit(z[1]).predict())
    assert predicted["mean"][2].isnull().all()


def test_new_covariates_shift_the_log_odds():
    rng = np.random.default_rng(1)
    height = rng.normal(size=(30, 30))
    z = rng.random((30, 30)) < expit(height)
    fit = am.autologistic(formula="1 + center(height)").fit(z, covariates={"height": height})
    previous, shifted = (
        fit.predict(covariates={"height": height + offset})["mean"] for offset in (0, 1)
    )
    shift = np.log(shifted / (1 - shifted)) - np.log(previous / (1 - previous))
    np.testing.assert_allclose(shift, fit.params.a[1].item())


def test_missing_value_affects_the_next_time_across_chunks(monkeypatch):
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), ["a"], 0, previous_neighbors="q")
    truth = {"a": -1.5, "q": [3, 0, 0, 0]}
    fit = model.fit(model.simulate(truth, (20, 20), steps=9, random_seed=0))
    a, from_right = fit.vector[:2]
    series, draws = np.zeros((12, 3, 3)), 4000
    series[1::2, 1, 1:] = np.nan
    series[2::2, 1, 0] = np.nan
    series = xr.DataArray(series, dims=["time", "y", "x"])
    exact = expit(a) * expit(a + from_right) + expit(-a) * expit(a)
    monkeypatch.setattr(chunks, "TIME_CHUNK_SITES", 27)
    predicted = fit.predict(series, draws=draws, random_seed=0)["mean"]
    assert predicted[1:].notnull().all()
    assert_allclose(predicted[2::2, 1, 0], exact, atol=2 / np.sqrt(draws))


def test_network_without_a_complete_field_is_fitted_and_predicted(data_dir):
    gauges = am.read_data(data_dir / "rain" / "openrainer_gauges_8d.nc")
    assert gauges.data.isnull().any("site").all()
    fit = am.mixed_gamma(step=0.1, graph=gauges.graph).fit(gauges.data)
    assert fit.params.c > 4 * fit.stderr.c
    rain = gauges.data.sortby(gauges.data.sum("site"))[-10:]
    dry = fit.predict(rain, random_seed=0).probability_zero
    assert dry.notnull().all()
    assert ((dry - (rain == 0)) ** 2).where(rain.notnull()).mean() < (
        rain.dropna("site") == 0
    ).var()


def test_chunks_concatenate_to_the_whole_prediction(monkeypatch):
    model = am.autologistic(previous="p", isotropic=True)
    series = model.simulate({"a": -1, "c": 0.3, "p": 1}, (12, 12), steps=7, random_seed=0)
    fit = model.fit(series.assign_coords(time=range(7), y=range(12, 0, -1)))
    expected = fit.predict()
    monkeypatch.setattr(chunks, "TIME_CHUNK_SITES", 3 * 12 * 12)
    indices, results = zip(*iter_predictions(fit), strict=True)
    assert [index["time"] for index in indices] == [slice(0, 3), slice(3, 6), slice(6, 7)]
    xr.testing.assert_identical(xr.concat(results, "time"), expected)
