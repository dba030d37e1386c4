import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal
from scipy.spatial.distance import cdist

import automodels as am
from automodels.exceptions import AutoModelsWarning, InputError
from automodels.generators.calibration import calibrate_family
from automodels.generators.gauges import estimate_site_effects

POINTS = np.random.default_rng(0).random((120, 2))
STATIONS = pd.DataFrame(POINTS[:8], list("abcdefgh"), ["x", "y"])
TIMES = pd.date_range("2000", periods=3000)


def draw_latent(time_count, site_count, seed):
    """Return a standard normal process with lag-1 correlation 0.5."""
    covariance = 0.9 * np.exp(-cdist(POINTS, POINTS) / 2) + 0.1 * np.eye(len(POINTS))
    factor = np.linalg.cholesky(covariance[:site_count, :site_count])
    noise = np.random.default_rng(seed).normal(size=(time_count, site_count)) @ factor.T
    return signal.lfilter([0.75**0.5], [1, -0.5], noise, axis=0)


def make_series(values):
    x, y = POINTS[: values.shape[1]].T
    coords = {"time": TIMES[: len(values)], "x": ("station", x), "y": ("station", y)}
    return xr.DataArray(values, coords, ("time", "station"))


def make_fit(values):
    return am.fit_generator(make_series(values), temporal=True, quiet=True)


def summarize_rain(values):
    correlation = np.nanmean(pd.DataFrame(values).corr())
    is_dry = ~(values > 0).any(axis=1)
    moments = np.nanmean(np.sign(values)), np.nanmean(values), np.nanquantile(values, 0.995)
    return np.array([*moments, correlation, is_dry.mean(), (is_dry[1:] & is_dry[:-1]).mean()])


@pytest.fixture(scope="module")
def record():
    season = 0.4 * np.cos(2 * np.pi * np.arange(3000) / 365.25)[:, None]
    values = np.maximum(draw_latent(3000, 8, 1) + season - np.linspace(0.2, 0.7, 8), 0) ** 1.5
    values[:1500, 3] = np.nan
    return xr.DataArray(values, {"date": TIMES, "id": STATIONS.index}, ("date", "id"))


@pytest.fixture(scope="module")
def fit(record):
    return am.fit_generator(record.T, covariates=STATIONS[::-1], temporal=True, quiet=True)


def test_draws_have_the_statistics_season_and_site_means_of_the_record(record, fit):
    drawn = fit.simulate(times=TIMES, draws=10, random_seed=0)
    assert drawn.dims == ("draw", "date", "id")
    drawn = drawn.where(record.notnull())
    statistics = summarize_rain(drawn.values.reshape(-1, 8))
    assert statistics == pytest.approx(summarize_rain(record.values), rel=0.08)
    for select in (lambda x: x.mean("date"), lambda x: x.groupby("date.season").mean().mean("id")):
        assert select(drawn).mean("draw").values == pytest.approx(select(record).values, rel=0.2)


def test_saved_fit_gives_the_same_draws(fit, tmp_path):
    am.save(tmp_path / "fit.nc", fit.model, fit)
    arguments = {"times": pd.date_range("2900", periods=20), "random_seed": 0}
    loaded = am.load(tmp_path / "fit.nc").fit
    xr.testing.assert_identical(loaded.simulate(**arguments), fit.simulate(**arguments))


def test_steps_keep_the_name_of_the_site_dimension(fit):
    drawn = make_fit(draw_latent(100, 8, 4) + 2 * np.arange(8)).simulate(steps=300, random_seed=0)
    assert drawn.dims == ("time", "station")
    assert drawn.mean("time").values == pytest.approx(2 * np.arange(8), abs=0.8)
    assert fit.simulate(steps=3).dims == ("date", "id")


def test_disjoint_records_keep_their_site_means():
    values = draw_latent(1000, 8, 5) + np.arange(8)
    values[:500, :4] = values[500:, 4:] = np.nan
    fit, expected = make_fit(values), np.nanmean(values, axis=0)
    drawn = fit.simulate(times=TIMES, random_seed=0)
    filled = fit.fill(random_seed=0).where(np.isnan(values))
    # The mean of 500 times has a standard error of 0.08.
    for result in (drawn, filled):
        assert result.mean("time").values == pytest.approx(expected, abs=0.35)


