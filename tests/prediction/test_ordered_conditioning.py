"""Conditioning of ordered models, against enumeration and the Gaussian closed form."""

import itertools

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, special, stats

import automodels as am
from automodels.conditionals.numeric import compute_log_conditionals, compute_natural_parameters
from automodels.data import chunks
from automodels.data.groups import make_groups
from automodels.data.model_data import prepare_data
from automodels.estimation.estimates import Estimates
from automodels.prediction import ordered_sampler
from automodels.prediction.imputation import iter_filled
from automodels.prediction.predict import iter_predictions

POINTS = np.random.default_rng(0).random((5, 2))
REGIMES = [("nearest", 0, [0.5])]
GAUSSIAN = {"alpha": ["a", "b"], "beta": [["c", 0], [0, 0]]}


def make_fit(model, data, params=None, **arguments):
    """Return a fit with the given parameters, by default random ones."""
    model_data = prepare_data(model.declaration, data, **arguments)
    parameters = model_data.structure.parameters
    vector = np.random.default_rng(1).normal(size=parameters.size)
    vector = vector if params is None else parameters.to_vector(params)
    matrix = np.eye(len(vector))[None]
    is_active = np.zeros((1, len(model_data.admissible_set.incidence_matrix)), bool)
    counts, reasons = np.ones(1, int), np.array([None])
    estimates = Estimates(
        vector[None], matrix, matrix, matrix, np.ones(1), counts, is_active, reasons
    )
    return am.Fit(model, model_data, make_groups(model_data), estimates, "test")


def enumerate_completions(fit, data, labels=(0, 1), **arguments):
    """Return all values (states, missing sites) of the missing sites, and their probabilities."""
    mask = np.isnan(data) & ~arguments.get("outside", np.False_)
    states = np.array(list(itertools.product(labels, repeat=mask.sum())), float)
    fields = np.repeat(data[None], len(states), axis=0)
    fields[:, mask] = states
    dims = ("state", *fit.model_data.dimensions.dims)
    model_data = prepare_data(fit.model.declaration, xr.DataArray(fields, dims=dims), **arguments)
    densities = compute_log_conditionals(model_data, fit.vector)[0].reshape(len(states), -1)
    return states, special.softmax(np.nansum(densities, axis=1))


def make_case(name):
    rng, arguments, labels = np.random.default_rng(2), {}, (0, 1)
    if name == "regimes":
        graph = am.MultiscaleLattice(2, regimes=REGIMES, root_class=True, skip_missing=False)
        model = am.AutoModel(am.Bernoulli(), graph, alpha=["a ~ 1 + u"], beta=[["c"]])
        covariates = xr.Dataset({"u": (("y", "x"), rng.normal(size=(4, 4)))})
        arguments = {"covariates": covariates, "outside": np.arange(16).reshape(4, 4) == 2}
        shape, missing = (4, 4), [0, 5, 6, 10, 14]
    elif name == "series":
        graph = am.OrderedGraph(POINTS[:3], 2)
        model = am.AutoModel(am.Bernoulli(), graph, previous=[["p"]], previous_neighbors=[["q"]])
        shape, missing = (5, 3), [3, 4, 5, 7, 13]
    else:
        model = am.AutoModel(am.Categorical(3), am.OrderedGraph(POINTS, 2), centered=False)
        shape, missing, labels = (5,), model.graph.order[[0, 1, 4]], (0, 1, 2)
    data = rng.choice(labels, shape).astype(float)
    data.flat[missing] = np.nan
    return make_fit(model, data, **arguments), data, labels, arguments


@pytest.mark.parametrize("name", ["regimes", "series", "labels"])
def test_imputations_match_enumeration(name):
    fit, data, labels, arguments = make_case(name)
    states, expected = enumerate_completions(fit, data, labels, **arguments)
    draws = fit.impute(draws=4000, random_seed=0).values
    counts = (draws[:, np.isnan(data)][:, None] == states).all(axis=2).sum(axis=0)
    assert counts.sum() == 4000
    assert (
        stats.chi2.sf(
            np.sum((counts - 4000 * expected) ** 2 / (4000 * expected + 1)), len(states) - 1
        )
        > 1e-3
    )


