"""PyTensor operations that call NumPy code. Import this module lazily: it loads numba."""

from collections.abc import Callable, Sequence
from typing import Any, override

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import _vectorize_node, _vectorize_not_needed

from automodels.compiler.numpy_op import NumPyOp


class VectorMap(NumPyOp):
    """Applies ``function``, which maps vectors ``(..., p)`` to float64 vectors of that shape."""

    __props__ = ("function",)

    def __init__(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.function = function

    def __str__(self) -> str:
        # The default contains the function's address, which would change the disk cache's key.
        return self.function.__name__

    @override
    def get_output_types(self, *inputs: Any) -> Sequence[Callable[[], Any]]:
        return [inputs[0].type.clone(dtype="float64")]

    @override
    @np.errstate(all="ignore")
    def compute_outputs(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        return [np.asarray(self.function(inputs[0]))]


class VectorPredicate(VectorMap):
    """Applies ``function``, which maps vectors ``(..., p)`` to booleans ``(...)``."""

    @override
    def get_output_types(self, *inputs: Any) -> Sequence[Callable[[], Any]]:
        return [pt.TensorType("bool", inputs[0].type.shape[:-1])]

    @override
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [pt.zeros_like(inputs[0])]


_vectorize_node.register(VectorMap, _vectorize_not_needed)
