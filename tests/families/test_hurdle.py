"""Hurdle against SciPy, and against the mixed state that has the same distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import automodels as am

BASES = [
    (am.Gamma(), {"shape": 0.8, "rate": 2}),
    (am.Normal(), {"mu": 1, "sigma": 2}),
    (am.Poisson(), {"rate": 1.5}),
    (am.Binomial(5), {"p": 0.3}),
    (am.WarpedNormal([0.5, 2, 4], [0, 2, 2.5]), {"mu": 1, "sigma": 1}),
]


@pytest.mark.parametrize(("base", "familiar"), BASES, ids=[repr(base) for base, _ in BASES])
def test_has_the_distribution_of_the_mixed_state(base, familiar):
    hurdle, mixed = am.Hurdle(base), am.MixedState(base)
    theta, mixed_theta = (family.natural([0.1, 0.7], **familiar) for family in (hurdle, mixed))
    assert_allclose(theta[0], special.logit([0.9, 0.3]))
    assert_allclose(hurdle.familiar(theta)["atom_probability"], [0.1, 0.7])
    x = np.array([-1, 0, 0.5, 1, 3, 5, np.inf, np.nan])[:, None]
    q = np.array([0, 0.05, 0.33, 0.75, 0.999, 1, np.nan])[:, None]
    for method, argument in [("logp", x), ("mass", x), ("cdf", x), ("quantile", q)]:
        expected = getattr(mixed, method)(argument, mixed_theta)
        assert_allclose(getattr(hurdle, method)(argument, theta), expected, atol=1e-12)
    assert_allclose(hurdle.mean(theta), mixed.mean(mixed_theta))
    assert_allclose(hurdle.evaluate_statistics(x), mixed.evaluate_statistics(x))
    assert_allclose(hurdle.evaluate_base_measure(x), mixed.evaluate_base_measure(x))


def test_counts_are_zero_truncated():
    x = np.arange(1, 9)
    expected = special.expit(0.4) * stats.poisson.pmf(x, 2) / stats.poisson.sf(0, 2)
    assert_allclose(am.Hurdle(am.Poisson()).mass(x, [0.4, np.log(2)]), expected)


def test_the_factors_multiply_to_the_density():
    family, theta, x = am.Hurdle(am.Poisson()), np.array([0.4, 1.0]), np.arange(5)
    (first, first_rows), (second, second_rows) = family.factors
    expected = first.logp(x > 0, theta[first_rows])
    expected[1:] += second.logp(x[1:], theta[second_rows])
    assert_allclose(family.logp(x, theta), expected)
    assert am.Gamma().factors == ((am.Gamma(), slice(0, 2)),)


def test_the_zeros_of_a_draw_do_not_depend_on_the_base_parameters():
    family = am.Hurdle(am.Gamma())
    thetas = np.repeat([[[0.3], [1], [-0.9]], [[0.3], [50], [7]]], 1000, axis=2)
    assert_array_equal(*(family.sample(theta, 1)[0] == 0 for theta in thetas))


def test_the_initial_theta_has_the_log_odds():
    assert_allclose(am.Hurdle(am.Exponential()).guess([0.2, -0.1]), [special.logit(0.2), 2])


def test_has_no_cumulants():
    with pytest.raises(am.UnsupportedError, match="factors"):
        am.Hurdle(am.Gamma()).cumulants([0, 1, 1])


def test_a_base_with_atoms_is_rejected():
    with pytest.raises(am.InputError, match="without atoms"):
        am.Hurdle(am.MixedState(am.Gamma()))
