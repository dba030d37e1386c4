"""Coordinates of unconstrained space in which a posterior is close to a standard normal."""

from typing import Any, NamedTuple

import numpy as np

from automodels.constraints import AdmissibleSet
from automodels.optimization.newton import maximize_newton
from automodels.optimization.objective import Derivatives, Objective
from automodels.posterior.graphs import multiply_matrix
from automodels.utils.linalg import compute_whitening, standardize_matrix

# In log density and in standard deviations. The sampler is exact whatever error remains.
_GAIN_TOLERANCE = 1e-3
_DIFFERENCE_STEP = 1e-3
_MIN_EIGENVALUE = 1e-14


class LaplaceApproximation(NamedTuple):
    """A map from whitened coordinates to parameters. The fields are arrays or tensors.

    The constraint transform is applied to ``center + factor @ white``, and `compute_shift` is added
    to the result. ``mode`` and ``jacobian`` are the transform's value and Jacobian at ``center``.
    """

    center: Any
    factor: Any
    inverse_factor: Any
    log_determinant: Any
    mode: Any
    jacobian: Any
    shear: Any

    def compute_shift(self, vectors: Any, steps: Any) -> Any:
        """Return a volume-preserving shift of the unconstrained parameters.

        A posterior that is normal in the parameters is curved in unconstrained space where the
        transform is non-linear. The shift is a regression on that non-linear part, given the
        transformed ``vectors`` at ``center + steps``.
        """
        residuals = vectors - self.mode - multiply_matrix(self.jacobian, steps)
        return multiply_matrix(self.shear, residuals)


def fit_laplace(
    admissible_set: AdmissibleSet, log_density: Objective, start: np.ndarray
) -> LaplaceApproximation:
    """Approximate ``log_density``, a function of the parameters, at its unconstrained mode."""
    transform = admissible_set.transform
    objective = _UnconstrainedDensity(admissible_set, log_density)
    start = transform.unconstrain_values(admissible_set.move_to_interior(start))
    result = maximize_newton(objective, start[None], step_rule=objective.compute_step)
    center, information = result.vectors[0], result.derivatives.information[0]
    whiten = compute_whitening(information, _MIN_EIGENVALUE).whiten
    # Any square root is valid. This one keeps each whitened coordinate close to its own parameter.
    factor = whiten.T @ np.linalg.eigh(standardize_matrix(information)[1]).eigenvectors.T
    mode = admissible_set.constrain_values(center)
    return LaplaceApproximation(
        center,
        factor,
        np.linalg.inv(factor),
        np.asarray(np.linalg.slogdet(factor).logabsdet),
        mode,
        transform.compute_jacobian(center),
        _compute_shear(admissible_set, log_density(mode[None], np.arange(1)).information[0]),
    )


class _UnconstrainedDensity:
    """The objective ``log_density`` plus the log-Jacobian, which is differentiated numerically."""

    def __init__(self, admissible_set: AdmissibleSet, log_density: Objective) -> None:
        self._set, self._log_density = admissible_set, log_density
        self._scales = np.ones(admissible_set.size)
        self._last_trial = np.zeros((1, admissible_set.size))

    @np.errstate(all="ignore")
    def __call__(self, inputs: np.ndarray, groups: np.ndarray) -> Derivatives:
        self._last_trial, steps = inputs, _DIFFERENCE_STEP * self._scales
        points = inputs + np.multiply.outer([-1, 0, 1], np.diag(steps))
        vectors, (backward, middle, forward) = self._set.transform.constrain_values(points)
        value, gradient, information = self._log_density(vectors[1, :1], groups)
        jacobian = (vectors[2] - vectors[0]).T / (2 * steps)
        first = (forward - backward) / (2 * steps)
        second = (2 * middle - backward - forward) / steps**2
        # At the mode the gradient cancels that of the log-Jacobian, so the second derivative of the
        # transform contributes its square.
        return Derivatives(
            np.where(self._set.is_interior(vectors[1, 0]), value + middle[0], -np.inf),
            gradient @ jacobian + first,
            jacobian.T @ information @ jacobian + np.diag(first**2 + np.maximum(second, 0)),
        )

    def compute_step(
        self, inputs: np.ndarray, gradient: np.ndarray, information: np.ndarray
    ) -> np.ndarray:
        """Return the Newton step, or 0 if it gains less than the tolerance; rescale differences."""
        self._scales = 1 / standardize_matrix(information[0])[0]
        whiten = compute_whitening(information[0], _MIN_EIGENVALUE).whiten
        step = gradient @ whiten.T @ whiten
        # After a rejected trial, the line search can gain no more than that trial would have.
        attempted = step if np.array_equal(self._last_trial, inputs) else self._last_trial - inputs
        return step * (np.vdot(attempted, gradient) >= _GAIN_TOLERANCE)


def _compute_shear(admissible_set: AdmissibleSet, information: np.ndarray) -> np.ndarray:
    """Regress the parameters that occur in no inequality on the others."""
    mask = admissible_set.incidence_matrix.any(axis=0)
    scale, correlation = standardize_matrix(information)
    shear = np.zeros_like(information)
    if mask.any() and not mask.all() and np.isfinite(information).all():
        block = np.ix_(~mask, mask)
        shear[block] = -np.linalg.lstsq(correlation[np.ix_(~mask, ~mask)], correlation[block])[0]
    return shear * scale / scale[:, None]
