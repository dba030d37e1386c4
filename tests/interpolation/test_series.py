"""Autoregressions with gaps against Gaussian conditioning."""

import numpy as np

from automodels.interpolation.series import correlate_scores, interpolate_series


def test_interpolation_is_the_gaussian_conditional_given_the_other_times():
    times = np.array([0, 1, 2, 5, 6, 7, 8, 10_000, 10_001])
    series = np.array([np.nan, 1, -1, 2, np.nan, np.nan, 0.5, 3, np.nan])
    covariance = 0.8 ** np.abs(times[:, None] - times)
    means, stds = interpolate_series(series, times, 0.8)
    for index in range(len(times)):
        others = np.setdiff1d(np.flatnonzero(~np.isnan(series)), index)
        weights = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, index])
        np.testing.assert_allclose(means[index], weights @ series[others], atol=1e-12)
        np.testing.assert_allclose(stds[index] ** 2, 1 - weights @ covariance[others, index])


def test_correlated_scores_have_the_covariance_of_an_autoregression():
    factor = np.eye(4)
    correlate_scores(factor, np.array([0, 0.5, 0.5, 0]))
    expected = [[1, 0.5, 0.25, 0], [0.5, 1, 0.5, 0], [0.25, 0.5, 1, 0], [0, 0, 0, 1]]
    np.testing.assert_allclose(factor @ factor.T, expected, atol=1e-12)
