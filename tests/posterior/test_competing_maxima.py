"""Posteriors and Wald tests of a centered model with three maxima of equal height."""

import numpy as np
import pytest
from scipy import ndimage, optimize, special, stats

import automodels as am

MODEL = am.autologistic(centered=True, isotropic=True, boundary="torus")


@pytest.fixture(scope="module")
def field():
    """Swapping 0 and 1 reflects this field, so the uncentered model has a = -2 c."""
    half = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 20)), 1.2) > 0
    return np.hstack([half, ~half[:, ::-1]])


@pytest.fixture(scope="module")
def roots(field):
    """The centered intercepts that match the uncentered estimate: a - 4 c expit(a) = -2 c."""
    c = float(MODEL.replace(centered=False).fit(field).params.c)
    root = optimize.brentq(lambda a: a - 4 * c * special.expit(a) + 2 * c, 1, 20)
    return np.array([-root, 0, root])


def test_a_wald_test_rejects_none_of_the_maxima(field, roots):
    fit = MODEL.fit(field)
    for root in roots:
        result = am.linear_test(fit, f"a = {root}")
        assert result.pvalue > 0.99
        assert "competing maximum" in str(result)
    assert am.linear_test(fit, "c = 0").pvalue < 1e-6


def test_the_posterior_has_a_third_of_its_draws_at_each_maximum(field, roots):
    options = {"draws": 60, "tune": 30, "random_seed": 1, "quiet": True}
    options |= {"compile_kwargs": {"mode": "FAST_COMPILE"}, "compute_convergence_checks": False}
    draws = MODEL.sample(field, chains=1, **options).posterior.a.values[0]
    nearest = np.abs(draws[:, None] - roots).argmin(axis=1)
    assert stats.chisquare(np.bincount(nearest, minlength=3)).pvalue > 0.001


def test_to_pymc_needs_a_prior_that_selects_one_maximum(field):
    with pytest.raises(ValueError, match="3 maxima"):
        MODEL.to_pymc(field)
    for sign in (-1, 1):
        model = MODEL.to_pymc(field, {"a": am.Prior("Normal", mu=4.5 * sign, sigma=0.3)})
        assert np.sign(model["parameter_vector_mode"].get_value()[0]) == sign