@pytest.mark.parametrize("name", ["regimes", "series", "labels"])
def test_predictions_match_enumeration(name):
    fit, data, labels, arguments = make_case(name)
    actual = fit.predict(draws=12000, random_seed=0).probability_zero.values
    is_predicted = ~np.isnan(actual)
    assert (~is_predicted).sum() == {"regimes": 1, "series": 3, "labels": 0}[name]
    for site in np.flatnonzero(is_predicted):
        held_out = data.copy()
        held_out.flat[site] = np.nan
        states, weights = enumerate_completions(fit, held_out, labels, **arguments)
        expected = weights @ (states[:, np.isnan(held_out.ravel()[:site]).sum()] == 0)
        assert actual.flat[site] == pytest.approx(expected, abs=0.03)


def test_windows_continue_a_series(monkeypatch):
    fit, data, *_ = make_case("series")
    states, weights = enumerate_completions(fit, data)
    monkeypatch.setattr(chunks, "TIME_CHUNK_SITES", 3)
    draws = fit.impute(draws=4000, random_seed=0).values[:, np.isnan(data)]
    np.testing.assert_allclose(draws.T @ draws / 4000, states.T * weights @ states, atol=0.03)


@pytest.fixture(scope="module")
def gaussian():
    """A fit to smooth fields, a draw from it, and the precision and linear term of that draw."""
    rng, size = np.random.default_rng(0), 24
    fields = ndimage.gaussian_filter(rng.normal(size=(60, size, size)), (0, 3, 3), mode="wrap")
    fields = fields / fields.std() + 0.1 * rng.normal(size=fields.shape)
    fit = am.AutoModel(am.Normal(), am.MultiscaleLattice(4), **GAUSSIAN).fit(fields)
    impulses = np.eye(size**2 + 1, size**2, -1).reshape(-1, size, size)
    theta = compute_natural_parameters(prepare_data(fit.model.declaration, impulses), fit.vector)
    theta = theta.reshape(2, len(impulses), -1)
    precisions = 2 * abs(theta[1, 0])
    whitening = np.eye(size**2) - (theta[0, 1:] - theta[0, 0]) / precisions
    field = fit.simulate(random_seed=0).values
    return fit, field, whitening * precisions @ whitening.T, whitening @ theta[0, 0]


def condition_gaussian(gaussian, mask):
    _, field, precision, linear = gaussian
    covariance = np.linalg.inv(precision[np.ix_(mask.ravel(), mask.ravel())])
    return covariance @ (linear - precision @ np.where(mask, 0, field).ravel())[
        mask.ravel()
    ], covariance


def test_large_region_matches_gaussian_closed_form(gaussian):
    (fit, field, *_), mask = gaussian, np.zeros((24, 24), bool)
    mask[3:18, 5:20] = True
    mean, covariance = condition_gaussian(gaussian, mask)
    result = fit.model.simulate(
        fit.params, given=np.where(mask, np.nan, field), draws=96, random_seed=0
    )
    assert result.attrs["method"] == "metropolis"
    np.testing.assert_array_equal(result.values[0, ~mask], field[~mask])
    scores = (result.values[:, mask] - mean) / np.sqrt(covariance.diagonal())
    assert np.sqrt(np.mean(scores.mean(axis=0) ** 2)) < 0.25
    assert scores.std() == pytest.approx(1, abs=0.1)


def test_predictions_match_gaussian_closed_form(gaussian):
    fit, field, precision, linear = gaussian
    std = precision.diagonal() ** -0.5
    mean = field.ravel() + (linear - precision @ field.ravel()) * std**2
    result = fit.predict(field)
    np.testing.assert_allclose((result["mean"].values.ravel() - mean) / std, 0, atol=1e-3)
    scores = (result.quantiles.values.reshape(3, -1) - mean) / std
    np.testing.assert_allclose(scores.T - special.ndtri([0.05, 0.5, 0.95]), 0, atol=0.06)


def test_predictions_beside_missing_sites_match_gaussian_closed_form(gaussian):
    (fit, field, *_), mask = gaussian, np.random.default_rng(0).random((24, 24)) < 0.2
    actual, errors = fit.predict(np.where(mask, np.nan, field), random_seed=0)["mean"].values, []
    for site in range(0, mask.size, 5):
        held_out = mask | (np.arange(mask.size).reshape(mask.shape) == site)
        mean, covariance = condition_gaussian(gaussian, held_out)
        rank = held_out.ravel()[:site].sum()
        errors.append((actual.flat[site] - mean[rank]) / np.sqrt(covariance[rank, rank]))
    assert np.sqrt(np.mean(np.square(errors))) < 0.2


