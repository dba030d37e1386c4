"""The test for equal parameters in two fields, and the checks that their fits are comparable."""

from dataclasses import replace
from itertools import permutations, product, starmap
from typing import Any

import numpy as np
import xarray as xr

from automodels.data.model_data import ModelData
from automodels.estimation.fitting import describe_method
from automodels.exceptions import Argument, InputError, InputTypeError
from automodels.graphs import Lattice, MultiscaleLattice
from automodels.hypotheses.boundary_sites import get_likelihood, refit_interior
from automodels.hypotheses.graph_kinds import check_same_kind
from automodels.hypotheses.recorded_settings import check_same_settings
from automodels.hypotheses.result import HypothesisTest
from automodels.hypotheses.wald import NormalDistribution, list_normal_distributions, run_wald_test
from automodels.model import AutoModel
from automodels.results import Fit
from automodels.utils.linalg import invert_matrix


def equality_test(model: AutoModel, first: Any, second: Any, **fit_keywords: Any) -> HypothesisTest:
    """Test that two independent fields, of any sizes, have the same parameters.

    Boundary sites serve only as neighbors, so a pseudo-likelihood fit that is passed is refitted.

    Parameters
    ----------
    model
        The model of both.
    first, second
        Data, or a fit of the model, as for fields with different covariates.
    **fit_keywords
        As for ``model.fit``, except ``by`` and ``blocks``. Only ``priors`` applies to a fit.

    Raises
    ------
    ValueError
        If the ``attrs`` of the data record different units or motion settings.
    """
    fits = _fit_both(model, first, second, fit_keywords)
    _check_comparable(model, *fits)
    fits = tuple(refit_interior(fit, fit_keywords.get("priors")) for fit in fits)
    distributions = list(map(list_normal_distributions, fits))
    differences = list(starmap(_subtract_distributions, product(*distributions)))
    labels = fits[0].model_data.structure.parameters.labels
    result = run_wald_test("the same parameters in both fields", fits, differences, labels)
    effect = result.effect.rename(columns={"estimate": "difference"})
    effect.insert(0, "first", distributions[0][0].vectors[0])
    effect.insert(1, "second", distributions[1][0].vectors[0])
    return replace(result, effect=effect, fit=fits)


def _fit_both(
    model: AutoModel, first: Any, second: Any, keywords: dict[str, Any]
) -> tuple[Fit, ...]:
    """Fit the arguments that are data, with the site axes of both in the same order."""
    unused = keywords.keys() - {"priors"}
    if isinstance(first, Fit) and isinstance(second, Fit) and unused:
        message = f"{min(unused)}= has no effect, since first and second are both fits"
        raise InputTypeError(message, "conflicting_arguments", names=sorted(unused))
    if isinstance(second, Fit) and not isinstance(first, Fit):
        return _fit_both(model, second, first, keywords)[::-1]
    first_fit = first if isinstance(first, Fit) else model.fit(first, **keywords)
    site_dims = first_fit.model_data.dimensions.site_dims
    is_second_labeled = isinstance(second, xr.DataArray | xr.Dataset)
    are_labeled = is_second_labeled and not isinstance(first, np.ndarray)
    if are_labeled and set(site_dims) == set(list(second.dims)[-len(site_dims) :]):
        second = second.transpose(..., *site_dims)
    second_fit = second if isinstance(second, Fit) else model.fit(second, **keywords)
    for data, other_fit in ((first, second_fit), (second, first_fit)):
        other = other_fit.model_data.dimensions
        input_dims = tuple(dim for dim in other.input_order.dims if dim in other.site_dims)
        if isinstance(data, np.ndarray) and input_dims not in (other.site_dims, ()):
            raise InputError(
                f"one field has the dimensions {input_dims} and the other has no names, so its "
                f"axes may be in that order or in {other.site_dims}; pass both as DataArrays",
                "incomparable_data",
                dims=[input_dims, other.site_dims],
            )
    return first_fit, second_fit


def _subtract_distributions(
    first: NormalDistribution, second: NormalDistribution
) -> NormalDistribution:
    covariance = first.covariance + second.covariance
    # Welch's degrees of freedom, from the mean fraction of the variance that is due to `first`.
    fraction = np.linalg.trace(invert_matrix(covariance) @ first.covariance) / covariance.shape[-1]
    dof = 1 / (fraction**2 / first.dof + (1 - fraction) ** 2 / second.dof)
    difference = first.vectors - second.vectors
    return NormalDistribution(difference, covariance, dof, first.floor + second.floor)


