"""The numeric definition of a pseudo-posterior: prior, calibration, whitening and rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from automodels.conditionals.design import Design, has_site_means
from automodels.constraints import AdmissibleSet
from automodels.data.groups import make_groups
from automodels.data.model_data import ModelData
from automodels.estimation.mple import maximize_pseudolikelihood
from automodels.estimation.problem import EstimationProblem
from automodels.exceptions import Argument, InputError
from automodels.optimization.objective import add_objectives
from automodels.posterior.calibration import Adjustment, compute_adjustment, find_maxima
from automodels.posterior.coreset import build_coreset, is_reducible
from automodels.posterior.graphs import ParameterizedGraph, TransformGraph
from automodels.posterior.laplace import LaplaceApproximation, fit_laplace
from automodels.posterior.likelihood_term import LikelihoodTerm
from automodels.priors.resolution import JointPrior
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.symbolic.ordered_rows import collect_factor_arrays
from automodels.symbolic.row_likelihood import RowArrays, check_row_memory

# With fewer sites per parameter, or standard errors to the boundary, a posterior is not regular.
_MIN_REGULAR_SITES = 100
_MIN_REGULAR_DISTANCE = 8
# The number of standard deviations beyond a typical draw at which a coreset is validated.
_PROBE_DISTANCE = 3


@dataclass(frozen=True, eq=False)
class PseudoPosterior:
    """The posterior around one maximum of the pseudo-likelihood.

    Attributes
    ----------
    admissible_set
        The admissible set, restricted to the support of ``prior``.
    is_regular
        Whether the posterior is expected to be nearly normal.
    """

    pseudolikelihood: PseudoLikelihood
    prior: JointPrior
    admissible_set: AdmissibleSet
    adjustment: Adjustment
    is_regular: bool

    @cached_property
    def laplace(self) -> LaplaceApproximation:
        """The Laplace approximation in unconstrained space."""
        objective = self.adjustment.adjust_objective(partial(self.pseudolikelihood, observed=True))
        log_density = add_objectives(objective, self.prior)
        return fit_laplace(self.admissible_set, log_density, self.adjustment.reference)

    @cached_property
    def transform_graph(self) -> TransformGraph:
        """The graph of the map onto ``admissible_set``."""
        return TransformGraph(self.admissible_set)

    @cached_property
    def likelihood_term(self) -> LikelihoodTerm:
        """The adjusted pseudo-likelihood; it has no rows if theta is not linear in any features."""
        data, rows = self.pseudolikelihood.data, []
        if data.structure.graph.is_ordered:
            arrays = collect_factor_arrays(self.pseudolikelihood, self._reduce_class_rows)
            return LikelihoodTerm(data, self.adjustment, arrays)
        for part in () if has_site_means(data.structure) else self.pseudolikelihood.parts:
            rows.append(RowArrays.from_part(part))
            if is_reducible(part.design, rows[-1]):
                rows[-1] = build_coreset(part.design, rows[-1], self._probes[0], self._probes[1:])
        return LikelihoodTerm(data, self.adjustment, rows)

    def _reduce_class_rows(self, design: Design, rows: RowArrays, indices: np.ndarray) -> RowArrays:
        """Return a coreset, validated at the probes that move the parameters ``indices`` most."""
        if not is_reducible(design, rows):
            return rows
        mode, probes = self._probes[0, indices], self._probes[1:, indices]
        steps = (probes - mode) / np.maximum(abs(probes - mode).max(axis=0), np.finfo(float).tiny)
        leverages = np.square(np.linalg.qr(steps).Q).sum(axis=1)
        return build_coreset(design, rows, mode, probes[leverages.argsort()[-4 * len(mode) - 1 :]])

    @property
    def graphs(self) -> list[ParameterizedGraph]:
        """The graph of the transform, then that of the sum over sites if there is one."""
        return list(filter(None, [self.transform_graph, self.likelihood_term.site_graph]))

    @cached_property
    def _probes(self) -> np.ndarray:
        """The arguments of the pseudo-likelihood at the posterior mode, then in the tails."""
        laplace, size = self.laplace, self.admissible_set.size
        directions = np.vstack([np.eye(size), np.random.default_rng(0).normal(size=(size, size))])
        norms = np.linalg.norm(directions, axis=1, keepdims=True)
        directions *= (np.sqrt(size) + _PROBE_DISTANCE) / norms
        steps = np.vstack([np.zeros(size), directions, -directions]) @ laplace.factor.T
        vectors = self.admissible_set.constrain_values(laplace.center + steps)
        vectors += laplace.compute_shift(vectors, steps)
        return self.pseudolikelihood.extend_vectors(self.adjustment.adjust_vectors(vectors))


def prepare_posterior(data: ModelData, priors: Any, likelihood: str) -> PseudoPosterior:
    """Return the posterior around the global maximum."""
    return next(iter_posteriors(data, priors, likelihood))


def iter_posteriors(data: ModelData, priors: Any, likelihood: str) -> Iterator[PseudoPosterior]:
    """Read the data and resolve the priors, then yield the posterior at each competing maximum."""
    if likelihood == "exact" and data.structure.graph.is_ordered:
        likelihood = "pseudo"
    if likelihood not in ("calibrated", "pseudo"):
        raise InputError(
            t"{Argument('likelihood', repr(likelihood))} is invalid",
            "invalid_argument",
            ["choose 'calibrated' or 'pseudo'; on an undirected graph only sample has 'exact'"],
            name="likelihood",
            value=likelihood,
        )
    parameters = data.structure.parameters
    parameters.check_any_free()
    check_row_memory(data)
    objective = PseudoLikelihood(data, make_groups(data))
    problem = EstimationProblem(objective, {} if priors is None else priors)
    prior, support = problem.prior, problem.admissible_set
    assert prior is not None
    for start in find_maxima(objective, priors):
        adjustment, covariance = compute_adjustment(objective, start)
        reference, subset = adjustment.reference, support
        if support.has_eigenvalue_terms:
            # The subset must also cover the mode, which the priors can move far from `reference`.
            mode = reference
            if priors:
                mode = maximize_pseudolikelihood(objective, priors, start).vectors[0]
            second_moment = covariance + np.outer(mode - reference, mode - reference)
            subset = support.localize_eigenvalues(reference, second_moment)
        normals, _ = support.compute_cuts(reference)
        margins = _MIN_REGULAR_DISTANCE * np.sqrt(np.vecdot(normals @ covariance, normals))
        is_regular = bool(
            np.isfinite(covariance).all()
            and (support.compute_slacks(reference) > margins).all()
            and objective.site_counts[0] >= _MIN_REGULAR_SITES * parameters.size
        )
        if likelihood == "pseudo":
            adjustment = Adjustment(reference, np.eye(parameters.size), np.zeros(parameters.size))
        yield PseudoPosterior(objective, prior, subset, adjustment, is_regular)
