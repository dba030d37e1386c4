"""Monte Carlo maximum likelihood: its error, strong coupling and the boundary."""

import numpy as np
import pytest
from scipy import ndimage, stats

import automodels as am


def fit_exactly(model, data, **options):
    return model.fit(data, likelihood="exact", random_seed=0, **options)


def sum_earlier_neighbors(x):
    return ndimage.correlate(x, [[0, 1], [1, 0]], mode="constant", axes=(-2, -1))


def test_the_monte_carlo_error_is_the_standard_deviation_over_seeds():
    model = am.autologistic(isotropic=True)
    field = model.simulate({"a": -1, "c": 0.5}, (20, 20), random_seed=6)
    fits = [model.fit(field, likelihood="exact", random_seed=seed) for seed in range(12)]
    std = np.std([fit.vector for fit in fits], axis=0, ddof=1)
    ratio = std / np.mean([fit.estimates.monte_carlo_error[0] for fit in fits], axis=0)
    lower, upper = np.sqrt(stats.chi2.ppf([0.001, 0.999], 11) / 11)
    assert ((lower < ratio) & (ratio < upper)).all()
    np.testing.assert_array_equal(fit_exactly(model, field).vector, fits[0].vector)


def test_a_texture_beyond_the_critical_coupling(monkeypatch):
    noise = ndimage.gaussian_filter(np.random.default_rng(8).normal(size=(32, 32)), 1)
    model, z = am.autologistic(isotropic=True), noise > -0.1
    assert model.fit(z).params.c > 1.7627
    fields = fit_exactly(model, z).simulate(draws=200, random_seed=0).values
    # At the maximum the sufficient statistics match, up to the error of both simulations.
    for summary in (lambda x: x, lambda x: x * sum_earlier_neighbors(x)):
        simulated = summary(fields).sum(axis=(1, 2))
        assert abs(simulated.mean() - summary(z * 1.0).sum()) < 5 * stats.sem(simulated)
    monkeypatch.setattr("automodels.estimation.monte_carlo.MAX_COST", 1 << 20)
    with pytest.raises(am.ConvergenceError, match="cost too much"):
        fit_exactly(model, z)
    assert "cost too much" in fit_exactly(model, z[None], by="field").reason.item()


def test_clustered_counts_lie_on_the_boundary():
    counts = np.random.default_rng(7).poisson(np.linspace(0.5, 5, 12), (12, 12))
    fit = fit_exactly(am.autopoisson(isotropic=True), counts)
    assert fit.params.c == 0
    assert fit.stderr.c.isnull()
    assert fit.edge != ""
    assert abs(fit.params.a - np.log(counts.mean())) < 4 * fit.monte_carlo_error.a


def test_no_estimate_is_an_error():
    model, isolated = am.autologistic(isotropic=True), np.zeros((8, 8))
    with pytest.raises(am.EstimateError, match="all zero"):
        fit_exactly(model, isolated)
    isolated[::3, ::3] = 1
    with pytest.raises(am.EstimateError, match="no maximum"):
        fit_exactly(model, isolated)
    assert -20 < fit_exactly(model, isolated, priors={}).params.c < 0
