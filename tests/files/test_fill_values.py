"""Detecting fill values that a file does not declare."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr

from automodels.files import read_data

from .samples import PACKED, make_rain


@pytest.mark.parametrize(
    ("value", "encoding", "stored"),
    [
        (-9999, {}, "-9999"),
        (-999.9, {"dtype": "float32"}, "-999.9"),
        (9.96921e36, {"dtype": "float32"}, "9.969209968386869e+36"),
        (-9999 / 4, PACKED, "-9999"),
    ],
)
def test_error_names_the_stored_fill_value(tmp_path, value, encoding, stored):
    make_rain(value).to_netcdf(tmp_path / "rain.nc", encoding={"rain": encoding})
    with pytest.raises(ValueError, match="undeclared fill value") as raised:
        read_data(tmp_path / "rain.nc")
    assert f"missing={stored}," in str(raised.value)
    result = read_data(tmp_path / "rain.nc", missing=stored)
    np.testing.assert_array_equal(result.data, make_rain(np.nan))


def test_minus_one_is_a_value_in_a_contrast(read):
    assert read("row,col,z\n1,1,-1\n1,2,0\n1,3,1\n").data.values.tolist() == [[-1, 0, 1]]


def test_large_file_is_checked_without_being_loaded(tmp_path):
    archive = xr.DataArray(np.zeros((160, 250, 250), np.int8), dims=("time", "y", "x"), name="rain")
    archive[-1, -1, -1] = -99
    archive.assign_attrs(scale_factor=1.0).to_netcdf(tmp_path / "archive.nc")
    with pytest.raises(ValueError, match="-99"):
        read_data(tmp_path / "archive.nc")
    tracemalloc.start()
    result = read_data(tmp_path / "archive.nc", missing=-99)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.data.nbytes * 0.6
    assert result.data[-1].isnull().sum() == 1


@pytest.mark.parametrize("limits", [{"valid_range": np.int16([0, 30])}, {"valid_max": 30}])
def test_value_outside_the_valid_range_is_rejected(tmp_path, limits):
    path = tmp_path / "rain.nc"
    make_rain(31 / 4).assign_attrs(limits).to_netcdf(path, encoding={"rain": PACKED})
    with pytest.raises(ValueError, match="missing=31"):
        read_data(path)
    np.testing.assert_array_equal(read_data(path, missing=31).data, make_rain(np.nan))
