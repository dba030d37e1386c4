import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, softmax

import automodels as am
from automodels.data import chunks
from automodels.prediction.imputation import iter_filled


def test_first_field_is_filled_from_the_next_one():
    model = am.autologistic(previous=[["p"]], isotropic=True)
    series = model.simulate({"a": -3, "c": 0, "p": 6.5}, (20, 20), steps=30, random_seed=0)[20:]
    incomplete = series.where(series.time > series.time[0])
    filled = model.fit(series).fill(incomplete, random_seed=0)
    assert series[0].mean() > 0.3
    assert (filled[0] == series[0]).mean() > 0.9


def test_one_variable_is_filled_where_the_other_is_observed():
    model = am.AutoModel({"u": am.Bernoulli(), "v": am.Bernoulli()}, am.Lattice(), isotropic=True)
    truth = {"u_a": -2, "v_a": -2, "u_c": 0, "v_c": 0, "u_v_c": 4}
    data = model.simulate(truth, (30, 30), sweeps=30, random_seed=0)
    incomplete = data.assign(u=data.u.where(np.arange(30) > 3))
    filled = model.fit(data).fill(incomplete, random_seed=0)
    assert (filled.v == data.v).all()
    assert (filled.u == data.v)[:, :4].mean() > 0.95


def test_results_do_not_depend_on_the_chunk_size(time_axis_fit, monkeypatch):
    a, _, c = time_axis_fit.vector
    values = np.tile([1, np.nan, np.nan, 1, 0.0], 3).reshape(-1, 1, 1)
    monkeypatch.setattr(chunks, "TIME_CHUNK_SITES", 1)
    filled = time_axis_fit.fill(values, statistic="mean", draws=4000, random_seed=0).values
    exact = softmax([0, a + c, a + c, 2 * a + 3 * c]) @ [0, 0, 1, 1]
    assert_allclose(filled, np.nan_to_num(values, nan=exact), atol=2 / np.sqrt(4000))
    predicted = time_axis_fit.predict(values, draws=4000, random_seed=0)["mean"].values
    assert_allclose(predicted[np.isnan(values)], exact, atol=2 / np.sqrt(4000))


def test_sites_beyond_depth_remain_nan(time_axis_fit):
    values = np.r_[1, [np.nan] * 9, 0].reshape(-1, 1, 1)
    with pytest.warns(UserWarning, match="5 missing values remain NaN"):
        filled = time_axis_fit.fill(values, depth=2, random_seed=0).values.ravel()
    assert_array_equal(np.flatnonzero(np.isnan(filled)), [3, 4, 5, 6, 7])
    assert set(filled[[1, 2, 8, 9]]) <= {0, 1}


def test_excluded_sites_remain_nan_in_a_series_of_another_length(time_axis_fit):
    data, outside = time_axis_fit.simulate(sweeps=5, random_seed=1), np.eye(12, dtype=bool)
    fit = time_axis_fit.model.fit(data, outside=outside)
    assert (fit.fill(data[:5].where(~outside)).isnull() == outside).all()


def test_empty_field_warns_with_a_hint_for_a_model_without_time():
    model = am.autologistic()
    fit = model.fit(
        model.simulate({"a": -0.5, "c": [0.3, 0.3]}, (20, 20), sweeps=20, random_seed=0)
    )
    data = xr.DataArray(np.ones((3, 6, 6)), dims=("time", "y", "x"))
    data = data.where(xr.DataArray([True, False, True], dims="time"))
    for call in (fit.fill, fit.predict, fit.impute):
        with pytest.warns(UserWarning, match=r"rainfall\(time='past'\)"):
            call(data, draws=2)


def test_posterior_adds_parameter_uncertainty(mixed_fit):
    fit = mixed_fit
    posterior = xr.concat(
        [fit.params.assign(a=-30.0), fit.params.assign(a=30.0)], "draw", data_vars="all"
    )
    tree = xr.DataTree.from_dict({"posterior": posterior.expand_dims("chain")})
    filled = fit.impute(np.full((4, 4), np.nan), draws=20, posterior=tree, sweeps=5, random_seed=0)
    assert set((filled == 0).mean(["y", "x"]).values) == {0, 1}


def test_forecast_matches_the_markov_chain():
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), ["a"], 0, previous="p")
    series = model.simulate({"a": -2, "p": 3.5}, (10, 10), steps=30, random_seed=0)
    series = series.assign_coords(time=pd.date_range("2020-01-01", periods=30, freq="MS"))
    fit = model.fit(series)
    future = fit.forecast(2, draws=400, random_seed=0)
    assert future.time.dt.strftime("%Y-%m-%d").values.tolist() == ["2022-07-01", "2022-08-01"]
    p_from_zero, p_from_one = expit(fit.params.a), expit(fit.params.a + fit.params.p)
    expected = series[-1]
    for step in range(2):
        expected = expected * p_from_one + (1 - expected) * p_from_zero
        scores = (future[:, step].mean("draw") - expected) / np.sqrt(
            expected * (1 - expected) / 400
        )
        assert stats.chi2.sf((scores**2).sum(), 100) > 0.001

    series[10, 3, 3] = np.nan
    assert fit.predict(series, random_seed=0)["mean"][1:].notnull().all()


def test_chunks_cover_only_the_requested_incomplete_fields(mixed_fit):
    data = xr.DataArray(np.ones((4, 3, 3)), {"y": [2, 1, 0]}, ("time", "y", "x"))
    data[1:, 0, 1], data[:, 2, 2] = np.nan, np.arange(4)
    counts = data.isnull().sum(("y", "x")).variable
    field_mask = xr.Variable("time", [True, True, False, True])
    results = list(
        iter_filled(mixed_fit, data, field_mask=field_mask, missing_counts=counts, random_seed=0)
    )
    assert [index for index, _ in results] == [{"time": slice(1, 2)}, {"time": slice(3, 4)}]
    for index, filled in results:
        assert filled.notnull().all()
        xr.testing.assert_equal(filled.where(data[index].notnull()), data[index])


def test_chunks_are_indexed_in_the_order_of_the_input():
    model = am.autologistic(previous="p", isotropic=True)
    series = model.simulate({"a": -1, "c": 0.2, "p": 1}, (10, 10), steps=6, random_seed=0)
    series = series.assign_coords(time=pd.date_range("2020", periods=6)).astype(float)
    data = series[[3, 0, 5, 2, 1, 4]].rename(time="date")
    data[[0, 3], 4, 4] = np.nan
    counts = data.isnull().sum(("y", "x")).variable
    [(index, filled)] = iter_filled(
        model.fit(series), data, field_mask=counts > 0, missing_counts=counts, random_seed=0
    )
    assert index["date"].tolist() == [3, 0]
    assert filled.notnull().all()
    xr.testing.assert_equal(filled.where(data[index].notnull()), data[index])
