"""Intervals near the boundary of the admissible set, and with competing maxima."""

import numpy as np
import pytest
from scipy import ndimage, optimize, stats

import automodels as am
from automodels.pseudolikelihood.objective import PseudoLikelihood

QUANTILE = stats.norm.ppf(0.975)


def assert_coverage(fit, truth):
    """Test for 95% coverage, at a significance level of 0.1% for each parameter."""
    table, count = fit.summary(), fit.groups.size
    lower, upper = (table[end].to_numpy().reshape(count, -1) for end in ("lower", "upper"))
    hits = ((lower <= truth) & (truth <= upper)).sum(axis=0)
    assert (hits >= stats.binom.ppf(0.001, count, 0.95)).all(), hits


@pytest.mark.parametrize("c", [0.0, -0.015])
def test_coverage_on_and_near_the_boundary(c):
    model = am.autopoisson(isotropic=True)
    fields = model.simulate({"a": 1.0, "c": c}, (20, 20), draws=200, sweeps=20, random_seed=1)
    fit = model.fit(fields, by="draw")
    assert (fit.edge != "").any()
    assert (fit.summary().upper.xs("c", level="parameter") <= 0).all()
    assert_coverage(fit, [1.0, c])


def test_an_interval_on_the_boundary_inverts_the_restricted_likelihood_ratio():
    model, rng = am.autopoisson(isotropic=True), np.random.default_rng(0)
    fit = model.fit(rng.poisson(np.exp(1 + np.linspace(-0.5, 0.5, 20)), (20, 20)))
    assert fit.edge != ""
    _, gradient, information = PseudoLikelihood(fit.model_data, fit.groups)(
        fit.vector[None], np.arange(1)
    )
    unconstrained = fit.vector[1] + np.linalg.solve(information[0], gradient[0])[1]
    variance = fit.estimates.covariance[0, 1, 1]
    expected = optimize.brentq(
        lambda c: ((c - unconstrained) ** 2 - unconstrained**2) / variance - QUANTILE**2, -1, 0
    )
    assert fit.summary().loc["c", ["lower", "upper"]].tolist() == pytest.approx(
        [expected, 0], rel=1e-4
    )


def test_far_beyond_the_boundary_the_standard_error_is_tangential():
    rng, count = np.random.default_rng(0), 100
    noise = ndimage.gaussian_filter(rng.normal(size=(count, 48, 48)), (0, 1, 1), mode="wrap")
    fit = am.autopoisson(isotropic=True).fit(rng.poisson(np.exp(1 + 1.2 * noise)), by="field")
    assert (fit.edge != "").all()
    relative_error = 1 / np.sqrt(2 * (count - 1))
    assert fit.params.a.std(ddof=1).item() == pytest.approx(
        fit.stderr.a.mean().item(), rel=3.3 * relative_error
    )


def test_an_interval_ends_at_the_bound_of_its_parameter():
    x = np.zeros((30, 30))
    x[::2, ::3], x[5:9, 5:9], x[20, 20] = 0.1, 0.1, 50
    x *= np.random.default_rng(0).uniform(1, 2, x.shape)
    row = am.positive_gaussian().fit(x).summary().loc["b"]
    assert row.estimate - 1.96 * row.stderr < 0 == row.lower
    assert row.upper == pytest.approx(row.estimate + 1.96 * row.stderr, rel=1e-4)


def test_a_precision_has_no_negative_lower_end():
    fields = np.random.default_rng(0).standard_t(2, (40, 7, 7))
    table = am.autonormal(boundary="fixed").fit(fields, by="field").summary().xs("b", level=1)
    crosses_zero = table.estimate < QUANTILE * table.stderr
    assert crosses_zero.any()
    assert (table.lower[crosses_zero] == 0).all()
    assert (table.lower.dropna() >= 0).all()


def test_an_interval_ends_at_the_bound_that_a_fixed_precision_implies():
    model = am.AutoModel(
        am.families.Normal(square_sign=-1),
        am.Lattice(boundary="torus"),
        ["a", 0.5],
        [["c", 0], [0, 0]],
        isotropic=True,
    )
    fields = model.simulate({"a": 0, "c": 0.23}, (10, 10), draws=20, random_seed=0)
    upper = model.fit(fields, by="draw").summary().upper.xs("c", level="parameter")
    # The precision matrix I - c W is singular at c = 1/4.
    assert upper.max() == pytest.approx(0.25, abs=1e-6)


def test_a_centered_rate_has_no_negative_lower_end():
    fields = np.random.default_rng(0).exponential(size=(10, 4, 4)) ** 3
    table = am.autoexponential(centered=True, isotropic=True).fit(fields, by="field").summary()
    assert table.lower.xs("a", level="parameter").min() == 0


def test_an_interior_fit_has_wald_intervals():
    model = am.autonormal()
    field = model.simulate({"a": 0, "b": 0.5, "c": 0.1}, (32, 32), random_seed=0)
    table = model.fit(field).summary(0.9)
    expected = stats.norm.interval(0.9, table.estimate, table.stderr)
    np.testing.assert_allclose([table.lower, table.upper], expected)


@pytest.mark.parametrize("likelihood", ["pseudo", "exact"])
def test_an_estimate_at_the_bound_of_a_prior_is_on_the_boundary(likelihood):
    model = am.autonormal(isotropic=True)
    field = model.simulate({"a": 0, "b": 0.5, "c": -0.1}, (16, 16), random_seed=0)
    priors = {"c": am.Prior("HalfNormal", sigma=1)}
    row = model.fit(field, priors=priors, likelihood=likelihood).summary().loc["c"]
    assert np.isnan(row.stderr)
    assert row.lower == 0 < row.upper
    assert "prior's support" in row.note


@pytest.fixture(scope="module")
def centered_fit():
    model = am.autologistic(formula="1 + x", isotropic=True, centered=True)
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(32, 32)), 4)
    covariates = {"x": stats.zscore(smooth, axis=None)}
    truth = {"a": [-1, 0.5], "c": 1.3}
    fields = model.simulate(
        truth, (32, 32), draws=30, sweeps=500, covariates=covariates, random_seed=0
    )
    return model.fit(fields, by="draw", covariates=covariates)


def test_coverage_with_competing_maxima(centered_fit):
    assert_coverage(centered_fit, [-1, 0.5, 1.3])
    table = centered_fit.summary()
    margins = np.maximum(table.upper - table.estimate, table.estimate - table.lower)
    np.testing.assert_allclose(margins, QUANTILE * table.stderr)
