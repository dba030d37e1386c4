"""The data container: its copies, slices and replacements."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am
from automodels.data.model_data import prepare_data

from .samples import (
    FIELD,
    FIELDS,
    U,
    V,
)


def test_misspelled_covariate_is_rejected_if_a_fitted_one_would_be_reused():
    rng = np.random.default_rng(2)
    model = am.autologistic(formula="u + v", previous=[["p"]])
    series = rng.random((4, 30, 30)) < 0.5
    fit = model.fit(series, covariates={"u": U, "v": V})
    for method in (fit.predict, fit.fill, fit.impute, fit.forecast, fit.simulate):
        with pytest.raises(ValueError, match=r"\['V'\] are not among the model's"):
            method(covariates={"u": U, "V": V + 1})
    xr.testing.assert_allclose(fit.predict(covariates={"u": U, "v": V, "w": V}), fit.predict())


@pytest.mark.parametrize("is_lazy", [False, True])
def test_fit_shares_no_memory_with_the_caller(is_lazy, tmp_path):
    arrays = xr.Dataset({"z": (("y", "x"), FIELD * 1.0), "u": (("y", "x"), U * 1.0)})
    arrays = arrays.assign_coords(v=(("y", "x"), V * 1.0))
    arrays.to_netcdf(tmp_path / "arrays.nc", engine="h5netcdf")
    with xr.open_dataset(tmp_path / "arrays.nc", engine="h5netcdf") as lazy:
        arrays, outside = lazy if is_lazy else arrays, U < 5
        fit = am.autologistic(formula="u + v").fit(arrays.z, covariates=arrays, outside=outside)
        summary, predictions = fit.summary(), fit.predict(covariates={}).copy(deep=True)
        arrays.load()
        exposed = [fit.vector, fit.params.c.values, fit.covariance.values, fit.n_sites.values]
        for array in [arrays.z.values, arrays.u.values, arrays.v.values, outside, *exposed]:
            array[...] = 0
        pd.testing.assert_frame_equal(fit.summary(), summary)
        xr.testing.assert_identical(fit.predict(covariates={}), predictions)
        assert fit.params.c.values.tolist() == summary.estimate[-2:].tolist()
        assert fit.n_sites == np.count_nonzero(U >= 5)


def test_only_a_read_only_array_is_stored_without_a_copy():
    array = FIELD * 1.0
    view = array.view()
    for read_only, is_shared in [(view, False), (array, True)]:
        read_only.flags.writeable = False
        (kept,) = am.autologistic().fit(read_only).model_data.variables
        assert np.shares_memory(kept.values, array) == is_shared


def test_selection_equals_the_preparation_of_sliced_arrays():
    declaration, rows = am.autologistic(formula="u").declaration, slice(4, 19)
    values = np.stack([FIELD, ~FIELD, FIELD])
    data = prepare_data(declaration, values, covariates={"u": U}, outside=V < 20)
    selected = data.with_likelihood_mask(U > 9).select_slices({"field": slice(1, 3), "y": rows})
    expected = prepare_data(
        declaration, values[1:, rows], covariates={"u": U[rows]}, outside=V[rows] < 20
    )
    assert selected.dimensions.shape == (2, 15, 30)
    np.testing.assert_array_equal(selected.load_values(), expected.load_values())
    np.testing.assert_array_equal(selected.covariate_columns, expected.covariate_columns)
    np.testing.assert_array_equal(selected.likelihood_mask[0], U[rows] > 9)


def test_replaced_values_are_broadcast_and_masked():
    data = prepare_data(am.autologistic().declaration, [FIELD, FIELD], outside=V < 20)
    expected = np.broadcast_to(np.where(V < 20, np.nan, ~FIELD), (1, 2, 30, 30))
    np.testing.assert_array_equal(data.with_values(~FIELD[None]).load_values(), expected)
    assert np.isnan(data.with_values(None).load_values()).all()


def test_missing_counts_omit_excluded_sites_and_include_inserted_ones():
    fields = FIELDS.copy().drop_isel(y=7)
    fields[1, 0, :5] = np.nan
    data = prepare_data(am.autologistic().declaration, fields, outside=FIELDS.x < 2)
    assert data.count_missing().tolist() == [34, 37, 34, 34]
    assert (data.count_missing() - data.count_inserted()).tolist() == [0, 3, 0, 0]


def test_admissible_set_is_derived_once_for_the_same_covariates():
    data = prepare_data(am.autonormal(formula="u").declaration, FIELD, covariates={"u": U})
    assert data.copy().with_likelihood_mask(V > 9).admissible_set is data.admissible_set
    assert data.with_covariates({"u": V}).admissible_set is not data.admissible_set
