"""The immutable result of every estimator."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from automodels.exceptions import EstimateError
from automodels.optimization.newton import OptimizeResult, compute_newton_step

if TYPE_CHECKING:
    from automodels.estimation.problem import EstimationProblem

# A covariance has no coverage probability, so it follows the default 95% intervals.
DEFAULT_QUANTILE = float(special.ndtri(0.975))
_DEFAULT: Any = None
_DEFINED_AFTER_FAILURE = ("site_counts", "failures", "prior_bounds")


@dataclass(frozen=True, eq=False)
class Estimates:
    """The results of G groups, along the first axis of read-only arrays; NaN where one failed.

    Attributes
    ----------
    information
        The negative Hessian of the log (pseudo-)likelihood, without that of the prior.
    score_variance, dof
        The variance of its gradient, and the degrees of freedom of that variance.
    is_active
        Shape (G, m): the active inequalities of the admissible set.
    failures
        The error that explains why a group has no estimate, or None.
    log_likelihood
        The exact log-likelihood at the estimate; NaN where it is unknown.
    monte_carlo_error
        The part of each standard error that is due to simulation.
    local_covariance
        The covariance without the competing maxima. On the boundary it is the covariance within
        the supporting hyperplane.
    inward_step
        On the boundary, the change of the estimate when the hyperplane moves inwards by one
        standard error; otherwise 0.
    boundary_distance
        The distance from the hyperplane to the unconstrained estimate, in such standard errors.
    prior_bounds, is_at_prior_bound
        Shapes (G, 2, p) and (G, p): the bounds of the priors' supports, and the active ones.
    competing_vectors, competing_covariance
        Shapes (G, n, p) and (G, n, p, p): other local maxima, padded with NaN.
    competing_z_scores
        Shape (G, n): by how many standard errors the objective is lower at each of them.
    profile_vectors, profile_statistics
        Shapes (G, paths, steps, p) and (G, paths, steps): points of the profiles that start at the
        maxima, and the square roots of their calibrated likelihood ratios.
    """

    vectors: np.ndarray
    covariance: np.ndarray
    information: np.ndarray
    score_variance: np.ndarray
    dof: np.ndarray
    site_counts: np.ndarray
    is_active: np.ndarray
    failures: np.ndarray
    log_likelihood: np.ndarray = _DEFAULT
    monte_carlo_error: np.ndarray = _DEFAULT
    local_covariance: np.ndarray = _DEFAULT
    inward_step: np.ndarray = _DEFAULT
    boundary_distance: np.ndarray = _DEFAULT
    prior_bounds: np.ndarray = _DEFAULT
    is_at_prior_bound: np.ndarray = _DEFAULT
    competing_vectors: np.ndarray = _DEFAULT
    competing_covariance: np.ndarray = _DEFAULT
    competing_z_scores: np.ndarray = _DEFAULT
    profile_vectors: np.ndarray = _DEFAULT
    profile_statistics: np.ndarray = _DEFAULT

    def __post_init__(self) -> None:
        group_count, size = self.vectors.shape
        defaults = {
            "log_likelihood": np.full(group_count, np.nan),
            "monte_carlo_error": np.zeros((group_count, size)),
            "local_covariance": self.covariance,
            "inward_step": np.zeros((group_count, size)),
            "boundary_distance": np.zeros(group_count),
            "prior_bounds": np.full((group_count, 2, size), [[-np.inf], [np.inf]]),
            "is_at_prior_bound": np.zeros((group_count, size), bool),
            "competing_vectors": np.empty((group_count, 0, size)),
            "competing_covariance": np.empty((group_count, 0, size, size)),
            "competing_z_scores": np.empty((group_count, 0)),
            "profile_vectors": np.empty((group_count, 0, 0, size)),
            "profile_statistics": np.empty((group_count, 0, 0)),
        }
        failed = np.flatnonzero(self.failures)
        for name, values in vars(self).items():
            array = np.array(defaults[name] if values is None else values)
            if len(failed) and name not in _DEFINED_AFTER_FAILURE:
                array[failed] = False if array.dtype == bool else np.nan
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    @staticmethod
    def concatenate(batches: Sequence[Estimates]) -> Estimates:
        """Join the groups of several results."""
        columns = zip(*(vars(batch).values() for batch in batches), strict=True)
        return batches[0] if len(batches) == 1 else Estimates(*map(np.concatenate, columns))

    def where(self, condition: np.ndarray, other: Estimates) -> Estimates:
        """Return these results for the groups that meet ``condition``, otherwise ``other``'s."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        if condition.all():
            return self
        return Estimates(*(np.where(condition, kept.T, fill.T).T for kept, fill in pairs))

    @property
    def is_fitted(self) -> np.ndarray:
        """Which groups have an estimate."""
        return ~self.failures.astype(bool)

    @property
    def reasons(self) -> np.ndarray:
        """The message of each failure, or ``""``, as an array of objects."""
        return np.array([str(failure or "") for failure in self.failures], object)

    def raise_if_failed(self) -> None:
        """Raise the first failure, if there is one."""
        for failure in filter(None, self.failures):
            # Raising the stored error would attach a traceback to it.
            raise copy.copy(failure)

    def find_plausible_maxima(self, quantile: float = DEFAULT_QUANTILE) -> np.ndarray:
        """Return which competing maxima (G, n) are not rejected at the normal ``quantile``."""
        return self.competing_z_scores < quantile


def restore_failures(reasons: Iterable[str]) -> np.ndarray:
    """Invert `Estimates.reasons`. Text does not determine the code, which is ``stored_failure``."""
    return np.array([EstimateError(text, "stored_failure") if text else None for text in reasons])


def build_estimates(
    problem: EstimationProblem, result: OptimizeResult, covariance: np.ndarray, **fields: Any
) -> Estimates:
    """Combine a constrained ``result`` with its unconstrained ``covariance`` and other ``fields``.

    On the boundary the gradient is the normal of a supporting hyperplane, whatever the shape of
    the set and the number of active constraints. The estimation error splits into a normally
    distributed part within that hyperplane, and an inward step, which has one sign.
    """
    vectors, is_active = result.vectors, result.is_active
    is_on_boundary = is_active.any(axis=1) & ~fields["failures"].astype(bool)
    if problem.prior is not None:
        # The inequalities of the priors' supports follow those of the model.
        model_count = len(problem.model_data.admissible_set.incidence_matrix)
        is_active, is_bound_active = np.hsplit(is_active, [model_count])
        incidence = problem.admissible_set.incidence_matrix[model_count:]
        fields["is_at_prior_bound"] = is_bound_active @ incidence
        fields["prior_bounds"] = np.tile(problem.prior.bounds, (len(vectors), 1, 1))
    if is_on_boundary.any():
        _, gradient, information = result.derivatives
        with np.errstate(all="ignore"):
            step = compute_newton_step(vectors, gradient, information)
            decrement = np.vecdot(gradient, step)
            distance = decrement / np.sqrt(np.vecdot(gradient, np.matvec(covariance, gradient)))
            is_on_boundary &= decrement > 0
            normal = np.where(is_on_boundary[:, None], gradient / decrement[:, None], 0)
            projection = np.eye(vectors.shape[1]) - step[:, :, None] * normal[:, None]
            fields["local_covariance"] = projection @ covariance @ projection.mT
            fields["inward_step"] = np.where(is_on_boundary[:, None], -step / distance[:, None], 0)
            fields["boundary_distance"] = np.where(is_on_boundary, distance, 0)
    return Estimates(vectors, covariance, is_active=is_active, **fields)
