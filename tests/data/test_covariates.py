"""Covariates are evaluated without overflow, and keep their encoding in new data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import special

import automodels as am

from .samples import (
    CHAIN,
    FIELD,
    TABLE,
    U,
    V,
    make_independent_model,
)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int64", "float16"])
@pytest.mark.parametrize(
    ("formula", "column"),
    [
        ("I(u**3)", U**3.0),
        ("u:v", U * V),
        ("I(u - v)", U - V),
        ("I((u + 1)**-1)", 1 / (U + 1)),
        ("log1p(u)", np.log1p(U)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arithmetic_does_not_depend_on_the_dtype(formula, column, dtype):
    covariates = {"u": U.astype(dtype), "v": V.astype(dtype)}
    fit = make_independent_model(formula).fit(FIELD, covariates=covariates)
    expected = sm.Logit(FIELD.ravel(), sm.add_constant(column.ravel())).fit(disp=0).params
    np.testing.assert_allclose(fit.vector, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "column"),
    [("I(u + v)", (U > 60) + 1.0 * (V > 60)), ("I(u & v)", (U > 60) & (V > 60))],
)
def test_booleans_add_as_numbers_and_combine_bitwise(formula, column):
    fit = make_independent_model(formula).fit(FIELD, covariates={"u": U > 60, "v": V > 60})
    expected = sm.Logit(FIELD.ravel(), sm.add_constant(1.0 * column.ravel())).fit(disp=0).params
    np.testing.assert_allclose(fit.vector, expected, rtol=1e-6)


def test_numeric_categories_stay_categorical_in_predictions():
    graph = am.Graph.from_lattice(am.Lattice(), (30, 30))
    table = pd.DataFrame({"block": pd.Categorical(U.ravel() // 40)})
    fit = am.autologistic(graph=graph, formula="block").fit(FIELD.ravel(), covariates=table)
    xr.testing.assert_allclose(fit.predict(covariates=table.astype(int)), fit.predict())


@pytest.mark.parametrize(("fitted", "new"), [(bool, int), (int, bool), (bool, float)])
def test_booleans_and_zero_or_one_are_the_same_categories(fitted, new):
    fit = make_independent_model("C(u)").fit(FIELD, covariates={"u": (U > 60).astype(fitted)})
    predicted = fit.predict(covariates={"u": (U > 60).astype(new)})["mean"].values
    np.testing.assert_allclose(predicted[U > 60], FIELD[U > 60].mean())


def test_intervals_are_ordered_categories(tmp_path):
    model = am.AutoModel(am.Bernoulli(), None, ["a ~ 0 + interval"])
    table = pd.DataFrame({"z": FIELD.ravel(), "interval": pd.cut(U.ravel(), [-1, 50, 100, 200])})
    fit = model.fit(table.z, covariates=table)
    np.testing.assert_allclose(special.expit(fit.vector), table.groupby("interval").z.mean())
    am.save(tmp_path / "fit.nc", model, fit)
    loaded = am.load(tmp_path / "fit.nc").fit
    xr.testing.assert_allclose(loaded.predict(covariates=table), fit.predict())


def test_categorical_keeps_its_reference_level_when_saved(tmp_path):
    rng = np.random.default_rng(2)
    table = TABLE.assign(
        soil=pd.Categorical(rng.choice(["hi", "lo", "mid"], 200), ["mid", "lo", "hi"])
    )
    fit = am.autologistic(graph=CHAIN, formula="soil").fit(table.z, covariates=table)
    assert list(fit.params.a_term) == ["Intercept", "soil[T.lo]", "soil[T.hi]"]
    am.save(tmp_path / "fit.nc", fit.model, fit)
    xr.testing.assert_allclose(am.load(tmp_path / "fit.nc").fit.predict(), fit.predict())


def test_covariates_at_excluded_sites_are_ignored(tmp_path):
    model, outside = am.autologistic(formula="scale(u) + log(u) + soil"), V < 20
    soil = np.where(V % 2, "clay", "sand").astype(object)
    clean = {"u": np.where(outside, np.nan, U + 1), "soil": np.where(outside, None, soil)}
    filled = {"u": np.where(outside, -9999, U + 1), "soil": np.where(outside, "sea", soil)}
    expected, fit = (model.fit(FIELD, covariates=c, outside=outside) for c in (clean, filled))
    am.save(tmp_path / "fit.nc", model, fit)
    for actual in (fit, am.load(tmp_path / "fit.nc").fit):
        pd.testing.assert_frame_equal(actual.summary(), expected.summary())
        xr.testing.assert_allclose(actual.predict(FIELD, covariates=filled), expected.predict())
        assert (actual.simulate(covariates=filled, sweeps=1).isnull() == outside).all()


@pytest.mark.parametrize("labels", [None, ["low", "medium", "high"], [3, 1, 2]])
def test_table_with_y_and_x_columns_keeps_its_categories(labels, tmp_path):
    y, x = np.indices(FIELD.shape).reshape(2, -1)
    level = pd.cut(U.ravel(), [-1, 50, 100, 200], labels=labels)
    table = pd.DataFrame({"y": y, "x": x, "z": FIELD.ravel(), "level": level})
    table = table.sample(frac=1, random_state=0)
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), ["a ~ 0 + level"], 0)
    fit = model.fit(FIELD, covariates=table)
    np.testing.assert_allclose(special.expit(fit.vector), table.groupby("level").z.mean())
    am.save(tmp_path / "fit.nc", model, fit)
    loaded = am.load(tmp_path / "fit.nc").fit
    xr.testing.assert_allclose(loaded.predict(covariates=table), fit.predict())
