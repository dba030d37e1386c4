"""A loaded fit behaves as the original."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am
from automodels.data.dimensions import InputOrder
from automodels.estimation.estimates import Estimates
from automodels.serialization.fits import ESTIMATE_VARIABLES, decode_fit, encode_fit

DAYS = pd.to_datetime("2020-03-26") + pd.to_timedelta([0, 1, 2, 9, 10], "D")
TIMES = {
    "zone": DAYS.tz_localize("Europe/Paris"),
    "periods": DAYS.to_period("D"),
    "dates": DAYS.date,
    "cftime": xr.date_range("2020", periods=11, calendar="360_day", use_cftime=True)[
        [0, 1, 2, 9, 10]
    ],
}
SITES = [f"site/{index}" for index in range(80)]


def draw_labels(**coords):
    rng = np.random.default_rng(0)
    shape = [len(labels) for labels in coords.values()]
    values = rng.integers(2, size=shape).astype(np.float32)
    values.flat[17] = np.nan
    attrs = {"units": "1", "scale_factor": 0.5, "settings": {"is_binary": True}}
    return xr.DataArray(values, coords, list(coords), "sick/well", attrs)


def fit_series(kind):
    data = draw_labels(x=range(9), Time=TIMES[kind], y=range(8, 0, -1))
    data["x"].attrs = data["Time"].attrs = {"long_name": "axis"}
    return am.autologistic(previous=[["p"]]).fit(data)


def fit_lattice(kind):
    data = draw_labels(run=["b", "a"], year=[2, 1], y=np.r_[:5, 6:10], x=range(10))
    data = data.stack({"run/year": ["run", "year"]}).assign_coords({"m/s": 2.5, "layer_0": 1})
    if kind == "by":
        return am.autologistic().fit(data, by="run/year")
    speed = xr.DataArray(np.arange(10, dtype=np.int16) % 4, {"x": range(10)})
    model = am.autologistic(formula="I(`km/h` / 2)")
    return model.fit(data, covariates={"km/h": speed}, outside=(data.x == 3) & (data.y < 2))


def fit_graph(kind):
    rng = np.random.default_rng(1)
    graph = am.Graph.from_edges([(site, SITES[index - 1]) for index, site in enumerate(SITES)])
    data = draw_labels(site=rng.permutation(SITES), field=range(3))
    soil = pd.Series(rng.choice(np.array(["clay", "sand", "", np.nan], object), 80), SITES)
    if kind == "categorical":
        soil = soil.astype(pd.CategoricalDtype(["sand", "peat", "clay", ""]))
    return am.autologistic(graph=graph, formula="soil").fit(data, covariates={"soil": soil})


def fit_layers(_):
    rng = np.random.default_rng(2)
    families = dict.fromkeys(["a/b", "a_b"], am.Bernoulli())
    model = am.AutoModel(families, am.Lattice(), {"a/b": ["a"], "a_b": ["b"]}, beta=0)
    labels = draw_labels(y=range(8), x=range(9))
    data = xr.Dataset({"a/b": labels, "a_b": labels.copy(data=rng.integers(2, size=(8, 9)))})
    return model.fit(data)


def copy_through_file(fit, directory):
    am.save(directory / "fit.nc", fit.model, fit)
    return am.load(directory / "fit.nc").fit


@pytest.mark.parametrize(
    ("make_fit", "kind"),
    [
        *((fit_series, kind) for kind in TIMES),
        (fit_lattice, "by"),
        (fit_lattice, "covariates"),
        (fit_graph, "text"),
        (fit_graph, "categorical"),
        (fit_layers, None),
    ],
)
def test_every_method_gives_an_identical_result(make_fit, kind, tmp_path):
    fit = make_fit(kind)
    loaded = copy_through_file(fit, tmp_path)
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), check_exact=True)
    # Sites with a missing covariate cannot be simulated.
    methods = ["predict"] + ["simulate"] * (make_fit is not fit_graph)
    methods += ["fill", "impute"] * (kind != "by")
    for method in methods + ["forecast"] * (kind in TIMES):
        options = {"draws": 2, "sweeps": 2, "random_seed": 0}
        actual, expected = (getattr(candidate, method)(**options) for candidate in (loaded, fit))
        xr.testing.assert_identical(actual, expected)
    for name in ("params", "covariance", "edge", "reason", "n_sites", "log_likelihood"):
        xr.testing.assert_identical(getattr(loaded, name), getattr(fit, name))


def test_every_field_of_the_estimates_and_the_input_order_is_saved(tmp_path):
    # `failures` is saved as its text, `reasons`.
    expected = {field.name for field in fields(Estimates)} ^ {"failures", "reasons"}
    assert ESTIMATE_VARIABLES.keys() == expected
    fit, rng = fit_series("dates"), np.random.default_rng(0)
    arrays = {
        name: rng.random([size or 2 for size in array.shape])
        for name, array in vars(fit.estimates).items()
        if array.dtype.kind == "f"
    }
    fit = replace(fit, estimates=replace(fit.estimates, **arrays))
    loaded = copy_through_file(fit, tmp_path)
    np.testing.assert_equal(vars(loaded.estimates), vars(fit.estimates))
    for field in fields(InputOrder):
        orders = (candidate.model_data.dimensions.input_order for candidate in (loaded, fit))
        np.testing.assert_equal(*(getattr(order, field.name) for order in orders))


def test_active_inequalities_are_matched_by_their_text():
    rng = np.random.default_rng(0)
    fit = am.autopoisson().fit(np.repeat(rng.poisson(3, (16, 8)), 2, axis=1))
    assert fit.estimates.is_active.tolist() == [[True, False]]
    datasets = encode_fit(fit)
    datasets["fit"] = datasets["fit"].isel(inequality=[1, 0])
    assert decode_fit(fit.model, datasets).edge == fit.edge


def test_estimates_of_other_parameters_are_rejected():
    fit = fit_graph("text")
    datasets = encode_fit(fit)
    datasets["fit"] = datasets["fit"].isel(parameter=slice(None, None, -1))
    with pytest.raises(ValueError, match="not those of the model's parameters"):
        decode_fit(fit.model, datasets)
