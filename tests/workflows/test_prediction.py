import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import automodels as am


@pytest.fixture(scope="module")
def rain():
    noise = np.random.default_rng(0).normal(size=(30, 16, 20))
    smooth = ndimage.gaussian_filter(noise, (2, 1.5, 1.5))
    roots = smooth / smooth.std() + 0.1 * np.random.default_rng(1).normal(size=noise.shape)
    coords = {"t": pd.date_range("2020", periods=30, freq="h"), "lat": np.arange(16.0)}
    values = np.where(roots > 0, (roots / 2 + 0.4) ** 4, 0)
    return xr.DataArray(values, coords, ("t", "lat", "lon"), "rate", {"units": "mm/h"})


@pytest.fixture
def radar(rain, tmp_path):
    """A packed file with permuted dimensions, and an empty map between two incomplete ones."""
    incomplete = rain.copy()
    incomplete[10] = incomplete[8, 3:7, 3:7] = incomplete[12, 5, 5] = incomplete[20] = np.nan
    stored = incomplete.expand_dims(level=[2]).transpose("lon", "level", "t", "lat").to_dataset()
    stored = stored.assign(crs=0).assign_attrs(title="A storm")
    packing = {"dtype": "i4", "scale_factor": 1e-5, "_FillValue": -1}
    stored.to_netcdf(tmp_path / "radar.nc", encoding={"rate": packing})
    return xr.load_dataset(tmp_path / "radar.nc")


@pytest.mark.parametrize(
    ("options", "choice"), [([], "The generator is"), (["--neighbors", 4], "Empty fields (2)")]
)
def test_fill_keeps_the_layout_and_is_closer_than_the_previous_map(
    cli, radar, rain, options, choice
):
    result = cli("fill", "radar.nc", *options, "--out", "filled.nc")
    assert "657 of 657 missing values" in result.out
    filled = xr.load_dataset("filled.nc")
    xr.testing.assert_identical(filled.rate.where(radar.rate.notnull()), radar.rate)
    assert_array_equal(filled.rate_was_missing, radar.rate.isnull())
    assert (filled.title, filled.crs) == ("A storm", 0)
    assert choice in filled.history
    errors = abs(filled.rate.squeeze(drop=True) - rain).where(filled.rate_was_missing)
    before = abs(rain.shift(t=1) - rain).where(filled.rate_was_missing)
    for time in (8, 10, 20):
        assert errors.isel(t=time).mean() < 0.8 * before.isel(t=time).mean()


def test_an_ensemble_is_filled_and_a_second_run_keeps_the_flags(cli, rain):
    members = xr.concat([rain[:8], rain[10:18]], "member", join="override")
    members[1, 3, 5, 5] = members[0, 2, :, 10:] = members[0, 3:, :, 10:] = np.nan
    members.to_netcdf("members.nc")
    result = cli("fill", "members.nc", "--family", "rainfall", "--depth", 1, "--out", "once.nc")
    assert "stay missing" in result.out
    assert cli("fill", "once.nc", "--variable", "rate", "--out", "twice.nc").status == 0
    twice = xr.load_dataset("twice.nc")
    assert twice.rate.notnull().all()
    assert_array_equal(twice.rate_was_missing, members.isnull())
    assert_array_equal(twice.rate.where(members.notnull()), members)


def test_predict_agrees_with_the_library(cli, radar):
    result = cli(
        "predict",
        "radar.nc",
        "--family",
        "rainfall",
        "--quantiles",
        "0.9,0.5",
        "--out",
        "predicted.nc",
    )
    assert "640 sites have no prediction" in result.out
    predicted = xr.load_dataset("predicted.nc")
    assert predicted.quantiles.dims == ("quantile", *radar.rate.dims)
    assert predicted["mean"].units == "mm/h"
    data = am.read_data("radar.nc").data
    expected = am.rainfall().fit(data).predict(data[25], quantiles=[0.5, 0.9])
    for name, values in predicted.isel(t=25, level=0).transpose(..., "lat", "lon").items():
        if name != "crs":
            assert_allclose(values, expected[name], rtol=1e-4, atol=1e-6)


