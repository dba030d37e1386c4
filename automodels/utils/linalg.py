"""Linear algebra on stacks of small symmetric matrices, invariant to the scale of each variable."""

from typing import NamedTuple

import numpy as np

from automodels.utils.kernel_cache import jit_with_cache

_RIDGE = 1e-14


class Whitening(NamedTuple):
    """A factorization of a matrix ``A``, with ``whiten @ A @ whiten.mT`` the identity.

    Attributes
    ----------
    whiten, color
        Inverses of each other. If ``A`` is an information matrix, the columns of ``whiten.mT``
        are steps of one standard error.
    eigenvalues
        Those of the correlation form of ``A``, ascending; one per row of `whiten`.
    """

    whiten: np.ndarray
    color: np.ndarray
    eigenvalues: np.ndarray


def standardize_matrix(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the square roots of the diagonal, and the correlation form, which has no units."""
    scale = np.sqrt(np.abs(matrix.diagonal(0, -2, -1)))
    scale[scale == 0] = 1
    return scale, matrix / scale[..., None] / scale[..., None, :]


def invert_matrix(matrix: np.ndarray) -> np.ndarray:
    """Invert matrices whose variables may differ in scale by many orders of magnitude."""
    scale, correlation = standardize_matrix(matrix)
    return np.linalg.inv(correlation) / scale[..., None] / scale[..., None, :]


def compute_whitening(matrix: np.ndarray, min_eigenvalue: float | None = None) -> Whitening:
    """Factorize symmetric matrices, which may be singular or indefinite.

    Eigenvalues of the correlation form are raised to `min_eigenvalue`, or by default replaced by
    their magnitudes.
    """
    scale, correlation = standardize_matrix(matrix)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    if min_eigenvalue is None:
        variances = np.abs(eigenvalues) + 1e-15
    else:
        variances = np.maximum(eigenvalues, min_eigenvalue)
    factors = np.sqrt(variances)[..., None, :] * scale[..., None]
    return Whitening((eigenvectors / factors).mT, eigenvectors * factors, eigenvalues)


# For matrices this small, a call to LAPACK costs more than the arithmetic.
@jit_with_cache(nogil=True, error_model="numpy")
def solve_batched(matrices: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """Solve positive semi-definite systems, whose unknowns may differ in scale by any factor."""
    solutions, size = right_sides.copy(), right_sides.shape[1]
    for index in range(len(matrices)):
        upper, solution = matrices[index].copy(), solutions[index]
        _eliminate_forward(upper, solution, _RIDGE)
        for row in range(size - 1, -1, -1):
            for column in range(row + 1, size):
                solution[row] -= upper[row, column] * solution[column]
            solution[row] /= upper[row, row]
    return solutions


@jit_with_cache(nogil=True, error_model="numpy")
def are_definite(matrices: np.ndarray) -> np.ndarray:
    """Return whether each matrix is positive definite."""
    is_definite, right_side = np.empty(len(matrices), np.bool_), np.zeros(matrices.shape[1])
    for index in range(len(matrices)):
        is_definite[index] = _eliminate_forward(matrices[index].copy(), right_side, 0.0)
    return is_definite


@jit_with_cache(nogil=True, error_model="numpy")
def _eliminate_forward(matrix: np.ndarray, right_side: np.ndarray, ridge: float) -> bool:
    """Make the system upper triangular in place, and return whether all pivots are positive."""
    is_definite = True
    for row in range(len(matrix)):
        matrix[row, row] += ridge * (abs(matrix[row, row]) if matrix[row, row] else 1.0)
    for pivot in range(len(matrix)):
        is_definite &= matrix[pivot, pivot] > 0
        for row in range(pivot + 1, len(matrix)):
            factor = matrix[pivot, row] / matrix[pivot, pivot]
            right_side[row] -= factor * right_side[pivot]
            for column in range(row, len(matrix)):
                matrix[row, column] -= factor * matrix[pivot, column]
    return is_definite
