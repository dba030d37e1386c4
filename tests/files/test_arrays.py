"""Reading NetCDF and .npy files."""

import numpy as np
import pytest
import xarray as xr
from PIL import Image

from automodels.files import read_data

from .samples import PACKED, RAIN, make_rain


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize("order", [("time", "lat", "lon"), ("lon", "time", "lat")])
def test_packed_grids_in_any_order(tmp_path, engine, order):
    rain = make_rain(np.nan)
    dataset = xr.Dataset({"rain": rain, "height": rain.isel(time=1, drop=True), "crs": 0})
    stored = dataset.transpose(*order).isel(time=[1, 0]).expand_dims("level")
    stored["height"] = stored["height"].squeeze("level")
    stored.to_netcdf(tmp_path / "rain.nc", engine=engine, encoding={"rain": PACKED})
    result = read_data(tmp_path / "rain.nc")
    assert result.data.dims == ("time", "y", "x")
    np.testing.assert_array_equal(result.data, rain)
    np.testing.assert_array_equal(result.covariates["height"], RAIN[1])
    assert result.covariates["lat"].values.tolist() == [5, 4, 3]


def test_npy_file_is_read_as_a_lattice(tmp_path):
    np.save(tmp_path / "rain.npy", RAIN)
    result = read_data(tmp_path / "rain.npy", missing=0)
    assert result.data.dims == ("time", "y", "x")
    np.testing.assert_array_equal(result.data, np.where(RAIN == 0, np.nan, RAIN))
    np.save(tmp_path / "flags.npy", RAIN[0] > 1)
    np.testing.assert_array_equal(read_data(tmp_path / "flags.npy").data, RAIN[0] > 1)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("three.nc", lambda path: make_rain(0).to_netcdf(path, engine="scipy")),
        ("four.nc", lambda path: make_rain(0).to_netcdf(path)),
        ("array.npy", lambda path: np.save(path, RAIN)),
        ("image.bmp", lambda path: Image.new("L", (50, 50)).save(path)),
    ],
)
@pytest.mark.parametrize("fraction", [0, 0.2, 0.9])
def test_truncated_file_is_rejected(tmp_path, name, write, fraction):
    path = tmp_path / name
    write(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{name} is not a complete"):
        read_data(path)


def test_pickled_ambiguous_or_duplicated_data_is_rejected(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([[{}]]))
    with pytest.raises(ValueError, match="file of numbers"):
        read_data(tmp_path / "pickled.npy")
    xr.Dataset({"rain": make_rain(0), "snow": make_rain(1)}).to_netcdf(tmp_path / "two.nc")
    with pytest.raises(ValueError, match="one of 'rain', 'snow'"):
        read_data(tmp_path / "two.nc")
    make_rain(0).isel(time=[0, 0]).to_netcdf(tmp_path / "again.nc")
    with pytest.raises(ValueError, match="duplicates of the time 2020-01-01"):
        read_data(tmp_path / "again.nc")
