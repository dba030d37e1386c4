"""The fitted distribution against the one that generated the values."""

import numpy as np
import pytest
from scipy import special, stats

from automodels.interpolation.regression import Design, Support, fit_regression


@pytest.mark.parametrize("lower", [0, -np.inf])
def test_quantiles_and_means_match_a_hurdle_with_skewed_residuals(lower):
    rng, support = np.random.default_rng(0), Support(lower, np.inf, False, True)

    def draw_values(estimates, feature):
        residuals = stats.gumbel_r.rvs(size=len(feature), random_state=rng)
        transformed = estimates + 0.5 * feature + 0.4 * np.exp(0.5 * feature) * residuals
        is_nonzero = rng.random(len(feature)) < special.expit(2 * feature + 0.5)
        return is_nonzero * support.restore_values(transformed)

    center = 3.0 if support.is_positive else 0.0
    estimates, feature = center + rng.uniform(-1, 1, 40_000), rng.uniform(-1, 1, 40_000)
    design = Design(estimates, np.ones(len(feature)), feature[None])
    regression = fit_regression(support, design, draw_values(estimates, feature))
    distribution = regression.predict_distribution(
        Design(np.array([center - 0.2]), np.ones(1), np.array([[0.3]]))
    )
    sample = draw_values(center - 0.2, np.full(100_000, 0.3))
    levels = np.array([0.02, 0.1, 0.4, 0.7, 0.9, 0.99])
    quantiles = distribution.compute_quantiles(levels)[0]
    # About 5,000 rows determine each knot.
    tolerance = 4 * np.sqrt(levels * (1 - levels) / 5000)
    assert ((sample[:, None] < quantiles).mean(axis=0) <= levels + tolerance).all()
    assert ((sample[:, None] <= quantiles).mean(axis=0) >= levels - tolerance).all()
    assert abs(distribution.compute_means()[0] - sample.mean()) < 4 * sample.std() / 5000**0.5