def test_a_site_observed_only_in_summer_has_the_season_of_the_others():
    season = -10 * np.cos(2 * np.pi * np.arange(1100) / 365.25)
    values = draw_latent(1100, 10, 6) + season[:, None]
    values[~TIMES[:1100].month.isin([6, 7, 8]), 0] = np.nan
    fit = make_fit(values)
    for result in (fit.simulate(random_seed=0), fit.fill(random_seed=0)):
        errors = (result[:, 0] - season).groupby("time.month").mean()
        assert errors.values == pytest.approx(0, abs=1.5)


def test_unobserved_seasons_warn_and_are_not_extrapolated():
    values = draw_latent(1000, 4, 7)
    values[~TIMES[:1000].month.isin([6, 7, 8])] = np.nan
    fit = make_fit(values)
    fit.simulate(times=pd.date_range("2030-06-01", "2030-08-31"))
    with pytest.warns(AutoModelsWarning, match="over a month") as caught:
        drawn = fit.simulate(times=TIMES, random_seed=0)
    assert (caught[0].message.code, caught[0].filename) == ("unobserved_season", __file__)
    assert drawn.groupby("time.month").mean(...).values == pytest.approx(0, abs=0.8)
    with pytest.warns(AutoModelsWarning, match="no annual cycle"):
        make_fit(draw_latent(300, 4, 7)).simulate(times=TIMES[:300])


def test_unlabeled_sites_with_other_positions_are_rejected():
    data = make_series(draw_latent(100, 8, 8))
    fit = am.fit_generator(data, quiet=True)
    xr.testing.assert_identical(fit.predict(data.copy()), fit.predict())
    for other in (data[:, ::-1], data.assign_coords(x=data.x + 1)):
        with pytest.raises(InputError, match="their x and y differ") as raised:
            fit.predict(other)
        assert raised.value.code == "label_mismatch"


def test_diverging_parameters_are_rejected(fit):
    labels = pd.Index(fit.model_data.structure.parameters.labels)
    vector = np.where(labels.str.startswith("amount_on_amount_previous"), 5, fit.vector)
    assert calibrate_family(fit.model_data, vector) is None


def test_signed_series_starts_in_its_stationary_distribution():
    values = pd.DataFrame(draw_latent(400, 8, 2) + np.arange(8) - 4, columns=STATIONS.index)
    fit = am.fit_generator(values, covariates=STATIONS, temporal=True, quiet=True)
    first = fit.simulate(steps=1, draws=200, random_seed=0).values[:, 0]
    # Four standard errors of the mean of 200 draws, and the error of the fit.
    assert first.mean(axis=0) == pytest.approx(values.mean().to_numpy(), abs=0.4)


@pytest.mark.parametrize("kind", ["positions", "graph", "adjacency", "ordered"])
def test_single_field_keeps_its_covariate_effect(kind):
    table = pd.DataFrame({"x": POINTS[:, 0], "y": POINTS[:, 1], "group": np.arange(120) % 2})
    neighbors = am.Graph.nearest_neighbors(POINTS, 5)
    graphs = {
        "graph": neighbors,
        "adjacency": am.Graph(neighbors.to_adjacency((120,))),
        "ordered": am.OrderedGraph(POINTS),
    }
    values = draw_latent(1, 120, 3)[0] + table.group.to_numpy() - 0.5
    fit = am.fit_generator(values, graphs.get(kind), formula="group", covariates=table, quiet=True)
    means = fit.simulate(draws=100, random_seed=0).values.mean(axis=0)
    assert means[1::2].mean() - means[::2].mean() == pytest.approx(1, abs=0.25)
    assert fit.model.graph.has_positions == (kind != "adjacency")


def test_site_effects_are_not_biased_by_missing_fields():
    values = np.arange(200.0)[:, None] + np.array([0, 1, 3, 7, 0])
    values[:120, 1] = values[:, 4] = np.nan
    effects = estimate_site_effects(values, am.OrderedGraph(POINTS[:5]))
    assert effects - effects[0] == pytest.approx([0, 1, 3, 7, 2.75], abs=0.01)


def test_missing_positions_are_named(record):
    with pytest.raises(InputError, match="lon and lat") as raised:
        am.fit_generator(record.rename(id="site"))
    assert raised.value.code == "missing_argument"
    with pytest.raises(InputError, match="no value at site='h'"):
        am.fit_generator(record, covariates=STATIONS[:-1])
