import os

import numpy as np
import pytest
import xarray as xr

import automodels as am
from automodels.files.writers import stage_files

DIMS = ("time", "lat", "lon")
SICK = xr.DataArray(np.random.default_rng(0).integers(2, size=(6, 10, 12)) * 1.0, dims=DIMS)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("dims", [DIMS, DIMS[1:], ()])
@pytest.mark.parametrize("name", ["mean", "quantile"])
def test_an_input_variable_named_like_a_result_is_renamed(name, dims):
    variable = xr.Variable(
        dims, np.full([SICK.sizes[dim] for dim in dims], 280, "i2"), {"units": "K"}
    )
    xr.Dataset({"sick": SICK, name: variable, f"{name}_input": 1}).to_netcdf("in.nc")
    am.workflows.predict_file("in.nc", "out.nc", variable="sick")
    out = xr.load_dataset("out.nc")
    assert ((out["mean"] > 0) & (out["mean"] < 1)).all()
    assert out["mean"].attrs == {"long_name": "predictive mean"}
    assert out["quantile"].values.tolist() == [0.05, 0.5, 0.95]
    assert out[f"{name}_input"] == 1
    renamed = out[f"{name}_input_input"]
    assert renamed.variable.equals(variable)
    assert renamed.attrs == {"units": "K", "name_in_input": name}


@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_a_forecast_keeps_the_calendar(calendar):
    attrs = {"units": "days since 2000-01-01", "calendar": calendar}
    SICK.assign_coords(time=("time", np.arange(54, 60), attrs)).rename("sick").to_netcdf("in.nc")
    am.workflows.forecast_file("in.nc", "out.nc", steps=2, draws=4)
    time = xr.load_dataset("out.nc", decode_times=False)["time"]
    assert time.attrs["calendar"] == calendar
    # Where cftime is installed, the times are decoded and counted from the first.
    start = {"noleap": "2000-03-02", "360_day": "2000-03-01"}[calendar]
    assert (time.attrs["units"][:21], time.values.tolist()) in [
        (attrs["units"], [60, 61]),
        (f"days since {start}", [0, 1]),
    ]


def test_only_the_named_outputs_are_replaced(tmp_path):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    with stage_files(out, ["a"]) as staging_path:
        (staging_path / "a").write_text("old")
    elsewhere.mkdir()
    assert out.stat().st_mode == elsewhere.stat().st_mode
    (out / "notes").write_text("mine")
    (elsewhere / "b").write_text("linked")
    (out / "b").symlink_to(elsewhere / "b")
    with stage_files(out, ["a", "b"]) as staging_path:
        for name in "ab":
            (staging_path / name).write_text("new")
    written = {name: (out / name).read_text() for name in os.listdir(out)}
    assert written == {"a": "new", "b": "new", "notes": "mine"}
    assert (elsewhere / "b").read_text() == "linked"
