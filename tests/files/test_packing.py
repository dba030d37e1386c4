import numpy as np
import pytest
import xarray as xr

from automodels.files import arrays, packing, read_data

NOISE = np.random.default_rng(0).normal(size=(6, 20, 30))
RAIN = np.maximum(NOISE, 0).round(2)


def read_packed(directory, values, scale, offset, dims=("time", "y", "x"), dtype="i2"):
    fill = np.iinfo(dtype).max
    encoding = {"dtype": dtype, "scale_factor": scale, "add_offset": offset, "_FillValue": fill}
    array = xr.DataArray(values.copy(), dims=("time", "y", "x"), name="v", attrs={"units": "m"})
    array[0, 0, 0] = np.nan
    array.transpose(*dims).to_netcdf(directory / "v.nc", encoding={"v": encoding})
    plain = xr.load_dataarray(directory / "v.nc").transpose("time", "y", "x").values
    return read_data(directory / "v.nc"), plain


@pytest.mark.parametrize(
    ("values", "scale", "offset"),
    [
        (RAIN, 1e-4, 3.2766 + 1e-15),
        (RAIN, 1e-4, 3.27003),
        (RAIN, 1e-4, 3.27005),
        (RAIN, -1e-4, 3.27003),
        (RAIN, np.float32(0.003), np.float32(90.001)),
        (np.maximum(NOISE + 2, 0).round(), 1.0, 100.2),
        (np.where(np.abs(NOISE) < 0.5, 0, NOISE), 1e-3, 0.1234),
    ],
    ids=["rounding", "off the grid", "midway", "negative", "single", "few zeros", "signed"],
)
def test_packed_zeros_are_exact_and_other_values_are_unchanged(tmp_path, values, scale, offset):
    read, plain = read_packed(tmp_path, values, scale, offset)
    assert not (plain == 0).any()
    assert not read.data.variable._in_memory
    assert (read.data.dtype, read.data.attrs) == (plain.dtype, {"units": "m"})
    np.testing.assert_array_equal(read.data, np.where((values == 0) & ~np.isnan(plain), 0, plain))
    assert any("exactly 0" in choice for choice in read.choices)


def test_zeros_survive_lazy_transposing_and_indexing(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_MAX_LOADED_VALUES", 10)
    monkeypatch.setattr(packing, "_BLOCK_VALUES", 10)
    read, _ = read_packed(tmp_path, RAIN, 1e-4, 3.27003, dims=("x", "time", "y"))
    assert not read.data.variable._in_memory
    np.testing.assert_array_equal(read.data[[3, 1], 2:9] == 0, RAIN[[3, 1], 2:9] == 0)
    np.testing.assert_allclose(read.data[1, :, 3], RAIN[1, :, 3], atol=1e-4)


@pytest.mark.parametrize(
    ("mean", "scale", "dtype"), [(2, 0.01, "i2"), (2, 0.5, "i1"), (280, 0.001, "i2")]
)
def test_temperatures_are_unchanged(tmp_path, mean, scale, dtype):
    read, plain = read_packed(tmp_path, mean + 4 * NOISE, scale, mean + 0.123, dtype=dtype)
    np.testing.assert_array_equal(read.data, plain)
    assert not any("exactly 0" in choice for choice in read.choices)
