from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from automodels.cli import run


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows, columns = np.indices((16, 18)).reshape(2, -1)
    labels = np.where(rng.random(288) < 0.03, np.nan, rng.integers(2, size=288))
    covariates = {name: rng.normal(size=288) for name in ("m/s", "m_s", "sick_well", ".")}
    table = pd.DataFrame({"row": rows, "col": columns, "sick/well": labels, **covariates})
    table.to_csv("in.csv", index=False)
    return table


def test_names_with_a_slash_stay_distinct_variables_of_the_root_group(table):
    assert run(["fill", "in.csv", "--variable", "sick/well", "--out", "out.nc"]) == 0
    tree = xr.load_datatree("out.nc", engine="h5netcdf")
    assert tree.groups == ("/",)
    by_input_name = {
        variable.attrs.get("name_in_input", variable.attrs.get("original_name", name)): variable
        for name, variable in tree.data_vars.items()
    }
    is_observed = table["sick/well"].notna()
    for name in table.columns[2:]:
        actual = by_input_name[name].values.ravel()[is_observed]
        np.testing.assert_allclose(actual, table[name][is_observed])
    np.testing.assert_array_equal(tree["sick_well_was_missing"].values.ravel(), ~is_observed)


@pytest.mark.parametrize(
    "arguments",
    [("simulate", "--shape", "40x40"), ("fill", "in.csv", "--variable", "sick/well")],
    ids=lambda arguments: arguments[0],
)
def test_a_failed_write_is_reported_and_keeps_the_previous_output(
    table, capsys, limit_file_size, arguments
):
    assert run([*arguments, "--out", "out.nc"]) == 0
    expected = Path("out.nc").read_bytes()
    for size in np.linspace(100, len(expected) - 100, 4, dtype=int):
        with limit_file_size(size):
            assert run([*arguments, "--out", "out.nc"]) == 1
        assert capsys.readouterr().err == f"error: {Path('out.nc').resolve()}: File too large\n"
        assert Path("out.nc").read_bytes() == expected
        assert {path.name for path in Path().iterdir()} == {"in.csv", "out.nc"}
