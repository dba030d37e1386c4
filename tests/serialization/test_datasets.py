import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dateutil import tz

from automodels.serialization.datasets import decode_dataset, encode_dataset
from automodels.serialization.values import decode_value, encode_value

DAYS = pd.date_range("2020-03-28", periods=3)
LABELS = {
    "integers": np.array([3, 1, 2], np.uint8),
    "single_precision": np.array([0.1, np.nan, -np.inf], np.float32),
    "booleans": [True, False, True],
    "strings": ["a/b", "", "é\0\udc80x"],
    "bytes": [b"a", b"\xff", b""],
    "missing_text": np.array(["clay", np.nan, ""], object),
    "mixed": pd.Index([1, "1", (2, "b")], tupleize_cols=False).to_numpy(),
    "decimals": [Decimal("0.1"), Decimal(2), Decimal(3)],
    "days": DAYS,
    "missing_time": np.array(["2020-01-01T00:00:00.000000001", "NaT", "2021"], "M8[ns]"),
    "named_zone": DAYS.tz_localize("Europe/Paris"),
    "fixed_zone": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=-3.5))),
    "utc": DAYS.tz_localize("UTC"),
    "durations": DAYS - DAYS[0],
    "dates": DAYS.date,
    "periods": pd.period_range("2020", periods=3, freq="Q-NOV"),
    "cftime": xr.date_range("2020-02-29", periods=3, calendar="360_day", use_cftime=True),
    "intervals": pd.interval_range(0, 3),
    "categorical": pd.CategoricalIndex(["b", None, "a"], ["c", "b", "a"], ordered=True),
    "nullable": pd.Index([1, None, 3], "Int64"),
    "custom_frequency": pd.date_range("2020", periods=3, freq=pd.DateOffset(months=1, days=1)),
}
ATTRIBUTES = {
    "units": "days since the flood",
    "scale_factor": 0.1,
    "_FillValue": 1,
    "coordinates": "absent",
    "NAME": "reserved",
    "a/b": [1, "mixed", None],
    "is_calibrated": True,
    "settings": {"region": (1, 2), 3: np.float32(0.1)},
    "large": 2**80,
    "created": datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC),
}


def copy_through_json(value):
    return decode_value(json.loads(json.dumps(encode_value(value))))


def copy_through_netcdf(dataset):
    stored, manifest = encode_dataset(dataset)
    content = bytes(stored.to_netcdf(engine="h5netcdf"))
    undecoded = xr.load_dataset(content, engine="h5netcdf", decode_cf=False)
    default_view = xr.load_dataset(content, engine="h5netcdf")
    return decode_dataset(undecoded, copy_through_json(manifest)), default_view


@pytest.mark.parametrize("kind", LABELS)
def test_values_of_any_dtype_are_restored(kind):
    expected = xr.Dataset({"variable": ("row", LABELS[kind])}, {"axis": ("axis", LABELS[kind])})
    expected.coords["scalar"] = expected["axis"].variable[0]
    actual, _ = copy_through_netcdf(expected)
    xr.testing.assert_identical(actual, expected)
    assert actual.variables.keys() == expected.variables.keys()
    assert all(actual[name].dtype == expected[name].dtype for name in expected.variables)
    pd.testing.assert_index_equal(
        actual.indexes["axis"], expected.indexes["axis"], check_freq=kind != "custom_frequency"
    )


@pytest.mark.parametrize("kind", ["integers", "booleans", "days", "missing_time", "durations"])
def test_other_readers_decode_the_same_values(kind):
    expected = xr.Dataset(coords={"axis": LABELS[kind]})
    xr.testing.assert_equal(copy_through_netcdf(expected)[1], expected)


def test_names_attributes_and_multi_indexes_are_restored():
    values = np.arange(12.0).reshape(2, 3, 2)
    coords = {"run/id": ["b", "a"], "day": DAYS, "m/s": [1, 2]}
    array = xr.DataArray(values, coords, attrs=ATTRIBUTES).stack(member=["run/id", "day"])
    array["m/s"].attrs = array["day"].attrs = ATTRIBUTES
    expected = xr.Dataset({"m_s": array, ("x", 1): array, ".": 1, "": 2}, attrs=ATTRIBUTES)
    actual, _ = copy_through_netcdf(expected)
    xr.testing.assert_identical(actual, expected)
    xr.testing.assert_identical(actual.unstack(), expected.unstack())


def test_a_dateutil_zone_becomes_the_zone_of_that_name():
    actual = copy_through_json(DAYS.tz_localize(tz.gettz("Europe/Paris")))
    pd.testing.assert_index_equal(actual, LABELS["named_zone"], check_freq=False)


def test_an_attribute_of_another_type_becomes_its_text():
    assert copy_through_json({"window": range(3)}) == {"window": "range(0, 3)"}
