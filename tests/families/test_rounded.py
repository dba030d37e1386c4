import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import automodels as am


@pytest.mark.parametrize("shape", [-4, 0, 0.5, 6, 30.9, 31.1, 2000])
@pytest.mark.parametrize("rate", [0.2, 3, 50])
def test_the_distribution_matches_a_direct_sum(shape, rate):
    family, x = am.RoundedGamma(0.1), 0.1 * np.arange(1, 150_000)
    theta, statistics = family.natural(shape, rate), np.array([-x, np.log(x)])
    masses = special.softmax(theta @ statistics)
    psi, mean, covariance = family.cumulants(theta)
    assert_allclose(psi, special.logsumexp(theta @ statistics), atol=1e-9)
    assert_allclose(mean, statistics @ masses, rtol=1e-9)
    assert_allclose(covariance, np.cov(statistics, aweights=masses, ddof=0), rtol=1e-7)
    levels = [0.01, 0.4, 0.9, 0.9999]
    indices = np.searchsorted(masses.cumsum(), levels)
    assert_allclose(family.quantile(levels, theta), x[indices])
    assert_allclose(family.cdf(x[indices] + 0.05, theta), masses.cumsum()[indices], atol=1e-9)


def test_noise_around_the_steps_changes_nothing():
    family = am.MixedState(am.RoundedGamma(0.1))
    theta, x = family.natural(0.5, shape=0.7, rate=0.1), np.array([0, 0.1, 0.3, 0.7, 32.2])
    for noisy in (x.astype("float32"), x * (1 - 1e-5)):
        assert_allclose(family.mass(noisy, theta), family.mass(x, theta))
        assert_allclose(family.cdf(noisy, theta), family.cdf(x, theta))
    assert not family.contains([0.15, 0.0004, -0.1]).any()


def test_a_value_off_the_steps_is_named():
    with pytest.raises(ValueError, match=r"0\.25 at y=1, x=0.*multiple of 0\.1"):
        am.mixed_gamma(step=0.1).fit([[0, 0.1], [0.25, 0]])


def test_the_posterior_agrees_with_the_fit():
    model = am.mixed_gamma(step=0.2, isotropic=True)
    rain = model.simulate({"a": -2, "b": 1, "s": -1.2, "c": 0.4}, (40, 40), random_seed=0)
    fit = model.fit(rain)
    idata = model.sample(rain, draws=200, tune=200, chains=1, random_seed=0, quiet=True)
    for name in "absc":
        assert abs(idata.posterior[name].mean() - fit.params[name]) < 0.5 * fit.stderr[name]
