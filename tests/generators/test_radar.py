"""Generators of series of maps, and their forecasts, on moving synthetic rain."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less
from scipy import ndimage

import automodels as am
from automodels.exceptions import InputError
from automodels.generators import series
from automodels.generators.selection import Request

VELOCITY = (1, -2)


def make_rain(length, side, seed):
    """Return a thresholded Gaussian autoregression that moves at `VELOCITY`."""
    noise = np.random.default_rng(seed).normal(size=(length, 2 * side, 2 * side))
    fields = ndimage.gaussian_filter(noise, 2, mode="wrap", axes=(1, 2))
    fields /= fields.std()
    for time in range(1, length):
        fields[time] = 0.97 * np.roll(fields[time - 1], VELOCITY, (0, 1)) + 0.243 * fields[time]
    times = pd.date_range("2020", periods=length, freq="10min")
    amounts = np.maximum(fields[:, :side, :side] - 0.3, 0) ** 2
    return xr.DataArray(amounts, {"time": times}, ("time", "y", "x"))


@pytest.fixture(scope="module")
def fit():
    return am.fit_generator(make_rain(50, 32, 0), temporal=True, quiet=True)


@pytest.fixture(scope="module")
def rain():
    return make_rain(6, 32, 1)


def test_forecast_beats_exact_advection(fit, rain):
    assert_allclose(fit.model.graph.velocity, VELOCITY, atol=0.1)
    forecast = fit.forecast(3, data=rain[:3], draws=40, random_seed=0)
    assert_array_equal(forecast.time, rain.time[3:])
    advected = np.roll(rain[2].values, 3 * np.array(VELOCITY), (0, 1))
    # Only these sites have their upstream point in the field.
    inner = np.s_[3:, :-6]
    members, observed = forecast.values[:, -1, *inner], rain.values[-1, *inner]
    crps = abs(members - observed).mean() - abs(members[:20] - members[20:]).mean() / 2
    assert crps < 0.85 * abs(advected[inner] - observed).mean()
    assert members.mean() == pytest.approx(observed.mean(), rel=0.3)


def compute_batch_means(values):
    """Return the wet fraction and the mean (2, batches) of batches of 50 fields."""
    batches = values.reshape(-1, 50 * values[0].size)
    return np.array([(batches > 0).mean(axis=1), batches.mean(axis=1)])


@pytest.fixture(scope="module")
def simulated(fit):
    return fit.simulate(steps=1000, random_seed=0).values


def test_long_simulation_has_the_climate_of_the_data(simulated):
    means, expected = map(compute_batch_means, (simulated, make_rain(50, 32, 0).values))
    # The calibration's own simulation is as long as this one, which doubles the variance.
    standard_errors = np.sqrt(2 * means.var(axis=1, ddof=1) / means.shape[1])
    assert_array_less(abs(means.mean(axis=1) - expected[:, 0]), 3 * standard_errors)


def test_long_simulation_keeps_the_velocity(simulated):
    correlations = {
        shift: np.mean(simulated[-100:] * np.roll(simulated[-101:-1], shift, (1, 2)))
        for shift in product(range(-3, 4), repeat=2)
    }
    assert max(correlations, key=correlations.get) == VELOCITY


def test_forecast_follows_a_history_above_the_fitted_range():
    anomalies = np.random.default_rng(0).normal(size=(12, 16, 16)).cumsum(axis=0)
    fit = am.fit_generator(anomalies, temporal=True, quiet=True)
    history = anomalies[-3:] + 3 * anomalies.max()
    forecast = fit.forecast(1, data=history, draws=10, random_seed=0)
    # Under the fitted limit, the history would act like values within the range of the data.
    assert anomalies.max() < forecast.mean() < history.max()
    history[-1] = np.nan
    assert anomalies.max() < fit.impute(history, draws=4, random_seed=0)[:, -1].mean()


def test_fit_accepts_a_further_batch_dimension():
    members = xr.concat([make_rain(8, 16, seed) for seed in (0, 1)], "member")
    members[0, 3, 4, 4] = np.nan
    fit = am.fit_generator(members, temporal=True, quiet=True)
    assert fit.forecast(2, draws=3, random_seed=0).shape == (3, 2, 2, 16, 16)
    assert fit.fill().notnull().all()


@pytest.mark.parametrize(
    "modify_history",
    [
        lambda rain: 0 * rain,
        lambda rain: 0 * rain + 1,
        lambda rain: 1e6 * rain,
        lambda rain: rain[-1:],
        lambda rain: rain.where(rain.x > 20),
        lambda rain: rain.where(rain.time < rain.time[-2]),
        lambda rain: np.nan * rain,
        lambda rain: rain[[0, 1, 2, 5]],
        lambda rain: rain.values,
    ],
)
def test_unusual_history_gives_a_forecast(fit, rain, modify_history):
    history = modify_history(rain)
    forecast = fit.forecast(2, data=history, draws=3, random_seed=0)
    assert forecast.shape == (3, 2, 32, 32)
    assert (
        0 <= forecast.min(skipna=False) <= forecast.max() < 10 * np.nanmax(np.append(history, 100))
    )


def test_saved_fit_gives_the_same_forecast(fit, rain, tmp_path):
    am.save(tmp_path / "fit.nc", fit.model, fit)
    forecasts = [
        each_fit.forecast(2, data=rain, draws=2, random_seed=0)
        for each_fit in (fit, am.load(tmp_path / "fit.nc").fit)
    ]
    assert_array_equal(*forecasts)


def test_single_field_is_too_little(rain):
    with pytest.raises(InputError) as caught:
        am.fit_generator(rain[:1], temporal=True)
    assert caught.value.code == "insufficient_data"


@pytest.mark.parametrize("max_field_sites", [1 << 18, 100])
def test_windows_keep_values_and_covariates_aligned(monkeypatch, max_field_sites):
    monkeypatch.setattr(series, "MAX_SERIES_SITES", 5000)
    monkeypatch.setattr(series, "MAX_FIELD_SITES", max_field_sites)
    monkeypatch.setattr(series, "_SQUARE_SIDE", 5)
    shape, dims = (2, 100, 12, 11), ("series", "time", "y", "x")
    indices = xr.DataArray(np.arange(np.prod(shape), dtype=float).reshape(shape), dims=dims)
    model = am.AutoModel(am.Normal(), am.AdvectedLattice(), ["a ~ u", "b"], 0)
    model = model.replace(previous=[["p", 0], [0, 0]])
    request = Request(indices, None, True, None, {"u": indices}, None)
    data = request.bind_model(request.read_data(model.graph), model)
    windows = series.list_windows(data)
    values, joined = series.load_windows(data, windows), series.join_windows(data, windows)
    assert values.size <= 5000
    assert_array_equal(joined.covariate_columns[0], values)
    times = np.flatnonzero(joined.likelihood_mask)
    assert len(times) >= len(values) / 2
    assert_array_equal(values[times] - values[times - 1], 12 * 11)
    assert joined.dimensions.consecutive_mask[times].all()
