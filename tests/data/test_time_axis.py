"""The step of a time coordinate of any dtype, and its extension in a forecast."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am

from .samples import (
    DAYS,
    SERIES,
    SERIES_MODEL,
    SICK,
)

TIMES = {
    "daylight saving, daily": DAYS.tz_localize("Europe/Paris"),
    "daylight saving, hourly": pd.date_range("2021-03-27 19:00", None, 9, "h", tz="Europe/Paris"),
    "month starts with a zone": pd.date_range("2021", None, 9, "MS", tz="Europe/Paris"),
    "monthly periods": pd.period_range("2020-09", periods=9, freq="M"),
    "quarterly periods": pd.period_range("2020Q3", periods=9, freq="Q"),
    "mid-month": pd.date_range("2020", periods=9, freq="MS") + pd.Timedelta(days=14),
    "years": pd.date_range("2020", periods=9, freq="YS"),
    "360-day calendar": xr.date_range("2021-02-23", periods=9, calendar="360_day"),
    "dates": pd.Index(DAYS.date),
    "durations": DAYS - DAYS[0],
}


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_forecast_extends_the_time_coordinate(times):
    fit = SERIES_MODEL.fit(SERIES.assign_coords(time=times[:6]))
    assert fit.n_sites == 5 * 144
    assert fit.forecast(3, draws=1).indexes["time"].tolist() == times[6:].tolist()


@pytest.mark.parametrize(("frequency", "known_count"), [("D", 6), ("MS", 6), ("6h", 2)])
def test_forecast_extends_a_cftime_calendar(frequency, known_count):
    rng = np.random.default_rng(2)
    pytest.importorskip("cftime")
    times = xr.date_range("2000-02-27", periods=known_count + 2, freq=frequency, calendar="noleap")
    fit = am.rainfall(time="past").fit(SICK * rng.gamma(2, size=SICK.shape))
    data = SICK[:known_count].drop_vars("time").assign_coords(time=times[:known_count])
    assert fit.forecast(2, data=data, draws=1, sweeps=2).indexes["time"].equals(times[known_count:])


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2020", "02/02/2020", *(f"0{day}/03/2020" for day in range(1, 5))], "ISO 8601"),
        (["Jan", "Feb", "Mar", "Jul", "Aug", "Sep"], "ISO 8601"),
        (DAYS[:5].insert(2, pd.NaT), "index 2 is missing"),
        (DAYS[[0, 1, 1, 2, 3, 4]].to_period("D"), "2021-03-23 occurs twice"),
    ],
)
def test_times_without_a_known_spacing_are_rejected(times, message):
    with pytest.raises(ValueError, match=message):
        SERIES_MODEL.fit(SERIES.assign_coords(time=times))


def test_step_is_inferred_from_sparse_times():
    months = pd.period_range("2020-01", periods=12, freq="M")[[0, 1, 4, 7, 8, 11]]
    fit = SERIES_MODEL.fit(SERIES.assign_coords(time=months))
    assert fit.predict()["mean"].notnull().all(["y", "x"]).values.nonzero()[0].tolist() == [1, 4]
