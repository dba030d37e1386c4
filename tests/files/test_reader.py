from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

from automodels.exceptions import InputError
from automodels.files import read_data


@pytest.mark.parametrize(
    ("name", "variable", "column", "shape"),
    [
        ("besag.endive.txt", None, "disease", (14, 179)),
        ("mercer.wheat.uniformity.txt", "grain", "grain", (20, 25)),
        ("beall.webworms.txt", None, "y", (65, 20)),
    ],
)
def test_field_trials_match_a_pivot(data_dir, name, variable, column, shape):
    path = data_dir / "lattice" / name
    expected = pd.read_table(path, true_values=["Y"], false_values=["N"])
    result = read_data(path, variable)
    assert result.data.shape == shape
    np.testing.assert_array_equal(result.data, expected.pivot(index="row", columns="col")[column])
    np.testing.assert_array_equal(result.covariates["col"], np.arange(shape[1]) + 1)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("test_stageiv_xyt.nc", {"time": 23, "y": 118, "x": 87}),
        ("openmrg_rad_8d.nc", {"time": 2304, "y": 48, "x": 37}),
        ("openrainer_gauges_8d.nc", {"time": 768, "site": 319}),
    ],
)
def test_rain_files_match_xarray(data_dir, name, sizes):
    result = read_data(data_dir / "rain" / name)
    assert list(result.data.sizes.items()) == list(sizes.items())
    with xr.open_dataset(data_dir / "rain" / name) as dataset:
        np.testing.assert_array_equal(result.data, dataset[result.data.name].transpose("time", ...))
        np.testing.assert_array_equal(result.covariates["lon"], dataset["lon"])
    assert (result.graph is None) == ("site" not in sizes)


def test_new_york_rows_are_checked_against_the_neighbor_file(data_dir, tmp_path):
    path, gal = data_dir / "lattice/nydata.csv", data_dir / "lattice/NY_nb.gal"
    table = pd.read_csv(path)
    result = read_data(path, "Z", neighbors=gal)
    assert (result.graph.n_sites, result.graph.n_edges) == (281, 761)
    np.testing.assert_allclose(result.data, table["Z"], rtol=1e-14)
    assert "0 to 280, count the rows" in result.choices[0]
    swapped = table.iloc[[200, *range(1, 200), 0, *range(201, 281)]]
    for other in (
        table.sample(frac=1, random_state=0),
        table.sort_values("X"),
        table[::-1],
        swapped,
    ):
        for index in (False, True):
            other.reset_index(drop=True).to_csv(tmp_path / "other.csv", index=index)
            with pytest.raises(ValueError, match="not in the graph's order"):
                read_data(tmp_path / "other.csv", "Z", neighbors=gal)
    swapped.to_csv(tmp_path / "other.csv")
    xr.testing.assert_allclose(
        read_data(tmp_path / "other.csv", "Z", neighbors=gal).data, result.data
    )


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.arange(6.0).reshape(2, 3)
    np.save("array.npy", values)
    xr.DataArray(values, dims=("y", "x"), name="z").to_netcdf("grid.nc")
    xr.DataArray(values, dims=("time", "station"), name="z").to_netcdf("series.nc")
    Image.fromarray(values.astype(np.uint8)).save("image.png")
    Path("table.csv").write_text("id,row,col,z\n0,1,1,5\n")
    Path("sites.csv").write_text("id;x;y\n0;1,234;0\n1;2,345;0\n2;4,567;0\n")


@pytest.mark.usefixtures("directory")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"decimal": ","}) for name in ("array.npy", "grid.nc", "image.png")),
        *((name, {"missing": ["-1", "NA"]}) for name in ("array.npy", "grid.nc", "image.png")),
        ("image.png", {"coordinates": "sites.csv"}),
        ("image.png", {"id": "x"}),
        ("image.png", {"neighbors": "areas.gal"}),
        ("series.nc", {"row": "station"}),
        ("series.nc", {"column": "station"}),
        ("table.csv", {"column": "col", "coordinates": "sites.csv"}),
    ],
)
def test_inapplicable_option_is_rejected_by_name(name, options):
    option = next(iter(options))
    with pytest.raises(InputError, match=f"{option}= does not apply") as raised:
        read_data(name, **options)
    assert (raised.value.code, raised.value.fields) == ("inapplicable_option", {"option": option})


@pytest.mark.usefixtures("directory")
def test_decimal_applies_to_the_coordinate_table_of_an_array():
    result = read_data("array.npy", coordinates="sites.csv", decimal=",", neighbors=1)
    assert result.covariates.x.values.tolist() == [1.234, 2.345, 4.567]
