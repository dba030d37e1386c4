"""A fit and its predictions do not depend on how the same data is represented."""

import functools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import automodels as am

TIME_COUNT = 9
# Three days are missing, so a representation that hides the gap changes the estimates.
DAY_INDICES = [0, 1, 2, 3, 7, 8, 9, 10, 11]
DATES = pd.date_range("2021-03-20", periods=12)
TIME_LABELS = {
    "datetime64": DATES,
    "seconds": DATES.as_unit("s"),
    "time zone": DATES.tz_localize("Europe/Paris"),
    "cftime": xr.date_range("2021-03-20", periods=12, calendar="noleap", use_cftime=True),
    "period": DATES.to_period("D"),
    "date": pd.Index(DATES.date),
    "string": DATES.strftime("%Y-%m-%d"),
    "timedelta": DATES - DATES[0],
    "integer": pd.Index(np.arange(12, dtype="uint8")),
    "float": pd.Index(np.arange(12) / 24),
}
FORMULA = "1 + altitude + I(altitude**2)"
DIRECTIONAL = {"previous": [["p"]], "previous_neighbors": [["q"]]}
SITE_LABELS = [f"gauge {index}" for index in range(150)]
POINTS = pd.DataFrame(np.random.default_rng(0).random((150, 2)), SITE_LABELS, ["x", "y"])
MODELS = {
    "lattice": am.autologistic(formula=FORMULA, neighbors=8, **DIRECTIONAL),
    "time axis": am.autologistic(formula=FORMULA, offsets=[(0, 0, 1), (0, 1, 1), (1, 1, 0)]),
    "graph": am.autologistic(
        formula=FORMULA, graph=am.Graph.nearest_neighbors(POINTS, 3), **DIRECTIONAL
    ),
}


@functools.cache
def make_reference(kind):
    rng = np.random.default_rng(1)
    sites = {"y": 40 + np.arange(13) / 4, "x": np.arange(16) / 4}
    sites = {"site": SITE_LABELS} if kind == "graph" else sites
    shape = [len(labels) for labels in sites.values()]
    altitude = xr.DataArray(rng.integers(0, 120, shape).astype(float), sites)
    outside = xr.DataArray(rng.random(shape) < 0.05, sites)
    values = rng.random((TIME_COUNT, *shape)) < 0.3 + altitude.values / 300
    data = xr.DataArray(values.astype(float), {"time": DATES[DAY_INDICES], **sites})
    fit = MODELS[kind].fit(data, covariates={"altitude": altitude}, outside=outside)
    return data, altitude, outside, fit, fit.predict()["mean"]


def draw_representation(draw, array):
    """Return ``array`` in another dtype, site order, axis direction and dimension order."""
    if array.dtype != bool:
        array = array.astype(draw(st.sampled_from(["int8", "uint8", "int64", "float32"])))
    for dim in array.dims:
        if dim == "site":
            array = array.isel(site=np.random.default_rng(draw(st.integers(0, 9))).permutation(150))
        elif draw(st.booleans()):
            array = array.isel({dim: slice(None, None, -1)})
    array = array.transpose(*draw(st.permutations(array.dims)))
    if draw(st.booleans()):
        array = array.chunk({dim: draw(st.integers(3, 20)) for dim in array.dims[:2]})
    return array


@pytest.mark.parametrize("kind", MODELS)
@settings(max_examples=20)
@given(strategy=st.data())
def test_fit_and_predictions_do_not_depend_on_the_representation(kind, strategy):
    draw = strategy.draw
    data, altitude, outside, expected_fit, expected_mean = make_reference(kind)
    times = TIME_LABELS[draw(st.sampled_from(list(TIME_LABELS)))][DAY_INDICES]
    names = draw(st.sampled_from([{}, {"y": "rlat", "x": "rlon", "time": "Time"}]))

    def convert_array(array):
        if "time" in array.dims:
            array = array.assign_coords(time=times)
        array = draw_representation(draw, array)
        return array.rename({dim: name for dim, name in names.items() if dim in array.dims})

    def assert_expected_mean(mean):
        mean = mean.rename({name: dim for dim, name in names.items() if name in mean.dims})
        mean = mean.isel(time=mean.indexes["time"].get_indexer(times))
        mean = mean.assign_coords(time=data.time).reindex_like(data).transpose(*data.dims)
        np.testing.assert_allclose(mean, expected_mean, rtol=1e-7)

    covariates = {"altitude": convert_array(altitude)}
    container = draw(st.sampled_from([dict, xr.Dataset]))
    fit = MODELS[kind].fit(
        convert_array(data), covariates=container(covariates), outside=convert_array(outside)
    )
    pd.testing.assert_frame_equal(fit.summary(), expected_fit.summary(), rtol=1e-7)
    assert_expected_mean(fit.predict()["mean"])
    assert_expected_mean(fit.predict(convert_array(data))["mean"])