def _check_comparable(model: AutoModel, first: Fit, second: Fit) -> None:
    """Raise if the estimates of two fits could differ for the same data."""
    fits, expected = (first, second), model.declaration.to_arguments()
    if first.groups.dims or second.groups.dims:
        message = (
            t"equality_test compares two single fits, so it takes no by= or {Argument('blocks')}"
        )
        raise InputError(message, "invalid_grouping")
    check_same_kind("equality_test", [model.graph, first.model.graph, second.model.graph])
    for fit in fits:
        if getattr(fit.model.graph, "regimes", ()) != getattr(model.graph, "regimes", ()):
            text = "a fit and model= are different models: they differ in regimes"
            raise InputError(text, "incomparable_models", name="regimes")
        for name, value in fit.model.declaration.to_arguments().items():
            if name != "graph" and value != expected[name]:
                raise InputError(
                    f"a fit and model= are different models: they differ in {name}",
                    "incomparable_models",
                    name=name,
                )
    labels = [", ".join(fit.model_data.structure.parameters.labels) for fit in fits]
    if labels[0] != labels[1]:
        raise InputError(
            f"the two fits are of different models: one has the parameters {labels[0]}, "
            f"and the other {labels[1]}",
            "incomparable_models",
            labels=labels,
        )
    methods = [describe_method(get_likelihood(fit), None) for fit in fits]
    if methods[0] != methods[1]:
        raise InputError(
            f"the first fit is by {methods[0]} and the second by {methods[1]}, whose estimates "
            "differ on the same data",
            "incomparable_models",
            [t"use one {Argument('likelihood')} for both"],
            methods=methods,
        )
    for variables in zip(first.model_data.variables, second.model_data.variables, strict=True):
        check_same_settings(*(variable.attrs for variable in variables))
    check_same_axes(first.model_data, second.model_data)
    _check_same_encoding(first.model_data, second.model_data)


def check_same_axes(first: ModelData, second: ModelData) -> None:
    """Raise if only one of two lattices may have been transposed or reversed to fit its labels."""
    if not isinstance(first.structure.graph, Lattice | MultiscaleLattice):
        return
    is_oriented = _is_oriented(first) or _is_oriented(second)
    for dimensions, other in permutations([first.dimensions, second.dimensions]):
        for dim, other_dim in zip(dimensions.site_dims, other.site_dims, strict=True):
            if dim != other_dim and dim in other.site_dims:
                raise InputError(
                    f"one lattice lies on {dimensions.site_dims} and the other on "
                    f"{other.site_dims}; transpose the data to one order before fitting",
                    "incomparable_data",
                    dims=[dimensions.site_dims, other.site_dims],
                )
            indices = dimensions.input_order.indices.get(dim, [0, 1])
            if indices[0] > indices[-1] and other_dim not in other.coords and is_oriented:
                raise InputError(
                    f"the coordinate {dim!r} descends in one field and is absent in the other, so "
                    "their directions cannot be matched; pass coordinates for both, or for neither",
                    "incomparable_data",
                    name=dim,
                )


def _is_oriented(data: ModelData) -> bool:
    """Return whether reversing an axis can change the parameters."""
    structure: Any = data.structure
    if structure.graph.is_ordered:
        return True
    size = structure.parameters.size
    beta = structure.beta.to_linear_forms(size)
    previous = structure.previous_neighbors.to_linear_forms(size)
    return bool(
        (np.count_nonzero(structure.graph.offsets, axis=1) > 1).any()
        or (beta != beta.swapaxes(1, 2)).any()
        or (previous != previous[:, ::-1]).any()
    )


def _check_same_encoding(first: ModelData, second: ModelData) -> None:
    """Raise for a stateful transform, such as ``center(x)``, whose state differs between fits."""
    if not (first.covariates and second.covariates):
        return
    # The stored covariates are already in the order of the dimensions.
    stored = replace(second, dimensions=second.dimensions.drop_input_order(), excluded_mask=None)
    encoded = stored.with_covariates(second.covariates.source, first.covariates).covariates
    for name, column in encoded.columns.items() if encoded else ():
        if not np.allclose(column, second.covariates.columns[name], equal_nan=True):
            raise InputError(
                f"the term {name!r} is computed from each field's own covariates, so its "
                "coefficients are not comparable; transform the covariates of both fields alike",
                "incomparable_data",
                name=name,
            )
