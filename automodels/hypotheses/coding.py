"""The estimates and likelihood-ratio tests of individual codings (Besag, 1974)."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from automodels.conditionals.numeric import compute_log_conditionals, compute_natural_parameters
from automodels.data.model_data import prepare_data
from automodels.estimation.coding import CodingFit, check_coding_model, fit_coding, iter_codings
from automodels.exceptions import InputError
from automodels.hypotheses.comparison import prepare_shared_data
from automodels.hypotheses.graph_kinds import check_undirected
from automodels.likelihood.gaussian import is_gaussian
from automodels.model import AutoModel
from automodels.specification.parameters import VECTOR_DIM
from automodels.specification.structure import FIXED, ModelStructure
from automodels.utils.linalg import invert_matrix


def coding_estimates(
    model: AutoModel, data: Any, *, covariates: Any = None, outside: Any = None
) -> pd.DataFrame:
    """Fit every coding separately.

    Parameters
    ----------
    model, data, covariates, outside
        As for ``model.fit``.

    Returns
    -------
    DataFrame
        Indexed by coding and parameter, with columns ``estimate``, ``stderr`` (from the inverse
        information) and ``n_sites``. An estimate may lie outside the admissible set.
    """
    check_undirected("coding_estimates", model.graph)
    model_data = prepare_data(model.declaration, data, covariates=covariates, outside=outside)
    labels, tables = pd.Index(model_data.structure.parameters.labels, name=VECTOR_DIM), {}
    for color, mask in iter_codings(model_data):
        fit = fit_coding(model_data, color, mask)
        columns = {
            "estimate": fit.vectors[0],
            "stderr": np.sqrt(np.diag(invert_matrix(fit.information[0]))),
            "n_sites": _count_sites(fit),
        }
        tables[color] = pd.DataFrame(columns, labels)
    return pd.concat(tables, names=["coding"])


def coding_test(
    null: AutoModel,
    alternative: AutoModel,
    data: Any,
    *,
    covariates: Any = None,
    outside: Any = None,
) -> pd.DataFrame:
    """Test a model against a larger one, by the likelihood ratio of each of the latter's codings.

    Parameters
    ----------
    null, alternative
        Models of the same family, the first a special case of the second.
    data, covariates, outside
        As for ``model.fit``.

    Returns
    -------
    DataFrame
        One row per coding: ``n_sites``, ``statistic``, ``df``, ``denominator_df`` and ``pvalue``.
        For Gaussian conditionals with one unknown variance the statistic is an F ratio. Otherwise
        it is chi-square, and ``denominator_df`` is infinite. Every row is a valid test, but the
        rows are not independent.
    """
    check_undirected("coding_test", null.graph, alternative.graph)
    null_data = prepare_shared_data(null, data, covariates, outside)
    full_data = prepare_shared_data(alternative, data, covariates, outside)
    check_coding_model(null_data.structure)
    size = full_data.structure.parameters.size
    df = size - null_data.structure.parameters.size
    if null_data.structure.families != full_data.structure.families or df < 1:
        raise InputError(
            "the alternative must have the null's family and more parameters", "incomparable_models"
        )
    is_f_test = _is_regression(null_data.structure) and _is_regression(full_data.structure)
    rows = {}
    for color, mask in iter_codings(full_data):
        full = fit_coding(full_data, color, mask)
        terms = compute_log_conditionals(full.pseudolikelihood.data, full.vectors[0])
        reduced = fit_coding(null_data, color, ~np.isnan(terms).all(axis=0))
        _check_nested(reduced, full)
        site_count, statistic = _count_sites(full), max(2 * (full.value - reduced.value)[0], 0)
        denominator_df, pvalue = np.inf, special.chdtrc(df, statistic)
        if is_f_test:
            denominator_df = site_count - size + 1
            statistic = np.expm1(statistic / site_count) * denominator_df / df
            pvalue = special.fdtrc(df, denominator_df, statistic)
        rows[color] = site_count, statistic, df, denominator_df, pvalue
    columns = ["n_sites", "statistic", "df", "denominator_df", "pvalue"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("coding")


def _count_sites(fit: CodingFit) -> int:
    return int(fit.pseudolikelihood.site_counts[0])


def _is_regression(structure: ModelStructure) -> bool:
    """Return whether the conditionals are a linear model with one variance and no offset."""
    if len(structure.layers) > 1 or not is_gaussian(structure) or structure.is_autoregressive:
        return False
    alpha, beta, variance_index = structure.alpha, structure.beta, structure.alpha.index[1, 0]
    use_count = (alpha.index == variance_index).sum() + (beta.index == variance_index).sum()
    return (
        variance_index != FIXED and use_count == 1 and not (alpha.fixed.any() or beta.fixed.any())
    )


def _check_nested(reduced: CodingFit, full: CodingFit) -> None:
    """Raise unless every theta of `reduced` lies in the affine span of those of `full`."""

    def evaluate_basis(fit: CodingFit) -> np.ndarray:
        size, data = fit.vectors.shape[1], fit.pseudolikelihood.data
        vectors = np.eye(size + 1, size, k=-1)
        return np.array([compute_natural_parameters(data, vector).ravel() for vector in vectors])

    origin, *points = evaluate_basis(full)
    is_defined = ~np.isnan(origin)
    targets = (evaluate_basis(reduced) - origin)[:, is_defined].T
    axes = np.linalg.qr((points - origin)[:, is_defined].T)[0]
    residuals = np.linalg.norm(targets - axes @ (axes.T @ targets), axis=0)
    is_in_span = (residuals <= 1e-7 * np.linalg.norm(targets, axis=0)).all()
    if not is_in_span or _count_sites(reduced) != _count_sites(full):
        message = "the null model is not a special case of the alternative on these sites"
        raise InputError(message, "incomparable_models")
