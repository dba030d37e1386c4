import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.prediction.streaming import make_times

DAYS = pd.date_range("2001", periods=4, unit="ns")


def make_dimensions(times):
    data = xr.DataArray(np.zeros((4, 3, 3)), {"time": times}, ("time", "y", "x"))
    return prepare_data(am.autologistic(previous=[["p"]]).declaration, data).dimensions


@pytest.mark.parametrize(
    ("times", "period", "expected"),
    [
        (DAYS, (None, None, None), pd.date_range("2001-01-05", periods=4)),
        (DAYS, ("2500", "2500-02", None), pd.date_range("2500", "2500-02-28", unit="s")),
        (DAYS, ("2030-05-01", None, 1), pd.DatetimeIndex(["2030-05-01"])),
        (
            pd.date_range("2001", periods=4, freq="MS"),
            ("2030", "2049", None),
            pd.date_range("2030", "2049-12", freq="MS"),
        ),
        (
            pd.date_range("2001", periods=4, freq="6h", tz="Asia/Tokyo"),
            ("2030-01-01", "2030-01-01", None),
            pd.date_range("2030", periods=4, freq="6h", tz="Asia/Tokyo"),
        ),
        ([0, 5, 10, 15], (None, "31", None), [20, 25, 30]),
    ],
)
def test_times_have_the_step_of_the_data(times, period, expected):
    assert list(make_times(make_dimensions(times), *period).to_index()) == list(expected)


def test_times_have_the_calendar_of_the_data():
    pytest.importorskip("cftime")
    dimensions = make_dimensions(xr.date_range("2001", periods=4, calendar="360_day"))
    assert len(make_times(dimensions, "2030", "2031", None)) == 720


@pytest.mark.parametrize(
    ("period", "message"),
    [
        (("soon", None, None), "start=soon is not a time"),
        (("2030", "2029", None), "before the first time"),
        (("2030", "2031", 5), "steps= does not apply"),
    ],
)
def test_an_invalid_period_raises(period, message):
    with pytest.raises(am.InputError, match=message):
        make_times(make_dimensions(DAYS), *period)
