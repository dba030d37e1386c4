"""The user's parameter values, which may be tensors, aligned with the axes of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from automodels.data.dimensions import Dimensions
from automodels.data.model_data import ModelData
from automodels.exceptions import InputError
from automodels.specification.parameters import Parameter, Parameters, validate_parameter_count


def find_tensors(value: Any) -> list[Variable]:
    """Return the PyTensor variables in a value, or in its nested dicts and lists."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in find_tensors(item)]
    return [value] if isinstance(value, Variable) else []


def read_entries(
    parameters: Parameters, params: Mapping[Any, Any], dimensions: Dimensions
) -> list[Any]:
    """Return a tensor with the axes of ``dimensions`` for each entry of the parameter vector."""
    # Broadcasting the entries against each other builds a graph of quadratic size.
    validate_parameter_count(parameters.size, "the model")
    parameters.check_names(params)
    return [
        _align_entry(entry, parameter.name, dimensions)
        for parameter in parameters
        for entry in _split_parameter(parameter, params[parameter.name])
    ]


def stack_entries(entries: Sequence[Any]) -> Any:
    """Stack entries to vectors (..., p), which vary only along the axes where some entry does."""
    return pt.stack(pt.broadcast_arrays(*entries), axis=-1)


def build_admissibility_test(data: ModelData, entries: Sequence[Any]) -> Any:
    """Return a boolean tensor: whether the parameter vector of every site is admissible."""
    # An entry that occurs in no inequality would only increase the number of vectors to test.
    is_constrained = data.admissible_set.incidence_matrix.any(axis=0)
    entries = [entry if flag else 0.0 for entry, flag in zip(entries, is_constrained, strict=True)]
    return data.admissible_set.build_membership_test(stack_entries(entries)).all()


def read_blocks(data: ModelData, params: Mapping[Any, Any]) -> list[Any]:
    """Return for each name a tensor with the axes of the data and a last one for its values.

    Unlike `read_entries`, this does not split an array, so its graph is small for any length.
    """
    parameters = data.structure.parameters
    validate_parameter_count(parameters.size, "the model")
    parameters.check_names(params)
    return [_read_block(item, params[item.name], data.dimensions) for item in parameters]


def _read_block(parameter: Parameter, value: Any, dimensions: Dimensions) -> Any:
    if isinstance(value, Variable) and getattr(value, "dims", None) == (parameter.dim,):
        value = value.values  # type: ignore[attr-defined]
    if parameter.dim and isinstance(value, TensorVariable | np.ndarray) and value.ndim:
        values = pt.moveaxis(to_tensor(value), -1, 0)
        if values.type.shape[0] in (None, parameter.size):
            values = pt.specify_shape(values, (parameter.size, *[None] * (values.ndim - 1)))
            entry = values[0].type()
            aligned = _align_entry(entry, parameter.name, dimensions)
            return pt.moveaxis(vectorize_graph(aligned, {entry: values}), 0, -1)
    parts = _split_parameter(parameter, value)
    if all(part is parts[0] for part in parts):
        entry = _align_entry(parts[0], parameter.name, dimensions)
        return entry[..., None] + np.zeros(parameter.size)
    if not find_tensors(value):
        is_labeled = isinstance(value, Mapping | xr.DataArray)
        if not (is_labeled and any(map(np.ndim, parts))):
            return _read_block(parameter, np.array(parts if is_labeled else value), dimensions)
    return stack_entries([_align_entry(part, parameter.name, dimensions) for part in parts])


def build_block_admissibility_test(data: ModelData, blocks: Sequence[Any]) -> Any:
    """Return `build_admissibility_test` for the results of `read_blocks`."""
    is_constrained = data.admissible_set.incidence_matrix.any(axis=0)
    if not is_constrained.any():
        return pt.as_tensor(np.array(True))
    blocks = [
        block if is_constrained[item.position].any() else pt.zeros(item.size)
        for item, block in zip(data.structure.parameters, blocks, strict=True)
    ]
    zeros = sum(pt.zeros_like(block[..., :1]) for block in blocks)
    vectors = pt.concatenate([block + zeros for block in blocks], axis=-1)
    return data.admissible_set.build_membership_test(vectors).all()


def _split_parameter(parameter: Parameter, value: Any) -> list[Any]:
    """Split a value along the parameter's dimension, which is labeled or is the last axis."""
    dim, labels = parameter.dim, parameter.labels
    if not dim:
        return [value]
    if isinstance(value, xr.DataArray) and dim in value.indexes:
        value = {label: value.loc[{dim: label}] for label in value.indexes[dim]}
    if isinstance(value, Mapping):
        return parameter.order_by_label(value)
    if isinstance(value, list | tuple) and find_tensors(value):
        parts = list(value)
    elif hasattr(value, "dims"):
        parts = [value.isel({dim: i}) for i in range(len(labels))] if dim in value.dims else [value]
    else:
        value = pt.atleast_1d(to_tensor(value))
        if (length := value.type.shape[-1]) is None:
            length = len(labels)
            value = pt.specify_shape(value, (*[None] * (value.ndim - 1), length))
        parts = [value[..., index] for index in range(length)]
    if len(parts) == 1 and parameter.accepts_scalar:
        return parts * len(labels)
    if len(parts) != len(labels):
        raise InputError(
            f"the last axis of {parameter.name!r} has {len(parts)} values, but needs one for each "
            f"of {', '.join(labels)}",
            "shape_mismatch",
            expected=(len(labels),),
            actual=(len(parts),),
        )
    return parts


def _align_entry(entry: Any, name: str, dimensions: Dimensions) -> Any:
    """Convert an array or tensor, labeled or not, to a tensor with the axes of ``dimensions``."""
    input_order, dims = dimensions.input_order, dimensions.dims
    if isinstance(entry, xr.DataArray):
        entry = to_tensor(dimensions.align_input(entry, repr(name)))
    elif hasattr(entry, "dims"):
        names = tuple(input_order.names.get(dim, dim) for dim in dims)
        if unknown := set(entry.dims) - set(names):
            message = f"{name!r} has the dimension {min(unknown)!r}, not among {names}"
            raise InputError(message, "unknown_name", name=min(unknown), available=names)
        order = [entry.dims.index(dim) if dim in entry.dims else "x" for dim in names]
        transposed = replace(dimensions, input_order=replace(input_order, dims=dims))
        entry = transposed.reorder_unlabeled(to_tensor(entry.values.dimshuffle(order)), repr(name))
    else:
        entry = dimensions.reorder_unlabeled(to_tensor(entry), repr(name))
    sizes = zip(entry.type.shape[::-1], dimensions.shape[::-1], strict=False)
    if entry.ndim > len(dims) or any(
        size not in (None, 1, expected) and expected is not None for size, expected in sizes
    ):
        raise InputError(
            f"{name!r} has shape {entry.type.shape}, which does not broadcast against "
            f"{dict(zip(dims, dimensions.shape, strict=True))}",
            "shape_mismatch",
            expected=dimensions.shape,
            actual=entry.type.shape,
        )
    return pt.atleast_Nd(entry, n=len(dims))


def to_tensor(value: Any) -> Any:
    """Convert numbers, a tensor or a list of tensors to a float64 tensor."""
    value = value if find_tensors(value) else np.asarray(value, float)
    return pt.as_tensor(value).astype("float64")
