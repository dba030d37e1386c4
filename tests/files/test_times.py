"""Times in one or several columns of a table."""

import numpy as np
import pandas as pd
import pytest

from .samples import STATIONS

HOURS = pd.date_range("2019-12-31 20:00", periods=8, freq="h")
DAYS = pd.date_range("2019-12-28", periods=8)


def test_dates_without_dashes_keep_their_spacing(read):
    times = read("date,007,B,C\n20200131,0,1,0\n20200201,2,0,3\n", STATIONS).data["time"]
    assert times.diff("time")[0] == pd.Timedelta(days=1)


@pytest.mark.parametrize("table_form", ["wide", "long"])
@pytest.mark.parametrize(
    ("header", "date_format", "times"),
    [
        ("Year,Month,Day", "%Y,%m,%d", DAYS),
        ("year,day", "%Y,%j", DAYS),
        ("year,month", "%Y,%m", pd.date_range("2019-09", periods=8, freq="MS")),
        ("year,month,day,hour", "%Y,%m,%d,%H", HOURS),
        ("date,time", "%d.%m.%Y,%H:%M", HOURS),
        ("date,hour", "%Y%m%d,%H", HOURS),
    ],
)
def test_time_in_several_columns_keeps_its_order(read, table_form, header, date_format, times):
    stamps = list(enumerate(times.strftime(date_format)))[::-1]
    lines = [f"{header},007,B,C", *(f"{stamp},{n},0,0" for n, stamp in stamps)]
    if table_form == "long":
        rows = (f"{stamp},{id},{n}" for n, stamp in stamps for id in ("007", "B", "C"))
        lines = [f"{header},id,rain", *rows]
    data = read("\n".join(lines), STATIONS).data
    np.testing.assert_array_equal(data.time, times)
    np.testing.assert_array_equal(data.sel(site="007"), range(8))


def test_daily_gauges_read_at_different_hours_form_one_field(read):
    hours = {"007": 7, "B": 8, "C": 9}
    rows = [f"2020-01-0{day},{hour},{id},1.5" for day in (1, 2) for id, hour in hours.items()]
    data = read("\n".join(["date,hour,id,rain", *rows]), STATIONS, variable="rain").data
    assert data.shape == (2, 3)


def test_weeks_are_numbered_across_years(read):
    text = "year,week,007,B,C\n2021,1,2,0,0\n2020,52,0,0,0\n2020,53,1,0,0\n2021,3,3,0,0\n"
    data = read(text, STATIONS).data
    assert data.time.values.tolist() == [52, 53, 54, 56]
    assert data.sel(site="007").values.tolist() == [0, 1, 2, 3]
