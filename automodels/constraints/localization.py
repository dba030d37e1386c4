"""Polyhedral inequalities that imply one with an eigenvalue term, and are tight near one vector."""

from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from automodels.constraints.evaluation import ConstraintSystem
from automodels.constraints.inequalities import Eigenvalue, Inequality, Minimum, drop_duplicate_rows

_DRAW_COUNT = 4_000
_MAX_EXCLUDED_FRACTION = 0.005
_MAX_REFINEMENT_COUNT, _BATCH_SIZE = 16, 12
# The number of facets of a convex hull grows exponentially with the dimension.
_MAX_HULL_DIMENSION = 6


def localize_inequality(
    inequality: Inequality, vector: np.ndarray, covariance: np.ndarray
) -> list[Inequality]:
    """Replace the eigenvalue term if that keeps the admissible mass of N(vector, covariance)."""
    term = next((item for item in inequality.terms if isinstance(item, Eigenvalue)), None)
    if not (term and np.isfinite(covariance).all() and (term.forms[:, :-1] @ vector).any()):
        return [inequality]
    others = tuple(other for other in inequality.terms if other is not term)
    size = len(vector)
    draws = np.random.default_rng(0).multivariate_normal(
        vector, covariance, _DRAW_COUNT, check_valid="ignore", method="eigh"
    )
    exact, points = ConstraintSystem([inequality], size), vector[None]
    term_lists = _inscribe_bipyramid(term, vector, covariance)
    is_plausible = np.ones(len(draws), bool)
    for _ in range(_MAX_REFINEMENT_COUNT):
        # Tangents enclose the exact set, which bounds the excluded mass with few solves.
        for point in points[-_BATCH_SIZE:]:
            (tangent,) = exact.compute_tangents(point)
            is_plausible &= draws @ tangent[:-1] + tangent[-1] > 0
        inner = [replace(inequality, terms=(*others, *terms)) for terms in term_lists]
        is_excluded = is_plausible & ~ConstraintSystem(inner, size).is_interior(draws)
        if is_excluded.sum() < _MAX_EXCLUDED_FRACTION * is_plausible.sum():
            return inner
        if len(term.forms) > _MAX_HULL_DIMENSION:
            break
        points = np.vstack([points, draws[is_excluded][:_BATCH_SIZE]])
        try:
            term_lists = [[_inscribe_hull(term, points)]]
        except QhullError:  # nearly coplanar vertices exceed Qhull's precision
            break
    return [inequality]


def _compute_eigenvalues(term: Eigenvalue, couplings: np.ndarray) -> np.ndarray:
    return np.vecdot(term.function.compute_gradients(couplings), couplings)


def _inscribe_hull(term: Eigenvalue, points: np.ndarray) -> Minimum:
    """Return a minimum that never exceeds the term, and equals it at ``points``."""
    units = np.eye(len(term.forms))
    couplings = np.vstack([units, -units, points @ term.forms[:, :-1].T + term.forms[:, -1]])
    vertices = couplings / _compute_eigenvalues(term, couplings)[:, None]
    scales = vertices.diagonal()
    # Coplanar vertices are common, and each simplex of their facet repeats its plane.
    equations = drop_duplicate_rows(ConvexHull(vertices / scales).equations)
    return Minimum(term.weight, equations[:, :-1] / equations[:, -1:] / scales @ term.forms)


def _inscribe_bipyramid(
    term: Eigenvalue, vector: np.ndarray, covariance: np.ndarray
) -> list[list[Minimum]]:
    """Return two sums of minima, the smaller of which never exceeds the term.

    Write the couplings as ``t center + sum_j z_j axis_j``. They are a non-negative combination of
    the vertices ``center +- axis_j`` and of one apex, ``center`` or ``-center``; the eigenvalue is
    convex and homogeneous, so it is at most the same combination of its values there.
    """
    jacobian, center = term.forms[:, :-1], term.forms @ np.append(vector, 1.0)
    count = len(center)
    # A fixed coupling has no variance.
    factor = np.linalg.cholesky(jacobian @ covariance @ jacobian.T + np.diag(1e-12 * center**2))
    rotation = np.linalg.qr(np.linalg.solve(factor, center)[:, None], mode="complete").Q
    # In standard deviations, this exceeds the 1-norm of nearly every normal draw.
    axes = (count + 4) * (factor @ rotation[:, 1:]).T
    axial_form, *lateral_forms = np.linalg.solve(np.vstack([center, axes]).T, term.forms)

    sums = []
    vertex_values = np.column_stack(
        [_compute_eigenvalues(term, center + axes), _compute_eigenvalues(term, center - axes)]
    )
    for apex_value in (_compute_eigenvalues(term, center), -_compute_eigenvalues(term, -center)):
        terms = [Minimum(term.weight, -apex_value * axial_form[None])]
        increments = vertex_values - apex_value
        for form, (forward, backward) in zip(lateral_forms, increments, strict=True):
            terms.append(Minimum(term.weight, np.outer([-forward, backward], form)))
        sums.append(terms)
    return sums
