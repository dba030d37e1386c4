"""The coordinates of a lattice determine which sites are adjacent."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am
from automodels.cli import run

from .samples import (
    FIELDS,
    GRID,
    MODEL,
    VALUES,
)


@pytest.mark.parametrize("x", [np.arange(36), np.round(np.arange(36) / 3, 1)])
def test_omitted_columns_are_unobserved(x):
    fields, omitted = FIELDS.assign_coords(x=x), [5, 6, 20]
    model = am.autologistic(formula="slope", neighbors=8)
    slope = fields[0] + np.random.default_rng(1).normal(size=(24, 36))
    partial = fields.drop_isel(x=omitted)
    expected = model.fit(partial.reindex_like(fields), covariates={"slope": slope})
    for covariate in (slope, slope.drop_isel(x=omitted), slope.drop_isel(x=omitted).values):
        fit = model.fit(partial, covariates={"slope": covariate})
        pd.testing.assert_frame_equal(fit.summary(), expected.summary())
    xr.testing.assert_identical(fit.fill(), partial)


@pytest.mark.parametrize(
    "y",
    [
        np.degrees(np.arctan(np.sinh(np.linspace(0.2, 1.6, 24)))),
        np.degrees(np.arcsin(np.polynomial.legendre.leggauss(24)[0])),
        np.float32(5e6 + 30 * np.arange(24)),
        list("ABCDEFGHIJKLMNOPQRSTUVWX"),
    ],
    ids=["Mercator", "Gaussian", "float32", "letters"],
)
def test_successive_rows_of_a_stretched_grid_are_adjacent(y):
    np.testing.assert_allclose(
        MODEL.fit(FIELDS.assign_coords(y=y)).vector, MODEL.fit(VALUES).vector
    )


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.cumsum([1, 1.5] * 18), "'x' is unevenly spaced.*not a multiple"),
        (np.r_[:35, 10**9], "'x' is unevenly spaced.*from 34 to 1000000000"),
        (np.r_[:35, 34], "'x' has duplicate labels"),
        (np.r_[:35, np.nan], "'x' has a label that is not finite"),
    ],
)
def test_irregular_coordinates_are_rejected(x, message):
    with pytest.raises(ValueError, match=message):
        MODEL.fit(FIELDS.assign_coords(x=x))


def test_shuffled_axis_is_rejected():
    rng = np.random.default_rng(2)
    with pytest.raises(ValueError, match="'x' is not in order"):
        am.autologistic().fit(GRID.isel(x=rng.permutation(20)))


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("first", "origin"), [(160, -180), (-20, 0)])
def test_longitudes_continue_across_the_discontinuity(first, origin, is_sorted):
    longitudes = first + np.arange(36) * 1.0
    fields = FIELDS.rename(y="lat", x="lon").assign_coords(lon=longitudes)
    slope = fields[0] + np.random.default_rng(1).normal(size=(24, 36))
    model = am.autologistic(formula="slope", neighbors=8)
    expected = model.fit(fields, covariates={"slope": slope})
    wrapped = fields.assign_coords(lon=(longitudes - origin) % 360 + origin)
    wrapped = wrapped.sortby("lon") if is_sorted else wrapped
    fit = model.fit(wrapped, covariates={"slope": slope})
    pd.testing.assert_frame_equal(fit.summary(), expected.summary())
    xr.testing.assert_identical(fit.fill(), wrapped)


@pytest.mark.parametrize("first", [160, -20])
def test_longitudes_of_a_file_stay_circular(first, tmp_path):
    fields = FIELDS.rename(field="time", y="lat", x="lon").rename("rain")
    origin = -180 if first > 0 else 0
    wrapped = fields.assign_coords(lon=(fields.lon + first - origin) % 360 + origin).sortby("lon")
    wrapped.to_netcdf(tmp_path / "rain.nc", engine="h5netcdf")
    fit = MODEL.fit(am.read_data(tmp_path / "rain.nc").data)
    np.testing.assert_allclose(fit.vector, MODEL.fit(VALUES).vector)


def test_new_data_with_text_labels_is_matched_to_the_fit():
    fields = FIELDS.assign_coords(y=list("ABCDEFGHIJKLMNOPQRSTUVWX"))
    fit = MODEL.fit(fields)
    xr.testing.assert_allclose(fit.predict(fields[:, ::-1]), fit.predict().isel(y=np.s_[::-1]))


@pytest.mark.parametrize("pattern", ["{}", "C{}", "column-{}"])
def test_numbered_text_labels_are_positions(pattern):
    field = FIELDS[0].drop_isel(x=[5, 20])
    table = field.to_pandas().rename(columns=pattern.format)
    expected = MODEL.fit(field).summary()
    for data in (table, table.iloc[:, ::-1], table.sort_index(axis=1), table.stack()):
        pd.testing.assert_frame_equal(MODEL.fit(data).summary(), expected)
    np.testing.assert_array_equal(MODEL.fit(table).fill(), field)


def test_fill_command_does_not_count_omitted_rows(tmp_path, capsys):
    data = FIELDS[0].where(FIELDS[0].y + 100 * FIELDS.x != 505).drop_isel(y=12)[::-1].rename("sick")
    data.to_netcdf(tmp_path / "in.nc", engine="h5netcdf")
    assert run(["fill", str(tmp_path / "in.nc"), "--out", str(tmp_path / "out.nc")]) == 0
    assert "with 1 of 1 missing values filled" in " ".join(capsys.readouterr().out.split())
    filled = xr.load_dataset(tmp_path / "out.nc").sick
    assert filled.notnull().all()
    xr.testing.assert_equal(filled.where(data.notnull()), data)