@pytest.mark.usefixtures("radar")
@pytest.mark.parametrize("options", [["--draws", 50], ["--family", "rainfall"]])
def test_forecast_continues_the_times(cli, rain, options):
    assert cli("forecast", "radar.nc", *options, "--steps", 2, "--out", "next.nc").status == 0
    future = xr.load_dataset("next.nc").squeeze("level")
    assert_array_equal(future.t, pd.date_range("2020-01-02 06:00", periods=2, freq="h"))
    assert xr.corr(future["mean"].isel(t=0), rain[-1]) > 0.8
    assert (future.quantiles.diff("quantile") >= 0).all()


@pytest.mark.parametrize("options", [[], ["--family", "rainfall"]])
def test_a_gauge_table_with_an_unobserved_gauge_and_an_empty_time(cli, rain, options, monkeypatch):
    # The fit then warns with the code unstable_generator, which does not apply to filling.
    monkeypatch.setattr("automodels.generators.gauges.calibrate_family", lambda *_: None)
    values = rain.values[:, :8, :8].reshape(30, -1).round(3)
    names = [f"g{number}" for number in range(64)]
    table = pd.DataFrame(values, pd.Index(rain.t.values, name="time"), names)
    table["g27"] = table.iloc[15] = np.nan
    table.to_csv("rain.csv")
    y, x = np.divmod(np.arange(64), 8)
    pd.DataFrame({"id": names, "x": x, "y": y}).to_csv("sites.csv", index=False)
    result = cli("fill", "rain.csv", "--coordinates", "sites.csv", *options, "--out", "filled.nc")
    assert "93 of 93 missing values" in result.out
    assert "never observed (1)" in result.out
    assert "diverge" not in result.out + result.err
    filled = xr.load_dataset("filled.nc")
    (name,) = (key.removesuffix("_was_missing") for key in filled if key.endswith("_was_missing"))
    result = filled[name].sel(site=names)
    assert_allclose(result.where(table.notna().values), table)
    assert np.corrcoef(result[:, 27], values[:, 27])[0, 1] > 0.8
    adjacent_mean = (values[14] + values[16]) / 2
    assert np.linalg.norm(result[15] - values[15]) < np.linalg.norm(adjacent_mean - values[15])
    if options:
        assert np.corrcoef(result[15], values[15])[0, 1] > 0.8


def test_rounded_rain_gets_bins_and_stays_on_its_steps(cli, rain):
    rounded = (np.ceil(rain * 10) / 10)[:20]
    incomplete = rounded.copy()
    incomplete[8, 3:6, 3:6] = incomplete[12] = np.nan
    incomplete.to_netcdf("rounded.nc")
    result = cli("fill", "rounded.nc", "--neighbors", 4, "--out", "filled.nc")
    assert "family is binned-rainfall" in result.out
    assert "in steps of 0.1" in result.out
    filled = xr.load_dataset("filled.nc").rate
    assert_allclose(filled, filled.round(1), atol=1e-9)
    assert xr.corr(filled[12], rounded[12]) > 0.8
    result = cli("predict", "rounded.nc", "--step", 0, "--out", "predicted.nc")
    assert "family is rainfall" in result.out
    result = cli("predict", "rounded.nc", "--family", "rainfall", "--out", "biased.nc")
    result.assert_error("use --family binned-rainfall")
    cli("fit", "rounded.nc", "--step", 0.2).assert_error("--step 0 accepts any positive value")
    cli("simulate", "--family", "binned-rainfall").assert_error("takes its bins from data")


@pytest.mark.parametrize(
    "attrs", [{"flag_meanings": "water forest urban"}, {"standard_name": "wind_from_direction"}]
)
def test_labels_and_directions_are_not_averaged(cli, attrs):
    values = np.random.default_rng(0).integers(3, size=(20, 20)).astype(float)
    xr.DataArray(values, dims=("y", "x"), name="v", attrs=attrs).to_netcdf("field.nc")
    cli("predict", "field.nc", "--out", "predicted.nc").assert_error("would average")


def test_a_prediction_is_written_at_the_rows_of_the_input(cli):
    values = np.random.default_rng(0).integers(2, size=(20, 20))
    coords = {"y": np.delete(np.arange(21.0), 7), "x": np.arange(20.0)}
    field = xr.DataArray(values, coords, name="v")
    field.to_netcdf("field.nc")
    cli("predict", "field.nc", "--family", "bernoulli", "--out", "predicted.nc")
    expected = am.autologistic().fit(field).predict()["mean"]
    assert_allclose(xr.load_dataset("predicted.nc")["mean"][9:], expected[9:], rtol=1e-5)


