"""Solvers and log-determinants for a precision matrix that is linear in the parameters."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy import fft, sparse
from scipy.sparse.linalg import splu

from automodels.graphs import Lattice
from automodels.likelihood.base import check_site_count
from automodels.utils.linalg import compute_whitening

# Solves for each row of its argument.
type Solver = Callable[[np.ndarray], np.ndarray]

MAX_FACTORIZED_SITES = 1 << 18
# In the metric of the log-determinant's curvature, which bounds its higher derivatives.
_DIFFERENCE_STEP = 3e-3
_MAX_RESCALINGS = 30
# Beyond it the second differences are rounding error. The relative curvature estimates its square.
_MAX_CONDITION_NUMBER = 1e11


class SparsePrecision:
    """``sum_k weights[k] terms[k]``, where the weights are the parameters followed by 1."""

    def __init__(self, terms: list[sparse.csr_array]) -> None:
        check_site_count(terms[0].shape[0], MAX_FACTORIZED_SITES, "a sparse factorization")
        self._pattern = sparse.csc_array(sum(map(abs, terms)))
        indices = self._pattern.tocoo().coords
        self._entries = np.array([term[indices] for term in terms])
        self._used = np.flatnonzero(self._entries[:-1].any(axis=1))
        self._basis: np.ndarray | None = None

    def factorize_matrix(self, weights: np.ndarray) -> tuple[float, Solver]:
        """Return the log-determinant, which is NaN unless the matrix is definite, and a solver."""
        pattern = self._pattern
        matrix = sparse.csc_array((weights @ self._entries, pattern.indices, pattern.indptr))
        try:
            factors = splu(
                matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
        except RuntimeError:
            return np.nan, np.zeros_like
        pivots = factors.U.diagonal()
        if pivots.min() <= 0 or (factors.perm_r != factors.perm_c).any():
            return np.nan, np.zeros_like
        return np.log(pivots).sum(), lambda rows: factors.solve(rows.T).T

    def compute_derivatives(
        self, weights: np.ndarray, value: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the negative Hessian of the log-determinant, ``value``.

        The finite differences use a basis of unit curvature, so they stay accurate for a nearly
        singular matrix. The basis is rescaled until it has that curvature, and is then cached.
        """
        size, used = len(weights) - 1, self._used
        gradient, curvature = np.zeros(size), np.zeros((size, size))
        if not len(used):
            return gradient, curvature
        if self._basis is None:
            norms = np.linalg.norm(self._entries[used], axis=1)
            self._basis = np.diag(np.abs(weights @ self._entries).max() / norms)
        for _ in range(_MAX_RESCALINGS):
            basis = self._basis
            first, second = self._compute_differences(weights, value, basis)
            if not np.isfinite(second).all():
                self._basis = basis / 30
                continue
            self._basis = basis @ compute_whitening(second, 1e-4).whiten.T
            eigenvalues = np.linalg.eigvalsh(second)
            if eigenvalues[0] > 0.02 and eigenvalues[-1] < 50:
                try:
                    inverse = np.linalg.inv(basis)
                except np.linalg.LinAlgError:
                    break
                gradient[used] = first @ inverse
                curvature[np.ix_(used, used)] = inverse.T @ second @ inverse
                if (curvature.diagonal() * weights[:-1] ** 2).max() < _MAX_CONDITION_NUMBER**2:
                    return gradient, curvature
                break
        # A trial step may end on the singular boundary; NaN makes the line search shorten it.
        self._basis = None
        return gradient + np.nan, curvature + np.nan

    def _compute_differences(
        self, weights: np.ndarray, value: float, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and negative second central differences along ``basis``."""
        steps = np.zeros((len(basis), len(weights)))
        steps[:, self._used] = _DIFFERENCE_STEP * basis.T

        def compute_changes(step: np.ndarray) -> np.ndarray:
            return np.array(
                [self.factorize_matrix(weights + sign * step)[0] - value for sign in (1, -1)]
            )

        forward, backward = np.transpose([compute_changes(step) for step in steps])
        second = np.diag(-forward - backward)
        for i, j in combinations(range(len(steps)), 2):
            joint = -compute_changes(steps[i] + steps[j]).sum()
            second[i, j] = second[j, i] = (joint - second[i, i] - second[j, j]) / 2
        return (forward - backward) / (2 * _DIFFERENCE_STEP), second / _DIFFERENCE_STEP**2


class SpectralPrecision:
    """The same on a whole lattice, which a Fourier or sine transform diagonalizes.

    Parameters
    ----------
    diagonal, by_direction
        Shapes (p + 1,) and (D, p + 1): the coefficient of each weight on the diagonal and edges.
    """

    def __init__(
        self,
        lattice: Lattice,
        shape: tuple[int, ...],
        diagonal: np.ndarray,
        by_direction: np.ndarray,
    ) -> None:
        self._shape, self._is_periodic = shape, lattice.boundary == "torus"
        if self._is_periodic:
            angles = [math.tau * np.arange(side) / side for side in shape]
        else:
            angles = [math.pi * np.arange(1, side + 1) / (side + 1) for side in shape]
        grid = np.reshape(np.meshgrid(*angles, indexing="ij"), (len(shape), -1))
        self._eigenvalues = diagonal[:, None] + by_direction.T @ (
            2 * np.cos(lattice.offsets @ grid)
        )

    @staticmethod
    def supports_lattice(lattice: Lattice) -> bool:
        """Return whether the lattice is periodic, or joins only nearest neighbors on its axes."""
        return lattice.boundary == "torus" or bool((np.abs(lattice.offsets).sum(axis=1) == 1).all())

    def factorize_matrix(self, weights: np.ndarray) -> tuple[float, Solver]:
        """Return the log-determinant, which is NaN unless the matrix is definite, and a solver."""
        eigenvalues = (weights @ self._eigenvalues).reshape(self._shape)
        if eigenvalues.min() <= 0:
            return np.nan, np.zeros_like
        axes = range(1, 1 + len(self._shape))

        def solve_rows(rows: np.ndarray) -> np.ndarray:
            fields = rows.reshape(-1, *self._shape)
            if self._is_periodic:
                solved = fft.ifftn(fft.fftn(fields, axes=axes) / eigenvalues, axes=axes).real
            else:
                solved = fft.idstn(fft.dstn(fields, 1, axes=axes) / eigenvalues, 1, axes=axes)
            return solved.reshape(rows.shape)

        return np.log(eigenvalues).sum(), solve_rows

    def compute_derivatives(
        self, weights: np.ndarray, value: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the negative Hessian of the log-determinant."""
        ratios = self._eigenvalues[:-1] / (weights @ self._eigenvalues)
        return ratios.sum(axis=1), ratios @ ratios.T