def mask_missing(values):
    return np.ma.masked_equal(np.nan_to_num(values, nan=-99).astype("int16"), -99)


LATTICE_CONTAINERS = {
    "masked array": mask_missing,
    "list of masked arrays": lambda values: list(mask_missing(values)),
    "nested lists": lambda values: values.tolist(),
    "objects with None": lambda values: np.where(np.isnan(values), None, values),
    "Fortran order": np.asfortranarray,
    "DataArray": lambda values: xr.DataArray(values, dims=("field", "y", "x")[-values.ndim :]),
}


@pytest.mark.parametrize("convert", LATTICE_CONTAINERS.values(), ids=LATTICE_CONTAINERS)
def test_lattice_containers_give_the_same_fit(convert):
    data, altitude, outside, *_ = make_reference("lattice")
    data, altitude = data.where(~outside).values, altitude.where(altitude > 3).values
    model = am.autologistic(formula=FORMULA, neighbors=8)
    expected = model.fit(data, covariates={"altitude": altitude})
    fit = model.fit(convert(data), covariates={"altitude": convert(altitude)})
    pd.testing.assert_frame_equal(fit.summary(), expected.summary())
    complete, covariates = np.nan_to_num(data), {"altitude": np.nan_to_num(altitude)}
    xr.testing.assert_allclose(
        fit.predict(convert(complete), covariates=covariates),
        expected.predict(complete, covariates=covariates),
    )


def test_labelled_lattice_containers_give_the_same_fit():
    data, altitude, *_ = make_reference("lattice")
    model = am.autologistic(formula=FORMULA, neighbors=8)
    expected = model.fit(data[0], covariates={"altitude": altitude}).vector
    table = altitude.to_dataframe("altitude").reset_index().sample(frac=1, random_state=0)
    for field, covariates in [
        (data[0, ::-1].to_pandas().astype("Int8"), {"altitude": altitude.T.to_pandas()}),
        (data[0].to_series().sample(frac=1, random_state=0), table.convert_dtypes()),
        (data[0, ::-1].values, altitude[::-1].to_dataset(name="altitude")),
        (data[0, ::-1], {"altitude": altitude[::-1].values}),
    ]:
        np.testing.assert_allclose(model.fit(field, covariates=covariates).vector, expected)


def test_a_list_of_fields_keeps_their_labels():
    data, *_ = make_reference("lattice")
    model = am.autologistic(neighbors=8, **DIRECTIONAL)
    fields = [field[::-1].T if index % 2 else field for index, field in enumerate(data)]
    np.testing.assert_allclose(model.fit(fields).vector, model.fit(data).vector)


@pytest.mark.parametrize("time_type", TIME_LABELS)
def test_graph_tables_give_the_same_fit(time_type):
    data, altitude, outside, expected, _ = make_reference("graph")
    table = data.to_pandas().set_axis(TIME_LABELS[time_type][DAY_INDICES]).iloc[:, ::-1]
    wide_altitude = pd.DataFrame([altitude.values] * TIME_COUNT, table.index, SITE_LABELS)
    for covariates in (altitude.to_dataframe("altitude"), {"altitude": wide_altitude}):
        fit = MODELS["graph"].fit(table, covariates=covariates, outside=outside.to_series())
        np.testing.assert_allclose(fit.vector, expected.vector, rtol=1e-7)
