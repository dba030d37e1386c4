"""Maximization within the admissible set, by Newton steps constrained with cutting planes."""

from dataclasses import replace

import numpy as np

from automodels.constraints import AdmissibleSet
from automodels.optimization.newton import (
    OptimizeResult,
    Outcome,
    compute_newton_step,
    maximize_newton,
)
from automodels.optimization.objective import Derivatives, Objective
from automodels.utils.linalg import compute_whitening, standardize_matrix

MAX_CUTS_PER_STEP = 200
# In standard errors. Cuts that move the point by less than _MIN_MOVE are lost in rounding.
_MAX_VIOLATION, _MIN_MOVE, _ZERO_TOLERANCE = 1e-9, 1e-12, 1e-7
# Relative slack of a projection. On an open face rounding could make the objective undefined.
_ROUNDING_MARGIN = 1e-13


def maximize_constrained(
    objective: Objective,
    admissible_set: AdmissibleSet,
    start: np.ndarray,
    is_skipped: np.ndarray | bool = False,
) -> OptimizeResult:
    """Return the admissible maximum of each group, from its row of ``start``.

    The groups are first maximized as one unconstrained batch. Those that fail or leave the set
    are repeated by `maximize_within`, unless ``is_skipped``.
    """
    result = maximize_newton(objective, start)
    slacks = admissible_set.compute_slacks(result.vectors)
    result = replace(result, is_active=np.zeros(slacks.shape, bool))
    is_final = (result.is_converged & (slacks > 0).all(axis=-1)) | is_skipped
    is_final |= (result.outcomes == Outcome.UNIDENTIFIED.value) | (not slacks.size)
    for group in np.flatnonzero(~is_final).tolist():
        interior = admissible_set.move_to_interior(start[group])
        result.assign_row(group, maximize_within(objective, admissible_set, interior, group))
    return result


def maximize_within(
    objective: Objective, admissible_set: AdmissibleSet, start: np.ndarray, group: int = 0
) -> OptimizeResult:
    """Maximize for one group from the admissible vector ``start``, without leaving the set."""
    step_rule = ConstrainedStep(admissible_set, start)
    result = maximize_newton(objective, start[None], np.array([group]), step_rule)
    if result.is_converged[0]:
        vector = result.vectors[0]
        scale, _ = standardize_matrix(result.derivatives.information[0])
        # Faces such as c = 0 are admissible, so an estimate on one is reported exactly.
        rounded = np.where(np.abs(vector) * scale < _ZERO_TOLERANCE, 0.0, vector)
        is_admissible = admissible_set.is_admissible(rounded)
        vector[:] = rounded if is_admissible else admissible_set.move_to_interior(vector)
    return replace(result, is_active=step_rule.is_active[None])


def project_vectors(
    admissible_set: AdmissibleSet, vectors: np.ndarray, metric: np.ndarray, is_skipped: np.ndarray
) -> OptimizeResult:
    """Return the admissible points nearest to ``vectors`` (G, p) in the ``metric`` (G, p, p)."""

    def compute_derivatives(points: np.ndarray, groups: np.ndarray) -> Derivatives:
        gradient = np.matvec(metric[groups], difference := vectors[groups] - points)
        return Derivatives(-np.vecdot(gradient, difference) / 2, gradient, metric[groups])

    return maximize_constrained(compute_derivatives, admissible_set, vectors, is_skipped)


def make_admissible(admissible_set: AdmissibleSet, vector: np.ndarray) -> np.ndarray:
    """Correct the rounding error that may leave a boundary point just outside the set."""
    is_admissible = admissible_set.is_admissible(vector)
    return vector if is_admissible else admissible_set.move_to_interior(vector)


class ConstrainedStep:
    """The step rule of one maximization. In a convex set its cuts stay valid for later steps.

    Attributes
    ----------
    is_active
        For each inequality, whether it constrained the latest step.
    """

    _offsets: np.ndarray

    def __init__(self, admissible_set: AdmissibleSet, start: np.ndarray) -> None:
        self._admissible_set = admissible_set
        self._reset_cuts(start)
        self.is_active = np.zeros(len(self._offsets), bool)

    def _reset_cuts(self, vector: np.ndarray) -> None:
        self._normals, self._offsets = self._admissible_set.compute_cuts(vector)
        self._inequality_indices = np.arange(len(self._offsets))

    def __call__(
        self, vectors: np.ndarray, gradient: np.ndarray, information: np.ndarray
    ) -> np.ndarray:
        """Return the step (1, p) to the admissible maximum of the quadratic approximation."""
        if not self.is_active.size:
            return compute_newton_step(vectors, gradient, information)
        if not self._admissible_set.is_convex:
            self._reset_cuts(vectors[0])
        scale, _ = standardize_matrix(information[0])
        basis = compute_whitening(information[0], 1e-14).whiten.T
        unconstrained = vectors[0] + basis @ (gradient[0] @ basis)
        point = np.full_like(unconstrained, np.inf)
        for _ in range(MAX_CUTS_PER_STEP):
            previous, point = point, self._project_onto_cuts(unconstrained, basis)
            if np.abs((point - previous) * scale).max() < _MIN_MOVE:
                break
            normals, offsets = self._admissible_set.compute_cuts(point)
            tolerance = _MAX_VIOLATION * np.linalg.norm(normals @ basis, axis=1)
            violated = np.flatnonzero(normals @ point + offsets < -tolerance)
            if not len(violated):
                break
            self._normals = np.vstack([self._normals, normals[violated]])
            self._offsets = np.append(self._offsets, offsets[violated])
            self._inequality_indices = np.append(self._inequality_indices, violated)
        return point - vectors

    def _project_onto_cuts(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Project onto the cuts by Lawson and Hanson's least-distance programming."""
        from scipy.optimize import nnls

        normals = self._normals @ basis
        norms = np.maximum(np.linalg.norm(normals, axis=1), np.finfo(float).tiny)
        margins = _ROUNDING_MARGIN * (np.abs(self._normals) @ np.abs(point) + np.abs(self._offsets))
        violations = (margins - self._normals @ point - self._offsets) / norms
        self.is_active[:] = False
        if (max_violation := violations.max()) <= 0:
            return point
        system = np.vstack([normals.T / norms, np.maximum(violations / max_violation, -1e12)])
        target = np.eye(len(system))[-1]
        multipliers, _ = nnls(system, target, maxiter=50 * system.shape[1])
        residual = system @ multipliers - target
        self.is_active[self._inequality_indices[multipliers > 0]] = True
        return point - basis @ residual[:-1] * (max_violation / residual[-1])
