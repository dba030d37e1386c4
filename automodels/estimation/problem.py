"""What every estimator starts from: the objective, the admissible set and an initial estimate."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from automodels.constraints import AdmissibleSet
from automodels.data.model_data import ModelData
from automodels.estimation.failures import find_data_failures, has_extreme_scale
from automodels.families import Family
from automodels.optimization.newton import maximize_newton
from automodels.optimization.objective import Derivatives, Objective, add_objectives
from automodels.priors.resolution import JointPrior, resolve_priors
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.specification.structure import FIXED

# In standard deviations of the statistics, or as a fraction of their means.
_MAX_INITIAL_ERROR = 0.5


@dataclass(frozen=True, eq=False)
class EstimationProblem:
    """The inputs of an estimator for G groups, each computed when an estimator first needs it.

    ``priors`` is the user's argument, and None gives no prior.
    """

    pseudolikelihood: PseudoLikelihood
    priors: Any = None

    @property
    def model_data(self) -> ModelData:
        """The data of all groups."""
        return self.pseudolikelihood.data

    @cached_property
    def independent(self) -> np.ndarray:
        """Shape (G, p): the result of `fit_independent_sites`."""
        return fit_independent_sites(self.pseudolikelihood)

    @cached_property
    def prior(self) -> JointPrior | None:
        """The user's priors, completed by the defaults."""
        if self.priors is None:
            return None
        return resolve_priors(self.priors, self.model_data, self.independent)

    @cached_property
    def admissible_set(self) -> AdmissibleSet:
        """That of the model, restricted to the support of ``prior``."""
        model_set = self.model_data.admissible_set
        return model_set if self.prior is None else model_set.with_bounds(*self.prior.bounds)

    @cached_property
    def objective(self) -> Objective:
        """The log pseudo-likelihood plus the log prior."""
        return add_objectives(partial(self.pseudolikelihood, observed=True), self.prior)

    @cached_property
    def failures(self) -> np.ndarray:
        """For each group, the error if the data alone rules out an estimate, or None."""
        return find_data_failures(self.pseudolikelihood, has_prior=self.priors is not None)


def fit_independent_sites(pseudolikelihood: PseudoLikelihood) -> np.ndarray:
    """Return vectors (G, p) with alpha's intercepts near their best values and all else at 0."""
    structure = pseudolikelihood.data.structure
    vectors = np.zeros((pseudolikelihood.groups.size, structure.parameters.size))
    # The classes of an ordered model are pooled, since one may have too few sites to set a scale.
    parts_by_row = defaultdict(list)
    for part in pseudolikelihood.parts:
        parts_by_row[part.design.layer.rows.start].append(part)
    for parts in parts_by_row.values():
        layer = parts[0].design.layer
        totals = np.sum([part.statistic_totals for part in parts], axis=0)
        counts = np.sum([part.site_counts for part in parts], axis=0)
        theta = fit_marginal_theta(layer.family, totals, counts)
        for part in parts:
            intercepts = part.design.structure.alpha.index[layer.rows, 0]
            vectors[:, intercepts[intercepts != FIXED]] = theta[intercepts != FIXED].T
    return vectors


def fit_marginal_theta(family: Family, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return a finite theta (k, G) for independent sites with these summed statistics."""
    return _match_means(family, _smooth_means(family, totals, counts))


def _smooth_means(family: Family, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Add half a pseudo-observation, so that theta is moderate even if all values are equal."""
    means = totals / np.maximum(counts, 1)
    pseudo_observation, is_unitless = _make_pseudo_observation(family)
    smoothed = (totals + pseudo_observation / 2) / (counts + 0.5)
    if family.atoms:
        # The conditional means of the values that are not atoms must not change.
        means *= smoothed[0] / np.where(means[0] > 0, means[0], 1)
    # A group whose scale rules out an estimate still needs a start that can be evaluated.
    means = np.where(has_extreme_scale(means), pseudo_observation, means)
    return np.where(is_unitless, smoothed, means)


@lru_cache(maxsize=64)
def _make_pseudo_observation(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """Return moderate statistics (k, 1), and which of them do not depend on the data's units."""
    polyhedron = family.polyhedron
    rays = np.array([(side == "up") - (side == "down") for side in polyhedron.unbounded])
    return (np.mean(polyhedron.vertices, axis=0) + rays)[:, None], np.c_[list(family.unitless)]


@np.errstate(all="ignore")
def _match_means(family: Family, means: np.ndarray) -> np.ndarray:
    """Return theta (k, G) under which the statistics have approximately these ``means``."""

    def compute_derivatives(vectors: np.ndarray, groups: np.ndarray) -> Derivatives:
        psi, mean, covariance = family.cumulants(vectors.T)
        value = np.vecdot(means[:, groups].T, vectors) - psi
        value[~np.isfinite(value + covariance.sum(axis=(0, 1)))] = -np.inf
        return Derivatives(value, (means[:, groups] - mean).T, np.moveaxis(covariance, -1, 0))

    theta = np.array(family.guess(means))
    _, gradient, information = compute_derivatives(theta.T, np.arange(means.shape[1]))
    variances = np.minimum(information.diagonal(0, 1, 2), means.T**2 + 1e-30)
    inaccurate = np.flatnonzero((gradient**2 > _MAX_INITIAL_ERROR**2 * variances).any(axis=1))
    if len(inaccurate):
        result = maximize_newton(compute_derivatives, theta.T[inaccurate], inaccurate)
        _, gradient, information = result.derivatives
        # From a start of the wrong scale, a run that reaches the maximum is reported as divergent.
        is_stationary = (gradient**2 < 1e-12 * information.diagonal(0, 1, 2)).all(axis=1)
        is_solved = result.is_converged | is_stationary
        theta[:, inaccurate[is_solved]] = result.vectors[is_solved].T
    return theta
