import itertools

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.prediction import temporal_smoothing
from automodels.prediction.missing_sampler import MissingSiteSampler, SamplingOptions
from automodels.prediction.missing_sites import MissingSites

BINARY = np.array([[0, 0, 1], [np.nan] * 3, [np.nan, 1, np.nan], [1, np.nan, 0], [1, 1, np.nan]])


DRIFT = {"a": -2, "p": 2, "q": [2, 0.3, 0, 0]}


def fit_simulated(model, truth, shape=(20, 20), **options):
    return model.fit(model.simulate(truth, shape, sweeps=20, random_seed=0, **options))


def make_series(values):
    return xr.DataArray(values, dims=("time", "y", "x"))


def enumerate_probabilities(fit, values):
    """Return P(1) at the missing sites of a binary series (time, x), by exact enumeration."""
    named = {name: np.ravel(value) for name, value in fit.params.items()}
    a, p, c = named["a"], named["p"], named.get("c", [0])[0]
    from_right, from_left = named["q"][:2]
    states = np.array(list(itertools.product([0, 1], repeat=values.shape[1])))

    def compute_log_transition(previous, current):
        theta = (
            a
            + p * previous
            + from_right * np.r_[previous[1:], 0]
            + from_left * np.r_[0, previous[:-1]]
        )
        energies = [x @ theta + c * (x[..., 1:] * x[..., :-1]).sum(-1) for x in (current, states)]
        return energies[0] - logsumexp(energies[1])

    is_missing, log_weights = np.isnan(values), []
    completions = np.array(list(itertools.product([0, 1], repeat=is_missing.sum())))
    for completion in completions:
        complete = values.copy()
        complete[is_missing] = completion
        log_weights.append(
            sum(itertools.starmap(compute_log_transition, itertools.pairwise(complete)))
        )
    return softmax(log_weights) @ completions


def test_empty_field_and_its_dependents_match_enumeration():
    fit = fit_simulated(
        am.autologistic(previous="p", previous_neighbors="q").replace(beta=0), DRIFT, steps=9
    )
    exact, draws = enumerate_probabilities(fit, BINARY), 5000
    drawn = fit.impute(make_series(BINARY[:, None]), draws=draws, random_seed=0).values[:, :, 0]
    assert (drawn == BINARY)[:, ~np.isnan(BINARY)].all()
    assert_allclose(drawn.mean(axis=0)[np.isnan(BINARY)], exact, atol=2 / np.sqrt(draws))
    mean = fit.fill(make_series(BINARY[:, None]), statistic="mean", draws=draws, random_seed=0)
    # fill takes 10 draws per chain.
    assert_allclose(mean.values[:, 0][np.isnan(BINARY)], exact, atol=2 / np.sqrt(draws / 10))


def test_later_times_reduce_the_error_with_interaction_within_a_time():
    model = am.autologistic(previous="p", previous_neighbors="q")
    fit = fit_simulated(model, DRIFT | {"a": -3, "c": [0.8, 0]}, steps=9)
    exact, data = enumerate_probabilities(fit, BINARY), make_series(BINARY[:, None])
    drawn = fit.impute(data, draws=5000, random_seed=0).mean("draw")
    past_only = fit.predict(data, draws=5000, random_seed=0)["mean"]
    errors = [abs(item.values[:, 0][np.isnan(BINARY)] - exact).max() for item in (drawn, past_only)]
    assert errors[0] < errors[1] / 4


def test_gaussian_bridge_matches_the_closed_form():
    model = am.AutoModel(am.Normal(-1), am.Lattice(), ["a", "b"], 0, previous=[["p", 0], [0, 0]])
    fit = fit_simulated(model, {"a": 0, "b": 0.5, "p": 0.9}, steps=9)
    a, b, p = fit.vector
    values, draws = np.r_[0, [np.nan] * 5, 5], 2000
    steps = (np.eye(7) - p / (2 * b) * np.eye(7, k=-1))[1:]
    covariance = np.linalg.inv(steps[:, 1:-1].T @ steps[:, 1:-1])
    mean = covariance @ steps[:, 1:-1].T @ (a / (2 * b) - steps[:, -1] * 5)
    std = np.sqrt(np.diag(covariance) / (2 * b))
    drawn = fit.impute(values[:, None, None], draws=draws, random_seed=0).values[:, 1:-1, 0, 0]
    assert (abs(drawn.mean(axis=0) - mean) < 4 * std / np.sqrt(draws)).all()
    assert_allclose(drawn.std(axis=0), std, rtol=4 / np.sqrt(2 * draws))


def test_chain_is_resumable():
    model = am.autologistic(previous="p", isotropic=True)
    missing = MissingSites(prepare_data(model.declaration, make_series(BINARY[:, None])))

    def run_chain(*step_counts):
        options = SamplingOptions(50, None, np.random.default_rng(0))
        sampler = MissingSiteSampler(missing, np.array([-1, 0.5, 1]), options)
        chain = temporal_smoothing.SmoothingChain(sampler)
        for steps in step_counts:
            chain.advance(steps)
        return chain.read_values()

    assert np.array_equal(run_chain(2, 3), run_chain(5))
    assert not np.array_equal(run_chain(2), run_chain(5))


def test_chains_that_drift_at_the_limit_raise_or_leave_nan(monkeypatch):
    model = am.AutoModel(am.Normal(-1), am.Lattice(), ["a", "b"], 0, previous=[["p", 0], [0, 0]])
    fit = fit_simulated(model, {"a": 0, "b": 0.5, "p": 0.9}, steps=9)
    values = np.broadcast_to(np.r_[0, [np.nan] * 5, 1000][:, None, None], (7, 5, 5))
    monkeypatch.setattr(temporal_smoothing, "_MAX_BURN_IN", 32)
    with pytest.raises(am.ConvergenceError, match="after 32 steps.*later times.*sweeps=N"):
        fit.impute(values, random_seed=0)
    with pytest.warns(UserWarning, match="125 missing values remain NaN.*sweeps="):
        fit.fill(values, random_seed=0)
