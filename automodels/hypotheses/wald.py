"""Wald tests of linear restrictions, with an estimated covariance."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from automodels.covariance.sandwich import (
    FLOOR_DOF,
    compute_student_factor,
    estimate_score_variance,
)
from automodels.estimation.failures import find_precision_error
from automodels.estimation.fitting import describe_method
from automodels.exceptions import EstimateError, InputError
from automodels.hypotheses.boundary_sites import refit_interior
from automodels.hypotheses.graph_kinds import check_undirected
from automodels.hypotheses.restrictions import (
    Restrictions,
    derive_isotropy_restrictions,
    parse_restrictions,
)
from automodels.hypotheses.result import HypothesisTest
from automodels.model import AutoModel
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.results import Fit
from automodels.utils.linalg import invert_matrix, standardize_matrix

# Replaces the infinite degrees of freedom of a known variance.
_MAX_DOF = 1e9
# An information matrix with a smaller standardized eigenvalue has an inverse of under 3 digits.
_MIN_EIGENVALUE = 1e-13
_BOUNDARY_NOTE = (
    "The estimate lies on the boundary of the admissible set, so the test and its effects use one "
    "unconstrained Newton step from there."
)
_BONFERRONI_NOTE = (
    "The data have too few independent windows for a joint test, so the p-value is that of the "
    "most significant row, times the number of rows."
)
_COMPETING_NOTE = (
    "The data cannot distinguish the estimate from a competing maximum, so the standard errors "
    "cover both, and the p-value is the largest over the maxima."
)


class NormalDistribution(NamedTuple):
    """The asymptotic distribution of the estimates of G groups, without the Student factor.

    `floor` is the part of `covariance` that follows from the information alone, and therefore
    lacks the sampling error that `dof` describes.
    """

    vectors: np.ndarray
    covariance: np.ndarray
    dof: np.ndarray
    floor: np.ndarray


def linear_test(fit: Fit, hypothesis: Any, values: Any = None) -> HypothesisTest:
    """Test linear equations in the parameters, by Wald's statistic.

    Parameters
    ----------
    fit
        The result of ``model.fit``.
    hypothesis
        Equations in the labels of ``fit.summary()``, as a list or joined by commas:
        ``"c[horizontal] = 2 * c[vertical], a = 0"``. A bare name expands to each of its values.
        Or a matrix with one column per parameter.
    values
        The right-hand sides for a matrix; 0 by default.
    """
    if not isinstance(fit, Fit):
        message = f"linear_test needs the result of model.fit, not a {type(fit).__name__}"
        raise InputError(message, "invalid_type", name="fit")
    restrictions = parse_restrictions(hypothesis, values, fit.model_data.structure.parameters)
    null = ", ".join(f"{label} = 0" for label in restrictions.labels)
    return _test_restrictions(null, fit, restrictions)


def isotropy_test(model: AutoModel, data: Any, **fit_keywords: Any) -> HypothesisTest:
    """Test that the interaction is the same in all directions of equal length.

    Horizontal is compared with vertical and diagonal with antidiagonal, but the two pairs are not
    compared. Since a rotation by 180 degrees swaps the ends of an edge, ``d`` must also equal
    ``d_star``. Sites on the boundary of the field serve only as neighbors.

    Parameters
    ----------
    model
        A model on a lattice, with separate parameters for its directions.
    data, **fit_keywords
        As for ``model.fit``. With ``by=`` or ``blocks=`` every fit is tested.
    """
    check_undirected("isotropy_test", model.graph)
    fit = refit_interior(model.fit(data, **fit_keywords), fit_keywords.get("priors"))
    null = "isotropy, the same interaction in all directions of equal length"
    return _test_restrictions(null, fit, derive_isotropy_restrictions(fit.model_data.structure))


def _test_restrictions(null: str, fit: Fit, restrictions: Restrictions) -> HypothesisTest:
    matrix, values, labels = restrictions
    distributions = [
        NormalDistribution(
            vectors @ matrix.T - values,
            matrix @ covariance @ matrix.T,
            dof,
            matrix @ floor @ matrix.T,
        )
        for vectors, covariance, dof, floor in list_normal_distributions(fit)
    ]
    return run_wald_test(null, [fit], distributions, labels)


def run_wald_test(
    null: str,
    fits: Sequence[Fit],
    distributions: Sequence[NormalDistribution],
    labels: tuple[str, ...],
) -> HypothesisTest:
    """Test that one of `distributions` has mean 0; the effects are those of the first."""
    vectors, covariance, dof, _ = distributions[0]
    fit, groups = fits[0], fits[0].groups
    results = np.array(list(map(_compute_hotelling, distributions)))
    largest = np.nan_to_num(results[:, 2]).argmax(axis=0)
    *by_group, is_joint = results[largest, :, np.arange(len(dof))].T
    statistic, denominator_df, pvalue = (
        xr.DataArray(values.reshape(groups.shape), groups.coords, groups.dims)
        if groups.dims
        else values.item()
        for values in by_group
    )
    index = pd.Index(labels)
    if groups.dims:
        levels = [pvalue.get_index(dim) for dim in groups.dims]
        index = pd.MultiIndex.from_product([*levels, index], names=[*groups.dims, None])
    stderr = np.sqrt(np.linalg.diagonal(covariance) * compute_student_factor(dof)[:, None])
    effect = pd.DataFrame({"estimate": vectors.ravel(), "stderr": stderr.ravel()}, index)
    applies_by_note = {
        _BONFERRONI_NOTE: not is_joint.all(),
        _BOUNDARY_NOTE: any(tested.estimates.is_active.any() for tested in fits),
        _COMPETING_NOTE: len(distributions) > 1,
    }
    notes = tuple(note for note, applies in applies_by_note.items() if applies)
    return HypothesisTest(null, statistic, len(labels), denominator_df, pvalue, effect, fit, notes)


def _compute_hotelling(distribution: NormalDistribution) -> np.ndarray:
    """Return the rows statistic, denominator degrees of freedom, p-value and "is joint"."""
    vectors, covariance, dof, floor = distribution
    df, variances = vectors.shape[1], np.linalg.diagonal(covariance)
    statistic, is_fitted = np.full(len(dof), np.nan), ~np.isnan(dof)
    precision, fitted = invert_matrix(covariance[is_fitted]), vectors[is_fitted]
    statistic[is_fitted] = np.einsum("gi,gij,gj->g", fitted, precision, fitted)
    # Few windows cannot estimate a large covariance matrix, but they can estimate its diagonal.
    is_joint = ~(dof < 2 * df)
    # Satterthwaite's degrees of freedom for a variance of which only a part is estimated.
    estimated_fraction = 1 - np.linalg.diagonal(floor) / variances
    row_dof = dof[:, None] / np.maximum(estimated_fraction**2, 1 / _MAX_DOF)
    row_pvalues = special.fdtrc(1, row_dof, vectors**2 / variances)
    min_pvalue_index = np.arange(len(dof)), row_pvalues.argmin(axis=1)
    denominator_df = np.where(is_joint, dof - df + 1, row_dof[min_pvalue_index])
    pvalue = np.where(
        is_joint,
        special.fdtrc(df, denominator_df, statistic * denominator_df / (dof * df)),
        np.minimum(df * row_pvalues[min_pvalue_index], 1),
    )
    return np.array([statistic, denominator_df, pvalue, is_joint])


def list_normal_distributions(fit: Fit) -> list[NormalDistribution]:
    """Return the distribution at the estimate, and at every plausible competing maximum.

    A group that lacks such a maximum repeats its first distribution.
    """
    _check_conditioning(fit)
    distributions, estimates = [first := _approximate_distribution(fit)], fit.estimates
    student_factor = compute_student_factor(first.dof)[:, None, None]
    for index, is_plausible in enumerate(estimates.find_plausible_maxima().T):
        if is_plausible.any():
            vectors, covariance = first.vectors.copy(), first.covariance.copy()
            vectors[is_plausible] = estimates.competing_vectors[is_plausible, index]
            local = estimates.competing_covariance[:, index] / student_factor
            # On the boundary the local covariance is singular, so that of `first` is kept.
            is_regular = is_plausible.copy()
            correlation = standardize_matrix(local[is_plausible])[1]
            is_regular[is_plausible] = np.linalg.matrix_rank(correlation) == vectors.shape[1]
            covariance[is_regular] = local[is_regular]
            distributions.append(
                NormalDistribution(vectors, covariance, first.dof, 0 * first.floor)
            )
    return distributions


def _approximate_distribution(fit: Fit) -> NormalDistribution:
    """Move boundary estimates, which are not asymptotically normal, by one Newton step."""
    estimates = fit.estimates
    vectors, covariance = estimates.vectors.copy(), estimates.covariance.copy()
    dof = np.minimum(estimates.dof, _MAX_DOF)
    if len(boundary := np.flatnonzero(estimates.is_active.any(axis=1))):
        likelihood = PseudoLikelihood(fit.model_data, fit.groups)
        _, gradient, information = likelihood(vectors[boundary], boundary)
        finite_vectors = np.where(np.isnan(vectors), vectors[boundary[0]], vectors)
        with np.errstate(all="ignore"):
            scores, counts = (
                part[boundary] for part in likelihood.compute_cluster_scores(finite_vectors)
            )
        variance, dof[boundary], _ = estimate_score_variance(
            scores, counts, information, likelihood.clusters
        )
        try:
            bread = invert_matrix(information)
        except np.linalg.LinAlgError:
            raise EstimateError(
                "the estimate lies on the boundary of the admissible set and its information "
                "matrix is singular, so no test is valid",
                "singular_boundary_estimate",
                groups=boundary,
            ) from None
        vectors[boundary] += np.matvec(bread, gradient)
        # Competing maxima increase this covariance too.
        excess = estimates.covariance - estimates.local_covariance
        is_multimodal = estimates.find_plausible_maxima().any(axis=1)[:, None, None]
        eigenvalues, axes = np.linalg.eigh(np.where(is_multimodal, excess, 0)[boundary])
        excess = axes * eigenvalues.clip(0)[:, None] @ axes.mT
        covariance[boundary] = bread @ variance @ bread + excess
    floor, is_fitted = np.zeros_like(covariance), ~np.isnan(dof)
    # With a prior the information may be singular.
    if fit.method == describe_method("exact" if fit.model.graph.is_ordered else "pseudo", None):
        fraction = np.minimum((FLOOR_DOF + vectors.shape[1]) / dof[is_fitted], 1)
        floor[is_fitted] = fraction[:, None, None] * invert_matrix(estimates.information[is_fitted])
    covariance /= compute_student_factor(dof)[:, None, None]
    return NormalDistribution(vectors, covariance, dof, floor)


def _check_conditioning(fit: Fit) -> None:
    """Raise if a large offset of the data makes the parameters collinear in float64."""
    correlation = standardize_matrix(fit.estimates.information[fit.estimates.is_fitted])[1]
    is_singular = (np.abs(np.linalg.eigvalsh(correlation)) < _MIN_EIGENVALUE).any()
    if is_singular and (cause := find_precision_error(fit.model_data)):
        message = t"the test cannot invert the information: {cause.message}"
        raise EstimateError(message, cause.code, cause.hints, **cause.fields)