def test_a_named_model_fills_a_single_map_only_near_its_data(cli):
    field = np.random.default_rng(0).integers(2, size=(20, 20)).astype(float)
    field[:, 15:] = np.nan
    np.save("map.npy", field)
    result = cli("fill", "map.npy", "--family", "bernoulli", "--depth", 2, "--out", "map.nc")
    assert "60 values stay missing" in result.out
    assert_array_equal(xr.load_dataset("map.nc").value.isnull().all("y"), np.arange(20) > 16)
    cli("forecast", "map.npy", "--out", "next.nc").assert_error("several time steps")


@pytest.mark.parametrize("command", ["fill", "predict", "forecast"])
def test_the_input_is_never_overwritten(cli, radar, command, tmp_path):
    cli(command, "radar.nc", "--out", "radar.nc").assert_error("is an input")
    cli(command, "radar.nc", "--out", "directory").assert_error("ending in .nc")
    cli(command, "radar.nc", "--family", "beta", "--out", "new.nc").assert_error(
        "--family mixed-beta"
    )
    xr.testing.assert_identical(xr.load_dataset("radar.nc"), radar)
    assert [path.name for path in tmp_path.iterdir()] == ["radar.nc"]


def test_fill_data_returns_what_fill_file_writes(radar, tmp_path):
    data = am.read_data(tmp_path / "radar.nc").data.load()
    am.workflows.fill_file(tmp_path / "radar.nc", tmp_path / "filled.nc", random_seed=4)
    filled = am.workflows.fill_data(data[::-1], random_seed=4)[::-1]
    assert filled.notnull().all()
    assert data.isnull().sum() == 657
    assert_array_equal(filled, am.read_data(tmp_path / "filled.nc", "rate").data)


@pytest.mark.parametrize("is_graph", [False, True])
def test_fill_data_fills_one_field_with_the_selected_model(rain, is_graph):
    field, graph = rain[5].rename(lat="y", lon="x").drop_vars("t"), None
    if is_graph:
        field = xr.DataArray(field.values.ravel(), dims="site")
        graph = am.Graph.nearest_neighbors(np.indices((16, 20)).reshape(2, -1).T, 4)
    field = field.where(np.arange(320).reshape(field.shape) % 47 != 3)
    expected = am.rainfall(graph=graph).fit(field).fill(random_seed=1)
    assert expected.notnull().all()
    assert_allclose(am.workflows.fill_data(field, graph, step=0, random_seed=1), expected)


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data[::-1],
        lambda data: data[[3, 0, 5, 7, 2, 6, 1, 4]],
        lambda data: data.rename(time="date"),
        lambda data: data.rename(y="lat", x="lon"),
        lambda data: data.transpose("x", "time", "y"),
        lambda data: data[:, ::-1],
    ],
    ids=["descending", "shuffled", "date", "lat_lon", "transposed", "descending_rows"],
)
def test_fill_data_does_not_depend_on_the_order_or_names_of_the_axes(transform):
    values = np.random.default_rng(0).normal(size=(8, 20, 24)).cumsum(axis=0)
    coords = {"time": pd.date_range("2024", periods=8), "y": range(20), "x": range(24)}
    data = xr.DataArray(values, coords)
    data[1] = data[5, 4, 7] = np.nan
    expected = am.workflows.fill_data(data, family="normal")
    assert expected.notnull().all()
    actual = am.workflows.fill_data(transform(data), family="normal")
    xr.testing.assert_allclose(actual, transform(expected))


@pytest.mark.parametrize(
    "run_workflow",
    [am.workflows.fit_file, am.workflows.fill_file, am.workflows.write_synthesis],
)
def test_an_array_of_data_is_not_read_as_frames(run_workflow, rain, tmp_path):
    with pytest.raises(am.InputError) as error:
        run_workflow(rain, tmp_path / "output.nc")
    assert error.value.code == "ambiguous_array"


def test_fill_names_a_missing_covariate(cli):
    values, height = np.random.default_rng(0).normal(size=(2, 20, 20))
    values[5, 5] = height[5, 5] = np.nan
    xr.Dataset({"v": (("y", "x"), values), "h": (("y", "x"), height)}).to_netcdf("field.nc")
    result = cli("fill", "field.nc", "--variable", "v", "--formula", "h", "--out", "filled.nc")
    assert "missing covariate" in result.out


