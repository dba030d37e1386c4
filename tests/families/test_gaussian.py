import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import automodels as am


@pytest.mark.parametrize("root", [2, 4, 7])
@pytest.mark.parametrize("mu", [-30, -1.6, -1.4, 0.3, 20])
def test_root_normal_is_a_power_of_a_truncated_normal(root, mu):
    family, sigma = am.RootNormal(root), 0.5
    theta, reference = family.natural(mu, sigma), stats.truncnorm(-mu / sigma, np.inf, mu, sigma)
    levels = np.array([0.01, 0.5, 0.99])
    y = reference.ppf(levels)
    assert_allclose(family.quantile(levels, theta), y**root, rtol=1e-6)
    assert_allclose(family.cdf(y**root, theta), levels, rtol=1e-6)
    assert_allclose(
        family.logp(y**root, theta), reference.logpdf(y) - np.log(root * y ** (root - 1))
    )
    bounds = max(mu - 6, 0), 10 * y[-1] if mu < 0 else mu + 6
    mean = integrate.quad(lambda y: y**root * reference.pdf(y), *bounds, epsabs=0, epsrel=1e-9)[0]
    assert_allclose(family.mean(theta), mean, rtol=1e-6)
