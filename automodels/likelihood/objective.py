"""The exact likelihood as an objective, whatever the method for its normalizing constant."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from automodels.constraints import AdmissibleSet
from automodels.optimization.constrained import maximize_within
from automodels.optimization.newton import OptimizeResult, Outcome, are_well_conditioned
from automodels.optimization.objective import Derivatives, Objective


class Moments(NamedTuple):
    """The log of a sum of exp(energy), with the mean and covariance of the energy's gradient."""

    log_partition: float
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def zeros(cls, parameter_count: int) -> Moments:
        """Return the moments of an empty set of sites."""
        return cls(0.0, np.zeros(parameter_count), np.zeros((parameter_count, parameter_count)))

    def add_independent(self, other: Moments) -> Moments:
        """Return the moments of the union of two independent sets of sites."""
        return Moments(
            self.log_partition + other.log_partition,
            self.mean + other.mean,
            self.covariance + other.covariance,
        )


# Returns the sum over the fields that agree with the data, and the sum over all fields. The
# likelihood is their ratio.
type Likelihood = Callable[[np.ndarray], tuple[Moments, Moments]]


class LikelihoodObjective:
    """The log-likelihood of one group plus its log prior.

    With missing sites that sum need not be concave. Where it is not, the information of complete
    fields replaces the observed one.
    """

    def __init__(self, likelihood: Likelihood, prior: Objective | None) -> None:
        self._likelihood, self._prior = likelihood, prior
        self._is_concave = False  # At the latest evaluation.

    @np.errstate(all="ignore")
    def __call__(self, vectors: np.ndarray, groups: np.ndarray) -> Derivatives:
        """Evaluate the objective at ``vectors`` of shape (1, p)."""
        total = self._prior(vectors, groups) if self._prior else Derivatives.zeros(*vectors.shape)
        data, model = self._likelihood(vectors[0])
        total.value[0] += data.log_partition - model.log_partition
        total.gradient[0] += data.mean - model.mean
        total.information[0] += model.covariance
        observed = total.information[0] - data.covariance
        is_finite = np.isfinite(total.value[0] + total.gradient.sum() + observed.sum())
        self._is_concave = is_finite and are_well_conditioned(observed[None])[0]
        if self._is_concave:
            total.information[0] = observed
        elif not is_finite:
            total.value[0] = -np.inf
        return total

    @np.errstate(all="ignore")
    def find_maximum(
        self, admissible_set: AdmissibleSet, start: np.ndarray, group: int
    ) -> OptimizeResult:
        """Maximize from an admissible ``start``; a point without strict concavity is a failure."""
        result = maximize_within(self, admissible_set, start, group)
        if result.is_converged[0] and not self._is_concave:
            result.outcomes[0] = Outcome.UNIDENTIFIED
        return result