def test_fill_data_subsamples_consecutive_times_of_shuffled_data(rain, monkeypatch):
    monkeypatch.setattr("automodels.workflows.predictors._MAX_FITTED_SIZE", 16 * 320)
    data, order = rain.copy(), np.random.default_rng(0).permutation(30)
    data[7] = data[20, 4, 7] = np.nan
    expected = am.workflows.fill_data(data, family="rainfall")[order].transpose("lat", "t", "lon")
    assert expected.notnull().all()
    actual = am.workflows.fill_data(data[order].transpose("lat", "t", "lon"), family="rainfall")
    xr.testing.assert_allclose(actual, expected)


def test_forecast_rejects_invalid_quantiles(tmp_path):
    with pytest.raises(am.InputError) as error:
        am.workflows.forecast_file(tmp_path / "input.nc", tmp_path / "output.nc", quantiles=[2])
    assert error.value.fields == {"name": "quantiles", "value": [2]}


def test_the_default_fill_keeps_the_total_and_the_dry_days_of_a_gauge(cli, gauges):
    incomplete = gauges.copy()
    incomplete.iloc[200:500, 0] = incomplete.iloc[600] = np.nan
    incomplete.to_csv("rain.csv")
    result = cli("fill", "rain.csv", "--coordinates", "sites.csv", "--out", "filled.nc")
    assert "308 of 308 missing values" in result.out
    filled, expected = xr.load_dataset("filled.nc").value[200:500, 0], gauges["a"][200:500]
    stderr = np.std(filled.values - expected) / np.sqrt(300)
    assert filled.mean() == pytest.approx(expected.mean(), abs=4 * stderr)
    assert (filled == 0).mean() == pytest.approx((expected == 0).mean(), abs=0.08)


def test_too_little_data_for_a_generator_gets_a_named_model(cli):
    field = np.random.default_rng(0).normal(size=(6, 7))
    field[2, 3] = np.nan
    np.save("plot.npy", field)
    result = cli("fill", "plot.npy", "--out", "filled.nc")
    assert "A named model is used, since a generator needs at least" in result.out
    assert xr.load_dataset("filled.nc").value.notnull().all()
    cli("fill", "plot.npy", "--save", "fit.nc", "--out", "new.nc").assert_error("needs at least")


@pytest.mark.usefixtures("gauges")
def test_new_sites_agree_with_the_saved_generator(cli, monkeypatch):
    monkeypatch.setattr("automodels.workflows.prediction._CHUNK_SIZE", 12 * 400)
    command = ["predict", "rain.csv", "--coordinates", "sites.csv"]
    assert cli(*command, "--grid", "3x4", "--save", "fit.nc", "--out", "grid.nc").status == 0
    grid = xr.load_dataset("grid.nc")
    assert grid.quantiles.dims == ("quantile", "time", "y", "x")
    nodes = [(2, 1), (0, 3)]
    table = pd.DataFrame([{"x": grid.x.item(j), "y": grid.y.item(i)} for i, j in nodes])
    expected = am.load("fit.nc").fit.predict(coordinates=table)["mean"]
    assert_allclose(np.transpose([grid["mean"][:, i, j] for i, j in nodes]), expected, rtol=1e-5)

    table.assign(id=["a", "b"]).to_csv("new.csv", index=False)
    xr.Dataset(coords={"x": grid.x, "y": grid.y}).to_netcdf("targets.nc")
    for at, out in ("new.csv", "table.nc"), ("targets.nc", "same.nc"):
        assert cli(*command, "--at", at, "--load", "fit.nc", "--out", out).status == 0
    assert_allclose(xr.load_dataset("table.nc")["mean"].sel(site=["a", "b"]), expected, rtol=1e-5)
    xr.testing.assert_allclose(xr.load_dataset("same.nc"), grid)


@pytest.mark.usefixtures("gauges", "radar")
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict radar.nc --grid 4", "lies on a lattice"),
        ("predict rain.csv --coordinates sites.csv --grid 4 --family rainfall", "--family does"),
        ("predict rain.csv --coordinates sites.csv --at rain.csv", "needs lon and lat"),
        ("fill radar.nc --family rainfall --save fit.nc", "selects a named model"),
        ("fill radar.nc --save radar.nc", "is an input"),
        ("fill radar.nc --load radar.nc", "contains no model"),
    ],
)
def test_invalid_options_write_nothing(cli, tmp_path, command, cause):
    before = set(tmp_path.iterdir())
    cli(*command.split(), "--out", "new.nc").assert_error(cause)
    assert set(tmp_path.iterdir()) == before
