"""Excluding the boundary sites of a lattice from the likelihood of a test."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from automodels.data.model_data import ModelData
from automodels.estimation.fitting import describe_method, estimate_parameters
from automodels.exceptions import EstimateError
from automodels.graphs import Lattice
from automodels.results import Fit

_LIKELIHOOD_BY_METHOD = {
    describe_method(likelihood, priors): likelihood
    for likelihood in ("pseudo", "exact", "coding")
    for priors in (None, dict[str, Any]())
}


def exclude_boundary_sites(data: ModelData) -> ModelData:
    """Restrict the likelihood to sites with all their neighbors, along axes that are long enough.

    A real field continues beyond its boundary, so the boundary rule is misspecified. The misfit
    differs between blocks and between axes, and enough frames would make it significant.
    """
    lattice, shape = data.structure.graph, data.dimensions.site_shape
    if not isinstance(lattice, Lattice):
        return data
    excluded = data.excluded_mask
    exists = np.ones(shape, bool) if excluded is None else ~excluded.any(axis=0).reshape(shape)
    window = [
        2 * max_offset + 1 if size >= 4 * max_offset else 1
        for size, max_offset in zip(shape, lattice.reach, strict=True)
    ]
    return data.with_likelihood_mask(ndimage.minimum_filter(exists, window, mode="constant"))


def get_likelihood(fit: Fit) -> str:
    """Return the value of ``likelihood=`` that `fit` was made with."""
    return "exact" if fit.model.graph.is_ordered else _LIKELIHOOD_BY_METHOD[fit.method]


def refit_interior(fit: Fit, priors: Any) -> Fit:
    """Refit without the boundary sites; a group that then has no estimate keeps that of `fit`."""
    interior = exclude_boundary_sites(fit.model_data)
    # The exact likelihood has no term per site, and the coding estimator selects its sites.
    if interior is fit.model_data or get_likelihood(fit) != "pseudo":
        return fit
    try:
        estimates = estimate_parameters(interior, fit.groups, priors=priors)
    except EstimateError:
        return fit
    if not estimates.is_fitted.any():
        return fit
    estimates = estimates.where(estimates.is_fitted, fit.estimates)
    method = describe_method("pseudo", priors)
    return replace(fit, model_data=interior, estimates=estimates, method=method)
