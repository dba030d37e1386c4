"""An auto-model's pseudo-likelihood and parameters inside the user's PyMC model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from automodels.compiler.precision import use_float64
from automodels.conditionals.design import has_site_means
from automodels.constraints import AdmissibleSet
from automodels.data.dimensions import Dimensions
from automodels.data.groups import make_groups
from automodels.data.model_data import ModelData
from automodels.exceptions import Argument, InputError
from automodels.posterior.graphs import TransformGraph
from automodels.posterior.pseudoposterior import prepare_posterior
from automodels.posterior.variables import ParameterVector, add_parts
from automodels.specification.parameters import VECTOR_DIM
from automodels.symbolic import evaluation
from automodels.symbolic.parameters import (
    build_admissibility_test,
    build_block_admissibility_test,
    read_blocks,
    read_entries,
    stack_entries,
)
from automodels.symbolic.row_likelihood import check_row_memory


@use_float64()
def add_potential(name: str, data: ModelData, params: Mapping[Any, Any], blocks: Any) -> Any:
    """Add the plain log pseudo-likelihood, which is -inf where a vector is not admissible."""
    parameters = data.structure.parameters
    if blocks is None and data.structure.graph.is_ordered:
        tensors = read_blocks(data, params)
        is_admissible = build_block_admissibility_test(data, tensors)
        total = evaluation.build_ordered_likelihood(data, tensors)
        return pm.Potential(name, pt.switch(is_admissible, total, -np.inf))
    if blocks is None:
        entries = read_entries(parameters, params, data.dimensions)
        total = evaluation.build_log_pseudolikelihood(data, entries)
    elif has_site_means(data.structure):
        raise InputError(
            t"a centered model with covariates takes no {Argument('blocks')} here",
            "unsupported_model",
            ["vary its parameters by site"],
        )
    else:
        check_row_memory(data)
        groups = make_groups(data, 0, blocks)
        sizes = dict(zip(groups.dims, groups.shape, strict=True))
        dimensions = Dimensions((), groups.dims, sizes, groups.coords)
        entries = read_entries(parameters, params, dimensions)
        vectors = stack_entries(entries)
        total = evaluation.build_grouped_log_pseudolikelihood(data, groups, vectors)
    is_admissible = build_admissibility_test(data, entries)
    return pm.Potential(name, pt.switch(is_admissible, total, -np.inf))


def add_admissible_variables(
    admissible_set: AdmissibleSet, free: Any, dims: str | Sequence[str]
) -> dict[str, Any]:
    """Add each parameter as a deterministic function of the real tensor ``free`` (*dims, p)."""
    if admissible_set.transform.needs_rejection:
        raise InputError(
            "this centered model has a fixed interaction, so there is no transform onto its "
            "admissible set; pass any tensors to potential instead",
            "unsupported_model",
        )
    parameters = admissible_set.structure.parameters
    dims = (dims,) if isinstance(dims, str) else tuple(dims)
    if free is None:
        pm.modelcontext(None).add_coord(VECTOR_DIM, parameters.labels)
        free = pm.Normal("free_parameters", dims=(*dims, VECTOR_DIM))
    free = pt.as_tensor(free)
    if free.ndim != len(dims) + 1 or free.type.shape[-1] not in (None, parameters.size):
        raise InputError(
            f"free has shape {free.type.shape}, but needs an axis for each of dims={dims} and a "
            f"last one for {', '.join(parameters.labels)}",
            "shape_mismatch",
            expected=(*dims, parameters.size),
            actual=free.type.shape,
        )
    with use_float64():
        vectors, _ = TransformGraph(admissible_set)(free.astype("float64"))
        return add_parts(parameters, vectors, dims)


def add_prior_variables(data: ModelData, priors: Any) -> dict[str, Any]:
    """Add each parameter, with the joint prior that ``sample`` uses."""
    with use_float64() as value_dtype:
        return ParameterVector(prepare_posterior(data, priors, "pseudo"), value_dtype).parts
