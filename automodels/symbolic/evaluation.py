"""The energy and the pseudo-likelihood for data and parameters that may be tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.random.type import RandomType

from automodels.compiler.precision import use_float64
from automodels.conditionals.design import has_site_means
from automodels.conditionals.numeric import (
    check_complete,
    compute_energy,
    compute_log_pseudolikelihood,
    iter_natural_parameters,
)
from automodels.covariance.score_clusters import get_cluster_offsets
from automodels.data.arrangement import get_default_dims
from automodels.data.dimensions import Dimensions
from automodels.data.groups import Groups, make_groups
from automodels.data.model_data import ModelData, get_structure, prepare_data
from automodels.exceptions import InputError
from automodels.graphs import Graph, Lattice
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.specification.declaration import Declaration
from automodels.symbolic.conditionals import SymbolicFields, make_graph_input, varies_by_site
from automodels.symbolic.ordered_rows import collect_factor_arrays, list_factor_designs
from automodels.symbolic.ordered_sites import build_site_conditionals
from automodels.symbolic.parameters import (
    find_tensors,
    read_blocks,
    read_entries,
    stack_entries,
    to_tensor,
)
from automodels.symbolic.row_likelihood import RowArrays, check_row_memory, extend_vectors


def evaluate_energy(
    declaration: Declaration, data: Any, params: Mapping[Any, Any], covariates: Any, outside: Any
) -> Any:
    """Return the energy as a float, or as a graph if the data or a parameter is a tensor."""
    model_data, values = _read_data(declaration, data, covariates, outside)
    build_graph = _build_ordered_energy if declaration.graph.is_ordered else _build_energy
    return _evaluate_quantity(model_data, values, params, compute_energy, build_graph)


def evaluate_log_pseudolikelihood(
    declaration: Declaration, data: Any, params: Mapping[Any, Any], covariates: Any, outside: Any
) -> Any:
    """Return the sum of the log conditionals as a float, or as a graph like `evaluate_energy`."""
    model_data, values = _read_data(declaration, data, covariates, outside)
    build_graph = build_log_pseudolikelihood
    if declaration.graph.is_ordered:
        # This is a normalized density, and so a valid prior for a latent field.
        build_graph = build_ordered_likelihood
    elif values:
        _check_observed(data)
    return _evaluate_quantity(model_data, values, params, compute_log_pseudolikelihood, build_graph)


@use_float64()
def _evaluate_quantity(
    data: ModelData,
    values: list[Any] | None,
    params: Mapping[Any, Any],
    compute_number: Callable[[ModelData, np.ndarray], float],
    build_graph: Callable[..., Any],
) -> Any:
    parameters = data.structure.parameters
    if values or find_tensors(params):
        if data.structure.graph.is_ordered:
            return build_graph(data, read_blocks(data, params), values)
        return build_graph(data, read_entries(parameters, params, data.dimensions), values)
    data.admissible_set.check_admissible(vector := parameters.to_vector(params))
    return compute_number(data, vector)


def _build_ordered_energy(data: ModelData, blocks: Sequence[Any], values: Any) -> Any:
    check_complete(data.with_values(np.zeros(1)) if values else data)
    total = build_ordered_likelihood(data, blocks, values)
    if not values:
        return total
    exists = np.True_ if data.excluded_mask is None else ~data.excluded_mask[0]
    return pt.switch((pt.isnan(values[0]) & exists).any(), np.nan, total)


def _build_energy(data: ModelData, entries: Sequence[Any], values: Sequence[Any] | None) -> Any:
    return SymbolicFields(data, values).compute_energy(entries)


def build_ordered_likelihood(
    data: ModelData, entries: Sequence[Any], values: Sequence[Any] | None = None
) -> Any:
    """Return the log-likelihood of an ordered model, of the tensor in ``values`` if there is one.

    ``entries`` is the result of `read_blocks`. The graph has merged rows unless the values are a
    tensor or a parameter varies along the data.
    """
    if values or not all(all(block.broadcastable[:-1]) for block in entries):
        return build_site_conditionals(data, entries, *values or ()).sum()
    check_row_memory(data)
    groups, vector = make_groups(data), pt.concatenate([np.empty(0), *map(pt.flatten, entries)])
    arrays = collect_factor_arrays(PseudoLikelihood(data, groups))
    total = make_graph_input(np.array([_sum_base_measure(data, groups)]))[0]
    for design, rows in zip(list_factor_designs(data.structure), arrays, strict=True):
        total += rows.build_log_pseudolikelihood(design, vector)
    return total


def build_log_pseudolikelihood(
    data: ModelData, entries: Sequence[Any], values: Sequence[Any] | None = None
) -> Any:
    """Return the sum of the log conditionals, of the tensors ``values`` if there are any.

    The graph has merged rows unless the values are tensors or theta's coefficients vary by site.
    """
    graph, batch_ndim = data.structure.graph, len(data.dimensions.batch_dims)
    if values or has_site_means(data.structure) or any(varies_by_site(x, graph) for x in entries):
        densities = SymbolicFields(data, values).compute_log_conditionals(entries)
        return sum(layer_densities.sum() for layer_densities in densities)
    check_row_memory(data)
    vectors = stack_entries(entries)
    varying_axes = np.flatnonzero(~np.array(vectors.broadcastable[:batch_ndim], bool))
    groups = make_groups(data, int(varying_axes.max(initial=-1)) + 1)
    index = (slice(None),) * len(groups.dims) + (0,) * (vectors.ndim - 1 - len(groups.dims))
    return build_grouped_log_pseudolikelihood(data, groups, vectors[index])


def build_grouped_log_pseudolikelihood(data: ModelData, groups: Groups, vectors: Any) -> Any:
    """Return the sum of the log conditionals, for vectors that broadcast against the groups."""
    parts = PseudoLikelihood(data, groups).parts
    if groups.dims:
        zeros = make_graph_input(np.zeros((*groups.shape, 1)))
        vectors = (vectors + zeros).reshape((-1, data.structure.parameters.size))
    vectors = extend_vectors(data.structure, vectors)
    total = make_graph_input(np.array([_sum_base_measure(data, groups)]))[0]
    for part in parts:
        total += RowArrays.from_part(part).build_log_pseudolikelihood(part.design, vectors)
    return total


def _sum_base_measure(data: ModelData, groups: Groups) -> float:
    """Return the sum of log h over the sites that are in the pseudo-likelihood of a group."""
    families, total = data.structure.families, 0.0
    if not any(np.nansum(abs(f.evaluate_base_measure(f.support.grid()))) for f in families):
        return total
    in_groups = data.with_likelihood_mask(np.asarray(sum(get_cluster_offsets(groups))) >= 0)
    vector = data.admissible_set.find_interior_point()
    for chunk, theta in iter_natural_parameters(in_groups, vector):
        for layer, values in zip(data.structure.layers, chunk.values, strict=True):
            included = values[~np.isnan(theta[layer.rows.start])].astype(float)
            total += float(np.nansum(layer.family.evaluate_base_measure(included)))
    return total


def _check_observed(data: Any) -> None:
    """Raise ValueError if tensors in ``data`` depend on a latent variable."""
    import pymc as pm

    def get_parents(variable: Variable) -> Sequence[Variable]:
        is_observed = hasattr(variable.tag, "observations")
        return variable.owner.inputs if variable.owner and not is_observed else ()

    # The logp function of a CustomDist receives the value variable in place of the random one.
    value_variables = getattr(pm.Model.get_context(error_if_none=False), "value_vars", ())
    for variable in walk(find_tensors(data), get_parents):
        is_random = any(isinstance(parent.type, RandomType) for parent in get_parents(variable))
        # A random variable without a name, such as the index of a minibatch, is never inferred.
        if (is_random and variable.name) or variable in value_variables:
            raise InputError(
                f"the data depends on the unobserved random variable {variable.name!r}, but a "
                "pseudo-likelihood is not a density of the field: it counts each edge twice, so "
                "as a prior it gives a wrong posterior. With fixed parameters, model.energy is "
                "the log prior; with unknown ones its normalising constant is needed too",
                "unsupported_model",
                name=variable.name,
            )


@use_float64()
def _read_data(
    declaration: Declaration, data: Any, covariates: Any, outside: Any
) -> tuple[ModelData, list[Any] | None]:
    """Return the prepared data and, if the input has tensors, the tensor of each layer."""
    if not find_tensors(data):
        return prepare_data(declaration, data, covariates=covariates, outside=outside), None
    names, graph = [layer.name for layer in declaration.layers], declaration.graph
    if declaration.has_named_layers and not (isinstance(data, dict) and set(names) <= set(data)):
        raise InputError(
            f"the data must be a dict with the variables {names}", "label_mismatch", expected=names
        )
    layers = [data[name] for name in names] if declaration.has_named_layers else [data]
    values, structure = list(map(to_tensor, layers)), get_structure(declaration)
    shape = values[0].type.shape
    needs_shape = (
        not (isinstance(graph, Graph) or (isinstance(graph, Lattice) and graph.boundary != "fixed"))
        or covariates is not None
        or outside is not None
        or declaration.formulas
        or structure.is_autoregressive
    )
    if None in shape and not needs_shape:
        dims = get_default_dims(len(shape), graph, is_autoregressive=False)
        sizes = dict(zip(dims, shape, strict=True))
        dimensions = Dimensions(dims[: -len(graph.dims)], graph.dims, sizes, {})
        return ModelData(declaration, dimensions, structure), values
    if isinstance(layers[0], SharedVariable):
        shape = layers[0].get_value(borrow=True).shape
    if None in shape:
        raise InputError(
            f"the data has the shape {shape}, but this model needs to know its sizes; "
            "declare them, as in pt.tensor(shape=(64, 64))",
            "invalid_argument",
            name="data",
            value=shape,
        )
    missing = np.broadcast_to(np.nan, shape)
    placeholder = dict.fromkeys(names, missing) if declaration.has_named_layers else missing
    model_data = prepare_data(declaration, placeholder, covariates=covariates, outside=outside)
    if (dimensions := model_data.dimensions).shape != shape:
        message = "the coordinates of the covariates have gaps, but tensor data cannot"
        raise InputError(message, "shape_mismatch", expected=dimensions.shape, actual=shape)
    return model_data, [dimensions.reorder_unlabeled(value, "the data") for value in values]
