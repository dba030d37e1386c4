"""The curvature adjustment, which gives a pseudo-posterior the sandwich covariance of the fit."""

from typing import Any, NamedTuple

import numpy as np

from automodels.estimation.failures import diagnose_failures
from automodels.estimation.mple import maximize_pseudolikelihood
from automodels.estimation.problem import fit_independent_sites
from automodels.optimization.objective import Derivatives, Objective
from automodels.priors.defaults import build_default_priors
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.utils.linalg import compute_whitening

# With very few sites, the estimated score variance can be 0 in some direction by chance.
_MIN_VARIANCE_RATIO = 0.01


class Adjustment(NamedTuple):
    """Replaces ``l(reference + s)`` by ``l(reference + matrix @ s) + coefficients @ s``."""

    reference: np.ndarray
    matrix: np.ndarray
    coefficients: np.ndarray

    def adjust_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return the arguments of l that correspond to ``vectors`` (n, p)."""
        return self.reference + (vectors - self.reference) @ self.matrix.T

    def adjust_objective(self, objective: Objective) -> Objective:
        """Return the adjusted version of the function l."""
        reference, matrix, coefficients = self

        def compute_derivatives(vectors: np.ndarray, groups: np.ndarray) -> Derivatives:
            value, gradient, information = objective(self.adjust_vectors(vectors), groups)
            return Derivatives(
                value + (vectors - reference) @ coefficients,
                gradient @ matrix + coefficients,
                matrix.T @ information @ matrix,
            )

        return compute_derivatives


def find_maxima(objective: PseudoLikelihood, priors: Any) -> list[np.ndarray | None]:
    """Return a start (1, p) at each maximum that the data and the priors do not reject.

    Only a centered model can have several maxima; for other models the start is None.
    """
    if objective.data.structure.centered:
        for candidate in [priors] if priors else [None, {}]:
            estimates = maximize_pseudolikelihood(objective, candidate)
            if estimates.is_fitted[0]:
                competing = estimates.competing_vectors[estimates.find_plausible_maxima()]
                return [estimates.vectors, *competing[:, None]]
    return [None]


def compute_adjustment(
    objective: PseudoLikelihood, start: np.ndarray | None
) -> tuple[Adjustment, np.ndarray]:
    """Return the adjustment at the maximum nearest to ``start``, and its covariance or NaN."""
    estimates = maximize_pseudolikelihood(objective, start=start)
    if not estimates.is_fitted[0]:
        return _adjust_at_prior_mode(objective, start), estimates.covariance[0]
    reference, is_active = estimates.vectors[0], estimates.is_active[0]
    whiten, color, _ = compute_whitening(estimates.information[0])
    ratio, coefficients = whiten @ estimates.score_variance[0] @ whiten.T, np.zeros(len(reference))
    if is_active.any():
        normals, _ = objective.data.admissible_set.compute_cuts(reference)
        ratio = _decouple_normals(ratio, normals[is_active] @ whiten.T)
    factor = _compute_inverse_sqrt(ratio, _MIN_VARIANCE_RATIO)
    matrix = whiten.T @ factor @ color.T
    if is_active.any():
        # The gradient is not 0 on the boundary. Rescaling it preserves the maximizer.
        gradient = objective(reference[None], np.arange(1)).gradient[0]
        white = whiten @ gradient
        variance = np.sum(np.linalg.solve(factor, white) ** 2)
        coefficients = gradient * (white @ white / variance if variance else 1) - gradient @ matrix
    return Adjustment(reference, matrix, coefficients), estimates.covariance[0]


def _adjust_at_prior_mode(objective: PseudoLikelihood, start: np.ndarray | None) -> Adjustment:
    """Calibrate at the MAP estimate under the default priors, where no other estimate is finite.

    Under separation the score variance vanishes faster than the information, so the sandwich is
    narrowest in the unidentified directions. This adjustment can therefore only widen.
    """
    estimates = maximize_pseudolikelihood(objective, {}, start)
    if not estimates.is_fitted[0]:
        raise diagnose_failures(estimates.failures, objective.data)[0]
    defaults = build_default_priors(objective.data, fit_independent_sites(objective))
    scaled = defaults.mixing[0] / defaults.scale[0, :, None]
    precision, reference = scaled.T @ scaled, estimates.vectors[0]
    whiten, color, _ = compute_whitening(estimates.information[0] + precision)
    factor = _compute_inverse_sqrt(whiten @ (estimates.score_variance[0] + precision) @ whiten.T, 1)
    return Adjustment(reference, whiten.T @ factor @ color.T, np.zeros(len(reference)))


def _compute_inverse_sqrt(matrix: np.ndarray, min_eigenvalue: float) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors / np.sqrt(np.maximum(eigenvalues, min_eigenvalue)) @ eigenvectors.T


def _decouple_normals(covariance: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Remove the covariance between the span of ``normals`` and its complement, as a fit does."""
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    projection = np.linalg.pinv(normals) @ normals
    complement = np.eye(len(covariance)) - projection
    return complement @ covariance @ complement + projection @ covariance @ projection