FAMILIES = {
    "counts": (am.Poisson(), [1.5], -0.15, np.arange(60.0)),
    "hurdle": (am.Hurdle(am.WarpedNormal([0.5, 1, 3], [0, 1, 2])), [-1, 0.5, 1], 1.0, None),
    "gamma": (am.MixedState(am.Gamma()), [0.5, 2, 1], 1.0, None),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_single_site_matches_quadrature(name):
    family, alpha, interaction, grid = FAMILIES[name]
    beta = np.zeros((family.size, family.size), object)
    beta[0, 0] = "c"
    if name == "hurdle":
        beta[1, 1] = 1.5
    model = am.AutoModel(family, am.OrderedGraph(POINTS, 2), alpha=alpha, beta=beta)
    data, site = np.array([1.0, 2, 0, 3, 1]), model.graph.order[0]
    data[site], widths = np.nan, 1.0
    if grid is None:
        grid = np.append(0, np.geomspace(1e-4, 100, 4000))
        widths = np.append(1, np.gradient(grid[1:]))
    fit = make_fit(model, data, {"c": interaction})
    weights = enumerate_completions(fit, data, grid)[1] * widths
    weights /= weights.sum()
    mean, upper = weights @ grid, grid[np.searchsorted(weights.cumsum(), 0.95)]
    result = fit.predict().isel(site=site)
    actual = [result.probability_zero, result["mean"], result.quantiles[-1]]
    np.testing.assert_allclose(actual, [weights[0], mean, upper], rtol=0.03)
    draws = fit.impute(draws=4000, random_seed=0).values[:, site]
    assert draws.mean() == pytest.approx(mean, abs=4 * draws.std() / np.sqrt(4000))


def test_sites_without_observed_descendants_take_no_sweep():
    model = am.AutoModel(am.Bernoulli(), am.MultiscaleLattice(2))
    given = np.full((6, 6), np.nan)
    given[::2, ::2] = 1
    assert model.simulate({"a": 0, "c": 1}, given=given).attrs == {"method": "exact"}


def test_posterior_gives_each_copy_its_parameters():
    model = am.AutoModel(am.Normal(), am.OrderedGraph(POINTS), alpha=["a", -50], beta=0)
    data = np.where(np.arange(5) < 2, np.nan, 0)
    posterior = xr.Dataset({"a": (("chain", "draw"), 1000.0 * np.arange(20)[None])})
    draws = make_fit(model, data, {"a": 0}).impute(draws=20, posterior=posterior, random_seed=0)
    for site in range(2):
        np.testing.assert_allclose(np.sort(draws.values[:, site]), 10 * np.arange(20), atol=0.5)


def test_first_field_of_a_series_is_not_drawn_towards_zero():
    template = [[9.0, 0], [0, 0]]
    model = am.AutoModel(am.Normal(), am.OrderedGraph(POINTS), ["a", -5], 0, previous=template)
    data = np.full((4, 5), 100.0)
    data[0, 0] = data[:, 1] = np.nan
    filled = make_fit(model, data, {"a": 100}).fill(statistic="mean", random_seed=0)
    np.testing.assert_allclose(filled, 100, atol=0.5)


def test_drift_gives_a_warning(gaussian, monkeypatch):
    fit, field, *_ = gaussian
    monkeypatch.setattr(ordered_sampler, "DEFAULT_SWEEPS", 2)
    monkeypatch.setattr(ordered_sampler, "MAX_SWEEPS", 2)
    data = np.where(np.random.default_rng(0).random(field.shape) < 0.9, np.nan, field + 5)
    with pytest.warns(am.AutoModelsWarning, match="drift"):
        fit.impute(data, draws=64, random_seed=0)


def test_site_without_value_and_covariate_stays_missing():
    fit, data, _, arguments = make_case("regimes")
    covariates = arguments["covariates"].copy(deep=True)
    covariates.u[1, 1] = covariates.u[3, 3] = np.nan
    with pytest.warns(am.AutoModelsWarning, match="1 missing values remain"):
        filled = fit.fill(covariates=covariates, random_seed=0)
    assert np.flatnonzero(np.isnan(filled)).tolist() == [2, 5]
    assert fit.predict(covariates=covariates)["mean"].isnull().sum() == 3


@pytest.fixture(scope="module")
def rain():
    """A fit to a series of intermittent fields with skewed amounts, and that series."""
    family = am.Hurdle(am.WarpedNormal([0.5, 1, 3], [0, 1, 2]))
    beta, previous = np.diag([1.0, 0.4, 0]), np.diag([1.0, 0.2, 0])
    graph = am.MultiscaleLattice(3)
    model = am.AutoModel(family, graph, alpha=["a", 0.5, 1], beta=beta, previous=previous)
    series = model.simulate({"a": -2.3}, (20, 20), steps=12, random_seed=0)
    return make_fit(model, series, {"a": -2.3}), series


def test_fill_keeps_the_histogram_by_default(rain):
    (fit, series), mask = rain, np.random.default_rng(0).random((12, 20, 20)) < 0.3
    mask[5] = True
    draws = fit.impute(series.where(~mask), draws=16, sweeps=4, random_seed=0).values[:, mask]
    matched, median = (
        fit.fill(series.where(~mask), statistic=name, draws=32, sweeps=4, random_seed=0).values[
            mask
        ]
        for name in (None, "median")
    )
    for summarize in (np.mean, lambda x: np.mean(x > 0), lambda x: np.quantile(x, 0.98)):
        assert summarize(matched) == pytest.approx(summarize(draws), rel=0.1)
        assert summarize(matched) == pytest.approx(summarize(series.values[mask]), rel=0.25)
    assert median.mean() < 0.7 * matched.mean()


def test_each_large_region_keeps_its_histogram():
    model = am.AutoModel(am.Normal(), am.MultiscaleLattice(1), ["a ~ 0 + u", -0.5], beta=0)
    data = np.full((21, 10), np.nan)
    data[10], means = 0, np.repeat([0.0, 0.5], [11, 10])[:, None] * np.ones(10)
    filled = make_fit(model, data, {"a": 1}, covariates={"u": means}).fill(random_seed=0).values
    for region, mean in (filled[:10], 0), (filled[11:], 0.5):
        assert (region.mean(), region.std()) == pytest.approx((mean, 1), abs=0.05)


def test_iterators_cover_the_data(rain, monkeypatch):
    fit, series = rain
    data = series[:4].copy()
    data[1, 3, 4] = data[3, 0, 0] = np.nan
    monkeypatch.setattr(chunks, "TIME_CHUNK_SITES", 400)
    counts = data.isnull().sum(["y", "x"]).variable
    filled = list(iter_filled(fit, data, field_mask=counts > 0, missing_counts=counts))
    assert [index["time"].start for index, _ in filled] == [1, 3]
    assert all(part.notnull().all() for _, part in filled)
    parts = [part["mean"] for _, part in iter_predictions(fit, data, random_seed=0)]
    monkeypatch.undo()
    np.testing.assert_allclose(xr.concat(parts, "time"), fit.predict(data)["mean"], atol=0.5)


def test_advected_model_fills_empty_and_dry_fields(rain):
    fit, series = rain
    graph = am.AdvectedLattice(2, velocity=(0, 1), fixed_velocity=True, skip_missing=False)
    model = fit.model.replace(graph=graph, previous=np.diag([0.3, 0.05, 0]))
    data = series[:, :8, :8].copy()
    data[[2, 5, 6, 11]], data[8], data[9, 2:4] = np.nan, 0, np.nan
    fit = make_fit(model, data, {"a": -2.3})
    assert fit.impute(draws=3, sweeps=2, random_seed=0).notnull().all()
    assert fit.fill(sweeps=2, random_seed=0).notnull().all()
    assert fit.predict(sweeps=2, random_seed=0)["mean"][1:].notnull().all()


def test_grouped_fit_predicts_each_field_with_its_parameters():
    model = am.AutoModel(am.Normal(), am.MultiscaleLattice(1), **GAUSSIAN)
    fields = np.random.default_rng(0).normal([[[0]], [[9]]], size=(2, 12, 12))
    actual = model.fit(fields, by="field").predict()["mean"]
    np.testing.assert_allclose(actual[1], model.fit(fields[1]).predict()["mean"], atol=1e-4)


def test_undirected_fit_rejects_ordered_options():
    fit = am.autologistic().fit(np.random.default_rng(0).integers(2, size=(16, 16)))
    with pytest.raises(am.InputError, match="statistic"):
        fit.fill(statistic="matched")
    with pytest.raises(am.UnsupportedError, match="coordinates"):
        fit.predict(coordinates={"x": [0], "y": [0]})
