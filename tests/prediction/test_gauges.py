"""Prediction and imputation by a generator on scattered sites, against known Gaussian fields."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal
from scipy.spatial.distance import cdist

import automodels as am
from automodels.prediction.matching import match_distribution

SITE_COUNT, FIELD_COUNT = 30, 700
HIDDEN = [0, 1, 2]
LAPSE_RATE = -6


def simulate_network(site_count=SITE_COUNT, field_count=FIELD_COUNT, autocorrelation=0.6):
    """Return a standard Gaussian field in which sites 0 and 1 are close, and its covariance."""
    rng = np.random.default_rng(0)
    points = rng.random((site_count, 2))
    points[1] = points[0] + 0.01
    covariance = 0.95 * np.exp(-cdist(points, points) / 0.5) + 0.05 * np.eye(site_count)
    noise = rng.multivariate_normal(np.zeros(site_count), covariance, field_count + 20)
    gain = np.sqrt(1 - autocorrelation**2)
    values = signal.lfilter([gain], [1, -autocorrelation], noise, axis=0)[20:]
    coords = {
        "time": pd.date_range("2000", periods=field_count),
        "site": [f"s{index}" for index in range(site_count)],
        "x": ("site", points[:, 0]),
        "y": ("site", points[:, 1]),
        "elevation": ("site", rng.random(site_count)),
    }
    return xr.DataArray(values, coords, ("time", "site")), covariance


def hide_values(data, sites=HIDDEN, times=slice(None)):
    result = data.copy()
    result[times, sites] = np.nan
    return result


def make_table(data):
    return data.site.to_dataframe().drop(columns="site")


@pytest.fixture(scope="module")
def rain():
    return (simulate_network()[0] - 0.2).clip(0) ** 2 * 10


@pytest.fixture(scope="module")
def rain_fit(rain):
    return am.fit_generator(hide_values(rain), temporal=True, quiet=True)


@pytest.mark.parametrize("origin", [0, 280])
def test_new_sites_are_nearly_as_accurate_as_kriging_with_the_true_model(origin):
    anomalies, covariance = simulate_network()
    data = anomalies + origin + LAPSE_RATE * anomalies.elevation
    fit = am.fit_generator(data[:, 3:], quiet=True)
    result = fit.predict(coordinates=make_table(data[:, :3]))
    weights = np.linalg.solve(covariance[3:, 3:], covariance[3:, :3])
    best_error = np.std(anomalies.values[:, :3] - anomalies.values[:, 3:] @ weights)
    assert np.sqrt(((result["mean"] - data) ** 2).mean()) < 1.25 * best_error
    lower, _, upper = result.quantiles
    assert 0.8 < ((lower <= data) & (data <= upper)).mean() < 0.97
    assert (result.probability_zero == 0).all()


def test_rain_at_hidden_sites_is_calibrated(rain, rain_fit):
    result, truth = rain_fit.predict().isel(site=HIDDEN), rain[:, HIDDEN]
    is_dry = truth == 0
    assert abs(result.probability_zero.mean() - is_dry.mean()) < 0.04
    assert ((result.probability_zero - is_dry) ** 2).mean() < 0.6 * is_dry.var()
    assert abs((truth > result.quantiles.sel(quantile=0.95)).mean() - 0.05) < 0.025
    assert abs(result["mean"].sum() / truth.sum() - 1) < 0.2


def test_a_hidden_site_an_omitted_site_and_a_new_site_agree(rain, rain_fit):
    expected = rain_fit.predict().isel(site=HIDDEN)
    omitted = rain_fit.predict(rain[:, :2:-1]).isel(site=HIDDEN)
    new = rain_fit.predict(coordinates=make_table(rain[:, HIDDEN]))
    for result in (omitted, new):
        assert list(result.site.values) == ["s0", "s1", "s2"]
        np.testing.assert_allclose(result.quantiles, expected.quantiles)


@pytest.mark.parametrize("site", [0, 5])
def test_a_prediction_ignores_the_value_itself(rain, rain_fit, site):
    changed = rain.copy()
    changed[100, site] = 50
    first, second = (rain_fit.predict(data).probability_zero[100, site] for data in (rain, changed))
    np.testing.assert_allclose(first, second)


def test_a_grid_equals_a_table_of_its_points(rain, rain_fit):
    grid = xr.Dataset(coords={"x": [0.1, 0.5, 0.9], "y": [0.7, 0.2]})
    result = rain_fit.predict(rain[:9], coordinates=grid)
    expected = rain_fit.predict(rain[:9], coordinates=pd.DataFrame({"x": [0.9], "y": [0.2]}))
    assert result["mean"].dims == ("time", "y", "x")
    np.testing.assert_allclose(result["mean"].sel(x=0.9, y=0.2), expected["mean"][:, 0])


def test_a_new_site_at_a_gauge_follows_it(rain, rain_fit):
    result = rain_fit.predict(coordinates=make_table(rain[:, [5]]))
    assert np.corrcoef(result["mean"][:, 0], rain[:, 5])[0, 1] > 0.97


def test_separate_times_are_predicted_like_a_single_time(rain, rain_fit):
    sparse, single = rain_fit.predict(rain[::20]), rain_fit.predict(rain[40])
    np.testing.assert_allclose(sparse.quantiles[:, 2], single.quantiles[:, 0], rtol=0.05)


def test_a_loaded_fit_predicts_the_same(rain, rain_fit, tmp_path):
    am.save(tmp_path / "fit.nc", rain_fit.model, rain_fit)
    table = make_table(rain[:, HIDDEN])
    loaded = am.load(tmp_path / "fit.nc").fit
    xr.testing.assert_allclose(
        loaded.predict(coordinates=table), rain_fit.predict(coordinates=table)
    )


def test_draws_have_the_predicted_marginals_and_depend_on_each_other(rain, rain_fit):
    data = hide_values(rain)
    draws = rain_fit.impute(draws=50, random_seed=0).transpose("draw", "time", "site")
    assert (abs(draws - data).fillna(0) == 0).all()
    hidden, predicted = draws[..., HIDDEN], rain_fit.predict().isel(site=HIDDEN)
    assert abs((hidden == 0).mean() - predicted.probability_zero.mean()) < 0.01
    assert abs(hidden.mean() / predicted["mean"].mean() - 1) < 0.03
    errors = (hidden**0.5 - (hidden**0.5).mean("draw")).values
    assert np.corrcoef(errors[..., 0].ravel(), errors[..., 1].ravel())[0, 1] > 0.3
    assert np.corrcoef(errors[:, 1:].ravel(), errors[:, :-1].ravel())[0, 1] > 0.2


def test_a_filled_record_keeps_the_total_and_the_wet_days_of_its_gauge(rain):
    truth, gap = rain.copy(), slice(350, None)
    truth[:, 0] *= 2
    fit = am.fit_generator(hide_values(truth, [0], gap), temporal=True, quiet=True)
    matched, mean, median = (fit.fill(statistic=name)[gap, 0] for name in (None, "mean", "median"))
    truth = truth[gap, 0]
    # The standard error is 0.1; without the gauge's record the ratio would be 0.5.
    assert abs(matched.sum() / truth.sum() - 1) < 0.25
    assert abs(matched.sum() / mean.sum() - 1) < 0.02
    assert abs((matched > 0).mean() - (truth > 0).mean()) < 0.05
    assert (mean > 0).all()
    assert median.sum() < mean.sum()
    assert (matched - truth).std() < np.std(2 * rain.values[gap, 1] - truth.values)


@pytest.mark.parametrize("threshold", [1.6, np.inf])
def test_a_dry_gauge_is_filled_like_its_record(rain, threshold):
    truth = rain.copy()
    truth[:, 3] = (simulate_network()[0][:, 3] - threshold).clip(0) ** 2 * 10
    data = hide_values(truth[:, :12], [3], slice(300))
    fit = am.fit_generator(data, temporal=True, quiet=True)
    for result in (fit.fill(random_seed=0), fit.impute(draws=3, random_seed=0)):
        gap = result.isel(site=3, time=slice(300))
        # The other gauges have a wet fraction of 0.42 and a mean of 3.6.
        assert (gap > 0).mean() == pytest.approx((truth[:, 3] > 0).mean().item(), abs=0.03)
        assert gap.mean() == pytest.approx(truth[:, 3].mean().item(), abs=0.15)


def test_empty_fields_follow_adjacent_times_and_then_the_climate(rain, rain_fit):
    single = rain_fit.predict(hide_values(rain, slice(None), slice(1, None, 3)))["mean"][1::3]
    assert xr.corr(single, rain) > 0.45
    filled = rain_fit.fill(hide_values(rain, slice(None), slice(50, None)), random_seed=0)
    assert abs((filled == 0).mean() - (rain == 0).mean()) < 0.1
    assert np.corrcoef(filled[:, 0], filled[:, 1])[0, 1] > 0.6
    assert 0.2 < np.corrcoef(filled[1:].values.ravel(), filled[:-1].values.ravel())[0, 1] < 0.7


def test_a_single_field_is_predicted_without_the_target_value():
    rng = np.random.default_rng(0)
    field = simulate_network(200, 1)[0][0].copy(data=rng.normal(size=200).clip(0))
    result = am.fit_generator(field, quiet=True).predict()
    assert result["mean"].dims == ("site",)
    assert ((result.probability_zero - (field == 0)) ** 2).mean() > 0.2


@pytest.mark.parametrize("maximum", [1, 1000])
def test_counts_at_two_sites_stay_counts(maximum):
    counts = np.floor(np.exp(simulate_network(2, 300)[0])).clip(0, maximum)
    fit = am.fit_generator(hide_values(counts, [0], slice(200, None)), temporal=True, quiet=True)
    for result in (fit.fill(), fit.impute(draws=2, random_seed=0), fit.predict().quantiles):
        assert np.isin(result, np.arange(maximum + 1)).all()


def test_a_site_outside_stays_missing(rain):
    outside = rain.site == "s4"
    fit = am.fit_generator(hide_values(rain[:100]), outside=outside, quiet=True)
    for result in (fit.fill(), fit.predict()["mean"]):
        assert (result.isnull() == outside).all()


def test_an_absent_covariate_of_the_formula_is_reported(rain):
    fit = am.fit_generator(rain[:100], formula="elevation", quiet=True)
    with pytest.warns(am.AutoModelsWarning, match="elevation"):
        fit.predict(coordinates=make_table(rain)[["x", "y"]])


@pytest.mark.parametrize(
    ("coordinates", "code"),
    [
        (np.zeros((2, 2)), "invalid_type"),
        (pd.DataFrame({"lon": [0], "lat": [0]}), "missing_positions"),
        (pd.DataFrame({"x": [np.nan], "y": [0]}), "invalid_values"),
        (pd.DataFrame({"x": ["a"], "y": [0]}), "invalid_coordinate"),
        (pd.DataFrame({"x": [], "y": []}), "shape_mismatch"),
        (pd.DataFrame({"x": [0], "y": [0], "elevation": ["high"]}), "invalid_values"),
        (xr.Dataset({"x": ("time", [0]), "y": ("time", [0])}), "duplicate_dimension"),
        (xr.Dataset(coords={"x": np.arange(10**5), "y": np.arange(10**5)}), "size_limit"),
    ],
)
def test_invalid_coordinates_are_rejected(rain_fit, coordinates, code):
    with pytest.raises(am.AutoModelsError) as error:
        rain_fit.predict(coordinates=coordinates)
    assert error.value.code == code


def test_matching_assigns_the_pooled_quantiles_in_the_order_of_the_means():
    draws = np.array([[3.0, 4, 9], [0, 0, 0], [0, 1, 5]])
    np.testing.assert_array_equal(match_distribution(draws, np.zeros(3, int)), [5, 0, 1])


def test_mostly_dry_gauges_with_empty_records_are_filled(data_dir):
    data = xr.load_dataset(data_dir / "rain/openrainer_gauges_8d.nc").rainfall_amount
    data = data[:, 384:576]
    truth = data[::10].dropna("id")
    fit = am.fit_generator(data.where(~data.id.isin(truth.id)), quiet=True)
    filled = fit.fill(random_seed=0)
    assert filled.dims == data.dims
    assert filled.notnull().all()
    assert abs(filled.sel(id=truth.id).sum() / truth.sum() - 1) < 0.2
