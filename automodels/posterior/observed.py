"""Fields as an observed PyMC variable, from which PyMC can also draw."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, override

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs

from automodels.compiler.numpy_op import NumPyOp
from automodels.compiler.precision import use_float64
from automodels.conditionals.field_distribution import build_field_distribution
from automodels.data.dimensions import Dimensions
from automodels.data.model_data import ModelData
from automodels.exceptions import InputError
from automodels.posterior.variables import draw_seeds, format_signature
from automodels.prediction.ordered_simulation import draw_ordered_values
from automodels.simulation import draw_fields
from automodels.specification.structure import FIXED
from automodels.symbolic.conditionals import SymbolicFields, make_graph_input, varies_by_site
from automodels.symbolic.ordered_sites import build_site_conditionals
from automodels.symbolic.parameters import (
    build_admissibility_test,
    build_block_admissibility_test,
    read_blocks,
    read_entries,
    stack_entries,
)
from automodels.utils.validation import validate_integer

LAYER_DIM = "layer"


class _Declaration(NamedTuple):
    """The arguments of a variable, the first of which tests admissibility, and their functions.

    ``build_terms`` maps the layers and the other arguments to the layers' log conditionals.
    """

    arguments: list[Any]
    build_terms: Callable[..., list[Any]]
    draw_op: NumPyOp


@use_float64()
def add_observed(name: str, data: ModelData, params: Mapping[Any, Any], sweeps: int | None) -> Any:
    """Add a variable with the shape of the data, whose log density has one term per site.

    Several layers are stacked along a first dimension. Conditioning sites, such as a fixed boundary
    or a first time step, have their observed values in every draw.
    """
    structure, dimensions = data.structure, data.dimensions
    data.check_support()
    values = data.load_values()
    if (is_missing := np.isnan(values + sum(data.covariate_columns))).any():
        position = dimensions.format_position(np.argwhere(is_missing)[0, 1:].tolist())
        raise InputError(
            f"the data has a missing value at {position}; "
            "an observed variable must be complete, but potential accepts missing values",
            "invalid_values",
            position=position,
        )
    sweeps = sweeps and validate_integer("sweeps", sweeps, 0)
    declare = _declare_ordered if structure.graph.is_ordered else _declare_undirected
    arguments, build_terms, draw_op = declare(data, params, values, sweeps)
    # The variable has the axis directions of the input, and the site order of a graph.
    indices = dimensions.input_order.drop_indices({"site"}).indices
    has_layers = data.declaration.has_named_layers

    def to_input_order(layers: Any) -> Any:
        return _take_indices(layers if has_layers else layers[0], dimensions, indices)

    @use_float64()
    def build_log_density(value: Any, is_admissible: Any, *inputs: Any) -> Any:
        value = _take_indices(value, dimensions, {dim: np.argsort(x) for dim, x in indices.items()})
        layers = [value[index] for index in range(len(values))] if has_layers else [value]
        terms = build_terms(layers, *inputs)
        return pt.switch(is_admissible, to_input_order(pt.stack(terms)), -np.inf)

    @use_float64()
    def build_draw(*inputs: Any) -> Any:
        # The last input is the size.
        return to_input_order(draw_op(draw_seeds(None), *inputs[:-1]))

    dims = _add_coords(data, indices)
    return pm.CustomDist(
        name,
        *arguments,
        dist=build_draw,
        logp=build_log_density,
        signature=format_signature(arguments, len(dims)),
        observed=to_input_order(values),
        dims=dims,
    )


def _declare_undirected(
    data: ModelData, params: Mapping[Any, Any], values: np.ndarray, sweeps: int | None
) -> _Declaration:
    structure, dimensions = data.structure, data.dimensions
    entries = read_entries(structure.parameters, params, dimensions)
    interactions = {term.index for term in structure.terms if not term.source.lag} - {FIXED}
    for index in interactions:
        if varies_by_site(entries[index], structure.graph):
            raise InputError(
                f"{structure.parameters.labels[index]} varies by site, but drawing a field needs "
                "one interaction for all its sites; potential accepts it",
                "unsupported_model",
                name=structure.parameters.labels[index],
            )
    # The arguments: the part of theta that is independent of the field, and its interactions.
    alpha = SymbolicFields(data).compute_site_alpha(entries)
    alpha = pt.stack([row + make_graph_input(np.zeros(dimensions.shape)) for row in alpha])
    vectors = stack_entries([x if i in interactions else 0.0 for i, x in enumerate(entries)])
    vectors = pt.atleast_Nd(vectors, n=len(dimensions.dims) + 1)

    def build_terms(layers: list[Any], alpha: Any, vectors: Any) -> list[Any]:
        return SymbolicFields(data, layers).compute_log_conditionals(
            [vectors[..., index] for index in range(len(entries))],
            site_alpha=[alpha[row] for row in range(structure.n_statistics)],
        )

    arguments = [build_admissibility_test(data, entries), alpha, vectors]
    return _Declaration(arguments, build_terms, _FieldDraw(data, values, sweeps))


def _declare_ordered(
    data: ModelData, params: Mapping[Any, Any], values: np.ndarray, sweeps: int | None
) -> _Declaration:
    blocks = read_blocks(data, params)
    for parameter, block in zip(data.structure.parameters, blocks, strict=True):
        if varies_by_site(block[..., 0], data.structure.graph):
            raise InputError(
                f"{parameter.name} varies by site, but drawing an ordered field needs one value "
                "for all its sites; use a formula, or potential, which accepts it",
                "unsupported_model",
                name=parameter.name,
            )

    def build_terms(layers: list[Any], *arguments: Any) -> list[Any]:
        # The features of constant data are computed once, and not in every evaluation.
        if all(isinstance(x, Constant) for x in graph_inputs(layers)):
            constant = data.with_values(layers[0].eval(mode="FAST_COMPILE")[None])
            if data.structure.families[0].contains(constant.load_values()).all():
                return [build_site_conditionals(constant, arguments)]
        return [build_site_conditionals(data, arguments, *layers)]

    arguments = [build_block_admissibility_test(data, blocks), *blocks]
    return _Declaration(arguments, build_terms, _OrderedFieldDraw(data, values, sweeps))


class _FieldDraw(NumPyOp):
    """Maps a seed and the variable's arguments to fields (layers, *shape)."""

    def __init__(self, data: ModelData, values: np.ndarray, sweeps: int | None) -> None:
        self.data, self.sweeps = data.with_values(None), sweeps
        is_drawn = True if data.likelihood_mask is None else data.likelihood_mask
        self.conditioning_values = np.where(is_drawn, np.nan, values)

    @override
    def get_output_types(self, *inputs: Any) -> Sequence[Callable[[], Any]]:
        return [pt.TensorType("float64", self.conditioning_values.shape)]

    @override
    def compute_outputs(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        seed, is_admissible, *arguments = inputs
        if not is_admissible:
            raise InputError(
                "a draw of the parameters is not admissible, so no field can be drawn; "
                "admissible_variables and prior_variables return admissible parameters",
                "inadmissible_parameters",
            )
        values = self.conditioning_values.copy()
        self._fill_values(values, np.random.default_rng(int(seed)), arguments)
        return [values]

    def _fill_values(self, values: np.ndarray, rng: np.random.Generator, arguments: list) -> None:
        """Replace the NaN in ``values`` by draws."""
        alphas, vectors = arguments
        batch_shape = self.data.dimensions.shape[: len(self.data.dimensions.batch_dims)]
        vectors = np.broadcast_to(vectors, (*batch_shape, *vectors.shape[len(batch_shape) :]))
        for index in np.ndindex(batch_shape):
            field, alpha = values[:, *index, None], alphas[:, *index].reshape(len(alphas), 1, -1)
            if not np.isnan(field).any():
                continue
            alpha = alpha[..., :1] if (alpha == alpha[..., :1]).all() else alpha
            distribution = build_field_distribution(self.data, vectors[index].ravel(), alpha)
            fixed = None if np.isnan(field).all() else field
            field[:], _ = draw_fields(distribution, 1, sweeps=self.sweeps, fixed=fixed, rng=rng)


class _OrderedFieldDraw(_FieldDraw):
    """The arguments are the blocks of the parameters. Each field depends on the drawn past."""

    @override
    def _fill_values(self, values: np.ndarray, rng: np.random.Generator, arguments: list) -> None:
        structure: Any = self.data.structure
        arguments = [np.empty(0), *arguments]  # A model may have no free parameter.
        shape = np.broadcast_shapes(*(block.shape[:-1] for block in arguments))
        blocks = [np.broadcast_to(block, (*shape, block.shape[-1])) for block in arguments]
        vectors = np.concatenate(blocks, axis=-1)
        # Fields are drawn together along the axes on which the parameters are constant.
        axis_count = np.flatnonzero(np.greater(shape, 1)).max(initial=-1) + 1
        vectors = np.broadcast_to(
            vectors, (*values.shape[1 : 1 + axis_count], *vectors.shape[axis_count:])
        )
        for position in np.ndindex(vectors.shape[:axis_count]):
            index = [slice(start, start + 1) for start in position]
            if index and axis_count == len(self.data.dimensions.batch_dims):
                index[-1] = slice(max(position[-1] - structure.history_length, 0), index[-1].stop)
            part = self.data.with_values(values).select_slices(tuple(index))
            values[:, *index] = draw_ordered_values(part, vectors[position].ravel(), 1, rng)


def _take_indices(values: Any, dimensions: Dimensions, indices: Mapping[str, np.ndarray]) -> Any:
    """Index an array or tensor whose last axes are ``dimensions``."""
    for dim, selection in indices.items():
        values = values.take(selection, axis=dimensions.dims.index(dim) - len(dimensions.dims))
    return values


def _add_coords(data: ModelData, indices: Mapping[str, np.ndarray]) -> tuple[str, ...]:
    """Add the variable's coordinates to the enclosing model, and return its dimensions."""
    dimensions, coords = data.dimensions, {}
    if data.declaration.has_named_layers:
        coords[LAYER_DIM] = np.array([layer.name for layer in data.structure.layers])
    for dim, size in zip(dimensions.dims, dimensions.shape, strict=True):
        labels = np.asarray(dimensions.coords.get(dim, range(size)))
        coords[dimensions.input_order.names.get(dim, dim)] = labels[indices.get(dim, ...)]
    if reserved := coords.keys() & {"chain", "draw"}:
        message = f"the dimension name {min(reserved)!r} is reserved by PyMC; rename it"
        raise InputError(message, "duplicate_name", name=min(reserved))
    pm.modelcontext(None).add_coords(coords)
    return tuple(coords)
