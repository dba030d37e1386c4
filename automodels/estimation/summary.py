"""The standard errors, intervals and notes that a fit reports."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from automodels.data.groups import Groups
from automodels.data.model_data import ModelData
from automodels.estimation.estimates import DEFAULT_QUANTILE, Estimates
from automodels.estimation.intervals import (
    compute_intervals,
    compute_margins,
    extract_standard_errors,
)
from automodels.exceptions import InputError
from automodels.specification.parameters import VECTOR_DIM


def compute_covariance(model_data: ModelData, estimates: Estimates) -> np.ndarray:
    """Return the covariance of each group, with NaN for the parameters of an active constraint.

    On the boundary the others get the variance within the supporting hyperplane, plus as much of
    the inward step as their 95% interval needs.
    """
    covariance = estimates.covariance
    if (has_step := estimates.boundary_distance > 0).any():
        errors = compute_margins(estimates, DEFAULT_QUANTILE).max(axis=0) / DEFAULT_QUANTILE
        excess = errors**2 - extract_standard_errors(estimates.local_covariance) ** 2
        step = np.sign(estimates.inward_step) * np.sqrt(np.maximum(excess, 0))
        on_boundary = estimates.local_covariance + step[..., None] * step[:, None]
        is_quadratic = np.isnan(estimates.profile_statistics).all(axis=(1, 2))
        covariance = np.where((has_step & is_quadratic)[:, None, None], on_boundary, covariance)
    is_constrained = _find_constrained_parameters(model_data, estimates)
    return np.where(is_constrained[:, None] | is_constrained[..., None], np.nan, covariance)


def compute_standard_errors(model_data: ModelData, estimates: Estimates) -> np.ndarray:
    """Return the standard errors, of shape (group_count, parameter_count)."""
    return extract_standard_errors(compute_covariance(model_data, estimates))


def format_active_constraints(model_data: ModelData, estimates: Estimates) -> np.ndarray:
    """Return the active constraints of each group as one string."""
    supports = [
        f"the prior's support for {label}" for label in model_data.structure.parameters.labels
    ]
    texts = np.array([*model_data.admissible_set.inequalities, *supports], dtype=str)
    is_active = np.hstack([estimates.is_active, estimates.is_at_prior_bound])
    return np.array(["; ".join(texts[row]) for row in is_active])


def build_summary(
    model_data: ModelData, groups: Groups, estimates: Estimates, ci_prob: float
) -> pd.DataFrame:
    """Return the table of ``Fit.summary``."""
    if not 0 < ci_prob < 1:
        message = f"ci_prob={ci_prob!r}, but it must lie between 0 and 1"
        raise InputError(message, "invalid_argument", name="ci_prob", value=ci_prob)
    quantile = float(special.ndtri(0.5 + ci_prob / 2))
    lower, upper = compute_intervals(model_data.admissible_set, estimates, quantile)
    index = pd.Index(model_data.structure.parameters.labels, name=VECTOR_DIM)
    if dims := groups.dims:
        template = xr.DataArray(np.empty(groups.shape), groups.coords, dims)
        levels = [*map(template.get_index, dims), index]
        index = pd.MultiIndex.from_product(levels, names=[*dims, VECTOR_DIM])
    errors = compute_standard_errors(model_data, estimates)
    columns = {"estimate": estimates.vectors, "stderr": errors, "lower": lower, "upper": upper}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
    notes = _format_notes(model_data, estimates, quantile)
    return table.assign(note=notes.ravel()) if (notes != "").any() else table


def _find_constrained_parameters(model_data: ModelData, estimates: Estimates) -> np.ndarray:
    return (
        estimates.is_active @ model_data.admissible_set.incidence_matrix
    ) | estimates.is_at_prior_bound


def _format_notes(model_data: ModelData, estimates: Estimates, quantile: float) -> np.ndarray:
    constraints = "on the edge of " + format_active_constraints(model_data, estimates)[:, None]
    is_constrained = _find_constrained_parameters(model_data, estimates)
    notes = np.where(is_constrained, constraints, estimates.reasons[:, None])
    differences = np.abs(estimates.competing_vectors - estimates.vectors[:, None])
    disagrees = differences > extract_standard_errors(estimates.local_covariance)[:, None]
    disagrees &= estimates.find_plausible_maxima(quantile)[..., None]
    for group, index in np.argwhere(disagrees.any(axis=1)):
        values = estimates.competing_vectors[group, disagrees[group, :, index], index]
        text = f"{' or '.join(f'{value:.4g}' for value in values)} at a competing maximum"
        notes[group, index] = "; ".join(filter(None, [notes[group, index], text]))
    return notes
