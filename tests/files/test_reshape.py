"""Reshaping the rows of a table into a grid or sites."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from automodels import Graph, autonormal
from automodels.data.grid import find_grid_indices

from .samples import STATIONS, WIDE


def test_unlisted_cells_are_outside_and_empty_ones_are_missing(read):
    result = read("row,col,sick,soil\n1,1,Y,clay\n1,2,NA,sand\n2,2,no,\n")
    np.testing.assert_array_equal(result.data, [[1, np.nan], [np.nan, 0]])
    assert result.outside.values.tolist() == [[False, False], [True, False]]
    assert result.covariates["soil"].fillna("").values.tolist() == [["clay", "sand"], ["", ""]]
    assert result.covariates["row"].dims == ("y",)


def test_rounded_coordinates_make_a_grid_and_scattered_ones_a_graph(read):
    cells = [f"{x / 24:.3f},{50 + y / 24:.3f},{x + y}" for y, x in np.ndindex(3, 200)]
    grid = read("lon,lat,rain\n" + "\n".join(cells))
    np.testing.assert_array_equal(grid.data, np.add.outer(range(3), range(200)))
    points = read("x,y,rain\n7.5,1,3\n0,0.2,1\n1.1,0,2\n", neighbors=1)
    assert points.data.values.tolist() == [1, 2, 3]
    assert points.graph == Graph.from_edges([(0, 1), (1, 2)])


@pytest.mark.parametrize("arguments", [{}, {"row": "lat", "column": "lon"}])
@pytest.mark.parametrize(
    ("longitudes", "omitted"),
    [
        ([178, 179, 180, -179, -178], []),
        ([178.5, 179.5, -179.5, -178.5, -177.5], [2]),
        ([357, 358, 359, 0, 1, 2], [1, 4]),
        ([179.5, -179.5], []),
        ([-2, -1, 0, 1, 2, 3], [3]),
        ([-180, -128.6, -77.1, -25.7, 25.7, 77.1, 128.6], []),
        ([-180, -120, -60, 0, 60, 120], []),
    ],
)
def test_longitude_grid_runs_east_across_the_discontinuity(read, longitudes, omitted, arguments):
    values = np.random.default_rng(0).normal(size=(30, len(longitudes))).round(2)
    values[:, omitted] = np.nan
    rows = [f"{longitudes[x]},{y},{values[y, x]}" for y, x in np.argwhere(~np.isnan(values))]
    result = read("lon,lat,z\n" + "\n".join(rows[::-1]), **arguments)
    np.testing.assert_array_equal(result.data, values)
    assert result.data.x.values.tolist() == result.covariates.lon.values.tolist() == longitudes
    # The diagonal interactions differ, so this also fails if the axis is reversed.
    model, params = autonormal(neighbors=8), {"a": 0, "b": 1, "c": [0.1, 0.1, 0.2, -0.1]}
    actual = model.log_pseudolikelihood(result.data, params, outside=result.outside)
    expected = model.log_pseudolikelihood(values, params, outside=np.isnan(values))
    assert actual == pytest.approx(expected)


def test_repeated_cells_gain_a_time_axis(read):
    rows = [f"{2001 - t},1,{x},{10 * t + x},{x / 2},{t + 5}" for t, x in np.ndindex(2, 2)]
    result = read("year,row,col,value,slope,warmth\n" + "\n".join(rows))
    assert result.data.values.tolist() == [[[10, 11]], [[0, 1]]]
    assert result.covariates["slope"].dims == ("y", "x")
    assert result.covariates["warmth"].values.tolist() == [6, 5]


def test_wide_and_long_gauge_tables_agree(read):
    wide = read(WIDE, STATIONS, neighbors=1)
    np.testing.assert_array_equal(wide.data, [[2, 0, 3], [0, 1.5, np.nan]])
    assert wide.graph == Graph.from_edges([("007", "B"), ("B", "C")])
    assert wide.covariates["height"].values.tolist() == [10, 20, 30]
    rows = wide.data.to_series().dropna().sample(frac=1, random_state=0).to_csv()
    long = read(rows, STATIONS, neighbors=1)
    xr.testing.assert_equal(long.data, wide.data)
    assert long.graph == wide.graph
    local = WIDE.replace("2020-01-02", "13.01.2020").replace("2020-01-01", "12.01.2020")
    assert read(local, STATIONS).data["time"][0] == pd.Timestamp("2020-01-12")


@pytest.mark.parametrize(
    ("positions", "expected_indices"),
    [
        (np.degrees(np.arctan(np.sinh(np.linspace(0.2, 1.6, 24)))), range(24)),
        (np.round(np.arange(10) / 3, 1), range(10)),
        ([0, 33, 67, 100], range(4)),
        ([0.5, 1, 2], [0, 1, 3]),
    ],
    ids=["Mercator", "thirds", "rounded_to_integers", "omitted"],
)
def test_tables_and_arrays_have_the_same_grid(read, positions, expected_indices):
    coordinate = xr.DataArray(positions, dims="x", name="x")
    assert find_grid_indices(coordinate).tolist() == list(expected_indices)
    rows = [f"{x},{y},{index}" for y in range(3) for index, x in enumerate(positions)]
    data = read("x,y,z\n" + "\n".join(rows)).data
    assert data.shape == (3, expected_indices[-1] + 1)
    np.testing.assert_array_equal(data[0, list(expected_indices)], range(len(positions)))


@pytest.mark.parametrize("position", [0.15, 1.75, 1.95, 3.2])
def test_mistyped_position_is_rejected_with_its_line(read, position):
    rows = [f"{y},{x / 2},1" for y, x in np.ndindex(3, 7)]
    with pytest.raises(ValueError, match="line 23 .*even spacing"):
        read("\n".join(["row,col,z", *rows, f"1,{position},1"]))
