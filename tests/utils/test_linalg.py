import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from automodels.utils.linalg import are_definite, compute_whitening, invert_matrix, solve_batched

SCALES = np.array([1e-12, 1, 1e5, 1e12])
UNITS = np.outer(SCALES, SCALES)


@pytest.fixture
def matrices():
    factors = np.random.default_rng(0).normal(size=(20, 4, 8))
    return factors @ factors.mT


def test_solutions_and_inverses_match_lapack_at_any_scale(matrices):
    inverses = np.linalg.inv(matrices)
    assert_allclose(invert_matrix(matrices * UNITS) * UNITS, inverses, atol=1e-10)
    solutions = solve_batched(matrices * UNITS, np.tile(SCALES, (20, 1)))
    assert_allclose(solutions * SCALES, inverses.sum(axis=-1), atol=1e-10)


def test_definiteness_matches_the_eigenvalues(matrices):
    shifted = matrices - 2 * np.eye(4)
    expected = np.linalg.eigvalsh(shifted)[:, 0] > 0
    assert 0 < expected.sum() < len(expected)
    assert_array_equal(are_definite(shifted * UNITS), expected)


def test_whitening_gives_the_identity_at_any_scale(matrices):
    whiten, color, _ = compute_whitening(matrices * UNITS)
    assert_allclose(whiten @ (matrices * UNITS) @ whiten.mT - np.eye(4), 0, atol=1e-10)
    assert_allclose(color @ color.mT / UNITS, matrices, atol=1e-10)


@pytest.mark.parametrize(("min_eigenvalue", "expected"), [(None, [-1, 1]), (0.25, [-4, 1])])
def test_a_negative_eigenvalue_is_reflected_or_raised_to_the_minimum(min_eigenvalue, expected):
    matrix = np.array([[1.0, 2.0], [2.0, 1.0]])
    whiten, _, eigenvalues = compute_whitening(matrix, min_eigenvalue)
    assert_allclose(eigenvalues, [-1, 3])
    assert_allclose(whiten @ matrix @ whiten.T, np.diag(expected), atol=1e-12)
