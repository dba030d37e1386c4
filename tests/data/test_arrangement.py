"""Identifying the site and time dimensions of the input."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am

from .samples import (
    DAYS,
    FIELDS,
    MODEL,
    SERIES,
    SERIES_MODEL,
    VALUES,
)


@pytest.mark.parametrize(
    "dims",
    [("rlat", "rlon", "Time"), ("j", "i", "valid_time"), ("Longitude", "Latitude", "Time")],
)
def test_time_is_never_a_lattice_axis(dims):
    values = VALUES.transpose(2, 1, 0) if dims[0] == "Longitude" else VALUES.transpose(1, 2, 0)
    fields = xr.DataArray(values, {dims[2]: pd.date_range("2020", periods=4)}, dims)
    np.testing.assert_allclose(MODEL.fit(fields).vector, MODEL.fit(VALUES).vector)


def test_axes_are_identified_by_name_or_units():
    fields = FIELDS.assign_coords(x=(FIELDS.x + 340) % 360 - 180).sortby("x")[:, ::-1]
    tables = [field.rename(y="lat", x="lon").T.to_pandas() for field in fields]
    by_units = fields.assign_coords(x=fields.x.assign_attrs(units="degrees_east"))
    for data in (tables, by_units.rename(y="j", x="i").transpose("field", "i", "j")):
        np.testing.assert_allclose(MODEL.fit(data).vector, MODEL.fit(VALUES).vector)


def test_unlabeled_new_data_has_the_direction_of_the_fitted_input():
    descending = FIELDS[:, ::-1]
    fit = MODEL.fit(descending)
    expected = fit.predict()["mean"]
    assert expected.y.equals(descending.y)
    np.testing.assert_allclose(fit.predict(descending.values)["mean"], expected)
    np.testing.assert_allclose(
        fit.predict(descending.values[:, :9])["mean"][:, :8], expected[:, :8]
    )


def test_layers_named_like_the_axes_stay_variables():
    truth = {"a1": 3, "a2": 2, "a3": 0, "a4": -2, "c": -0.1, "h": 0.2}
    truth |= {"b11": 0.6, "b12": 0.5, "b21": -0.4, "b22": 0.4}
    model = am.gamma_gaussian(neighbors=4)
    fields = model.simulate(truth, (30, 20), sweeps=20, random_seed=0)
    assert list(fields.data_vars) == ["x", "y"]
    assert model.fit(fields).impute(draws=2, sweeps=1).y.dims == ("draw", "row", "col")


def test_auxiliary_date_coordinate_determines_the_missing_times():
    series = SERIES.rename(time="Time").assign_coords(XTIME=("Time", DAYS[[0, 1, 2, 6, 7, 8]]))
    assert SERIES_MODEL.fit(series).n_sites == 4 * 144
