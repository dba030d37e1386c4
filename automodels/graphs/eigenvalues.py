"""Bounds on the largest eigenvalue of a weighted sum of adjacency matrices."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import sparse

# Costs are multiply-adds. One solve stops at its limit, and falls back on a looser bound.
_SOLVE_COST = 300_000_000
_POLYGON_COST = 1_000_000_000
_MAX_POLYGON_STEP_COST = 100_000
_POLYGON_TOLERANCE = 1e-4
_MIN_STEP_COUNT, _MAX_STEP_COUNT = 60, 2_000
_MAX_BASIS_SIZE = 2**25
# Relative residuals: the first ends the iteration, and the second suffices at the step limit.
_TARGET_RESIDUAL, _ACCEPTED_RESIDUAL = 1e-12, 1e-7
_FAILURE_PROBABILITY = 1e-9
# Limits of the frequency grid of a lattice, and of the margin for its discretization error.
_MAX_FREQUENCY_COUNT, _MAX_MARGIN = 8192, 0.5


class LargestEigenvalue:
    """The convex function ``h -> lambda_max(sum_k h[k] matrices[k])``, solved on demand."""

    def __init__(self, matrices: Sequence[sparse.csr_array]) -> None:
        size = matrices[0].shape[0]
        flattened = sparse.vstack([matrix.reshape(1, -1) for matrix in matrices], format="coo")
        keys, indices = np.unique(flattened.col, return_inverse=True)
        self._rows, columns = np.divmod(keys, size)
        self._pattern = sparse.csr_array((np.ones(len(keys)), (self._rows, columns)), (size, size))
        # Row k has the entries of matrix k in the order of the joint pattern.
        self._entries = sparse.csr_array(
            (flattened.data, (flattened.row, indices)), (len(matrices), len(keys))
        )

    def compute_gradients(self, couplings: np.ndarray) -> np.ndarray:
        """Return a subgradient at each h in `couplings` ``(..., k)``.

        The function is positively homogeneous, so its value is the subgradient times h.
        """
        rows = np.asarray(couplings, np.float64).reshape(-1, self._entries.shape[0])
        gradients = [self._compute_gradient(tuple(row)) for row in rows.tolist()]
        return np.reshape(gradients, np.shape(couplings))

    # Line searches over an intercept repeat the same couplings.
    @lru_cache(maxsize=256)  # noqa: B019
    def _compute_gradient(self, couplings: tuple[float, ...]) -> np.ndarray:
        scale, pattern = np.abs(couplings).max(), self._pattern
        # Every gradient is a subgradient at 0, and a non-zero one tells the caller the scale.
        direction = np.divide(couplings, scale) if 0 < scale < np.inf else np.ones(len(couplings))
        matrix = sparse.csr_array(
            (direction @ self._entries, pattern.indices, pattern.indptr), pattern.shape
        )
        (bound,), vector, _ = _run_lanczos(matrix, (1,), keep_basis=True)
        gradient = self._entries @ (vector[self._rows] * vector[pattern.indices])
        return gradient * (bound / (gradient @ direction)) if bound > 0 else 0 * gradient


type EigenvalueBound = list[np.ndarray] | LargestEigenvalue


def bound_combination(matrices: Sequence[sparse.csr_array]) -> EigenvalueBound:
    """Bound ``lambda_max(sum_k h[k] matrices[k])`` as tightly as the matrices' size allows.

    A list of arrays stands for ``sum(max(rows @ h) for rows in arrays)``.
    """
    step_cost = sum(matrix.nnz for matrix in matrices) + 4 * matrices[0].shape[0]
    is_solvable = (
        any(matrix.nnz for matrix in matrices) and step_cost * _MIN_STEP_COUNT <= _SOLVE_COST
    )
    # Solving in advance keeps the solver out of a sampler's graph, but suits only two dimensions.
    fits_polygon = len(matrices) == 2 and step_cost <= _MAX_POLYGON_STEP_COST
    if len(matrices) > 1 and is_solvable and not fits_polygon:
        return LargestEigenvalue(matrices)
    extremes = [compute_extreme_eigenvalues(matrix) for matrix in matrices]
    if fits_polygon and np.all(extremes):
        return [_build_polygon(matrices, extremes)]
    return bound_separately(extremes)


def bound_separately(extremes: list[tuple[float, float]]) -> list[np.ndarray]:
    """Return the bound that sums the (largest, smallest) eigenvalues of the separate matrices."""
    units = np.eye(len(extremes))
    return [np.outer(pair, unit) for pair, unit in zip(extremes, units, strict=True)]


def compute_extreme_eigenvalues(matrix: sparse.csr_array) -> tuple[float, float]:
    """Return an upper bound on the largest eigenvalue and a lower bound on the smallest."""
    (maximum, negated_minimum), _, _ = _run_lanczos(matrix, (1, -1))
    return maximum, -negated_minimum


def _build_polygon(
    matrices: Sequence[sparse.csr_array], extremes: list[tuple[float, float]]
) -> np.ndarray:
    """Return the edge normals of a polygon inscribed in the convex set ``lambda_max(h) <= 1``.

    Edges are bisected, breadth first, while their midpoints are too far from the set's boundary.
    """
    from scipy.spatial import ConvexHull

    maxima, minima = np.transpose(extremes)
    first, second = (matrix / scale for matrix, scale in zip(matrices, maxima, strict=True))
    vertices = [*np.eye(2), *np.diag(maxima / minima)]
    edges, cost = [(vertices[index - 1], vertices[index]) for index in range(4)], 0
    for start, end in edges:
        midpoint = (start + end) / 2
        matrix = midpoint[0] * first + midpoint[1] * second
        (value,), _, step_count = _run_lanczos(matrix, (1,))
        if value < 1 - _POLYGON_TOLERANCE:
            # Proportional matrices cancel along one line, on which the set is unbounded.
            vertices.append(midpoint / max(value, _POLYGON_TOLERANCE))
            if np.abs(vertices[-1]).max() < 1 / _POLYGON_TOLERANCE:
                edges += [(start, vertices[-1]), (vertices[-1], end)]
        if (cost := cost + step_count * _get_step_cost(matrix)) > _POLYGON_COST:
            break
    equations = ConvexHull(vertices).equations
    return equations[:, :2] / -equations[:, 2:] * maxima


def _get_step_cost(matrix: sparse.csr_array) -> int:
    return matrix.nnz + 4 * matrix.shape[0]


def _run_lanczos(
    matrix: sparse.csr_array, signs: tuple[int, ...], *, keep_basis: bool = False
) -> tuple[list[float], np.ndarray, int]:
    """Bound the largest eigenvalue of ``sign * matrix`` from above, for each of `signs`.

    Returns the bounds, the unit Ritz vector of the first sign (valid only with `keep_basis`), and
    the number of steps.
    """
    from scipy.linalg import eigh_tridiagonal

    from automodels.graphs.kernels import advance_lanczos

    size = matrix.shape[0]
    if not matrix.data.any():
        return [0.0] * len(signs), np.zeros(size), 0
    limit = min(max(_SOLVE_COST // _get_step_cost(matrix), _MIN_STEP_COUNT), _MAX_STEP_COUNT)
    limit = min(limit, max(_MAX_BASIS_SIZE // size, _MIN_STEP_COUNT)) if keep_basis else limit
    basis = np.empty((limit + 1 if keep_basis else 3, size))
    basis[0] = np.random.default_rng(0).standard_normal(size)
    basis[0] /= np.linalg.norm(basis[0])
    diagonal, subdiagonal = np.empty((2, limit))
    scale = np.abs(matrix.data).max()
    arrays = *sparse.safely_cast_index_arrays(matrix, np.int32), matrix.data / scale
    count = 0
    while True:
        stop = min(count + max(64, count // 3), limit)
        count = advance_lanczos(*arrays, basis, diagonal, subdiagonal, count, stop)
        pairs = [
            eigh_tridiagonal(
                sign * diagonal[:count],
                sign * subdiagonal[: count - 1],
                select="i",
                select_range=(count - 1, count - 1),
                check_finite=False,
            )
            for sign in signs
        ]
        values = np.array([value[0] for value, _ in pairs])
        residuals = subdiagonal[count - 1] * np.abs([vector[-1, 0] for _, vector in pairs])
        if count < stop or count == limit or (residuals <= _TARGET_RESIDUAL * values).all():
            break
    bounds = scale * (values + residuals)
    if (is_unconverged := residuals > _ACCEPTED_RESIDUAL * values).any():
        # The largest eigenvalues cluster on long, regular graphs. Kuczynski and Wozniakowski's
        # bound on the error from a random start needs no spectral gap.
        radius = _bound_spectral_radius(abs(matrix))
        error = (math.log(1.648 * math.sqrt(size) / _FAILURE_PROBABILITY) / (2 * count - 1)) ** 2
        gap_free = (scale * values + radius) / (1 - error) - radius
        bounds = np.where(is_unconverged, np.minimum(gap_free, radius), bounds)
    vector = pairs[0][1][:, 0] @ basis[:count] if keep_basis else basis[0]
    return bounds.tolist(), vector / (np.linalg.norm(vector) or 1), count


def _bound_spectral_radius(adjacency: sparse.csr_array) -> float:
    """Use Collatz and Wielandt's bound, max (Ax)_i / x_i, which is valid for any positive x."""
    vector = np.ones(adjacency.shape[0])
    bound = math.inf
    for _ in range(np.clip(10**8 // (adjacency.nnz + len(vector)), 3, 100)):
        image = adjacency @ vector
        bound = min(bound, (image / vector).max())
        # The shift keeps isolated sites positive and stops a bipartite graph from oscillating.
        vector = image / bound + vector / 4
    return bound


def bound_lattice_spectrum(
    offsets: np.ndarray, shape: tuple[int, ...] | None, is_torus: bool
) -> list[np.ndarray]:
    """Return `Neighborhood.spectrum` in closed form, for a lattice without conditioning sites."""
    direction_count = len(offsets)
    reach = np.abs(offsets).max(axis=0)
    if shape is not None and (np.abs(offsets).sum(axis=1) == 1).all():
        sides = np.abs(offsets) @ shape
        return bound_separately([_compute_path_extremes(side, is_torus) for side in sides])
    if shape is not None:
        # A free lattice is a corner of a torus too wide to wrap into it, so its eigenvalues
        # interlace those of that torus.
        periods = np.where(reach > 0, shape if is_torus else reach + shape, 1)
        if math.prod(periods.tolist()) <= _MAX_FREQUENCY_COUNT:
            return [_evaluate_symbol(offsets, periods)]
    degree_bound = bound_separately([(2.0, -2.0)] * direction_count)
    if np.linalg.matrix_rank(offsets) == direction_count:
        return degree_bound
    used = reach[reach > 0]
    density = min((_MAX_FREQUENCY_COUNT / used.prod(dtype=float)) ** (1 / len(used)), 512)
    periods = np.maximum(2 * np.floor(density * reach / 2).astype(int), 1)
    # The symbol is flat at its maximum, so the grid point half a step away falls short by at most
    # the curvature term of each direction, |h| (offset . half step)^2.
    margins = (np.abs(offsets) @ (np.pi / periods)) ** 2
    if margins.max() > _MAX_MARGIN:
        return degree_bound
    return [
        _evaluate_symbol(offsets, periods),
        *bound_separately([(margin, -margin) for margin in margins]),
    ]


def _compute_path_extremes(length: int, is_cycle: bool) -> tuple[float, float]:
    if is_cycle:
        return 2.0, 2 * math.cos(2 * math.pi * (length // 2) / length)
    largest = 2 * math.cos(math.pi / (length + 1))
    return largest, -largest


def _evaluate_symbol(offsets: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Return each direction's eigenvalues on a torus, one row per distinct frequency."""
    frequencies = np.indices(tuple(periods)).reshape(len(periods), -1).T * (2 * np.pi / periods)
    rows = 2 * np.cos(frequencies @ offsets.T)
    return rows[np.unique(rows.round(12) + 0.0, axis=0, return_index=True)[1]]
