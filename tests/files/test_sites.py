"""Matching a file's sites to a graph."""

import numpy as np
import pytest
import xarray as xr

from automodels import Graph
from automodels.files import read_data

from .samples import PATH_GAL, RAIN


def test_areas_are_matched_by_id(read):
    result = read("cases,tract\n2,20\n1,10\n3,30\n", gal=PATH_GAL)
    assert result.data.to_series().to_dict() == {10: 1, 30: 3, 20: 2}
    assert result.graph == Graph.from_edges([(10, 30), (30, 20)], labels=[10, 30, 20])
    counted = "3\n2 2\n1 3\n1 1\n2\n3 1\n2\n"
    by_order = read("cases,area\n7,p\n8,q\n9,r\n", gal=counted, id="row-order")
    assert by_order.data.to_series().to_dict() == {1: 7, 2: 8, 3: 9}
    with pytest.raises(ValueError, match="neither the graph's ids nor coordinates"):
        read("cases,area\n7,p\n8,q\n9,r\n", gal=counted)


def test_gauges_become_a_graph(tmp_path):
    positions = {"lon": ("station", [179.0, 170, -179]), "lat": ("station", [0.0, 0, 0])}
    names = ("station", np.array([b"a", b"b", b"c"]), {"cf_role": "timeseries_id"})
    gauges = xr.Dataset({"rain": (("station", "time"), RAIN[0]), "name": names}, positions)
    gauges.to_netcdf(tmp_path / "gauges.nc", engine="scipy")
    result = read_data(tmp_path / "gauges.nc", neighbors=1)
    np.testing.assert_array_equal(result.data, RAIN[0].T)
    assert result.graph == Graph.from_edges([("a", "b"), ("a", "c")])
    graph = Graph.from_edges([("c", "b"), ("b", "a")])
    np.testing.assert_array_equal(
        read_data(tmp_path / "gauges.nc", neighbors=graph).data, RAIN[0, ::-1].T
    )
