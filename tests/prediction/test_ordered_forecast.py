"""Forecasts of ordered models, against the exact distribution of a Markov chain."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special

import automodels as am
from automodels.exceptions import InputError

DRAW_COUNT = 300
GRAPHS = {
    "lattice": (am.MultiscaleLattice(2), (5, 6)),
    "lattice with absent parents": (am.MultiscaleLattice(2, skip_missing=False), (5, 6)),
    "sites": (am.OrderedGraph(np.random.default_rng(0).random((30, 2))), (30,)),
}


def fit_chains(graph_name, alpha="a", covariates=None):
    """Fit a model in which every site is a binary Markov chain."""
    graph, shape = GRAPHS[graph_name]
    model = am.AutoModel(am.Bernoulli(), graph, [alpha], 0, previous=[["p"]])
    data = am.AutoModel(am.Bernoulli(), graph, ["a"], 0, previous=[["p"]]).simulate(
        {"a": -2, "p": 3}, shape, steps=40, random_seed=0
    )
    return model.fit(data, covariates=covariates), data


@pytest.mark.parametrize("graph_name", GRAPHS)
@pytest.mark.parametrize("empty_count", [0, 2])
def test_forecast_follows_the_transition_matrix(graph_name, empty_count):
    fit, data = fit_chains(graph_name)
    history = xr.ones_like(data[:4])
    history[4 - empty_count :] = np.nan
    forecast = fit.forecast(3, data=history, draws=DRAW_COUNT, random_seed=0)
    theta = fit.params.a + fit.params.p * xr.DataArray([0, 1], dims="state")
    if "site_class" in theta.dims:
        weights = xr.DataArray([9, 6, 15], dims="site_class")
    else:
        weights = xr.DataArray(1)
    probabilities, expected = xr.ones_like(weights), []
    for _ in range(empty_count + 3):
        after_zero, after_one = special.expit(theta).transpose("state", ...)
        probabilities = after_zero + probabilities * (after_one - after_zero)
        expected.append(probabilities.weighted(weights).mean().item())
    means = forecast.values.reshape(DRAW_COUNT, 3, -1).mean(axis=(0, 2))
    assert_allclose(means, expected[empty_count:], atol=4 * 0.5 / np.sqrt(30 * DRAW_COUNT))


def test_members_use_different_posterior_draws():
    fit, data = fit_chains("sites")
    posterior = xr.concat([0 * fit.params, 0 * fit.params], "draw").expand_dims("chain")
    posterior["a"] = posterior.a + xr.DataArray([-30, 30], dims="draw")
    forecast = fit.forecast(2, data=data, draws=2, posterior=posterior, random_seed=0)
    assert sorted(forecast.mean(["time", "site"]).values) == [0, 1]


def test_future_covariates_are_aligned_with_forecast_times():
    past = xr.DataArray(np.random.default_rng(0).normal(size=40), dims="time")
    fit, _ = fit_chains("sites", "a ~ u", {"u": past})
    slope = fit.params.a.values[1]
    future = xr.DataArray(np.array([50, -50]) / slope, dims="time")
    forecast = fit.forecast(2, covariates={"u": future}, draws=2, random_seed=0)
    assert forecast.mean(["draw", "site"]).values.tolist() == [1, 0]


@pytest.mark.parametrize("length", [1, 3])
def test_history_outside_the_support_is_rejected(length):
    fit, data = fit_chains("lattice")
    with pytest.raises(InputError) as caught:
        fit.forecast(1, data=data[:length] + 0.5)
    assert caught.value.code == "outside_support"
