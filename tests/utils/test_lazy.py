import xarray as xr

from automodels.utils.lazy import is_loaded


def test_a_file_variable_is_loaded_only_after_load(tmp_path):
    xr.DataArray([1.0, 2.0]).to_netcdf(tmp_path / "values.nc")
    with xr.open_dataarray(tmp_path / "values.nc") as array:
        assert [is_loaded(array), is_loaded(array.variable)] == [False, False]
        assert is_loaded(array.load())
