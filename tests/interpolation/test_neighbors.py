"""Kriging weights against a direct solution, and the recovery of a covariance."""

import numpy as np
from scipy.spatial.distance import cdist

from automodels.interpolation.neighbors import (
    NEIGHBOR_COUNT,
    Covariance,
    Neighbors,
    find_neighbors,
    fit_covariance,
)


def test_weights_solve_the_ordinary_kriging_system_of_the_nearest_observed_sites():
    rng, covariance = np.random.default_rng(0), Covariance(0.4, 0.1)
    points, is_observed = rng.random((40, 2)), rng.random((6, 40)) < 0.8
    is_observed[1], is_observed[2, 3:], is_observed[3] = is_observed[0], False, False
    neighbors = find_neighbors(points, is_observed, points[:2], np.arange(2), covariance)
    matrix = covariance.build_matrix(points)
    for row, (target, field) in enumerate(np.ndindex(2, 6)):
        order = cdist(points[[target]], points)[0].argsort()[1:]
        sites = order[is_observed[field, order]][:NEIGHBOR_COUNT]
        assert neighbors.has_neighbors[row] == bool(len(sites))
        if len(sites):
            system = np.pad(matrix[np.ix_(sites, sites)], (0, 1), constant_values=1)
            system[-1, -1], right_side = 0, np.append(matrix[sites, target], 1)
            solution = np.linalg.solve(system, right_side)
            np.testing.assert_array_equal(neighbors.indices[row, : len(sites)], sites)
            np.testing.assert_allclose(
                neighbors.weights[row, : len(sites)], solution[:-1], atol=1e-3
            )
            np.testing.assert_allclose(
                neighbors.variances[row], 1.1 - solution @ right_side, rtol=1e-3
            )


def test_tercile_means_equal_those_of_a_sample_with_repeated_values():
    values = np.random.default_rng(1).normal(size=(1, NEIGHBOR_COUNT))
    counts = np.resize([3, 0, 6, 9], NEIGHBOR_COUNT)
    indices = np.arange(NEIGHBOR_COUNT, dtype=np.int32)[None]
    neighbors = Neighbors(np.zeros(1, int), indices, counts[None] / counts.sum(), np.ones(1))
    expected = np.sort(values[0].repeat(counts)).reshape(3, -1).mean(axis=1)
    np.testing.assert_allclose(neighbors.compute_tercile_means(values)[:, 0], expected)


def test_the_fitted_covariance_is_near_the_true_one():
    rng, expected = np.random.default_rng(2), Covariance(0.15, 0.3)
    points = rng.random((100, 2))
    values = rng.multivariate_normal(np.full(100, 5), expected.build_matrix(points), 300)
    np.testing.assert_allclose(fit_covariance(points, values), expected, rtol=0.3)
