import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am
from automodels.data import covariates
from automodels.data.dimensions import Dimensions
from automodels.data.seasons import derive_season_angle, list_season_terms
from automodels.exceptions import InputError

FORMULA = "a ~ 1 + cos(season_angle) + C(group)"
GROUPS = {"group": xr.DataArray(["u", "v", "v"], dims="site")}


def make_dimensions(times):
    coords = xr.Coordinates({"time": times})
    return Dimensions(("time",), ("site",), {"time": len(times), "site": 1}, coords)


@pytest.fixture(scope="module")
def fit():
    times = pd.date_range("2000", periods=800)
    noise = 0.1 * np.random.default_rng(0).normal(size=(800, 3))
    values = 5 * np.cos(2 * np.pi * np.arange(800) / 365.25)[:, None] + [0, 2, 2] + noise
    graph = am.OrderedGraph(np.eye(3))
    model = am.AutoModel(am.Normal(), graph, [FORMULA, "b"], beta=0, previous=[["p", 0], [0, 0]])
    return model.fit(xr.DataArray(values, {"time": times}, ("time", "site")), covariates=GROUPS)


@pytest.mark.parametrize(
    ("times", "fraction"),
    [
        (pd.DatetimeIndex(["2001-07-02 12:00"]), 0.5),
        (pd.DatetimeIndex(["2904-07-02"]), 0.5),
        (pd.period_range("2001-01", periods=1, freq="M"), 0),
        (xr.date_range("0001-04-01", periods=1, calendar="360_day", use_cftime=True), 0.25),
    ],
)
def test_angle_is_the_elapsed_fraction_of_the_year(times, fraction):
    assert derive_season_angle(make_dimensions(times)).item() == pytest.approx(2 * np.pi * fraction)


@pytest.mark.parametrize(
    ("frequency", "count", "expected"),
    [("D", 350, 0), ("D", 365, 4), ("MS", 24, 4), ("QS", 40, 2), ("YS", 30, 0)],
)
def test_terms_need_a_year_and_enough_months(frequency, count, expected):
    times = pd.date_range("2001", periods=count, freq=frequency)
    assert len(list_season_terms(make_dimensions(times))) == expected
    assert not list_season_terms(make_dimensions(np.arange(count)))


@pytest.mark.parametrize("months", [[6, 7, 8], [11, 12, 1, 2], range(3, 11)])
def test_terms_of_unobserved_months_stay_within_the_observed_range(months):
    times = pd.date_range("2001", periods=730)
    dimensions, is_observed = make_dimensions(times), times.month.isin(months)
    terms = list_season_terms(dimensions, np.where(is_observed, 1, np.nan)[:, None])
    formulas = {"a": " + ".join(terms)}
    result = covariates.evaluate_formulas(formulas, {}, dimensions, None, None, validate=True)
    # Every linear combination has its maximum at an observed time.
    series = np.hstack(list(result.columns.values())) @ np.random.default_rng(0).normal(
        size=(2, 50)
    )
    assert series.max(axis=0) == pytest.approx(series[is_observed].max(axis=0), abs=0.02)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_simulation_follows_the_season_of_any_dates(fit, calendar):
    times = xr.date_range("2500-07-01", periods=3, calendar=calendar, use_cftime=True)
    drawn = fit.simulate(times=times, random_seed=0)
    assert drawn.indexes["time"].equals(times)
    assert drawn.values == pytest.approx(np.tile([-5, -3, -3], (3, 1)), abs=0.5)


def test_steps_and_forecast_derive_their_dates(fit):
    assert fit.simulate(steps=2).time.dt.day.values.tolist() == [1, 2]
    expected = 5 * np.cos(2 * np.pi * 800 / 365.25) + np.array([0, 2, 2])
    assert fit.forecast(1, draws=1, random_seed=0).values.ravel() == pytest.approx(
        expected, abs=0.5
    )


def test_formula_in_parts_gives_the_same_draws(fit, monkeypatch):
    arguments = {"times": pd.date_range("2030", periods=9), "random_seed": 0}
    expected = fit.simulate(**arguments)
    monkeypatch.setattr(covariates, "_MAX_JOINT_ROWS", 1)
    xr.testing.assert_identical(fit.simulate(**arguments), expected)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"times": []}, "invalid_argument"),
        ({"times": "2030"}, "invalid_argument"),
        ({"times": ["2030-01-02", "2030-01-01"]}, "invalid_argument"),
        ({"times": range(3)}, "missing_covariate"),
        ({"times": pd.date_range("2030", periods=3, freq="h")}, "time_step_mismatch"),
        ({"times": ["2030-01-01"], "steps": 1}, "conflicting_arguments"),
    ],
)
def test_invalid_times_are_rejected(fit, arguments, code):
    with pytest.raises(InputError) as raised:
        fit.simulate(**arguments)
    assert raised.value.code == code
