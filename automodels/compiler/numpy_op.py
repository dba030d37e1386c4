"""A PyTensor op that NumPy code evaluates, in graphs that numba compiles and caches."""

import threading
from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import (
    get_numba_type,
    numba_njit,
    register_funcify_and_cache_key,
)


class NumPyOp(Op):
    """An op whose subclasses define the types and the values of its outputs."""

    def get_output_types(self, *inputs: Any) -> Sequence[Callable[[], Any]]:
        """Return the tensor type of each output."""
        raise NotImplementedError

    def compute_outputs(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        """Return the value of each output."""
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:  # noqa: D102
        tensors = list(map(pt.as_tensor, inputs))
        return Apply(self, tensors, [make() for make in self.get_output_types(*tensors)])

    def perform(self, node: Apply, inputs: Any, storage: Any) -> None:  # noqa: D102
        for cell, value in zip(storage, self.compute_outputs(*inputs), strict=True):
            cell[0] = value


# Compiled code contains only a key of this registry, so its disk cache cannot become stale.
_ops_by_name: WeakValueDictionary[str, NumPyOp] = WeakValueDictionary()
_registry_lock = threading.Lock()


def _register_op(op: NumPyOp) -> tuple[str, NumPyOp]:
    """Return a name that other processes are likely to choose too, and the registered equal op."""
    with _registry_lock:
        for name, registered_op in list(_ops_by_name.items()):
            if registered_op == op:
                return name, registered_op
        name = next(key for number in count() if (key := f"{op} {number}") not in _ops_by_name)
        _ops_by_name[name] = op
        return name, op


def _evaluate_op(name: str, inputs: tuple[np.ndarray, ...]) -> Any:
    outputs = _ops_by_name[name].compute_outputs(*inputs)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@register_funcify_and_cache_key(NumPyOp)
def _build_numba_call(op: NumPyOp, node: Apply, **_: Any) -> tuple[Any, str]:
    """Return a cache key too; without one, a graph that contains the op is compiled at each use."""
    name, registered_op = _register_op(op)
    types = [get_numba_type(output.type) for output in node.outputs]
    result_type = types[0] if len(types) == 1 else numba.types.Tuple(types)

    @numba_njit
    def call_op(*inputs: Any) -> Any:
        with numba.objmode(result=result_type):
            result = _evaluate_op(name, inputs)
        return result  # noqa: RET504 (numba cannot return from object mode)

    # This reference keeps the name registered for as long as the compiled code can run.
    call_op.op = registered_op
    key = f"{__name__}.{_evaluate_op.__name__} {name} {types}"
    return call_op, sha256(key.encode()).hexdigest()
