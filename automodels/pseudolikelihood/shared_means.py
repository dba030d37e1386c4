"""The chain rule through centering means that all sites share, because alpha has no covariates.

Theta is then linear in an extended vector: the parameters, followed by the centering shifts, each
of which multiplies a number of neighbors. So the rows are those of an uncentered model.
"""

from collections.abc import Callable

import numpy as np

from automodels.conditionals.centering import compute_mean_hessian, compute_moments
from automodels.conditionals.design import list_centering_shifts
from automodels.exceptions import Argument
from automodels.optimization.objective import Derivatives
from automodels.specification.structure import ModelStructure, ParameterizedArray
from automodels.utils.validation import validate_size

# Each evaluation holds several square matrices of this side, of 128 MB each.
MAX_EXTENDED_SIZE = 4000


class SharedMeans:
    """The map from parameter vectors to extended vectors, and its derivatives."""

    def __init__(self, structure: ModelStructure) -> None:
        self._structure, size = structure, structure.parameters.size
        index, fixed, statistics = zip(*list_centering_shifts(structure), strict=True)
        subject, hint = "the centred model has", t"pass {Argument('centered', False)}"
        validate_size(subject, size + len(index), MAX_EXTENDED_SIZE, "parameters and shifts", hint)
        self._statistics = np.array(statistics)
        self._coefficients = ParameterizedArray(np.array(index), np.array(fixed))
        self._coefficient_jacobian = self._coefficients.to_linear_forms(size)[:, :-1]
        self._alpha_jacobian = structure.alpha[:, 0].to_linear_forms(size)[:, :-1]

    def apply_chain_rule(
        self,
        differentiate: Callable[[np.ndarray], Derivatives],
        vectors: np.ndarray,
        fixed_means: np.ndarray | None,
    ) -> tuple[Derivatives, np.ndarray]:
        """Convert derivatives by the extended vector into derivatives by the parameters.

        Return them with the expected information, and its excess over the observed information.
        """
        alpha = self._structure.alpha[:, 0].resolve_entries(vectors).T
        means, covariance = compute_moments(self._structure, alpha)
        if fixed_means is not None:
            means, covariance = fixed_means.T, np.zeros(covariance.shape)
        extended, jacobian, mean_jacobian = self._append_shifts(vectors, means, covariance)
        value, gradient, information = differentiate(extended)
        expected = Derivatives(
            value, np.vecmat(gradient, jacobian), jacobian.mT @ information @ jacobian
        )
        if fixed_means is not None:
            return expected, np.zeros(expected.information.shape)
        shift_gradient = gradient[:, vectors.shape[1] :]
        cross = self._coefficient_jacobian.T @ (shift_gradient[..., None] * mean_jacobian)
        is_statistic = np.arange(len(alpha))[:, None] == self._statistics
        weights = is_statistic @ (shift_gradient * self._coefficients.resolve_entries(vectors)).T
        hessian = compute_mean_hessian(self._structure, alpha, covariance, weights)
        through_alpha = self._alpha_jacobian.T @ hessian.transpose(2, 0, 1) @ self._alpha_jacobian
        return expected, -(cross + cross.mT + through_alpha)

    def extend_vectors(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return vectors (G, p) with the shifts appended, and the Jacobians of that map."""
        alpha = self._structure.alpha[:, 0].resolve_entries(vectors).T
        return self._append_shifts(vectors, *compute_moments(self._structure, alpha))[:2]

    def _append_shifts(
        self, vectors: np.ndarray, means: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the extended vectors, their Jacobians, and the Jacobians of the shifts' means."""
        group_count, size = vectors.shape
        coefficients = self._coefficients.resolve_entries(vectors)
        shift_means = means[self._statistics].T
        mean_jacobian = covariance[self._statistics].transpose(2, 0, 1) @ self._alpha_jacobian
        jacobian = np.empty((group_count, size + len(self._statistics), size))
        jacobian[:, :size] = np.eye(size)
        jacobian[:, size:] = -shift_means[..., None] * self._coefficient_jacobian
        jacobian[:, size:] -= coefficients[..., None] * mean_jacobian
        return np.hstack([vectors, -coefficients * shift_means]), jacobian, mean_jacobian
