import numpy as np
import pytest
from scipy.spatial.distance import cdist

from automodels.graphs.kriging import (
    estimate_correlation,
    find_pivot_order,
    fit_distance_correlation,
    solve_kriging_weights,
)

POINTS = 100 * np.random.default_rng(0).random((25, 2))
DISTANCES = cdist(POINTS, POINTS)
CORRELATION = 0.8 * np.exp(-DISTANCES / 40) + 0.2 * np.eye(25)


@pytest.fixture(scope="module")
def values():
    rng = np.random.default_rng(1)
    fields = rng.multivariate_normal(np.zeros(25), CORRELATION, 4000)
    fields = rng.normal(size=25) + rng.uniform(1, 5, 25) * fields
    fields[rng.random(fields.shape) < 0.2] = np.nan
    fields[:, 0], fields[:, 1] = np.nan, 3.0
    return fields


def test_weights_solve_the_lagrange_system_of_the_present_sites():
    masks = np.array([[1, 1, 1, 1], [1, 0, 0, 1], [0, 0, 0, 0]], bool)
    weights = solve_kriging_weights(CORRELATION[:4, :4], CORRELATION[4, :4], masks)
    for row, sites in zip(weights[:2], map(np.flatnonzero, masks), strict=False):
        system = np.pad(CORRELATION[np.ix_(sites, sites)], (0, 1), constant_values=1)
        system[-1, -1] = 0
        expected = np.linalg.solve(system, np.append(CORRELATION[4, sites], 1))[:-1]
        assert row[sites] == pytest.approx(expected)
    assert not weights[~masks].any()


def test_function_is_recovered_despite_missing_and_constant_sites(values):
    function = fit_distance_correlation(values, POINTS, False)
    distances = np.array([5, 20, 60])
    assert function(distances) == pytest.approx(0.8 * np.exp(-distances / 40), abs=0.04)


def test_matrix_is_positive_definite_and_covers_unobserved_sites(values):
    matrix = estimate_correlation(values, POINTS, False)
    # Four standard errors of a correlation from 2,500 pairs.
    assert matrix == pytest.approx(CORRELATION, abs=0.08)
    assert np.linalg.eigvalsh(estimate_correlation(values[:40], POINTS, False))[0] > 0


def test_each_pivot_minimizes_the_residual_variance_within_its_tier():
    def sum_residual_variances(sites):
        block = CORRELATION[np.ix_(sites, sites)]
        return np.trace(
            CORRELATION - CORRELATION[:, sites] @ np.linalg.solve(block, CORRELATION[sites])
        )

    order = find_pivot_order(CORRELATION, np.arange(25) // 20).tolist()
    assert sorted(order[20:]) == list(range(20, 25))
    for rank in range(4):
        best = min(order[rank:20], key=lambda site: sum_residual_variances([*order[:rank], site]))
        assert order[rank] == best
